/* What the host shares with the kernels of a context that has several domains. docs/network.md
 * explains the protocol. */
#pragma once

#include "collective.h"

#define IRIS_HIERARCHICAL_MAX_BLOCKS 8
#define IRIS_UNIT_ALIGNMENT 16 /* of a share of a piece, in staging */

/* Two ranks whose calls differ, unless the signatures are equal. */
typedef struct iris_dispute {
    uint64_t signatures[2];
    int32_t ranks[2];
} iris_dispute;

/* How a call's opening ended. A domain's leader writes it to each member. */
typedef struct iris_outcome {
    uint64_t call;
    iris_dispute dispute;
    uint32_t failure; /* an iris_status, if `quitter` gave up waiting for `missing` */
    int32_t quitter, missing;
} iris_outcome;

/* What one other domain writes here. */
typedef struct iris_domain_flags {
    uint64_t signatures[2]; /* by the call's parity */
    iris_dispute disputes[2];
    uint64_t steps[IRIS_HIERARCHICAL_MAX_BLOCKS];
} iris_domain_flags;

/* What a member tells its leader. */
typedef struct iris_envelope {
    uint64_t signature, call;
} iris_envelope;

typedef struct iris_hierarchical_state {
    iris_envelope envelopes[IRIS_MAX_MAPPED]; /* on the leader, by member */
    iris_outcome outcome;
    iris_dispute own_dispute; /* the source of a put */
    uint64_t checksum;        /* of an uneven call; 0 after it if its messages may go ahead */
} iris_hierarchical_state;

/* A gateway's staging has four regions. */
enum iris_region {
    IRIS_REGION_IN, /* two, used in turn */
    IRIS_REGION_OUT = 2,
    IRIS_REGION_SLICES,
    IRIS_REGIONS
};

typedef struct iris_hierarchical_args {
    /* `staging` is [block][region]; a region has `slot_bytes`. A gateway takes `span_bytes` of
     * every piece in a step. If the call is `small`, its one step is part of the opening. */
    iris_collective_args call;
    iris_hierarchical_state *state;
    iris_domain_flags *domains;
    const int32_t *order, *first; /* as in iris_layout */
    uint64_t steps;
    uint64_t keep_begin, keep_end; /* what `dst` gets of a reduction's result */
    /* The kind whose path the data takes. A reduction that needs every input at once, as a scan
     * does, takes that of an all-gather or an all-to-all. */
    int32_t route;
    iris_reducer later_reducer; /* for all but the first level */
    int32_t domain_count, domain, index, root_domain;
    uint32_t gateways;    /* on each domain; they are its first members */
    uint32_t slice_bytes; /* 0, or the call takes two shots: a domain looks after one slice */
    uint32_t sends_from_staging; /* some puts are too large to be copied into the FIFO */
} iris_hierarchical_args;

/* A block's shared memory. A pointer for each input of a reduction follows. */
typedef struct iris_hierarchical_shared {
    iris_collective_shared call;
    iris_outcome outcome;
} iris_hierarchical_shared;

typedef struct iris_work_args {
    iris_device dev;
    iris_work_request_ work;
} iris_work_args;

#ifndef __cplusplus
extern const iris_kernel iris_hierarchical_kernel, iris_work_kernel;
#endif
