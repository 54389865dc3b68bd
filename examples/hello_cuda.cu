// A plain CUDA kernel stores a number into the other rank's heap.
//     nvcc hello_cuda.cu $(pkg-config --cflags --libs iris)
#include <iris/device.h>
#include <iris/iris.h>

#include <cstdio>

__global__ void greet(iris_device dev, int *inbox)
{
    iris_store(dev, inbox, 100 + dev.rank, 1 - dev.rank);
}

static int complain(const char *text)
{
    std::fprintf(stderr, "%s\n", text);
    return 1;
}

static int rank_main(iris_context *ctx, void *)
{
    const int rank = iris_rank(ctx);
    iris_rank_info info = IRIS_RANK_INFO_INIT;
    int *inbox, received;
    if (iris_get_rank_info(ctx, rank, &info) || iris_alloc(ctx, sizeof *inbox, (void **)&inbox))
        return complain(iris_last_error());

    if (cudaSetDevice(info.gpu) == cudaSuccess)
        greet<<<1, 1>>>(iris_get_device(ctx), inbox);
    if (const cudaError_t error = cudaGetLastError())
        return complain(cudaGetErrorString(error));

    if (iris_barrier(ctx) || iris_read(ctx, &received, inbox, sizeof received, rank, nullptr))
        return complain(iris_last_error());
    std::printf("rank %d received %d\n", rank, received);
    return received != 101 - rank;
}

int main()
{
    iris_options options = IRIS_OPTIONS_INIT;
    options.backend = "cuda";
    return iris_run(2, IRIS_RUN_PROCESSES, &options, rank_main, nullptr)
               ? complain(iris_last_error())
               : 0;
}
