#include "buffers.h"

#include <iris/device.h>

#include <stdlib.h>

typedef struct pieces {
    enum movement kind;
    size_t piece;
    int root, round;
} pieces;

static size_t bytes_of(const pieces *call, int sender, int receiver)
{
    if (call->kind >= ALL_GATHER_UNEVEN)
        return uneven_count(sender, call->kind == ALL_GATHER_UNEVEN ? 0 : receiver, call->piece,
                            call->round);
    if (call->kind == BROADCAST || call->kind == SCATTER)
        return sender == call->root ? call->piece : 0;
    return call->kind != GATHER || receiver == call->root ? call->piece : 0;
}

static bool scatters(enum movement kind)
{
    return kind == ALL_TO_ALL || kind == SCATTER || kind == ALL_TO_ALL_UNEVEN;
}

static size_t offset_in_src(const pieces *call, int sender, int receiver)
{
    size_t at = 0;
    for (int rank = 0; rank < receiver && scatters(call->kind); rank++)
        at += bytes_of(call, sender, rank);
    return at;
}

static iris_status move(const world *w, const pieces *call, char *dst, const char *src)
{
    size_t sent[8], received[8];
    for (int rank = 0; rank < w->size; rank++) {
        sent[rank] = bytes_of(call, w->rank, rank);
        received[rank] = bytes_of(call, rank, w->rank);
    }
    switch (call->kind) {
    case BROADCAST:
        return iris_broadcast(w->ctx, dst, src, call->piece, call->root, NULL);
    case ALL_GATHER:
        return iris_all_gather(w->ctx, dst, src, call->piece, NULL);
    case ALL_TO_ALL:
        return iris_all_to_all(w->ctx, dst, src, call->piece, NULL);
    case GATHER:
        return iris_gather(w->ctx, dst, src, call->piece, call->root, NULL);
    case SCATTER:
        return iris_scatter(w->ctx, dst, src, call->piece, call->root, NULL);
    case ALL_GATHER_UNEVEN:
        return iris_all_gather_uneven(w->ctx, dst, src, received, NULL);
    default:
        return iris_all_to_all_uneven(w->ctx, dst, src, received, sent, NULL);
    }
}

void check_movement(const buffers *all, enum movement kind, enum layout layout, size_t piece,
                    int round)
{
    const world *w = all->w;
    const pieces call = {kind, piece, round % w->size, round};
    const size_t src_bytes = scatters(kind) ? offset_in_src(&call, w->rank, w->size)
                                            : bytes_of(&call, w->rank, call.root);
    unsigned char *data = new_data(src_bytes, w->rank, round),
                  *expected = malloc((size_t)w->size * (piece + 1));
    size_t dst_bytes = 0, own_at = 0;
    CHECK(expected);
    for (int from = 0; from < w->size; from++) {
        const size_t start = offset_in_src(&call, from, w->rank),
                     bytes = bytes_of(&call, from, w->rank);
        own_at = from == w->rank ? dst_bytes : own_at;
        for (size_t i = 0; i < bytes; i++)
            expected[dst_bytes++] = byte_for(start + i, from, round);
    }
    place dst = place_for(all, layout, 1, 1), src = place_for(all, layout, 0, 1);
    const bool in_place =
        is_in_place(layout) && kind != ALL_TO_ALL_UNEVEN && dst_bytes && src_bytes;
    if (in_place && kind == SCATTER)
        dst.at = src.at + offset_in_src(&call, w->rank, w->rank);
    else if (in_place)
        src.at = dst.at + (kind == ALL_TO_ALL ? 0 : own_at);
    clear_with_guards(dst, dst_bytes);
    upload(src, data, src_bytes);
    OK(move(w, &call, dst_bytes ? dst.at : NULL, src_bytes ? src.at : NULL));
    expect_bytes(dst, expected, dst_bytes);
    if (!in_place || kind != SCATTER)
        expect_guards(dst, dst_bytes);
    free(expected);
    free(data);
}

void collectives_move_the_right_bytes(world *w)
{
    static const size_t sizes[] = {0, 1, 48, 49, 2112, 2113, 16497, 300001};
    const buffers all = new_buffers(w);
    int round = 0;
    for (size_t p = 0; p < COUNT_OF(sizes); p++)
        for (enum layout layout = 0; layout < LAYOUTS; layout++)
            for (enum movement kind = BROADCAST; kind <= ALL_TO_ALL; kind++)
                if (w->size < 8 || (p + layout + kind) % 3 == 0)
                    check_movement(&all, kind, layout, sizes[p], round++);
    OK(iris_finalize(all.other.ctx));
}

void rooted_and_uneven_calls_move_the_right_bytes(world *w)
{
    /* With the sixth, only some ranks' pieces are small. */
    const size_t sizes[] = {0, 3, 17, 2000, 20000, own_info(w).gpu < 0 ? 2113 : 16385, 300001};
    const buffers all = new_buffers(w);
    int round = 0;
    for (size_t p = 0; p < COUNT_OF(sizes); p++)
        for (enum layout layout = 0; layout < LAYOUTS; layout++)
            for (enum movement kind = GATHER; kind <= ALL_TO_ALL_UNEVEN; kind++, round++)
                if ((p + layout + kind) % (own_info(w).gpu < 0 ? 1 : w->size < 8 ? 3 : 11) == 0)
                    check_movement(&all, kind, layout, sizes[p], round + round / 4);
    OK(iris_finalize(all.other.ctx));
}

/* On a CPU, long pieces are copied in halves, and are streamed once they outgrow the cache. */
void large_pieces_arrive_at_any_alignment(world *w)
{
    const buffers all = new_buffers(w);
    int round = 0;
    for (size_t piece = 8 * KIB - 1; piece <= 8 * KIB; piece++)
        for (enum layout layout = IN_HEAP; layout <= SKEWED; layout++)
            for (enum movement kind = BROADCAST; kind <= ALL_GATHER; kind++)
                check_movement(&all, kind, layout, piece, round++);
    if (w->size == 3 && !w->threads) {
        check_movement(&all, ALL_GATHER, SKEWED, 4 * MIB + 1031, round++);
        check_movement(&all, ALL_TO_ALL, ONE_RANK_OUTSIDE, 3 * MIB + 1031, round++);
    }
    OK(iris_finalize(all.other.ctx));
}

/* Short enough for the race check with blocks of a GPU's size. */
void each_collective_path_runs_twice(world *w)
{
    const buffers all = new_buffers(w);
    for (int round = 0; round < 2; round++) {
        check_reduction(&all, &(reduction){IRIS_FLOAT32, IRIS_SUM, 9, ALL_REDUCE, round}, IN_PLACE);
        check_reduction(&all, &(reduction){IRIS_FLOAT32, IRIS_SUM, 30001, ALL_REDUCE, round},
                        IN_PLACE);
        check_reduction(&all, &(reduction){IRIS_FLOAT32, IRIS_SUM, 30001, ALL_REDUCE, round},
                        OUTSIDE);
        check_movement(&all, ALL_TO_ALL, IN_PLACE, 40000, round);
        check_movement(&all, BROADCAST, IN_PLACE, 8 * KIB, round);
        check_movement(&all, ALL_TO_ALL_UNEVEN, round ? OUTSIDE : IN_HEAP, 30000, round);
        check_reduction(&all, &(reduction){IRIS_INT8, IRIS_MAX, 30001, round ? SCAN : REDUCE, 1},
                        IN_PLACE);
    }
    OK(iris_finalize(all.other.ctx));
}

/* The ranks differ in their threads, and blocks finish out of order. */
void collectives_use_several_cpu_threads(world *w)
{
    iris_options options = IRIS_OPTIONS_INIT;
    options.heap_size = 2 * ROOM;
    options.cpu_threads = 3 + w->rank;
    iris_context *ctx;
    OK(start_another(w, &options, &ctx));
    const world wide = world_of(ctx, w->threads);
    const buffers all = new_buffers(&wide);
    for (enum layout layout = 0; layout < LAYOUTS; layout++) {
        check_reduction(&all, &(reduction){IRIS_INT64, IRIS_SUM, 310001, ALL_REDUCE, (int)layout},
                        layout);
        check_movement(&all, ALL_TO_ALL, layout, 800001, (int)layout);
        check_movement(&all, ALL_TO_ALL_UNEVEN, layout, layout % 2 ? 2200 : 900, (int)layout);
        check_movement(&all, layout % 2 ? ALL_GATHER : BROADCAST, layout, 800001, (int)layout);
    }
    OK(iris_finalize(all.other.ctx));
    OK(iris_finalize(ctx));
}

void a_graph_replays_with_new_data(world *w)
{
    const size_t counts[] = {5, 9000};
    char *inputs = allocate(w, MIB), *outputs = allocate(w, MIB);
    iris_stream stream;
    iris_graph *graph;
    OK(iris_stream_create(w->ctx, &stream));
    OK(iris_capture_begin(w->ctx, stream));
    for (size_t i = 0; i < 2; i++)
        OK(iris_all_reduce(w->ctx, outputs + i * KIB, inputs + i * KIB, counts[i], IRIS_FLOAT32,
                           IRIS_SUM, stream));
    OK(iris_stream_barrier(w->ctx, stream));
    FAILS(iris_stream_sync(w->ctx, stream), IRIS_ERR_ARGUMENT, "while it captures");
    OK(iris_capture_end(w->ctx, stream, &graph));
    FAILS(iris_capture_end(w->ctx, stream, &graph), IRIS_ERR_ARGUMENT, "not capturing");
    OK(iris_barrier(w->ctx)); /* ending a capture can wait for another thread's replay */

    for (int round = 0; round < 100; round++) {
        const reduction jobs[] = {{IRIS_FLOAT32, IRIS_SUM, counts[0], ALL_REDUCE, round},
                                  {IRIS_FLOAT32, IRIS_SUM, counts[1], ALL_REDUCE, round}};
        if (w->rank == round % w->size)
            pause_for(0.0005);
        for (size_t i = 0; i < 2; i++)
            upload_inputs(w, &jobs[i], (place){w, inputs + i * KIB});
        OK(iris_graph_launch(w->ctx, graph, round % 10 ? stream : NULL));
        OK(iris_stream_sync(w->ctx, stream));
        for (size_t i = 0; i < 2; i++)
            expect_results(w, &jobs[i], (place){w, outputs + i * KIB});
        if (round % 7 == 0)
            OK(iris_stream_barrier(w->ctx, NULL));
    }
    OK(iris_graph_destroy(w->ctx, graph));
    FAILS(iris_graph_launch(w->ctx, graph, stream), IRIS_ERR_ARGUMENT, "already destroyed");
}

/* On a CPU these are two pieces of code, which have to agree on the mailboxes. */
void a_call_on_a_stream_pairs_with_one_without(world *w)
{
    char *src = allocate(w, 4 * KIB), *dst = allocate(w, 4 * KIB);
    iris_stream stream;
    OK(iris_stream_create(w->ctx, &stream));
    for (int round = 0; round < 20; round++) {
        const reduction job = {IRIS_INT32, IRIS_SUM, 12 + (size_t)(round / 2 % 2), ALL_REDUCE,
                               round};
        upload_inputs(w, &job, (place){w, src});
        OK(iris_all_reduce(w->ctx, dst, src, job.count, job.dtype, job.op,
                           (round + w->rank) % 2 ? stream : NULL));
        OK(iris_stream_sync(w->ctx, stream));
        expect_results(w, &job, (place){w, dst});
    }
}

void collective_counts_pass_32_bits(world *w)
{
    const size_t count = 2 * GIB + 1001, step = 64 * MIB - 1;
    iris_options options = IRIS_OPTIONS_INIT;
    options.heap_size = 2 * count;
    iris_context *ctx;
    iris_bf16 *values;
    if (start_another(w, &options, &ctx) == IRIS_ERR_MEMORY ||
        iris_alloc(ctx, 2 * count, (void **)&values) == IRIS_ERR_MEMORY)
        skip(iris_last_error());
    for (size_t back = 0; back < count; back += step) {
        const iris_bf16 value = iris_float_to_bf16((float)(back % 61) + (float)w->rank);
        OK(iris_write(ctx, &values[count - 1 - back], &value, 2, w->rank, NULL));
    }
    OK(iris_all_reduce(ctx, values, values, count, IRIS_BFLOAT16, IRIS_SUM, NULL));
    for (size_t back = 0; back < count; back += step) {
        iris_bf16 sum;
        OK(iris_read(ctx, &sum, &values[count - 1 - back], 2, w->rank, NULL));
        CHECK(iris_bf16_to_float(sum) == 2 * (float)(back % 61) + 1);
    }
    OK(iris_finalize(ctx));
}

/* On a GPU, a small call's flags repeat after 2,048 calls. Its old data must be gone by then. */
void a_small_call_never_takes_the_data_of_an_old_one(world *w)
{
    char *src = allocate(w, 16 * KIB), *dst = allocate(w, 16 * KIB);
    iris_stream stream;
    OK(iris_stream_create(w->ctx, &stream));
    for (int round = 0; round < 2; round++) {
        const reduction job = {IRIS_INT32, IRIS_SUM, 4 * KIB, ALL_REDUCE, round};
        upload_inputs(w, &job, (place){w, src});
        pause_for(0.05 * w->rank); /* so rank 0 is waiting when the last envelope comes */
        OK(iris_all_reduce(w->ctx, dst, src, job.count, job.dtype, job.op, NULL));
        expect_results(w, &job, (place){w, dst});
        for (int call = 1; call < 2048 && round == 0; call++)
            OK(iris_stream_barrier(w->ctx, stream));
        OK(iris_stream_sync(w->ctx, stream));
    }
}
