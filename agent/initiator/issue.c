#include "agent/initiator/issue.h"

#include "agent/initiator/direct.h"
#include "agent/transport/gate.h"
#include "lib/copy/copy.h"

#include <string.h>

/* What a piece takes of a step's budget, beside its bytes. */
#define PIECE_COST 64

/* A GPU batch with an end in host memory is slow, and nothing can call it off. */
#define HOST_BATCH_BYTES ((size_t)8 << 20)

static char *local_address(const iris_walk *walk, const iris_piece *piece)
{
    return (char *)(uintptr_t)(piece->local + walk->at.offset);
}

static char *mapped_address(const iris_walk *walk, const iris_piece *piece)
{
    return (char *)(uintptr_t)(piece->remote + walk->at.offset + walk->route.shift);
}

static bool is_streamed(const iris_transfer *transfer)
{
    return transfer->bytes >= transfer->peer->agent->streaming_from;
}

iris_message *iris_request_reserve(iris_transfer *transfer, uint8_t type, size_t bytes)
{
    iris_peer *peer = transfer->peer;
    iris_message *request = peer->requests - peer->replies < IRIS_MOST_REQUESTS
                                ? peer->channel->ops->reserve(peer->channel, bytes)
                                : NULL;
    if (request)
        *request = (iris_message){.type = type, .ticket = transfer->post.ticket};
    return request;
}

void iris_request_send(iris_transfer *transfer, iris_message *request, iris_cursor start,
                       uint32_t bytes)
{
    iris_peer *peer = transfer->peer;
    iris_post *post = &transfer->post;
    const bool is_direct = request->flags & IRIS_FLAG_DIRECT;
    peer->sent[peer->requests++ % IRIS_MOST_REQUESTS] =
        (iris_sent){post->ticket, start, bytes, request->type, is_direct};
    post->unanswered++;
    post->unanswered_writes += iris_request_writes(request->type) || is_direct;
    peer->ops->stamp(peer->channel, request, &post->fencing);
    iris_channel_send(peer->channel, request);
}

static bool takes_same_path(iris_walk *walk, iris_piece *piece)
{
    const iris_route before = walk->route, *now = &walk->route;
    return iris_walk_find_route(walk, piece) == IRIS_OK && now->path == before.path &&
           now->device == before.device && now->fell_back == before.fell_back &&
           now->by_kernel == before.by_kernel && now->local_on_gpu == before.local_on_gpu &&
           now->remote_on_gpu == before.remote_on_gpu;
}

/* The next piece if it takes the same path, with its route set; else NULL. */
static inline iris_piece *continue_run(iris_walk *walk)
{
    iris_piece *piece = iris_walk_piece(walk);
    return piece && (iris_walk_is_routed(walk, piece) || takes_same_path(walk, piece)) ? piece
                                                                                       : NULL;
}

static const iris_piece *piece_ahead(const iris_walk *walk, const iris_piece *piece)
{
    const size_t distance = iris_prefetch_distance(piece->bytes);
    return walk->at.piece + distance < walk->transfer->piece_count ? piece + distance : NULL;
}

static void touch_mapped(const iris_walk *walk)
{
    const iris_transfer *transfer = walk->transfer;
    const size_t first = walk->at.piece + IRIS_TOUCH_BURST;
    for (size_t i = first; i < iris_min(first + IRIS_TOUCH_BURST, transfer->piece_count); i++) {
        const iris_piece *piece = &transfer->pieces[i];
        iris_touch_pages(piece->local, piece->bytes);
        iris_touch_pages(piece->remote + walk->route.shift, piece->bytes);
    }
}

static void prefetch_mapped(const iris_walk *walk, const iris_piece *ahead, bool streaming)
{
    if (!ahead)
        return;
    const uintptr_t local = ahead->local, mapped = ahead->remote + walk->route.shift;
    iris_prefetch_source(ahead->is_write ? local : mapped, ahead->bytes);
    iris_prefetch_destination(ahead->is_write ? mapped : local, ahead->bytes, streaming);
}

/* A gate that is shut ends the copying, and routing the piece again then says why. */
static iris_status copy_mapped(iris_walk *walk, iris_piece *piece, iris_step *step)
{
    iris_peer *peer = walk->transfer->peer;
    const bool streaming = is_streamed(walk->transfer);
    iris_status status = IRIS_OK;
    iris_access_begin(peer->channel, peer->generations, true);
    for (; piece && step->budget; piece = continue_run(walk)) {
        const iris_guard guard = {&peer->generations[piece->remote_slot],
                                  walk->route.remote_generation,
                                  .by_kernel = walk->route.by_kernel};
        const size_t bytes = iris_min(piece->bytes - walk->at.offset, IRIS_STEP_BYTES);
        char *local = local_address(walk, piece), *mapped = mapped_address(walk, piece);
        if (walk->at.piece % IRIS_TOUCH_BURST == 0)
            touch_mapped(walk);
        prefetch_mapped(walk, piece_ahead(walk, piece), streaming);
        if (!iris_guarded_copy(piece->is_write ? mapped : local, piece->is_write ? local : mapped,
                               bytes, streaming, &guard)) {
            if (iris_guard_allows(&guard))
                status = iris_blame(walk->transfer, piece, iris_fail_missing_page());
            walk->remote_slot = 0;
            break;
        }
        iris_walk_pass(walk, piece, bytes);
        iris_step_spend(step, bytes + PIECE_COST);
    }
    iris_access_end(peer->channel);
    return status;
}

static enum iris_host_end host_end_of(const iris_route *route, bool is_write)
{
    if (route->local_on_gpu && route->remote_on_gpu)
        return IRIS_NO_HOST_END;
    return route->local_on_gpu == is_write ? IRIS_TO_HOST : IRIS_FROM_HOST;
}

static size_t pieces_left(const iris_walk *walk)
{
    return walk->transfer->piece_count - walk->at.piece;
}

static void fill_gpu_batch(iris_walk *walk, iris_gpu_batch *batch, bool involves_host)
{
    iris_copy_engine *engine = &walk->transfer->peer->engine;
    const bool is_sliced = !involves_host && pieces_left(walk) >= IRIS_PIECES_WORTH_SLICING;
    iris_slice slice = {0};
    size_t room = involves_host ? HOST_BATCH_BYTES : SIZE_MAX;
    for (iris_piece *piece; room && (piece = continue_run(walk));) {
        const size_t bytes = iris_min(piece->bytes - walk->at.offset, room);
        char *local = local_address(walk, piece), *mapped = mapped_address(walk, piece);
        char *to = piece->is_write ? mapped : local, *from = piece->is_write ? local : mapped;
        if (is_sliced && bytes <= IRIS_LARGEST_SLICED_PIECE) {
            if (slice.next == slice.end)
                iris_gpu_batch_next_slice(batch, &slice, pieces_left(walk), &engine->calls);
            if (!slice.next)
                break;
            iris_slice_add(&slice, to, from, bytes);
        } else if (!iris_gpu_batch_add(batch, to, from, bytes,
                                       host_end_of(&walk->route, piece->is_write))) {
            break;
        }
        iris_walk_pass(walk, piece, bytes);
        room -= bytes;
    }
    iris_gpu_batch_next_slice(batch, &slice, 0, &engine->calls);
}

/* Deregistrations wait for the batch from here on. Holds the tables. */
static void leave_running(iris_transfer *transfer, bool is_staging)
{
    iris_peer *peer = transfer->peer;
    peer->on_gpu = transfer;
    peer->gpu_is_staging = is_staging;
    atomic_store(&peer->gpu_epoch, atomic_load(&peer->agent->memory.generations[0]));
}

/* The access lasts as long as the batch. */
static iris_status copy_on_gpu(iris_walk *walk, iris_step *step)
{
    iris_peer *peer = walk->transfer->peer;
    iris_gpu_batch *batch;
    IRIS_TRY(iris_copy_engine_batch(&peer->engine, walk->route.device, &batch));
    iris_access_begin(peer->channel, peer->generations, false);
    walk->remote_slot = 0; /* so that the gate is looked at again */
    fill_gpu_batch(walk, batch, !walk->route.local_on_gpu || !walk->route.remote_on_gpu);
    iris_step_spend(step, IRIS_STEP_BYTES);
    leave_running(walk->transfer, false);
    iris_copy_engine_start(&peer->engine);
    return IRIS_OK;
}

static iris_status copy_with_files(iris_walk *walk, iris_piece *piece, iris_step *step)
{
    iris_transfer *transfer = walk->transfer;
    const bool is_write = piece->is_write;
    iris_file_batch *batch;
    IRIS_TRY(
        iris_copy_engine_files(&transfer->peer->engine, &transfer->peer->agent->progress, &batch));
    iris_file_batch_begin(batch, is_write, walk->route.device,
                          transfer->requests ? "request" : "block");
    for (size_t bytes = 1; bytes && piece && piece->is_write == is_write;
         piece = continue_run(walk)) {
        bytes = iris_file_batch_add(batch, (iris_file_piece){local_address(walk, piece),
                                                             piece->bytes - walk->at.offset,
                                                             (uintptr_t)mapped_address(walk, piece),
                                                             walk->route.fd, piece->index});
        iris_walk_pass(walk, piece, bytes);
    }
    iris_step_spend(step, IRIS_STEP_BYTES);
    leave_running(transfer, false);
    iris_copy_engine_start(&transfer->peer->engine);
    return IRIS_OK;
}

/* Runs the batch for a message, or drops it after a failure. IRIS_PENDING if it is left running. */
static iris_status run_staging(iris_transfer *transfer, iris_status so_far)
{
    iris_copy_engine *engine = &transfer->peer->engine;
    if (so_far != IRIS_OK || !engine->in_use) {
        iris_copy_engine_clear(engine);
        return so_far;
    }
    const iris_status status = iris_copy_engine_run(engine);
    if (status == IRIS_PENDING)
        leave_running(transfer, true);
    return status;
}

/* After IRIS_PENDING, the same message is made again once the batch has ended. */
static iris_status pack_from_gpu(iris_transfer *transfer, int device, iris_cursor start,
                                 const iris_message *message, const iris_block_copy *blocks)
{
    iris_peer *peer = transfer->peer;
    iris_sent *packed = &peer->packed;
    if (packed->ticket != message->ticket || packed->start.piece != start.piece ||
        packed->start.offset != start.offset || packed->bytes != message->payload_bytes) {
        iris_status status = iris_copy_engine_stage(&peer->engine);
        for (size_t i = 0, at = 0; status == IRIS_OK && i < message->parts; at += blocks[i++].bytes)
            status = iris_copy_engine_add(&peer->engine, device, peer->engine.staged + at,
                                          blocks[i].from, blocks[i].bytes, IRIS_TO_HOST);
        *packed = (iris_sent){message->ticket, start, message->payload_bytes};
        IRIS_TRY(run_staging(transfer, status));
    }
    memcpy(iris_payload_of(message), peer->engine.staged, message->payload_bytes);
    return IRIS_OK;
}

static iris_status pack(iris_channel *channel, bool by_kernel, const iris_message *message,
                        iris_block_copy *blocks)
{
    char *staged = iris_payload_of(message);
    for (uint32_t i = 0; i < message->parts; staged += blocks[i++].bytes)
        blocks[i].to = staged;
    const bool streaming = iris_channel_streams(channel, message, message->payload_bytes);
    return iris_guarded_copy_blocks(blocks, message->parts, true, streaming,
                                    &(iris_guard){.by_kernel = by_kernel})
               ? IRIS_OK
               : iris_fail_missing_page();
}

static iris_status send_request(iris_walk *walk, iris_piece *piece, iris_step *step)
{
    iris_transfer *transfer = walk->transfer;
    iris_peer *peer = transfer->peer;
    const bool is_write = piece->is_write;
    const int device = walk->route.device;
    const bool by_kernel = walk->route.by_kernel;
    const size_t room =
        IRIS_MESSAGE_BYTES(iris_min(transfer->piece_count, IRIS_MAX_PARTS),
                           is_write ? iris_min(transfer->bytes, IRIS_MAX_PAYLOAD) : 0);
    iris_message *message =
        iris_request_reserve(transfer, is_write ? IRIS_MESSAGE_WRITE : IRIS_MESSAGE_READ, room);
    if (!message)
        return IRIS_PENDING;
    const iris_cursor start = walk->at;
    uint32_t total = 0;
    const uint32_t first_slot = piece->local_slot;
    iris_block_copy blocks[IRIS_MAX_PARTS];
    do {
        const uint32_t bytes =
            (uint32_t)iris_min(piece->bytes - walk->at.offset, IRIS_MAX_PAYLOAD - total);
        blocks[message->parts] = (iris_block_copy){NULL, local_address(walk, piece), bytes};
        iris_parts_of(message)[message->parts++] =
            (iris_part){piece->remote + walk->at.offset, walk->route.remote_generation,
                        piece->remote_slot, bytes};
        total += bytes;
        iris_walk_pass(walk, piece, bytes);
    } while (total < IRIS_MAX_PAYLOAD && message->parts < IRIS_MAX_PARTS &&
             (piece = continue_run(walk)) && piece->is_write == is_write &&
             !iris_piece_is_direct(walk, piece));

    if (is_streamed(transfer))
        message->flags |= IRIS_FLAG_STREAMING;
    if (iris_walk_piece(walk))
        message->flags |= IRIS_FLAG_MORE;
    if (iris_walk_piece(walk) && peer->requests - peer->replies > IRIS_MOST_REQUESTS / 2)
        message->flags |= IRIS_FLAG_LAZY;
    message->payload_bytes = is_write ? total : 0;
    iris_status status = IRIS_OK;
    if (device < 0 && !by_kernel &&
        iris_may_zero_copy(peer->channel, message->parts, message->payload_bytes))
        peer->channel->ops->attach(
            peer->channel,
            (iris_zero_copy){blocks[0].from, first_slot,
                             peer->agent->memory.regions.slots[first_slot]->generation});
    else if (is_write)
        status = device < 0 ? pack(peer->channel, by_kernel, message, blocks)
                            : pack_from_gpu(transfer, device, start, message, blocks);
    if (status != IRIS_OK) {
        walk->at = start;
        return status;
    }
    iris_step_spend(step, message->payload_bytes + (size_t)message->parts * PIECE_COST);
    iris_request_send(transfer, message, start, total);
    return IRIS_OK;
}

static iris_status send_direct_request(iris_walk *walk, iris_piece *piece, iris_step *step)
{
    const iris_cursor start = walk->at;
    uint32_t bytes;
    iris_message *request = iris_request_reserve(
        walk->transfer, piece->is_write ? IRIS_MESSAGE_WRITE : IRIS_MESSAGE_READ,
        IRIS_DIRECT_REQUEST_BYTES);
    const iris_status status =
        request ? iris_fill_direct_request(walk, piece, request, &bytes) : IRIS_PENDING;
    if (status == IRIS_ERR_UNSUPPORTED) {
        walk->route.may_be_direct = false;
        return IRIS_OK;
    }
    IRIS_TRY(status);
    iris_step_spend(step, (size_t)request->parts * PIECE_COST);
    iris_request_send(walk->transfer, request, start, bytes);
    return IRIS_OK;
}

static iris_status move_pieces(iris_walk *walk, iris_step *step)
{
    iris_post *post = &walk->transfer->post;
    for (iris_piece *piece; (piece = iris_walk_piece(walk));) {
        IRIS_TRY(step->budget ? iris_walk_route(walk, piece) : IRIS_PENDING);
        post->paths |= walk->route.path;
        post->fell_back |= walk->route.fell_back;
        if (walk->route.path == IRIS_PATH_MAPPED)
            IRIS_TRY(copy_mapped(walk, piece, step));
        else if (walk->route.path == IRIS_PATH_GPU)
            IRIS_TRY(copy_on_gpu(walk, step));
        else if (walk->route.path == IRIS_PATH_FILE)
            IRIS_TRY(copy_with_files(walk, piece, step));
        else if (iris_piece_is_direct(walk, piece))
            IRIS_TRY(send_direct_request(walk, piece, step));
        else
            IRIS_TRY(send_request(walk, piece, step));
    }
    return IRIS_OK;
}

iris_status iris_transfer_issue(iris_transfer *transfer, iris_step *step)
{
    iris_walk walk = iris_walk_begin(transfer, step);
    return iris_walk_end(&walk, move_pieces(&walk, step));
}

/* A reply has the parts of its request, so no more than IRIS_MAX_PARTS. */
static iris_status unpack(iris_walk *walk, const char *data, size_t left)
{
    iris_transfer *transfer = walk->transfer;
    iris_block_copy blocks[IRIS_MAX_PARTS];
    size_t count = 0;
    iris_guard guard = {0};
    for (size_t bytes; left; left -= bytes, data += bytes) {
        iris_piece *piece = iris_walk_piece(walk);
        const iris_region *region;
        IRIS_TRY(iris_local_region(walk, piece, &region));
        guard.by_kernel |= region->is_file;
        bytes = iris_min(piece->bytes - walk->at.offset, left);
        if (region->gpu >= 0)
            IRIS_TRY(iris_copy_engine_add(&transfer->peer->engine, region->gpu,
                                          local_address(walk, piece), data, bytes, IRIS_FROM_HOST));
        else
            blocks[count++] = (iris_block_copy){local_address(walk, piece), data, bytes};
        iris_walk_pass(walk, piece, bytes);
    }
    return iris_guarded_copy_blocks(blocks, count, false, is_streamed(transfer), &guard)
               ? IRIS_OK
               : iris_fail_missing_page();
}

iris_status iris_transfer_land(iris_transfer *transfer, const iris_sent *sent, const char *data)
{
    iris_peer *peer = transfer->peer;
    peer->engine.calls = 0;
    pthread_rwlock_rdlock(&peer->agent->tables);
    const iris_status status = run_staging(
        transfer, unpack(&(iris_walk){transfer, sent->start, iris_now()}, data, sent->bytes));
    pthread_rwlock_unlock(&peer->agent->tables);
    transfer->post.gpu_calls += peer->engine.calls;
    return status == IRIS_PENDING ? IRIS_OK : status;
}
