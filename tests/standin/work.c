/* Copies, fills, callbacks and events. */
#include "sim.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct memory_work {
    sim_work base;
    void *to;
    const void *from; /* NULL: a fill */
    size_t bytes;
    int byte;
} memory_work;

/* Dropping whole pages zeroes them at no cost, where touching each would take most of a short
 * test's time. Small fills stay writes, which the race check sees. */
static bool drop_pages(const memory_work *work)
{
    return work->byte == 0 && work->bytes >= 2 * SIM_GRANULE && work->bytes % 65536 == 0 &&
           madvise(work->to, work->bytes, MADV_REMOVE) == 0;
}

static int run_memory_work(const sim_work *base)
{
    const memory_work *work = (const memory_work *)base;
    if (work->from)
        memcpy(work->to, work->from, work->bytes);
    else if (!drop_pages(work))
        memset(work->to, work->byte, work->bytes);
    return SIM_OK;
}

static bool is_pageable(uintptr_t address)
{
    return !sim_is_device_address(address) && sim_describe(address).kind == SIM_UNKNOWN;
}

/* With pageable memory, both drivers may keep the caller until the stream has reached the copy. */
int sim_copy(int gpu, uintptr_t to, uintptr_t from, size_t bytes, sim_stream *stream)
{
    const memory_work work = {{sizeof work, run_memory_work},
                              sim_reach(gpu, to, bytes),
                              sim_reach(gpu, from, bytes),
                              bytes,
                              0};
    const int code = sim_enqueue(gpu, stream, &work.base);
    if (is_pageable(to) || is_pageable(from))
        sim_await_stream(gpu, stream);
    return code;
}

int sim_fill(int gpu, uintptr_t to, int byte, size_t bytes, sim_stream *stream)
{
    RULE(sim_is_device_address(to), "memset needs device memory");
    const memory_work work = {
        {sizeof work, run_memory_work}, sim_reach(gpu, to, bytes), NULL, bytes, byte};
    return sim_enqueue(gpu, stream, &work.base);
}

typedef struct callback_work {
    sim_work base;
    sim_callback *callback;
    sim_stream *stream;
    void *argument;
} callback_work;

static int run_callback(const sim_work *base)
{
    const callback_work *work = (const callback_work *)base;
    work->callback(work->stream, SIM_OK, work->argument);
    return SIM_OK;
}

int sim_add_callback(int gpu, sim_stream *stream, sim_callback *callback, void *argument)
{
    int capturing;
    sim_is_capturing(stream, &capturing);
    RULE(!capturing, "a callback cannot be captured");
    const callback_work work = {{sizeof work, run_callback}, callback, stream, argument};
    return sim_enqueue(gpu, stream, &work.base);
}

static void wait_for_release(sim_stream *stream, int status, void *released)
{
    (void)stream, (void)status;
    while (!atomic_load((atomic_int *)released))
        usleep(1000);
}

void standin_hold_stream(int device, void *stream, atomic_int *released)
{
    sim_add_callback(sim_gpu(device), stream, wait_for_release, released);
}

struct sim_event {
    int gpu;
    bool timing, recorded;
    atomic_int references; /* its owner's, and one for each record that is still to come */
    atomic_long records, reached;
};

typedef struct event_work {
    sim_work base;
    sim_event *event;
    long records; /* that a wait is for */
} event_work;

static void release(sim_event *event)
{
    if (--event->references == 0)
        free(event);
}

int sim_event_create(int gpu, bool timing, sim_event **out)
{
    if (!(*out = malloc(sizeof **out)))
        return SIM_OUT_OF_MEMORY;
    **out = (sim_event){gpu, timing, false, 1};
    sim_count_objects(1);
    return SIM_OK;
}

int sim_event_destroy(sim_event *event)
{
    release(event);
    sim_count_objects(-1);
    return SIM_OK;
}

static int run_record(const sim_work *work)
{
    sim_event *event = ((const event_work *)work)->event;
    event->reached++;
    release(event);
    return SIM_OK;
}

int sim_event_record(int gpu, sim_event *event, sim_stream *stream)
{
    int capturing;
    sim_is_capturing(stream, &capturing);
    RULE(!capturing, "an event that is recorded under capture cannot be queried or timed");
    RULE(event->gpu == gpu, "the event must belong to the current device");
    const event_work work = {{sizeof work, run_record}, event};
    event->recorded = true;
    event->records++;
    event->references++;
    return sim_enqueue(gpu, stream, &work.base);
}

static int run_await(const sim_work *base)
{
    const event_work *work = (const event_work *)base;
    while (work->event->reached < work->records)
        usleep(50);
    release(work->event);
    return SIM_OK;
}

int sim_event_await(int gpu, sim_event *event, sim_stream *stream)
{
    int capturing;
    sim_is_capturing(stream, &capturing);
    RULE(!capturing, "a capturing stream cannot wait for an event from outside its capture");
    const event_work work = {{sizeof work, run_await}, event, event->records};
    event->references++;
    return sim_enqueue(gpu, stream, &work.base);
}

int sim_event_query(sim_event *event)
{
    sim_unsafe_call(__func__);
    if (event->references == 1)
        return SIM_OK;
    sched_yield();
    return SIM_NOT_READY;
}

/* Always zero, so that no figure from a stand-in can be mistaken for a measurement. */
int sim_event_elapsed(float *milliseconds, sim_event *start, sim_event *end)
{
    RULE(start->timing && end->timing && start->recorded && end->recorded,
         "both events must be recorded, with timing");
    *milliseconds = 0;
    return start->references == 1 && end->references == 1 ? SIM_OK : SIM_NOT_READY;
}
