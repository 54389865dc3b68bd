/* Hands out offsets in a heap. It is deterministic, so ranks that make the same calls stay alike
 * without telling each other the results. Not thread-safe. */
#ifndef IRIS_HEAP_ALLOCATOR_H
#define IRIS_HEAP_ALLOCATOR_H

#include "lib/error.h"

#include <stdbool.h>

#define IRIS_BLOCK_ALIGNMENT 256

typedef struct iris_extent {
    uint64_t offset, size;
    /* For the owner's use; both start at zero. */
    uint32_t ranks_done;
    bool freed_here;
} iris_extent;

/* Sorted by offset. */
typedef struct iris_extents {
    iris_extent *items;
    size_t count;
} iris_extents;

typedef struct iris_allocator {
    iris_extents blocks, gaps;
    size_t capacity; /* of each list */
} iris_allocator;

iris_status iris_allocator_init(iris_allocator *allocator, uint64_t size);
void iris_allocator_destroy(iris_allocator *allocator);

/* Makes room for one more block. The calls below never allocate, so they fail on all ranks
 * alike. */
iris_status iris_allocator_reserve(iris_allocator *allocator);

/* Takes the lowest gap that fits, which keeps the touched part of the heap small. */
iris_status iris_allocator_take(iris_allocator *allocator, uint64_t bytes, uint64_t *offset);

/* The block that holds `offset`, or NULL. It is valid until the allocator next changes. */
iris_extent *iris_allocator_find(const iris_allocator *allocator, uint64_t offset);

void iris_allocator_release(iris_allocator *allocator, iris_extent *block);

#endif
