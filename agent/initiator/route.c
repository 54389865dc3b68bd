#include "agent/initiator/route.h"

iris_status iris_blame(const iris_transfer *transfer, const iris_piece *piece, iris_status status)
{
    iris_error_prefix("%s %u: ", transfer->requests ? "request" : "block", piece->index);
    return status;
}

/* If the region that a piece was prepared in is gone, another from that time may still hold it. */
static iris_region *bind(const iris_regions *table, const iris_region_filter *filter,
                         uint32_t *slot, uint64_t address, uint64_t bytes, bool is_written)
{
    iris_region *region = iris_regions_at(table, *slot);
    if (!region || !iris_region_counts(region, filter) ||
        !iris_region_holds(region, address, bytes))
        region = iris_regions_cover(table, address, bytes, filter);
    if (!region || (is_written && region->read_only))
        return NULL;
    *slot = region->slot;
    return region;
}

iris_status iris_local_region(const iris_walk *walk, iris_piece *piece, const iris_region **out)
{
    const iris_transfer *transfer = walk->transfer;
    iris_region *region = bind(&transfer->peer->agent->memory.regions,
                               &(iris_region_filter){transfer->local_snapshot}, &piece->local_slot,
                               piece->local, piece->bytes, !piece->is_write);
    const iris_status status =
        region ? iris_region_check_mapped(region, walk->since)
               : iris_fail(IRIS_ERR_NOT_FOUND, "its local memory has been deregistered");
    *out = region;
    return status == IRIS_OK ? IRIS_OK : iris_blame(transfer, piece, status);
}

/* Fills in the shift and the path, which stays the transport's own unless the memory is mapped. */
static iris_status choose_path(iris_peer *peer, const iris_region *remote, iris_route *route)
{
    if (remote->kind == IRIS_MEMORY_FILE) {
        route->path = IRIS_PATH_FILE;
        route->shift = remote->file_offset - remote->span.start;
        route->fd = remote->fd;
        return IRIS_OK;
    }
    if (!peer->ops->take_fd)
        return IRIS_OK;
    /* A GPU's runtime would touch a file's pages itself. */
    if ((route->by_kernel && route->remote_on_gpu) || (remote->is_file && route->local_on_gpu))
        return IRIS_OK;
    const int mapper = !route->remote_on_gpu ? -1
                       : route->local_on_gpu ? route->device
                                             : iris_gpus_home(&peer->agent->gpus);
    if (route->remote_on_gpu || !peer->channel->in_process) {
        if (!remote->backing)
            return IRIS_OK;
        const iris_status status = iris_imports_find(peer, remote, mapper, &route->shift);
        route->fell_back = status == IRIS_ERR_UNSUPPORTED;
        if (status != IRIS_OK)
            return route->fell_back ? IRIS_OK : status;
    }
    route->device = route->remote_on_gpu ? mapper : route->device;
    route->by_kernel |= remote->is_file;
    route->path = route->device < 0 ? IRIS_PATH_MAPPED : IRIS_PATH_GPU;
    return IRIS_OK;
}

iris_status iris_walk_find_route(iris_walk *walk, iris_piece *piece)
{
    const iris_transfer *transfer = walk->transfer;
    iris_peer *peer = transfer->peer;
    const iris_region *local;
    walk->local_slot = walk->remote_slot = 0;
    IRIS_TRY(iris_local_region(walk, piece, &local));
    iris_region *remote =
        bind(peer->regions, &(iris_region_filter){transfer->remote_snapshot, peer->generations},
             &piece->remote_slot, piece->remote, piece->bytes, piece->is_write);
    if (!remote)
        return iris_blame(transfer, piece,
                          iris_fail(IRIS_ERR_NOT_FOUND,
                                    "'%s' has deregistered its memory; add its new metadata and "
                                    "prepare anew",
                                    peer->id.name));
    const bool is_file = remote->kind == IRIS_MEMORY_FILE;
    if (!is_file && peer->channel->in_process &&
        iris_region_check_mapped(remote, walk->since) != IRIS_OK)
        return iris_blame(transfer, piece, IRIS_ERR_NOT_FOUND);
    walk->route =
        (iris_route){.path = peer->ops->path,
                     .device = local->gpu,
                     .local_on_gpu = local->gpu >= 0,
                     .remote_on_gpu = remote->gpu >= 0,
                     .by_kernel = local->is_file,
                     .may_be_direct = peer->channel->is_direct && iris_may_be_direct(local) &&
                                      iris_may_be_direct(remote),
                     .remote_generation = remote->generation};
    IRIS_TRY(choose_path(peer, remote, &walk->route));
    walk->local_slot = piece->local_slot;
    walk->remote_slot = piece->remote_slot;
    return IRIS_OK;
}

iris_walk iris_walk_begin(iris_transfer *transfer, const iris_step *step)
{
    const double posted_at = transfer->post.posted_at;
    transfer->peer->engine.calls = 0;
    pthread_rwlock_rdlock(&transfer->peer->agent->tables);
    return (iris_walk){transfer, transfer->post.at, posted_at > step->now ? posted_at : step->now};
}

iris_status iris_walk_end(const iris_walk *walk, iris_status status)
{
    iris_transfer *transfer = walk->transfer;
    pthread_rwlock_unlock(&transfer->peer->agent->tables);
    transfer->post.at = walk->at;
    transfer->post.gpu_calls += transfer->peer->engine.calls;
    return status;
}
