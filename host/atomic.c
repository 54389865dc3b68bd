/* Atomics from the host. They are kernels, so that they are atomic against other kernels. */
#include "host/atomic_kernel.h"
#include "host/context.h"

#include <iris/device/target.h>

#include <string.h>

static iris_status describe(iris_atomic_op op, iris_dtype type, iris_atomic_args *args)
{
    /* In the order of iris_atomic_op. */
    static const struct {
        int if_unsigned, if_signed, if_float; /* -1: there is none */
    } ops[] = {
        {IRIS_RMW_LOAD_, IRIS_RMW_LOAD_, IRIS_RMW_LOAD_},
        {IRIS_RMW_STORE_, IRIS_RMW_STORE_, IRIS_RMW_STORE_},
        {IRIS_RMW_XCHG_, IRIS_RMW_XCHG_, IRIS_RMW_XCHG_},
        {IRIS_RMW_CAS_, IRIS_RMW_CAS_, -1},
        {IRIS_RMW_ADD_, IRIS_RMW_ADD_, IRIS_RMW_FLOAT_ADD_},
        {IRIS_RMW_AND_, IRIS_RMW_AND_, -1},
        {IRIS_RMW_OR_, IRIS_RMW_OR_, -1},
        {IRIS_RMW_XOR_, IRIS_RMW_XOR_, -1},
        {IRIS_RMW_MIN_, IRIS_RMW_SIGNED_MIN_, IRIS_RMW_FLOAT_MIN_},
        {IRIS_RMW_MAX_, IRIS_RMW_SIGNED_MAX_, IRIS_RMW_FLOAT_MAX_},
    };
    const bool is_float = type == IRIS_FLOAT32 || type == IRIS_FLOAT64;
    const bool is_signed = type == IRIS_INT32 || type == IRIS_INT64;
    if (op < IRIS_ATOMIC_LOAD || op > IRIS_ATOMIC_MAX)
        return iris_fail(IRIS_ERR_ARGUMENT, "op is %#x, which is not an iris_atomic_op", op);
    if (!is_float && !is_signed && type != IRIS_UINT32 && type != IRIS_UINT64)
        return iris_fail(IRIS_ERR_ARGUMENT, "type is %#x; expected an iris_dtype of 32 or 64 bits",
                         type);
    const size_t row = op - IRIS_ATOMIC_LOAD;
    args->op = is_float ? ops[row].if_float : is_signed ? ops[row].if_signed : ops[row].if_unsigned;
    args->bytes = type == IRIS_INT32 || type == IRIS_UINT32 || type == IRIS_FLOAT32 ? 4 : 8;
    return args->op >= 0 ? IRIS_OK : iris_fail(IRIS_ERR_ARGUMENT, "that op works only on integers");
}

/* The status page has one place for the result. */
static iris_status run(iris_context *ctx, const iris_atomic_args *args, uint64_t *old)
{
    iris_wait wait = iris_driver_wait(ctx->driver);
    while (atomic_exchange(&ctx->is_in_atomic, true))
        if (!iris_wait_more(&wait))
            return iris_driver_timed_out(ctx->driver);
    const iris_status status = ctx->driver->backend->launch(
        ctx->driver, &iris_atomic_kernel, (iris_launch_shape){1, 1, 0}, args, NULL);
    *old = ctx->status_page->old;
    atomic_store(&ctx->is_in_atomic, false);
    IRIS_TRY(status);
    return iris_take_fault(ctx);
}

static iris_status host_atomic(iris_context *ctx, iris_atomic_op op, iris_dtype type, void *remote,
                               const void *value, const void *expected, void *old, int peer)
{
    IRIS_TRY(iris_begin_work(ctx, NULL));
    iris_atomic_args args = {ctx->device, remote, .peer = peer};
    uint64_t found;
    IRIS_TRY(describe(op, type, &args));
    IRIS_TRY(iris_check_peer(ctx, peer));
    IRIS_TRY(iris_check_symmetric(ctx, "remote", remote, args.bytes));
    if ((uintptr_t)remote % args.bytes)
        return iris_fail(IRIS_ERR_ARGUMENT, "remote (%p) is not aligned to %s", remote,
                         IRIS_SIZE(args.bytes));
    if (op != IRIS_ATOMIC_LOAD) {
        IRIS_NEED(value);
        memcpy(&args.value, value, args.bytes);
    }
    if (op == IRIS_ATOMIC_CAS) {
        IRIS_NEED(expected);
        memcpy(&args.expected, expected, args.bytes);
    }
    IRIS_TRY(run(ctx, &args, &found));
    if (old && op != IRIS_ATOMIC_STORE)
        memcpy(old, &found, args.bytes);
    return IRIS_OK;
}

iris_status iris_host_atomic(iris_context *ctx, iris_atomic_op op, iris_dtype type, void *remote,
                             const void *value, const void *expected, void *old, int peer)
{
    return IRIS_CALL_AS(host_atomic(ctx, op, type, remote, value, expected, old, peer), NULL, 0,
                        peer);
}
