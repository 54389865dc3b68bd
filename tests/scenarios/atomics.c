#include <iris/kernel.h>

#include <math.h>

typedef struct cells {
    int32_t i32;
    uint32_t u32;
    int64_t i64;
    uint64_t u64;
    double f64;
    float f32;
    uint32_t lock;
    uint64_t guarded;
} cells;

typedef struct atomic_args {
    iris_device dev;
    cells *at;
    uint64_t *wrong_line;
    int peer, rounds;
} atomic_args;

#define EXPECT(condition) \
    (*args->wrong_line = *args->wrong_line || (condition) ? *args->wrong_line : __LINE__)
#define APPLY(op, field, ...) iris_atomic_##op(args->dev, &args->at->field, __VA_ARGS__, args->peer)
#define APPLY_AS(op, field, order, scope, ...) \
    iris_atomic_##op##_explicit(args->dev, &args->at->field, __VA_ARGS__, args->peer, order, scope)
#define VALUE(field) iris_atomic_load(args->dev, &args->at->field, args->peer)

/* `top` has the highest bit set, so it is the least of a signed type and large in an unsigned
 * one. */
#define DEFINE_INTEGER_CHECK(type, field, is_signed)                                    \
    IRIS_KERNEL(check_##field, atomic_args, args)                                       \
    {                                                                                   \
        const type top = (type)((uint64_t)1 << (8 * sizeof(type) - 1));                 \
        APPLY(store, field, 12);                                                        \
        EXPECT(APPLY(add, field, 5) == 12 && APPLY(sub, field, 20) == 17 &&             \
               VALUE(field) == (type)-3);                                               \
        EXPECT(APPLY(and, field, 14) == (type)-3 && APPLY(or, field, 6) == 12);         \
        EXPECT(APPLY(xor, field, 5) == 14 && APPLY(xchg, field, top) == 11);            \
        EXPECT(APPLY(min, field, 7) == top && VALUE(field) == ((is_signed) ? top : 7)); \
        APPLY_AS(store, field, IRIS_SEQ_CST, IRIS_SCOPE_SYSTEM, 7);                     \
        EXPECT(APPLY(max, field, top) == 7 && VALUE(field) == ((is_signed) ? 7 : top)); \
        APPLY_AS(xchg, field, IRIS_RELAXED, IRIS_SCOPE_SYSTEM, 7);                      \
        EXPECT(APPLY(cas, field, 8, 9) == 7 && APPLY(cas, field, 7, top) == 7);         \
        EXPECT(APPLY_AS(sub, field, IRIS_RELEASE, IRIS_SCOPE_SYSTEM, 1) == top &&       \
               VALUE(field) == (type)~top);                                             \
    }
DEFINE_INTEGER_CHECK(int32_t, i32, 1)
DEFINE_INTEGER_CHECK(uint32_t, u32, 0)
DEFINE_INTEGER_CHECK(int64_t, i64, 1)
DEFINE_INTEGER_CHECK(uint64_t, u64, 0)

#define DEFINE_FLOAT_CHECK(field)                                                     \
    IRIS_KERNEL(check_##field, atomic_args, args)                                     \
    {                                                                                 \
        APPLY(store, field, -1.5F);                                                   \
        EXPECT(APPLY(add, field, 0.25F) == -1.5F && APPLY(min, field, -2) == -1.25F); \
        EXPECT(APPLY(min, field, -1) == -2 && APPLY(max, field, -3) == -2);           \
        EXPECT(APPLY(max, field, NAN) == -2 && APPLY(max, field, 4) == -2);           \
        EXPECT(APPLY(xchg, field, NAN) == 4);                                         \
        APPLY(add, field, 1);                                                         \
        APPLY_AS(min, field, IRIS_ACQUIRE, IRIS_SCOPE_SYSTEM, 3);                     \
        EXPECT(VALUE(field) == 3);                                                    \
    }
DEFINE_FLOAT_CHECK(f32)
DEFINE_FLOAT_CHECK(f64)

IRIS_KERNEL(check_evaluations, atomic_args, args)
{
    int evaluations = 0;
    iris_atomic_add(args[evaluations++ * 0].dev, &args->at->u32, 1, args->peer);
    iris_atomic_add(args->dev, &args->at->u32 + evaluations++ * 0, 1, args->peer);
    iris_store(args->dev, &args->at->lock, (uint32_t)evaluations++, args->dev.rank);
    iris_atomic_cas(args->dev, &args->at->i32, 0, 0, args->peer + evaluations++ * 0);
    EXPECT(evaluations == 4);
}

IRIS_KERNEL(contend, atomic_args, args)
{
    for (int round = 0; round < args->rounds; round++) {
        APPLY(add, u32, 1);
        APPLY(sub, i32, 1);
        APPLY_AS(add, u64, IRIS_RELAXED, IRIS_SCOPE_SYSTEM, 1);
        APPLY(add, f32, 1);
        APPLY(add, f64, 0.5);
        APPLY(max, i64, round * args->dev.num_ranks + args->dev.rank);
    }
    /* One thread a block, since lanes of an AMD wavefront cannot wait for each other. */
    if (iris_thread_index() == 0) {
        while (APPLY(cas, lock, 0, 1) != 0)
            continue;
        uint64_t count = 0;
        iris_get(args->dev, &count, &args->at->guarded, 8, args->peer, IRIS_THREAD);
        count++;
        iris_put_nbi(args->dev, &args->at->guarded, &count, 8, args->peer, IRIS_THREAD);
        APPLY(store, lock, 0);
        iris_quiet(args->dev);
    }
}

#define MESSAGE_WORDS 500

typedef struct ring_args {
    iris_device dev;
    uint64_t *message, *flag, *wrong;
    uint64_t laps;
} ring_args;

/* A message goes round the ranks, and each adds one to every word. */
IRIS_KERNEL(pass_round, ring_args, args)
{
    const uint64_t rank = (uint64_t)args->dev.rank, ranks = (uint64_t)args->dev.num_ranks;
    const int next = (int)((rank + 1) % ranks);
    for (uint64_t hop = rank; hop < args->laps * ranks; hop += ranks) {
        while (iris_atomic_load(args->dev, args->flag, args->dev.rank) != hop)
            continue;
        for (uint64_t i = 0; i < MESSAGE_WORDS; i++)
            *args->wrong += args->message[i] != hop * (i + 1);
        for (uint64_t i = 0; i < MESSAGE_WORDS; i++)
            iris_store_streaming(args->dev, &args->message[i], (hop + 1) * (i + 1), next);
        iris_streaming_fence();
        iris_atomic_store(args->dev, args->flag, hop + 1, next);
    }
}

#if IRIS_TARGET_CPU

#include "scenario.h"

void atomics_give_the_old_value_and_the_right_new_one(world *w)
{
    atomic_args args = {w->dev, allocate(w, sizeof(cells)), NULL, w->next, 0};
    args.wrong_line = allocate(w, 8);
    const iris_kernel *const checks[] = {&check_i32, &check_u32, &check_i64,         &check_u64,
                                         &check_f32, &check_f64, &check_evaluations, NULL};
    for (size_t i = 0; checks[i]; i++)
        OK(iris_kernel_load(w->ctx, checks[i]));
    OK(iris_barrier(w->ctx));
    for (size_t i = 0; checks[i]; i++)
        LAUNCH(w, *checks[i], GRID(1, 1), args, NULL);
    const uint64_t line = word_at(w, args.wrong_line, w->rank);
    if (line)
        fail_at(__FILE__, (int)line, "an atomic's result");
}

/* The counters start just below 2^31 and 2^32. */
void contended_atomics_lose_nothing(world *w)
{
    enum {
        BLOCKS = 2,
        THREADS = 5
    };
    const int rounds = maps_all(w) ? 200 : 10;
    const int total = BLOCKS * THREADS * rounds * w->size;
    const atomic_args args = {w->dev, allocate(w, sizeof(cells)), NULL, w->size - 1, rounds};
    cells values = {.i32 = total, .u32 = INT32_MAX - 9, .u64 = UINT32_MAX - 9};
    OK(iris_write(w->ctx, args.at, &values, sizeof values, w->rank, NULL));
    OK(iris_kernel_load(w->ctx, &contend));
    OK(iris_barrier(w->ctx));
    LAUNCH(w, contend, GRID(BLOCKS, THREADS), args, NULL);
    OK(iris_barrier(w->ctx));
    OK(iris_read(w->ctx, &values, args.at, sizeof values, args.peer, NULL));
    CHECK(values.i32 == 0 && values.u32 == INT32_MAX - 9U + (uint32_t)total);
    CHECK(values.u64 == UINT32_MAX - 9 + (uint64_t)total && values.i64 == rounds * w->size - 1);
    CHECK(values.f32 == (float)total && values.f64 == total / 2.0);
    CHECK(values.guarded == (uint64_t)(BLOCKS * w->size));
}

static uint64_t host_atomic(const world *w, iris_atomic_op op, iris_dtype type, void *at,
                            uint64_t value, uint64_t expected)
{
    uint64_t old = 0;
    OK(iris_host_atomic(w->ctx, op, type, at, &value, &expected, &old, w->next));
    return old;
}

static uint64_t bits_of(double value, iris_dtype type)
{
    uint64_t bits = 0;
    const float narrow = (float)value;
    if (type == IRIS_FLOAT32)
        memcpy(&bits, &narrow, sizeof narrow);
    else
        memcpy(&bits, &value, sizeof value);
    return bits;
}

/* Each step gives the result of the one before. A 32-bit word has a guard above it. */
void the_host_makes_every_atomic_on_any_rank(world *w)
{
    static const iris_dtype integers[2][2] = {{IRIS_INT32, IRIS_INT64}, {IRIS_UINT32, IRIS_UINT64}};
    uint64_t *words = allocate(w, 32);
    for (int wide = 0; wide < 2; wide++) {
        const uint64_t minus_two = wide ? UINT64_MAX - 1 : UINT32_MAX - 1;
        const iris_dtype real = wide ? IRIS_FLOAT64 : IRIS_FLOAT32;
        const struct {
            uint64_t op, value, expected, old;
            bool is_unsigned;
        } steps[] = {
            {IRIS_ATOMIC_STORE, 12},
            {IRIS_ATOMIC_ADD, minus_two, 0, 12},
            {IRIS_ATOMIC_AND, 6, 0, 10},
            {IRIS_ATOMIC_OR, 5, 0, 2},
            {IRIS_ATOMIC_XOR, 1, 0, 7},
            {IRIS_ATOMIC_CAS, 9, 5, 6},
            {IRIS_ATOMIC_CAS, 9, 6, 6},
            {IRIS_ATOMIC_MIN, minus_two, 0, 9},
            {IRIS_ATOMIC_MIN, 3, 0, minus_two, true},
            {IRIS_ATOMIC_MAX, minus_two, 0, 3, true},
            {IRIS_ATOMIC_MAX, 4, 0, minus_two},
            {IRIS_ATOMIC_LOAD, 0, 0, 4},
            {IRIS_ATOMIC_XCHG, bits_of(1.5, real), 0, 4},
        };
        for (size_t i = 0; i < COUNT_OF(steps); i++)
            CHECK(host_atomic(w, (iris_atomic_op)steps[i].op, integers[steps[i].is_unsigned][wide],
                              words + wide, steps[i].value, steps[i].expected) == steps[i].old);
        CHECK(host_atomic(w, IRIS_ATOMIC_ADD, real, words + wide, bits_of(-4, real), 0) ==
              bits_of(1.5, real));
        CHECK(host_atomic(w, IRIS_ATOMIC_MIN, real, words + wide, bits_of(-3, real), 0) ==
              bits_of(-2.5, real));
        CHECK(host_atomic(w, IRIS_ATOMIC_MAX, real, words + wide, bits_of(-1, real), 0) ==
              bits_of(-3, real));
        CHECK(word_at(w, words + wide, w->next) == bits_of(-1, real));
    }
    const uint64_t one = 1;
#define REFUSES(op, type, at, value, peer, text) \
    FAILS(iris_host_atomic(w->ctx, op, type, at, value, NULL, NULL, peer), IRIS_ERR_ARGUMENT, text)
    REFUSES((iris_atomic_op)IRIS_SUM, IRIS_INT64, words, &one, 0, "not an iris_atomic_op");
    REFUSES(IRIS_ATOMIC_ADD, IRIS_FLOAT16, words, &one, 0, "32 or 64 bits");
    REFUSES(IRIS_ATOMIC_XOR, IRIS_FLOAT32, words, &one, 0, "only on integers");
    REFUSES(IRIS_ATOMIC_ADD, IRIS_INT64, (char *)words + 4, &one, 0, "not aligned");
    REFUSES(IRIS_ATOMIC_ADD, IRIS_INT64, &w->rank, &one, 0, "not in this rank's heap");
    REFUSES(IRIS_ATOMIC_ADD, IRIS_INT64, words, NULL, 0, "value is NULL");
    REFUSES(IRIS_ATOMIC_CAS, IRIS_INT64, words, &one, 0, "expected is NULL");
    REFUSES(IRIS_ATOMIC_ADD, IRIS_INT64, words, &one, w->size, "peer");
}

void a_release_publishes_earlier_stores(world *w)
{
    uint64_t *words = allocate(w, 8 * (MESSAGE_WORDS + 64));
    const ring_args args = {w->dev, words + 64, words, words + 32, 20};
    OK(iris_kernel_load(w->ctx, &pass_round));
    OK(iris_barrier(w->ctx));
    LAUNCH(w, pass_round, GRID(1, 1), args, NULL);
    OK(iris_barrier(w->ctx));
    CHECK(word_at(w, args.wrong, w->rank) == 0);
    CHECK(word_at(w, args.flag, 0) == args.laps * (uint64_t)w->size);
}

#endif
