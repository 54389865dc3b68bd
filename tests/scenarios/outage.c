/* A peer is lost in the middle of a transfer over the network. */
#include "scenario.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define BYTES (24 * MIB)
#define TIMEOUT 1.5

typedef struct outage {
    int signal;
    bool reading;
    pid_t victim;
    int transfers, witnesses;
} outage;

static int count_of(const int *counter)
{
    return __atomic_load_n(counter, __ATOMIC_SEQ_CST);
}

static void await_count(const int *counter, int least)
{
    for (const double end = now() + 30; count_of(counter) < least; pause_for(0.001))
        CHECK(now() < end);
}

iris_status transfer_until_it_fails(const world *w, char *block, unsigned char *buffer,
                                    size_t bytes, bool reading, int peer, int *transfers)
{
    const unsigned char last = byte_for(bytes - 1, peer, 0);
    for (;; __atomic_fetch_add(transfers, 1, __ATOMIC_SEQ_CST)) {
        buffer[bytes - 1] = 0;
        const iris_status status = reading ? iris_read(w->ctx, buffer, block, bytes, peer, NULL)
                                           : iris_write(w->ctx, block, buffer, bytes, peer, NULL);
        if (status != IRIS_OK)
            return status;
        CHECK(!reading || buffer[bytes - 1] == last);
    }
}

static void transfer_and_fail(const world *w, outage *plan, char *block)
{
    unsigned char *buffer = calloc(BYTES, 1), *zeros = calloc(BYTES, 1);
    CHECK(buffer && zeros);
    const iris_status status =
        transfer_until_it_fails(w, block, buffer, BYTES, plan->reading, 1, &plan->transfers);
    CHECK(status == (plan->signal == SIGSTOP ? IRIS_ERR_TIMEOUT : IRIS_ERR_PEER));
    SAYS(plan->signal == SIGSTOP ? "rank 1 has not answered" : "rank 1 has died");

    /* What the peer sends when it wakes lands nowhere. */
    memset(buffer, 0, BYTES);
    if (plan->signal == SIGSTOP) {
        await_count(&plan->witnesses, 1);
        kill(plan->victim, SIGCONT);
        pause_for(0.2);
    }
    CHECK(memcmp(buffer, zeros, BYTES) == 0);
    free(zeros);
    free(buffer);
}

/* Rank 0 transfers, rank 1 is the victim, and rank 2 strikes and then waits for a signal. */
static int live_through(iris_context *ctx, void *argument)
{
    outage *plan = argument;
    const world w = world_of(ctx, false);
    char *block = allocate(&w, BYTES);
    write_data(&w, block, BYTES, w.rank, 0);
    if (w.rank == 1)
        plan->victim = getpid();
    OK(iris_barrier(ctx));
    if (w.rank == 0) {
        transfer_and_fail(&w, plan, block);
    } else if (w.rank == 1) {
        await_count(&plan->witnesses, 2);
    } else {
        await_count(&plan->transfers, 2);
        pause_for(0.002);
        kill(plan->victim, plan->signal);
        const double struck = now();
        const int finished = count_of(&plan->transfers);
        CHECK(iris_barrier(ctx) != IRIS_OK);
        /* One may have been complete already, but no more can be. */
        CHECK(now() - struck < TIMEOUT + 10 && count_of(&plan->transfers) <= finished + 1);
    }
    __atomic_fetch_add(&plan->witnesses, 1, __ATOMIC_SEQ_CST);
    return 0;
}

static void check_outage(const world *w, int signal, bool reading)
{
    const iris_options options = {sizeof options, BYTES,
                                  signal == SIGSTOP ? TIMEOUT : IRIS_NO_TIMEOUT};
    outage *plan =
        mmap(NULL, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(plan != MAP_FAILED);
    *plan = (outage){signal, reading};
    CHECK(iris_run(w->size, IRIS_RUN_PROCESSES, &options, live_through, plan) != IRIS_OK);
    CHECK(plan->witnesses == (signal == SIGSTOP ? 3 : 2));
    SAYS(signal == SIGSTOP ? "iris_finalize" : "rank 1 was killed by signal 9");
}

void a_peer_killed_in_mid_transfer_is_an_error(world *w)
{
    check_outage(w, SIGKILL, false);
    check_outage(w, SIGKILL, true);
}

void a_write_to_a_stopped_peer_is_never_done(world *w)
{
    check_outage(w, SIGSTOP, false);
}

void a_read_from_a_stopped_peer_lands_no_late_byte(world *w)
{
    check_outage(w, SIGSTOP, true);
}
