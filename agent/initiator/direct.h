/* Asking a target to move pieces by RDMA. */
#pragma once

#include "agent/initiator/route.h"

/* For a piece that is routed. */
static inline bool iris_piece_is_direct(const iris_walk *walk, const iris_piece *piece)
{
    return walk->route.may_be_direct && piece->bytes - walk->at.offset >= IRIS_DIRECT_FROM;
}

/* Fills a reserved request with this piece and those like it that follow, and passes them. `bytes`
 * is their sum. IRIS_ERR_UNSUPPORTED says that they have to be copied after all. */
iris_status iris_fill_direct_request(iris_walk *walk, iris_piece *piece, iris_message *request,
                                     uint32_t *bytes);

#define IRIS_DIRECT_REQUEST_BYTES \
    IRIS_MESSAGE_BYTES(IRIS_MAX_PARTS, IRIS_MAX_PARTS * sizeof(uint64_t) + IRIS_MOST_KEY_BYTES)
