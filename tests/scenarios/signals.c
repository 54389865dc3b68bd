#include <iris/kernel.h>

#define WORDS 96
#define FIRST_ROUND (((uint64_t)1 << 32) - 10)

typedef struct signal_args {
    iris_device dev;
    uint64_t *signals, *data, *wrong;
    uint64_t rounds;
    int constant;
} signal_args;

#define EXPECT(condition) (*args->wrong = *args->wrong || (condition) ? *args->wrong : __LINE__)

IRIS_KERNEL(compare, signal_args, args)
{
    const uint64_t big = (uint64_t)1 << 63;
    uint64_t *three = args->signals;
    size_t index = 9;
    iris_signal(args->dev, &three[0], 5, IRIS_SIGNAL_SET, 0);
    iris_signal(args->dev, &three[0], 2, IRIS_SIGNAL_ADD, 0);
    iris_signal(args->dev, &three[2], big, IRIS_SIGNAL_SET, 0);
    for (uint64_t value = 6; value <= 8; value++) {
        EXPECT(iris_test(args->dev, three, IRIS_CMP_EQ, value) == (7 == value));
        EXPECT(iris_test(args->dev, three, IRIS_CMP_NE, value) == (7 != value));
        EXPECT(iris_test(args->dev, three, IRIS_CMP_GT, value) == (7 > value));
        EXPECT(iris_test(args->dev, three, IRIS_CMP_GE, value) == (7 >= value));
        EXPECT(iris_test(args->dev, three, IRIS_CMP_LT, value) == (7 < value));
        EXPECT(iris_test(args->dev, three, IRIS_CMP_LE, value) == (7 <= value));
    }
    EXPECT(iris_test_all(args->dev, three, 3, IRIS_CMP_LE, big) &&
           !iris_test_all(args->dev, three, 3, IRIS_CMP_LT, big));
    EXPECT(!iris_test_any(args->dev, three, 3, IRIS_CMP_EQ, 1, &index) && index == 9);
    EXPECT(iris_test_any(args->dev, three, 3, IRIS_CMP_EQ, 0, &index) && index == 1);
    EXPECT(iris_wait_any(args->dev, three, 3, IRIS_CMP_GT, 7, &index) == IRIS_OK && index == 2);
    EXPECT(iris_wait_all(args->dev, three, 3, IRIS_CMP_NE, 1) == IRIS_OK);
    EXPECT(iris_wait_any(args->dev, three, 0, IRIS_CMP_GT, 7, &index) == IRIS_ERR_ARGUMENT);
}

IRIS_FUNCTION uint64_t word_for(uint64_t i, int rank, uint64_t round)
{
    return round << 16 | (uint64_t)rank << 8 | i;
}

/* Every rank sends every rank a message each round. Signal r is rank r's, and signal 8 counts the
 * ranks that have read this rank's last message. */
IRIS_KERNEL(exchange, signal_args, args)
{
    const int rank = args->dev.rank, ranks = args->dev.num_ranks;
    uint64_t *message = (uint64_t *)iris_shared_memory();
    uint64_t wrong = 0;
    for (uint64_t round = 0; round < args->rounds; round++) {
        for (uint64_t i = iris_thread_index(); i < WORDS; i += iris_block_size())
            message[i] = word_for(i, rank, round);
        if (iris_thread_index() == 0)
            iris_wait_until(args->dev, &args->signals[8], IRIS_CMP_EQ, round * (uint64_t)ranks);
        for (int peer = 0; peer < ranks; peer++)
            iris_put_signal(args->dev, &args->data[rank * WORDS], message, 8 * WORDS,
                            &args->signals[rank], FIRST_ROUND + round, IRIS_SIGNAL_SET, peer,
                            IRIS_BLOCK);
        if (iris_thread_index() == iris_block_size() - 1)
            iris_wait_all(args->dev, args->signals, (size_t)ranks, IRIS_CMP_GE,
                          FIRST_ROUND + round);
        iris_sync(IRIS_BLOCK);
        for (int i = (int)iris_thread_index(); i < ranks * WORDS; i += (int)iris_block_size())
            wrong += args->data[i] != word_for((uint64_t)i % WORDS, i / WORDS, round);
        iris_sync(IRIS_BLOCK);
        for (int peer = 0; peer < ranks && iris_thread_index() == 0; peer++)
            iris_signal(args->dev, &args->signals[8], 1, IRIS_SIGNAL_ADD, peer);
    }
    iris_atomic_add(args->dev, args->wrong, wrong, rank);
}

IRIS_KERNEL(meet, signal_args, args)
{
    const int rank = args->dev.rank, ranks = args->dev.num_ranks;
    uint64_t wrong = 0;
    for (uint64_t round = 0; round < args->rounds; round++) {
        const uint64_t word = word_for(0, rank, round);
        const int next = (rank + 1) % ranks;
        if (iris_is_mapped(args->dev, next))
            iris_store(args->dev, &args->data[iris_thread_index()], word, next);
        else
            iris_put(args->dev, &args->data[iris_thread_index()], &word, 8, next, IRIS_THREAD);
        wrong += iris_sync_ranks(args->dev, IRIS_BLOCK) != IRIS_OK;
        wrong += args->data[(iris_thread_index() + 1) % iris_block_size()] !=
                 word_for(0, (rank + ranks - 1) % ranks, round);
        wrong += iris_sync_ranks(args->dev, IRIS_BLOCK) != IRIS_OK;
    }
    iris_atomic_add(args->dev, args->wrong, wrong, rank);
}

/* Fences turn relaxed atomics into a release and an acquire. */
IRIS_KERNEL(publish_with_fences, signal_args, args)
{
    const int rank = args->dev.rank, next = (rank + 1) % args->dev.num_ranks;
    iris_store_streaming(args->dev, args->data, args->rounds, next);
    iris_quiet(args->dev);
    iris_atomic_store_explicit(args->dev, args->signals, 1, next, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    while (
        !iris_atomic_load_explicit(args->dev, args->signals, rank, IRIS_RELAXED, IRIS_SCOPE_SYSTEM))
        continue;
    iris_fence(args->dev);
    *args->wrong += *args->data != args->rounds;
}

IRIS_KERNEL(wait_in_vain, signal_args, args)
{
    for (uint64_t round = 0; round < args->rounds; round++)
        *args->wrong = iris_wait_until(args->dev, &args->signals[1], IRIS_CMP_GE, 42);
}

IRIS_KERNEL(misuse_constant, signal_args, args)
{
    if (args->rounds == 0)
        iris_signal(args->dev, args->signals, 1, (iris_signal_op)args->constant, 0);
    else if (args->rounds == 1)
        *args->wrong = iris_wait_until(args->dev, args->signals, (iris_cmp)args->constant, 1);
    else
        iris_put(args->dev, args->signals, args->wrong, 8, 0, (iris_group)args->constant);
}

#if IRIS_TARGET_CPU

#include "scenario.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Also loads the kernel everywhere before any rank waits in it. */
static signal_args new_args(const world *w, const iris_kernel *kernel, uint64_t rounds)
{
    OK(iris_kernel_load(w->ctx, kernel));
    uint64_t *words = allocate(w, 8 * (64 + 8 * WORDS));
    return (signal_args){w->dev, words, words + 64, words + 32, rounds, 0};
}

void every_comparison_tests_and_waits(world *w)
{
    const signal_args args = new_args(w, &compare, 0);
    LAUNCH(w, compare, GRID(1, 1), args, NULL);
    if (word_at(w, args.wrong, 0))
        fail_at(__FILE__, (int)word_at(w, args.wrong, 0), "a comparison");
}

void data_precedes_its_signal_round_after_round(world *w)
{
    for (uint32_t threads = 1; threads < 40; threads += 34) {
        const signal_args args = new_args(w, &exchange, 30);
        if (w->rank == 1)
            pause_for(0.02);
        LAUNCH(w, exchange, ((iris_grid){1, threads, 8 * WORDS}), args, NULL);
        OK(iris_barrier(w->ctx));
        CHECK(word_at(w, args.wrong, w->rank) == 0 &&
              word_at(w, &args.signals[8], w->rank) == 30 * (uint64_t)w->size);
    }
    if (!maps_all(w))
        return;
    const signal_args args = new_args(w, &publish_with_fences, 77);
    LAUNCH(w, publish_with_fences, GRID(1, 1), args, NULL);
    CHECK(word_at(w, args.wrong, w->rank) == 0);
}

void a_barrier_in_a_kernel_orders_all_ranks(world *w)
{
    for (uint32_t threads = 1; threads < 12; threads += 5) {
        const signal_args args = new_args(w, &meet, 15);
        LAUNCH(w, meet, GRID(1, threads), args, NULL);
        CHECK(word_at(w, args.wrong, w->rank) == 0);
    }
}

/* A message hops round the ring, all of it enqueued before the first is sent. */
void hosts_signal_and_wait_on_streams(world *w)
{
    enum {
        LAPS = 10,
        BYTES = 5000
    };
    char *slots = allocate(w, (LAPS + 1) * BYTES);
    uint64_t *signal = allocate(w, 8);
    iris_stream stream;
    OK(iris_stream_create(w->ctx, &stream));
    write_data(w, slots, BYTES, w->rank, 0);
    OK(iris_barrier(w->ctx));
    for (size_t lap = 0; lap < LAPS; lap++) {
        const size_t arrives_in = w->next == 0 ? lap + 1 : lap;
        OK(iris_wait_signal(w->ctx, signal, IRIS_CMP_GT, lap, stream));
        OK(iris_write_signal(w->ctx, slots + arrives_in * BYTES, slots + lap * BYTES, BYTES, signal,
                             1, IRIS_SIGNAL_ADD, w->next, stream));
    }
    if (w->rank == 0) {
        OK(iris_write_signal(w->ctx, NULL, NULL, 0, signal, 1, IRIS_SIGNAL_SET, 0, NULL));
        OK(iris_wait_signal(w->ctx, signal, IRIS_CMP_EQ, LAPS + 1, NULL));
        CHECK(holds_data(w, slots + LAPS * BYTES, BYTES, 0, 0));
    }
}

void a_reused_block_holds_no_old_signal(world *w)
{
    for (int round = 0; round < 20; round++) {
        uint64_t *block = allocate(w, 512);
        unsigned char *data = new_data(256, w->rank, round);
        if (w->rank == round % 2)
            pause_for(0.002);
        OK(iris_write_signal(w->ctx, block + 32, data, 256, block, 1, IRIS_SIGNAL_SET, w->next,
                             NULL));
        OK(iris_wait_signal(w->ctx, block, IRIS_CMP_EQ, 1, NULL));
        CHECK(holds_data(w, block + 32, 256, w->previous, round));
        OK(iris_free(w->ctx, block));
        free(data);
    }
}

/* The kernel waits twenty times, and only the first may take the whole timeout. */
void a_lost_signal_is_named_at_the_deadline(world *w)
{
    iris_options options = small_heap();
    options.timeout = 0.8;
    iris_context *ctx;
    iris_stream stream;
    OK(start_another(w, &options, &ctx));
    const world impatient = world_of(ctx, w->threads);
    OK(iris_kernel_load(ctx, &wait_in_vain));
    OK(iris_stream_create(ctx, &stream));
    OK(iris_barrier(w->ctx));
    uint64_t *words = allocate(&impatient, 512);
    const signal_args args = {impatient.dev, words, NULL, words + 32, 20, 0};
    OK(iris_write_signal(ctx, NULL, NULL, 0, &words[1], 41, IRIS_SIGNAL_SET, w->rank, NULL));
    const double start = now();
    LAUNCH(&impatient, wait_in_vain, GRID(1, 1), args, stream);
    FAILS(iris_stream_sync(ctx, stream), IRIS_ERR_TIMEOUT,
          "(heap offset 8) to be >= 42; it last saw 41");
    SAYS(w->rank ? "on rank 1" : "on rank 0");
    CHECK(now() - start >= 0.5 && word_at(&impatient, args.wrong, w->rank) == IRIS_ERR_TIMEOUT);

    /* The context goes on. */
    OK(iris_barrier(w->ctx));
    OK(iris_write_signal(ctx, NULL, NULL, 0, &words[1], 42, IRIS_SIGNAL_SET, w->next, NULL));
    OK(iris_barrier(w->ctx));
    OK(iris_wait_signal(ctx, &words[1], IRIS_CMP_EQ, 42, NULL));
    OK(iris_barrier(w->ctx));
    OK(iris_finalize(ctx));
}

static int die_or_wait(iris_context *ctx, void *witnesses)
{
    const world w = world_of(ctx, false);
    const signal_args args = new_args(&w, &wait_in_vain, 1);
    if (w.rank == 1) {
        pause_for(0.1);
        raise(SIGKILL);
    }
    if (w.rank == 0)
        FAILS(iris_launch(ctx, &wait_in_vain, GRID(1, 1), &args, sizeof args, NULL), IRIS_ERR_PEER,
              "it last saw 0");
    else
        FAILS(iris_all_reduce(ctx, args.data, args.data, 1, IRIS_INT64, IRIS_SUM, NULL),
              IRIS_ERR_PEER, "in a collective");
    SAYS("rank 1 has died");
    __atomic_fetch_add((int *)witnesses, 1, __ATOMIC_RELAXED);
    return 0;
}

/* The launcher kills ranks that have not given up five seconds after the death. */
void a_wait_gives_up_when_a_rank_dies(world *w)
{
    iris_options options = small_heap();
    options.timeout = IRIS_NO_TIMEOUT;
    int *witnesses =
        mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(witnesses != MAP_FAILED);
    FAILS(iris_run(w->size, IRIS_RUN_PROCESSES, &options, die_or_wait, witnesses), IRIS_ERR_PEER,
          "signal 9");
    CHECK(*witnesses == 2);
}

void constants_of_the_wrong_kind_are_refused(world *w)
{
    static const struct {
        int constant;
        const char *text;
    } cases[] = {{IRIS_CMP_EQ, "0x500, which is not an iris_signal_op"},
                 {IRIS_SIGNAL_SET, "not an iris_cmp"},
                 {IRIS_SCOPE_BLOCK, "not an iris_group"}};
    signal_args args = new_args(w, &misuse_constant, 0);
    for (args.rounds = 0; args.rounds < COUNT_OF(cases); args.rounds++) {
        args.constant = cases[args.rounds].constant;
        FAILS(iris_launch(w->ctx, &misuse_constant, GRID(1, 1), &args, sizeof args, NULL),
              IRIS_ERR_ARGUMENT, cases[args.rounds].text);
    }
    CHECK(word_at(w, args.wrong, 0) == IRIS_ERR_ARGUMENT);
    FAILS(iris_wait_signal(w->ctx, args.signals, (iris_cmp)IRIS_SIGNAL_ADD, 0, NULL),
          IRIS_ERR_ARGUMENT, "cmp is 0x401");
    FAILS(iris_write_signal(w->ctx, args.signals, args.wrong, 8, args.data, 1,
                            (iris_signal_op)IRIS_SUM, 0, NULL),
          IRIS_ERR_ARGUMENT, "op is 0x700");
    FAILS(iris_all_reduce(w->ctx, args.signals, args.wrong, 1, (iris_dtype)IRIS_SUM,
                          (iris_op)IRIS_INT64, NULL),
          IRIS_ERR_ARGUMENT, "dtype is 0x700");
    CHECK(holds_zeros(w, args.signals, 8));
}

#endif
