/* Two ranks, each storing a number into the other's heap from a kernel. */
#include <iris/kernel.h>

typedef struct {
    iris_device dev;
    int *inbox;
} greet_args;

IRIS_KERNEL(greet, greet_args, args)
{
    const int rank = args->dev.rank;
    iris_store(args->dev, args->inbox, 100 + rank, 1 - rank);
}

#if IRIS_TARGET_CPU /* the host code */
#include <iris/iris.h>
#include <stdio.h>

static int rank_main(iris_context *ctx, void *user)
{
    const iris_grid one_thread = {1, 1, 0};
    greet_args args = {iris_get_device(ctx), NULL};
    int received;
    (void)user;
    if (iris_alloc(ctx, sizeof received, (void **)&args.inbox) ||
        iris_launch(ctx, &greet, one_thread, &args, sizeof args, NULL) || iris_barrier(ctx) ||
        iris_read(ctx, &received, args.inbox, sizeof received, iris_rank(ctx), NULL)) {
        fprintf(stderr, "%s\n", iris_last_error());
        return 1;
    }
    printf("rank %d received %d\n", iris_rank(ctx), received);
    return received != 101 - iris_rank(ctx);
}

int main(void)
{
    if (iris_run(2, IRIS_RUN_PROCESSES, NULL, rank_main, NULL) == IRIS_OK)
        return 0;
    fprintf(stderr, "%s\n", iris_last_error());
    return 1;
}
#endif
