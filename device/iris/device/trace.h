/* Marking ranges of a kernel for the timeline that IRIS_TRACE records.
 *
 *     const uint64_t began = iris_trace_begin(dev);
 *     ...
 *     iris_trace_end(dev, began, "multiply");
 *
 * A range is the calling thread's, so let one thread of a block mark it. Ranges may nest. Without
 * IRIS_TRACE, each call is one branch. */
#ifndef IRIS_DEVICE_TRACE_H
#define IRIS_DEVICE_TRACE_H

#include <iris/device/copy_lanes.h>
#include <iris/device/group.h>
#include <iris/device/shared_state.h>

/* A uint64_t for iris_trace_end(). */
#define iris_trace_begin(dev) iris_trace_begin_(IRIS_VIEW_(dev))

/* The first 31 bytes of the name are kept. The host collects up to 65,536 ranges every 50 ms. It
 * says so if there are more, which are left out. */
#define iris_trace_end(dev, began, name) iris_trace_end_(IRIS_VIEW_(dev), began, name)

IRIS_FUNCTION uint64_t iris_trace_begin_(const iris_device *dev)
{
    if (__builtin_expect(!dev->trace_, 1))
        return 0;
#if IRIS_TARGET_CPU
    return dev->trace_->clock();
#else
    return iris_clock_();
#endif
}

/* Room is reserved first, because the host would wait for ever for a ticket that is given up. */
IRIS_FUNCTION void iris_trace_record_(const iris_device *dev, uint64_t begin, uint64_t end,
                                      uint32_t track, const char *name)
{
    iris_trace_ring_ *ring = dev->trace_;
    iris_control_ *control = dev->root_control_;
    const uint64_t reserved =
        iris_rmw64_(IRIS_RMW_ADD_, &control->ranges_reserved, 1, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
    if (reserved >= iris_load64_(&ring->taken, IRIS_ACQUIRE, IRIS_SCOPE_SYSTEM) + IRIS_RANGES_) {
        iris_rmw64_(IRIS_RMW_ADD_, &control->ranges_reserved, UINT64_MAX, IRIS_RELAXED,
                    IRIS_SCOPE_DEVICE);
        iris_store32_(&ring->has_overflowed, 1, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
        return;
    }
    const uint64_t ticket =
        iris_rmw64_(IRIS_RMW_ADD_, &control->ranges, 1, IRIS_ACQ_REL, IRIS_SCOPE_DEVICE);
    iris_range_ *range = &ring->ranges[ticket % IRIS_RANGES_];
    range->begin = begin;
    range->end = end;
    range->track = track;
    IRIS_NO_UNROLL_
    for (size_t i = 0; i < sizeof range->name; i++) {
        if (!(range->name[i] = name[i]))
            break;
    }
    iris_store64_(&range->posted, ticket + 1, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
}

IRIS_FUNCTION void iris_trace_end_(const iris_device *dev, uint64_t began, const char *name)
{
    if (__builtin_expect(dev->trace_ != NULL, 0))
        iris_trace_record_(dev, began, iris_trace_begin_(dev),
                           IRIS_BLOCK_TRACK_ | iris_block_index() % IRIS_TRACKED_BLOCKS_ << 10 |
                               iris_thread_index(),
                           name);
}

#endif
