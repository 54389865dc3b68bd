/* Collectives, on buffers in and outside the heap, at once or through a graph. */
#include "job.h"

#define GUARD 64

enum kind {
    BROADCAST,
    ALL_GATHER,
    ALL_TO_ALL,
    REDUCE_SCATTER,
    ALL_REDUCE,
    HOST_BROADCAST,
    HOST_ALL_GATHER,
    KINDS
};

typedef struct collective {
    enum kind kind;
    size_t piece; /* bytes */
    int root;
    iris_op op;
    uint64_t seed;
    unsigned char *src, *dst;
} collective;

static size_t src_pieces(const job *j, enum kind kind)
{
    return kind == ALL_TO_ALL || kind == REDUCE_SCATTER ? (size_t)j->size : 1;
}

static size_t dst_pieces(const job *j, enum kind kind)
{
    return kind == ALL_GATHER || kind == ALL_TO_ALL || kind == HOST_ALL_GATHER ? (size_t)j->size
                                                                               : 1;
}

static iris_status call(const job *j, const collective *c)
{
    const size_t count = c->piece / sizeof(int32_t);
    switch (c->kind) {
    case BROADCAST:
        return iris_broadcast(j->ctx, c->dst, c->src, c->piece, c->root, j->stream);
    case ALL_GATHER:
        return iris_all_gather(j->ctx, c->dst, c->src, c->piece, j->stream);
    case ALL_TO_ALL:
        return iris_all_to_all(j->ctx, c->dst, c->src, c->piece, j->stream);
    case REDUCE_SCATTER:
        return iris_reduce_scatter(j->ctx, c->dst, c->src, count, IRIS_INT32, c->op, j->stream);
    case ALL_REDUCE:
        return iris_all_reduce(j->ctx, c->dst, c->src, count, IRIS_INT32, c->op, j->stream);
    case HOST_BROADCAST:
        if (own_rank == c->root)
            memmove(c->dst, c->src, c->piece);
        return iris_host_broadcast(j->ctx, c->dst, c->piece, c->root);
    default:
        return iris_host_all_gather(j->ctx, c->dst, c->src, c->piece);
    }
}

/* A graph that is left over goes with its context. */
static bool run(job *j, const collective *c)
{
    iris_graph *graph;
    if (!j->stream || c->kind >= HOST_BROADCAST || !one_in(&j->own, 8))
        return CALL(COLLECTIVE, call(j, c)) == IRIS_OK && complete(j);
    TRY(STREAM, iris_capture_begin(j->ctx, j->stream));
    const bool is_captured = CALL(COLLECTIVE, call(j, c)) == IRIS_OK;
    TRY(STREAM, iris_capture_end(j->ctx, j->stream, &graph));
    return is_captured && CALL(STREAM, iris_graph_launch(j->ctx, graph, j->stream)) == IRIS_OK &&
           complete(j) && CALL(STREAM, iris_graph_destroy(j->ctx, graph)) == IRIS_OK;
}

static const unsigned char *input_of(const job *j, const collective *c, int rank)
{
    return data_for(c->seed + (uint64_t)rank) +
           (src_pieces(j, c->kind) > 1 ? (size_t)own_rank * c->piece : 0);
}

static void check_reduction(const job *j, const collective *c)
{
    const unsigned char *inputs[MOST_RANKS];
    for (int rank = 0; rank < j->size; rank++)
        inputs[rank] = input_of(j, c, rank);
    for (size_t at = 0; at < c->piece; at += sizeof(int32_t)) {
        int32_t wanted = 0, found, term;
        for (int rank = 0; rank < j->size; rank++) {
            memcpy(&term, inputs[rank] + at, sizeof term);
            if (c->op == IRIS_SUM)
                wanted = (int32_t)((uint32_t)wanted + (uint32_t)term);
            else if (rank == 0 || (term < wanted) == (c->op == IRIS_MIN))
                wanted = term;
        }
        memcpy(&found, c->dst + at, sizeof found);
        if (found != wanted)
            complain("wrong byte: a reduction of %zu bytes has %d for %d at %zu", c->piece, found,
                     wanted, at);
    }
}

static void check_result(const job *j, const collective *c)
{
    if (c->kind == REDUCE_SCATTER || c->kind == ALL_REDUCE) {
        check_reduction(j, c);
        return;
    }
    const size_t pieces = dst_pieces(j, c->kind);
    for (size_t i = 0; i < pieces; i++)
        check_cell("a collective", c->dst + i * c->piece, c->piece, (shape){1, c->piece},
                   input_of(j, c, pieces > 1 ? (int)i : c->root), true);
}

static collective roll_collective(job *j)
{
    collective c = {(enum kind)roll(&j->shared, KINDS), roll_cell_bytes(&j->shared)};
    const size_t most = (j->arena.bytes / 2 - 4 * GUARD) / (size_t)j->size;
    c.piece = 1 + roll(&j->shared, c.piece < most ? c.piece : most);
    if (c.kind == REDUCE_SCATTER || c.kind == ALL_REDUCE)
        c.piece = (c.piece + 3) / 4 * 4;
    c.root = (int)roll(&j->shared, (size_t)j->size);
    c.op = (iris_op)(IRIS_SUM + roll(&j->shared, 3));
    c.seed = roll(&j->shared, SIZE_MAX);
    return c;
}

bool step_collective(job *j)
{
    collective c = roll_collective(j);
    const size_t src_bytes = src_pieces(j, c.kind) * c.piece;
    const size_t dst_bytes = dst_pieces(j, c.kind) * c.piece;
    const bool in_heap = one_in(&j->shared, 2) || one_in(&j->own, 4);
    const bool in_place = src_bytes == dst_bytes && one_in(&j->own, 3);
    unsigned char *start = in_heap ? j->arena.at : j->buffer;
    c.dst = start + GUARD - 4 * roll(&j->own, 4);
    unsigned char *end = c.dst + dst_bytes;
    c.src = in_place ? c.dst : start + (dst_bytes + 2 * GUARD) / 4 * 4;
    const size_t used = (size_t)(c.src - start) + src_bytes;
    j->used_bytes = in_heap ? 0 : used;
    memcpy(c.src, data_for(c.seed + (uint64_t)own_rank), src_bytes);

    const bool worked = run(j, &c);
    check_filled("the guard before a collective", start, (size_t)(c.dst - start), BLANK);
    check_filled("the guard behind a collective", end, GUARD / 2, BLANK);
    if (!in_place)
        check_cell("the source of a collective", c.src, src_bytes, (shape){1, src_bytes},
                   data_for(c.seed + (uint64_t)own_rank), true);
    if (!worked)
        return false;
    check_result(j, &c);
    memset(start, BLANK, used);
    return meet(j);
}
