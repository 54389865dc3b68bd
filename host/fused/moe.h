/* What the host and the kernels for a mixture of experts share. docs/fused.md has the protocol. */
#pragma once

#include "rows.h"

#include <iris/device/shared_state.h>

#define IRIS_MOE_BLOCKS 48
#define IRIS_MOE_THREADS 512
#define IRIS_MOE_TOP_K 32

enum iris_moe_direction {
    IRIS_DISPATCH,
    IRIS_COMBINE,
    IRIS_DIRECTIONS
};

/* What a launch does, in this order. */
enum iris_moe_phase {
    IRIS_SENDS_WEIGHTS = 1,
    IRIS_SENDS = 2,
    IRIS_RECEIVES = 4
};

/* Why a call fails on all ranks. Of several, they name the last. */
enum iris_moe_verdict {
    IRIS_MOE_SOUND,
    IRIS_MOE_OTHER_FORM, /* one rank sends FP8 and another does not */
    IRIS_MOE_OTHER_HANDLE,
    IRIS_MOE_BAD_HANDLE,
    IRIS_MOE_BAD_ID,
    IRIS_MOE_REFUSED /* on the host */
};

/* In device memory, so that a replayed graph counts on. */
typedef struct iris_moe_state {
    uint64_t calls[IRIS_DIRECTIONS]; /* that have been received */
    uint32_t finished_blocks;
    uint32_t failure; /* an iris_status: a wait gave up, and the ranks are out of step for good */
    uint32_t bad_entries[IRIS_MOE_BLOCKS]; /* the first id of no expert that each block has found */
} iris_moe_state;

/* The start of what one rank writes at another. Calls use two such mailboxes in turn. A flag has
 * the call's number above a note. */
typedef struct iris_moe_mailbox {
    uint64_t arrived[IRIS_DIRECTIONS][IRIS_MOE_BLOCKS];
    uint64_t weights_flag;
    /* A dispatch's routing, from here on. */
    int64_t bad_id;
    uint32_t verdict, bad_token, tokens, as_fp8;
    /* Then uint32_t counts[most_experts]: the sender's rows for each of the receiver's experts, and
     * int32_t routes[tokens][top_k]: the expert times the capacity, plus the place among those. */
} iris_moe_mailbox;

/* A handle. Behind it come, as int32_t:
 * - tokens[ranks];
 * - owners[max_tokens][top_k]: twice the rank of each own token's expert, plus one for the first
 *   of a token's that is there;
 * - rows[ranks][max_tokens][top_k]: the row of each that came here. -1 is none in both. */
typedef struct iris_moe_handle {
    uint32_t identity; /* of its iris_moe, or 0 if the dispatch failed */
    uint32_t serial;
} iris_moe_handle;

typedef struct iris_moe_plan {
    iris_device dev;
    iris_moe_state *state;
    char *inboxes, *outboxes;   /* [call % 2][rank]; the second, without tokens, for other hosts */
    char *staged;               /* [call % 2][token]: for other hosts, or as FP8 */
    uint32_t *bitmaps, *before; /* [expert][word]: which own tokens go there, and how many so far */
    int32_t *owners;            /* as in a handle, from a send to its receive */
    float *weights;             /* [rank][token][top_k]: of the rows that are here */
    uint64_t inbox_bytes, outbox_bytes;
    uint64_t weights_at, returned_at, tokens_at; /* in a mailbox */
    uint32_t num_experts, most_experts, top_k, hidden, max_tokens;
    uint32_t row_bytes, row_stride;
    uint32_t identity;
    iris_dtype dtype;
} iris_moe_plan;

typedef struct iris_moe_args {
    iris_moe_plan plan;
    uint32_t phases, is_refused, as_fp8, tokens, streaming;
    const char *src; /* tokens, or the experts' rows */
    char *dst;       /* and the reverse */
    const int64_t *ids;
    const float *weights;
    float *scales;
    int32_t *counts;
    iris_moe_handle *handle;
} iris_moe_args;

/* A block's shared memory. */
typedef struct iris_moe_shared {
    uint64_t call;
    uint32_t failure;
    uint32_t notes[IRIS_MOE_THREADS];
    const char *from[IRIS_MOE_THREADS / 32][IRIS_MOE_TOP_K]; /* by warp */
    float weights[IRIS_MOE_THREADS / 32][IRIS_MOE_TOP_K];
} iris_moe_shared;

#ifndef __cplusplus
extern const iris_kernel iris_dispatch_kernel, iris_combine_kernel;
#endif
