/* Several threads on one agent. Only the first thread speaks to the other processes. */
#include "buffer.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define THREADS 4
#define SHARE ((size_t)20000)

typedef struct worker {
    pthread_t thread;
    const pair *p;
    size_t index;
    void *shared;
    int count;
} worker;

static atomic_bool enough;

static void start_workers(worker *all, void *(*work)(void *), const pair *p, void *shared)
{
    atomic_store(&enough, false);
    for (size_t i = 0; i < THREADS; i++) {
        all[i] = (worker){.p = p, .index = i, .shared = shared};
        CHECK(pthread_create(&all[i].thread, NULL, work, &all[i]) == 0);
    }
}

static int join_workers(worker *all)
{
    int count = 0;
    for (size_t i = 0; i < THREADS; i++) {
        CHECK(pthread_join(all[i].thread, NULL) == 0);
        count += all[i].count;
    }
    return count;
}

static int rounds(void)
{
    return has_gpu() ? 10 : small_run ? 20 : 80;
}

/* Sends new data through the thread's share of the far buffer, from memory of its own. */
static void *echo(void *argument)
{
    const worker *self = argument;
    iris_agent *agent = self->p->initiator->agent;
    const iris_descriptor far = part(self->p->far, self->index * SHARE, SHARE);
    for (int round = 0; round < rounds(); round++) {
        unsigned char *data = new_data(2 * SHARE, (int)self->index, round);
        const iris_descriptor halves[] = {{(uintptr_t)data, SHARE},
                                          {(uintptr_t)data + SHARE, SHARE}};
        iris_transfer *out, *back;
        iris_list *list;
        OK(iris_agent_register(agent, data, 2 * SHARE, NULL));
        OK(iris_transfer_create(agent, "target", IRIS_WRITE, halves, 1, &far, 1, &out));
        OK(iris_list_prepare(agent, NULL, halves, 2, &list));
        OK(iris_transfer_select(IRIS_READ, list, (size_t[]){1}, self->shared, &self->index, 1,
                                &back));
        OK(outcome_of(out, NULL));
        OK(outcome_of(back, NULL));
        CHECK(memcmp(data, data + SHARE, SHARE) == 0);
        memcpy(self->p->far->expected + self->index * SHARE, data, SHARE);
        OK(iris_transfer_destroy(out));
        OK(iris_transfer_destroy(back));
        iris_list_destroy(list);
        OK(iris_agent_deregister(agent, data, 2 * SHARE, NULL));
        free(data);
    }
    return NULL;
}

static void share_agent(const pair *p)
{
    const iris_descriptor shares = {0, SHARE, "far", THREADS, SHARE};
    worker workers[THREADS];
    iris_list *list;
    OK(iris_list_prepare(p->initiator->agent, "target", &shares, 1, &list));
    start_workers(workers, echo, p, list);
    for (int round = 0; round < rounds(); round++) {
        buffer *passing = new_buffer(p->target, round % 2 ? AGENT_HOST : FROM_MALLOC, 100, NULL);
        introduce(p->initiator, p->target);
        introduce(p->target, p->initiator);
        exchange(p->near, passing);
        exchange(passing, p->near);
        free_buffer(passing);
    }
    join_workers(workers);
    verify(p->far);
    iris_list_destroy(list);
}

void threads_share_an_agent_while_regions_come_and_go(void)
{
    on_every_path(share_agent, THREADS * SHARE);
}

/* Goes on whatever is taken from under it. */
static void *write_regardless(void *argument)
{
    worker *self = argument;
    const iris_descriptor local = part(self->p->near, 0, SHARE),
                          remote = part(self->p->far, self->index * SHARE, SHARE);
    while (!atomic_load(&enough)) {
        iris_transfer *transfer = NULL;
        iris_status status = iris_transfer_create(self->p->initiator->agent, "target", IRIS_WRITE,
                                                  &local, 1, &remote, 1, &transfer);
        if (status == IRIS_OK)
            status = outcome_of(transfer, NULL);
        CHECK(status == IRIS_OK || status == IRIS_ERR_NOT_FOUND || status == IRIS_ERR_CANCELLED ||
              status == IRIS_ERR_PEER);
        OK(iris_transfer_destroy(transfer));
        if (status == IRIS_OK)
            atomic_fetch_add((atomic_int *)self->shared, 1);
        else
            pause_for(1e-4);
    }
    return NULL;
}

static void pull_the_rug(const pair *p)
{
    worker workers[THREADS];
    atomic_int done = 0;
    start_workers(workers, write_regardless, p, &done);
    for (int round = 0; round < 9 + rounds() / 10; round++) {
        for (const int before = atomic_load(&done); atomic_load(&done) < before + 2 * THREADS;)
            pause_for(1e-4);
        if (round % 3 == 0)
            forget(p->initiator, p->target);
        else
            withdraw(round % 3 == 1 ? p->far : p->near);
        /* Writes whose source has gone may still end, but only with the bytes that they took. */
        if (round % 3 != 2) {
            refill(p->far);
            pause_for(5e-4);
            verify(p->far);
        }
        if (round % 3)
            offer(round % 3 == 1 ? p->far : p->near);
        introduce(p->initiator, p->target);
    }
    atomic_store(&enough, true);
    join_workers(workers);
    exchange(p->near, p->far);
}

void peers_and_regions_are_removed_under_running_threads(void)
{
    on_every_path(pull_the_rug, THREADS * SHARE);
}

#define MESSAGES 2000

static void *send_and_take(void *argument)
{
    worker *self = argument;
    iris_agent *agent = self->p->initiator->agent;
    atomic_int *seen = self->shared;
    int last[THREADS] = {-1, -1, -1, -1};
    for (int number = (int)self->index; number < MESSAGES; number += THREADS) {
        iris_agent_event *event;
        int taken;
        OK(iris_agent_notify(agent, "initiator", &number, sizeof number, IRIS_NO_TIMEOUT));
        OK(iris_agent_next_event(agent, IRIS_NO_TIMEOUT, &event));
        CHECK(event->bytes == sizeof taken);
        memcpy(&taken, event->data, sizeof taken);
        CHECK(taken < MESSAGES && taken > last[taken % THREADS]);
        last[taken % THREADS] = taken;
        self->count += atomic_fetch_add(&seen[taken], 1) == 0;
        iris_release_result(event);
    }
    return NULL;
}

void each_event_goes_to_one_of_the_waiting_threads(void)
{
    static atomic_int seen[MESSAGES];
    const pair p = {start(HERE, "initiator")};
    worker workers[THREADS];
    start_workers(workers, send_and_take, &p, seen);
    CHECK(join_workers(workers) == MESSAGES);
    expect_no_event(p.initiator);
}

static void *wait_for_transfer(void *argument)
{
    worker *self = argument;
    self->count = iris_transfer_wait(self->shared, IRIS_NO_TIMEOUT) == IRIS_ERR_CANCELLED;
    /* Each thread gets the text of the error, not only the one that caused it. */
    CHECK(!self->count || *iris_last_error());
    return NULL;
}

void all_threads_that_wait_for_a_transfer_wake(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_MALLOC, 100);
    iris_transfer *transfer = new_transfer(whole_span(IRIS_READ, p.near, p.far));
    worker workers[THREADS];
    for (int cancel = 0; cancel < 2; cancel++) {
        stop(p.target);
        post(transfer, NULL);
        start_workers(workers, wait_for_transfer, &p, transfer);
        pause_for(A_MOMENT);
        if (cancel)
            OK(iris_transfer_cancel(transfer));
        resume(p.target);
        CHECK(join_workers(workers) == cancel * THREADS);
    }
    OK(iris_transfer_destroy(transfer));
}
