/* From a pointer into this rank's heap to the same place in a peer's.
 *
 * A load or a store to a peer that is not mapped, or any access to one that does not exist, is not
 * made: a load gives zero, and the host's next call fails and names the peer. With -DIRIS_CHECK,
 * the same goes for a pointer that is misaligned or outside every block, and the host names the
 * call and its place too. */
#ifndef IRIS_DEVICE_TRANSLATE_H
#define IRIS_DEVICE_TRANSLATE_H

#include <iris/device/fault.h>
#include <iris/device/target.h>

/* The peer's copy of `ptr`, with the type of `ptr`. For a peer that is out of range or not mapped,
 * it is an address that faults: nothing is checked. */
#define iris_translate(dev, ptr, peer)                                                          \
    ((IRIS_POINTER_TYPE_(ptr))iris_translate_at_(IRIS_VIEW_(dev), IRIS_SITE_("iris_translate"), \
                                                 ptr, peer))

/* Whether loads and stores reach the peer. Atomics, puts, gets and signals reach every rank. */
#define iris_is_mapped(dev, peer) iris_is_mapped_(IRIS_VIEW_(dev), peer)

/* The tests of generated code make it 1, to see the path for mapped peers on its own. */
#ifndef IRIS_ALL_MAPPED_
#define IRIS_ALL_MAPPED_ 0
#endif

IRIS_FUNCTION uint32_t iris_slot_(const iris_device *dev, int peer)
{
    const uint32_t slot = (uint32_t)peer - (uint32_t)dev->first_mapped_;
    return slot < IRIS_MAX_MAPPED ? slot : IRIS_MAX_MAPPED;
}

/* Heaps are aligned to a granule. For this test nvcc needs one instruction, and for oddness three.
 */
IRIS_FUNCTION int iris_is_mapped_(const iris_device *dev, int peer)
{
    return IRIS_ALL_MAPPED_ || (uint32_t)dev->deltas_[iris_slot_(dev, peer)] % IRIS_GRANULE_ == 0;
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

/* Has the library keep the table of blocks. */
#ifdef __cplusplus
extern "C" {
#endif
__attribute__((weak, visibility("default"))) char iris_has_checked_kernels_ = 1;
#ifdef __cplusplus
}
#endif

/* How many of the bytes from `offset` on lie in one block. */
IRIS_FUNCTION uint64_t iris_block_room_(const iris_device *dev, uint64_t offset, uint64_t bytes)
{
    uint64_t end = offset - offset % IRIS_GRANULE_;
    for (uint32_t step = IRIS_FAR_END_; step == IRIS_FAR_END_ && end < offset + bytes; end += step)
        step = dev->block_room_[end / IRIS_GRANULE_];
    return end > offset ? end - offset : 0;
}

IRIS_FUNCTION int iris_admit_range_(const iris_device *dev, iris_site_ site, const void *ptr,
                                    size_t bytes, size_t alignment)
{
    const uint64_t offset = (uintptr_t)ptr - (uintptr_t)dev->heap_;
    uint64_t room = 0;
    uint32_t kind;
    if (offset > dev->heap_size_ || bytes > dev->heap_size_ - offset)
        kind = IRIS_FAULT_RANGE_;
    else if (offset & (alignment - 1))
        kind = IRIS_FAULT_ALIGNMENT_;
    else if (dev->block_room_ && (room = iris_block_room_(dev, offset, bytes)) < bytes)
        kind = IRIS_FAULT_BLOCK_;
    else
        return 1;
    iris_report_(dev, site, kind, ptr, dev->rank, 0,
                 kind == IRIS_FAULT_ALIGNMENT_ ? alignment : bytes, room);
    return 0;
}

IRIS_FUNCTION void iris_refuse_peer_(const iris_device *dev, iris_site_ site, int peer)
{
    iris_report_(dev, site, IRIS_FAULT_PEER_, dev->heap_, peer, 0, 0, 0);
}

#define iris_admit_translation_(dev, site, ptr, peer) iris_admit_(dev, site, ptr, 0, 1, peer)

#else

#define iris_admit_range_(dev, site, ptr, bytes, alignment) \
    ((void)(site), (void)(ptr), (void)(bytes), 1)
#define iris_admit_translation_(dev, site, ptr, peer) ((void)(site), 1)

/* One store, since this is beside every access. A GPU's atomic store would keep the compiler from
 * holding the table in registers. */
IRIS_FUNCTION void iris_refuse_peer_(const iris_device *dev, iris_site_ site, int peer)
{
    (void)site;
#if IRIS_TARGET_CPU
    __atomic_store_n(&dev->status_page_->refused_peer, peer, __ATOMIC_RELAXED);
#else
    dev->status_page_->refused_peer = peer;
#endif
}

#endif

/* Whether the access may be made. If not, the host is told. */
IRIS_FUNCTION int iris_admit_(const iris_device *dev, iris_site_ site, const void *ptr,
                              size_t bytes, size_t alignment, int peer)
{
    (void)alignment;
    if (__builtin_expect(iris_is_mapped_(dev, peer), 1))
        return iris_admit_range_(dev, site, ptr, bytes, alignment);
    iris_refuse_peer_(dev, site, peer);
    return 0;
}

IRIS_FUNCTION void *iris_translate_at_(const iris_device *dev, iris_site_ site, const void *ptr,
                                       int peer)
{
    return iris_admit_translation_(dev, site, ptr, peer)
               ? iris_translate_(dev, ptr, peer)
               : (void *)(dev->heap_ + dev->deltas_[IRIS_MAX_MAPPED]);
}

#endif
