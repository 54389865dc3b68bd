/* Copies that another process can call off.
 *
 * A thread that is stopped in the middle of memcpy finishes it when it resumes, however late. A
 * guarded copy is a restartable sequence instead: after any interruption it looks at its guard
 * again before it moves another byte. So once the gate is shut, a stopped process is harmless. */
#ifndef IRIS_LIB_GUARDED_COPY_H
#define IRIS_LIB_GUARDED_COPY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct iris_guard {
    const _Atomic uint64_t *gate; /* NULL: none */
    uint64_t open;                /* the gate's value while copying is allowed */
    double expiry;                /* in iris_now()'s time; 0: none */
} iris_guard;

bool iris_guard_allows(const iris_guard *guard);

/* Whether this thread's copies are restartable. That needs x86-64 with AVX2, glibc 2.35 and no
 * sanitizer. Elsewhere the guard is only looked at between pieces. */
bool iris_copies_are_restartable(void);

/* Returns false if the guard ended the copy early. `streaming` writes around the cache, and
 * iris_copy_fence() must then come before any store that says that the bytes are there. */
bool iris_guarded_copy(void *to, const void *from, size_t bytes, bool streaming,
                       const iris_guard *guard);

void iris_copy_fence(void);

/* For the block that is copied next. The hardware takes over after its first lines. */
static inline void iris_prefetch_block(const char *block)
{
    for (int line = 0; line < 4; line++)
        __builtin_prefetch(block + 64 * line);
}

#endif
