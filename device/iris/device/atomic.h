/* Atomics in a peer's heap.
 *
 * All work on 32- and 64-bit integers. Load, store, add, min, max and xchg also work on float and
 * double. Each but the store returns the value that was there before. Integers wrap around. Float
 * min and max ignore a NaN unless both values are NaN. On NVIDIA GPUs, adding floats flushes
 * subnormals to zero, as atomicAdd does.
 *
 * They reach every rank, and are atomic against that rank's own kernels. On one that is not mapped,
 * each takes a round trip. If that fails, a cas gives `expected` and the others give zero, and the
 * host's next call says why.
 *
 * One that releases at system scope first waits for the rank's earlier puts and signals to arrive.
 * Unlike a signal, it is made even if one of those has failed. */
#ifndef IRIS_DEVICE_ATOMIC_H
#define IRIS_DEVICE_ATOMIC_H

#include <iris/device/atomic_typed.h>

/* System scope. A load acquires, a store releases, and the rest do both. */
#define iris_atomic_load(dev, ptr, peer) \
    IRIS_ATOMIC_LOAD_("iris_atomic_load", dev, ptr, peer, IRIS_ACQUIRE, IRIS_SCOPE_SYSTEM)
#define iris_atomic_store(dev, ptr, value, peer) \
    IRIS_ATOMIC_STORE_("iris_atomic_store", dev, ptr, value, peer, IRIS_RELEASE, IRIS_SCOPE_SYSTEM)
#define iris_atomic_add(dev, ptr, value, peer)                                              \
    IRIS_NUMBER_RMW_("iris_atomic_add", IRIS_RMW_ADD_, dev, ptr, value, peer, IRIS_ACQ_REL, \
                     IRIS_SCOPE_SYSTEM)
#define iris_atomic_sub(dev, ptr, value, peer)                                               \
    IRIS_INTEGER_RMW_("iris_atomic_sub", IRIS_RMW_SUB_, dev, ptr, value, peer, IRIS_ACQ_REL, \
                      IRIS_SCOPE_SYSTEM)
#define iris_atomic_and(dev, ptr, value, peer)                                               \
    IRIS_INTEGER_RMW_("iris_atomic_and", IRIS_RMW_AND_, dev, ptr, value, peer, IRIS_ACQ_REL, \
                      IRIS_SCOPE_SYSTEM)
#define iris_atomic_or(dev, ptr, value, peer)                                              \
    IRIS_INTEGER_RMW_("iris_atomic_or", IRIS_RMW_OR_, dev, ptr, value, peer, IRIS_ACQ_REL, \
                      IRIS_SCOPE_SYSTEM)
#define iris_atomic_xor(dev, ptr, value, peer)                                               \
    IRIS_INTEGER_RMW_("iris_atomic_xor", IRIS_RMW_XOR_, dev, ptr, value, peer, IRIS_ACQ_REL, \
                      IRIS_SCOPE_SYSTEM)
#define iris_atomic_min(dev, ptr, value, peer)                                              \
    IRIS_NUMBER_RMW_("iris_atomic_min", IRIS_RMW_MIN_, dev, ptr, value, peer, IRIS_ACQ_REL, \
                     IRIS_SCOPE_SYSTEM)
#define iris_atomic_max(dev, ptr, value, peer)                                              \
    IRIS_NUMBER_RMW_("iris_atomic_max", IRIS_RMW_MAX_, dev, ptr, value, peer, IRIS_ACQ_REL, \
                     IRIS_SCOPE_SYSTEM)
#define iris_atomic_xchg(dev, ptr, value, peer)                                               \
    IRIS_NUMBER_RMW_("iris_atomic_xchg", IRIS_RMW_XCHG_, dev, ptr, value, peer, IRIS_ACQ_REL, \
                     IRIS_SCOPE_SYSTEM)
/* Stores `desired` if the value is `expected`, which the result then equals. */
#define iris_atomic_cas(dev, ptr, expected, desired, peer)                               \
    IRIS_ATOMIC_CAS_("iris_atomic_cas", dev, ptr, expected, desired, peer, IRIS_ACQ_REL, \
                     IRIS_SCOPE_SYSTEM)

/* The same with an iris_order and an iris_scope, which must be constants. A load cannot release and
 * a store cannot acquire. A cas that fails does not release. */
#define iris_atomic_load_explicit(dev, ptr, peer, order, scope) \
    IRIS_ATOMIC_LOAD_("iris_atomic_load_explicit", dev, ptr, peer, order, scope)
#define iris_atomic_store_explicit(dev, ptr, value, peer, order, scope) \
    IRIS_ATOMIC_STORE_("iris_atomic_store_explicit", dev, ptr, value, peer, order, scope)
#define iris_atomic_add_explicit(dev, ptr, value, peer, order, scope) \
    IRIS_NUMBER_RMW_("iris_atomic_add_explicit", IRIS_RMW_ADD_, dev, ptr, value, peer, order, scope)
#define iris_atomic_sub_explicit(dev, ptr, value, peer, order, scope)                          \
    IRIS_INTEGER_RMW_("iris_atomic_sub_explicit", IRIS_RMW_SUB_, dev, ptr, value, peer, order, \
                      scope)
#define iris_atomic_and_explicit(dev, ptr, value, peer, order, scope)                          \
    IRIS_INTEGER_RMW_("iris_atomic_and_explicit", IRIS_RMW_AND_, dev, ptr, value, peer, order, \
                      scope)
#define iris_atomic_or_explicit(dev, ptr, value, peer, order, scope) \
    IRIS_INTEGER_RMW_("iris_atomic_or_explicit", IRIS_RMW_OR_, dev, ptr, value, peer, order, scope)
#define iris_atomic_xor_explicit(dev, ptr, value, peer, order, scope)                          \
    IRIS_INTEGER_RMW_("iris_atomic_xor_explicit", IRIS_RMW_XOR_, dev, ptr, value, peer, order, \
                      scope)
#define iris_atomic_min_explicit(dev, ptr, value, peer, order, scope) \
    IRIS_NUMBER_RMW_("iris_atomic_min_explicit", IRIS_RMW_MIN_, dev, ptr, value, peer, order, scope)
#define iris_atomic_max_explicit(dev, ptr, value, peer, order, scope) \
    IRIS_NUMBER_RMW_("iris_atomic_max_explicit", IRIS_RMW_MAX_, dev, ptr, value, peer, order, scope)
#define iris_atomic_xchg_explicit(dev, ptr, value, peer, order, scope)                          \
    IRIS_NUMBER_RMW_("iris_atomic_xchg_explicit", IRIS_RMW_XCHG_, dev, ptr, value, peer, order, \
                     scope)
#define iris_atomic_cas_explicit(dev, ptr, expected, desired, peer, order, scope) \
    IRIS_ATOMIC_CAS_("iris_atomic_cas_explicit", dev, ptr, expected, desired, peer, order, scope)

#endif
