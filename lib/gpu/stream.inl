/* Streams, events and waiting. Waits poll, because the vendors' own have no deadline. */
#pragma once

#include "lib/gpu/captures.inl"

/* Streams of one priority share a few hardware queues, in which a kernel that waits holds up
 * whatever follows it. So each use has a priority of its own. */
enum stream_use {
    FOR_THE_PROGRAM,
    FOR_ONE_CALL, /* which may wait too */
    FOR_PROGRESS  /* what the others wait for */
};

/* Iris gives NULL another meaning, so the default stream goes by CUDA's second name for it, which
 * HIP before 6.2 lacks. */
static gpu_stream native(void *stream)
{
    return (uintptr_t)stream == 1 ? NULL : stream;
}

static iris_status new_stream(gpu_driver *gpu, enum stream_use use, gpu_stream *out)
{
    int lowest, highest; /* a higher priority is a lower number, and 0 is the default */
    IRIS_TRY(GPU_CALL(gpu, priority_range, &lowest, &highest));
    const int spare = highest + 1 < 0 ? highest + 1 : lowest > 0 ? lowest : highest;
    return GPU_CALL(gpu, stream_create, out, GPU_STREAM_NON_BLOCKING,
                    use == FOR_PROGRESS   ? highest
                    : use == FOR_ONE_CALL ? spare
                                          : 0);
}

static iris_status await_event(gpu_driver *gpu, gpu_event event)
{
    iris_wait wait = iris_driver_wait(&gpu->base);
    gpu_result code;
    while ((code = gpu->api.event_query(event)) == GPU_NOT_READY)
        if (!iris_wait_more(&wait))
            return iris_driver_timed_out(&gpu->base);
    return gpu_check(gpu, gpu_symbols.event_query, code);
}

static iris_status await_stream(gpu_driver *gpu, gpu_stream stream)
{
    iris_wait wait = iris_driver_wait(&gpu->base);
    gpu_result code;
    while ((code = gpu->api.stream_query(stream)) == GPU_NOT_READY)
        if (!iris_wait_more(&wait))
            return iris_driver_timed_out(&gpu->base);
    return gpu_check(gpu, gpu_symbols.stream_query, code);
}

static void destroy_private_stream(gpu_driver *gpu, private_stream *own)
{
    if (own->event)
        GPU_QUIETLY(gpu, event_destroy, own->event);
    if (own->stream)
        GPU_QUIETLY(gpu, stream_destroy, own->stream);
    free(own);
}

static iris_status take_private_stream(gpu_driver *gpu, private_stream **out)
{
    pthread_mutex_lock(&gpu->streams_lock);
    private_stream *own = gpu->idle_streams;
    if (own)
        gpu->idle_streams = own->next;
    pthread_mutex_unlock(&gpu->streams_lock);

    if (!own) {
        if (!(own = calloc(1, sizeof *own)))
            return iris_fail_no_memory();
        iris_status status = new_stream(gpu, FOR_ONE_CALL, &own->stream);
        if (status == IRIS_OK)
            status = GPU_CALL(gpu, event_create, &own->event, GPU_EVENT_DISABLE_TIMING);
        if (status != IRIS_OK) {
            destroy_private_stream(gpu, own);
            return status;
        }
    }
    *out = own;
    return IRIS_OK;
}

static void return_private_stream(gpu_driver *gpu, private_stream *own)
{
    pthread_mutex_lock(&gpu->streams_lock);
    own->next = gpu->idle_streams;
    gpu->idle_streams = own;
    pthread_mutex_unlock(&gpu->streams_lock);
}

typedef iris_status enqueue_fn(gpu_driver *gpu, const void *work, gpu_stream stream);

/* An event would go into a hardware queue, perhaps behind a kernel that waits for this call. */
static iris_status follow_default_stream(gpu_driver *gpu, gpu_event event)
{
    const gpu_result code = gpu->api.stream_query(NULL);
    if (code != GPU_NOT_READY)
        return gpu_check(gpu, gpu_symbols.stream_query, code);
    IRIS_TRY(GPU_CALL(gpu, event_record, event, NULL));
    return await_event(gpu, event);
}

/* Ranks that are threads share the default stream. If their work went into it, one rank's waiting
 * kernel would hold up the very work that it waits for. So the work only follows that stream. */
static iris_status run_to_completion(gpu_driver *gpu, enqueue_fn *enqueue, const void *work)
{
    private_stream *own;
    IRIS_TRY(take_private_stream(gpu, &own));
    iris_status status = follow_default_stream(gpu, own->event);
    if (status == IRIS_OK && enqueue) {
        status = enqueue(gpu, work, own->stream);
        if (status == IRIS_OK)
            status = await_stream(gpu, own->stream);
    }
    return_private_stream(gpu, own);
    return status;
}

static iris_status submit(iris_driver *driver, enqueue_fn *enqueue, const void *work, void *stream)
{
    gpu_driver *gpu = gpu_of(driver);
    GPU_RETURN_ON_DEVICE(gpu, stream ? enqueue(gpu, work, native(stream))
                                     : run_to_completion(gpu, enqueue, work));
}

static iris_status hand_out_stream(gpu_driver *gpu, enum stream_use use, void **out)
{
    gpu_stream stream;
    IRIS_TRY(new_stream(gpu, use, &stream));
    *out = stream;
    return IRIS_OK;
}

static iris_status create_stream(iris_driver *driver, void **out)
{
    GPU_RETURN_ON_DEVICE(gpu_of(driver), hand_out_stream(gpu_of(driver), FOR_PROGRESS, out));
}

static iris_status create_program_stream(iris_driver *driver, void **out)
{
    GPU_RETURN_ON_DEVICE(gpu_of(driver), hand_out_stream(gpu_of(driver), FOR_THE_PROGRAM, out));
}

static iris_status create_waiting_stream(iris_driver *driver, void **out)
{
    GPU_RETURN_ON_DEVICE(gpu_of(driver), hand_out_stream(gpu_of(driver), FOR_ONE_CALL, out));
}

static iris_status destroy_stream(iris_driver *driver, void *stream)
{
    forget_capture(stream);
    GPU_RETURN_ON_DEVICE(gpu_of(driver), GPU_CALL(gpu_of(driver), stream_destroy, stream));
}

static iris_status sync_stream(iris_driver *driver, void *stream)
{
    gpu_driver *gpu = gpu_of(driver);
    GPU_RETURN_ON_DEVICE(gpu, stream ? await_stream(gpu, native(stream))
                                     : run_to_completion(gpu, NULL, NULL));
}

/* The default stream, whose wait has a deadline, covers every blocking stream. Only the program's
 * own non-blocking streams are left for the last step, which no vendor call can poll. */
static iris_status await_device(gpu_driver *gpu)
{
    IRIS_TRY(run_to_completion(gpu, NULL, NULL));
    IRIS_TRY(await_captures(gpu));
    return gpu_check(gpu, gpu_symbols.device_sync, gpu->api.device_sync());
}

static iris_status sync_device(iris_driver *driver)
{
    GPU_RETURN_ON_DEVICE(gpu_of(driver), await_device(gpu_of(driver)));
}

static iris_status new_event(gpu_driver *gpu, void **out)
{
    gpu_event event;
    IRIS_TRY(GPU_CALL(gpu, event_create, &event, GPU_EVENT_DEFAULT));
    *out = event;
    return IRIS_OK;
}

static iris_status create_event(iris_driver *driver, void **out)
{
    GPU_RETURN_ON_DEVICE(gpu_of(driver), new_event(gpu_of(driver), out));
}

static iris_status destroy_event(iris_driver *driver, void *event)
{
    GPU_RETURN_ON_DEVICE(gpu_of(driver), GPU_CALL(gpu_of(driver), event_destroy, event));
}

static iris_status enqueue_event(gpu_driver *gpu, const void *event, gpu_stream stream)
{
    return GPU_CALL(gpu, event_record, (gpu_event)event, stream);
}

static iris_status record_event(iris_driver *driver, void *event, void *stream)
{
    return submit(driver, enqueue_event, event, stream);
}

static iris_status record_new_event(gpu_driver *gpu, gpu_stream stream, void **out)
{
    gpu_event event;
    IRIS_TRY(GPU_CALL(gpu, event_create, &event, GPU_EVENT_DISABLE_TIMING));
    const iris_status status = GPU_CALL(gpu, event_record, event, stream);
    if (status == IRIS_OK) {
        *out = event;
    } else {
        iris_error_append("; the stream must belong to GPU %d", gpu->base.device);
        GPU_QUIETLY(gpu, event_destroy, event);
    }
    return status;
}

static iris_status mark_stream(iris_driver *driver, void *stream, void **event)
{
    gpu_driver *gpu = gpu_of(driver);
    GPU_RETURN_ON_DEVICE(gpu, *event ? enqueue_event(gpu, *event, native(stream))
                                     : record_new_event(gpu, native(stream), event));
}

static iris_status follow_event(iris_driver *driver, void *event, void *stream)
{
    gpu_driver *gpu = gpu_of(driver);
    GPU_RETURN_ON_DEVICE(gpu, stream ? GPU_CALL(gpu, stream_await_event, native(stream), event, 0)
                                     : await_event(gpu, event));
}

static iris_status progress_of(gpu_driver *gpu, const char *symbol, gpu_result code)
{
    return code == GPU_NOT_READY ? IRIS_PENDING : gpu_check(gpu, symbol, code);
}

static iris_status test_event(iris_driver *driver, void *event)
{
    gpu_driver *gpu = gpu_of(driver);
    GPU_RETURN_ON_DEVICE(gpu,
                         progress_of(gpu, gpu_symbols.event_query, gpu->api.event_query(event)));
}

static iris_status test_stream(iris_driver *driver, void *stream)
{
    gpu_driver *gpu = gpu_of(driver);
    GPU_RETURN_ON_DEVICE(
        gpu, progress_of(gpu, gpu_symbols.stream_query, gpu->api.stream_query(native(stream))));
}

static iris_status measure(gpu_driver *gpu, gpu_event start, gpu_event end, double *seconds)
{
    float milliseconds;
    IRIS_TRY(await_event(gpu, start));
    IRIS_TRY(await_event(gpu, end));
    IRIS_TRY(GPU_CALL(gpu, event_elapsed, &milliseconds, start, end));
    *seconds = milliseconds / 1e3;
    return IRIS_OK;
}

static iris_status elapsed(iris_driver *driver, void *start, void *end, double *seconds)
{
    GPU_RETURN_ON_DEVICE(gpu_of(driver), measure(gpu_of(driver), start, end, seconds));
}
