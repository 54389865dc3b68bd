/* Telling a peer that data has arrived. A signal is a uint64_t in the heap, and changing it
 * releases: a rank whose wait sees the change also sees what the sender wrote before.
 *
 * IRIS_SIGNAL_SET is a store, and works on every link. IRIS_SIGNAL_ADD needs peer atomics.
 *
 * Signals reach every rank. Two that go to different ranks which are not mapped may arrive in
 * either order, unless iris_fence() comes between. One to such a rank may still be on its way when
 * its kernel ends. */
#ifndef IRIS_DEVICE_SIGNAL_H
#define IRIS_DEVICE_SIGNAL_H

#include <iris/device/copy.h>

/* By the calling thread alone. */
#define iris_signal(dev, signal, value, op, peer) \
    iris_signal_(IRIS_VIEW_(dev), IRIS_SITE_("iris_signal"), signal, value, op, peer)

/* iris_put(), then one iris_signal() for the whole group. */
#define iris_put_signal(dev, remote, local, bytes, signal, value, op, peer, group)                 \
    iris_put_signal_(IRIS_VIEW_(dev), IRIS_SITE_("iris_put_signal"), remote, local, bytes, signal, \
                     value, op, peer, group, 0)

/* The same with iris_put_nbi(). */
#define iris_put_signal_nbi(dev, remote, local, bytes, signal, value, op, peer, group)         \
    iris_put_signal_(IRIS_VIEW_(dev), IRIS_SITE_("iris_put_signal_nbi"), remote, local, bytes, \
                     signal, value, op, peer, group, 1)

/* Orders this thread's earlier accesses, streaming stores included, before its later ones, as every
 * rank sees them. With it, relaxed atomics can publish data. */
#define iris_fence(dev) ((void)iris_fence_(IRIS_VIEW_(dev)))

/* Returns when this thread's earlier writes, and its groups' puts and gets, are complete. It gives
 * IRIS_OK, or IRIS_ERR_PEER if a transfer of the context has failed since the host last reported
 * one.
 */
#define iris_quiet(dev) iris_fence_(IRIS_VIEW_(dev))

IRIS_FUNCTION int iris_admit_signal_(const iris_device *dev, iris_site_ site,
                                     const uint64_t *signal, iris_signal_op op, int peer)
{
    return iris_admit_constant_(dev, site, IRIS_FAULT_SIGNAL_OP_, (int)op, IRIS_SIGNAL_SET,
                                IRIS_SIGNAL_ADD) &&
           iris_admit_anywhere_(dev, site, signal, 8, 8, peer);
}

IRIS_FUNCTION void iris_signal_mapped_(const iris_device *dev, uint64_t *signal, uint64_t value,
                                       iris_signal_op op, int peer)
{
    if (!iris_fifo_sync_(dev))
        return;
    if (op == IRIS_SIGNAL_SET)
        iris_store64_(iris_translate_(dev, signal, peer), value, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
    else
        iris_rmw64_(IRIS_RMW_ADD_, iris_translate_(dev, signal, peer), value, IRIS_RELEASE,
                    IRIS_SCOPE_SYSTEM);
}

IRIS_FUNCTION void iris_signal_(const iris_device *dev, iris_site_ site, uint64_t *signal,
                                uint64_t value, iris_signal_op op, int peer)
{
    if (!iris_admit_signal_(dev, site, signal, op, peer))
        return;
    if (iris_is_remote_(dev, peer))
        iris_signal_remote_(dev, IRIS_WORK_PUT_, signal, value, op, peer);
    else
        iris_signal_mapped_(dev, signal, value, op, peer);
}

IRIS_FUNCTION void iris_put_signal_(const iris_device *dev, iris_site_ site, void *remote,
                                    const void *local, size_t bytes, uint64_t *signal,
                                    uint64_t value, iris_signal_op op, int peer, iris_group group,
                                    int defers)
{
    if (!iris_admit_group_(dev, site, group) ||
        !iris_admit_tile_(dev, site, remote, 0, bytes, 1, peer) ||
        !iris_admit_local_(dev, site, local, 0, bytes, 1))
        return;
    if (!iris_is_remote_(dev, peer)) {
        iris_move_(iris_translate_(dev, remote, peer), 0, local, 0, bytes, 1, group);
        if (iris_group_index(group) == 0 && iris_admit_signal_(dev, site, signal, op, peer))
            iris_signal_mapped_(dev, signal, value, op, peer);
        return;
    }
    iris_work_request_ work = iris_work_for_(
        dev, IRIS_WORK_PUT_ | (defers ? (uint32_t)IRIS_WORK_DEFERRED_ : 0U), peer, remote, bytes);
    if (iris_admit_signal_(dev, site, signal, op, peer))
        iris_add_signal_(dev, &work, signal, value, op);
    else if (!bytes)
        return;
    /* The last request carries the signal, so the group meets before making it. */
    const uint32_t last = iris_last_column_(dev, &work, local);
    iris_sync(group);
    IRIS_NO_UNROLL_
    for (uint32_t closing = last == 0; closing <= 1; closing++) {
        iris_route_columns_(dev, work, (char *)local, 0, closing ? last : 0, last + closing, group);
        iris_sync(group);
    }
    if (!defers && bytes)
        iris_await_puts_(dev, group);
}

IRIS_FUNCTION iris_status iris_fence_(const iris_device *dev)
{
    const iris_status status = iris_fifo_sync_(dev) ? IRIS_OK : IRIS_ERR_PEER;
    iris_system_fence_();
#ifdef IRIS_TSAN_
    /* The race check knows no fences, but it does order two threads that both pass here. */
    iris_rmw64_(IRIS_RMW_ADD_,
                iris_translate_(dev, &dev->control_->fence_token, dev->first_mapped_), 0,
                IRIS_ACQ_REL, IRIS_SCOPE_SYSTEM);
#endif
    return status;
}

#endif
