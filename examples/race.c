/* A race for the race check to find: see docs/checking.md. Rank 0 stores a value and raises a flag,
 * and rank 1 waits for the flag and reads the value. Relaxed atomics order nothing, so on a GPU
 * rank 1 may read the old value, although it never does on x86. -DFIXED builds the fix. */
#include <iris/kernel.h>

#ifdef FIXED
#define SENDING IRIS_RELEASE
#define RECEIVING IRIS_ACQUIRE
#else
#define SENDING IRIS_RELAXED
#define RECEIVING IRIS_RELAXED
#endif

typedef struct {
    uint64_t value, flag, received;
} mailbox;

typedef struct {
    iris_device dev;
    mailbox *box;
} pass_args;

IRIS_KERNEL(pass_value, pass_args, args)
{
    mailbox *box = args->box;
    if (args->dev.rank == 0) {
        iris_store(args->dev, &box->value, 42, 1);
        iris_atomic_store_explicit(args->dev, &box->flag, 1, 1, SENDING, IRIS_SCOPE_SYSTEM);
    } else {
        while (!iris_atomic_load_explicit(args->dev, &box->flag, 1, RECEIVING, IRIS_SCOPE_SYSTEM))
            continue;
        box->received = box->value;
    }
}

#if IRIS_TARGET_CPU
#include "example.h"

static int rank_main(iris_context *ctx, void *user)
{
    pass_args args = {iris_get_device(ctx), NULL};
    mailbox seen;
    (void)user;
    TRY(iris_alloc(ctx, sizeof seen, (void **)&args.box));
    TRY(iris_kernel_load(ctx, &pass_value));
    TRY(iris_barrier(ctx));
    TRY(iris_launch(ctx, &pass_value, (iris_grid){.blocks = 1, .threads = 1}, &args, sizeof args,
                    NULL));
    TRY(iris_barrier(ctx));
    TRY(iris_read(ctx, &seen, args.box, sizeof seen, 1, NULL));
    return seen.received != 42;
}

int main(void)
{
    /* The race check sees only ranks that are threads. */
    TRY(iris_run(2, IRIS_RUN_THREADS, NULL, rank_main, NULL));
    return 0;
}
#endif
