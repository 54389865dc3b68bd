/* Waiting for signals in this rank's own heap. A wait or test that succeeds acquires, for the
 * calling thread; iris_sync() passes that on to its group.
 *
 * A wait returns IRIS_OK, or IRIS_ERR_TIMEOUT at the context's deadline, or IRIS_ERR_PEER soon
 * after a rank has died or left. The kernel should then end. The host's next call fails too, and
 * says what was awaited and what was last seen.
 *
 * The threads of an AMD wavefront move together: none may wait for what another of them sends
 * later. */
#ifndef IRIS_DEVICE_WAIT_H
#define IRIS_DEVICE_WAIT_H

#include <iris/device/signal.h>

#define iris_wait_until(dev, signal, cmp, value) \
    iris_wait_any_(IRIS_VIEW_(dev), IRIS_SITE_("iris_wait_until"), signal, 1, cmp, value, NULL)

/* For `count` signals side by side. It waits for each in turn, with a deadline for each. */
#define iris_wait_all(dev, signals, count, cmp, value) \
    iris_wait_all_(IRIS_VIEW_(dev), IRIS_SITE_("iris_wait_all"), signals, count, cmp, value)

/* Sets the size_t at `index`, unless that is NULL, to a signal that meets the condition. With no
 * signals it returns IRIS_ERR_ARGUMENT. */
#define iris_wait_any(dev, signals, count, cmp, value, index) \
    iris_wait_any_(IRIS_VIEW_(dev), IRIS_SITE_("iris_wait_any"), signals, count, cmp, value, index)

/* The same without waiting: whether the condition holds. */
#define iris_test(dev, signal, cmp, value) \
    iris_test_any_(IRIS_VIEW_(dev), IRIS_SITE_("iris_test"), signal, 1, cmp, value, NULL)
#define iris_test_all(dev, signals, count, cmp, value) \
    iris_test_all_(IRIS_VIEW_(dev), IRIS_SITE_("iris_test_all"), signals, count, cmp, value)
#define iris_test_any(dev, signals, count, cmp, value, index) \
    iris_test_any_(IRIS_VIEW_(dev), IRIS_SITE_("iris_test_any"), signals, count, cmp, value, index)

/* A barrier across ranks, made by one group of each rank at a time. What those groups wrote before
 * is visible to all of them after. It returns as a wait does, alike in every thread of the group.
 * Once it has failed, it always does. */
#define iris_sync_ranks(dev, group) \
    iris_sync_ranks_(IRIS_VIEW_(dev), IRIS_SITE_("iris_sync_ranks"), group)

/* The status page is host memory, which is far from a GPU. */
#define IRIS_POLLS_PER_LOOK_ (IRIS_TARGET_CPU ? 16 : 512)

IRIS_FUNCTION int iris_holds_(uint64_t seen, iris_cmp cmp, uint64_t value)
{
    switch (cmp) {
    case IRIS_CMP_EQ:
        return seen == value;
    case IRIS_CMP_NE:
        return seen != value;
    case IRIS_CMP_GT:
        return seen > value;
    case IRIS_CMP_GE:
        return seen >= value;
    case IRIS_CMP_LT:
        return seen < value;
    default:
        return seen <= value;
    }
}

/* On a GPU an acquire empties caches that other threads are using, so polling is relaxed. */
IRIS_FUNCTION int iris_poll_(const uint64_t *signal, iris_cmp cmp, uint64_t value)
{
    if (!IRIS_TARGET_CPU &&
        !iris_holds_(iris_load64_(signal, IRIS_RELAXED, IRIS_SCOPE_SYSTEM), cmp, value))
        return 0;
    return iris_holds_(iris_load64_(signal, IRIS_ACQUIRE, IRIS_SCOPE_SYSTEM), cmp, value);
}

IRIS_FUNCTION int iris_poll_any_(const uint64_t *signals, size_t count, iris_cmp cmp,
                                 uint64_t value, size_t *index)
{
    for (size_t i = 0; i < count; i++) {
        if (iris_poll_(&signals[i], cmp, value)) {
            if (index)
                *index = i;
            return 1;
        }
    }
    return 0;
}

/* Whether a wait may go on. `began` starts at zero. */
IRIS_FUNCTION iris_status iris_check_status_page_(const iris_device *dev, uint64_t *began,
                                                  int awaited)
{
    iris_status_page_ *status_page = dev->status_page_;
    if (iris_load32_(&status_page->rank_is_gone, IRIS_RELAXED, IRIS_SCOPE_SYSTEM))
        return IRIS_ERR_PEER;
    while (!IRIS_ALL_MAPPED_ && dev->fifo_ && iris_help_proxy_(dev))
        continue;
    const uint64_t now = iris_load64_(&status_page->clock, IRIS_RELAXED, IRIS_SCOPE_SYSTEM) + 1;
    if (*began == 0)
        *began = now;
    if (now > *began &&
        now - *began > iris_load32_(&status_page->patience, IRIS_RELAXED, IRIS_SCOPE_SYSTEM))
        iris_store32_(&status_page->awaited[(uint32_t)awaited % IRIS_AWAITED_],
                      (uint32_t)IRIS_AWAITS_(awaited), IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    return dev->timeout_ && (now - *began >= dev->timeout_ ||
                             iris_load32_(&status_page->stalled, IRIS_RELAXED, IRIS_SCOPE_SYSTEM))
               ? IRIS_ERR_TIMEOUT
               : IRIS_OK;
}

/* `awaited` is the rank that should signal, or -1 if that is unknown. */
IRIS_FUNCTION iris_status iris_await_(const iris_device *dev, iris_site_ site,
                                      const uint64_t *signals, size_t count, iris_cmp cmp,
                                      uint64_t value, size_t *index, int awaited)
{
    uint64_t began = 0;
    iris_status status = IRIS_OK;
    /* There is one more poll after the outcome, for a signal that was sent just before a death. */
    for (uint64_t polls = 1; !iris_poll_any_(signals, count, cmp, value, index); polls++) {
        if (status != IRIS_OK) {
            iris_report_(dev, site,
                         status == IRIS_ERR_PEER ? IRIS_FAULT_ABANDONED_ : IRIS_FAULT_TIMEOUT_,
                         signals, awaited, cmp, value,
                         iris_load64_(signals, IRIS_RELAXED, IRIS_SCOPE_SYSTEM));
            return status;
        }
        iris_pause_(dev, polls);
        if (polls % IRIS_POLLS_PER_LOOK_ == 0 && (!IRIS_TARGET_CPU || polls > dev->spins_ / 64))
            status = iris_check_status_page_(dev, &began, awaited);
    }
    return IRIS_OK;
}

IRIS_FUNCTION int iris_admit_wait_(const iris_device *dev, iris_site_ site, const uint64_t *signals,
                                   size_t count, iris_cmp cmp)
{
    return iris_admit_constant_(dev, site, IRIS_FAULT_CMP_, (int)cmp, IRIS_CMP_EQ, IRIS_CMP_LE) &&
           (!count || iris_admit_range_(dev, site, signals, 8 * count, 8));
}

IRIS_FUNCTION iris_status iris_wait_any_(const iris_device *dev, iris_site_ site,
                                         const uint64_t *signals, size_t count, iris_cmp cmp,
                                         uint64_t value, size_t *index)
{
    if (!count || !iris_admit_wait_(dev, site, signals, count, cmp))
        return IRIS_ERR_ARGUMENT;
    return iris_await_(dev, site, signals, count, cmp, value, index, -1);
}

IRIS_FUNCTION iris_status iris_wait_all_(const iris_device *dev, iris_site_ site,
                                         const uint64_t *signals, size_t count, iris_cmp cmp,
                                         uint64_t value)
{
    iris_status status =
        iris_admit_wait_(dev, site, signals, count, cmp) ? IRIS_OK : IRIS_ERR_ARGUMENT;
    for (size_t i = 0; i < count && status == IRIS_OK; i++)
        status = iris_await_(dev, site, &signals[i], 1, cmp, value, NULL, -1);
    return status;
}

IRIS_FUNCTION int iris_test_any_(const iris_device *dev, iris_site_ site, const uint64_t *signals,
                                 size_t count, iris_cmp cmp, uint64_t value, size_t *index)
{
    return iris_admit_wait_(dev, site, signals, count, cmp) &&
           iris_poll_any_(signals, count, cmp, value, index);
}

IRIS_FUNCTION int iris_test_all_(const iris_device *dev, iris_site_ site, const uint64_t *signals,
                                 size_t count, iris_cmp cmp, uint64_t value)
{
    int holds = iris_admit_wait_(dev, site, signals, count, cmp);
    for (size_t i = 0; i < count && holds; i++)
        holds = iris_poll_(&signals[i], cmp, value);
    return holds;
}

/* Whether a slot of the table holds a rank other than this one. */
IRIS_FUNCTION int iris_is_neighbour_(const iris_device *dev, int slot)
{
    const int peer = dev->first_mapped_ + slot;
    return peer != dev->rank && (!dev->fifo_ || iris_is_mapped_(dev, peer));
}

/* Raises this rank's flag on every mapped peer to `round`. */
IRIS_FUNCTION void iris_raise_flags_(const iris_device *dev, iris_flag_ *flags, uint64_t round,
                                     uint32_t lane, uint32_t lanes)
{
    const int first = dev->first_mapped_;
    for (int slot = (int)lane; slot < dev->mapped_span_; slot += (int)lanes)
        if (iris_is_neighbour_(dev, slot))
            iris_store64_(iris_translate_(dev, &flags[dev->rank - first].value, first + slot),
                          round, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
}

IRIS_FUNCTION iris_status iris_await_flags_(const iris_device *dev, iris_site_ site,
                                            iris_flag_ *flags, uint64_t round, uint32_t lane,
                                            uint32_t lanes)
{
    iris_status status = IRIS_OK;
    for (int slot = (int)lane; slot < dev->mapped_span_ && status == IRIS_OK; slot += (int)lanes)
        if (iris_is_neighbour_(dev, slot))
            status = iris_await_(dev, site, &flags[slot].value, 1, IRIS_CMP_GE, round, NULL,
                                 dev->first_mapped_ + slot);
    return status;
}

/* A thread signals all of its peers before it waits for any, since the lanes of a wavefront move
 * together. */
IRIS_FUNCTION iris_status iris_exchange_flags_(const iris_device *dev, iris_site_ site,
                                               iris_flag_ *flags, uint64_t round, uint32_t lane,
                                               uint32_t lanes)
{
    iris_raise_flags_(dev, flags, round, lane, lanes);
    return iris_await_flags_(dev, site, flags, round, lane, lanes);
}

/* A dissemination barrier among the hosts' first ranks. Other ranks have no stages. */
IRIS_FUNCTION iris_status iris_sync_hosts_(const iris_device *dev, iris_site_ site, uint64_t round)
{
    iris_control_ *control = dev->control_;
    iris_status status = IRIS_OK;
    for (uint32_t stage = 0; stage < control->stages && status == IRIS_OK; stage++) {
        uint64_t *flag = &control->hosts_arrived[stage];
        iris_signal_remote_(dev, IRIS_WORK_PUT_ | IRIS_WORK_PAIRWISE_, flag, round, IRIS_SIGNAL_SET,
                            control->signalled[stage]);
        status =
            iris_await_(dev, site, flag, 1, IRIS_CMP_GE, round, NULL, control->signallers[stage]);
    }
    return status;
}

IRIS_FUNCTION void iris_note_barrier_(const iris_device *dev, iris_status status)
{
    if (status != IRIS_OK)
        iris_store32_(&dev->control_->barrier_failure, status, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
}

IRIS_FUNCTION int iris_barrier_is_sound_(const iris_device *dev)
{
    return !iris_load32_(&dev->control_->barrier_failure, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
}

/* Across hosts, a host's ranks meet twice: once their puts have arrived, and once the hosts have
 * met. A rank that has failed stays away, so that nobody passes without it. */
IRIS_FUNCTION iris_status iris_sync_ranks_(const iris_device *dev, iris_site_ site,
                                           iris_group group)
{
    if (!iris_admit_group_(dev, site, group))
        return IRIS_ERR_ARGUMENT;
    iris_control_ *control = dev->control_;
    iris_sync(group);
    const uint64_t before = control->barriers, round = before + (dev->fifo_ ? 2 : 1);
    IRIS_NO_UNROLL_
    for (uint64_t step = before + 1; step <= round; step++) {
        if (dev->fifo_) {
            if (step == round)
                iris_sync(group);
            if (iris_group_index(group) == 0 && iris_barrier_is_sound_(dev))
                iris_note_barrier_(dev, step == round          ? iris_sync_hosts_(dev, site, round)
                                        : iris_fifo_sync_(dev) ? IRIS_OK
                                                               : IRIS_ERR_PEER);
            iris_sync(group);
        }
        if (!dev->fifo_ || iris_barrier_is_sound_(dev))
            iris_note_barrier_(dev, iris_exchange_flags_(dev, site, control->arrived, step,
                                                         iris_group_index(group),
                                                         iris_group_size(group)));
    }
    iris_sync(group);
    const uint32_t outcome =
        iris_load32_(&control->barrier_failure, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
    if (iris_group_index(group) == 0) {
        control->barriers = round;
        if (outcome != IRIS_OK)
            iris_report_(dev, site, IRIS_FAULT_BROKEN_, control, -1, outcome, 0, 0);
    }
    return (iris_status)outcome;
}

#endif
