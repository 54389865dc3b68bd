/* One kernel source for the CPU, CUDA and HIP backends.
 *
 *     typedef struct { iris_device dev; int *data; size_t count; int peer; } fill_args;
 *
 *     IRIS_KERNEL(fill, fill_args, args)
 *     {
 *         for (size_t i = iris_global_index(); i < args->count; i += iris_global_size())
 *             iris_store(args->dev, &args->data[i], 1, args->peer);
 *     }
 *
 * This defines `const iris_kernel fill` for iris_launch(); `args` points to a read-only copy of the
 * launch's arguments. Write the kernel in what C and C++ share, keep its helpers (IRIS_FUNCTION) in
 * the same translation unit, and put any host code of the file under `#if IRIS_TARGET_CPU`.
 *
 * A C compiler alone gives the CPU build. The iris-embed command adds the GPU builds. */
#ifndef IRIS_KERNEL_H
#define IRIS_KERNEL_H

#include <iris/device.h>

/* The block's shared memory: iris_grid.shared_bytes of it, aligned to 16 and not initialised. */
IRIS_FUNCTION void *iris_shared_memory(void)
{
    return iris_shared_memory_();
}

#if IRIS_TARGET_CPU

#ifndef IRIS_CUDA_IMAGE_
#define IRIS_CUDA_IMAGE_ NULL
#endif
#ifndef IRIS_HIP_IMAGE_
#define IRIS_HIP_IMAGE_ NULL
#endif

#ifdef __cplusplus
#define IRIS_KERNEL_LINKAGE_ extern "C"
#else
#define IRIS_KERNEL_LINKAGE_ extern
#endif

/* FMA stays off, so that a kernel gives the same bits on every x86 machine. */
#if defined(IRIS_STREAM_X86_) && !defined(__AVX2__)
#define IRIS_WIDE_ __attribute__((target("avx2")))
#define IRIS_HAS_WIDE_() __builtin_cpu_supports("avx2")
#else
#define IRIS_WIDE_
#define IRIS_HAS_WIDE_() 0
#endif

#define IRIS_RUN_BLOCKS_(name, self, args)                            \
    for (uint32_t block = (self).block; block < end_block; block++) { \
        iris_become_lane_(&(self), block);                            \
        name##_body_(args);                                           \
    }

#ifdef IRIS_NO_ARGS_COPY_
#define IRIS_OWN_ARGS_(type) const type *own = (const type *)raw;
#else
#define IRIS_OWN_ARGS_(type) const type copy = *(const type *)raw, *own = &copy;
#endif

/* The compiler sees a block of one thread, and arguments that no store can change. So it moves
 * translations out of strided loops and vectorises them. */
#define IRIS_RUN_ALONE_(name, type) \
    IRIS_OWN_ARGS_(type)            \
    iris_lane_ self = *lane;        \
    self.thread = 0;                \
    self.block_size = 1;            \
    IRIS_RUN_BLOCKS_(name, self, own)

#define IRIS_KERNEL(name, type, args)                                                    \
    IRIS_FUNCTION void name##_body_(const type *__restrict args);                        \
    IRIS_WIDE_ static void name##_wide_(const void *raw, const iris_lane_ *lane,         \
                                        uint32_t end_block)                              \
    {                                                                                    \
        IRIS_RUN_ALONE_(name, type)                                                      \
    }                                                                                    \
    static void name##_run_(const void *raw, const iris_lane_ *lane, uint32_t end_block) \
    {                                                                                    \
        static const iris_lane_ host = IRIS_LONE_LANE_;                                  \
        if (lane->block_size > 1) {                                                      \
            IRIS_RUN_BLOCKS_(name, *lane, (const type *)raw)                             \
        } else if (IRIS_HAS_WIDE_()) {                                                   \
            name##_wide_(raw, lane, end_block);                                          \
        } else {                                                                         \
            IRIS_RUN_ALONE_(name, type)                                                  \
        }                                                                                \
        iris_become_lane_(&host, 0);                                                     \
    }                                                                                    \
    IRIS_KERNEL_LINKAGE_ const iris_kernel name;                                         \
    const iris_kernel name = {IRIS_KERNEL_LAYOUT_, sizeof(type),     #name,              \
                              name##_run_,         IRIS_CUDA_IMAGE_, IRIS_HIP_IMAGE_};   \
    IRIS_FUNCTION void name##_body_(const type *__restrict args __attribute__((unused)))

#else

/* A file that names its largest block gets all the registers that this leaves, and no more. */
#if defined(IRIS_MOST_THREADS_) && defined(__AMDGCN__)
#define IRIS_BOUNDS_ __attribute__((amdgpu_flat_work_group_size(1, IRIS_MOST_THREADS_)))
#elif defined(IRIS_MOST_THREADS_) && IRIS_TARGET_CUDA
#define IRIS_BOUNDS_ __launch_bounds__(IRIS_MOST_THREADS_)
#else
#define IRIS_BOUNDS_
#endif

/* __grid_constant__ lets the kernel take the address of its arguments without copying them. */
#if IRIS_TARGET_CUDA
#define IRIS_GPU_ENTRY_(name, type) \
    __global__ void IRIS_BOUNDS_ name(const __grid_constant__ type copy)
#else
#define IRIS_GPU_ENTRY_(name, type) __attribute__((global)) IRIS_BOUNDS_ void name(const type copy)
#endif

/* For AMD, clang keeps a copy of arguments that are read in some hundreds of places. */
#if defined(IRIS_NO_ARGS_COPY_) && defined(__AMDGCN__)
#define IRIS_GPU_ARGS_(type) ((void)copy, (const type *)__builtin_amdgcn_kernarg_segment_ptr())
#else
#define IRIS_GPU_ARGS_(type) &copy
#endif

#define IRIS_KERNEL(name, type, args)                  \
    IRIS_FUNCTION void name##_body_(const type *args); \
    extern "C" IRIS_GPU_ENTRY_(name, type)             \
    {                                                  \
        name##_body_(IRIS_GPU_ARGS_(type));            \
    }                                                  \
    IRIS_FUNCTION void name##_body_(const type *args __attribute__((unused)))

#endif

#endif
