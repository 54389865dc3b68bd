/* Starting under mpirun, on any hosts: every rank adds one to a counter on rank 0. */
#include <iris/kernel.h>

typedef struct {
    iris_device dev;
    uint64_t *counter;
} count_args;

IRIS_KERNEL(count, count_args, args)
{
    iris_signal(args->dev, args->counter, 1, IRIS_SIGNAL_ADD, 0);
}

#if IRIS_TARGET_CPU
#include <iris/mpi.h>
#include <stdio.h>

static void check(iris_status status)
{
    if (status == IRIS_OK)
        return;
    fprintf(stderr, "%s\n", iris_last_error());
    MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv)
{
    iris_context *ctx;
    MPI_Init(&argc, &argv);
    check(iris_init_mpi(MPI_COMM_WORLD, NULL, &ctx));

    uint64_t total;
    count_args args = {iris_get_device(ctx), NULL};
    check(iris_alloc(ctx, sizeof total, (void **)&args.counter));
    check(
        iris_launch(ctx, &count, (iris_grid){.blocks = 1, .threads = 1}, &args, sizeof args, NULL));
    check(iris_barrier(ctx));
    check(iris_read(ctx, &total, args.counter, sizeof total, 0, NULL));
    printf("rank %d counted %d ranks\n", iris_rank(ctx), (int)total);

    check(iris_finalize(ctx));
    MPI_Finalize();
    return (int)total != args.dev.num_ranks;
}
#endif
