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

/* iris_all_gather(), but only the root has a `dst`. */
IRIS_API iris_status iris_gather(iris_context *ctx, void *dst, const void *src, size_t bytes,
                                 int root, iris_stream stream);

/* `dst` is this rank's piece of the root's `src`. In place, on the root: dst is its piece. */
IRIS_API iris_status iris_scatter(iris_context *ctx, void *dst, const void *src, size_t bytes,
                                  int root, iris_stream stream);

/* The uneven calls take a size for each rank, in host memory that is read before they return. The
 * pieces lie one after another, and may be empty. If any two ranks disagree on a piece, all get a
 * mismatch. */

/* Rank r gives `bytes[r]`. In place: src is this rank's piece. */
IRIS_API iris_status iris_all_gather_uneven(iris_context *ctx, void *dst, const void *src,
                                            const size_t *bytes, iris_stream stream);

/* This rank gets `dst_bytes[r]` from rank r, and gives it `src_bytes[r]`. It has no in-place form.
 */
IRIS_API iris_status iris_all_to_all_uneven(iris_context *ctx, void *dst, const void *src,
                                            const size_t *dst_bytes, const size_t *src_bytes,
                                            iris_stream stream);

/* Names the elements that this thread's later calls on `ctx` move, as NumPy and PyTorch do, so that
 * ranks with different types get a mismatch. It holds until the thread names others, for any
 * context. NULL, the default, is plain bytes. Bool and the usual integer, floating and complex
 * types are always told apart. Other names share 108 codes, so two of those may pass for one. */
IRIS_API void iris_set_element_type(iris_context *ctx, const char *name);

/* Reductions combine the ranks in order, so an element's bits are the same on every rank, in every
 * run and at every size, whatever a thread's rounding or flush-to-zero mode.
 *
 * - Floats of 8 and 16 bits accumulate in float, and are rounded once, as <iris/device.h> does. A
 * NaN wins min and max, and every NaN in a result has the same bits. There are no bitwise ops.
 * - Integer sums and products wrap around. An average is exact, and rounds towards zero.
 * - For bool, sum and max are "or", and product and min are "and". There is no average.
 *
 * Across hosts they combine each host's ranks in order, round that to the type, and then combine
 * the hosts in order. An average divides before that rounding. So a sum of floats also depends on
 * how the ranks are placed. A scan does not. */

/* `dst` is the reduction of this rank's piece of every `src`; a piece has `count` elements. In
 * place: dst is this rank's piece. */
IRIS_API iris_status iris_reduce_scatter(iris_context *ctx, void *dst, const void *src,
                                         size_t count, iris_dtype dtype, iris_op op,
                                         iris_stream stream);

/* In place: dst == src. */
IRIS_API iris_status iris_all_reduce(iris_context *ctx, void *dst, const void *src, size_t count,
                                     iris_dtype dtype, iris_op op, iris_stream stream);

/* iris_reduce_scatter(), where the piece of rank r has `counts[r]` elements. */
IRIS_API iris_status iris_reduce_scatter_uneven(iris_context *ctx, void *dst, const void *src,
                                                const size_t *counts, iris_dtype dtype, iris_op op,
                                                iris_stream stream);

/* iris_all_reduce(), but only the root has a `dst`. */
IRIS_API iris_status iris_reduce(iris_context *ctx, void *dst, const void *src, size_t count,
                                 iris_dtype dtype, iris_op op, int root, iris_stream stream);

/* `dst` is the reduction of the `src` of ranks 0 up to this one. There is no average. In place:
 * dst == src. */
IRIS_API iris_status iris_scan(iris_context *ctx, void *dst, const void *src, size_t count,
                               iris_dtype dtype, iris_op op, iris_stream stream);

#endif
