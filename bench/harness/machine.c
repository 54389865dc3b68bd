#include "harness/machine.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MEBIBYTE ((uint64_t)1 << 20)

static iris_rank_info info_of(const iris_context *ctx, int rank)
{
    iris_rank_info info = IRIS_RANK_INFO_INIT;
    iris_get_rank_info(ctx, rank, &info);
    return info;
}

bool bench_maps_all(const iris_context *ctx)
{
    bool all = true;
    for (int rank = 0; rank < iris_num_ranks(ctx); rank++)
        all &= info_of(ctx, rank).mapped != 0;
    return all;
}

static bool share_device(const iris_context *ctx, int a, int b)
{
    const iris_rank_info first = info_of(ctx, a), second = info_of(ctx, b);
    return strcmp(first.host, second.host) == 0 && strcmp(first.device_id, second.device_id) == 0;
}

static int sharers_of(const iris_context *ctx, int rank)
{
    int sharers = 1;
    for (int other = 0; other < iris_num_ranks(ctx); other++)
        sharers += other != rank && share_device(ctx, rank, other);
    return sharers;
}

/* The rank with the least memory to itself. */
typedef struct room {
    uint64_t each, device;
    int sharers;
} room;

static room tightest_room(const iris_context *ctx)
{
    room least = {UINT64_MAX, 0, 1};
    for (int rank = 0; rank < iris_num_ranks(ctx); rank++) {
        const uint64_t device = info_of(ctx, rank).free_memory;
        const int sharers = sharers_of(ctx, rank);
        if (device / (uint64_t)sharers < least.each)
            least = (room){device / (uint64_t)sharers, device, sharers};
    }
    return least;
}

static bool refuse_size(bench_message *why, const char *flag, uint64_t bytes, room space)
{
    return bench_refuse(
        why, "%s of %s does not fit: the device has %s free for %d rank%s, so at most %s each",
        flag, BENCH_SIZE(bytes), BENCH_SIZE(space.device), space.sharers,
        space.sharers == 1 ? "" : "s", BENCH_SIZE(space.each));
}

static void reduce(const iris_context *ctx, const char *what, uint64_t *size, uint64_t most,
                   const char *limit, uint64_t limit_size)
{
    if (*size <= most)
        return;
    if (iris_rank(ctx) == 0)
        printf("Notice: the default %s of %s is reduced to %s, since %s is %s.\n", what,
               BENCH_SIZE(*size), BENCH_SIZE(most), limit, BENCH_SIZE(limit_size));
    *size = most;
}

bool bench_fit_sizes(const iris_context *ctx, const bench_spec *spec, bench_flags *flags,
                     bench_message *why)
{
    const room space = tightest_room(ctx);
    if (flags->baseline && spec->gpu_baseline_copies && info_of(ctx, 0).gpu >= 0)
        flags->buffers = 2;
    const char *buffers = flags->buffers == 2 ? "twice --buffer_size" : "--buffer_size";
    const uint64_t asked = flags->buffer_asked ? flags->buffers * flags->buffer_size : 0;
    if (flags->heap_source && flags->heap_size > space.each)
        return refuse_size(why, flags->heap_source, flags->heap_size, space);
    if (asked > space.each)
        return refuse_size(why, buffers, asked, space);
    if (flags->heap_source && asked > flags->heap_size)
        return bench_refuse(
            why, "%s of %s (%" PRIu64 " bytes) is larger than %s of %s (%" PRIu64 " bytes)",
            buffers, BENCH_SIZE(asked), asked, flags->heap_source, BENCH_SIZE(flags->heap_size),
            flags->heap_size);

    /* Defaults leave a quarter of the memory to whatever else runs there. */
    const uint64_t comfortable = space.each / 4 * 3 / MEBIBYTE * MEBIBYTE;
    if (!flags->heap_source) {
        reduce(ctx, "heap", &flags->heap_size, comfortable > asked ? comfortable : asked,
               "each rank's share of the free memory", space.each);
        flags->heap_size = flags->heap_size > asked ? flags->heap_size : asked;
    }
    if (!flags->buffer_asked)
        reduce(ctx, "buffer", &flags->buffer_size, flags->heap_size / flags->buffers, "the heap",
               flags->heap_size);
    flags->buffer_size -= flags->buffer_size % flags->datatype->size;
    const uint64_t least =
        spec->sweep ? 256 * (uint64_t)iris_num_ranks(ctx) : flags->datatype->size;
    return flags->buffer_size >= least ||
           bench_refuse(why, "the buffer has %s and needs at least %s",
                        BENCH_SIZE(flags->buffer_size), BENCH_SIZE(least));
}

static void print_sharing(const iris_context *ctx, int rank)
{
    for (int earlier = 0; earlier < rank; earlier++)
        if (share_device(ctx, rank, earlier))
            return;
    if (sharers_of(ctx, rank) == 1)
        return;
    printf("Note: ranks %d", rank);
    for (int later = rank + 1; later < iris_num_ranks(ctx); later++)
        if (share_device(ctx, rank, later))
            printf(", %d", later);
    printf(" share one device, so the figures show %s, not a link between GPUs.\n",
           info_of(ctx, rank).gpu < 0 ? "the host's memory" : "its memory");
}

void bench_print_machine(const iris_context *ctx, const bench_spec *spec, const bench_flags *flags)
{
    const int ranks = iris_num_ranks(ctx);
    printf("%s: %s backend, %d rank%s", spec->name, info_of(ctx, 0).backend, ranks,
           ranks == 1 ? "" : "s");
    if (!spec->method.hops)
        printf(", %s buffer of %s", flags->datatype->name, BENCH_SIZE(flags->buffer_size));
    if (!spec->method.hops && !spec->collectives)
        printf(", block size %" PRIu64, flags->block_size);
    printf(", median of %" PRIu64 "\n", flags->experiments);
    size_t cache = 0;
    for (int rank = 0; rank < ranks; rank++) {
        const iris_rank_info info = info_of(ctx, rank);
        if (info.gpu < 0)
            printf("  rank %d: %s, %d thread%s\n", rank, info.device_name, info.processors,
                   info.processors == 1 ? "" : "s");
        else
            printf("  rank %d: %s (%s)\n", rank, info.device_name, info.device_id);
        cache = info.cache_size > cache ? info.cache_size : cache;
    }
    for (int rank = 0; rank < ranks; rank++)
        print_sharing(ctx, rank);
    if (spec->sweep && cache)
        printf("Note: small sizes fit in the %s cache, so their figures are not those of memory.\n",
               BENCH_SIZE(cache));
    else if (flags->buffer_size <= cache && !spec->method.hops)
        printf(
            "Note: the buffer fits in the %s cache, so the figures may not be those of memory.\n",
            BENCH_SIZE(cache));
    fflush(stdout);
}

void bench_machine_caption(const iris_context *ctx, char *caption, size_t room_for_it)
{
    const iris_rank_info info = info_of(ctx, 0);
    snprintf(caption, room_for_it, "%s backend, %s", info.backend, info.device_name);
}
