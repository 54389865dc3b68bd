/* usage: collective KIND BYTES [outside | skewed | chunked]
 * Makes one collective of floats on eight ranks and checks it, so that its launch can be counted.
 * "chunked" is "outside" in a team with small buffers, where few bytes take many chunks.
 */
#include "tests/support/check.h"

#include <stdbool.h>
#include <stdlib.h>

#define RANKS 8

static const char *kind, *variant;
static size_t count;

static float value_of(int rank, size_t i)
{
    return (float)((i * 7 + (size_t)rank * 13) % 1001);
}

static float expected(int own, size_t i)
{
    const int sender = (int)(i / count);
    float sum = 0;
    if (strcmp(kind, "all_gather") == 0)
        return value_of(sender, i % count);
    if (strcmp(kind, "all_to_all") == 0)
        return value_of(sender, (size_t)own * count + i % count);
    for (int rank = 0; rank < (strcmp(kind, "broadcast") == 0 ? 1 : RANKS); rank++)
        sum += value_of(rank, i);
    return sum;
}

/* Another context's heap is GPU memory outside this one's. */
static iris_context *context_of_one(int gpu)
{
    iris_context *ctx;
    const iris_options options = {sizeof options, .gpu = IRIS_GPU(gpu)};
    OK(iris_init(0, 1, NULL, NULL, &options, &ctx));
    return ctx;
}

static int rank_main(iris_context *ctx, void *user)
{
    const int own = iris_rank(ctx);
    const size_t in = strcmp(kind, "all_to_all") == 0 ? RANKS * count : count;
    const size_t out = strcmp(kind, "all_gather") == 0 ? RANKS * count : in;
    const bool is_chunked = strcmp(variant, "chunked") == 0;
    iris_context *owner = is_chunked || strcmp(variant, "outside") == 0 ? context_of_one(own) : ctx;
    if (is_chunked)
        OK(iris_team_create(ctx, (int[RANKS]){0, 1, 2, 3, 4, 5, 6, 7}, RANKS, &ctx));
    float *src, *dst, *host = malloc(out * sizeof *host);
    (void)user;
    OK(iris_alloc(owner, (in + 4) * sizeof *src, (void **)&src));
    OK(iris_alloc(owner, out * sizeof *dst, (void **)&dst));
    CHECK(host);
    src += strcmp(variant, "skewed") == 0 ? 1 + own % 3 : 0;
    for (size_t i = 0; i < in; i++)
        host[i] = value_of(own, i);
    OK(iris_write(owner, src, host, in * sizeof *host, iris_rank(owner), NULL));

    if (strcmp(kind, "all_reduce") == 0)
        OK(iris_all_reduce(ctx, dst, src, count, IRIS_FLOAT32, IRIS_SUM, NULL));
    else if (strcmp(kind, "broadcast") == 0)
        OK(iris_broadcast(ctx, dst, src, count * sizeof *src, 0, NULL));
    else
        OK((in == count ? iris_all_gather : iris_all_to_all)(ctx, dst, src, count * sizeof *src,
                                                             NULL));

    OK(iris_read(owner, host, dst, out * sizeof *host, iris_rank(owner), NULL));
    for (size_t i = 0; i < out; i++)
        CHECK(host[i] == expected(own, i));
    free(host);
    if (is_chunked)
        OK(iris_finalize(ctx));
    return owner != ctx && iris_finalize(owner) != IRIS_OK;
}

int main(int argc, char **argv)
{
    CHECK(argc >= 3);
    kind = argv[1];
    count = strtoul(argv[2], NULL, 10) / sizeof(float);
    variant = argc > 3 ? argv[3] : "";
    setenv("IRIS_HEAP_SIZE", "16M", 1);
    setenv("IRIS_FULL_TEAMS", "0", 1);
    OK(iris_run(RANKS, IRIS_RUN_PROCESSES, NULL, rank_main, NULL));
    return 0;
}
