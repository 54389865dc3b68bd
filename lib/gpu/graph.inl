/* Capturing a stream's work, and replaying it. */
#pragma once

#include "lib/gpu/stream.inl"

static iris_status query_capture(gpu_driver *gpu, gpu_stream stream, bool *capturing)
{
    gpu_capture_status status;
    IRIS_TRY(GPU_CALL(gpu, is_capturing, stream, &status));
    *capturing = status != GPU_NOT_CAPTURING;
    return IRIS_OK;
}

static iris_status is_capturing(iris_driver *driver, void *stream, bool *capturing)
{
    GPU_RETURN_ON_DEVICE(gpu_of(driver), query_capture(gpu_of(driver), native(stream), capturing));
}

/* Relaxed, so that other ranks in the process may still poll, allocate and load. */
static iris_status start_capture(gpu_driver *gpu, gpu_stream stream)
{
    IRIS_TRY(vendor_check_capture(gpu));
    IRIS_TRY(note_capture(gpu, stream));
    const iris_status status = GPU_CALL(gpu, begin_capture, native(stream), GPU_CAPTURE_RELAXED);
    if (status != IRIS_OK)
        forget_capture(stream);
    return status;
}

static iris_status begin_capture(iris_driver *driver, void *stream)
{
    GPU_RETURN_ON_DEVICE(gpu_of(driver), start_capture(gpu_of(driver), stream));
}

static iris_status instantiate(gpu_driver *gpu, gpu_stream stream, void **out)
{
    gpu_graph graph;
    gpu_runnable_graph runnable;
    iris_status status = GPU_CALL(gpu, end_capture, stream, &graph);
    forget_capture(stream);
    IRIS_TRY(status);
    status = GPU_CALL(gpu, graph_instantiate, &runnable, graph, 0);
    GPU_QUIETLY(gpu, graph_destroy, graph);
    if (status == IRIS_OK)
        *out = runnable;
    return status;
}

static iris_status end_capture(iris_driver *driver, void *stream, void **graph)
{
    GPU_RETURN_ON_DEVICE(gpu_of(driver), instantiate(gpu_of(driver), stream, graph));
}

static iris_status enqueue_graph(gpu_driver *gpu, const void *graph, gpu_stream stream)
{
    return GPU_CALL(gpu, graph_launch, (gpu_runnable_graph)graph, stream);
}

static iris_status launch_graph(iris_driver *driver, void *graph, void *stream)
{
    return submit(driver, enqueue_graph, graph, stream);
}

static iris_status destroy_graph(iris_driver *driver, void *graph)
{
    GPU_RETURN_ON_DEVICE(gpu_of(driver), GPU_CALL(gpu_of(driver), runnable_graph_destroy, graph));
}
