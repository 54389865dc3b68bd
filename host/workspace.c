#include "host/workspace.h"

#include "host/collective/kernels/hierarchical.h"
#include "host/message/protocol.h"

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define MOST_FOR_MAILBOXES (MIB * 11 / 8)

static uint64_t shrunk(uint64_t full, int degree, uint64_t least)
{
    const uint64_t size = degree > 0 ? full >> degree : full;
    return size > least ? size : least;
}

static uint64_t take(iris_workspace *plan, uint64_t bytes)
{
    const uint64_t at = plan->end;
    plan->end = iris_round_up(at + bytes, IRIS_PIECE_ALIGNMENT);
    return at;
}

/* Beyond the mailbox's size, copying twice costs more than a second round of flags. */
static void plan_for_one_domain(iris_workspace *plan, uint64_t ranks, bool on_cpu, int degree)
{
    const uint64_t payload =
        on_cpu ? shrunk(2 * KIB, degree - 4, 128) : shrunk(32 * KIB, degree - 3, 128);
    plan->mailbox_bytes =
        iris_min(IRIS_WORDS_OFFSET + payload, MOST_FOR_MAILBOXES / (2 * ranks) / 128 * 128);
    plan->mailboxes = take(plan, 2 * ranks * plan->mailbox_bytes);
    const uint64_t least =
        (IRIS_FIRST_REGIONS + IRIS_SECOND_REGIONS) * ranks *
        (plan->most_blocks * (uint64_t)IRIS_PIECE_ALIGNMENT + (on_cpu ? 0 : payload / 2));
    plan->staging_bytes = shrunk(on_cpu ? 2 * MIB : 16 * MIB, degree, least);
}

static void plan_for_several(iris_workspace *plan, const iris_layout *layout, bool on_cpu,
                             int degree)
{
    const uint64_t ranks = (uint64_t)layout->ranks, domains = (uint64_t)layout->domains;
    plan->tables = take(plan, sizeof(int32_t) * (ranks + domains + 1));
    plan->hierarchical_state = take(plan, sizeof(iris_hierarchical_state));
    plan->domain_flags = take(plan, sizeof(iris_domain_flags) * domains);
    plan->small_region = shrunk(64 * KIB, degree - 2, IRIS_PIECE_ALIGNMENT);
    /* An all-to-all has the most shares in a region. */
    plan->staging_bytes =
        shrunk(on_cpu ? 4 * MIB : 32 * MIB, degree,
               IRIS_REGIONS * IRIS_UNIT_ALIGNMENT * (uint64_t)layout->largest * ranks);
}

/* The rings are the last of what has to begin as zeros. */
static void plan_messages(iris_workspace *plan, uint64_t ranks, bool on_cpu, int degree)
{
    plan->message_capacity = (uint32_t)shrunk(1024, degree - 1, 2 * IRIS_BATCH_POSTS);
    plan->cells = (uint32_t)shrunk(64, degree - 1, 2);
    while (plan->cells > 2 && ranks * plan->cells > 2048)
        plan->cells /= 2;
    plan->inline_bytes = on_cpu && degree < 4 ? IRIS_INLINE_BYTES : IRIS_SHORT_BYTES;
    plan->eager_bytes = (uint32_t)shrunk(on_cpu ? 8 * KIB : 16 * KIB, degree - 1, 256);
    plan->chunk_bytes = (uint32_t)shrunk(on_cpu ? 32 * KIB : 256 * KIB, degree, 1024);
    plan->chunks = on_cpu ? 8 : IRIS_MOST_CHUNKS;
    plan->message_state = take(plan, sizeof(iris_message_state));
    plan->peer_counts = take(plan, ranks * sizeof(iris_peer_counts));
    plan->rings = take(plan, ranks * plan->cells * IRIS_CELL_BYTES(plan->inline_bytes));
    plan->buffers = plan->end;
    const uint64_t entries = plan->message_capacity + 1;
    plan->open_messages = take(plan, entries * sizeof(iris_open_message));
    plan->unclaimed = take(plan, entries * sizeof(iris_unclaimed));
    plan->replies = take(plan, entries * sizeof(uint64_t));
    plan->message_buffers = take(plan, (uint64_t)IRIS_EAGER_BUFFERS * plan->eager_bytes +
                                           (uint64_t)plan->chunks * plan->chunk_bytes);
}

iris_workspace iris_plan_workspace(const iris_layout *layout, bool on_cpu, uint32_t blocks,
                                   int degree)
{
    const uint64_t most = layout->domains > 1 ? IRIS_HIERARCHICAL_MAX_BLOCKS
                          : on_cpu            ? IRIS_COLLECTIVE_MAX_BLOCKS
                                              : IRIS_COLLECTIVE_GPU_BLOCKS;
    iris_workspace plan = {.most_blocks = (uint32_t)shrunk(iris_min(blocks, most), degree - 4, 1)};
    take(&plan, sizeof(iris_control_));
    plan.state = take(&plan, sizeof(iris_collective_state));
    plan.flags = take(&plan, sizeof(iris_flag_) * plan.most_blocks *
                                 iris_min((uint64_t)layout->ranks, IRIS_MAX_MAPPED));
    if (layout->domains > 1)
        plan_for_several(&plan, layout, on_cpu, degree);
    else
        plan_for_one_domain(&plan, (uint64_t)layout->ranks, on_cpu, degree);
    plan_messages(&plan, (uint64_t)layout->ranks, on_cpu, degree);
    plan.small_staging = take(&plan, IRIS_REGIONS * plan.small_region);
    plan.staging = take(&plan, plan.staging_bytes);
    return plan;
}
