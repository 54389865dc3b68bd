/* Making transfers: pairing local blocks with remote ones. */
#include "agent/initiator/list.h"
#include "agent/initiator/overlap.h"
#include "agent/initiator/peer_table.h"

#include <stdlib.h>

#define PREFETCH_DISTANCE 16

static iris_status keep_if(iris_status status, iris_transfer *transfer, iris_transfer **out)
{
    if (status == IRIS_OK)
        *out = transfer;
    else
        iris_transfer_free(transfer);
    return status;
}

static iris_status check_direction(iris_direction direction)
{
    if (direction == IRIS_READ || direction == IRIS_WRITE)
        return IRIS_OK;
    return iris_fail(IRIS_ERR_ARGUMENT, "the direction is %#x, not IRIS_READ or IRIS_WRITE",
                     direction);
}

/* A stride that was left out would put every block in one place. */
static iris_status check_destination(const iris_descriptor *run)
{
    if (run->count <= 1 || run->stride >= run->bytes)
        return IRIS_OK;
    return iris_fail(IRIS_ERR_ARGUMENT,
                     "the destination's blocks overlap: they have %s and a stride of %s",
                     IRIS_SIZE(run->bytes), IRIS_SIZE(run->stride));
}

static iris_status fail_pair(const iris_block *local, const iris_block *remote)
{
    if (local->bytes == remote->bytes)
        return iris_fail(IRIS_ERR_ARGUMENT, "the destination is read-only memory");
    return iris_fail(IRIS_ERR_ARGUMENT, "the local block has %s and the remote one %s",
                     IRIS_SIZE(local->bytes), IRIS_SIZE(remote->bytes));
}

/* It merges only with pieces from `first_piece` on. */
static inline iris_status add_pair(iris_transfer *transfer, const iris_block *local,
                                   const iris_block *remote, bool is_write, size_t index,
                                   size_t first_piece)
{
    const uint64_t bytes = local->bytes;
    if (bytes != remote->bytes || (is_write ? remote : local)->read_only)
        return fail_pair(local, remote);
    iris_piece *next = &transfer->pieces[transfer->piece_count];
    transfer->bytes += bytes;
    if (transfer->piece_count > first_piece && next[-1].local + next[-1].bytes == local->address &&
        next[-1].remote + next[-1].bytes == remote->address && next[-1].local_slot == local->slot &&
        next[-1].remote_slot == remote->slot) {
        next[-1].bytes += bytes;
    } else if (bytes) {
        *next = (iris_piece){local->address, remote->address, bytes,   local->slot,
                             remote->slot,   (uint32_t)index, is_write};
        transfer->has_one_remote_region &= remote->slot == transfer->pieces->remote_slot;
        transfer->piece_count++;
    }
    return IRIS_OK;
}

typedef struct selection {
    const iris_list *list;
    const size_t *indices;
} selection;

static const iris_block *block_in_runs(const iris_list *list, size_t index, iris_block *room)
{
    size_t run = 0;
    for (size_t left = list->run_count; left > 1; left -= left / 2)
        run += list->runs[run + left / 2].first_index <= index ? left / 2 : 0;
    *room = list->blocks[run];
    room->address += (index - list->runs[run].first_index) * list->runs[run].stride;
    return room;
}

static inline const iris_block *selected(selection side, size_t i, size_t count, iris_block *room)
{
    const size_t index = side.indices ? side.indices[i] : i;
    if (side.list->runs)
        return index < side.list->count ? block_in_runs(side.list, index, room) : NULL;
    if (side.indices && count - i > PREFETCH_DISTANCE &&
        side.indices[i + PREFETCH_DISTANCE] < side.list->count)
        __builtin_prefetch(&side.list->blocks[side.indices[i + PREFETCH_DISTANCE]]);
    return index < side.list->count ? &side.list->blocks[index] : NULL;
}

static iris_status fail_index(selection side, size_t i)
{
    return iris_fail(IRIS_ERR_ARGUMENT, "index %zu is beyond the %s list of %zu entries",
                     side.indices ? side.indices[i] : i, side.list->peer ? "remote" : "local",
                     side.list->count);
}

static iris_status begin_pairing(iris_direction direction, const iris_list *local,
                                 const iris_list *remote, size_t most_pairs, iris_transfer **out)
{
    IRIS_TRY(check_direction(direction));
    IRIS_TRY(iris_peer_check(remote->peer));
    IRIS_TRY(iris_transfer_allocate(remote->peer, most_pairs, out));
    (*out)->local_snapshot = local->snapshot;
    (*out)->remote_snapshot = remote->snapshot;
    return IRIS_OK;
}

static iris_status pair_lists(iris_direction direction, selection local, selection remote,
                              size_t count, iris_transfer **out)
{
    iris_transfer *transfer;
    IRIS_TRY(begin_pairing(direction, local.list, remote.list, count, &transfer));
    for (size_t i = 0; i < count; i++) {
        iris_block room[2];
        const iris_block *here = selected(local, i, count, &room[0]),
                         *there = selected(remote, i, count, &room[1]);
        const iris_status status =
            here && there ? add_pair(transfer, here, there, direction == IRIS_WRITE, i, 0)
                          : fail_index(here ? remote : local, i);
        if (status != IRIS_OK) {
            iris_error_prefix("descriptor %zu: ", i);
            return keep_if(status, transfer, out);
        }
    }
    return keep_if(iris_transfer_check_overlap(transfer), transfer, out);
}

static iris_status select_pairs(iris_direction direction, const iris_list *local,
                                const size_t *local_indices, const iris_list *remote,
                                const size_t *remote_indices, size_t count, iris_transfer **out)
{
    IRIS_NEED(local);
    IRIS_NEED(remote);
    IRIS_NEED(out);
    if (local->peer || !remote->peer)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "the first list must be local and the second a peer's, for a read too");
    if (local->agent != remote->agent)
        return iris_fail(IRIS_ERR_ARGUMENT, "the lists were prepared by different agents");
    return pair_lists(direction, (selection){local, local_indices},
                      (selection){remote, remote_indices}, count, out);
}

iris_status iris_transfer_select(iris_direction direction, const iris_list *local,
                                 const size_t *local_indices, const iris_list *remote,
                                 const size_t *remote_indices, size_t count, iris_transfer **out)
{
    return iris_agent_report(
        local ? local->agent : NULL, __func__,
        select_pairs(direction, local, local_indices, remote, remote_indices, count, out));
}

/* The bytes of one side, or UINT64_MAX if there are more. */
static uint64_t total_bytes(const iris_descriptor *descriptors, size_t count)
{
    uint64_t total = 0, bytes;
    for (size_t i = 0; i < count; i++)
        if (__builtin_mul_overflow(descriptors[i].bytes, iris_block_count(&descriptors[i]),
                                   &bytes) ||
            __builtin_add_overflow(total, bytes, &total))
            return UINT64_MAX;
    return total;
}

/* What is left of the block that one side has come to. */
typedef struct unpaired {
    const iris_list *list;
    size_t next;
    iris_block block;
} unpaired;

/* Returns false at the end of the list. */
static bool find_bytes(unpaired *side)
{
    iris_block room;
    while (!side->block.bytes && side->next < side->list->count)
        side->block = *selected((selection){side->list}, side->next++, 0, &room);
    return side->block.bytes != 0;
}

static iris_block cut_off(unpaired *side, uint64_t bytes)
{
    iris_block part = side->block;
    part.bytes = bytes;
    side->block.address += bytes;
    side->block.bytes -= bytes;
    return part;
}

/* Both lists have equally many bytes. */
static iris_status pair_bytes(iris_direction direction, const iris_list *local,
                              const iris_list *remote, iris_transfer **out)
{
    iris_transfer *transfer;
    IRIS_TRY(begin_pairing(direction, local, remote, local->count + remote->count, &transfer));
    transfer->block_count = 0;
    for (unpaired here = {local}, there = {remote}; find_bytes(&here) && find_bytes(&there);) {
        const uint64_t bytes = iris_min(here.block.bytes, there.block.bytes);
        const iris_block near = cut_off(&here, bytes), far = cut_off(&there, bytes);
        const iris_status status =
            add_pair(transfer, &near, &far, direction == IRIS_WRITE, here.next - 1, 0);
        if (status != IRIS_OK) {
            iris_error_prefix("descriptor %zu: ", here.next - 1);
            return keep_if(status, transfer, out);
        }
        transfer->block_count++;
    }
    return keep_if(iris_transfer_check_overlap(transfer), transfer, out);
}

/* Whether two sides with equally many blocks have the same size for each. */
static bool are_cut_alike(const iris_descriptor *local, const iris_descriptor *remote,
                          size_t blocks)
{
    for (uint64_t here = 0, there = 0; blocks;) {
        if (local->bytes != remote->bytes)
            return false;
        const uint64_t both =
            iris_min(iris_block_count(local) - here, iris_block_count(remote) - there);
        blocks -= both;
        here = here + both == iris_block_count(local) ? 0 : here + both;
        there = there + both == iris_block_count(remote) ? 0 : there + both;
        local += here == 0;
        remote += there == 0;
    }
    return true;
}

typedef struct whole_side {
    const iris_descriptor *descriptors;
    size_t count;
    const iris_list *list;
} whole_side;

static iris_status pair_whole(iris_direction direction, whole_side local, whole_side remote,
                              iris_transfer **out)
{
    const size_t blocks = local.list->count;
    const bool has_as_many = blocks == remote.list->count;
    if (!has_as_many || !are_cut_alike(local.descriptors, remote.descriptors, blocks)) {
        const uint64_t here = total_bytes(local.descriptors, local.count),
                       there = total_bytes(remote.descriptors, remote.count);
        if (here == there && here != UINT64_MAX)
            return pair_bytes(direction, local.list, remote.list, out);
        if (!has_as_many)
            return iris_fail(
                IRIS_ERR_ARGUMENT,
                "there are %zu local blocks and %zu remote ones, with %s and %s in all", blocks,
                remote.list->count, IRIS_SIZE(here), IRIS_SIZE(there));
    }
    /* If the sizes differ, this names the first pair that does. */
    return pair_lists(direction, (selection){local.list}, (selection){remote.list}, blocks, out);
}

static iris_status create(iris_agent *agent, const char *name, iris_direction direction,
                          const iris_descriptor *local, size_t local_count,
                          const iris_descriptor *remote, size_t remote_count, iris_transfer **out)
{
    iris_peer *peer;
    iris_list *here = NULL, *there = NULL;
    IRIS_NEED(out);
    IRIS_TRY(iris_peer_find(agent, name, &peer));
    iris_status status = iris_list_create(agent, peer, remote, remote_count, &there);
    if (status == IRIS_OK)
        status = iris_list_create(agent, NULL, local, local_count, &here);
    const bool writes = direction == IRIS_WRITE;
    for (size_t i = 0; status == IRIS_OK && i < (writes ? remote_count : local_count); i++)
        if ((status = check_destination(writes ? &remote[i] : &local[i])) != IRIS_OK)
            iris_error_prefix("descriptor %zu: ", i);
    if (status == IRIS_OK)
        status = pair_whole(direction, (whole_side){local, local_count, here},
                            (whole_side){remote, remote_count, there}, out);
    iris_list_destroy(there);
    iris_list_destroy(here);
    iris_peer_unref(peer);
    return status;
}

iris_status iris_transfer_create(iris_agent *agent, const char *peer, iris_direction direction,
                                 const iris_descriptor *local, size_t local_count,
                                 const iris_descriptor *remote, size_t remote_count,
                                 iris_transfer **out)
{
    return iris_agent_report(
        agent, __func__,
        create(agent, peer, direction, local, local_count, remote, remote_count, out));
}

static iris_status resolve(const iris_regions *table, const char *side,
                           const iris_descriptor *descriptor, uint64_t block, iris_block *out)
{
    iris_region *region = NULL;
    const iris_status status =
        iris_regions_resolve(table, descriptor, block, &out->address, &region);
    if (status != IRIS_OK)
        iris_error_prefix("%s descriptor: ", side);
    out->bytes = descriptor->bytes;
    out->slot = region ? region->slot : 0;
    out->read_only = region && region->read_only;
    return status;
}

/* Holds the tables. */
static iris_status add_request(iris_transfer *batch, const iris_request *request, size_t index)
{
    const size_t first_piece = batch->piece_count;
    const uint64_t blocks = iris_block_count(&request->local);
    IRIS_TRY(check_direction(request->direction));
    IRIS_TRY(iris_check_run(&request->local));
    IRIS_TRY(iris_check_run(&request->remote));
    IRIS_TRY(
        check_destination(request->direction == IRIS_WRITE ? &request->remote : &request->local));
    if (blocks != iris_block_count(&request->remote))
        return iris_fail(IRIS_ERR_ARGUMENT, "its runs differ in length");
    for (uint64_t block = 0; block < blocks; block++) {
        iris_block local, remote;
        IRIS_TRY(
            resolve(&batch->peer->agent->memory.regions, "local", &request->local, block, &local));
        IRIS_TRY(resolve(batch->peer->regions, "remote", &request->remote, block, &remote));
        IRIS_TRY(
            add_pair(batch, &local, &remote, request->direction == IRIS_WRITE, index, first_piece));
    }
    return IRIS_OK;
}

static iris_status add_requests(iris_transfer *batch, const iris_request *requests, size_t count)
{
    iris_agent *agent = batch->peer->agent;
    if (!(batch->requests = calloc(count + 1, sizeof *batch->requests)))
        return iris_fail_no_memory();
    batch->request_count = count;
    const iris_first_error before = iris_error_save();
    pthread_rwlock_rdlock(&agent->tables);
    batch->local_snapshot = agent->memory.regions.snapshot;
    batch->remote_snapshot = batch->peer->regions->snapshot;
    for (size_t i = 0; i < count; i++) {
        const size_t pieces = batch->piece_count;
        const uint64_t bytes = batch->bytes;
        const iris_status status = add_request(batch, &requests[i], i);
        if (status == IRIS_OK)
            continue;
        iris_error_prefix("request %zu: ", i);
        iris_status_save(&batch->requests[i], status);
        batch->refused_count++;
        batch->piece_count = pieces;
        batch->bytes = bytes;
    }
    pthread_rwlock_unlock(&agent->tables);
    IRIS_TRY(iris_transfer_check_overlap(batch));
    iris_error_restore(&before);
    return iris_peer_check(batch->peer);
}

static iris_status create_batch(iris_agent *agent, const char *name, const iris_request *requests,
                                size_t count, iris_transfer **out)
{
    iris_peer *peer;
    iris_transfer *batch;
    size_t blocks = 0;
    IRIS_NEED(out);
    if (count)
        IRIS_NEED(requests);
    for (size_t i = 0; i < count && blocks <= IRIS_MOST_BLOCKS; i++) {
        const uint64_t run = iris_block_count(&requests[i].local);
        blocks += run <= IRIS_MOST_BLOCKS ? run : IRIS_MOST_BLOCKS + 1;
    }
    IRIS_TRY(iris_peer_find(agent, name, &peer));
    const iris_status status = iris_transfer_allocate(peer, blocks, &batch);
    iris_peer_unref(peer);
    IRIS_TRY(status);
    return keep_if(add_requests(batch, requests, count), batch, out);
}

iris_status iris_transfer_create_batch(iris_agent *agent, const char *peer,
                                       const iris_request *requests, size_t count,
                                       iris_transfer **out)
{
    return iris_agent_report(agent, __func__, create_batch(agent, peer, requests, count, out));
}
