/* Bulk copies by a thread, a warp or a block, at any length and alignment.
 *
 * `remote` points into this rank's heap and stands for the peer's copy. `local` is any memory that
 * the kernel can reach. The two ranges must not overlap. A copy is fastest when they are aligned
 * alike, to 16 bytes.
 *
 * The group meets before and after the copy. So the copy sees what the group wrote, and on return
 * every thread may read what arrived, reuse `local`, or publish a put with iris_signal().
 *
 * They reach every rank. A put to one that is not mapped has arrived on return, so it costs a round
 * trip. If it fails, later signals are held back, and the host's next call says why.
 *
 * A get and iris_copy() give an iris_status: IRIS_ERR_ARGUMENT if the call is refused, and
 * IRIS_ERR_PEER if it has failed, or another transfer of the context has meanwhile. `local` may
 * then hold zeros. */
#ifndef IRIS_DEVICE_COPY_H
#define IRIS_DEVICE_COPY_H

#include <iris/device/proxy.h>

#define iris_put(dev, remote, local, bytes, peer, group)                                     \
    (iris_put_(IRIS_VIEW_(dev), IRIS_SITE_("iris_put"), remote, 0, local, 0, bytes, 1, peer, \
               group, 0))

#define iris_get(dev, local, remote, bytes, peer, group)                                           \
    iris_get_(IRIS_VIEW_(dev), IRIS_SITE_("iris_get"), local, 0, remote, 0, bytes, 1, peer, group, \
              0)

/* The same, but with a rank that is not mapped they may return at once. Leave `local` alone until a
 * thread of the group has called iris_quiet(), which also says whether they succeeded. Signals,
 * barriers and atomics that release follow them too, but the end of a kernel does not. On a GPU, a
 * get is deferred only if `local` is in the heap. */
#define iris_put_nbi(dev, remote, local, bytes, peer, group)                                     \
    (iris_put_(IRIS_VIEW_(dev), IRIS_SITE_("iris_put_nbi"), remote, 0, local, 0, bytes, 1, peer, \
               group, 1))

#define iris_get_nbi(dev, local, remote, bytes, peer, group)                                     \
    ((void)iris_get_(IRIS_VIEW_(dev), IRIS_SITE_("iris_get_nbi"), local, 0, remote, 0, bytes, 1, \
                     peer, group, 1))

/* A tile: `rows` rows of `row_bytes`. Strides are in bytes, from one row's start to the next. */
#define iris_put_2d(dev, remote, remote_stride, local, local_stride, row_bytes, rows, peer, group) \
    (iris_put_(IRIS_VIEW_(dev), IRIS_SITE_("iris_put_2d"), remote, remote_stride, local,           \
               local_stride, row_bytes, rows, peer, group, 0))

#define iris_get_2d(dev, local, local_stride, remote, remote_stride, row_bytes, rows, peer, group) \
    iris_get_(IRIS_VIEW_(dev), IRIS_SITE_("iris_get_2d"), local, local_stride, remote,             \
              remote_stride, row_bytes, rows, peer, group, 0)

/* From one peer's heap to another's. */
#define iris_copy(dev, to, to_peer, from, from_peer, bytes, group) \
    iris_copy_(IRIS_VIEW_(dev), IRIS_SITE_("iris_copy"), to, to_peer, from, from_peer, bytes, group)

IRIS_FUNCTION int iris_admit_group_(const iris_device *dev, iris_site_ site, iris_group group)
{
    return iris_admit_constant_(dev, site, IRIS_FAULT_GROUP_, (int)group, IRIS_THREAD, IRIS_BLOCK);
}

/* Too large for any heap, if it overflows. */
IRIS_FUNCTION size_t iris_extent_(size_t stride, size_t row_bytes, size_t rows)
{
    return stride && rows - 1 > (SIZE_MAX - row_bytes) / stride ? SIZE_MAX
                                                                : (rows - 1) * stride + row_bytes;
}

/* An empty tile may lie anywhere. */
IRIS_FUNCTION int iris_admit_tile_(const iris_device *dev, iris_site_ site, const void *ptr,
                                   size_t stride, size_t row_bytes, size_t rows, int peer)
{
    return !rows || !row_bytes ||
           iris_admit_anywhere_(dev, site, ptr, iris_extent_(stride, row_bytes, rows), 1, peer);
}

/* Of local memory, only the heap's bounds are known. */
IRIS_FUNCTION int iris_admit_local_(const iris_device *dev, iris_site_ site, const void *ptr,
                                    size_t stride, size_t row_bytes, size_t rows)
{
    return !rows || !row_bytes || iris_offset_(dev, ptr) >= dev->heap_size_ ||
           iris_admit_range_(dev, site, ptr, iris_extent_(stride, row_bytes, rows), 1);
}

IRIS_FUNCTION void iris_move_(void *to, size_t to_stride, const void *from, size_t from_stride,
                              size_t row_bytes, size_t rows, iris_group group)
{
    const uint32_t lane = iris_group_index(group), lanes = iris_group_size(group);
    iris_sync(group);
    if (rows == 1)
        iris_copy_lanes_((char *)to, (const char *)from, row_bytes, lane, lanes);
    else
        iris_copy_rows_((char *)to, to_stride, (const char *)from, from_stride, row_bytes, rows,
                        lane, lanes);
    iris_sync(group);
}

/* After the group has made its requests and met. */
IRIS_FUNCTION void iris_await_puts_(const iris_device *dev, iris_group group)
{
    if (iris_group_index(group) == 0)
        (void)iris_fifo_sync_(dev);
    iris_sync(group);
}

IRIS_FUNCTION void iris_move_remote_(const iris_device *dev, iris_work_request_ work,
                                     const void *local, size_t local_stride, iris_group group)
{
    iris_sync(group);
    if (work.row_bytes)
        iris_route_(dev, work, (char *)local, local_stride, group);
    iris_sync(group);
}

/* The same, until it is complete. Its requests have tickets from `first` on. */
IRIS_FUNCTION iris_status iris_complete_remote_(const iris_device *dev, iris_work_request_ work,
                                                const void *local, size_t local_stride,
                                                iris_group group)
{
    const uint64_t first =
        iris_load64_(&dev->root_control_->tickets, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
    iris_move_remote_(dev, work, local, local_stride, group);
    if (!iris_exists_(dev, work.peer) || !iris_exists_(dev, work.second_peer))
        return IRIS_ERR_ARGUMENT;
    if (work.kind == IRIS_WORK_PUT_)
        iris_await_puts_(dev, group);
    return !(work.kind & IRIS_WORK_DEFERRED_) &&
                   (iris_load64_(&dev->status_page_->failed_ticket, IRIS_RELAXED,
                                 IRIS_SCOPE_SYSTEM) > first ||
                    iris_load32_(&dev->root_status_page_->proxy_is_stuck, IRIS_RELAXED,
                                 IRIS_SCOPE_SYSTEM))
               ? IRIS_ERR_PEER
               : IRIS_OK;
}

IRIS_FUNCTION iris_work_request_ iris_tile_work_(const iris_device *dev, uint32_t kind, int peer,
                                                 const void *remote, size_t stride,
                                                 size_t row_bytes, size_t rows)
{
    iris_work_request_ work = iris_work_for_(dev, kind, peer, remote, row_bytes);
    work.remote_stride = stride;
    work.rows = rows;
    return work;
}

IRIS_FUNCTION void iris_put_(const iris_device *dev, iris_site_ site, void *remote,
                             size_t remote_stride, const void *local, size_t local_stride,
                             size_t row_bytes, size_t rows, int peer, iris_group group, int defers)
{
    if (!iris_admit_group_(dev, site, group) ||
        !iris_admit_tile_(dev, site, remote, remote_stride, row_bytes, rows, peer) ||
        !iris_admit_local_(dev, site, local, local_stride, row_bytes, rows))
        return;
    const uint32_t kind = IRIS_WORK_PUT_ | (defers ? (uint32_t)IRIS_WORK_DEFERRED_ : 0U);
    if (!iris_is_remote_(dev, peer)) {
        iris_move_(iris_translate_(dev, remote, peer), remote_stride, local, local_stride,
                   row_bytes, rows, group);
        return;
    }
    iris_move_remote_(dev, iris_tile_work_(dev, kind, peer, remote, remote_stride, row_bytes, rows),
                      local, local_stride, group);
    if (!defers)
        iris_await_puts_(dev, group);
}

IRIS_FUNCTION iris_status iris_get_(const iris_device *dev, iris_site_ site, void *local,
                                    size_t local_stride, const void *remote, size_t remote_stride,
                                    size_t row_bytes, size_t rows, int peer, iris_group group,
                                    int defers)
{
    if (!iris_admit_group_(dev, site, group) ||
        !iris_admit_tile_(dev, site, remote, remote_stride, row_bytes, rows, peer) ||
        !iris_admit_local_(dev, site, local, local_stride, row_bytes, rows))
        return IRIS_ERR_ARGUMENT;
    if (!iris_is_remote_(dev, peer)) {
        iris_move_(local, local_stride, iris_translate_(dev, remote, peer), remote_stride,
                   row_bytes, rows, group);
        return IRIS_OK;
    }
    /* No thread stays to copy a deferred get out of its slot. */
    const uint32_t kind = defers && iris_host_reaches_(dev, local)
                              ? IRIS_WORK_GET_ | IRIS_WORK_DIRECT_ | IRIS_WORK_DEFERRED_
                              : IRIS_WORK_GET_;
    return iris_complete_remote_(
        dev, iris_tile_work_(dev, kind, peer, remote, remote_stride, row_bytes, rows), local,
        local_stride, group);
}

IRIS_FUNCTION iris_status iris_copy_(const iris_device *dev, iris_site_ site, void *to, int to_peer,
                                     const void *from, int from_peer, size_t bytes,
                                     iris_group group)
{
    if (!iris_admit_tile_(dev, site, from, 0, bytes, 1, from_peer) ||
        !iris_admit_group_(dev, site, group) ||
        !iris_admit_tile_(dev, site, to, 0, bytes, 1, to_peer))
        return IRIS_ERR_ARGUMENT;
    void *target = iris_translate_(dev, to, to_peer);
    const void *source = iris_translate_(dev, from, from_peer);
    const int puts = iris_is_remote_(dev, to_peer), gets = iris_is_remote_(dev, from_peer);
    if (!puts && !gets) {
        iris_move_(target, 0, source, 0, bytes, 1, group);
        return IRIS_OK;
    }
    iris_work_request_ work = iris_work_for_(
        dev, (puts ? (uint32_t)IRIS_WORK_PUT_ : 0U) | (gets ? (uint32_t)IRIS_WORK_GET_ : 0U),
        gets ? from_peer : to_peer, gets ? from : to, bytes);
    work.second_peer = to_peer;
    work.local = puts && gets ? iris_offset_(dev, to) : 0;
    return iris_complete_remote_(dev, work, gets ? target : source, 0, group);
}

#endif
