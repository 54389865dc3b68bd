/* Calls that all ranks make together. Ranks that disagree on a call or a size all get an error. */
#ifndef IRIS_HOST_COLLECTIVE_H
#define IRIS_HOST_COLLECTIVE_H

#include <iris/host/stream.h>

/* Completes the rank's earlier work on every stream, then meets the others. What any rank wrote
 * before the barrier is visible to all after it. */
IRIS_API iris_status iris_barrier(iris_context *ctx);

/* Copies `bytes` of host memory from the root's `buffer` to every other rank's. It is meant for
 * settings and results, and does not wait for the device. */
IRIS_API iris_status iris_host_broadcast(iris_context *ctx, void *buffer, size_t bytes, int root);

/* Likewise gathers `bytes` from every rank into `all`, in rank order. */
IRIS_API iris_status iris_host_all_gather(iris_context *ctx, void *all, const void *mine,
                                          size_t bytes);

#endif
