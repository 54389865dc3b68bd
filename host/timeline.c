/* Calls in a stream are timed by a marker kernel on either side, so a graph's replays show too. */
#include "host/context.h"
#include "host/marker_kernel.h"

#include <stdio.h>
#include <string.h>

#define SAMPLES 5
#define SECONDS_TO_SEE_THE_RATE 0.02

static uint64_t on_host_clock(const iris_timeline *timeline, uint64_t ticks)
{
    return ticks ? timeline->host_time +
                       (ticks - timeline->device_time) * timeline->nanoseconds_per_tick
                 : 0;
}

static bool collect_ranges(void *owner, iris_trace *trace)
{
    const iris_timeline *timeline = owner;
    iris_trace_ring_ *ring = timeline->ring;
    for (uint64_t ticket = ring->taken, end = ticket + IRIS_RANGES_; ticket < end; ticket++) {
        const iris_range_ *range = &ring->ranges[ticket % IRIS_RANGES_];
        if (__atomic_load_n(&range->posted, __ATOMIC_ACQUIRE) != ticket + 1)
            break;
        iris_trace_event event = {.begin = on_host_clock(timeline, range->begin),
                                  .end = on_host_clock(timeline, range->end),
                                  .track = range->track,
                                  .peer = -1};
        memcpy(event.name, range->name, sizeof range->name - 1);
        iris_trace_add(trace, &event);
        __atomic_store_n(&ring->taken, ticket + 1, __ATOMIC_RELEASE);
    }
    return __atomic_load_n(&ring->has_overflowed, __ATOMIC_RELAXED);
}

static iris_status mark(iris_context *ctx, enum iris_marker_kind kind, const char *name,
                        iris_stream stream)
{
    const uint64_t hash = (uintptr_t)stream * 0x9e3779b97f4a7c15 >> 40;
    iris_marker_args args = {ctx->device, kind, IRIS_STREAM_TRACK_ | (uint32_t)hash};
    snprintf(args.name, sizeof args.name, "%s", name);
    return ctx->driver->backend->launch(ctx->driver, &iris_marker_kernel,
                                        (iris_launch_shape){1, 1, 0}, &args, stream);
}

/* The quickest of several launches says best when the kernel ran. */
static iris_status compare_clocks(iris_context *root, iris_stream stream)
{
    iris_timeline *timeline = &root->shared->timeline;
    uint64_t quickest = UINT64_MAX;
    for (int i = 0; i < SAMPLES; i++) {
        const uint64_t before = iris_trace_clock();
        IRIS_TRY(mark(root, IRIS_MARKER_SAMPLE, "", stream));
        IRIS_TRY(root->driver->backend->sync_stream(root->driver, stream));
        const uint64_t took = iris_trace_clock() - before;
        if (took < quickest) {
            quickest = took;
            timeline->host_time = before + took / 2;
            timeline->device_time = timeline->ring->sample;
        }
    }
    return IRIS_OK;
}

/* NVIDIA's clock counts nanoseconds. AMD's runs at 100 or 25 MHz, which older runtimes keep to
 * themselves. */
static iris_status calibrate(iris_context *root, iris_stream stream)
{
    iris_timeline *timeline = &root->shared->timeline;
    IRIS_TRY(compare_clocks(root, stream));
    if (strcmp(root->driver->backend->name, "hip") != 0)
        return IRIS_OK;
    const iris_timeline first = *timeline;
    iris_sleep(SECONDS_TO_SEE_THE_RATE);
    IRIS_TRY(compare_clocks(root, stream));
    const uint64_t measured =
        (timeline->host_time - first.host_time) / (timeline->device_time - first.device_time + 1);
    timeline->nanoseconds_per_tick = measured < 3 ? 1 : measured < 20 ? 10 : 40;
    return IRIS_OK;
}

iris_status iris_timeline_start(iris_context *root)
{
    iris_timeline *timeline = &root->shared->timeline;
    iris_driver *driver = root->driver;
    void *host, *for_kernels, *stream;
    char title[24];
    if (!root->settings.trace)
        return IRIS_OK;
    IRIS_TRY(driver->backend->allocate_pinned(driver, sizeof *timeline->ring, &host, &for_kernels));
    *timeline = (iris_timeline){.ring = host, .nanoseconds_per_tick = 1};
    timeline->ring->clock = iris_trace_clock;
    root->device.trace_ = for_kernels;
    if (!iris_is_cpu(driver)) {
        IRIS_TRY(driver->backend->create_stream(driver, &stream));
        const iris_status status = calibrate(root, stream);
        driver->backend->destroy_stream(driver, stream);
        IRIS_TRY(status);
    }
    snprintf(title, sizeof title, "rank %d", root->rank);
    return iris_trace_open(root->settings.trace, title, &root->logger, collect_ranges, timeline,
                           &timeline->trace);
}

void iris_timeline_end(iris_context *root)
{
    const iris_timeline *timeline = &root->shared->timeline;
    iris_trace_close(timeline->trace);
    if (timeline->ring)
        root->driver->backend->release_pinned(root->driver, timeline->ring);
}

/* The beginning is an event of its own, so that a call which never returns shows too. */
static void add_host_event(const iris_call *call, iris_trace_event event)
{
    const iris_context *ctx = call->ctx;
    const char *name = call->work && !call->stream ? call->work : call->name;
    if (iris_is_team(ctx))
        snprintf(event.name, sizeof event.name, "%s, team %d", name, ctx->team.number);
    else
        snprintf(event.name, sizeof event.name, "%s", name);
    iris_trace_add(ctx->shared->timeline.trace, &event);
}

/* What keeps a marker from its stream also fails the call, which then says why. */
void iris_timeline_enter(iris_call *call)
{
    iris_context *ctx = call->ctx;
    if (ctx->forks != iris_forks)
        return;
    call->began = iris_trace_clock();
    add_host_event(call, (iris_trace_event){.begin = call->began, .peer = -1});
    call->is_marked = call->stream && call->work &&
                      iris_check_stream(ctx, call->stream) == IRIS_OK &&
                      mark(ctx, IRIS_MARKER_BEGIN, call->work, call->stream) == IRIS_OK;
}

void iris_timeline_exit(const iris_call *call)
{
    iris_context *ctx = call->ctx;
    if (call->is_marked) {
        const iris_first_error outcome = iris_error_save();
        mark(ctx, IRIS_MARKER_END, call->work, call->stream);
        iris_error_restore(&outcome);
    }
    add_host_event(call, (iris_trace_event){
                             .end = iris_trace_clock(), .bytes = call->bytes, .peer = call->peer});
}
