/* Allocating, and moving bytes from the host. */
#include "host/context.h"

iris_status iris_allocate(iris_context *ctx, size_t bytes, void **out)
{
    IRIS_TRY(iris_check_context(ctx));
    if (iris_is_team(ctx))
        return iris_fail(IRIS_ERR_ARGUMENT, "a team has no heap of its own; allocate with all "
                                            "ranks, and the team can use that block");
    IRIS_TRY(iris_gather_to_drain(ctx, IRIS_OPCODE_ALLOC));
    const size_t frees = iris_heap_count_frees(&ctx->shared->heap);
    iris_status status;
    if (!out)
        status = iris_fail(IRIS_ERR_ARGUMENT, "out is NULL");
    else
        status = frees ? iris_complete_work(ctx) : iris_take_fault(ctx);
    if (status == IRIS_OK && frees && ctx->proxy) /* a dispatch may have been left half done */
        status = iris_proxy_drain(ctx->proxy, true);
    return iris_heap_alloc(&ctx->shared->heap, &ctx->comm, status, status == IRIS_OK ? frees : 0,
                           bytes, out);
}

iris_status iris_alloc(iris_context *ctx, size_t bytes, void **out)
{
    return IRIS_CALL_AS(iris_allocate(ctx, bytes, out), NULL, bytes, -1);
}

static iris_status release(iris_context *ctx, void *block)
{
    if (!block)
        return IRIS_OK;
    IRIS_TRY(iris_check_context(ctx));
    return iris_heap_free(&ctx->shared->heap, block);
}

iris_status iris_free(iris_context *ctx, void *block)
{
    return iris_report(ctx, __func__, release(ctx, block));
}

iris_status iris_check_symmetric(const iris_context *ctx, const char *what, const void *pointer,
                                 size_t bytes)
{
    const uint64_t offset = (uintptr_t)pointer - (uintptr_t)ctx->shared->heap.base;
    if (offset >= ctx->shared->heap.size)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "%s (%p) is not in this rank's heap; it must come from iris_alloc", what,
                         pointer);
    if (bytes > ctx->shared->heap.size - offset)
        return iris_fail(
            IRIS_ERR_ARGUMENT, "%s at %s (%p) run past the end of the heap, which is %s away",
            IRIS_SIZE(bytes), what, pointer, IRIS_SIZE(ctx->shared->heap.size - offset));
    return IRIS_OK;
}

iris_status iris_check_peer(const iris_context *ctx, int peer)
{
    IRIS_TRY(iris_check_rank(ctx, "peer", peer));
    const int presence = iris_comm_presence(&ctx->comm, peer);
    return presence == IRIS_PRESENT ? IRIS_OK : iris_fail_gone(peer, presence);
}

/* The peer's copy of a range, or NULL if it is empty. */
static iris_status locate(iris_context *ctx, const void *remote, size_t bytes, int peer,
                          iris_stream stream, char **out)
{
    IRIS_TRY(iris_begin_work(ctx, stream));
    IRIS_TRY(iris_check_peer(ctx, peer));
    *out = NULL;
    if (bytes == 0)
        return IRIS_OK;
    IRIS_TRY(iris_check_symmetric(ctx, "remote", remote, bytes));
    *out = iris_base_of(ctx, peer) + ((const char *)remote - ctx->shared->heap.base);
    return IRIS_OK;
}

iris_status iris_move_bytes(iris_context *ctx, const void *remote, const void *local, size_t bytes,
                            int peer, iris_stream stream, bool outward,
                            const iris_work_request_ *signal)
{
    char *there;
    IRIS_TRY(locate(ctx, remote, bytes, peer, stream, &there));
    if (iris_is_remote(ctx, peer) && (there || signal)) {
        iris_work_request_ work = iris_host_work(ctx, outward ? IRIS_WORK_PUT_ : IRIS_WORK_GET_,
                                                 remote, local, bytes, peer);
        if (there)
            IRIS_NEED(local);
        if (signal) {
            work.signal = signal->signal;
            work.value = signal->value;
            work.signal_op = signal->signal_op;
        }
        return iris_run_work(ctx, work, stream);
    }
    if (!there || there == local)
        return IRIS_OK;
    IRIS_NEED(local);
    if ((uintptr_t)there - (uintptr_t)local < bytes || (uintptr_t)local - (uintptr_t)there < bytes)
        return iris_fail(IRIS_ERR_ARGUMENT, "%s at local (%p) and at remote (%p) overlap",
                         IRIS_SIZE(bytes), local, remote);
    return ctx->driver->backend->copy(ctx->driver, outward ? there : (void *)local,
                                      outward ? local : there, bytes, stream);
}

iris_status iris_write(iris_context *ctx, void *remote, const void *local, size_t bytes, int peer,
                       iris_stream stream)
{
    return IRIS_STREAM_CALL(iris_move_bytes(ctx, remote, local, bytes, peer, stream, true, NULL),
                            bytes, peer);
}

iris_status iris_read(iris_context *ctx, void *local, const void *remote, size_t bytes, int peer,
                      iris_stream stream)
{
    return IRIS_STREAM_CALL(iris_move_bytes(ctx, remote, local, bytes, peer, stream, false, NULL),
                            bytes, peer);
}

static iris_status fill(iris_context *ctx, void *remote, int byte, size_t bytes, int peer,
                        iris_stream stream)
{
    char *there;
    IRIS_TRY(locate(ctx, remote, bytes, peer, stream, &there));
    if (there && iris_is_remote(ctx, peer)) {
        iris_work_request_ work = iris_host_work(ctx, IRIS_WORK_FILL_, remote, remote, bytes, peer);
        work.value = (unsigned char)byte;
        return iris_run_work(ctx, work, stream);
    }
    return there ? ctx->driver->backend->fill(ctx->driver, there, byte, bytes, stream) : IRIS_OK;
}

iris_status iris_memset(iris_context *ctx, void *remote, int byte, size_t bytes, int peer,
                        iris_stream stream)
{
    return IRIS_STREAM_CALL(fill(ctx, remote, byte, bytes, peer, stream), bytes, peer);
}
