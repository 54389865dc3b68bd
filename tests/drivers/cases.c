/* Ordinary programs that a GPU's driver could make hang or crash. They run on the backend that
 * IRIS_BACKEND names, with the driver's own number of hardware queues. */
#include <iris/kernel.h>

typedef struct flag_args {
    iris_device dev;
    uint64_t *flag;
} flag_args;

IRIS_KERNEL(never_launched, flag_args, args)
{
    *args->flag = 1;
}

#if IRIS_TARGET_CPU

#include "../scenarios/scenario.h"
#include "../support/runner.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define STREAMS 9 /* more than either driver has queues */

static void find_in_driver(const char *name, void *function)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW),
         *found = library ? dlsym(library, name) : NULL;
    CHECK(found);
    memcpy(function, &found, sizeof found);
}

static bool is_cuda(void)
{
    const char *backend = getenv("IRIS_BACKEND");
    return backend && strcmp(backend, "cuda") == 0;
}

static void need_cuda_stand_in(const world *w)
{
    if (!is_stand_in(w) || !is_cuda())
        skip("it needs the CUDA stand-in");
}

/* Each stream waits for the signal, and has more work behind the wait. */
static void fill_every_queue(const world *w, iris_stream *streams, uint64_t *signal)
{
    for (int i = 0; i < STREAMS; i++)
        OK(iris_stream_create(w->ctx, &streams[i]));
    for (int i = 0; i < STREAMS; i++) {
        OK(iris_wait_signal(w->ctx, signal, IRIS_CMP_EQ, 1, streams[i]));
        OK(iris_memset(w->ctx, signal + 1 + i, 1, 1, w->rank, streams[i]));
    }
}

static void expect_streams_to_end(const world *w, iris_stream *streams, uint64_t *signal)
{
    for (int i = 0; i < STREAMS; i++)
        OK(iris_stream_sync(w->ctx, streams[i]));
    for (int i = 0; i <= STREAMS; i++)
        CHECK(word_at(w, signal + i, w->rank) == 1);
}

static void a_call_without_a_stream_passes_waiting_streams(world *w)
{
    iris_stream streams[STREAMS];
    uint64_t *signal = allocate(w, KIB);
    fill_every_queue(w, streams, signal);
    OK(iris_write_signal(w->ctx, NULL, NULL, 0, signal, 1, IRIS_SIGNAL_SET, w->rank, NULL));
    expect_streams_to_end(w, streams, signal);
}

static void the_network_passes_waiting_streams(world *w)
{
    iris_stream streams[STREAMS];
    uint64_t *signal = allocate(w, KIB);
    if (w->rank == 0)
        fill_every_queue(w, streams, signal);
    OK(iris_host_broadcast(w->ctx, NULL, 0, 0));
    if (w->rank == 0)
        expect_streams_to_end(w, streams, signal);
    else
        OK(iris_write_signal(w->ctx, NULL, NULL, 0, signal, 1, IRIS_SIGNAL_ADD, 0, NULL));
}

static void a_rank_may_go_on_while_another_finalizes(world *w)
{
    const iris_options options = small_heap();
    for (int round = 0; round < 5; round++) {
        iris_context *other;
        iris_stream stream;
        OK(start_another(w, &options, &other));
        for (int i = 0; i < (w->rank == round % 2 ? 20 : 0); i++) /* more to release */
            OK(iris_stream_create(other, &stream));
        OK(iris_finalize(other));
        OK(iris_stream_barrier(w->ctx, NULL));
    }
}

static void pageable_copies_return_before_their_stream_reaches_them(world *w)
{
    const size_t bytes = MIB + MIB / 2 + 3;
    char *blocks[] = {allocate(w, bytes), allocate(w, bytes)};
    uint64_t *signal = allocate(w, 8);
    unsigned char *sent[2], *received[2];
    iris_stream streams[2];
    for (int i = 0; i < 2; i++) {
        sent[i] = new_data(bytes, 0, i);
        received[i] = new_data(bytes, 0, 9);
        OK(iris_stream_create(w->ctx, &streams[i]));
        OK(iris_wait_signal(w->ctx, signal, IRIS_CMP_EQ, 1, streams[i]));
        OK(iris_write(w->ctx, blocks[i], sent[i], bytes, w->rank, streams[i]));
        OK(iris_read(w->ctx, received[i], blocks[i], bytes, w->rank, streams[i]));
    }
    OK(iris_write_signal(w->ctx, NULL, NULL, 0, signal, 1, IRIS_SIGNAL_SET, w->rank, NULL));
    for (int i = 0; i < 2; i++) {
        OK(iris_stream_sync(w->ctx, streams[i]));
        CHECK(memcmp(received[i], sent[i], bytes) == 0 && holds_data(w, blocks[i], bytes, 0, i));
        free(sent[i]);
        free(received[i]);
    }
}

static void *barrier_on(void *ctx)
{
    OK(iris_barrier(ctx));
    return NULL;
}

static void a_barrier_leaves_the_capture_of_another_context_whole(world *w)
{
    const iris_options options = small_heap();
    uint64_t *word = allocate(w, 8);
    iris_context *other;
    iris_stream stream;
    iris_graph *graph;
    pthread_t thread;
    OK(start_another(w, &options, &other));
    OK(iris_stream_create(w->ctx, &stream));
    OK(iris_capture_begin(w->ctx, stream));
    FAILS(iris_barrier(other), IRIS_ERR_ARGUMENT, "while this thread captures");
    CHECK(pthread_create(&thread, NULL, barrier_on, other) == 0);
    pause_for(0.1);
    OK(iris_memset(w->ctx, word, 7, 1, w->rank, stream));
    OK(iris_capture_end(w->ctx, stream, &graph));
    pthread_join(thread, NULL);
    OK(iris_graph_launch(w->ctx, graph, NULL));
    CHECK(word_at(w, word, w->rank) == 7);
    OK(iris_finalize(other));
}

static void the_watchdog_outlives_a_reset_of_the_device(world *w)
{
    int (*get_device)(int *, int), (*reset)(int), device;
    if (!is_cuda())
        skip("it is about CUDA");
    find_in_driver("cuDeviceGet", &get_device);
    find_in_driver("cuDevicePrimaryCtxReset_v2", &reset);
    CHECK(get_device(&device, own_info(w).gpu) == 0 && reset(device) == 0);
    pause_for(0.2);
    _exit(EXIT_SUCCESS); /* the context has gone with the device */
}

static void *release_soon(void *released)
{
    pause_for(0.2);
    atomic_store((atomic_int *)released, 1);
    return NULL;
}

/* It counts as a kernel that is running, so a load waits for it. */
static iris_stream held_stream(const world *w, atomic_int *released)
{
    void (*hold_stream)(int, void *, atomic_int *);
    iris_stream stream;
    find_in_driver("standin_hold_stream", &hold_stream);
    OK(iris_stream_create(w->ctx, &stream));
    hold_stream(own_info(w).gpu, stream, released);
    return stream;
}

/* The load waits for the kernels, they wait for the network, and its calls would wait for the load.
 */
static void the_network_moves_on_while_a_kernel_loads(world *w)
{
    static atomic_int released;
    const size_t bytes = MIB + 24;
    pthread_t thread;
    need_cuda_stand_in(w);
    char *data = allocate(w, bytes), *copy = allocate(w, bytes), *sum = allocate(w, bytes);
    uint64_t *signal = allocate(w, 8);
    write_data(w, data, bytes, w->rank, 0);
    OK(iris_barrier(w->ctx));
    iris_stream stream = w->rank == 0 ? held_stream(w, &released) : NULL;
    if (w->rank == 0) {
        OK(iris_read(w->ctx, copy, data, bytes, 1, stream));
        OK(iris_memset(w->ctx, data, 0, bytes, 1, stream));
    }
    OK(iris_write_signal(w->ctx, NULL, NULL, 0, signal, 1, IRIS_SIGNAL_ADD, 1 - w->rank, stream));
    OK(iris_wait_signal(w->ctx, signal, IRIS_CMP_EQ, 1, stream));
    OK(iris_all_reduce(w->ctx, sum, data, bytes / 4, IRIS_UINT32, IRIS_SUM, stream));
    if (w->rank == 0) {
        CHECK(pthread_create(&thread, NULL, release_soon, &released) == 0);
        OK(iris_kernel_load(w->ctx, &never_launched));
        pthread_join(thread, NULL);
        OK(iris_stream_sync(w->ctx, stream));
        CHECK(holds_data(w, copy, bytes, 1, 0));
    }
    CHECK(holds_data(w, sum, bytes, 0, 0));
}

static void *load_kernel(void *ctx)
{
    OK(iris_kernel_load(ctx, &never_launched));
    return NULL;
}

/* No kernel of rank 0 waits in a call of Iris, so none takes what rank 1 writes. */
static void a_gpu_that_takes_no_data_is_named_at_the_deadline(world *w)
{
    static atomic_int released;
    iris_options options = small_heap();
    iris_context *ctx;
    pthread_t thread;
    need_cuda_stand_in(w);
    options.transport = "ucx";
    options.timeout = 1;
    options.log = "off";
    OK(start_another(w, &options, &ctx));
    const world inner = world_of(ctx, false);
    uint64_t *word = allocate(&inner, 8);
    if (w->rank == 0) {
        held_stream(&inner, &released);
        CHECK(pthread_create(&thread, NULL, load_kernel, ctx) == 0);
        pause_for(0.3);
    }
    OK(iris_host_broadcast(w->ctx, NULL, 0, 0));
    if (w->rank == 1)
        CHECK(iris_memset(ctx, word, 1, 8, 0, NULL) != IRIS_OK);
    OK(iris_host_broadcast(w->ctx, NULL, 0, 0));
    if (w->rank == 0) {
        pause_for(0.5);
        atomic_store(&released, 1);
        pthread_join(thread, NULL);
        FAILS(iris_memset(ctx, word, 1, 1, 1, NULL), IRIS_ERR_TIMEOUT, "CUDA_MODULE_LOADING=EAGER");
    }
    OK(iris_host_broadcast(w->ctx, NULL, 0, 0));
    CHECK(iris_finalize(ctx) != IRIS_OK);
}

static const struct driver_case {
    const char *name;
    void (*run)(world *w);
    int ranks;
    bool through_ucx; /* then the ranks are processes, and otherwise threads on one GPU */
} cases[] = {
#define DRIVER_CASE(name, ranks, through_ucx) {#name, name, ranks, through_ucx},
#include "list.h"
};

static int rank_main(iris_context *ctx, void *argument)
{
    const struct driver_case *chosen = argument;
    world w = world_of(ctx, !chosen->through_ucx);
    chosen->run(&w);
    return 0;
}

static void run(const void *argument)
{
    const struct driver_case *chosen = argument;
    iris_options options = IRIS_OPTIONS_INIT;
    options.heap_size = HEAP_BYTES;
    options.transport = chosen->through_ucx ? "ucx" : "auto";
    setenv("IRIS_GPU", "0", 1);
    setenv("IRIS_TIMEOUT", "20", 0);

    const iris_status status =
        iris_run(chosen->ranks, chosen->through_ucx ? IRIS_RUN_PROCESSES : IRIS_RUN_THREADS,
                 &options, rank_main, (void *)chosen);
    if (status == IRIS_ERR_UNSUPPORTED || strstr(iris_last_error(), "exited with status 77"))
        skip(iris_last_error());
    OK(status);
}

int main(int argc, char **argv)
{
    const struct driver_case *chosen = CHOOSE_CASE(argv, &(run_flag){0}, cases);
    (void)argc;
    return run_in_child(run, chosen, chosen->name);
}

#endif
