/* Launching the kernels of <iris/kernel.h>. Plain CUDA and HIP kernels are launched as usual. */
#ifndef IRIS_HOST_LAUNCH_H
#define IRIS_HOST_LAUNCH_H

#include <iris/host/stream.h>

/* A kernel that strides over its work may leave blocks and threads at 0. */
typedef struct iris_grid {
    uint32_t blocks;       /* below 2^31; 0: as many as fill the device */
    uint32_t threads;      /* in a block, up to 1024; 0: one on a CPU, 256 on a GPU */
    uint32_t shared_bytes; /* for iris_shared_memory(), up to 48 KiB */
} iris_grid;

/* Runs a kernel. Its arguments, up to 4096 bytes, are copied before the call returns; `args_size`
 * must be the size of the kernel's own argument type. */
IRIS_API iris_status iris_launch(iris_context *ctx, const iris_kernel *kernel, iris_grid grid,
                                 const void *args, size_t args_size, iris_stream stream);

/* Loads a kernel, which its first launch otherwise does. Loading can wait for running kernels, so
 * load ahead whatever may be launched while another kernel waits for it. */
IRIS_API iris_status iris_kernel_load(iris_context *ctx, const iris_kernel *kernel);

/* How many blocks of this shape run together; grid.blocks is ignored. Blocks that wait for each
 * other need a grid no larger than that. Ranks on one GPU each get their share. */
IRIS_API iris_status iris_get_resident_blocks(iris_context *ctx, const iris_kernel *kernel,
                                              iris_grid grid, uint32_t *blocks);

#endif
