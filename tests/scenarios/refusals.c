/* Accesses to ranks that a kernel cannot reach, in a build without IRIS_CHECK. */
#include <iris/kernel.h>

enum {
    STORE,
    LOAD,
    ATOMIC, /* from here on, the calls reach every rank that exists */
    FLOAT_ATOMIC,
    PUT,
    GET,
    PUT_SIGNAL,
    SIGNAL,
    COPY_FROM,
    COPY_TO,
    CALLS,
    TRANSLATE
};

typedef struct refusal_args {
    iris_device dev;
    uint64_t *words;
    int peer, call;
} refusal_args;

IRIS_KERNEL(reach_for, refusal_args, args)
{
    uint64_t *words = args->words;
    const int peer = args->peer, self = args->dev.rank, call = args->call;
    if (call == STORE)
        iris_store(args->dev, words, 7, peer);
    if (call == LOAD)
        words[1 + iris_thread_index()] = iris_load(args->dev, words, peer);
    if (call == ATOMIC)
        iris_atomic_add(args->dev, words, 1, peer);
    if (call == FLOAT_ATOMIC)
        iris_atomic_max(args->dev, (double *)(void *)words, 1.0, peer);
    if (call == PUT)
        iris_put(args->dev, words, &args->dev, 64, peer, IRIS_BLOCK);
    if (call == GET)
        iris_get(args->dev, words, words + 8, 64, peer, IRIS_WARP);
    if (call == PUT_SIGNAL)
        iris_put_signal(args->dev, words, words, 0, words, 1, IRIS_SIGNAL_SET, peer, IRIS_BLOCK);
    if (call == SIGNAL)
        iris_signal(args->dev, words, 1, IRIS_SIGNAL_ADD, peer);
    if (call == COPY_FROM || call == COPY_TO)
        iris_copy(args->dev, words, call == COPY_TO ? peer : 1 - self, words + 8,
                  call == COPY_TO ? 1 - self : peer, 64, IRIS_BLOCK);
    if (call == TRANSLATE)
        *iris_translate(args->dev, (char *)words, peer) = 7;
}

#if IRIS_TARGET_CPU

#include "scenario.h"

#include <signal.h>
#include <stdio.h>

#define THREADS 40

static void expect_refusals(const world *w, uint64_t *words, int peer, int calls, const char *why)
{
    char text[96];
    snprintf(text, sizeof text, "a kernel was given peer %d, %s", peer, why);
    for (refusal_args args = {w->dev, words, peer}; args.call < calls; args.call++)
        FAILS(iris_launch(w->ctx, &reach_for, GRID(1, THREADS), &args, sizeof args, NULL),
              IRIS_ERR_ARGUMENT, text);
}

void a_peer_that_does_not_exist_is_named(world *w)
{
    const int peers[] = {2, -1, IRIS_MAX_MAPPED - 1, IRIS_MAX_MAPPED, INT32_MAX, INT32_MIN};
    uint64_t *words = allocate(w, KIB);
    for (size_t i = 0; i < COUNT_OF(peers); i++)
        expect_refusals(w, words, peers[i], CALLS, "but the ranks are 0 to 1");

    /* On a stream, the next call tells, and a collective call tells every rank. */
    const refusal_args args = {w->dev, words, 9, STORE};
    iris_stream stream;
    OK(iris_stream_create(w->ctx, &stream));
    if (w->rank == 1)
        LAUNCH(w, reach_for, GRID(1, 1), args, stream);
    FAILS(iris_barrier(w->ctx), IRIS_ERR_ARGUMENT, "peer 9");
    OK(iris_barrier(w->ctx));
    CHECK(holds_zeros(w, words, KIB));
}

void a_store_to_another_host_is_named_with_the_cure(world *w)
{
    uint64_t *words = allocate(w, KIB);
    OK(iris_memset(w->ctx, words, 1, 8, w->rank, NULL));
    OK(iris_barrier(w->ctx));
    for (int peer = 0; peer < w->size; peer++) {
        if (leader_of(w, peer) == leader_of(w, w->rank))
            continue;
        expect_refusals(w, words, peer, ATOMIC, "which is not mapped");
        SAYS("puts, gets and signals");
    }
    OK(iris_barrier(w->ctx));
    CHECK(word_at(w, words, w->rank) == 0x0101010101010101 && holds_zeros(w, words + 1, KIB - 8));
}

static int translate_to(iris_context *ctx, void *peer)
{
    const world w = world_of(ctx, false);
    const refusal_args args = {w.dev, allocate(&w, 8), *(int *)peer, TRANSLATE};
    signal(SIGSEGV, SIG_DFL); /* not a sanitizer's */
    LAUNCH(&w, reach_for, GRID(1, 1), args, NULL);
    return 0;
}

void a_bare_translation_to_a_bad_peer_faults(world *w)
{
    int peers[] = {1, -1, IRIS_MAX_MAPPED, INT32_MIN};
    const iris_options options = small_heap();
    for (size_t i = 0; i < COUNT_OF(peers); i++)
        FAILS(iris_run(w->size, IRIS_RUN_PROCESSES, &options, translate_to, &peers[i]),
              IRIS_ERR_PEER, "signal 11");
}

#endif
