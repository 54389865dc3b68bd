/* Dispatch and combine, against a model that adds in the same order. */
#include "rows.h"

#include <math.h>
#include <stdlib.h>

enum routing {
    MIXED, /* with uneven counts, -1 and repeats */
    FULL,
    ALL_TO_ONE,
    NO_TOKENS,
    ROUTINGS
};

typedef struct mixture {
    const world *w; /* of the heap */
    world team;
    iris_moe *moe;
    iris_moe_options options;
    iris_moe_info info;
    size_t row_bytes, rows;
    iris_tokens tokens;
    iris_routed routed;
    float *weights;
    char *combined;
    enum routing routing;
    int round;
} mixture;

static iris_moe_options options_of(size_t experts, size_t top_k, size_t hidden, size_t tokens,
                                   iris_dtype dtype)
{
    return (iris_moe_options){sizeof(iris_moe_options), experts, top_k, hidden, tokens, dtype};
}

/* Rows lie `skew` elements past an aligned address. */
static mixture new_mixture(const world *w, iris_context *team, iris_moe_options options,
                           size_t skew)
{
    mixture m = {w, team ? world_of(team, w->threads) : *w, NULL, options, IRIS_MOE_INFO_INIT};
    OK(iris_moe_create(w->ctx, team, &options, &m.moe));
    OK(iris_moe_get_info(m.team.ctx, m.moe, &m.info));
    const size_t entries = options.max_tokens * options.top_k, ranks = (size_t)w->size;
    const size_t most_rows = (options.num_experts + ranks) * options.max_tokens;
    skew *= bytes_of_type(options.dtype);
    m.row_bytes = options.hidden * bytes_of_type(options.dtype);
    m.rows = m.info.local_experts * m.info.capacity;
    m.tokens.data = (char *)allocate(w, options.max_tokens * m.row_bytes + 16) + skew;
    m.tokens.expert_ids = allocate(w, entries * sizeof(int64_t));
    m.weights = allocate(w, entries * sizeof(float));
    m.combined = (char *)allocate(w, options.max_tokens * m.row_bytes + 16) + skew;
    m.routed = (iris_routed){(char *)allocate(w, most_rows * m.row_bytes + 16) + skew,
                             allocate(w, most_rows * options.hidden / 32 + 4),
                             allocate(w, options.num_experts * sizeof(int32_t)),
                             allocate(w, 8 + 4 * (ranks + 1) * (entries + 1))};
    CHECK(m.info.handle_bytes <= 8 + 4 * (ranks + 1) * (entries + 1) && m.rows <= most_rows);
    return m;
}

static place at(const mixture *m, const void *address)
{
    return (place){m->w, (char *)address};
}

static size_t count_of(const mixture *m, int rank)
{
    const size_t most = m->options.max_tokens;
    if (m->routing != MIXED)
        return m->routing == NO_TOKENS ? 0 : most;
    return (rank + m->round) % 4 == 3 ? 0 : 1 + hash_of(1, (size_t)rank, (size_t)m->round) % most;
}

static uint64_t key_of(const mixture *m, int rank, size_t token)
{
    return ((uint64_t)m->round * 64 + (uint64_t)rank) << 20 | token;
}

static int64_t id_of(const mixture *m, int rank, size_t token, size_t k)
{
    const uint64_t hash = hash_of(2, key_of(m, rank, token), k), experts = m->options.num_experts;
    if (m->routing == ALL_TO_ONE)
        return k ? -1 : (int64_t)experts - 1;
    return m->routing == MIXED && hash / experts % 5 == 0 ? -1 : (int64_t)(hash % experts);
}

static float value_of(const mixture *m, int rank, size_t token, size_t i)
{
    /* Groups differ in size, and one holds zeros. */
    const float size = (float)((i / IRIS_FP8_GROUP + token + 1) % 5);
    return rounded_to(random_float(3, key_of(m, rank, token), i) * size, m->options.dtype);
}

static float weight_of(const mixture *m, size_t token, size_t k)
{
    return random_float(4, key_of(m, m->team.rank, token), k);
}

static float made_by(const mixture *m, int64_t expert, float value)
{
    return rounded_to(value + (float)expert, m->options.dtype);
}

static int owner_of(const mixture *m, int64_t id)
{
    const int64_t experts = (int64_t)m->options.num_experts, ranks = m->team.size;
    int rank = -1;
    for (int64_t first = 0; first <= id; first += experts / ranks + (rank < experts % ranks))
        rank++;
    return rank;
}

static void upload_tokens(mixture *m, enum routing routing, int round)
{
    m->routing = routing;
    m->round = round;
    const size_t count = m->tokens.count = count_of(m, m->team.rank), top_k = m->options.top_k;
    char *row = malloc(m->row_bytes);
    int64_t ids[IRIS_MOE_MAX_TOP_K];
    float weights[IRIS_MOE_MAX_TOP_K];
    CHECK(row);
    for (size_t token = 0; token < count; token++) {
        for (size_t i = 0; i < m->options.hidden; i++)
            set_element_at(row, i, value_of(m, m->team.rank, token, i), m->options.dtype);
        for (size_t k = 0; k < top_k; k++) {
            ids[k] = id_of(m, m->team.rank, token, k);
            weights[k] = ids[k] < 0 ? NAN : weight_of(m, token, k);
        }
        upload(at(m, (const char *)m->tokens.data + token * m->row_bytes), row, m->row_bytes);
        upload(at(m, m->tokens.expert_ids + token * top_k), ids, top_k * sizeof *ids);
        upload(at(m, m->weights + token * top_k), weights, top_k * sizeof *weights);
    }
    free(row);
}

static bool chooses(const mixture *m, int rank, size_t token, size_t expert)
{
    for (size_t k = 0; k < m->options.top_k; k++)
        if (id_of(m, rank, token, k) == (int64_t)expert)
            return true;
    return false;
}

static void expect_fp8(const mixture *m, const iris_e4m3 *row, const float *scales, int rank,
                       size_t token)
{
    for (size_t group = 0; group < m->options.hidden / IRIS_FP8_GROUP; group++) {
        float largest = 0;
        for (size_t i = group * IRIS_FP8_GROUP; i < (group + 1) * IRIS_FP8_GROUP; i++) {
            const float value = value_of(m, rank, token, i);
            CHECK(row[i].bits == iris_float_to_e4m3(value * (1 / scales[group])).bits);
            largest = fmaxf(largest, fabsf(value));
        }
        CHECK(scales[group] > 0 && (largest == 0 || scales[group] == largest * (1.0F / 448)));
    }
}

/* Checks the rows that have come, and puts the experts' results in their place. */
static void run_experts(const mixture *m)
{
    const size_t hidden = m->options.hidden, groups = hidden / IRIS_FP8_GROUP;
    const iris_dtype dtype = m->options.dtype;
    char *came = malloc(m->rows * m->row_bytes + 1), *made = calloc(m->rows + 1, m->row_bytes);
    float *scales = malloc((m->rows * groups + 1) * sizeof *scales);
    CHECK(came && made && scales);
    download(came, at(m, m->routed.rows), m->rows * m->row_bytes);
    download(scales, at(m, m->routed.scales), m->rows * groups * sizeof *scales);
    for (size_t local = 0; local < m->info.local_experts; local++) {
        const size_t expert = m->info.first_expert + local;
        size_t row = local * m->info.capacity;
        CHECK(owner_of(m, (int64_t)expert) == m->team.rank);
        for (int rank = 0; rank < m->team.size; rank++)
            for (size_t token = 0; token < count_of(m, rank); token++) {
                if (!chooses(m, rank, token, expert))
                    continue;
                if (m->tokens.as_fp8)
                    expect_fp8(m, (iris_e4m3 *)came + row * hidden, scales + row * groups, rank,
                               token);
                for (size_t i = 0; i < hidden; i++) {
                    const float value = value_of(m, rank, token, i);
                    CHECK(m->tokens.as_fp8 || element_at(came, row * hidden + i, dtype) == value);
                    set_element_at(made, row * hidden + i, made_by(m, (int64_t)expert, value),
                                   dtype);
                }
                row++;
            }
        const int32_t count = (int32_t)(row - local * m->info.capacity);
        expect_bytes(at(m, m->routed.counts + local), &count, sizeof count);
    }
    upload(at(m, m->routed.rows), made, m->rows * m->row_bytes);
    free(came);
    free(made);
    free(scales);
}

static void expect_combined(const mixture *m, bool has_experts)
{
    const size_t top_k = m->options.top_k;
    char *row = malloc(m->row_bytes);
    CHECK(row);
    for (size_t token = 0; token < m->tokens.count; token++) {
        int64_t ids[IRIS_MOE_MAX_TOP_K];
        int owners[IRIS_MOE_MAX_TOP_K];
        for (size_t k = 0; k < top_k; k++)
            owners[k] = owner_of(m, ids[k] = id_of(m, m->team.rank, token, k));
        for (size_t i = 0; i < m->options.hidden; i++) {
            const float value = value_of(m, m->team.rank, token, i);
            float total = 0;
            for (size_t first = 0, done = 0; first < top_k; first++) {
                float part = 0;
                for (size_t k = first; k < top_k; k++)
                    if (ids[k] >= 0 && owners[k] == owners[first] && !(done >> k & 1)) {
                        part += weight_of(m, token, k) *
                                (has_experts ? made_by(m, ids[k], value) : value);
                        done |= (size_t)1 << k;
                    }
                total += rounded_to(part, m->options.dtype);
            }
            set_element_at(row, i, total, m->options.dtype);
        }
        expect_bytes(at(m, m->combined + token * m->row_bytes), row, m->row_bytes);
    }
    free(row);
}

static iris_status dispatch(const mixture *m, iris_stream stream)
{
    return iris_moe_dispatch(m->team.ctx, m->moe, &m->routed, &m->tokens, stream);
}

static iris_status combine(const mixture *m, iris_stream stream)
{
    return iris_moe_combine(m->team.ctx, m->moe, m->combined, m->routed.rows, m->weights,
                            m->tokens.count, m->routed.handle, stream);
}

static void check_round(mixture *m, enum routing routing, int round)
{
    upload_tokens(m, routing, round);
    OK(dispatch(m, NULL));
    run_experts(m);
    OK(combine(m, NULL));
    expect_combined(m, true);
}

void tokens_reach_their_experts_and_return(world *w)
{
    const size_t ranks = (size_t)w->size;
    /* Experts that divide; that do not, in rows of no whole pack; fewer than ranks; a long row. */
    const iris_moe_options shapes[] = {options_of(2 * ranks, 4, 256, 37, IRIS_BFLOAT16),
                                       options_of(2 * ranks + 1, 3, 277, 5, IRIS_FLOAT16),
                                       options_of(ranks / 2 + 1, 32, 3, 2, IRIS_FLOAT32),
                                       options_of(ranks, 1, 2690, 3, IRIS_FLOAT32)};
    for (size_t shape = 0; shape < COUNT_OF(shapes); shape++) {
        mixture m = new_mixture(w, NULL, shapes[shape], shape % 2);
        for (int round = 0; round < (shape ? 2 : ROUTINGS + 1); round++)
            check_round(&m, (enum routing)(round % ROUTINGS), round);
        OK(iris_moe_destroy(w->ctx, m.moe));
    }
}

void tokens_travel_as_fp8(world *w)
{
    for (size_t type = 0; type < COUNT_OF(row_types); type++) {
        mixture m =
            new_mixture(w, NULL, options_of(5, 2, type ? 128 : 1152, 4, row_types[type]), type % 2);
        for (int round = 0; round < 3; round++) {
            m.tokens.as_fp8 = round != 1;
            check_round(&m, round ? MIXED : FULL, round);
        }
    }
}

/* Rank 0 sends before the others have begun, and spoils each operand once it has been sent. */
void experts_send_and_receive_apart(world *w)
{
    mixture m = new_mixture(w, NULL, options_of(7, 3, 40, 6, IRIS_BFLOAT16), 0);
    uint64_t *has_sent = allocate(w, sizeof *has_sent);
    for (int round = 0; round < 4; round++) {
        upload_tokens(&m, round % 2 ? FULL : MIXED, round);
        const size_t count = m.tokens.count;
        const bool is_ahead = (round / 2 + w->rank) % 2;
        if (w->rank != 0)
            OK(iris_wait_signal(w->ctx, has_sent, IRIS_CMP_GT, (uint64_t)round, NULL));
        OK(iris_moe_dispatch_send(w->ctx, m.moe, &m.tokens, NULL));
        FAILS(dispatch(&m, NULL), IRIS_ERR_ARGUMENT, "sent, but not received");
        OK(iris_memset(w->ctx, (void *)m.tokens.data, 0xff, count * m.row_bytes, w->rank, NULL));
        OK(iris_memset(w->ctx, (void *)m.tokens.expert_ids, 1, count * 24, w->rank, NULL));
        for (int rank = 1; rank < w->size && w->rank == 0; rank++)
            OK(iris_write_signal(w->ctx, NULL, NULL, 0, has_sent, 1, IRIS_SIGNAL_ADD, rank, NULL));
        OK(iris_moe_dispatch_receive(w->ctx, m.moe, &m.routed, NULL));
        if (is_ahead)
            OK(iris_moe_send_weights(w->ctx, m.moe, m.weights, count, m.routed.handle, NULL));
        run_experts(&m);
        OK(iris_moe_combine_send(w->ctx, m.moe, m.routed.rows, is_ahead ? NULL : m.weights, count,
                                 m.routed.handle, NULL));
        OK(iris_memset(w->ctx, m.routed.rows, 0xff, m.rows * m.row_bytes, w->rank, NULL));
        OK(iris_stream_barrier(w->ctx, NULL));
        OK(iris_moe_combine_receive(w->ctx, m.moe, m.combined, count, m.routed.handle, NULL));
        expect_combined(&m, true);
    }
    FAILS(iris_moe_dispatch_receive(w->ctx, m.moe, &m.routed, NULL), IRIS_ERR_ARGUMENT,
          "no dispatch has been sent");
}

void experts_replay_in_a_graph(world *w)
{
    mixture m = new_mixture(w, NULL, options_of(6, 2, 64, 3, IRIS_FLOAT16), 0);
    iris_stream stream;
    iris_graph *graph;
    upload_tokens(&m, FULL, 0);
    OK(iris_stream_create(w->ctx, &stream));
    OK(iris_capture_begin(w->ctx, stream));
    for (int layer = 0; layer < 2; layer++) {
        OK(dispatch(&m, stream));
        OK(combine(&m, stream));
    }
    OK(iris_capture_end(w->ctx, stream, &graph));
    OK(iris_barrier(w->ctx)); /* ending a capture can wait for another thread's replay */
    for (int round = 0; round < 6; round++) {
        upload_tokens(&m, round % 3 ? FULL : ALL_TO_ONE, round);
        if (w->rank == round % w->size)
            pause_for(0.002);
        OK(iris_graph_launch(w->ctx, graph, stream));
        OK(iris_stream_sync(w->ctx, stream));
        expect_combined(&m, false);
        if (round == 2)
            check_round(&m, MIXED, 9);
    }
}

/* Rank 1 is alone, and the others count down. */
void each_team_has_its_own_experts(world *w)
{
    int ranks[8] = {0}, count = 0;
    iris_context *team;
    for (int rank = w->size - 1; rank >= 0; rank--)
        if ((rank == 1) == (w->rank == 1))
            ranks[count++] = rank;
    OK(iris_team_create(w->ctx, ranks, count, &team));
    mixture m = new_mixture(w, team, options_of(5, 3, 72, 4, IRIS_BFLOAT16), 0);
    for (int round = 0; round < count + 1; round++)
        check_round(&m, MIXED, round);
    FAILS(iris_moe_destroy(w->ctx, m.moe), IRIS_ERR_ARGUMENT, "not an iris_moe of this context");
    FAILS(iris_moe_create(team, NULL, &m.options, &m.moe), IRIS_ERR_ARGUMENT, "no heap of its own");
    OK(iris_finalize(team));
}

static void check_bad_options(const world *w)
{
    iris_moe *moe;
    iris_moe_options options = options_of(4, 33, 8, 2, IRIS_FLOAT32);
    FAILS(iris_moe_create(w->ctx, NULL, &options, &moe), IRIS_ERR_ARGUMENT, "top_k is 33");
    options = options_of(4, 2, 8, 2, IRIS_INT32);
    FAILS(iris_moe_create(w->ctx, NULL, &options, &moe), IRIS_ERR_ARGUMENT, "int32");
    options = options_of(4, 2, 8 + (size_t)w->rank, 2, IRIS_FLOAT32);
    FAILS(iris_moe_create(w->ctx, NULL, &options, &moe), IRIS_ERR_MISMATCH, "tokens of 8 elements");
    options = options_of(4, 2, 1 << 20, 1000, IRIS_FLOAT32);
    CHECK(iris_moe_create(w->ctx, NULL, &options, &moe) == IRIS_ERR_MEMORY);
}

void bad_routing_fails_every_rank_and_no_later_call(world *w)
{
    check_bad_options(w);
    mixture m = new_mixture(w, NULL, options_of(4, 2, 128, 3, IRIS_BFLOAT16), 0);
    mixture old = new_mixture(w, NULL, m.options, 0);
    const bool errs = w->rank == 1;
    upload_tokens(&m, FULL, 0);
    if (errs)
        upload(at(&m, m.tokens.expert_ids + 5), &(int64_t){(int64_t)1 << 32}, sizeof(int64_t));
    FAILS(dispatch(&m, NULL), IRIS_ERR_ARGUMENT,
          "token 2 of rank 1 has the expert id 4294967296; expected 0 to 3");
    CHECK(holds_zeros(w, m.routed.counts, m.info.local_experts * sizeof(int32_t)));
    FAILS(combine(&m, NULL), IRIS_ERR_ARGUMENT, "not from a dispatch of these experts");

    upload_tokens(&m, FULL, 1);
    m.tokens.count += errs;
    FAILS(dispatch(&m, NULL), errs ? IRIS_ERR_ARGUMENT : IRIS_ERR_MISMATCH,
          errs ? "4 tokens, and max_tokens is 3" : "rank 1");
    m.tokens.count = 3;
    m.tokens.as_fp8 = errs;
    FAILS(dispatch(&m, NULL), IRIS_ERR_MISMATCH, "sent FP8");
    m.tokens.as_fp8 = 0;

    old.moe = m.moe;
    check_round(&old, FULL, 2);
    check_round(&m, FULL, 3);
    FAILS(combine(errs ? &old : &m, NULL), IRIS_ERR_MISMATCH, "from another dispatch");
    m.tokens.count -= errs;
    FAILS(combine(&m, NULL), IRIS_ERR_ARGUMENT, "the handle of rank 1");
    OK(combine(&old, NULL));
    expect_combined(&old, true);
    check_round(&m, MIXED, 4);
}

void a_rank_missing_from_a_dispatch_or_combine_is_named(world *outer)
{
    for (int combines = 0; combines < 2; combines++) {
        iris_options options = small_heap();
        iris_context *ctx;
        options.timeout = 1.5;
        OK(start_another(outer, &options, &ctx));
        const world w = world_of(ctx, outer->threads);
        mixture m = new_mixture(&w, NULL, options_of(2, 1, 8, 1, IRIS_FLOAT32), 0);
        check_round(&m, FULL, 0);
        if (w.rank == 0) {
            FAILS((combines ? combine : dispatch)(&m, NULL), IRIS_ERR_TIMEOUT,
                  "waiting for rank 1 ");
            FAILS(dispatch(&m, NULL), IRIS_ERR_TIMEOUT, "out of step for good");
        }
        OK(iris_barrier(outer->ctx));
        iris_finalize(ctx);
    }
}
