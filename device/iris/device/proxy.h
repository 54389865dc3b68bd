/* Private: how a kernel reaches a rank that is not mapped. It leaves work requests in a FIFO in
 * host memory, which the proxy thread serves in order. That thread also keeps their deadline: only
 * it knows when the network has let go of a buffer, so a kernel waits until it says so, or until
 * the watchdog says that the thread is stuck. Nothing is sent after that. */
#ifndef IRIS_DEVICE_PROXY_H
#define IRIS_DEVICE_PROXY_H

#include <iris/device/group.h>
#include <iris/device/tasks.h>

/* That includes a peer which does not exist. iris_submit_() refuses it, at no cost to the path for
 * mapped peers. */
IRIS_FUNCTION int iris_is_remote_(const iris_device *dev, int peer)
{
    return __builtin_expect(!iris_is_mapped_(dev, peer), 0) != 0;
}

IRIS_FUNCTION int iris_exists_(const iris_device *dev, int peer)
{
    return (uint32_t)peer < (uint32_t)dev->num_ranks;
}

/* For calls that reach every rank. All heaps are alike, so a range is checked in this rank's. */
IRIS_FUNCTION int iris_admit_anywhere_(const iris_device *dev, iris_site_ site, const void *ptr,
                                       size_t bytes, size_t alignment, int peer)
{
#ifdef IRIS_CHECK
    return iris_admit_(dev, site, ptr, bytes, alignment,
                       iris_exists_(dev, peer) ? dev->rank : peer);
#else
    return (void)dev, (void)site, (void)ptr, (void)bytes, (void)alignment, (void)peer, 1;
#endif
}

IRIS_FUNCTION uint64_t iris_offset_(const iris_device *dev, const void *ptr)
{
    return (uintptr_t)ptr - (uintptr_t)dev->heap_;
}

IRIS_FUNCTION iris_work_request_ iris_work_for_(const iris_device *dev, uint32_t kind, int peer,
                                                const void *remote, size_t bytes)
{
    const iris_work_request_ work = {kind, peer, iris_offset_(dev, remote), bytes, 1, 0, 0, 0, 0,
                                     0,    0};
    return work;
}

IRIS_FUNCTION void iris_add_signal_(const iris_device *dev, iris_work_request_ *work,
                                    const uint64_t *signal, uint64_t value, iris_signal_op op)
{
    work->signal = iris_offset_(dev, signal);
    work->value = value;
    work->signal_op = (uint32_t)op;
}

/* Returns whether the count was reached. */
IRIS_SLOW_FUNCTION_ int iris_await_host_(const iris_device *dev, const uint64_t *count,
                                         uint64_t least)
{
    /* The host takes microseconds, so a GPU sleeps from the start and needs no counter. */
    for (uint64_t polls = 1;
         iris_load64_(count, IRIS_RELAXED, IRIS_SCOPE_SYSTEM) < least &&
         !iris_load32_(&dev->root_status_page_->proxy_is_stuck, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
         polls++) {
        iris_help_proxy_(dev);
        iris_pause_(dev, IRIS_TARGET_CPU ? polls : UINT64_MAX);
    }
    return iris_load64_(count, IRIS_ACQUIRE, IRIS_SCOPE_SYSTEM) >= least;
}

/* Waits until the first `count` requests are complete, and returns whether they are. */
IRIS_FUNCTION int iris_await_requests_(const iris_device *dev, uint64_t count)
{
    iris_fifo_ *fifo = dev->fifo_;
    if (iris_load64_(&fifo->retired, IRIS_RELAXED, IRIS_SCOPE_SYSTEM) < count)
        iris_store64_(&fifo->awaited, count, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    return iris_await_host_(dev, &fifo->retired, count);
}

/* Waits for the rank's puts and signals so far. Returns whether all of this context's arrived. That
 * is noted on the device, so that a rank with nothing on its way reads no host memory. */
IRIS_FUNCTION int iris_fifo_sync_(const iris_device *dev)
{
    if (IRIS_ALL_MAPPED_ || __builtin_expect(!dev->fifo_, 1))
        return 1;
    const uint64_t owed =
        iris_load64_(&dev->root_control_->to_settle, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
    if (!IRIS_TARGET_CPU &&
        iris_load64_(&dev->control_->settled, IRIS_ACQUIRE, IRIS_SCOPE_DEVICE) >= owed)
        return 1;
    const int is_complete = iris_await_requests_(dev, owed);
    if (!is_complete ||
        iris_load32_(&dev->status_page_->transfer_failed, IRIS_RELAXED, IRIS_SCOPE_SYSTEM))
        return 0;
    if (!IRIS_TARGET_CPU)
        iris_rmw64_(IRIS_RMW_MAX_, &dev->control_->settled, owed, IRIS_RELEASE, IRIS_SCOPE_DEVICE);
    return 1;
}

IRIS_FUNCTION iris_fifo_slot_ *iris_request_at_(const iris_device *dev, uint64_t ticket)
{
    return &dev->fifo_->requests[ticket % IRIS_FIFO_SLOTS_];
}

#define IRIS_NO_TICKET_ UINT64_MAX

/* Puts the work request into a slot once that is free, which also frees its registers. Returns the
 * ticket, or IRIS_NO_TICKET_ if the slot never will be free. */
IRIS_FUNCTION uint64_t iris_take_slot_(const iris_device *dev, const iris_work_request_ *work)
{
    const uint64_t ticket = iris_rmw64_(IRIS_RMW_ADD_, &dev->root_control_->tickets, 1,
                                        IRIS_RELAXED, IRIS_SCOPE_DEVICE);
    if (ticket >= IRIS_FIFO_SLOTS_ && !iris_await_requests_(dev, ticket - IRIS_FIFO_SLOTS_ + 1)) {
        /* It is owed for ever, so no signal follows it. */
        iris_store64_(&dev->root_control_->to_settle, IRIS_NO_TICKET_, IRIS_RELAXED,
                      IRIS_SCOPE_DEVICE);
        return IRIS_NO_TICKET_;
    }
    iris_request_at_(dev, ticket)->work = *work;
    iris_request_at_(dev, ticket)->work.peer = work->peer | (int32_t)dev->team_bits_;
    return ticket;
}

/* Returns false if it has waited for the request in vain. */
IRIS_FUNCTION int iris_fifo_push_(const iris_device *dev, uint32_t kind, uint64_t ticket)
{
    iris_fifo_slot_ *request = iris_request_at_(dev, ticket);
    if (!(kind & (IRIS_WORK_PAIRWISE_ | IRIS_WORK_ATOMIC_)))
        iris_rmw64_(IRIS_RMW_MAX_, &dev->root_control_->to_settle, ticket + 1, IRIS_RELAXED,
                    IRIS_SCOPE_DEVICE);
    iris_store64_(&request->posted, ticket + 1, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
    iris_serve_(dev);
    return !(kind & (IRIS_WORK_GET_ | IRIS_WORK_DIRECT_)) ||
           kind & (IRIS_WORK_PAIRWISE_ | IRIS_WORK_DEFERRED_) ||
           iris_await_host_(dev, &request->done, ticket + 1);
}

/* Plainer than iris_copy_lanes_(): this is in every put, and must not cost its kernel registers. */
IRIS_FUNCTION void iris_copy_slot_(char *to, size_t to_stride, const char *from, size_t from_stride,
                                   const iris_work_request_ *work, iris_group team)
{
    const uint32_t bytes = (uint32_t)work->row_bytes, lanes = iris_group_size(team);
    IRIS_NO_UNROLL_
    for (uint32_t rows = (uint32_t)work->rows; rows && bytes; rows--) {
#if IRIS_TARGET_CPU
        (void)lanes;
        __builtin_memcpy(to, from, bytes);
#else
        const uint32_t lane = iris_afresh_(iris_group_index(team));
        const uint32_t body = ((uintptr_t)to | (uintptr_t)from) % 16 ? 0 : bytes / 16 * 16;
        IRIS_NO_UNROLL_
        for (uint32_t at = 16 * lane; at < body; at += 16 * lanes)
            *(iris_copy_vector_ *)(to + at) = *(const iris_copy_vector_ *)(from + at);
        IRIS_NO_UNROLL_
        for (uint32_t at = body + lane; at < bytes; at += lanes)
            to[at] = from[at];
#endif
        to += to_stride;
        from += from_stride;
    }
}

/* One request, by a thread or a warp. Unless it is direct, its data passes through the ring. */
IRIS_FUNCTION void iris_request_together_(const iris_device *dev, const iris_work_request_ *work,
                                          char *local, size_t local_stride, iris_group team)
{
    const int leads = iris_group_index(team) == 0;
    uint64_t ticket = leads ? iris_take_slot_(dev, work) : 0;
    iris_sync(team);
    if (team == IRIS_WARP)
        ticket = iris_from_first_lane_(ticket);
    if (ticket == IRIS_NO_TICKET_)
        return;
    char *data = dev->fifo_->data[ticket % IRIS_FIFO_SLOTS_];
    if ((work->kind & ~(uint32_t)(IRIS_WORK_PAIRWISE_ | IRIS_WORK_DEFERRED_)) == IRIS_WORK_PUT_)
        iris_copy_slot_(data, work->row_bytes, local, local_stride, work, team);
    iris_sync(team);
    if (leads)
        iris_fifo_push_(dev, work->kind, ticket);
    if (work->kind != IRIS_WORK_GET_)
        return;
    iris_sync(team);
    if (iris_load64_(&iris_request_at_(dev, ticket)->done, IRIS_RELAXED, IRIS_SCOPE_SYSTEM) ==
        ticket + 1)
        iris_copy_slot_(local, local_stride, data, work->row_bytes, work, team);
    iris_sync(team);
    if (leads)
        iris_store64_(&iris_request_at_(dev, ticket)->taken, ticket + 1, IRIS_RELEASE,
                      IRIS_SCOPE_SYSTEM);
}

/* Threads that move in lockstep take turns: one that held a slot while another waited for room
 * could wait for ever. */
IRIS_FUNCTION void iris_submit_(const iris_device *dev, const iris_work_request_ *work, char *local,
                                size_t local_stride, iris_group team)
{
    const int suspect = iris_exists_(dev, work->peer) ? work->second_peer : work->peer;
    if (!iris_exists_(dev, suspect)) {
        iris_refuse_peer_(dev, iris_site_at_("", "", 0), suspect);
        return;
    }
    IRIS_NO_UNROLL_
    for (uint64_t turns = team == IRIS_THREAD ? iris_lockstep_lanes_() : 1; turns;
         turns &= turns - 1) {
        if (team != IRIS_THREAD || iris_is_lowest_lane_of_(turns))
            iris_request_together_(dev, work, local, local_stride, team);
    }
}

/* Whether the host thread can move this memory itself. On a GPU, only the heap is known to be. */
IRIS_FUNCTION int iris_host_reaches_(const iris_device *dev, const void *local)
{
    return (IRIS_TARGET_CPU && dev->serve_) ||
           iris_offset_(dev, local) - iris_offset_(dev, dev->control_) <
               dev->heap_size_ - iris_offset_(dev, dev->control_);
}

IRIS_FUNCTION int iris_is_leader_(const iris_work_request_ *work)
{
    return work->kind == (IRIS_WORK_GET_ | IRIS_WORK_PUT_);
}

/* Without branches, nvcc keeps the addresses for mapped peers in registers that the warp shares. */
IRIS_FUNCTION int iris_is_direct_(const iris_device *dev, const iris_work_request_ *whole,
                                  const void *local)
{
    const int reached = iris_host_reaches_(dev, local);
    return (whole->row_bytes + !(whole->kind & IRIS_WORK_PAIRWISE_) > IRIS_SLOT_BYTES_) &
           !iris_is_leader_(whole) & reached;
}

/* A row that passes through the ring is cut into columns of one slot each. */
IRIS_FUNCTION uint32_t iris_last_column_(const iris_device *dev, const iris_work_request_ *whole,
                                         const void *local)
{
    const uint32_t staged =
        (uint32_t)((whole->row_bytes - (whole->row_bytes != 0)) / IRIS_SLOT_BYTES_);
    return iris_is_direct_(dev, whole, local) ? 0 : staged;
}

/* Cuts those columns of a tile into requests, which the group's warps share. It does not meet the
 * group. A signal goes with the last column. */
IRIS_FUNCTION void iris_route_columns_(const iris_device *dev, iris_work_request_ whole,
                                       char *local, size_t local_stride, uint32_t first,
                                       uint32_t end, iris_group group)
{
    const iris_group team = IRIS_TARGET_CPU || group == IRIS_THREAD ? IRIS_THREAD : IRIS_WARP;
    const uint32_t team_size = team == IRIS_WARP ? iris_warp_size() : 1;
    const uint32_t teams = group == team ? 1 : (iris_group_size(group) + team_size - 1) / team_size;
    const uint32_t index = group == team ? 0 : iris_group_index(group) / team_size;
    const int direct = iris_is_direct_(dev, &whole, local);
    const uint32_t last = iris_last_column_(dev, &whole, local);
    const size_t band = whole.rows == 1 || !whole.row_bytes || whole.row_bytes >= IRIS_SLOT_BYTES_
                            ? 1
                            : IRIS_SLOT_BYTES_ / (uint32_t)whole.row_bytes;
    /* They share the rows or the columns, whichever are more. */
    const int by_rows = whole.rows > (size_t)last + 1;
    IRIS_NO_UNROLL_
    for (size_t row = by_rows ? index * band : 0; row < whole.rows;
         row += by_rows ? teams * band : band) {
        IRIS_NO_UNROLL_
        for (uint32_t column = first + (by_rows ? 0 : index); column < end;
             column += by_rows ? 1 : teams) {
            const size_t at = (size_t)column * IRIS_SLOT_BYTES_;
            char *near = local + row * local_stride + at;
            iris_work_request_ piece = whole;
            piece.kind |= direct ? IRIS_WORK_DIRECT_ : 0;
            piece.remote += row * whole.remote_stride + at;
            piece.row_bytes = column == last ? whole.row_bytes - at : IRIS_SLOT_BYTES_;
            piece.rows = whole.rows - row < band ? whole.rows - row : band;
            piece.local +=
                iris_is_leader_(&whole) ? at : iris_offset_(dev, local + row * local_stride);
            piece.signal_op = column == last ? whole.signal_op : 0;
            iris_submit_(dev, &piece, near, local_stride, team);
        }
    }
}

IRIS_FUNCTION void iris_route_(const iris_device *dev, iris_work_request_ whole, char *local,
                               size_t local_stride, iris_group group)
{
    iris_route_columns_(dev, whole, local, local_stride, 0,
                        iris_last_column_(dev, &whole, local) + 1, group);
}

/* By the calling thread alone. `kind` may add IRIS_WORK_PAIRWISE_. */
IRIS_FUNCTION void iris_signal_remote_(const iris_device *dev, uint32_t kind,
                                       const uint64_t *signal, uint64_t value, iris_signal_op op,
                                       int peer)
{
    iris_work_request_ work = iris_work_for_(dev, kind, peer, dev->heap_, 0);
    iris_add_signal_(dev, &work, signal, value, op);
    iris_submit_(dev, &work, dev->heap_, 0, IRIS_THREAD);
}

#endif
