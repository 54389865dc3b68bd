/* What the two GEMM examples share: C = A B, a tile at a time. The multiplication is plain on
 * purpose; the examples are about what happens to a tile once it is done. */
#ifndef GEMM_H
#define GEMM_H

#include <iris/kernel.h>

#define M 256
#define N 256
#define K 64
#define TILE 32
#define TILES (M / TILE * (N / TILE))
#define TILE_BYTES (TILE * TILE * sizeof(float))

typedef struct {
    float a[M][K], b[K][N], c[M][N];
} matrices;

typedef struct {
    iris_device dev;
    matrices *m;
    float *inbox;
    uint64_t *arrived;
    uint64_t round;
    int fused;
} gemm_args;

IRIS_FUNCTION float *corner_of(const gemm_args *args, uint32_t tile)
{
    return &args->m->c[tile / (N / TILE) * TILE][tile % (N / TILE) * TILE];
}

/* The block computes a tile, over k from `first` up to `end`, in its shared memory. */
IRIS_FUNCTION float *multiply_tile(const gemm_args *args, uint32_t tile, int first, int end)
{
    float *out = (float *)iris_shared_memory();
    const uint32_t top = tile / (N / TILE) * TILE, left = tile % (N / TILE) * TILE;
    for (uint32_t i = iris_thread_index(); i < TILE * TILE; i += iris_block_size()) {
        float sum = 0;
        for (int k = first; k < end; k++)
            sum += args->m->a[top + i / TILE][k] * args->m->b[k][left + i % TILE];
        out[i] = sum;
    }
    return out;
}

/* `stride` is that of `from`, in floats. */
IRIS_FUNCTION void put_tile(const gemm_args *args, uint32_t tile, const float *from, size_t stride,
                            int peer)
{
    iris_put_2d(args->dev, corner_of(args, tile), N * sizeof(float), from, stride * sizeof(float),
                TILE * sizeof(float), TILE, peer, IRIS_BLOCK);
}

#if IRIS_TARGET_CPU
#include "example.h"

typedef int gemm_step(iris_context *ctx, const gemm_args *args, iris_stream stream);

/* Small whole numbers, so that the result is exact in any order. */
static void fill_inputs(matrices *m)
{
    for (int k = 0; k < K; k++) {
        for (int i = 0; i < M; i++)
            m->a[i][k] = (float)((i * 7 + k * 3) % 17 - 8);
        for (int j = 0; j < N; j++)
            m->b[k][j] = (float)((j * 5 + k * k) % 13 - 6);
    }
}

static size_t count_wrong(const matrices *m)
{
    size_t wrong = 0;
    for (int i = 0; i < M * N; i++) {
        float sum = 0;
        for (int k = 0; k < K; k++)
            sum += m->a[i / N][k] * m->b[k][i % N];
        wrong += m->c[i / N][i % N] != sum;
    }
    return wrong;
}

/* Times `step` bulk-synchronous and then fused, and checks both. */
static int compare_forms(iris_context *ctx, gemm_args args, gemm_step *step)
{
    enum {
        ROUNDS = 5
    };
    const int rank = iris_rank(ctx);
    matrices host = {0};
    iris_stream stream;
    iris_event *start, *end;
    size_t wrong = 0;
    fill_inputs(&host);
    TRY(iris_alloc(ctx, sizeof host, (void **)&args.m));
    TRY(iris_stream_create(ctx, &stream));
    TRY(iris_event_create(ctx, &start));
    TRY(iris_event_create(ctx, &end));
    for (args.fused = 0; args.fused < 2; args.fused++) {
        double seconds;
        memset(host.c, 0, sizeof host.c);
        TRY(iris_write(ctx, args.m, &host, sizeof host, rank, NULL));
        TRY(iris_barrier(ctx));
        for (int round = 0; round <= ROUNDS; round++) {
            args.round++;
            if (step(ctx, &args, stream) != 0)
                return 1;
            TRY(iris_event_record(ctx, round == 0 ? start : end, stream));
        }
        TRY(iris_event_elapsed(ctx, start, end, &seconds));
        TRY(iris_read(ctx, host.c, args.m->c, sizeof host.c, rank, NULL));
        wrong += count_wrong(&host);
        if (rank == 0)
            printf("%-17s %9.1f us\n", args.fused ? "fused" : "bulk-synchronous",
                   seconds * 1e6 / ROUNDS);
    }
    return example_verdict(ctx, wrong);
}
#endif

#endif
