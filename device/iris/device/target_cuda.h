/* Private: the primitives under nvcc, for sm_70 and later. Included by target.h. */
#ifndef IRIS_DEVICE_TARGET_CUDA_H
#define IRIS_DEVICE_TARGET_CUDA_H

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "Iris needs the memory model of sm_70 or later: pass -arch=sm_70 or newer to nvcc"
#endif

IRIS_FUNCTION uint32_t iris_thread_index_(void)
{
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

IRIS_FUNCTION uint32_t iris_block_size_(void)
{
    return blockDim.x * blockDim.y * blockDim.z;
}

IRIS_FUNCTION uint32_t iris_block_index_(void)
{
    return blockIdx.x;
}

IRIS_FUNCTION uint32_t iris_grid_size_(void)
{
    return gridDim.x;
}

IRIS_FUNCTION uint32_t iris_warp_size_(void)
{
    return 32;
}

IRIS_FUNCTION void *iris_shared_memory_(void)
{
    extern __shared__ iris_vec16 iris_shared_[];
    return iris_shared_;
}

IRIS_FUNCTION void iris_group_sync_(iris_group group)
{
    if (group == IRIS_BLOCK)
        __syncthreads();
    else if (group == IRIS_WARP)
        __syncwarp();
}

/* Every thread makes progress of its own. */
#define iris_lockstep_lanes_() 1U
#define iris_is_lowest_lane_of_(lanes) 1
#define iris_serve_(dev) ((void)0)

IRIS_FUNCTION uint64_t iris_from_first_lane_(uint64_t value)
{
    return __shfl_sync(~0U, (unsigned long long)value, 0);
}

#define IRIS_GLOBAL_(pointer) "l"(__cvta_generic_to_global(pointer))

IRIS_FUNCTION void iris_stream32_(void *to, uint32_t value)
{
    asm volatile("st.global.cs.b32 [%0], %1;" ::IRIS_GLOBAL_(to), "r"(value) : "memory");
}

IRIS_FUNCTION void iris_stream64_(void *to, uint64_t value)
{
    asm volatile("st.global.cs.b64 [%0], %1;" ::IRIS_GLOBAL_(to), "l"(value) : "memory");
}

IRIS_FUNCTION void iris_stream128_(void *to, iris_vec16 value)
{
    asm volatile("st.global.cs.v2.b64 [%0], {%1, %2};" ::IRIS_GLOBAL_(to), "l"(value.low),
                 "l"(value.high)
                 : "memory");
}

/* A release covers streaming stores like any others, so only the compiler needs holding back. */
IRIS_FUNCTION void iris_stream_fence_(void)
{
    asm volatile("" ::: "memory");
}

/* Orders and scopes are part of an instruction's text. They are constants, so one branch stays. */
#define IRIS_PTX_SCOPED_(head, tail, ...)                          \
    do {                                                           \
        if (scope == IRIS_SCOPE_BLOCK)                             \
            asm volatile(head ".cta" tail __VA_ARGS__ : "memory"); \
        else if (scope == IRIS_SCOPE_DEVICE)                       \
            asm volatile(head ".gpu" tail __VA_ARGS__ : "memory"); \
        else                                                       \
            asm volatile(head ".sys" tail __VA_ARGS__ : "memory"); \
    } while (0)

IRIS_FUNCTION void iris_ptx_lead_in_(iris_order order, iris_scope scope)
{
    if (order == IRIS_SEQ_CST)
        IRIS_PTX_SCOPED_("fence.sc", ";", : :);
}

IRIS_FUNCTION void iris_system_fence_(void)
{
    asm volatile("fence.sc.sys;" ::: "memory");
}

IRIS_FUNCTION uint64_t iris_clock_(void)
{
    uint64_t nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds) : : "memory");
    return nanoseconds;
}

IRIS_FUNCTION void iris_pause_(const iris_device *dev, uint64_t polls)
{
    (void)dev;
    if (polls > 64)
        __nanosleep(100);
}

#define IRIS_PTX_ATOM_(tail, ...)                                           \
    do {                                                                    \
        iris_ptx_lead_in_(order, scope);                                    \
        if (order == IRIS_RELAXED)                                          \
            IRIS_PTX_SCOPED_("atom.relaxed", ".global." tail, __VA_ARGS__); \
        else if (order == IRIS_ACQUIRE)                                     \
            IRIS_PTX_SCOPED_("atom.acquire", ".global." tail, __VA_ARGS__); \
        else if (order == IRIS_RELEASE)                                     \
            IRIS_PTX_SCOPED_("atom.release", ".global." tail, __VA_ARGS__); \
        else                                                                \
            IRIS_PTX_SCOPED_("atom.acq_rel", ".global." tail, __VA_ARGS__); \
    } while (0)

#define IRIS_PTX_RMW_(operation, reg) \
    IRIS_PTX_ATOM_(operation " %0, [%1], %2;", : "=" reg(old) : IRIS_GLOBAL_(to), reg(value))

#define IRIS_CUDA_ATOMICS_(bits, reg)                                                          \
    IRIS_FUNCTION uint##bits##_t iris_load##bits##_(const void *from, iris_order order,        \
                                                    iris_scope scope)                          \
    {                                                                                          \
        uint##bits##_t value;                                                                  \
        iris_ptx_lead_in_(order, scope);                                                       \
        if (order == IRIS_RELAXED)                                                             \
            IRIS_PTX_SCOPED_("ld.relaxed", ".global.b" #bits " %0, [%1];",                     \
                             : "=" reg(value)                                                  \
                             : IRIS_GLOBAL_(from));                                            \
        else                                                                                   \
            IRIS_PTX_SCOPED_("ld.acquire", ".global.b" #bits " %0, [%1];",                     \
                             : "=" reg(value)                                                  \
                             : IRIS_GLOBAL_(from));                                            \
        return value;                                                                          \
    }                                                                                          \
    IRIS_FUNCTION void iris_store##bits##_(void *to, uint##bits##_t value, iris_order order,   \
                                           iris_scope scope)                                   \
    {                                                                                          \
        iris_ptx_lead_in_(order, scope);                                                       \
        if (order == IRIS_RELAXED)                                                             \
            IRIS_PTX_SCOPED_("st.relaxed", ".global.b" #bits " [%0], %1;",                     \
                             :                                                                 \
                             : IRIS_GLOBAL_(to), reg(value));                                  \
        else                                                                                   \
            IRIS_PTX_SCOPED_("st.release", ".global.b" #bits " [%0], %1;",                     \
                             :                                                                 \
                             : IRIS_GLOBAL_(to), reg(value));                                  \
    }                                                                                          \
    IRIS_FUNCTION uint##bits##_t iris_cas##bits##_(void *to, uint##bits##_t expected,          \
                                                   uint##bits##_t value, iris_order order,     \
                                                   iris_scope scope)                           \
    {                                                                                          \
        uint##bits##_t old;                                                                    \
        IRIS_PTX_ATOM_("cas.b" #bits " %0, [%1], %2, %3;",                                     \
                       : "=" reg(old)                                                          \
                       : IRIS_GLOBAL_(to), reg(expected), reg(value));                         \
        return old;                                                                            \
    }                                                                                          \
    IRIS_FUNCTION uint##bits##_t iris_rmw##bits##_(                                            \
        enum iris_rmw_ op, void *to, uint##bits##_t value, iris_order order, iris_scope scope) \
    {                                                                                          \
        uint##bits##_t old;                                                                    \
        switch (op) {                                                                          \
        case IRIS_RMW_ADD_:                                                                    \
            IRIS_PTX_RMW_("add.u" #bits, reg);                                                 \
            break;                                                                             \
        case IRIS_RMW_AND_:                                                                    \
            IRIS_PTX_RMW_("and.b" #bits, reg);                                                 \
            break;                                                                             \
        case IRIS_RMW_OR_:                                                                     \
            IRIS_PTX_RMW_("or.b" #bits, reg);                                                  \
            break;                                                                             \
        case IRIS_RMW_XOR_:                                                                    \
            IRIS_PTX_RMW_("xor.b" #bits, reg);                                                 \
            break;                                                                             \
        case IRIS_RMW_XCHG_:                                                                   \
            IRIS_PTX_RMW_("exch.b" #bits, reg);                                                \
            break;                                                                             \
        case IRIS_RMW_MIN_:                                                                    \
            IRIS_PTX_RMW_("min.u" #bits, reg);                                                 \
            break;                                                                             \
        case IRIS_RMW_MAX_:                                                                    \
            IRIS_PTX_RMW_("max.u" #bits, reg);                                                 \
            break;                                                                             \
        case IRIS_RMW_SIGNED_MIN_:                                                             \
            IRIS_PTX_RMW_("min.s" #bits, reg);                                                 \
            break;                                                                             \
        default:                                                                               \
            IRIS_PTX_RMW_("max.s" #bits, reg);                                                 \
            break;                                                                             \
        }                                                                                      \
        return old;                                                                            \
    }
IRIS_CUDA_ATOMICS_(32, "r")
IRIS_CUDA_ATOMICS_(64, "l")

IRIS_FUNCTION float iris_native_add_(float *to, float value, iris_order order, iris_scope scope)
{
    float old;
    IRIS_PTX_RMW_("add.f32", "f");
    return old;
}

IRIS_FUNCTION double iris_native_add_(double *to, double value, iris_order order, iris_scope scope)
{
    double old;
    IRIS_PTX_RMW_("add.f64", "d");
    return old;
}

#endif
