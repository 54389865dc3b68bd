/* The symmetric heap: a window with the library's own area in front, and its allocator. */
#pragma once

#include "heap/allocator.h"
#include "heap/bounds.h"
#include "heap/comm/comm.h"
#include "heap/window.h"

/* All zero is a heap that holds nothing. */
typedef struct iris_heap {
    iris_window window;
    char *base;
    uint64_t size;
    size_t lead;       /* the library's bytes, in front, where an overrun does not reach them */
    char *guard_range; /* addresses that fault, as many as the window has */
    int host_sharers;
    iris_bounds bounds;

    pthread_mutex_t lock; /* guards what follows; never held across a wait */
    iris_allocator allocator;
    uint64_t *freed; /* offsets that the peers have not been told of */
    size_t freed_count, freed_capacity;
    uint64_t partly_freed; /* bytes that some ranks have freed, but not all */
} iris_heap;

/* Local. iris_window_connect() completes it. The first `spare` bytes of the lead are neither zeroed
 * nor backed. `checked`: see iris_bounds_create(). */
iris_status iris_heap_create(iris_heap *heap, const iris_bootstrap *bootstrap, iris_driver *driver,
                             size_t lead, size_t spare, uint64_t size, bool checked);

/* See iris_window_destroy(). */
bool iris_heap_destroy(iris_heap *heap, bool peers_let_go);

/* Fills in the heap's part of a kernel's view, with the table of heap bases. */
void iris_heap_describe(const iris_heap *heap, const iris_comm *comm, iris_device *device);

/* For a rank that is not mapped, an address that faults. */
static inline char *iris_heap_base_of(const iris_heap *heap, int rank)
{
    char *start = heap->window.views[rank].base;
    return (start ? start : heap->guard_range) + heap->lead;
}

/* How many frees the next allocation can announce. The rank's work must complete after this call
 * and before that one, since enqueued work may still use the blocks. */
size_t iris_heap_count_frees(iris_heap *heap);

/* Collective: agrees on `status`, reclaims what all ranks have freed, and allocates. */
iris_status iris_heap_alloc(iris_heap *heap, iris_comm *comm, iris_status status, size_t frees,
                            size_t bytes, void **out);

iris_status iris_heap_free(iris_heap *heap, void *block);
