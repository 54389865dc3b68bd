/* The library's copy on a CPU. It can write around the cache, and another process can call it off.
 *
 * A thread that is stopped in the middle of memcpy finishes it when it resumes, however late. A
 * guarded copy is a restartable sequence instead: after any interruption it looks at its guard
 * again before it moves another byte. So once the gate is shut, a stopped process is harmless. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct iris_guard {
    const _Atomic uint64_t *gate; /* NULL: none */
    uint64_t open;                /* the gate's value while copying is allowed */
    double expiry;                /* in iris_now()'s time; 0: none */
    bool by_kernel; /* slower, but a missing page ends the copy instead of the process */
} iris_guard;

bool iris_guard_allows(const iris_guard *guard);

/* Whether this thread's copies are restartable. That needs x86-64 with AVX2, and glibc 2.35.
 * Elsewhere the guard is only looked at between pieces. */
bool iris_copies_are_restartable(void);

/* Whether `by_kernel` works for this readable byte. A sandbox or a device's memory may prevent it.
 */
bool iris_kernel_can_copy(const void *address);

/* Returns false if the guard ended the copy early or, if the guard still allows it, a missing page
 * did. `streaming` writes around the cache, and iris_copy_fence() must then come before any store
 * that says that the bytes are there. */
bool iris_guarded_copy(void *to, const void *from, size_t bytes, bool streaming,
                       const iris_guard *guard);

typedef struct iris_block_copy {
    char *to;
    const char *from;
    size_t bytes;
} iris_block_copy;

/* The same for blocks that are scattered on one side: the sources if it `gathers`. It fences. */
bool iris_guarded_copy_blocks(const iris_block_copy *blocks, size_t count, bool gathers,
                              bool streaming, const iris_guard *guard);

static inline void iris_copy_fence(void)
{
#ifdef __x86_64__
    __asm__ volatile("sfence" ::: "memory");
#endif
}

/* As memcpy(), but around the cache. */
static inline void iris_stream_copy(void *to, const void *from, size_t bytes)
{
    iris_guarded_copy(to, from, bytes, true, &(iris_guard){0});
    iris_copy_fence();
}

/* Smaller blocks are never streamed. */
#define IRIS_SMALL_BLOCK 1024

/* A page walk holds the core up, but several can run at once. So the pages of this many scattered
 * blocks are touched together, one burst ahead. */
#define IRIS_TOUCH_BURST ((size_t)16)

static inline void iris_touch_pages(uintptr_t block, size_t bytes)
{
    __builtin_prefetch((const void *)block);
    __builtin_prefetch((const void *)(block + bytes - 1));
}

/* The first lines of a scattered block are asked for this many blocks ahead. The hardware takes
 * over after them. */
static inline size_t iris_prefetch_distance(size_t block_bytes)
{
    return block_bytes < IRIS_SMALL_BLOCK ? 6 : 1;
}

static inline void iris_prefetch_source(uintptr_t block, size_t bytes)
{
    for (size_t at = 0; at < bytes && at < 256; at += 64)
        __builtin_prefetch((const void *)(block + at));
    if (bytes < IRIS_SMALL_BLOCK)
        __builtin_prefetch((const void *)(block + bytes - 1));
}

static inline void iris_prefetch_destination(uintptr_t block, size_t bytes, bool streaming)
{
    if (!streaming || bytes < IRIS_SMALL_BLOCK) {
        iris_prefetch_source(block, bytes);
    } else if ((block | bytes) % 64) {
        iris_prefetch_source(block, 128);
        iris_prefetch_source(block + bytes - 128, 128);
    }
}

/* Through the cache. On AMD, glibc gives up "rep movsb" at the size of the second-level cache, for
 * a loop that is a sixth slower, so no call gets that much. */
static inline void iris_cached_copy(void *to, const void *from, size_t bytes)
{
    const size_t most = (size_t)128 << 10;
    for (size_t at = 0; at < bytes; at += most)
        __builtin_memcpy((char *)to + at, (const char *)from + at,
                         bytes - at < most ? bytes - at : most);
}
