/* From a pointer into this rank's heap to the same place in a peer's.
 *
 * With -DIRIS_CHECK, every call checks its peer and its pointer. A bad access is not made, and the
 * host's next call fails with the call's name, its place in the source and the value. */
#ifndef IRIS_DEVICE_TRANSLATE_H
#define IRIS_DEVICE_TRANSLATE_H

#include <iris/device/fault.h>
#include <iris/device/target.h>

/* The peer's copy of `ptr`, with the type of `ptr`. For a peer that is out of range or not mapped,
 * it is an address that faults. */
#define iris_translate(dev, ptr, peer) \
    ((IRIS_POINTER_TYPE_(ptr))IRIS_REACH_BYTES_("iris_translate", dev, ptr, 0, peer))

/* Whether loads, stores and atomics reach the peer. Puts, gets and signals reach every rank. */
#define iris_is_mapped(dev, peer) iris_is_mapped_(IRIS_VIEW_(dev), peer)

IRIS_FUNCTION uint32_t iris_slot_(const iris_device *dev, int peer)
{
    const uint32_t slot = (uint32_t)peer - (uint32_t)dev->first_mapped_;
    return slot < IRIS_MAX_MAPPED ? slot : IRIS_MAX_MAPPED;
}

IRIS_FUNCTION int iris_is_mapped_(const iris_device *dev, int peer)
{
    return dev->deltas_[iris_slot_(dev, peer)] != dev->deltas_[IRIS_MAX_MAPPED];
}

/* Pointer arithmetic, where an integer would do, lets GPU compilers keep the access global. */
IRIS_FUNCTION void *iris_translate_(const iris_device *dev, const void *ptr, int peer)
{
    return (char *)ptr + dev->deltas_[iris_slot_(dev, peer)];
}

#ifdef __cplusplus
#define IRIS_POINTER_TYPE_(ptr) decltype(+(ptr))
#else
#define IRIS_POINTER_TYPE_(ptr) __typeof__(((void)0, (ptr)))
#endif

#ifdef IRIS_CHECK

/* Whether the access may be made. If not, the host is told. */
IRIS_FUNCTION int iris_admit_(const iris_device *dev, iris_site_ site, const void *ptr,
                              size_t bytes, size_t alignment, int peer)
{
    const uint64_t offset = (uintptr_t)ptr - (uintptr_t)dev->heap_;
    uint32_t kind;
    if (!iris_is_mapped_(dev, peer))
        kind = IRIS_FAULT_PEER_;
    else if (offset > dev->heap_size_ || bytes > dev->heap_size_ - offset)
        kind = IRIS_FAULT_RANGE_;
    else if (offset & (alignment - 1))
        kind = IRIS_FAULT_ALIGNMENT_;
    else
        return 1;
    iris_report_(dev, site, kind, ptr, peer, 0, kind == IRIS_FAULT_ALIGNMENT_ ? alignment : bytes,
                 0);
    return 0;
}

IRIS_FUNCTION void *iris_reach_(const iris_device *dev, iris_site_ site, const void *ptr,
                                size_t bytes, int peer)
{
    if (iris_admit_(dev, site, ptr, bytes, bytes ? bytes : 1, peer))
        return iris_translate_(dev, ptr, peer);
    /* A bare translation may be indexed, so the sink would be too small for it. */
    return bytes ? (void *)&dev->control_->sink
                 : (void *)(dev->heap_ + dev->deltas_[IRIS_MAX_MAPPED]);
}

#define IRIS_REACH_BYTES_(call, dev, ptr, bytes, peer) \
    iris_reach_(IRIS_VIEW_(dev), IRIS_SITE_(call), ptr, bytes, peer)

#else

#define iris_admit_(dev, site, ptr, bytes, alignment, peer) ((void)(site), 1)
#define IRIS_REACH_BYTES_(call, dev, ptr, bytes, peer) iris_translate_(IRIS_VIEW_(dev), ptr, peer)

#endif

/* The peer's copy of the one element at `ptr`. */
#define IRIS_REACH_(call, dev, ptr, peer) \
    ((IRIS_POINTER_TYPE_(ptr))IRIS_REACH_BYTES_(call, dev, ptr, sizeof *(ptr), peer))

#endif
