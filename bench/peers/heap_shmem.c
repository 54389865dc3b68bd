/* OpenSHMEM as a contender. */
#include <shmem.h>
#include <stdint.h>
#include <string.h>

#define CONTENDER "OpenSHMEM"

typedef struct library {
    int rank;
    char *window;
} library;

static inline void meet(const library *lib)
{
    (void)lib;
    shmem_barrier_all();
}

static inline void store_word(const library *lib, size_t offset, uint64_t value)
{
    shmem_uint64_p((uint64_t *)(void *)(lib->window + offset), value, 1);
}

static inline void complete(const library *lib)
{
    (void)lib;
    shmem_quiet();
}

static inline void write_bytes(const library *lib, size_t offset, const void *from, size_t bytes)
{
    shmem_putmem(lib->window + offset, from, bytes, 1);
    complete(lib);
}

static inline uint64_t fetch_add(const library *lib, size_t offset, uint64_t value)
{
    return shmem_ulong_atomic_fetch_add((uint64_t *)(void *)(lib->window + offset), value, 1);
}

#include "heap_work.h"

static inline void send_signal(const library *lib, uint64_t *flag, uint64_t value)
{
    shmem_uint64_p(flag, value, 1 - lib->rank);
}

static inline void await_signal(const library *lib, uint64_t *flag, uint64_t value)
{
    (void)lib;
    shmem_uint64_wait_until(flag, SHMEM_CMP_EQ, value);
}

static void signals(const library *lib)
{
    measure_signals(*lib, CONTENDER, send_signal, await_signal);
}

int main(void)
{
    shmem_init();
    const library lib = {shmem_my_pe(), shmem_align(PAGE, WINDOW_BYTES)};
    if (!lib.window) {
        fputs("cannot allocate the window; raise SHMEM_SYMMETRIC_HEAP_SIZE\n", stderr);
        return 1;
    }
    memset(lib.window, 0, DATA_OFFSET);
    measure_everything(&lib, signals);
    shmem_free(lib.window);
    shmem_finalize();
    return 0;
}
