/* Transfers that RDMA adapters move alone. scripts/verbs-check runs these. */
#include "buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define BLOCK (16 * KIB)
#define BLOCKS 24

/* Two agents whose adapters take direct requests, with all of both buffers pinned. */
static pair direct_pair(origin far, size_t bytes)
{
    const pair p = new_pair(FROM_MALLOC, far, bytes);
    iris_transfer *transfer = new_transfer(whole_span(IRIS_WRITE, p.near, p.far));
    OK(outcome_of(transfer, NULL));
    expect_moved(whole_span(IRIS_WRITE, p.near, p.far));
    if (!info_of(transfer).direct_bytes)
        skip("it needs RDMA, and UCX 1.18 or later");
    CHECK(info_of(transfer).direct_bytes == bytes && !strstr(info_of(transfer).transport, "tcp"));
    OK(iris_transfer_destroy(transfer));
    return p;
}

typedef struct protection {
    unsigned char *at;
    size_t bytes;
    int allowed;
} protection;

static size_t to_first_page(const unsigned char *at)
{
    return -(uintptr_t)at % (size_t)getpagesize();
}

static void protect_here(party *self, void *data)
{
    const protection *wanted = data;
    const size_t skipped = to_first_page(wanted->at), page = (size_t)getpagesize();
    (void)self;
    CHECK(mprotect(wanted->at + skipped, (wanted->bytes - skipped) / page * page,
                   wanted->allowed) == 0);
}

static void protect(const pair *p, int allowed)
{
    tell(p->initiator, protect_here, &(protection){p->near->at, p->near->bytes, allowed},
         sizeof(protection));
    tell(p->target, protect_here, &(protection){p->far->at, p->far->bytes, allowed},
         sizeof(protection));
}

/* An adapter does not go through the page tables, so it still reaches what any CPU faults on. */
void no_cpu_touches_scattered_blocks_over_rdma(void)
{
    const pair p = direct_pair(FROM_MALLOC, (BLOCKS + 8) * (BLOCK + 64));
    for (iris_direction direction = IRIS_READ; direction <= IRIS_WRITE; direction++) {
        iris_descriptor local[BLOCKS], remote[BLOCKS];
        iris_transfer *transfer;
        refill(p.near);
        refill(p.far);
        for (size_t i = 0; i < BLOCKS; i++) {
            const span block = {direction,
                                p.near,
                                (4 + i) * (BLOCK + 64) + i,
                                p.far,
                                (4 + i * 7 % BLOCKS) * (BLOCK + 64),
                                BLOCK + i % 3};
            local[i] = part(p.near, block.local_offset, block.bytes);
            remote[i] = part(p.far, block.remote_offset, block.bytes);
            expect_moved(block);
        }
        OK(iris_transfer_create(p.initiator->agent, "target", direction, local, BLOCKS, remote,
                                BLOCKS, &transfer));
        protect(&p, PROT_NONE);
        OK(outcome_of(transfer, NULL));
        protect(&p, PROT_READ | PROT_WRITE);
        CHECK(info_of(transfer).direct_bytes == BLOCKS * BLOCK + BLOCKS);
        verify(p.near);
        verify(p.far);
        OK(iris_transfer_destroy(transfer));
    }
}

static void count_pinned(party *self, void *data)
{
    char line[128];
    FILE *status = fopen("/proc/self/status", "r");
    (void)self;
    CHECK(status);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "VmPin:", 6) == 0)
            *(size_t *)data = strtoul(line + 6, NULL, 10) * KIB;
    fclose(status);
}

static size_t pinned_by(party *who)
{
    size_t bytes = 0;
    ask(who, count_pinned, &bytes, sizeof bytes);
    return bytes;
}

/* The kernel's count shows that no adapter can reach the memory, whatever key a peer still has. */
void deregistering_and_failing_take_memory_from_the_adapter(void)
{
    const pair p = direct_pair(FROM_WINDOW, MIB);
    const span all = whole_span(IRIS_READ, p.near, p.far);
    iris_transfer *transfer = new_transfer(all);
    size_t before = pinned_by(p.initiator);
    refill(p.far);
    stop(p.target);
    post(transfer, NULL);
    pause_for(10 * A_MOMENT);
    OK(iris_transfer_cancel(transfer));
    CHECK(pinned_by(p.initiator) + MIB <= before);
    resume(p.target);
    notify(p.initiator, p.target, "awake");
    expect_notification(p.target, p.initiator, "awake");
    verify(p.near);

    OK(outcome_of(transfer, NULL));
    CHECK(info_of(transfer).direct_bytes == MIB);
    expect_moved(all);
    verify(p.near);
    expect_no_event(p.initiator);
    for (int side = 0; side < 2; side++) {
        buffer *memory = side ? p.near : p.far;
        before = pinned_by(memory->owner);
        withdraw(memory);
        CHECK(pinned_by(memory->owner) + MIB <= before);
    }
    OK(iris_transfer_destroy(transfer));
}

/* Pages that cannot be written cannot be pinned. */
static void register_constants(party *self, void *data)
{
    unsigned char *pages =
        mmap(NULL, 2 * BLOCK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    (void)data;
    CHECK(pages != MAP_FAILED && mprotect(memset(pages, 7, 2 * BLOCK), 2 * BLOCK, PROT_READ) == 0);
    OK(iris_agent_register(self->agent, pages, 2 * BLOCK, "constants"));
}

void memory_that_cannot_be_pinned_is_copied(void)
{
    const pair p = direct_pair(FROM_MALLOC, 4 * BLOCK);
    tell(p.target, register_constants, NULL, 0);
    introduce(p.initiator, p.target);
    const iris_descriptor local[] = {part(p.near, 0, BLOCK), part(p.near, BLOCK, 2 * BLOCK),
                                     part(p.near, 3 * BLOCK, BLOCK)},
                          remote[] = {part(p.far, 0, BLOCK),
                                      {0, 2 * BLOCK, "constants"},
                                      part(p.far, 3 * BLOCK, BLOCK)};
    iris_transfer *transfer;
    refill(p.near);
    OK(iris_transfer_create(p.initiator->agent, "target", IRIS_READ, local, 3, remote, 3,
                            &transfer));
    OK(outcome_of(transfer, NULL));
    CHECK(info_of(transfer).direct_bytes == 2 * BLOCK);
    expect_moved(whole_span(IRIS_READ, p.near, p.far));
    memset(p.near->expected + BLOCK, 7, 2 * BLOCK);
    verify(p.near);
    OK(iris_transfer_destroy(transfer));
}
