/* The CPU backend's table. */
#include "lib/copy/copy.h"
#include "lib/copy/policy.h"
#include "lib/cpu/lanes.h"
#include "lib/cpu/memfd.h"
#include "lib/cpu/pool.h"
#include "lib/cpu/stream.h"
#include "lib/sanitizer.h"
#include "lib/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct cpu_driver {
    iris_driver base;
    iris_placement placement;
    iris_pool *pool;
    iris_copy_history copies;
} cpu_driver;

typedef struct cpu_event {
    atomic_uint references; /* its owner's, and one for each record that is still to come */
    atomic_size_t recorded, reached;
    _Atomic double time;
} cpu_event;

static cpu_driver *cpu_of(iris_driver *driver)
{
    return (cpu_driver *)driver;
}

static iris_status load(iris_driver **out)
{
    cpu_driver *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return iris_fail_no_memory();
    iris_device_facts *facts = &cpu->base.devices[0];
    iris_cpu_model(facts->name, sizeof facts->name);
    snprintf(facts->id, sizeof facts->id, "cpu");
    facts->cache_size = cpu->copies.cache_bytes = iris_cpu_cache_size();
    cpu->base.device_count = 1;
    cpu->base.preferred_device = -1;
    *out = &cpu->base;
    return IRIS_OK;
}

static iris_status link_devices(iris_driver *driver, int from, const char *to_id, iris_link *out)
{
    (void)driver, (void)from, (void)to_id;
    *out = (iris_link){IRIS_LINK_YES, IRIS_LINK_YES, NULL};
    return IRIS_OK;
}

static iris_status open_device(iris_driver *driver, const iris_placement *placement)
{
    cpu_of(driver)->placement = *placement;
    driver->device = 0;
    driver->devices[0].processors = placement->cpu_threads;
    return iris_pool_create(placement, &cpu_of(driver)->pool);
}

static void unload(iris_driver *driver)
{
    iris_pool_destroy(cpu_of(driver)->pool);
    free(driver);
}

static iris_status free_memory(iris_driver *driver, uint64_t *bytes)
{
    (void)driver;
    *bytes = iris_available_memory();
    return IRIS_OK;
}

static iris_status allocate_pinned(iris_driver *driver, size_t bytes, void **host, void **device)
{
    (void)driver;
    const size_t size = iris_round_up(bytes, 128);
    void *memory = aligned_alloc(128, size);
    if (!memory)
        return iris_fail_no_memory();
    *host = *device = memset(memory, 0, size);
    return IRIS_OK;
}

static void release_pinned(iris_driver *driver, void *host)
{
    (void)driver;
    free(host);
}

static iris_status submit(iris_driver *driver, const iris_task *task, void *stream)
{
    return stream ? iris_cpu_stream_enqueue(stream, task) : task->run(driver, task);
}

static iris_status run_copy(iris_driver *driver, const iris_task *task)
{
    if (iris_copy_is_cold(&cpu_of(driver)->copies, (uintptr_t)task->to, task->bytes))
        iris_stream_copy(task->to, task->from, task->bytes);
    else
        iris_cached_copy(task->to, task->from, task->bytes);
    return IRIS_OK;
}

static iris_status copy(iris_driver *driver, void *to, const void *from, size_t bytes, void *stream)
{
    return submit(driver, &(iris_task){run_copy, .to = to, .from = from, .bytes = bytes}, stream);
}

static iris_status run_fill(iris_driver *driver, const iris_task *task)
{
    (void)driver;
    memset(task->to, task->byte, task->bytes);
    return IRIS_OK;
}

static iris_status fill(iris_driver *driver, void *to, int byte, size_t bytes, void *stream)
{
    return submit(driver, &(iris_task){run_fill, .to = to, .bytes = bytes, .byte = byte}, stream);
}

static iris_status occupancy(iris_driver *driver, const iris_kernel *kernel,
                             iris_launch_shape shape, uint32_t *filling, uint32_t *resident)
{
    (void)kernel;
    /* A launch may have to run on one thread, so only one thread's share is certain. */
    const uint32_t threads = (uint32_t)cpu_of(driver)->placement.cpu_threads;
    *resident = iris_scheduler_residency(shape.threads);
    *filling = threads;
    return IRIS_OK;
}

static iris_status run_kernel(iris_driver *driver, const iris_task *task)
{
    return iris_pool_run(cpu_of(driver)->pool, task->kernel, task->shape, task->from);
}

static iris_status launch(iris_driver *driver, const iris_kernel *kernel, iris_launch_shape shape,
                          const void *args, void *stream)
{
    return submit(driver, &(iris_task){run_kernel, .from = args, .kernel = kernel, .shape = shape},
                  stream);
}

static iris_status create_stream(iris_driver *driver, void **out)
{
    iris_cpu_stream *stream;
    IRIS_TRY(iris_cpu_stream_create(driver, &cpu_of(driver)->placement.cpus, &stream));
    *out = stream;
    return IRIS_OK;
}

static iris_status destroy_stream(iris_driver *driver, void *stream)
{
    (void)driver;
    iris_cpu_stream_destroy(stream);
    return IRIS_OK;
}

static iris_status sync_stream(iris_driver *driver, void *stream)
{
    (void)driver;
    return stream ? iris_cpu_stream_sync(stream) : IRIS_OK;
}

static iris_status is_capturing(iris_driver *driver, void *stream, bool *capturing)
{
    (void)driver;
    *capturing = iris_cpu_stream_is_capturing(stream);
    return IRIS_OK;
}

static iris_status begin_capture(iris_driver *driver, void *stream)
{
    (void)driver;
    return iris_cpu_stream_begin_capture(stream);
}

static iris_status end_capture(iris_driver *driver, void *stream, void **graph)
{
    (void)driver;
    *graph = iris_cpu_stream_end_capture(stream);
    return IRIS_OK;
}

static iris_status launch_graph(iris_driver *driver, void *graph, void *stream)
{
    return iris_cpu_graph_launch(graph, driver, stream);
}

static iris_status destroy_graph(iris_driver *driver, void *graph)
{
    (void)driver;
    iris_cpu_graph_destroy(graph);
    return IRIS_OK;
}

static iris_status create_event(iris_driver *driver, void **out)
{
    (void)driver;
    cpu_event *event = calloc(1, sizeof *event);
    if (!event)
        return iris_fail_no_memory();
    atomic_init(&event->references, 1);
    *out = event;
    return IRIS_OK;
}

static iris_status test_event(iris_driver *driver, void *event)
{
    (void)driver;
    if (atomic_load(&((cpu_event *)event)->references) > 1)
        return IRIS_PENDING;
    iris_race_acquire(event);
    return IRIS_OK;
}

static iris_status wait_for_event(iris_driver *driver, cpu_event *event)
{
    iris_wait wait = iris_driver_wait(driver);
    wait.wait_policy.crowded = true;
    while (test_event(driver, event) == IRIS_PENDING)
        if (!iris_wait_more(&wait))
            return iris_driver_timed_out(driver);
    return IRIS_OK;
}

static iris_status destroy_event(iris_driver *driver, void *event)
{
    (void)driver;
    iris_race_release(event);
    if (atomic_fetch_sub(&((cpu_event *)event)->references, 1) == 1) {
        iris_race_acquire(event);
        free(event);
    }
    return IRIS_OK;
}

static iris_status run_record(iris_driver *driver, const iris_task *task)
{
    cpu_event *event = task->to;
    atomic_store(&event->time, iris_now());
    iris_race_release(event);
    atomic_fetch_add(&event->reached, 1);
    return destroy_event(driver, event);
}

/* The task holds a reference to the event. */
static iris_status submit_with_event(iris_driver *driver, iris_task task, void *stream)
{
    cpu_event *event = task.to;
    task.always_runs = true;
    atomic_fetch_add(&event->references, 1);
    const iris_status status = submit(driver, &task, stream);
    if (status != IRIS_OK && stream)
        atomic_fetch_sub(&event->references, 1);
    return status;
}

static iris_status record_event(iris_driver *driver, void *event, void *stream)
{
    IRIS_TRY(submit_with_event(driver, (iris_task){run_record, event}, stream));
    atomic_fetch_add(&((cpu_event *)event)->recorded, 1);
    return IRIS_OK;
}

static iris_status mark_stream(iris_driver *driver, void *stream, void **event)
{
    void *marker = *event;
    if (!marker)
        IRIS_TRY(create_event(driver, &marker));
    const iris_status status = stream ? record_event(driver, marker, stream) : IRIS_OK;
    if (status == IRIS_OK)
        *event = marker;
    else if (!*event)
        destroy_event(driver, marker);
    return status;
}

static iris_status run_await(iris_driver *driver, const iris_task *task)
{
    cpu_event *event = task->to;
    iris_wait wait = iris_driver_wait(driver);
    wait.wait_policy.crowded = true;
    while (atomic_load(&event->reached) < task->bytes && iris_wait_more(&wait))
        continue;
    const bool is_reached = atomic_load(&event->reached) >= task->bytes;
    iris_race_acquire(event);
    destroy_event(driver, event);
    return is_reached ? IRIS_OK : iris_driver_timed_out(driver);
}

static iris_status await_event(iris_driver *driver, void *event, void *stream)
{
    const size_t records = atomic_load(&((cpu_event *)event)->recorded);
    return submit_with_event(driver, (iris_task){run_await, event, .bytes = records}, stream);
}

static iris_status elapsed(iris_driver *driver, void *start, void *end, double *seconds)
{
    IRIS_TRY(wait_for_event(driver, start));
    IRIS_TRY(wait_for_event(driver, end));
    *seconds = atomic_load(&((cpu_event *)end)->time) - atomic_load(&((cpu_event *)start)->time);
    return IRIS_OK;
}

const iris_backend iris_cpu_backend = {
    .name = "cpu",
    .default_threads = 1,
    .load = load,
    .link = link_devices,
    .open = open_device,
    .unload = unload,
    .free_memory = free_memory,
    .allocate = iris_memfd_allocate,
    .release = iris_memfd_release,
    .can_back = iris_memfd_can_back,
    .prepare = iris_memfd_prepare,
    .export_segment = iris_memfd_export,
    .import_segment = iris_memfd_import,
    .close_import = iris_memfd_close_import,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .copy = copy,
    .fill = fill,
    .occupancy = occupancy,
    .launch = launch,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .sync_stream = sync_stream,
    .is_capturing = is_capturing,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .launch_graph = launch_graph,
    .destroy_graph = destroy_graph,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .mark_stream = mark_stream,
    .await_event = await_event,
    .test_event = test_event,
    .elapsed = elapsed,
};
