/* The library's memory for one context, in front of the heap: iris_control_, the state of its
 * collectives and messages, and their buffers. It lies at the same offset on all ranks. */
#pragma once

#include "heap/layout.h"
#include "lib/backend.h"

/* Offsets are from `start`. All in front of `buffers` has to begin as zeros. */
typedef struct iris_workspace {
    char *start;
    uint64_t state, flags, mailboxes;
    uint64_t tables, hierarchical_state, domain_flags; /* with several domains */
    uint64_t message_state, peer_counts, rings;
    uint64_t buffers, open_messages, unclaimed, replies, message_buffers;
    uint64_t small_staging, staging, end;
    uint64_t mailbox_bytes, small_region, staging_bytes;
    uint32_t most_blocks;
    uint32_t message_capacity, cells, inline_bytes, eager_bytes, chunk_bytes, chunks;
} iris_workspace;

/* Each degree halves the buffers, down to what the ranks need at least. */
#define IRIS_SMALLEST_WORKSPACE 12

/* `blocks` is what every rank can run at once. */
iris_workspace iris_plan_workspace(const iris_layout *layout, bool on_cpu, uint32_t blocks,
                                   int degree);
