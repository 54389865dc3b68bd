/* Links that are cut, and peers on another host that are stopped or killed, in mid-transfer. */
#include "site.h"

#include <stdio.h>

#define TIMEOUT 1.0
/* Writes expire a timeout after the last was sent. The rest is for a loaded machine. */
#define DEADLINE (2 * TIMEOUT + 8)
#define BYTES (2 * BULK)
#define BLOCK_BYTES (128 * KIB) /* what one request writes */

/* The lists and transfers of a process's agent, which last through every outage. */
static struct {
    iris_list *local, *remote;
    iris_transfer *read, *write;
} kept;

typedef struct route {
    iris_descriptor local, remote;
    char peer[IRIS_NAME_BYTES];
} route;

static iris_transfer *select_all(iris_direction direction)
{
    iris_transfer *made;
    OK(iris_transfer_select(direction, kept.local, NULL, kept.remote, NULL, 1, &made));
    return made;
}

static void prepare_kept(party *self, void *data)
{
    const route *way = data;
    OK(iris_list_prepare(self->agent, NULL, &way->local, 1, &kept.local));
    OK(iris_list_prepare(self->agent, way->peer, &way->remote, 1, &kept.remote));
    kept.read = select_all(IRIS_READ);
    kept.write = select_all(IRIS_WRITE);
}

static void destroy_kept(party *self, void *data)
{
    (void)self, (void)data;
    OK(iris_transfer_destroy(kept.read));
    OK(iris_transfer_destroy(kept.write));
    iris_list_destroy(kept.local);
    iris_list_destroy(kept.remote);
}

static void keep_transfers(const buffer *local, const buffer *remote)
{
    route way = {all_of(local), all_of(remote)};
    memcpy(way.peer, remote->owner->name, sizeof way.peer);
    introduce(local->owner, remote->owner);
    tell(local->owner, prepare_kept, &way, sizeof way);
}

static iris_transfer *kept_for(iris_direction direction)
{
    return direction == IRIS_READ ? kept.read : kept.write;
}

/* A loaded machine may be too slow for the timeout, but no other error is excused. */
static void complete(iris_transfer *transfer)
{
    iris_status status;
    const double end = now() + PATIENCE;
    while ((status = outcome_of(transfer, NULL)) == IRIS_ERR_TIMEOUT && now() < end)
        fprintf(stderr, "again: %s\n", iris_last_error());
    OK(status);
}

static void write_kept(party *self, void *data)
{
    (void)self, (void)data;
    complete(kept.write);
}

static void read_selected(party *self, void *data)
{
    iris_transfer *transfer = select_all(IRIS_READ);
    (void)self, (void)data;
    complete(transfer);
    OK(iris_transfer_destroy(transfer));
}

static void expect_working(buffer *local, buffer *remote)
{
    refill(local);
    tell(local->owner, write_kept, NULL, 0);
    expect_moved(whole_span(IRIS_WRITE, local, remote));
    verify(remote);
    refill(remote);
    tell(local->owner, read_selected, NULL, 0);
    expect_moved(whole_span(IRIS_READ, local, remote));
    verify(local);
}

static pair distant_pair(void)
{
    iris_agent_options options = with_network(INTERFACE, KEY);
    options.timeout = TIMEOUT;
    pair p = {start_with(HERE, "initiator", options), start_on(2, "target", options)};
    p.near = new_buffer(p.initiator, FROM_MALLOC, BYTES, NULL);
    p.far = new_buffer(p.target, FROM_WINDOW, BYTES, NULL);
    keep_transfers(p.near, p.far);
    return p;
}

static buffer *destination_of(const pair *p, iris_direction direction)
{
    return direction == IRIS_READ ? p->near : p->far;
}

/* This looks at memory that a transfer is filling. */
__attribute__((no_sanitize("thread"))) static bool has_changed(const buffer *memory, size_t offset)
{
    const volatile unsigned char *at = memory->at + offset;
    for (size_t i = 0; i < 8; i++)
        if (at[i] != memory->expected[offset + i])
            return true;
    return false;
}

/* Leaves the target stopped, with the start of a transfer landed and its end not. The transfer has
 * a notification, so it cannot be done without the target. */
static iris_transfer *stop_midway(const pair *p, iris_direction direction)
{
    iris_transfer *transfer = kept_for(direction);
    buffer *destination = destination_of(p, direction);
    for (;;) {
        refill(destination);
        post(transfer, destination == p->near ? "read" : "written");
        while (!has_changed(destination, 0) && iris_transfer_test(transfer) == IRIS_PENDING)
            pause_for(2e-5);
        stop(p->target);
        if (!has_changed(destination, BYTES - 8) && iris_transfer_test(transfer) == IRIS_PENDING)
            return transfer;
        resume(p->target);
        const iris_status status = iris_transfer_wait(transfer, PATIENCE);
        CHECK(status == IRIS_OK || status == IRIS_ERR_TIMEOUT);
    }
}

static void expect_failure(iris_transfer *transfer, const char *peer)
{
    const iris_status status = iris_transfer_wait(transfer, DEADLINE);
    CHECK(status == IRIS_ERR_TIMEOUT || status == IRIS_ERR_PEER);
    SAYS(peer);
}

static void post_in_vain(party *self, void *data)
{
    (void)self, (void)data;
    post(kept.write, NULL);
    expect_failure(kept.write, "initiator");
}

/* The check is made after a round trip, which gives what was left on the way its chance. */
static void expect_nothing_lands(const pair *p, buffer *destination, size_t excused_blocks)
{
    iris_transfer *empty;
    size_t changed = 0;
    pause_for(A_MOMENT);
    OK(iris_transfer_create(p->initiator->agent, "target", IRIS_WRITE, NULL, 0, NULL, 0, &empty));
    complete(empty);
    OK(iris_transfer_destroy(empty));
    for (size_t at = 0; at < BYTES; at += BLOCK_BYTES)
        changed += memcmp(destination->at + at, destination->expected + at, BLOCK_BYTES) != 0;
    CHECK(changed <= excused_blocks);
}

static void survive_cut(const pair *p, iris_direction direction, link_state cut, bool is_mutual)
{
    buffer *destination = destination_of(p, direction);
    iris_transfer *transfer = stop_midway(p, direction);
    set_link(cut);
    resume(p->target);
    if (is_mutual)
        begin(p->target, post_in_vain, NULL, 0);
    expect_failure(transfer, "target");
    refill(destination);
    if (is_mutual)
        finish(p->target, NULL, 0);
    set_link(LINK_WORKS);
    /* After a read, it is the target that is first to connect again. */
    if (is_mutual && direction == IRIS_READ)
        expect_working(p->far, p->near);
    expect_nothing_lands(p, destination, 0);
    expect_working(p->near, p->far);
    if (is_mutual && direction == IRIS_WRITE)
        expect_working(p->far, p->near);
}

void transfers_fail_at_a_cut_link_and_work_once_it_is_back(void)
{
    const pair p = distant_pair();
    survive_cut(&p, IRIS_WRITE, LINK_LOSES_ALL, false);
    survive_cut(&p, IRIS_READ, LINK_UNPLUGGED, false);
    destroy_kept(NULL, NULL);
}

void agents_that_added_each_other_both_recover_from_a_cut_link(void)
{
    const pair p = distant_pair();
    keep_transfers(p.far, p.near);
    expect_working(p.far, p.near);
    survive_cut(&p, IRIS_WRITE, LINK_UNPLUGGED, true);
    survive_cut(&p, IRIS_READ, LINK_LOSES_ALL, true);
    tell(p.target, destroy_kept, NULL, 0);
    destroy_kept(NULL, NULL);
}

/* What waits to be sent from it must neither hold the memory nor read it later. */
void memory_is_given_back_during_an_outage(void)
{
    const pair p = distant_pair();
    iris_transfer *transfer = stop_midway(&p, IRIS_WRITE);
    set_link(LINK_LOSES_ALL);
    resume(p.target);
    expect_failure(transfer, "target");
    destroy_kept(NULL, NULL);
    free_buffer(p.near);
    refill(p.far);
    set_link(LINK_WORKS);
    expect_nothing_lands(&p, p.far, 0);
    buffer *next = new_buffer(p.initiator, FROM_MALLOC, BYTES, NULL);
    keep_transfers(next, p.far);
    expect_working(next, p.far);
    destroy_kept(NULL, NULL);
    /* Its going resets every connection, the old one too. */
    kill_party(p.target);
    expect_event(p.initiator, IRIS_PEER_DIED, p.target);
}

/* An attempt to connect while the link is still down must not spoil the next. */
void a_post_during_an_outage_fails_and_a_later_one_works(void)
{
    const pair p = distant_pair();
    set_link(LINK_LOSES_ALL);
    post(kept.write, NULL);
    expect_failure(kept.write, "target");
    set_link(LINK_WORKS);
    expect_nothing_lands(&p, p.far, 0);
    expect_working(p.near, p.far);
    destroy_kept(NULL, NULL);
}

void nothing_lands_when_a_stopped_host_goes_on(void)
{
    const pair p = distant_pair();
    for (iris_direction direction = IRIS_READ; direction <= IRIS_WRITE; direction++) {
        buffer *destination = destination_of(&p, direction);
        iris_transfer *transfer = stop_midway(&p, direction);
        FAILS(iris_transfer_wait(transfer, DEADLINE), IRIS_ERR_TIMEOUT, "target");
        refill(destination);
        resume(p.target);
        /* Without restartable copies, the one that the stop interrupted goes on. */
        expect_nothing_lands(&p, destination, direction == IRIS_WRITE && !is_shut_out(p.far));
        expect_working(p.near, p.far);
    }
    destroy_kept(NULL, NULL);
}

void transfers_fail_when_their_host_is_killed(void)
{
    for (iris_direction direction = IRIS_READ; direction <= IRIS_WRITE; direction++) {
        const pair p = distant_pair();
        buffer *destination = destination_of(&p, direction);
        iris_transfer *transfer = stop_midway(&p, direction);
        kill_party(p.target);
        expect_failure(transfer, "target");
        refill(destination);
        expect_event(p.initiator, IRIS_PEER_DIED, p.target);
        CHECK(peer_status(p.initiator, p.target) == IRIS_ERR_PEER);
        const iris_status again = outcome_of(transfer, NULL);
        CHECK(again == IRIS_ERR_PEER || again == IRIS_ERR_TIMEOUT);
        expect_no_event(p.initiator);
        verify(destination);
        destroy_kept(NULL, NULL);
    }
}
