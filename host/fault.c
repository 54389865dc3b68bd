/* Puts what kernels report into words. */
#include "host/context.h"

#include <inttypes.h>

static iris_status explain(const iris_context *ctx, const iris_fault_ *fault)
{
    const uint64_t address = (uintptr_t)ctx->heap.base + fault->offset;
    iris_error_set("%.*s at %.*s:%d ", (int)sizeof fault->call, fault->call,
                   (int)sizeof fault->file, fault->file, fault->line);
    switch (fault->kind) {
    case IRIS_FAULT_PEER_:
        iris_error_append("was given peer %d, but the ranks are 0 to %d", fault->peer,
                          ctx->size - 1);
        break;
    case IRIS_FAULT_RANGE_:
        iris_error_append("was given %s at %#" PRIx64 ", outside the heap of %s at %p",
                          IRIS_SIZE(fault->wanted), address, IRIS_SIZE(ctx->heap.size),
                          (void *)ctx->heap.base);
        break;
    case IRIS_FAULT_ALIGNMENT_:
        iris_error_append("was given %#" PRIx64 " (heap offset %" PRIu64
                          "), which is not aligned to %s",
                          address, fault->offset, IRIS_SIZE(fault->wanted));
        break;
    default:
        iris_error_append("reported fault %u, which is newer than this library", fault->kind);
    }
    return IRIS_ERR_ARGUMENT;
}

iris_status iris_take_fault(iris_context *ctx)
{
    iris_watch_ *watch = ctx->watch;
    uint32_t read = __atomic_load_n(&watch->faults_read, __ATOMIC_ACQUIRE);
    if (__atomic_load_n(&watch->faults_written, __ATOMIC_ACQUIRE) != read + 1)
        return IRIS_OK;
    const iris_fault_ fault = watch->fault;
    /* Of several threads, one reports it. */
    if (!__atomic_compare_exchange_n(&watch->faults_read, &read, read + 1, false, __ATOMIC_RELEASE,
                                     __ATOMIC_RELAXED))
        return IRIS_OK;
    return explain(ctx, &fault);
}
