/* What agents hold over time, and what they do when the process runs short. */
#include "buffer.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

typedef struct usage {
    holdings held;
    size_t allocated; /* always 0 under a sanitizer, which finds leaks its own way */
} usage;

static void measure(party *self, void *data)
{
#if __GLIBC_PREREQ(2, 33)
    const struct mallinfo2 heap = mallinfo2();
#else
    const struct mallinfo heap = mallinfo();
#endif
    (void)self;
    *(usage *)data = (usage){count_holdings(), (size_t)heap.uordblks + (size_t)heap.hblkhd};
}

static usage usage_of(party *who)
{
    usage found = {0};
    ask(who, measure, &found, sizeof found);
    return found;
}

static void compare_usage(party *self, void *data)
{
    const usage *before = data;
    CHECK(holdings_return_to(before->held));
    /* What a peer had on a GPU is released in the background. */
    const double end = now() + 10;
    size_t allocated;
    while ((allocated = usage_of(self).allocated) > before->allocated + 16 * KIB) {
        if (now() > end) {
            fprintf(stderr, "'%s' went from %zu to %zu bytes\n", self->name, before->allocated,
                    allocated);
            fail_at(__FILE__, __LINE__, "memory is flat");
        }
        pause_for(0.001);
    }
}

/* The first cycles may set things up; the rest must leave both sides as they found them. */
static void expect_flat(const pair *p, void (*cycle)(const pair *, int), int cycles)
{
    for (int i = 0; i < 8; i++)
        cycle(p, i);
    usage near = usage_of(p->initiator), far = usage_of(p->target);
    for (int i = 0; i < cycles; i++)
        cycle(p, i);
    tell(p->initiator, compare_usage, &near, sizeof near);
    tell(p->target, compare_usage, &far, sizeof far);
}

/* So that on a loaded machine, not every transfer waits for the target's turn. */
#define AT_ONCE 100

static void transfer_cycle(const pair *p, int number)
{
    iris_transfer *transfers[AT_ONCE];
    int fd;
    for (size_t i = 0; i < AT_ONCE; i++) {
        const span one = {number % 2 ? IRIS_READ : IRIS_WRITE, p->near, i, p->far, AT_ONCE - i, 1};
        post(transfers[i] = new_transfer(one), i % 2 ? "cycle" : NULL);
        expect_moved(one);
    }
    OK(iris_transfer_get_fd(transfers[0], &fd));
    for (size_t i = 0; i < AT_ONCE; i++) {
        OK(iris_transfer_wait(transfers[i], PATIENCE));
        OK(iris_transfer_destroy(transfers[i]));
    }
    discard_events(p->target, AT_ONCE / 2);
}

static void cycle_transfers(const pair *p)
{
    expect_flat(p, transfer_cycle, has_gpu() ? 2 : small_run ? 10 : 500);
    verify(p->near);
    verify(p->far);
}

void nothing_grows_over_100000_transfers(void)
{
    on_every_path(cycle_transfers, 200);
}

static int some_cycles(void)
{
    return has_gpu() ? 4 : small_run ? 6 : 100;
}

static void peer_cycle(const pair *p, int number)
{
    (void)number;
    introduce(p->initiator, p->target);
    exchange(p->near, p->far);
    forget(p->initiator, p->target);
    expect_event(p->target, IRIS_PEER_DETACHED, p->initiator);
}

static void cycle_peers(const pair *p)
{
    expect_flat(p, peer_cycle, some_cycles());
}

void nothing_grows_as_peers_come_and_go(void)
{
    on_every_path(cycle_peers, 200);
}

static void agent_cycle(const pair *p, int number)
{
    iris_agent *agent;
    iris_transfer *transfer;
    const iris_agent_options options = with_listener();
    const iris_descriptor local = {0, 100, "own"}, remote = {0, 100, "far"};
    const blob metadata = metadata_of(p->target);
    char name[32];
    void *block;
    snprintf(name, sizeof name, "brief %d", number);
    OK(create_agent(name, &options, &agent));
    OK(iris_agent_alloc(agent, number % 2 ? IRIS_MEMORY_DEVICE : IRIS_MEMORY_HOST, -1, 100, "own",
                        &block));
    OK(iris_agent_add_peer(agent, metadata.data, metadata.bytes, NULL));
    OK(iris_transfer_create(agent, "target", IRIS_READ, &local, 1, &remote, 1, &transfer));
    OK(outcome_of(transfer, "cycle"));
    OK(iris_agent_notify(agent, name, "never taken", 11, PATIENCE));
    OK(iris_agent_destroy(agent));
    OK(iris_transfer_destroy(transfer));
    discard_events(p->target, 2);
    free(metadata.data);
}

static void cycle_agents(const pair *p)
{
    expect_flat(p, agent_cycle, some_cycles());
}

void nothing_grows_as_agents_come_and_go(void)
{
    on_every_path(cycle_agents, 200);
}

static void block_cycle(const pair *p, int number)
{
    buffer *block = new_buffer(p->target, number % 2 ? AGENT_DEVICE : AGENT_HOST, 200, NULL);
    introduce(p->initiator, p->target);
    exchange(p->near, block);
    free_buffer(block);
}

void nothing_grows_as_a_peers_blocks_come_and_go(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_MALLOC, 200);
    expect_flat(&p, block_cycle, some_cycles());
}

/* Nobody calls the initiator's agent after the first two of these endings. */
void a_departed_peers_memory_is_unmapped(void)
{
    party *initiator = start(HERE, "initiator");
    buffer *near = new_buffer(initiator, AGENT_DEVICE, 5000, NULL);
    exchange(near, new_buffer(initiator, FROM_MALLOC, 5000, NULL));
    const holdings before = count_holdings();
    for (int ending = 0; ending < 3; ending++) {
        party *target = start(APART, "target");
        buffer *far[] = {new_buffer(target, AGENT_HOST, 5000, NULL),
                         new_buffer(target, AGENT_DEVICE, 5000, NULL)};
        introduce(initiator, target);
        exchange(near, far[0]);
        exchange(near, far[1]);
        iris_transfer *kept = new_transfer(whole_span(IRIS_READ, near, far[1]));
        OK(outcome_of(kept, NULL));
        CHECK(count_holdings().shared_mappings > before.shared_mappings);
        if (ending == 0)
            kill_party(target);
        else if (ending == 1)
            leave(target);
        else
            forget(initiator, target);
        CHECK(holdings_return_to(before));
        OK(iris_transfer_destroy(kept));
    }
}

/* Lets the process open just `spare` more descriptors; a negative number lifts the limit. */
static void limit_descriptors(party *self, void *data)
{
    const int spare = *(int *)data;
    struct rlimit limit;
    (void)self;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = spare < 0 ? limit.rlim_max : 0;
    for (int found = 0; found <= spare; limit.rlim_cur += found <= spare)
        found += fcntl((int)limit.rlim_cur, F_GETFD) < 0;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

static void allow(party *who, int spare)
{
    tell(who, limit_descriptors, &spare, sizeof spare);
}

static iris_status do_a_days_work(const blob *metadata, iris_agent **agent,
                                  iris_transfer **transfer)
{
    const iris_agent_options options = with_listener();
    const iris_descriptor local = {0, 50, "own", 2, 50},
                          remote[] = {{0, 50, "far"}, {0, 50, "mapped"}};
    void *block;
    int fd;
    iris_status status = create_agent("poor", &options, agent);
    if (status == IRIS_OK)
        status = iris_agent_alloc(*agent, IRIS_MEMORY_HOST, -1, 100, "own", &block);
    if (status == IRIS_OK)
        status = iris_agent_add_peer(*agent, metadata->data, metadata->bytes, NULL);
    if (status == IRIS_OK)
        status = iris_transfer_create(*agent, "target", IRIS_READ, &local, 1, remote, 2, transfer);
    if (status == IRIS_OK)
        status = outcome_of(*transfer, NULL);
    return status == IRIS_OK ? iris_transfer_get_fd(*transfer, &fd) : status;
}

void running_out_of_descriptors_is_an_error_that_leaks_nothing(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_MALLOC, 100);
    new_buffer(p.target, AGENT_HOST, 100, "mapped");
    exchange(p.near, p.far);
    const blob metadata = metadata_of(p.target);
    const holdings before = count_holdings();
    int spare = 0;
    for (iris_status status = IRIS_PENDING; status != IRIS_OK; spare++) {
        iris_agent *agent = NULL;
        iris_transfer *transfer = NULL;
        allow(p.initiator, spare);
        status = do_a_days_work(&metadata, &agent, &transfer);
        allow(p.initiator, -1);
        CHECK((status == IRIS_OK || status == IRIS_ERR_SYSTEM) && spare < 64);
        OK(iris_transfer_destroy(transfer));
        OK(iris_agent_destroy(agent));
        CHECK(holdings_return_to(before));
    }
    CHECK(spare > 4);
    exchange(p.near, p.far);
    free(metadata.data);
}

void a_target_without_descriptors_serves_its_peers_and_recovers(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_MALLOC, 100);
    party *late = start(HERE, "late");
    buffer *own = new_buffer(late, FROM_MALLOC, 100, NULL);
    exchange(p.near, p.far);
    for (int spare = 0; spare < 4; spare++) {
        allow(p.target, spare);
        introduce(late, p.target);
        iris_transfer *transfer = NULL;
        const iris_descriptor local = all_of(own), remote = all_of(p.far);
        if (iris_transfer_create(late->agent, "target", IRIS_READ, &local, 1, &remote, 1,
                                 &transfer) == IRIS_OK &&
            iris_transfer_post(transfer, NULL, 0) == IRIS_OK)
            iris_transfer_wait(transfer, A_MOMENT);
        exchange(p.near, p.far);
        allow(p.target, -1);
        /* The newcomer is served or turned away, but not left waiting. */
        CHECK(!transfer || iris_transfer_wait(transfer, PATIENCE) != IRIS_PENDING);
        OK(iris_transfer_destroy(transfer));
        introduce(late, p.target);
        exchange(own, p.far);
        forget(late, p.target);
    }
}

void an_agent_reaches_itself_again_after_a_shortage(void)
{
    for (int spare = 0; spare < 6; spare++) {
        party *self = start(HERE, "self");
        allow(self, spare);
        iris_agent_notify(self->agent, "self", "", 0, A_MOMENT);
        allow(self, -1);
        /* The first may yet meet the channel that the shortage has broken. */
        if (iris_agent_notify(self->agent, "self", "", 0, PATIENCE) != IRIS_OK)
            OK(iris_agent_notify(self->agent, "self", "", 0, PATIENCE));
    }
}
