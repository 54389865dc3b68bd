/* Copies that choose between going through the cache and around it. Through it, a destination that
 * is not there is first read from memory, which halves the speed. Its size alone does not tell:
 * many small copies miss the cache as one large one does. So a history says what was written
 * lately. */
#ifndef IRIS_LIB_CPU_COPY_H
#define IRIS_LIB_CPU_COPY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The history follows only the addresses that are multiples of this, and no smaller copy. */
#define IRIS_COPY_STRIDE ((size_t)32 << 10)
#define IRIS_COPY_MARKS 4096

/* Starts as zeros, but for `cache_bytes`. Threads may share it: a lost update only costs speed. */
typedef struct iris_copy_history {
    uint64_t cache_bytes;   /* 0 if unknown: then nothing streams */
    _Atomic uint32_t clock; /* strides written so far */
    _Atomic uint64_t marks[IRIS_COPY_MARKS];
} iris_copy_history;

/* Notes a copy, and returns whether most of its destination has probably left the cache. */
bool iris_copy_is_cold(iris_copy_history *history, uintptr_t to, size_t bytes);

/* As memcpy(). */
void iris_cpu_copy(iris_copy_history *history, void *to, const void *from, size_t bytes);

#endif
