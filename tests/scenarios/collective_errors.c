#include "scenario.h"

#include <signal.h>
#include <sys/mman.h>

static void check_a_sum_works(const world *w, int64_t *word, iris_stream stream)
{
    const int64_t own = w->rank + 1;
    OK(iris_write(w->ctx, word, &own, sizeof own, w->rank, NULL));
    OK(iris_all_reduce(w->ctx, word, word, 1, IRIS_INT64, IRIS_SUM, stream));
    OK(iris_stream_sync(w->ctx, stream));
    CHECK(word_at(w, word, w->rank) == (uint64_t)(w->size * (w->size + 1) / 2));
}

void ranks_that_disagree_get_an_error_and_no_sum(world *w)
{
    char *src = allocate(w, 4 * MIB), *dst = allocate(w, 4 * MIB);
    int64_t *word = allocate(w, 8);
    const bool odd = w->rank == 1;
    write_data(w, src, 4 * MIB, w->rank, 0);
    FAILS(iris_all_reduce(w->ctx, dst, src, odd ? 3 : 2, IRIS_FLOAT32, IRIS_SUM, NULL),
          IRIS_ERR_MISMATCH, "rank 1 called iris_all_reduce on 12 bytes (sum of float32)");
    FAILS(iris_all_reduce(w->ctx, dst, src, odd ? MIB : 2, IRIS_FLOAT32, IRIS_SUM, NULL),
          IRIS_ERR_MISMATCH, "4 MiB");
    FAILS(iris_all_reduce(w->ctx, dst, src, MIB, odd ? IRIS_INT32 : IRIS_FLOAT32, IRIS_SUM, NULL),
          IRIS_ERR_MISMATCH, "sum of int32");
    FAILS(iris_all_reduce(w->ctx, dst, src, 9, IRIS_INT32, odd ? IRIS_MAX : IRIS_SUM, NULL),
          IRIS_ERR_MISMATCH, "max of int32");
    FAILS(iris_broadcast(w->ctx, dst, src, 9, odd, NULL), IRIS_ERR_MISMATCH, "from root 1");
    FAILS((odd ? iris_all_gather : iris_all_to_all)(w->ctx, dst, src, 9, NULL), IRIS_ERR_MISMATCH,
          "iris_all_gather");
    check_a_sum_works(w, word, NULL);

    /* On a stream, the error comes at the wait, once, and the calls in between are not harmed. */
    iris_stream stream;
    OK(iris_stream_create(w->ctx, &stream));
    OK(odd ? iris_stream_barrier(w->ctx, stream) : iris_all_gather(w->ctx, dst, src, 9, stream));
    if (odd)
        pause_for(0.05);
    OK(iris_broadcast(w->ctx, dst + MIB, src, KIB, 1, stream));
    FAILS(iris_stream_sync(w->ctx, stream), IRIS_ERR_MISMATCH, "iris_stream_barrier");
    check_a_sum_works(w, word, stream);
    CHECK(holds_zeros(w, dst, MIB) && holds_data(w, dst + MIB, KIB, 1, 0));
}

void counts_that_do_not_fit_fail_every_rank(world *w)
{
    char *src = allocate(w, MIB), *dst = allocate(w, MIB);
    const bool odd = w->rank == 1;
    write_data(w, src, MIB, w->rank, 0);
    for (size_t bytes = 8; bytes < 100000; bytes *= 5000) {
        size_t even[8], other[8];
        for (int rank = 0; rank < w->size; rank++)
            even[rank] = other[rank] = bytes;
        other[0] = odd ? 40008 - bytes : bytes;
        FAILS(iris_all_to_all_uneven(w->ctx, dst, src, other, even, NULL), IRIS_ERR_MISMATCH,
              odd && maps_all(w) ? "from rank 0, which sends it" : "do not fit each other");
        FAILS(iris_all_gather_uneven(w->ctx, dst, src, other, NULL), IRIS_ERR_MISMATCH, "counts");
        FAILS(iris_reduce_scatter_uneven(w->ctx, dst, src, other, IRIS_INT8, IRIS_SUM, NULL),
              IRIS_ERR_MISMATCH, "counts");
        FAILS(odd ? iris_all_gather(w->ctx, dst, src, bytes, NULL)
                  : iris_all_gather_uneven(w->ctx, dst, src, even, NULL),
              IRIS_ERR_MISMATCH, "iris_all_gather_uneven");
        FAILS(iris_all_to_all_uneven(w->ctx, dst, src, even, odd ? NULL : even, NULL),
              odd ? IRIS_ERR_ARGUMENT : IRIS_ERR_MISMATCH,
              odd ? "counts is NULL" : "rank 1 failed");
    }
    FAILS(iris_gather(w->ctx, dst, src, 9, odd, NULL), IRIS_ERR_MISMATCH, "to root 1");
    FAILS(iris_scatter(w->ctx, dst, src, 9, odd, NULL), IRIS_ERR_MISMATCH, "from root 1");
    FAILS(iris_reduce(w->ctx, dst, src, 9, IRIS_FLOAT8_E5M2, odd ? IRIS_AVG : IRIS_SUM, 0, NULL),
          IRIS_ERR_MISMATCH, "average of float8_e5m2");
    FAILS(iris_scan(w->ctx, dst, src, 9, odd ? IRIS_UINT16 : IRIS_INT16, IRIS_BIT_XOR, NULL),
          IRIS_ERR_MISMATCH, "bitwise xor of uint16");
    CHECK(holds_zeros(w, dst, MIB));
    check_a_sum_works(w, (int64_t *)(void *)dst, NULL);
}

void element_types_that_differ_are_a_mismatch(world *w)
{
    char *src = allocate(w, KIB), *dst = allocate(w, KIB);
    write_data(w, src, KIB, w->rank, 0);
    iris_set_element_type(w->ctx, w->rank ? "int32" : "float32");
    FAILS(iris_broadcast(w->ctx, dst, src, 16, 0, NULL), IRIS_ERR_MISMATCH, "of int32 from root 0");
    FAILS(iris_all_gather(w->ctx, dst, src, 16, NULL), IRIS_ERR_MISMATCH, "of float32");
    OK(iris_stream_barrier(w->ctx, NULL));
    iris_set_element_type(w->ctx, w->rank ? ">i4" : ">f4");
    FAILS(iris_all_to_all(w->ctx, dst, src, 16, NULL), IRIS_ERR_MISMATCH, "of uncommon type");
    CHECK(holds_zeros(w, dst, KIB));
    iris_set_element_type(w->ctx, ">f4");
    OK(iris_broadcast(w->ctx, dst, src, 16, 1, NULL));
    CHECK(holds_data(w, dst, 16, 1, 0));
}

static void expect_failure(const world *w, iris_status status, const char *text)
{
    if (w->rank == 1)
        FAILS(status, IRIS_ERR_ARGUMENT, text);
    else
        FAILS(status, IRIS_ERR_MISMATCH, "the call of rank 1 failed");
}

void one_ranks_bad_argument_fails_all(world *w)
{
    char *block = allocate(w, KIB), host[8];
    const bool odd = w->rank == 1;
    expect_failure(w, iris_all_gather(w->ctx, odd ? NULL : block, block + 512, 8, NULL),
                   "dst is NULL");
    expect_failure(
        w, iris_all_reduce(w->ctx, block, block + (odd ? 4 : 0), 8, IRIS_INT32, IRIS_SUM, NULL),
        "overlap");
    expect_failure(
        w, iris_all_reduce(w->ctx, block, block + (odd ? 513 : 0), 8, IRIS_INT32, IRIS_SUM, NULL),
        "not aligned");
    expect_failure(w,
                   iris_all_reduce(w->ctx, block, block, odd ? SIZE_MAX / 2 + 2 : 1, IRIS_INT32,
                                   IRIS_SUM, NULL),
                   "1 TiB");
    expect_failure(w, iris_all_to_all(w->ctx, block, block + (odd ? HEAP_BYTES - 8 : 512), 8, NULL),
                   "past the end");
    expect_failure(w, iris_broadcast(w->ctx, block, block, 8, odd ? 2 : 0, NULL), "root is 2");
    if (own_info(w).gpu >= 0)
        expect_failure(w, iris_broadcast(w->ctx, odd ? host : block, block, 8, 0, NULL),
                       "pass device or pinned memory");
    check_a_sum_works(w, (int64_t *)(void *)block, NULL);
}

/* Rank 0's first stream is held back, so its later collectives would otherwise overtake. */
void a_change_of_stream_keeps_collectives_in_order(world *w)
{
    int64_t *words = allocate(w, 32);
    uint64_t *gate = allocate(w, 8);
    const int64_t values[] = {w->rank + 1, 10 * (w->rank + 1), 100 * (w->rank + 1)};
    iris_stream streams[2];
    for (int i = 0; i < 2; i++)
        OK(iris_stream_create(w->ctx, &streams[i]));
    OK(iris_write(w->ctx, words, values, sizeof values, w->rank, NULL));
    if (w->rank == 0) {
        OK(iris_wait_signal(w->ctx, gate, IRIS_CMP_EQ, 1, streams[0]));
    } else {
        pause_for(0.1);
        OK(iris_write_signal(w->ctx, NULL, NULL, 0, gate, 1, IRIS_SIGNAL_SET, 0, NULL));
    }
    for (int i = 0; i < 3; i++)
        OK(iris_all_reduce(w->ctx, &words[i], &words[i], 1, IRIS_INT64, IRIS_SUM,
                           i < 2 ? streams[i] : NULL));
    CHECK(word_at(w, &words[0], w->rank) == 3 && word_at(w, &words[1], w->rank) == 30 &&
          word_at(w, &words[2], w->rank) == 300);
    check_a_sum_works(w, words,
                      own_info(w).gpu < 0 || w->threads ? streams[0] : IRIS_DEFAULT_STREAM);
}

void a_rank_missing_from_a_collective_is_named(world *w)
{
    iris_options options = small_heap();
    options.timeout = 0.8;
    iris_context *ctx;
    OK(start_another(w, &options, &ctx));
    if (w->rank != 2) {
        FAILS(iris_stream_barrier(ctx, NULL), IRIS_ERR_TIMEOUT, " in a collective");
        /* Another host may see only that the first rank of the missing one's has not come. */
        CHECK(strstr(iris_last_error(), "waiting for rank 2 ") ||
              (leader_of(w, 2) != leader_of(w, w->rank) && leader_of(w, 2) == 0 &&
               strstr(iris_last_error(), "waiting for rank 0 ")));
        FAILS(iris_stream_barrier(ctx, NULL), IRIS_ERR_TIMEOUT, "out of step for good");
    }
    OK(iris_barrier(w->ctx));
    if (w->rank == 2)
        FAILS(iris_stream_barrier(ctx, NULL), IRIS_ERR_MISMATCH, "its own error says why");
    OK(iris_barrier(w->ctx));
    iris_finalize(ctx);
}

static char *trap;
static const world *stalled;

/* Holds the rank in the middle of a collective, until its peer has given up and reused its buffers.
 */
static void stall(int number)
{
    (void)number;
    OK(iris_barrier(stalled->ctx));
    mprotect(trap, 64 * KIB, PROT_READ | PROT_WRITE);
}

void a_stalled_rank_neither_writes_late_nor_takes_late_bytes(world *w)
{
    const iris_options options = {sizeof options, .heap_size = 2 * MIB, .timeout = 0.4,
                                  .cpu_threads = 1};
    stalled = w;
    CHECK(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = stall}, NULL) == 0);
    for (int call = 0; call < 3; call++) {
        iris_context *ctx;
        char *block;
        OK(start_another(w, &options, &ctx));
        OK(iris_alloc(ctx, MIB, (void **)&block));
        memset(block, 1, MIB);
        trap = block + (call == 1 ? 1 : 3) * MIB / 4;
        if (w->rank == 1)
            CHECK(mprotect(trap, 64 * KIB, PROT_NONE) == 0);
        const size_t half = MIB / 2;
        const iris_status status =
            call == 0   ? iris_all_reduce(ctx, block, block, MIB / 4, IRIS_INT32, IRIS_SUM, NULL)
            : call == 1 ? iris_all_gather(ctx, block, block + (size_t)w->rank * half, half, NULL)
                        : iris_broadcast(ctx, block, block, MIB, 0, NULL);
        if (w->rank == 0) {
            memset(block, 0, MIB);
            OK(iris_barrier(w->ctx));
        }
        OK(iris_barrier(w->ctx));
        CHECK(status == IRIS_ERR_TIMEOUT);
        const world inner = world_of(ctx, false);
        CHECK(w->rank == 1 || holds_zeros(&inner, block, MIB));
        iris_finalize(ctx);
    }
}
