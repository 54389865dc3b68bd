/* usage: fused experts | fp8 | norm ROWS
 * Makes the fused calls on eight ranks, in a large model's shapes, so that they can be counted.
 * For experts, each rank prints the least bytes that its dispatch and its combine must send.
 * A norm follows a plain all-reduce of the same rows.
 */
#include "tests/support/check.h"

#include <iris/device.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define RANKS 8
#define TOKENS ((size_t)128)
#define HIDDEN ((size_t)7168)
#define TOP_K 8
#define EXPERTS 32
#define ROW_BYTES (HIDDEN * sizeof(iris_bf16))

static char **arguments;

static void *allocate(iris_context *ctx, size_t bytes, const void *data)
{
    void *block;
    OK(iris_alloc(ctx, bytes, &block));
    if (data)
        OK(iris_write(ctx, block, data, bytes, iris_rank(ctx), NULL));
    return block;
}

static int64_t id_of(int rank, size_t token, size_t k)
{
    const uint32_t hash = (uint32_t)(token * RANKS + (size_t)rank + 1) * 2654435761U >> 16;
    return (int64_t)((hash + k * (hash >> 8 | 1)) % EXPERTS);
}

static size_t tokens_between(int sender, int receiver)
{
    size_t count = 0;
    for (size_t token = 0; token < TOKENS && sender != receiver; token++) {
        bool goes = false;
        for (size_t k = 0; k < TOP_K; k++)
            goes |= id_of(sender, token, k) / (EXPERTS / RANKS) == receiver;
        count += goes;
    }
    return count;
}

static void run_experts(iris_context *ctx, iris_bf16 *values, bool as_fp8)
{
    const iris_moe_options options = {sizeof options, EXPERTS, TOP_K,
                                      HIDDEN,         TOKENS,  IRIS_BFLOAT16};
    const int own = iris_rank(ctx);
    iris_moe_info info = IRIS_MOE_INFO_INIT;
    iris_moe *moe;
    int64_t ids[TOKENS * TOP_K];
    float weights[TOKENS * TOP_K];
    for (size_t i = 0; i < TOKENS * TOP_K; i++) {
        ids[i] = id_of(own, i / TOP_K, i % TOP_K);
        weights[i] = 1.0F / TOP_K;
    }
    OK(iris_moe_create(ctx, NULL, &options, &moe));
    OK(iris_moe_get_info(ctx, moe, &info));
    const size_t rows = info.local_experts * info.capacity, scales = HIDDEN / IRIS_FP8_GROUP * 4;
    const iris_tokens tokens = {allocate(ctx, TOKENS * ROW_BYTES, values),
                                allocate(ctx, sizeof ids, ids), TOKENS, as_fp8};
    const iris_routed routed = {allocate(ctx, rows * ROW_BYTES, NULL),
                                allocate(ctx, rows * scales, NULL), allocate(ctx, 64, NULL),
                                allocate(ctx, info.handle_bytes, NULL)};
    char *combined = allocate(ctx, TOKENS * ROW_BYTES, NULL);
    const float *on_gpu = allocate(ctx, sizeof weights, weights);
    size_t sent = 0, returned = 0;
    for (int rank = 0; rank < RANKS; rank++) {
        sent += tokens_between(own, rank) * (as_fp8 ? HIDDEN + scales : ROW_BYTES);
        returned += tokens_between(rank, own) * ROW_BYTES;
    }
    printf("%d %zu %zu\n", own, sent, returned);
    fflush(stdout);
    OK(iris_moe_dispatch(ctx, moe, &routed, &tokens, NULL));
    if (as_fp8)
        return;
    OK(iris_moe_combine(ctx, moe, combined, routed.rows, on_gpu, TOKENS, routed.handle, NULL));
    for (size_t token = 0; token < TOKENS; token++) {
        iris_bf16 row[HIDDEN];
        OK(iris_read(ctx, row, combined + token * ROW_BYTES, ROW_BYTES, own, NULL));
        CHECK(memcmp(row, values + token * HIDDEN, ROW_BYTES) == 0);
    }
}

static void run_norm(iris_context *ctx, iris_bf16 *values, size_t rows)
{
    const size_t bytes = rows * ROW_BYTES;
    char *src = allocate(ctx, bytes, values), *dst = allocate(ctx, 2 * bytes, NULL);
    OK(iris_all_reduce(ctx, dst, src, rows * HIDDEN, IRIS_BFLOAT16, IRIS_SUM, NULL));
    OK(iris_read(ctx, values, dst, bytes, iris_rank(ctx), NULL));
    OK(iris_all_reduce_rms_norm(ctx, dst, dst + bytes, src, NULL, src, rows, HIDDEN, IRIS_BFLOAT16,
                                0, NULL));
    OK(iris_read(ctx, values + rows * HIDDEN, dst + bytes, bytes, iris_rank(ctx), NULL));
    CHECK(memcmp(values, values + rows * HIDDEN, bytes) == 0);
}

static int rank_main(iris_context *ctx, void *user)
{
    iris_bf16 *values = malloc(2 * TOKENS * ROW_BYTES);
    (void)user;
    CHECK(values);
    for (size_t i = 0; i < TOKENS * HIDDEN; i++)
        values[i] = iris_float_to_bf16((float)((i * 7 + (size_t)iris_rank(ctx)) % 31));
    if (strcmp(arguments[1], "norm") == 0)
        run_norm(ctx, values, strtoul(arguments[2], NULL, 10));
    else
        run_experts(ctx, values, strcmp(arguments[1], "fp8") == 0);
    free(values);
    return 0;
}

int main(int argc, char **argv)
{
    CHECK(argc >= 2);
    arguments = argv;
    setenv("IRIS_HEAP_SIZE", "160M", 1);
    setenv("IRIS_FULL_TEAMS", "0", 1);
    OK(iris_run(RANKS, IRIS_RUN_PROCESSES, NULL, rank_main, NULL));
    return 0;
}
