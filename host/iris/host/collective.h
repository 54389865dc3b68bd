/* Calls that all ranks make together. Ranks that disagree on a call or a size all get
 * IRIS_ERR_MISMATCH, which names the calls of two of them, and later calls work.
 *
 * If some ranks are in a host call, such as iris_barrier(), iris_alloc() or iris_finalize(), and
 * others have made a collective on a stream instead, they get that error within about a second, and
 * the context is good only for iris_finalize(). The host cannot count what a kernel or the vendor
 * does by itself. So only the deadline ends iris_sync_ranks() against another call, or a host call
 * of a rank that has captured collectives with the vendor's calls or in two streams at once.
 *
 * Some ranks may finish a call that fails on others if it is a collective on a stream and a rank is
 * lost during it or meets the deadline, or if a link between hosts fails during it. Their results
 * are right. */
#ifndef IRIS_HOST_COLLECTIVE_H
#define IRIS_HOST_COLLECTIVE_H

#include <iris/host/stream.h>

/* Completes the rank's earlier work on every stream, then meets the others. What any rank wrote
 * before the barrier is visible to all after it. Where ranks are threads on one GPU, a team leaves
 * out the non-blocking streams that Iris did not create, but for its own collectives there. */
IRIS_API iris_status iris_barrier(iris_context *ctx);

/* Copies `bytes` of host memory from the root's `buffer` to every other rank's. It is meant for
 * settings and results, and does not wait for the device. */
IRIS_API iris_status iris_host_broadcast(iris_context *ctx, void *buffer, size_t bytes, int root);

/* Likewise gathers `bytes` from every rank into `all`, in rank order. `mine` may lie within it. */
IRIS_API iris_status iris_host_all_gather(iris_context *ctx, void *all, const void *mine,
                                          size_t bytes);

/* Collectives on streams.
 *
 * Buffers are any memory that the backend's kernels can reach, at any address on each rank. Large
 * ones are fastest when they are in the heap. They must not overlap, except in place as each call
 * says. When a call is complete on a rank, no peer uses that rank's buffers any more.
 *
 * A context runs its collectives one at a time, in the order of the calls, whatever their streams.
 * For collectives that overlap, use two teams. The library cannot order a graph that the vendor
 * replays, nor two branches of one capture, so there the program has to.
 *
 * With a stream, a disagreement between ranks is reported by the call that waits for the stream.
 * The buffers are then untouched, and later collectives work. A timeout is different: the context's
 * collectives then fail for good, and `dst` may hold part of a result. Only a rank itself writes
 * its buffers, so nothing lands there after its call has failed. */

/* Work after it in the stream starts once every rank's stream has reached it. */
IRIS_API iris_status iris_stream_barrier(iris_context *ctx, iris_stream stream);

/* The root's `src` goes to every `dst`. Other ranks' `src` is ignored. In place: dst == src. */
IRIS_API iris_status iris_broadcast(iris_context *ctx, void *dst, const void *src, size_t bytes,
                                    int root, iris_stream stream);

/* Piece r of `dst` is the `src` of rank r; a piece has `bytes`. In place: src is this rank's
 * piece. */
IRIS_API iris_status iris_all_gather(iris_context *ctx, void *dst, const void *src, size_t bytes,
                                     iris_stream stream);

/* Piece r of `dst` is this rank's piece of the `src` of rank r. In place: dst == src. */
IRIS_API iris_status iris_all_to_all(iris_context *ctx, void *dst, const void *src, size_t bytes,
                                     iris_stream stream);

/* Names the elements of this rank's later broadcasts, all-gathers and all-to-alls as NumPy and
 * PyTorch do, so that ranks with different types get a mismatch. NULL, the default, is plain bytes.
 * Bool and the usual integer, floating and complex types are always told apart. Other names share
 * twelve codes, so two of those may pass for one. It is local, but for the thread that makes the
 * collective calls. */
IRIS_API void iris_set_element_type(iris_context *ctx, const char *name);

/* Reductions combine the ranks in order, so they give the same bits on every rank and in every run,
 * whatever a thread's rounding or flush-to-zero mode.
 * Half types accumulate in float, integers wrap around, and a NaN wins min and max.
 *
 * Across hosts they combine each host's ranks in order, round that to the type, and then combine
 * the hosts in order. So a sum of floats also depends on how the ranks are placed. */

/* `dst` is the reduction of this rank's piece of every `src`; a piece has `count` elements. In
 * place: dst is this rank's piece. */
IRIS_API iris_status iris_reduce_scatter(iris_context *ctx, void *dst, const void *src,
                                         size_t count, iris_dtype dtype, iris_op op,
                                         iris_stream stream);

/* In place: dst == src. */
IRIS_API iris_status iris_all_reduce(iris_context *ctx, void *dst, const void *src, size_t count,
                                     iris_dtype dtype, iris_op op, iris_stream stream);

#endif
