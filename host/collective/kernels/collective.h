/* What the host and the collective kernel share. docs/collectives.md explains the protocol. */
#pragma once

#include "../../fused/rows.h"
#include "reducers.h"

#include <iris/device/shared_state.h>

#define IRIS_COLLECTIVE_MAX_BLOCKS 128
#define IRIS_COLLECTIVE_GPU_BLOCKS 48 /* the rest of the GPU is left to compute */
#define IRIS_COLLECTIVE_GPU_THREADS 512
#define IRIS_PIECE_ALIGNMENT 256

enum iris_collective_kind {
    IRIS_KIND_REFUSED, /* the rank's arguments were bad; it takes part so that all ranks fail */
    IRIS_KIND_BARRIER,
    IRIS_KIND_BROADCAST,
    IRIS_KIND_ALL_GATHER,
    IRIS_KIND_ALL_TO_ALL,
    IRIS_KIND_GATHER,
    IRIS_KIND_SCATTER,
    IRIS_KIND_ALL_GATHER_UNEVEN,
    IRIS_KIND_ALL_TO_ALL_UNEVEN,
    IRIS_KIND_REDUCE_SCATTER_UNEVEN, /* the first of the reductions */
    IRIS_KIND_REDUCE_SCATTER,
    IRIS_KIND_ALL_REDUCE,
    IRIS_KIND_REDUCE,
    IRIS_KIND_SCAN,
    IRIS_KINDS
};
#define IRIS_KIND_IS_UNEVEN(kind) \
    ((kind) >= IRIS_KIND_ALL_GATHER_UNEVEN && (kind) <= IRIS_KIND_REDUCE_SCATTER_UNEVEN)
#define IRIS_KIND_REDUCES(kind) ((kind) >= IRIS_KIND_REDUCE_SCATTER_UNEVEN)

/* All that ranks must agree on fits one word: bytes, root, element and kind, from the top. The
 * element is a reduction's op and dtype, or else the code of a type's name. */
#define IRIS_SIGNATURE(kind, element, root, bytes) \
    ((uint64_t)(bytes) << 23 | (uint64_t)(root) << 11 | (uint64_t)(element) << 4 | (uint64_t)(kind))
#define IRIS_SIGNATURE_KIND(word) ((int)((word)&15))
#define IRIS_ELEMENT_CODES 128
#define IRIS_SIGNATURE_ELEMENT(word) ((int)((word) >> 4 & 127))
#define IRIS_SIGNATURE_ROOT(word) ((int)((word) >> 11 & 0xfff))
#define IRIS_SIGNATURE_BYTES(word) ((word) >> 23)
#define IRIS_LARGEST_PIECE (((uint64_t)1 << 40) - 1)
#define IRIS_REFUSAL IRIS_SIGNATURE(IRIS_KIND_REFUSED, 0, 0, 0)

/* Every second call uses the same envelope. As in a sense-reversing barrier, this bit flips each
 * time, so that one store says both what the call is and that it has come. */
#define IRIS_SENSE_BIT ((uint64_t)1 << 63)
#define IRIS_SENSE_OF(call) (((call) + 1) / 2 % 2 ? IRIS_SENSE_BIT : 0)

/* A mailbox starts with these words. On a CPU, a small payload takes the place of those that its
 * call has no use for, so that it shares their cache line. */
enum iris_envelope_word {
    IRIS_SIGNATURE_WORD,
    IRIS_SRC_WORD, /* of a large call: where the buffers are in the heap */
    IRIS_DST_WORD,
    IRIS_BYTES_WORD,    /* of an uneven call: the piece for the mailbox's owner, */
    IRIS_LARGEST_WORD,  /* the largest piece that the sender knows of, */
    IRIS_CHECKSUM_WORD, /* and its part of a sum that is 0 if all counts fit each other */
    IRIS_ENVELOPE_WORDS
};

/* On a GPU, a small payload lies from here on, in words that have their own flags. */
#define IRIS_WORDS_OFFSET 128

/* Staging is a ring of three regions for a call's first shot, and one of two for its second. */
#define IRIS_FIRST_REGIONS 3
#define IRIS_SECOND_REGIONS 2

typedef struct iris_offsets {
    uint64_t src, dst;
} iris_offsets;
#define IRIS_NOT_DIRECT (~IRIS_SENSE_BIT)

/* In device memory, so that a replayed graph counts on. */
typedef struct iris_collective_state {
    uint64_t calls, steps;
    uint64_t reduced_blocks; /* that are ready for the norm */
    uint32_t finished_blocks;
    uint32_t failure; /* an iris_status: a wait gave up, and the ranks are out of step for good */
} iris_collective_state;

typedef struct iris_collective_args {
    iris_device dev;
    iris_collective_state *state;
    iris_flag_ *flags; /* [block][mapped rank] */
    char *mailboxes;   /* [call % 2][sender] */
    char *staging;     /* [region][block][sender] */
    uint64_t mailbox_bytes;

    char *dst;
    const char *src;
    iris_offsets offsets;
    uint64_t signature;
    uint64_t piece_bytes;     /* what one rank gets from another; with two shots, a slice */
    uint64_t span_bytes;      /* a block's share of a piece */
    uint64_t slot_bytes;      /* of staging */
    int32_t sender, receiver; /* the only one, or -1 */
    uint32_t scatters;        /* `src` has a piece for each rank */
    uint32_t gathers;         /* `dst` has one from each */
    uint32_t small;           /* the pieces travel in the mailboxes */
    uint32_t payload_offset;  /* in a mailbox */
    uint32_t streaming;
    uint32_t flags_in_data; /* so the mailboxes are laid out for a GPU */
    uint32_t two_shots;     /* each rank completes a slice, and then collects the others */
    iris_reducer reducer;
    iris_norm norm; /* no rows: none */

    /* An uneven call has its largest piece in `piece_bytes`. These add up the pieces, by rank. */
    uint64_t checksum, most_in_mailbox;
    uint64_t sent[IRIS_MAX_MAPPED + 1], received[IRIS_MAX_MAPPED + 1];
} iris_collective_args;

#define IRIS_SECOND_SUMS 16

/* A block's shared memory. */
typedef struct iris_collective_shared {
    uint64_t call, step;
    const char *from[IRIS_MAX_MAPPED];
    char *to[IRIS_MAX_MAPPED];
    uint32_t findings[IRIS_MAX_MAPPED];
    uint32_t failure;
    float partial[IRIS_COLLECTIVE_GPU_THREADS + IRIS_SECOND_SUMS]; /* of a norm */
} iris_collective_shared;

typedef struct iris_signal_args {
    iris_device dev;
    uint64_t *signal;
    uint64_t value;
    int how; /* an iris_signal_op to signal, or an iris_cmp to wait */
    int peer;
} iris_signal_args;

#ifndef __cplusplus
/* A small call on a CPU, in the calling thread. It spares the launch, which takes as long. It gives
 * 0 if another rank's pieces turn out to be large, and the kernel then has to take over. */
int iris_run_small_collective(const iris_collective_args *args);

extern const iris_kernel iris_collective_kernel, iris_signal_kernel;
#endif
