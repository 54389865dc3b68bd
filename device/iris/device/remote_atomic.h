/* Private: atomics on a rank that is not mapped. They travel as gets whose data is the old value.
 */
#ifndef IRIS_DEVICE_REMOTE_ATOMIC_H
#define IRIS_DEVICE_REMOTE_ATOMIC_H

#include <iris/device/proxy.h>

IRIS_FUNCTION int iris_publishes_(iris_order order, iris_scope scope)
{
    return scope == IRIS_SCOPE_SYSTEM && order != IRIS_RELAXED && order != IRIS_ACQUIRE;
}

/* For an atomic on a mapped rank: the peer's copy of the element, or the sink if that is refused.
 * One that releases first waits for what is on its way to other hosts. */
IRIS_FUNCTION void *iris_reach_(const iris_device *dev, iris_site_ site, const void *ptr,
                                size_t bytes, int peer, int publishes)
{
    if (publishes)
        (void)iris_fifo_sync_(dev);
    return iris_admit_range_(dev, site, ptr, bytes, bytes) ? iris_translate_(dev, ptr, peer)
                                                           : (void *)&dev->control_->sink;
}

/* `op` is an iris_rmw_. If it is refused or fails, the result is `expected`, so that a loop around
 * a cas ends. */
IRIS_SLOW_FUNCTION_ uint64_t iris_remote_atomic_(const iris_device *dev, iris_site_ site,
                                                 const void *ptr, size_t bytes, int peer,
                                                 enum iris_rmw_ op, uint64_t value,
                                                 uint64_t expected, int publishes)
{
    if (!iris_admit_anywhere_(dev, site, ptr, bytes, bytes, peer))
        return expected;
    if (!iris_exists_(dev, peer)) {
        iris_refuse_peer_(dev, site, peer);
        return expected;
    }
    const uint32_t kind = IRIS_WORK_GET_ | IRIS_WORK_ATOMIC_ | (uint32_t)op << IRIS_WORK_OP_SHIFT_ |
                          (publishes ? (uint32_t)IRIS_WORK_RELEASE_ : 0U);
    iris_work_request_ work = iris_work_for_(dev, kind, peer, ptr, bytes);
    work.value = value;
    work.signal = expected;
    uint64_t old = expected;
    /* Lanes take turns, as in iris_submit_(). */
    IRIS_NO_UNROLL_
    for (uint64_t turns = iris_lockstep_lanes_(); turns; turns &= turns - 1) {
        const uint64_t ticket =
            iris_is_lowest_lane_of_(turns) ? iris_take_slot_(dev, &work) : IRIS_NO_TICKET_;
        if (ticket == IRIS_NO_TICKET_)
            continue;
        iris_fifo_slot_ *request = iris_request_at_(dev, ticket);
        if (iris_fifo_push_(dev, kind, ticket))
            old = iris_load64_(&request->old, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
        iris_store64_(&request->taken, ticket + 1, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
    }
    return old;
}

#endif
