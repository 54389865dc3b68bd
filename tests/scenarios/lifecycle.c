#include "scenario.h"

#include <iris/device.h>

#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>

/* Ranks that are threads share their counts, so all stand still while they are taken. */
static holdings take_stock(const world *w)
{
    holdings counts = {0};
    for (int turn = 0; turn < w->size; turn++) {
        OK(iris_barrier(w->ctx));
        if (turn == w->rank)
            counts = count_holdings();
    }
    OK(iris_barrier(w->ctx));
    return counts;
}

static void check_stock(const world *w, holdings before)
{
    OK(iris_barrier(w->ctx));
    CHECK(holdings_return_to(before));
    OK(iris_barrier(w->ctx));
}

/* Leaves a block, a stream and an event for iris_finalize to release. */
static void live_once(const world *w, int round)
{
    const iris_options options = small_heap();
    iris_context *ctx;
    iris_stream stream;
    iris_event *event;
    OK(start_another(w, &options, &ctx));
    const world again = world_of(ctx, w->threads);
    char *block = allocate(&again, KIB);
    OK(iris_stream_create(ctx, &stream));
    OK(iris_event_create(ctx, &event));
    write_data(&again, block, KIB, w->next, round);
    OK(iris_barrier(ctx));
    CHECK(holds_data(&again, block, KIB, w->previous, round));
    OK(iris_finalize(ctx));
}

static size_t malloc_in_use(void)
{
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    return 0; /* they replace the allocator */
#else
    const struct mallinfo2 use = mallinfo2();
    return use.uordblks + use.hblkhd;
#endif
}

void restarting_leaks_nothing(world *w)
{
    for (int round = 0; round < 5; round++)
        live_once(w, round);
    const holdings before = take_stock(w);
    const size_t memory_before = malloc_in_use();
    for (int round = 0; round < 30; round++)
        live_once(w, round);
    check_stock(w, before);
    /* Below one context a round; AddressSanitizer's run finds smaller leaks. Vendors' runtimes and
     * UCX keep caches of their own. */
    CHECK(own_info(w).gpu >= 0 || !maps_all(w) || malloc_in_use() < memory_before + 96 * KIB);
}

typedef struct team {
    const world *w;
    int first, size;
} team;

/* Two teams start at once, so each of their all-gathers is a slice of one over all ranks. */
static int gather_in_team(void *argument, void *all, const void *mine, size_t bytes, double timeout)
{
    const team *own = argument;
    char *everyone = malloc(bytes * (size_t)own->w->size);
    (void)timeout;
    CHECK(everyone);
    OK(iris_host_all_gather(own->w->ctx, everyone, mine, bytes));
    memcpy(all, everyone + bytes * (size_t)own->first, bytes * (size_t)own->size);
    free(everyone);
    return 0;
}

void contexts_live_side_by_side(world *w)
{
    team own = {w, w->rank / 4 * 4, 4};
    iris_options options = small_heap();
    options.heap_size += (size_t)own.first * MIB;
    iris_context *ctx;
    OK(iris_init(w->rank % 4, 4, gather_in_team, &own, &options, &ctx));
    const world part = world_of(ctx, w->threads);
    char *whole_block = allocate(w, KIB), *team_block = allocate(&part, KIB);
    write_data(w, whole_block, KIB, w->next, 0);
    write_data(&part, team_block, KIB, part.next, 1 + own.first);
    FAILS(iris_free(ctx, whole_block), IRIS_ERR_ARGUMENT, "not in this context's heap");
    for (int i = 0; i <= own.first; i++)
        OK(iris_barrier(ctx));
    CHECK(holds_data(&part, team_block, KIB, part.previous, 1 + own.first));
    OK(iris_finalize(ctx));
    OK(iris_barrier(w->ctx));
    CHECK(holds_data(w, whole_block, KIB, w->previous, 0));
}

static void check_refusal(const world *w, iris_options of_last_rank, iris_status status,
                          const char *text)
{
    const iris_options usual = small_heap();
    iris_context *ctx = NULL;
    FAILS(start_another(w, w->rank == w->size - 1 ? &of_last_rank : &usual, &ctx), status, text);
    CHECK(ctx == NULL);
}

#define OPTIONS(...) ((iris_options){sizeof(iris_options), __VA_ARGS__})

void start_up_fails_on_every_rank_or_on_none(world *w)
{
    live_once(w, 0);
    const holdings before = take_stock(w);
    check_refusal(w, OPTIONS(.heap_size = 2 * MIB), IRIS_ERR_MISMATCH, "2 MiB");
    check_refusal(w, OPTIONS(.heap_size = MIB, .backend = "tpu"), IRIS_ERR_ARGUMENT, "'tpu'");
    check_refusal(w, OPTIONS(.heap_size = MIB, .timeout = -3), IRIS_ERR_ARGUMENT, "timeout is -3");
    check_refusal(w, (iris_options){0}, IRIS_ERR_ARGUMENT, "IRIS_OPTIONS_INIT");
    if (own_info(w).gpu >= 0) {
        check_refusal(w, OPTIONS(.heap_size = MIB, .backend = "cpu"), IRIS_ERR_MISMATCH, "has cpu");
        check_refusal(w, OPTIONS(.heap_size = MIB, .gpu = IRIS_GPU(99)), IRIS_ERR_ARGUMENT,
                      "GPU 99");
    }

    iris_context *ctx;
    void *block;
    FAILS(start_another(w, &OPTIONS(.heap_size = SIZE_MAX), &ctx), IRIS_ERR_MEMORY,
          "lower the heap_size option");
    FAILS(start_another(w, &OPTIONS(.heap_size = GIB << 25), &ctx), IRIS_ERR_MEMORY,
          "lower the heap_size option");
    OK(start_another(w, &OPTIONS(.heap_size = 1), &ctx));
    OK(iris_alloc(ctx, 1, &block));
    OK(iris_finalize(ctx));
    check_stock(w, before);
}

/* Raises one rank's limit by one at a time, so that each step that takes a descriptor fails. */
void running_out_of_descriptors_fails_cleanly(world *w)
{
    const iris_options options = small_heap();
    const holdings before = take_stock(w);
    struct rlimit usual;
    CHECK(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    iris_context *ctx = NULL;
    int failures = 0;
    for (rlim_t limit = 3; !ctx; limit++) {
        if (w->rank == 1)
            CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit, usual.rlim_max}) == 0);
        const iris_status status = start_another(w, &options, &ctx);
        CHECK(setrlimit(RLIMIT_NOFILE, &usual) == 0);
        if (status != IRIS_OK) {
            SAYS("ulimit -n");
            CHECK(++failures < 500);
            check_stock(w, before);
        }
    }
    CHECK(failures >= 4);
    OK(iris_finalize(ctx));
}

static int greet_everyone(iris_context *ctx, void *argument)
{
    const world w = world_of(ctx, false);
    char *slots = allocate(&w, 8 * IRIS_MAX_MAPPED);
    (void)argument;
    for (int peer = 0; peer < w.size; peer++)
        iris_store(w.dev, &slots[8 * w.rank], (char)(w.rank ^ peer), peer);
    OK(iris_barrier(ctx));
    for (int peer = 0; peer < w.size; peer++)
        CHECK(slots[8 * peer] == (w.rank ^ peer));
    return 0;
}

void the_largest_job_starts(world *w)
{
    const iris_options options = small_heap();
    const iris_run_mode mode = w->threads ? IRIS_RUN_THREADS : IRIS_RUN_PROCESSES;
    OK(iris_run(IRIS_MAX_MAPPED, mode, &options, greet_everyone, NULL));
    FAILS(iris_run(IRIS_MAX_MAPPED + 1, mode, &options, greet_everyone, NULL), IRIS_ERR_ARGUMENT,
          "1 to 72");
}
