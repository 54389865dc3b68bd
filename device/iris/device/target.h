/* Chooses the primitives for the compiler at hand. Exactly one IRIS_TARGET_* is 1. */
#ifndef IRIS_DEVICE_TARGET_H
#define IRIS_DEVICE_TARGET_H

#include <iris/device/types.h>

/* IRIS_FUNCTION declares a helper that kernels call. */
#if defined(__HIP__)
#define IRIS_TARGET_CPU 0
#define IRIS_TARGET_CUDA 0
#define IRIS_TARGET_HIP 1
#define IRIS_FUNCTION static inline __attribute__((device, always_inline, unused))
#elif defined(__CUDACC__)
#define IRIS_TARGET_CPU 0
#define IRIS_TARGET_CUDA 1
#define IRIS_TARGET_HIP 0
#define IRIS_FUNCTION static __device__ __forceinline__ __attribute__((unused))
#else
#define IRIS_TARGET_CPU 1
#define IRIS_TARGET_CUDA 0
#define IRIS_TARGET_HIP 0
#define IRIS_FUNCTION static inline __attribute__((always_inline, unused))
#endif

/* A compile-time assertion that fits inside an expression. */
#ifdef __cplusplus
#define IRIS_REQUIRE_(condition, why) ((void)[] { static_assert(condition, why); })
#else
#define IRIS_REQUIRE_(condition, why)   \
    ((void)sizeof(struct {              \
        _Static_assert(condition, why); \
        char unused;                    \
    }))
#endif

/* The address of `dev` without a copy, even when it is a function's result. */
#define IRIS_VIEW_(dev) ((const iris_device *)(const void *)(dev).deltas_)

enum iris_rmw_ {
    IRIS_RMW_ADD_,
    IRIS_RMW_SUB_,
    IRIS_RMW_AND_,
    IRIS_RMW_OR_,
    IRIS_RMW_XOR_,
    IRIS_RMW_XCHG_,
    IRIS_RMW_MIN_,
    IRIS_RMW_MAX_,
    IRIS_RMW_SIGNED_MIN_,
    IRIS_RMW_SIGNED_MAX_,
    /* These are no primitives. They name the other atomics where those travel. */
    IRIS_RMW_LOAD_,
    IRIS_RMW_STORE_,
    IRIS_RMW_CAS_,
    IRIS_RMW_FLOAT_ADD_,
    IRIS_RMW_FLOAT_MIN_,
    IRIS_RMW_FLOAT_MAX_
};

/* Words that may overlay any type of their size. */
typedef uint32_t __attribute__((may_alias)) iris_word32_;
typedef uint64_t __attribute__((may_alias)) iris_word64_;

/* Each target supplies the same primitives: thread indices, a group barrier, streaming stores,
 * fences, a pause between polls, what proxy.h needs of a warp, and atomic load, store, rmw and cas
 * on 32- and 64-bit words. */
#if IRIS_TARGET_HIP
#include <iris/device/target_hip.h>
#elif IRIS_TARGET_CUDA
#include <iris/device/target_cuda.h>
#else
#include <iris/device/target_cpu.h>
#endif

#endif
