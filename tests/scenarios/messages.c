#include "buffers.h"

#include <stdlib.h>

static void fill(place at, size_t bytes, int rank, int round)
{
    unsigned char *data = new_data(bytes, rank, round);
    upload(at, data, bytes);
    free(data);
}

static place further(place at, size_t bytes)
{
    return (place){at.owner, at.at + bytes};
}

void messages_of_every_size_arrive(world *w)
{
    static const size_t sizes[] = {0, 1, 32, 33, 288, 289, 8192, 8193, 16385, 600001, 5 * MIB};
    const buffers all = new_buffers(w);
    const bool is_cpu = own_info(w).gpu < 0;
    for (size_t i = 0; i < COUNT_OF(sizes) - !(is_cpu && w->size < 8); i++) {
        for (enum layout layout = SKEWED; layout <= OUTSIDE; layout++) {
            const int round = (int)i * LAYOUTS + (int)layout;
            const place src = place_for(&all, layout, 0, 1), dst = place_for(&all, layout, 1, 1);
            iris_message_id sent;
            fill(src, sizes[i], w->rank, round);
            clear_with_guards(dst, sizes[i]);
            OK(iris_isend(w->ctx, src.at, sizes[i], w->next, round, NULL, &sent));
            OK(iris_recv(w->ctx, dst.at, NULL, sizes[i], w->previous, round, NULL));
            OK(iris_wait_message(w->ctx, sent));
            clear_with_guards(src, sizes[i]);
            CHECK(holds_data(dst.owner, dst.at, sizes[i], w->previous, round));
            expect_guards(dst, sizes[i]);
        }
    }
    OK(iris_finalize(all.other.ctx));
}

static void shuffle(int *items, int count, uint64_t *seed)
{
    for (int i = 0; i < count; i++) {
        const int other = (int)(next_random(seed) % (uint64_t)(i + 1));
        items[i] = items[other];
        items[other] = i;
    }
}

#define STRIDE ((size_t)48 * KIB)

/* Each rank starts its sends and receives in an order of its own, and waits in another. Two
 * messages share each tag, and must keep their order. There are more than a ring or the buffers
 * hold. */
void messages_match_in_any_order(world *w)
{
    static const size_t sizes[] = {8, 1000, 40000, 0, 3000};
    const buffers all = new_buffers(w);
    const int count = own_info(w).gpu < 0 ? 280 : 20;
    uint64_t seed = (uint64_t)w->rank;
    for (enum layout layout = SKEWED; layout <= OUTSIDE; layout++) {
        const place src = place_for(&all, layout, 0, 1), dst = place_for(&all, layout, 1, 1);
        iris_message_id ids[2 * 280];
        int order[2 * 280] = {0}, turns[280] = {0};
        for (int i = 0; i < count; i++)
            fill(further(src, (size_t)i * STRIDE), sizes[i % 5], w->rank, i + (int)layout);
        shuffle(order, 2 * count, &seed);
        for (int i = 0; i < 2 * count; i++) {
            const int tag = order[i] / 4, is_send = order[i] % 2;
            const size_t which = (size_t)(2 * tag + turns[2 * tag + is_send]++);
            const size_t bytes = sizes[which % 5], at = which * STRIDE;
            OK(is_send
                   ? iris_isend(w->ctx, src.at + at, bytes, w->next, tag, NULL, &ids[i])
                   : iris_irecv(w->ctx, dst.at + at, NULL, bytes, w->previous, tag, NULL, &ids[i]));
        }
        shuffle(order, 2 * count, &seed);
        for (int i = 0; i < 2 * count; i++)
            OK(iris_wait_message(w->ctx, ids[order[i]]));
        for (int i = 0; i < count; i++)
            CHECK(holds_data(dst.owner, dst.at + (size_t)i * STRIDE, sizes[i % 5], w->previous,
                             i + (int)layout));
    }
    OK(iris_finalize(all.other.ctx));
}

void a_receive_takes_any_sender_and_any_tag(world *w)
{
    char *block = allocate(w, 64 * KIB);
    iris_origin *origin = allocate(w, sizeof *origin), found;
    const size_t bytes = 20000;
    unsigned heard = 0;
    write_data(w, block, bytes, w->rank, 0);
    if (w->rank != 0)
        OK(iris_send(w->ctx, block, bytes, 0, 100 + w->rank, NULL));
    for (int i = 1; i < w->size && w->rank == 0; i++) {
        OK(iris_recv(w->ctx, block, origin, bytes, IRIS_ANY_RANK, IRIS_ANY_TAG, NULL));
        OK(iris_read(w->ctx, &found, origin, sizeof found, 0, NULL));
        CHECK(found.tag == 100 + found.rank && holds_data(w, block, bytes, found.rank, 0));
        heard |= 1U << found.rank;
    }
    CHECK(w->rank != 0 || heard == (1U << w->size) - 2);

    /* Nor does it take a piece of a collective, or a message of a team. */
    size_t counts[8] = {8, 8, 8, 8, 8, 8, 8, 8};
    iris_message_id any, in_team;
    iris_context *team;
    OK(iris_barrier(w->ctx));
    OK(iris_team_create(w->ctx, &w->rank, 1, &team));
    OK(iris_irecv(w->ctx, block, origin, 8, IRIS_ANY_RANK, IRIS_ANY_TAG, NULL, &any));
    OK(iris_isend(team, block + KIB, 8, 0, 1, NULL, &in_team));
    OK(iris_all_gather_uneven(w->ctx, block + 2 * KIB, block + KIB, counts, NULL));
    OK(iris_send(w->ctx, block + KIB, 8, w->next, 2, NULL));
    OK(iris_wait_message(w->ctx, any));
    CHECK(word_at(w, origin, w->rank) == ((uint64_t)2 << 32 | (uint64_t)w->previous));
    OK(iris_recv(team, block, NULL, 8, 0, 1, NULL));
    OK(iris_wait_message(team, in_team));
    OK(iris_finalize(team));
}

/* In each round, one side waits for its message while the other is in a collective. */
void a_started_message_moves_while_its_rank_does_other_things(world *w)
{
    const buffers all = new_buffers(w);
    const size_t bytes = 700001;
    const place at = place_for(&all, OUTSIDE, 0, 1);
    for (int round = 0; round < 2; round++) {
        iris_message_id id;
        fill(at, bytes, w->rank, round);
        OK(w->rank == 0 ? iris_isend(w->ctx, at.at, bytes, 1, 0, NULL, &id)
                        : iris_irecv(w->ctx, at.at, NULL, bytes, 0, 0, NULL, &id));
        if (w->rank == round)
            OK(iris_wait_message(w->ctx, id));
        OK(iris_stream_barrier(w->ctx, NULL));
        if (w->rank != round)
            OK(iris_wait_message(w->ctx, id));
        CHECK(holds_data(at.owner, at.at, bytes, 0, round));
    }
    OK(iris_finalize(all.other.ctx));
}

void messages_and_uneven_calls_replay_in_a_graph(world *w)
{
    const size_t bytes = 30000;
    char *src = allocate(w, bytes), *dst = allocate(w, 10 * bytes);
    size_t counts[8] = {bytes, 5, 0, 7, 0, 1, 2, 3};
    iris_message_id id;
    iris_stream stream;
    iris_graph *graph;
    OK(iris_stream_create(w->ctx, &stream));
    OK(iris_capture_begin(w->ctx, stream));
    OK(iris_irecv(w->ctx, dst, NULL, bytes, w->previous, 0, stream, &id));
    OK(iris_send(w->ctx, src, bytes, w->next, 0, stream));
    OK(iris_wait_message(w->ctx, id));
    OK(iris_all_gather_uneven(w->ctx, dst + bytes, src, counts, stream));
    OK(iris_capture_end(w->ctx, stream, &graph));
    memset(counts, 0, sizeof counts);
    OK(iris_barrier(w->ctx));
    for (int round = 0; round < 6; round++) {
        write_data(w, src, bytes, w->rank, round);
        OK(iris_graph_launch(w->ctx, graph, stream));
        OK(iris_stream_sync(w->ctx, stream));
        CHECK(holds_data(w, dst, bytes, w->previous, round) &&
              holds_data(w, dst + bytes, bytes, 0, round) &&
              holds_data(w, dst + 2 * bytes, 5, 1, round));
    }
}

void bad_messages_are_named(world *w)
{
    char *src = allocate(w, MIB), *dst = allocate(w, 16 * MIB);
    iris_message_id id;
    write_data(w, src, MIB, w->rank, 0);
    FAILS(iris_send(w->ctx, src, 8, IRIS_ANY_RANK, 0, NULL), IRIS_ERR_ARGUMENT, "peer is -1");
    FAILS(iris_send(w->ctx, src, 8, 0, IRIS_ANY_TAG, NULL), IRIS_ERR_ARGUMENT, "tag is -1");
    FAILS(iris_recv(w->ctx, NULL, NULL, 8, 0, 0, NULL), IRIS_ERR_ARGUMENT, "dst is NULL");
    FAILS(iris_recv(w->ctx, dst, NULL, SIZE_MAX, 0, 0, NULL), IRIS_ERR_ARGUMENT, "1 TiB");
    FAILS(iris_wait_message(w->ctx, 0), IRIS_ERR_ARGUMENT, "is no message");
    if (w->rank == 0) {
        OK(iris_send(w->ctx, src, 9, 1, 5, NULL));
        iris_set_element_type(w->ctx, "int32");
        OK(iris_send(w->ctx, src, KIB, 1, 5, NULL));
        FAILS(iris_send(w->ctx, dst, 16 * MIB, 1, 5, NULL), IRIS_ERR_MISMATCH,
              "bytes) of int32 to");
        iris_set_element_type(w->ctx, NULL);
        FAILS(iris_send(w->ctx, src, MIB, 1, 5, NULL), IRIS_ERR_MISMATCH,
              "meant to receive 8 bytes");
        OK(iris_issend(w->ctx, src, 4, 1, 6, NULL, &id));
        FAILS(iris_wait_message(w->ctx, id), IRIS_ERR_MISMATCH, "meant to receive 8 bytes");
        OK(iris_issend(w->ctx, src, 8, 1, 6, NULL, &id));
        OK(iris_wait_message(w->ctx, id));
        return;
    }
    OK(iris_irecv(w->ctx, dst, NULL, 8, 0, 5, NULL, &id));
    FAILS(iris_recv(w->ctx, dst, NULL, KIB, 0, 5, NULL), IRIS_ERR_MISMATCH, "of int32");
    FAILS(iris_recv(w->ctx, dst, NULL, 8, 0, 5, NULL), IRIS_ERR_MISMATCH, "of int32");
    FAILS(iris_wait_message(w->ctx, id), IRIS_ERR_MISMATCH,
          "receive 8 bytes from rank 0 with tag 5, but that rank meant to send 9 bytes");
    FAILS(iris_wait_message(w->ctx, id), IRIS_ERR_ARGUMENT, "already waited for");
    FAILS(iris_recv(w->ctx, dst, NULL, 8, 0, 5, NULL), IRIS_ERR_MISMATCH, "meant to send 1 MiB");
    FAILS(iris_recv(w->ctx, dst, NULL, 8, 0, 6, NULL), IRIS_ERR_MISMATCH, "meant to send 4 bytes");
    CHECK(holds_zeros(w, dst, MIB));
    OK(iris_recv(w->ctx, dst, NULL, 8, 0, 6, NULL));
    CHECK(holds_data(w, dst, 8, 0, 0));
}

void a_context_has_up_to_992_open_messages(world *w)
{
    iris_message_id ids[993];
    int64_t *words = allocate(w, sizeof ids);
    for (int i = 0; i < 992; i++) {
        words[i] = w->rank ? -1 : i;
        OK(w->rank ? iris_irecv(w->ctx, &words[i], NULL, 8, 0, 991 - i, NULL, &ids[i])
                   : iris_isend(w->ctx, &words[i], 8, 1, i, NULL, &ids[i]));
    }
    FAILS(iris_isend(w->ctx, NULL, 0, 0, 0, NULL, &ids[992]), IRIS_ERR_MEMORY,
          "992 messages are open");
    for (int i = 0; i < 992; i++) {
        OK(iris_wait_message(w->ctx, ids[i]));
        CHECK(words[i] == (w->rank ? 991 - i : i));
    }
}

void a_receive_behind_too_many_messages_is_refused(world *w)
{
    int word = 0;
    if (w->rank == 0)
        FAILS(iris_recv(w->ctx, &word, NULL, sizeof word, 1, 1029, NULL), IRIS_ERR_MEMORY,
              "1024 other messages are unclaimed");
    for (int i = 0; i < 1030; i++) {
        OK(w->rank ? iris_send(w->ctx, &i, sizeof i, 0, i, NULL)
                   : iris_recv(w->ctx, &word, NULL, sizeof word, 1, i, NULL));
        CHECK(w->rank || word == i);
    }
}

/* The sender gives up and reuses its buffer, which the late receiver must not take for the message.
 */
void a_message_that_is_given_up_stays_so(world *w)
{
    iris_options options = small_heap();
    iris_context *ctx;
    OK(start_another(w, &options, &ctx));
    const world inner = world_of(ctx, w->threads);
    char *block = allocate(&inner, 64 * KIB);
    FAILS(iris_set_timeout(ctx, 0), IRIS_ERR_ARGUMENT, "the timeout is 0");
    OK(iris_set_timeout(ctx, 0.4));
    if (w->rank == 0) {
        FAILS(iris_send(ctx, block, 64 * KIB, 1, 7, NULL), IRIS_ERR_TIMEOUT,
              "waiting to send 64 KiB (65536 bytes) to rank 1 with tag 7");
        FAILS(iris_send(ctx, block, 8, 1, 7, NULL), IRIS_ERR_TIMEOUT, "an earlier send or receive");
    }
    OK(iris_barrier(w->ctx));
    if (w->rank == 1)
        FAILS(iris_recv(ctx, block, NULL, 64 * KIB, 0, 7, NULL), IRIS_ERR_TIMEOUT, "gave up");
    OK(iris_barrier(w->ctx));
    OK(iris_set_timeout(ctx, IRIS_NO_TIMEOUT));
    OK(iris_check_kernels(ctx));
    OK(iris_stream_barrier(ctx, NULL));
    OK(iris_finalize(ctx));
}
