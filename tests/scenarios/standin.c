/* Scenarios that need a stand-in driver: several GPUs, odd machines and failing calls. */
#include "scenario.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

static bool is_cuda(void)
{
    const char *backend = getenv("IRIS_BACKEND");
    return backend && strcmp(backend, "cuda") == 0;
}

static void find_call(const char *name, void *function)
{
    void *library = dlopen(is_cuda() ? "libcuda.so.1" : "libamdhip64.so.7", RTLD_NOW);
    void *found = library ? dlsym(library, name) : NULL;
    CHECK(found);
    memcpy(function, &found, sizeof found);
}

static int live_objects(const world *w)
{
    int (*count)(void);
    find_call("standin_live_objects", &count);
    OK(iris_host_broadcast(w->ctx, NULL, 0, 0));
    const int objects = count();
    OK(iris_host_broadcast(w->ctx, NULL, 0, 0));
    return objects;
}

void each_failing_driver_call_fails_start_up_everywhere(world *w)
{
    int (*fail_call)(int), (*last_error)(void) = NULL;
    find_call("standin_fail_call", &fail_call);
    if (!is_cuda())
        find_call("hipGetLastError", &last_error);
    const iris_options options = small_heap();
    OK(iris_barrier(w->ctx)); /* starts the default stream */
    const int objects = live_objects(w);
    const holdings before = count_holdings();
    int failures = 0;
    for (int n = 1, unreached = 0; !unreached; n++) {
        iris_context *ctx = NULL;
        fail_call(w->rank == 1 ? n : 0);
        const iris_status status = start_another(w, &options, &ctx);
        unreached = fail_call(0);
        if (status != IRIS_OK) {
            CHECK(strstr(iris_last_error(), "AN_INJECTED_FAILURE") ||
                  strstr(iris_last_error(), "fine-grained"));
            SAYS("rank 1");
            failures++;
        }
        iris_status all[8];
        OK(iris_host_all_gather(w->ctx, all, &status, sizeof status));
        CHECK(all[w->next] == status);
        OK(iris_host_broadcast(w->ctx, &unreached, sizeof unreached, 1));
        OK(iris_finalize(ctx));
        CHECK(live_objects(w) == objects && (!last_error || last_error() == 0));
    }
    CHECK(failures > 10 && holdings_return_to(before));
}

typedef struct machine {
    const char *variable, *value;
    iris_status status;
    const char *text;
} machine;

static void try_machine(const world *w, machine odd)
{
    const iris_options options = small_heap();
    iris_context *ctx = NULL;
    setenv(odd.variable, odd.value, 1);
    CHECK(start_another(w, &options, &ctx) == odd.status);
    CHECK(ctx || strstr(iris_last_error(), odd.text));
    OK(iris_finalize(ctx));
    unsetenv(odd.variable);
}

void weak_links_are_refused_with_the_cure(world *w)
{
    iris_rank_info next = IRIS_RANK_INFO_INIT;
    OK(iris_get_rank_info(w->ctx, w->next, &next));
    if (next.gpu == own_info(w).gpu)
        skip("it needs two GPUs");
    try_machine(w, (machine){"STANDIN_LINKS", "none", IRIS_ERR_UNSUPPORTED,
                             "cannot reach the memory of rank"});
    try_machine(w, (machine){"STANDIN_LINKS", "no-atomics", IRIS_ERR_UNSUPPORTED,
                             "IRIS_PEER_ATOMICS=optional"});
    if (is_cuda())
        try_machine(w, (machine){"STANDIN_CUDA_VERSION", "11080", IRIS_ERR_DRIVER, "CUDA 11.8"});
    else
        try_machine(w, (machine){"STANDIN_FINE_GRAIN", "0", IRIS_ERR_UNSUPPORTED,
                                 "HSA_FORCE_FINE_GRAIN_PCIE"});
    setenv("IRIS_PEER_ATOMICS", "optional", 1);
    try_machine(w, (machine){"STANDIN_LINKS", "no-atomics", IRIS_OK, ""});
    unsetenv("IRIS_PEER_ATOMICS");
    /* Ranks on one GPU need no link. */
    setenv("IRIS_GPU", "1", 1);
    try_machine(w, (machine){"STANDIN_LINKS", "none", IRIS_OK, ""});
}

/* The outer context is on the CPU, so the driver starts only after the variable is set. */
static int start_with_own_view(iris_context *outer, void *links)
{
    static const char *const views[] = {"2", "0,1", "0"};
    const world w = world_of(outer, false);
    iris_options options = small_heap();
    options.log = "off";
    iris_context *ctx;
    setenv("STANDIN_GPUS", "3", 1);
    setenv(is_cuda() ? "CUDA_VISIBLE_DEVICES" : "HIP_VISIBLE_DEVICES", views[w.rank], 1);
    if (links) {
        if (w.rank == 2)
            setenv("STANDIN_LINKS", links, 1);
        FAILS(start_another(&w, &options, &ctx), IRIS_ERR_DRIVER,
              "rank 2 cannot map the memory of rank 0");
        SAYS("--ipc=host");
        return 0;
    }
    OK(start_another(&w, &options, &ctx));
    world inner = world_of(ctx, false);
    iris_rank_info next = IRIS_RANK_INFO_INIT;
    OK(iris_get_rank_info(ctx, w.next, &next));
    CHECK(own_info(&inner).gpu == (w.rank == 1) &&
          strcmp(own_info(&inner).device_id, next.device_id) != 0);
    writes_and_reads_reach_every_pair(&inner);
    OK(iris_finalize(ctx));
    return 0;
}

void each_rank_may_see_other_gpus(world *w)
{
    iris_options options = small_heap();
    options.backend = "cpu";
    OK(iris_run(w->size, IRIS_RUN_PROCESSES, &options, start_with_own_view, NULL));
    OK(iris_run(w->size, IRIS_RUN_PROCESSES, &options, start_with_own_view, "none"));
}

static int touch_the_heap(iris_context *ctx, void *argument)
{
    const world w = world_of(ctx, false);
    volatile char *block = allocate(&w, 1);
    (void)argument;
    signal(SIGSEGV, SIG_DFL);
    return *block;
}

static int open_own_handle(iris_context *ctx, void *argument)
{
    typedef struct {
        char bytes[64];
    } handle;
    int (*export_handle)(handle *, void *), (*open_handle)(void **, handle, unsigned);
    handle own;
    void *base;
    size_t size;
    const int range_start = 11;
    int (*ask_cuda)(void **, int, void *) = NULL, (*ask_hip)(void **, size_t *, void *) = NULL;
    char *heap = iris_get_device(ctx).heap_;
    find_call(is_cuda() ? "cuPointerGetAttribute" : "hipMemGetAddressRange",
              is_cuda() ? (void *)&ask_cuda : (void *)&ask_hip);
    CHECK(ask_cuda ? ask_cuda(&base, range_start, heap) == 0
                   : ask_hip && ask_hip(&base, &size, heap) == 0);
    (void)argument;
    find_call(is_cuda() ? "cuIpcGetMemHandle" : "hipIpcGetMemHandle", &export_handle);
    find_call(is_cuda() ? "cuIpcOpenMemHandle_v2" : "hipIpcOpenMemHandle", &open_handle);
    signal(SIGABRT, SIG_DFL);
    CHECK(freopen("/dev/null", "w", stderr));
    return export_handle(&own, base) || open_handle(&base, own, 1);
}

/* Under CUDA the second breaks an earlier rule too: Iris leaves no context current. */
void the_stand_in_enforces_its_rules(world *w)
{
    const iris_options options = small_heap();
    FAILS(iris_run(w->size, IRIS_RUN_PROCESSES, &options, touch_the_heap, NULL), IRIS_ERR_PEER,
          "signal 11");
    FAILS(iris_run(w->size, IRIS_RUN_PROCESSES, &options, open_own_handle, NULL), IRIS_ERR_PEER,
          "signal 6");
    /* A driver does not survive a fork. */
    iris_context *ctx;
    OK(iris_init(0, 1, NULL, NULL, &options, &ctx));
    OK(iris_finalize(ctx));
    FAILS(iris_run(w->size, IRIS_RUN_PROCESSES, &options, touch_the_heap, NULL), IRIS_ERR_DRIVER,
          is_cuda() ? "fork" : "hipGetDeviceCount");
}
