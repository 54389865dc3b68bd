/* Iris as a contender, and a bare flag on the same memory as its signals. */
#include <iris/device.h>
#include <iris/iris.h>

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define CONTENDER "Iris"

typedef struct library {
    int rank;
    char *window;
    uint64_t *arrived;
    iris_context *ctx;
    iris_device dev;
} library;

static inline void must(iris_status status)
{
    if (status == IRIS_OK)
        return;
    fprintf(stderr, "error: %s: %s\n", iris_status_name(status), iris_last_error());
    exit(1);
}

static inline void relax(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

/* Like the peers' barriers, this never sleeps. A core that has slept is slower for a while. */
IRIS_FUNCTION void meet(const library *lib)
{
    static uint64_t meetings;
    iris_signal(lib->dev, lib->arrived, ++meetings, IRIS_SIGNAL_SET, 1 - lib->rank);
    while (!iris_test(lib->dev, lib->arrived, IRIS_CMP_GE, meetings))
        relax();
}

IRIS_FUNCTION void store_word(const library *lib, size_t offset, uint64_t value)
{
    iris_store(lib->dev, (uint64_t *)(void *)(lib->window + offset), value, 1);
}

IRIS_FUNCTION void complete(const library *lib)
{
    iris_quiet(lib->dev);
}

static inline void write_bytes(const library *lib, size_t offset, const void *from, size_t bytes)
{
    must(iris_write(lib->ctx, lib->window + offset, from, bytes, 1, NULL));
    complete(lib);
}

IRIS_FUNCTION uint64_t fetch_add(const library *lib, size_t offset, uint64_t value)
{
    return iris_atomic_add(lib->dev, (uint64_t *)(void *)(lib->window + offset), value, 1);
}

#include "heap_work.h"

IRIS_FUNCTION void send_signal(const library *lib, uint64_t *flag, uint64_t value)
{
    iris_signal(lib->dev, flag, value, IRIS_SIGNAL_SET, 1 - lib->rank);
}

IRIS_FUNCTION void await_signal(const library *lib, uint64_t *flag, uint64_t value)
{
    must(iris_wait_until(lib->dev, flag, IRIS_CMP_EQ, value));
}

IRIS_FUNCTION void send_bare(const library *lib, uint64_t *flag, uint64_t value)
{
    __atomic_store_n(iris_translate(lib->dev, flag, 1 - lib->rank), value, __ATOMIC_RELEASE);
}

IRIS_FUNCTION void await_bare(const library *lib, uint64_t *flag, uint64_t value)
{
    (void)lib;
    while (__atomic_load_n(flag, __ATOMIC_ACQUIRE) != value)
        relax();
}

static void signals(const library *lib)
{
    measure_signals(*lib, CONTENDER, send_signal, await_signal);
    measure_signals(*lib, "bare flag", send_bare, await_bare);
}

/* As mpirun does for the peers. Two ranks that spin on one core take a time slice for each hop. */
static void take_own_core(int rank)
{
    cpu_set_t allowed, own;
    CPU_ZERO(&own);
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
            if (CPU_ISSET(cpu, &allowed) && rank-- == 0)
                CPU_SET(cpu, &own);
    if (sched_setaffinity(0, sizeof own, &own) == 0)
        return;
    fputs("error: this needs a core for each of two ranks\n", stderr);
    exit(1);
}

static int rank_main(iris_context *ctx, void *user)
{
    (void)user;
    take_own_core(iris_rank(ctx));
    library lib = {iris_rank(ctx), NULL, NULL, ctx, iris_get_device(ctx)};
    must(iris_alloc(ctx, WINDOW_BYTES, (void **)&lib.window));
    must(iris_alloc(ctx, sizeof *lib.arrived, (void **)&lib.arrived));
    measure_everything(&lib, signals);
    return 0;
}

int main(void)
{
    must(iris_run(2, IRIS_RUN_PROCESSES, NULL, rank_main, NULL));
    return 0;
}
