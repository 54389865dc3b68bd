/* Streams, events and graphs.
 *
 * With a stream, a call enqueues its work and returns; its buffers must stay valid until the work
 * is done. With NULL, the work follows the default stream's and is complete on return.
 *
 * If a kernel cannot start on the CPU backend, its stream skips the work behind it until a call
 * that waits for the stream has reported that. */
#ifndef IRIS_HOST_STREAM_H
#define IRIS_HOST_STREAM_H

#include <iris/host/context.h>

/* A cudaStream_t or hipStream_t of the context's GPU, or a stream from iris_stream_create(). */
typedef void *iris_stream;

/* On a GPU backend, the vendor's default stream, which a call then only enqueues into. */
#define IRIS_DEFAULT_STREAM ((iris_stream)1)

typedef struct iris_event iris_event;
typedef struct iris_graph iris_graph;

/* A stream for the context's backend. It does not wait for the default stream. */
IRIS_API iris_status iris_stream_create(iris_context *ctx, iris_stream *out);

/* Completes the work of a stream from iris_stream_create(), then destroys it. NULL is accepted. */
IRIS_API iris_status iris_stream_destroy(iris_context *ctx, iris_stream stream);

/* Waits for the stream's work, and for puts to other hosts that are still on their way, and reports
 * what its kernels ran into. If another team had work in it and has failed, so does this call; that
 * team's own next call still reports it. */
IRIS_API iris_status iris_stream_sync(iris_context *ctx, iris_stream stream);

/* Reports what the context's kernels have run into so far, and waits for nothing. It is for
 * programs that wait with the vendor's calls. */
IRIS_API iris_status iris_check_kernels(iris_context *ctx);

IRIS_API iris_status iris_event_create(iris_context *ctx, iris_event **out);

/* NULL is accepted. The event must not be waiting in a stream. */
IRIS_API iris_status iris_event_destroy(iris_context *ctx, iris_event *event);

/* The event takes the device's time when the stream reaches it. */
IRIS_API iris_status iris_event_record(iris_context *ctx, iris_event *event, iris_stream stream);

/* Waits for two recorded events and gives the seconds between them. */
IRIS_API iris_status iris_event_elapsed(iris_context *ctx, iris_event *start, iris_event *end,
                                        double *seconds);

/* Between these two calls, the stream's work goes into a graph and does not run. The stream
 * cannot be waited for or record events meanwhile. On a GPU, the vendor's own capture works just
 * as well. HIP needs ROCm 6 or later for either. A graph belongs to the context that captured it,
 * and iris_graph_launch() orders only that context's collectives.
 *
 * Calls that complete all of a rank's work, such as iris_barrier(), wait for another thread's
 * capture on that GPU to end if Iris began it. One that the vendor's own call began is broken by
 * them. Ending a capture can wait for running kernels, so ranks that are threads on one GPU meet
 * before they launch a new graph. */
IRIS_API iris_status iris_capture_begin(iris_context *ctx, iris_stream stream);
IRIS_API iris_status iris_capture_end(iris_context *ctx, iris_stream stream, iris_graph **out);

/* Runs the captured work again, with the arguments that it was captured with. */
IRIS_API iris_status iris_graph_launch(iris_context *ctx, iris_graph *graph, iris_stream stream);

/* NULL is accepted. The graph must not be running. */
IRIS_API iris_status iris_graph_destroy(iris_context *ctx, iris_graph *graph);

#endif
