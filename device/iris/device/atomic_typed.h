/* Private: gives each type its atomics over the target's 32- and 64-bit words. The functions are
 * overloads in C++ and are chosen by _Generic in C. */
#ifndef IRIS_DEVICE_ATOMIC_TYPED_H
#define IRIS_DEVICE_ATOMIC_TYPED_H

#include <iris/device/remote_atomic.h>

/* clang-format off */
#define IRIS_INTEGER_TYPES_(X, op) \
    X(op, int, int, 32) X(op, uint, unsigned, 32) X(op, long, long, 64) \
    X(op, ulong, unsigned long, 64) X(op, llong, long long, 64) \
    X(op, ullong, unsigned long long, 64)
/* clang-format on */
#define IRIS_FLOAT_TYPES_(X, op) X(op, float, float, 32) X(op, double, double, 64)
#define IRIS_NUMBER_TYPES_(X, op) IRIS_INTEGER_TYPES_(X, op) IRIS_FLOAT_TYPES_(X, op)

#ifdef __cplusplus
#define IRIS_TYPED_(op, tag) iris_typed_##op##_
#define IRIS_SELECT_(types, op, ptr) iris_typed_##op##_
#define IRIS_SELECT_CONST_(types, op, ptr) iris_typed_##op##_
#else
#define IRIS_TYPED_(op, tag) iris_typed_##op##_##tag##_
#define IRIS_CASE_(op, tag, T, bits) , T * : iris_typed_##op##_##tag##_
#define IRIS_CONST_CASE_(op, tag, T, bits) \
    , T * : iris_typed_##op##_##tag##_, const T * : iris_typed_##op##_##tag##_
#define IRIS_SELECT_(types, op, ptr) _Generic((ptr)types(IRIS_CASE_, op))
#define IRIS_SELECT_CONST_(types, op, ptr) _Generic((ptr)types(IRIS_CONST_CASE_, op))
#endif

/* The first parameters of each typed function, and its two paths. */
#define IRIS_PLACE_ const iris_device *dev, iris_site_ site, int peer
#define IRIS_PUBLISHES_ iris_publishes_(order, scope)
#define IRIS_MAPPED_(publishes) iris_reach_(dev, site, at, sizeof *at, peer, publishes)
#define IRIS_REMOTE_(op, value, expected, publishes) \
    iris_remote_atomic_(dev, site, at, sizeof *at, peer, op, value, expected, publishes)

#define IRIS_DEFINE_NUMBER_(unused, tag, T, bits)                                                \
    IRIS_FUNCTION uint##bits##_t iris_bits_of_##tag##_(T value)                                  \
    {                                                                                            \
        uint##bits##_t word;                                                                     \
        __builtin_memcpy(&word, &value, sizeof word);                                            \
        return word;                                                                             \
    }                                                                                            \
    IRIS_FUNCTION T iris_##tag##_of_bits_(uint##bits##_t word)                                   \
    {                                                                                            \
        T value;                                                                                 \
        __builtin_memcpy(&value, &word, sizeof word);                                            \
        return value;                                                                            \
    }                                                                                            \
    IRIS_FUNCTION T IRIS_TYPED_(load, tag)(IRIS_PLACE_, const T *at, iris_order order,           \
                                           iris_scope scope)                                     \
    {                                                                                            \
        return iris_##tag##_of_bits_(iris_is_remote_(dev, peer)                                  \
                                         ? (uint##bits##_t)IRIS_REMOTE_(IRIS_RMW_LOAD_, 0, 0, 0) \
                                         : iris_load##bits##_(IRIS_MAPPED_(0), order, scope));   \
    }                                                                                            \
    IRIS_FUNCTION void IRIS_TYPED_(store, tag)(IRIS_PLACE_, T * at, T value, iris_order order,   \
                                               iris_scope scope)                                 \
    {                                                                                            \
        const uint##bits##_t word = iris_bits_of_##tag##_(value);                                \
        if (iris_is_remote_(dev, peer))                                                          \
            IRIS_REMOTE_(IRIS_RMW_STORE_, word, 0, IRIS_PUBLISHES_);                             \
        else                                                                                     \
            iris_store##bits##_(IRIS_MAPPED_(IRIS_PUBLISHES_), word, order, scope);              \
    }
IRIS_NUMBER_TYPES_(IRIS_DEFINE_NUMBER_, )

#define IRIS_DEFINE_INTEGER_(unused, tag, T, bits)                                                 \
    IRIS_FUNCTION T IRIS_TYPED_(cas, tag)(IRIS_PLACE_, T * at, T expected, T desired,              \
                                          iris_order order, iris_scope scope)                      \
    {                                                                                              \
        const uint##bits##_t from = (uint##bits##_t)expected, to = (uint##bits##_t)desired;        \
        return iris_is_remote_(dev, peer)                                                          \
                   ? (T)IRIS_REMOTE_(IRIS_RMW_CAS_, to, from, IRIS_PUBLISHES_)                     \
                   : (T)iris_cas##bits##_(IRIS_MAPPED_(IRIS_PUBLISHES_), from, to, order, scope);  \
    }                                                                                              \
    IRIS_FUNCTION T IRIS_TYPED_(integer_rmw, tag)(IRIS_PLACE_, T * at, T value, enum iris_rmw_ op, \
                                                  iris_order order, iris_scope scope)              \
    {                                                                                              \
        const int is_signed = (T)-1 < (T)1;                                                        \
        uint##bits##_t word = (uint##bits##_t)value;                                               \
        if (op == IRIS_RMW_SUB_) {                                                                 \
            op = IRIS_RMW_ADD_;                                                                    \
            word = 0 - word;                                                                       \
        } else if (is_signed && op == IRIS_RMW_MIN_) {                                             \
            op = IRIS_RMW_SIGNED_MIN_;                                                             \
        } else if (is_signed && op == IRIS_RMW_MAX_) {                                             \
            op = IRIS_RMW_SIGNED_MAX_;                                                             \
        }                                                                                          \
        return iris_is_remote_(dev, peer)                                                          \
                   ? (T)IRIS_REMOTE_(op, word, 0, IRIS_PUBLISHES_)                                 \
                   : (T)iris_rmw##bits##_(op, IRIS_MAPPED_(IRIS_PUBLISHES_), word, order, scope);  \
    }                                                                                              \
    IRIS_FUNCTION T IRIS_TYPED_(rmw, tag)(IRIS_PLACE_, T * at, T value, enum iris_rmw_ op,         \
                                          iris_order order, iris_scope scope)                      \
    {                                                                                              \
        return IRIS_TYPED_(integer_rmw, tag)(dev, site, peer, at, value, op, order, scope);        \
    }
IRIS_INTEGER_TYPES_(IRIS_DEFINE_INTEGER_, )

/* AMD's float instructions do nothing on fine-grained memory of some GPUs, so only NVIDIA's are
 * used. Everything else is a loop over an integer cas. */
#if IRIS_TARGET_CUDA
#define IRIS_TRY_NATIVE_ADD_ \
    if (op == IRIS_RMW_ADD_) \
        return iris_native_add_(at, value, order, scope);
#else
#define IRIS_TRY_NATIVE_ADD_
#endif

#define IRIS_DEFINE_FLOAT_(unused, tag, T, bits)                                                   \
    IRIS_FUNCTION T iris_rmw_##tag##_(T *at, T value, enum iris_rmw_ op, iris_order order,         \
                                      iris_scope scope)                                            \
    {                                                                                              \
        IRIS_TRY_NATIVE_ADD_                                                                       \
        if (op == IRIS_RMW_XCHG_)                                                                  \
            return iris_##tag##_of_bits_(                                                          \
                iris_rmw##bits##_(op, at, iris_bits_of_##tag##_(value), order, scope));            \
        uint##bits##_t seen = iris_load##bits##_(at, IRIS_RELAXED, scope);                         \
        for (;;) {                                                                                 \
            const uint##bits##_t expected = seen;                                                  \
            const T old = iris_##tag##_of_bits_(seen);                                             \
            const int wins = old != old || (op == IRIS_RMW_MIN_ ? value < old : value > old);      \
            const T next = op == IRIS_RMW_ADD_ ? old + value : wins ? value : old;                 \
            seen = iris_cas##bits##_(at, expected, iris_bits_of_##tag##_(next), order, scope);     \
            if (seen == expected)                                                                  \
                return old;                                                                        \
        }                                                                                          \
    }                                                                                              \
    IRIS_FUNCTION T IRIS_TYPED_(rmw, tag)(IRIS_PLACE_, T * at, T value, enum iris_rmw_ op,         \
                                          iris_order order, iris_scope scope)                      \
    {                                                                                              \
        if (!iris_is_remote_(dev, peer))                                                           \
            return iris_rmw_##tag##_((T *)IRIS_MAPPED_(IRIS_PUBLISHES_), value, op, order, scope); \
        op = op == IRIS_RMW_ADD_   ? IRIS_RMW_FLOAT_ADD_                                           \
             : op == IRIS_RMW_MIN_ ? IRIS_RMW_FLOAT_MIN_                                           \
             : op == IRIS_RMW_MAX_ ? IRIS_RMW_FLOAT_MAX_                                           \
                                   : op;                                                           \
        return iris_##tag##_of_bits_(                                                              \
            (uint##bits##_t)IRIS_REMOTE_(op, iris_bits_of_##tag##_(value), 0, IRIS_PUBLISHES_));   \
    }
IRIS_FLOAT_TYPES_(IRIS_DEFINE_FLOAT_, )

#define IRIS_DEFINE_APPLY_(unused, tag, T, bits)                                                  \
    IRIS_FUNCTION uint##bits##_t iris_apply##bits##_(                                             \
        void *at, enum iris_rmw_ op, uint##bits##_t value, uint##bits##_t expected)               \
    {                                                                                             \
        if (op < IRIS_RMW_LOAD_)                                                                  \
            return iris_rmw##bits##_(op, at, value, IRIS_ACQ_REL, IRIS_SCOPE_SYSTEM);             \
        if (op == IRIS_RMW_LOAD_)                                                                 \
            return iris_load##bits##_(at, IRIS_ACQUIRE, IRIS_SCOPE_SYSTEM);                       \
        if (op == IRIS_RMW_STORE_)                                                                \
            return iris_store##bits##_(at, value, IRIS_RELEASE, IRIS_SCOPE_SYSTEM), 0;            \
        if (op == IRIS_RMW_CAS_)                                                                  \
            return iris_cas##bits##_(at, expected, value, IRIS_ACQ_REL, IRIS_SCOPE_SYSTEM);       \
        op = op == IRIS_RMW_FLOAT_ADD_   ? IRIS_RMW_ADD_                                          \
             : op == IRIS_RMW_FLOAT_MIN_ ? IRIS_RMW_MIN_                                          \
                                         : IRIS_RMW_MAX_;                                         \
        return iris_bits_of_##tag##_(iris_rmw_##tag##_((T *)at, iris_##tag##_of_bits_(value), op, \
                                                       IRIS_ACQ_REL, IRIS_SCOPE_SYSTEM));         \
    }
IRIS_FLOAT_TYPES_(IRIS_DEFINE_APPLY_, )

/* An atomic that has travelled, on a word that is at hand. */
IRIS_FUNCTION uint64_t iris_apply_atomic_(void *at, size_t bytes, enum iris_rmw_ op, uint64_t value,
                                          uint64_t expected)
{
    return bytes == 8 ? iris_apply64_(at, op, value, expected)
                      : iris_apply32_(at, op, (uint32_t)value, (uint32_t)expected);
}

#define IRIS_REQUIRE_ORDERING_(order, scope)                                              \
    IRIS_REQUIRE_((int)(order) >= (int)IRIS_RELAXED && (int)(order) <= (int)IRIS_SEQ_CST, \
                  "the order must be an iris_order"),                                     \
        IRIS_REQUIRE_((int)(scope) >= (int)IRIS_SCOPE_BLOCK &&                            \
                          (int)(scope) <= (int)IRIS_SCOPE_SYSTEM,                         \
                      "the scope must be an iris_scope")

#define IRIS_ATOMIC_LOAD_(call, dev, ptr, peer, order, scope)                                    \
    (IRIS_REQUIRE_ORDERING_(order, scope),                                                       \
     IRIS_REQUIRE_((order) != IRIS_RELEASE && (order) != IRIS_ACQ_REL, "a load cannot release"), \
     IRIS_SELECT_CONST_(IRIS_NUMBER_TYPES_, load, ptr)(IRIS_VIEW_(dev), IRIS_SITE_(call), peer,  \
                                                       ptr, order, scope))

#define IRIS_ATOMIC_STORE_(call, dev, ptr, value, peer, order, scope)                             \
    (IRIS_REQUIRE_ORDERING_(order, scope),                                                        \
     IRIS_REQUIRE_((order) != IRIS_ACQUIRE && (order) != IRIS_ACQ_REL, "a store cannot acquire"), \
     IRIS_SELECT_(IRIS_NUMBER_TYPES_, store, ptr)(IRIS_VIEW_(dev), IRIS_SITE_(call), peer, ptr,   \
                                                  value, order, scope))

#define IRIS_ATOMIC_CAS_(call, dev, ptr, expected, desired, peer, order, scope)                \
    (IRIS_REQUIRE_ORDERING_(order, scope),                                                     \
     IRIS_SELECT_(IRIS_INTEGER_TYPES_, cas, ptr)(IRIS_VIEW_(dev), IRIS_SITE_(call), peer, ptr, \
                                                 expected, desired, order, scope))

#define IRIS_INTEGER_RMW_(call, op, dev, ptr, value, peer, order, scope)                          \
    (IRIS_REQUIRE_ORDERING_(order, scope),                                                        \
     IRIS_SELECT_(IRIS_INTEGER_TYPES_, integer_rmw, ptr)(IRIS_VIEW_(dev), IRIS_SITE_(call), peer, \
                                                         ptr, value, op, order, scope))

#define IRIS_NUMBER_RMW_(call, op, dev, ptr, value, peer, order, scope)                       \
    (IRIS_REQUIRE_ORDERING_(order, scope),                                                    \
     IRIS_SELECT_(IRIS_NUMBER_TYPES_, rmw, ptr)(IRIS_VIEW_(dev), IRIS_SITE_(call), peer, ptr, \
                                                value, op, order, scope))

#endif
