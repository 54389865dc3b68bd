#include "agent/initiator/direct.h"

#include <string.h>

/* A request has one key, and so one local region. */
static bool is_alike(iris_walk *walk, iris_piece *piece, const iris_piece *first)
{
    return piece && piece->is_write == first->is_write && iris_walk_route(walk, piece) == IRIS_OK &&
           piece->local_slot == first->local_slot && iris_piece_is_direct(walk, piece);
}

/* No cut leaves a rest that is too small to be direct. */
static uint32_t bytes_to_take(uint64_t left, uint32_t room)
{
    if (left <= room)
        return (uint32_t)left;
    return left - room < IRIS_DIRECT_FROM ? (uint32_t)(left - IRIS_DIRECT_FROM) : room;
}

iris_status iris_fill_direct_request(iris_walk *walk, iris_piece *piece, iris_message *request,
                                     uint32_t *bytes)
{
    const iris_peer *peer = walk->transfer->peer;
    const iris_piece *first = piece;
    uint64_t addresses[IRIS_MAX_PARTS];
    iris_bytes key;
    IRIS_TRY(
        peer->ops->lend(peer->channel, peer->agent->memory.regions.slots[piece->local_slot], &key));
    *bytes = 0;
    do {
        const uint32_t taken =
            bytes_to_take(piece->bytes - walk->at.offset, IRIS_MOST_DIRECT_BYTES - *bytes);
        addresses[request->parts] = piece->local + walk->at.offset;
        iris_parts_of(request)[request->parts++] =
            (iris_part){piece->remote + walk->at.offset, walk->route.remote_generation,
                        piece->remote_slot, taken};
        *bytes += taken;
        iris_walk_pass(walk, piece, taken);
    } while (*bytes + 2 * IRIS_DIRECT_FROM <= IRIS_MOST_DIRECT_BYTES &&
             request->parts < IRIS_MAX_PARTS &&
             is_alike(walk, piece = iris_walk_piece(walk), first));
    const size_t address_bytes = request->parts * sizeof *addresses;
    memcpy(mempcpy(iris_payload_of(request), addresses, address_bytes), key.data, key.count);
    request->payload_bytes = (uint32_t)(address_bytes + key.count);
    request->flags = IRIS_FLAG_DIRECT;
    return IRIS_OK;
}
