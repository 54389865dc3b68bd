/* Private: the primitives under hipcc. Included by target.h. They use the compiler's builtins
 * alone, which are the same from ROCm 5 to 7 where the runtime's headers are not. */
#ifndef IRIS_DEVICE_TARGET_HIP_H
#define IRIS_DEVICE_TARGET_HIP_H

IRIS_FUNCTION uint32_t iris_thread_index_(void)
{
    return (__builtin_amdgcn_workitem_id_z() * __builtin_amdgcn_workgroup_size_y() +
            __builtin_amdgcn_workitem_id_y()) *
               __builtin_amdgcn_workgroup_size_x() +
           __builtin_amdgcn_workitem_id_x();
}

IRIS_FUNCTION uint32_t iris_block_size_(void)
{
    return (uint32_t)__builtin_amdgcn_workgroup_size_x() * __builtin_amdgcn_workgroup_size_y() *
           __builtin_amdgcn_workgroup_size_z();
}

IRIS_FUNCTION uint32_t iris_block_index_(void)
{
    return __builtin_amdgcn_workgroup_id_x();
}

/* Before clang 22, the builtin reads the dispatch packet, which is in host memory. From code object
 * version 5 on, the first hidden argument has the count. Clang 18 and later say which it is. */
#if defined(__AMDGCN__) && __clang_major__ >= 18 && __clang_major__ < 21
#define IRIS_HIP_KNOWS_ABI_
extern "C" __attribute__((device)) const __attribute__((address_space(4))) int __oclc_ABI_version;
#endif

IRIS_FUNCTION uint32_t iris_grid_size_(void)
{
#ifdef IRIS_HIP_KNOWS_ABI_
    if (__oclc_ABI_version >= 500)
        return *(const __attribute__((address_space(4)))
                 uint32_t *)__builtin_amdgcn_implicitarg_ptr();
#endif
    return __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x();
}

IRIS_FUNCTION uint32_t iris_warp_size_(void)
{
#if __has_builtin(__builtin_amdgcn_wavefrontsize)
    return __builtin_amdgcn_wavefrontsize();
#elif defined(__AMDGCN_WAVEFRONT_SIZE)
    return __AMDGCN_WAVEFRONT_SIZE;
#else
    return 64; /* the host pass, which never runs this */
#endif
}

IRIS_FUNCTION void *iris_shared_memory_(void)
{
    extern __attribute__((shared)) iris_vec16 iris_shared_[];
    return iris_shared_;
}

IRIS_FUNCTION void iris_hip_await_memory_(void)
{
#if defined(__GFX9__) || defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__) || \
    defined(__gfx940__) || defined(__gfx941__) || defined(__gfx942__) || defined(__gfx950__)
    asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
#endif
}

IRIS_FUNCTION void iris_group_sync_(iris_group group)
{
    if (group == IRIS_BLOCK) {
        __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
        /* A later release waits only for the accesses of its own wavefront. */
        iris_hip_await_memory_();
        __builtin_amdgcn_s_barrier();
        __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
    } else if (group == IRIS_WARP) {
        __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
        __builtin_amdgcn_wave_barrier();
        __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
    }
}

/* A bit for each lane of the wavefront that is here. */
IRIS_FUNCTION uint64_t iris_lockstep_lanes_(void)
{
    const uint64_t lanes = __builtin_amdgcn_read_exec();
    return iris_warp_size_() == 64 ? lanes : (uint32_t)lanes;
}

IRIS_FUNCTION int iris_is_lowest_lane_of_(uint64_t lanes)
{
    return (uint32_t)__builtin_ctzll(lanes) ==
           __builtin_amdgcn_mbcnt_hi(~0U, __builtin_amdgcn_mbcnt_lo(~0U, 0));
}

IRIS_FUNCTION uint64_t iris_from_first_lane_(uint64_t value)
{
    return (uint64_t)(uint32_t)__builtin_amdgcn_readfirstlane((int)(value >> 32)) << 32 |
           (uint32_t)__builtin_amdgcn_readfirstlane((int)value);
}

#define iris_serve_(dev) ((void)0)

/* The address space sets a streaming store apart from a plain one in another branch. Without it,
 * clang 15 merges the two and drops the hint. */
#define IRIS_GLOBAL_(type, pointer) ((__attribute__((address_space(1))) type *)(pointer))

IRIS_FUNCTION void iris_stream32_(void *to, uint32_t value)
{
    __builtin_nontemporal_store(value, IRIS_GLOBAL_(iris_word32_, to));
}

IRIS_FUNCTION void iris_stream64_(void *to, uint64_t value)
{
    __builtin_nontemporal_store(value, IRIS_GLOBAL_(iris_word64_, to));
}

IRIS_FUNCTION void iris_stream128_(void *to, iris_vec16 value)
{
    typedef uint64_t pair __attribute__((vector_size(16), may_alias));
    const pair both = {value.low, value.high};
    __builtin_nontemporal_store(both, IRIS_GLOBAL_(pair, to));
}

/* A release covers streaming stores like any others, so only the compiler needs holding back. */
IRIS_FUNCTION void iris_stream_fence_(void)
{
    asm volatile("" ::: "memory");
}

/* Some compilers drop the wait for the cache write-back of a release (llvm-project#178316). So a
 * release is a fence, an explicit wait, and then the access without release semantics. */
IRIS_FUNCTION void iris_hip_release_(iris_order order, iris_scope scope)
{
    if (order == IRIS_RELAXED || order == IRIS_ACQUIRE)
        return;
    if (scope == IRIS_SCOPE_BLOCK) {
        __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
        return;
    }
    if (scope == IRIS_SCOPE_DEVICE)
        __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
    else
        __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
    iris_hip_await_memory_();
}

IRIS_FUNCTION void iris_system_fence_(void)
{
    iris_hip_release_(IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
}

/* Ticks at a constant rate. */
IRIS_FUNCTION uint64_t iris_clock_(void)
{
#if __has_builtin(__builtin_readsteadycounter)
    return __builtin_readsteadycounter();
#elif defined(__GFX11__) || defined(__gfx1100__) || defined(__gfx1101__) || defined(__gfx1102__)
    uint64_t ticks;
    asm volatile("s_sendmsg_rtn_b64 %0, sendmsg(MSG_RTN_GET_REALTIME)\ns_waitcnt lgkmcnt(0)"
                 : "=s"(ticks));
    return ticks;
#else
    return __builtin_amdgcn_s_memrealtime();
#endif
}

IRIS_FUNCTION void iris_pause_(const iris_device *dev, uint64_t polls)
{
    (void)dev;
    if (polls > 64)
        __builtin_amdgcn_s_sleep(4);
}

/* What is left for an access that reads, after iris_hip_release_(). On this hardware, seq_cst
 * differs from acquire and release only for a load. */
IRIS_FUNCTION int iris_hip_order_(iris_order order)
{
    return order == IRIS_RELAXED || order == IRIS_RELEASE ? __ATOMIC_RELAXED : __ATOMIC_ACQUIRE;
}

IRIS_FUNCTION int iris_hip_scope_(iris_scope scope)
{
    if (scope == IRIS_SCOPE_BLOCK)
        return __HIP_MEMORY_SCOPE_WORKGROUP;
    return scope == IRIS_SCOPE_DEVICE ? __HIP_MEMORY_SCOPE_AGENT : __HIP_MEMORY_SCOPE_SYSTEM;
}

/* Newer compilers assume local, coarse-grained memory unless they are told otherwise. */
#if __has_cpp_attribute(clang::atomic)
#define IRIS_ANY_MEMORY_ [[clang::atomic(remote_memory, fine_grained_memory)]]
#else
#define IRIS_ANY_MEMORY_
#endif

#define IRIS_HIP_RMW_(operation, type)                                        \
    __hip_atomic_##operation((type *)to, (type)value, iris_hip_order_(order), \
                             iris_hip_scope_(scope))

#define IRIS_HIP_ATOMICS_(bits)                                                                  \
    IRIS_FUNCTION uint##bits##_t iris_load##bits##_(const void *from, iris_order order,          \
                                                    iris_scope scope)                            \
    {                                                                                            \
        return __hip_atomic_load((const iris_word##bits##_ *)from,                               \
                                 order == IRIS_SEQ_CST ? __ATOMIC_SEQ_CST                        \
                                                       : iris_hip_order_(order),                 \
                                 iris_hip_scope_(scope));                                        \
    }                                                                                            \
    IRIS_FUNCTION void iris_store##bits##_(void *to, uint##bits##_t value, iris_order order,     \
                                           iris_scope scope)                                     \
    {                                                                                            \
        iris_hip_release_(order, scope);                                                         \
        __hip_atomic_store((iris_word##bits##_ *)to, value, __ATOMIC_RELAXED,                    \
                           iris_hip_scope_(scope));                                              \
    }                                                                                            \
    IRIS_FUNCTION uint##bits##_t iris_cas##bits##_(                                              \
        void *to, uint##bits##_t old, uint##bits##_t value, iris_order order, iris_scope scope)  \
    {                                                                                            \
        iris_hip_release_(order, scope);                                                         \
        IRIS_ANY_MEMORY_                                                                         \
        {                                                                                        \
            __hip_atomic_compare_exchange_strong((iris_word##bits##_ *)to, &old, value,          \
                                                 iris_hip_order_(order), iris_hip_order_(order), \
                                                 iris_hip_scope_(scope));                        \
        }                                                                                        \
        return old;                                                                              \
    }                                                                                            \
    IRIS_FUNCTION uint##bits##_t iris_rmw##bits##_(                                              \
        enum iris_rmw_ op, void *to, uint##bits##_t value, iris_order order, iris_scope scope)   \
    {                                                                                            \
        iris_hip_release_(order, scope);                                                         \
        IRIS_ANY_MEMORY_                                                                         \
        {                                                                                        \
            switch (op) {                                                                        \
            case IRIS_RMW_ADD_:                                                                  \
                return IRIS_HIP_RMW_(fetch_add, iris_word##bits##_);                             \
            case IRIS_RMW_AND_:                                                                  \
                return IRIS_HIP_RMW_(fetch_and, iris_word##bits##_);                             \
            case IRIS_RMW_OR_:                                                                   \
                return IRIS_HIP_RMW_(fetch_or, iris_word##bits##_);                              \
            case IRIS_RMW_XOR_:                                                                  \
                return IRIS_HIP_RMW_(fetch_xor, iris_word##bits##_);                             \
            case IRIS_RMW_XCHG_:                                                                 \
                return IRIS_HIP_RMW_(exchange, iris_word##bits##_);                              \
            case IRIS_RMW_MIN_:                                                                  \
                return IRIS_HIP_RMW_(fetch_min, iris_word##bits##_);                             \
            case IRIS_RMW_MAX_:                                                                  \
                return IRIS_HIP_RMW_(fetch_max, iris_word##bits##_);                             \
            case IRIS_RMW_SIGNED_MIN_:                                                           \
                return (uint##bits##_t)IRIS_HIP_RMW_(fetch_min, int##bits##_t);                  \
            default:                                                                             \
                return (uint##bits##_t)IRIS_HIP_RMW_(fetch_max, int##bits##_t);                  \
            }                                                                                    \
        }                                                                                        \
    }
IRIS_HIP_ATOMICS_(32)
IRIS_HIP_ATOMICS_(64)

#endif
