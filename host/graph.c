/* Capturing and replaying graphs. */
#include "host/collective/collective.h"

#include <stdlib.h>

struct iris_graph {
    void *handle;
    bool has_collectives;
    uint64_t counted_collectives;
};

static iris_status check_capture_stream(iris_context *ctx, iris_stream stream)
{
    IRIS_TRY(iris_check_context(ctx));
    IRIS_NEED(stream);
    return iris_check_stream(ctx, stream);
}

static iris_status capture_begin(iris_context *ctx, iris_stream stream)
{
    IRIS_TRY(check_capture_stream(ctx, stream));
    IRIS_TRY(iris_check_not_capturing(ctx, stream, "begin a capture"));
    IRIS_TRY(ctx->driver->backend->begin_capture(ctx->driver, stream));
    void *none = NULL;
    atomic_compare_exchange_strong(&ctx->collectives.counted_stream, &none, stream);
    return IRIS_OK;
}

iris_status iris_capture_begin(iris_context *ctx, iris_stream stream)
{
    return iris_report(ctx, __func__, capture_begin(ctx, stream));
}

static iris_status destroy(void *driver, void *graph)
{
    const iris_status status =
        ((iris_driver *)driver)->backend->destroy_graph(driver, ((iris_graph *)graph)->handle);
    free(graph);
    return status;
}

static iris_status capture_end(iris_context *ctx, iris_stream stream, iris_graph **out)
{
    bool capturing;
    IRIS_TRY(check_capture_stream(ctx, stream));
    IRIS_NEED(out);
    IRIS_TRY(ctx->driver->backend->is_capturing(ctx->driver, stream, &capturing));
    if (!capturing)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "stream %p is not capturing; call iris_capture_begin first", stream);
    iris_graph *graph = malloc(sizeof *graph);
    if (!graph)
        return iris_fail_no_memory();
    void *expected = stream;
    graph->has_collectives =
        atomic_compare_exchange_strong(&ctx->collectives.capturing_stream, &expected, NULL);
    graph->counted_collectives = 0;
    if (atomic_load(&ctx->collectives.counted_stream) == stream) {
        graph->counted_collectives = ctx->collectives.captured;
        ctx->collectives.captured = 0;
        atomic_store(&ctx->collectives.counted_stream, NULL);
    }
    iris_status status = ctx->driver->backend->end_capture(ctx->driver, stream, &graph->handle);
    if (status != IRIS_OK) {
        free(graph);
        return status;
    }
    status = iris_registry_add(&ctx->graphs, graph, ctx);
    if (status == IRIS_OK)
        *out = graph;
    else
        destroy(ctx->driver, graph);
    return status;
}

iris_status iris_capture_end(iris_context *ctx, iris_stream stream, iris_graph **out)
{
    return iris_report(ctx, __func__, capture_end(ctx, stream, out));
}

static iris_status not_a_graph(const iris_graph *graph)
{
    return iris_fail(IRIS_ERR_ARGUMENT,
                     "%p is not a graph of this context, or is already destroyed",
                     (const void *)graph);
}

static iris_status graph_launch(iris_context *ctx, iris_graph *graph, iris_stream stream)
{
    IRIS_TRY(iris_check_context(ctx));
    IRIS_TRY(iris_check_stream(ctx, stream));
    if (!graph || !iris_registry_has(&ctx->graphs, graph))
        return not_a_graph(graph);
    IRIS_TRY(iris_check_not_capturing(ctx, stream, "launch a graph"));
    /* A rank that skipped its collectives would put the others out of step. */
    IRIS_TRY(graph->has_collectives ? iris_follow_last_collective(ctx, stream)
                                    : iris_take_fault(ctx));
    if (graph->has_collectives) {
        IRIS_TRY(iris_check_not_aborted(&ctx->comm));
        IRIS_TRY(iris_send_refusals(ctx, stream));
    }
    if (graph->counted_collectives)
        iris_count_enqueued(&ctx->comm, graph->counted_collectives, IRIS_OPCODE_GRAPH);
    IRIS_TRY(ctx->driver->backend->launch_graph(ctx->driver, graph->handle, stream));
    if (graph->has_collectives)
        IRIS_TRY(iris_mark_last_collective(ctx, stream));
    return stream ? IRIS_OK : iris_conclude_work(ctx);
}

iris_status iris_graph_launch(iris_context *ctx, iris_graph *graph, iris_stream stream)
{
    return IRIS_STREAM_CALL(graph_launch(ctx, graph, stream), 0, -1);
}

static iris_status graph_destroy(iris_context *ctx, iris_graph *graph)
{
    IRIS_TRY(iris_check_context(ctx));
    if (!graph)
        return IRIS_OK;
    return iris_registry_remove(&ctx->graphs, graph) ? destroy(ctx->driver, graph)
                                                     : not_a_graph(graph);
}

iris_status iris_graph_destroy(iris_context *ctx, iris_graph *graph)
{
    return iris_report(ctx, __func__, graph_destroy(ctx, graph));
}

void iris_destroy_graphs(iris_context *ctx)
{
    iris_registry_visit(&ctx->graphs, destroy, ctx->driver);
    iris_registry_destroy(&ctx->graphs);
}
