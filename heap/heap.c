#include "heap/heap.h"

#include "lib/cpu/memfd.h"

#include <iris/device/shared_state.h>

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define LARGEST_HEAP ((uint64_t)1 << 56)

typedef struct request {
    uint64_t bytes;
    uint64_t frees; /* still to be announced, this round's included */
} request;

iris_status iris_heap_create(iris_heap *heap, const iris_bootstrap *bootstrap, iris_driver *driver,
                             size_t lead, size_t spare, uint64_t size, bool checked)
{
    pthread_mutex_init(&heap->lock, NULL);
    if (size > LARGEST_HEAP)
        return iris_fail(IRIS_ERR_MEMORY,
                         "a heap of %s exceeds any address space; lower IRIS_HEAP_SIZE",
                         IRIS_SIZE(size));
    heap->size = iris_round_up(size, IRIS_BLOCK_ALIGNMENT);
    heap->lead = lead;
    for (int rank = 0; rank < bootstrap->size; rank++)
        heap->host_sharers += iris_same_machine(&bootstrap->identities[bootstrap->rank],
                                                &bootstrap->identities[rank]);
    iris_allocator_init(&heap->allocator, heap->size);
    IRIS_TRY(iris_reserve_addresses(heap->lead + heap->size, &heap->guard_range));
    const iris_status status =
        iris_window_create(&heap->window, bootstrap, driver, heap->lead + heap->size);
    if (status == IRIS_ERR_MEMORY && !iris_is_cpu(driver))
        iris_error_append(", so lower IRIS_HEAP_SIZE");
    IRIS_TRY(status);
    heap->base = iris_heap_base_of(heap, bootstrap->rank);
    IRIS_TRY(iris_bounds_create(&heap->bounds, driver, heap->size, checked));
    heap->window.own->segment.committed = spare;
    return driver->backend->prepare(driver, &heap->window.own->segment, spare, lead - spare);
}

bool iris_heap_destroy(iris_heap *heap, bool peers_let_go)
{
    if (heap->window.own)
        iris_bounds_destroy(&heap->bounds, heap->window.own->driver);
    const bool released = iris_window_destroy(&heap->window, peers_let_go);
    if (heap->guard_range)
        munmap(heap->guard_range, heap->lead + heap->size);
    iris_allocator_destroy(&heap->allocator);
    free(heap->freed);
    return released;
}

void iris_heap_describe(const iris_heap *heap, const iris_comm *comm, iris_device *device)
{
    const iris_window *window = &heap->window;
    const char *own = window->own->segment.base;
    const iris_layout *layout = comm->layout;
    const int first = layout->members[0], span = layout->members[layout->size - 1] - first + 1;
    for (int slot = 0; slot <= IRIS_MAX_MAPPED; slot++) {
        const char *theirs = slot < span && iris_layout_maps(layout, first + slot)
                                 ? window->views[iris_root_rank(comm, first + slot)].base
                                 : heap->guard_range + 1;
        device->deltas_[slot] = (int64_t)((uintptr_t)theirs - (uintptr_t)own);
    }
    device->first_mapped_ = first;
    device->mapped_span_ = span;
    device->rank = comm->rank;
    device->num_ranks = comm->size;
    device->heap_ = heap->base;
    device->heap_size_ = heap->size;
    device->block_room_ = heap->bounds.for_kernels;
}

size_t iris_heap_count_frees(iris_heap *heap)
{
    pthread_mutex_lock(&heap->lock);
    const size_t count = heap->freed_count;
    pthread_mutex_unlock(&heap->lock);
    return count;
}

/* Room for one more block, and for freeing every block, so that iris_free() never allocates. */
static iris_status reserve(iris_heap *heap)
{
    pthread_mutex_lock(&heap->lock);
    iris_status status = iris_allocator_reserve(&heap->allocator);
    if (status == IRIS_OK && heap->freed_capacity <= heap->allocator.count) {
        const size_t capacity = 2 * heap->freed_capacity + 16;
        uint64_t *freed = realloc(heap->freed, capacity * sizeof *freed);
        if (freed) {
            heap->freed = freed;
            heap->freed_capacity = capacity;
        } else {
            status = iris_fail_no_memory();
        }
    }
    pthread_mutex_unlock(&heap->lock);
    return status;
}

static size_t in_this_round(const iris_comm *comm, uint64_t frees)
{
    const size_t most = comm->room / sizeof(uint64_t);
    return frees < most ? frees : most;
}

static request request_of(const iris_comm *comm, int rank)
{
    request theirs;
    memcpy(&theirs, iris_comm_payload(comm, rank), sizeof theirs);
    return theirs;
}

static void count_free(iris_heap *heap, iris_extent *block, int ranks)
{
    if (block->ranks_done++ == 0)
        heap->partly_freed += block->size;
    if (block->ranks_done == (uint32_t)ranks) {
        heap->partly_freed -= block->size;
        iris_bounds_remove(&heap->bounds, block->offset, block->size);
        iris_allocator_release(&heap->allocator, block);
    }
}

/* Counts the frees of the last round. Returns whether any rank has more. */
static bool tally_frees(iris_heap *heap, const iris_comm *comm)
{
    bool more = false;
    pthread_mutex_lock(&heap->lock);
    for (int rank = 0; rank < comm->size; rank++) {
        const uint64_t frees = request_of(comm, rank).frees;
        const uint64_t *offsets = iris_comm_bulk(comm, rank);
        const size_t count = in_this_round(comm, frees);
        more |= frees > count;
        for (size_t i = 0; i < count; i++) {
            iris_extent *block = iris_allocator_find(&heap->allocator, offsets[i]);
            if (block)
                count_free(heap, block, comm->size);
        }
        if (rank == comm->rank && count) {
            /* Those freed since the call began move down. The order does not matter. */
            uint64_t *sent = heap->freed + frees - count;
            const size_t later = heap->freed_count - frees, moved = later < count ? later : count;
            memcpy(sent, heap->freed + heap->freed_count - moved, moved * sizeof *sent);
            heap->freed_count -= count;
        }
    }
    pthread_mutex_unlock(&heap->lock);
    return more;
}

static iris_status announce(iris_heap *heap, iris_comm *comm, iris_status status, request mine)
{
    do {
        const size_t count = in_this_round(comm, mine.frees);
        if (count) {
            pthread_mutex_lock(&heap->lock);
            iris_comm_post(comm, heap->freed + mine.frees - count, count * sizeof *heap->freed);
            pthread_mutex_unlock(&heap->lock);
        }
        IRIS_TRY(iris_comm_round(comm, IRIS_OPCODE_ALLOC, status, &mine, sizeof mine));
        mine.frees -= count;
    } while (tally_frees(heap, comm));

    for (int rank = 0; rank < comm->size; rank++) {
        const uint64_t theirs = request_of(comm, rank).bytes;
        if (theirs != mine.bytes)
            return iris_fail(
                IRIS_ERR_MISMATCH,
                "rank %d asked for %s and rank %d for %s; every rank must ask for the same size",
                comm->rank, IRIS_SIZE(mine.bytes), rank, IRIS_SIZE(theirs));
    }
    return IRIS_OK;
}

static iris_status take(iris_heap *heap, size_t bytes, uint64_t *offset)
{
    pthread_mutex_lock(&heap->lock);
    const iris_status status = iris_allocator_take(&heap->allocator, bytes, offset);
    const uint64_t partly_freed = heap->partly_freed;
    pthread_mutex_unlock(&heap->lock);
    if (status != IRIS_OK && partly_freed)
        iris_error_append("; %s more are freed by only some ranks", IRIS_SIZE(partly_freed));
    if (status != IRIS_OK)
        iris_error_append("; free blocks, or raise IRIS_HEAP_SIZE from %s", IRIS_SIZE(heap->size));
    return status;
}

static iris_status back_and_zero(iris_heap *heap, iris_comm *comm, uint64_t offset, size_t bytes)
{
    iris_driver *driver = heap->window.own->driver;
    iris_segment *segment = &heap->window.own->segment;
    const size_t start = heap->lead + offset;
    const size_t size = iris_round_up(bytes, IRIS_BLOCK_ALIGNMENT);
    /* Every rank looks at the free memory before any rank takes from it. */
    if (driver->backend->can_back)
        IRIS_TRY(iris_comm_round(
            comm, IRIS_OPCODE_ALLOC,
            driver->backend->can_back(segment, start + size, heap->host_sharers), NULL, 0));
    /* No rank returns, and so none writes, before all have zeroed. */
    return iris_comm_round(comm, IRIS_OPCODE_ALLOC,
                           driver->backend->prepare(driver, segment, start, size), NULL, 0);
}

iris_status iris_heap_alloc(iris_heap *heap, iris_comm *comm, iris_status status, size_t frees,
                            size_t bytes, void **out)
{
    if (status == IRIS_OK)
        status = reserve(heap);
    IRIS_TRY(announce(heap, comm, status, (request){bytes, frees}));
    if (bytes == 0) {
        *out = NULL;
        return IRIS_OK;
    }
    uint64_t offset;
    IRIS_TRY(take(heap, bytes, &offset));
    status = back_and_zero(heap, comm, offset, bytes);
    if (status == IRIS_OK) {
        iris_bounds_add(&heap->bounds, offset, bytes);
        *out = heap->base + offset;
        return IRIS_OK;
    }
    pthread_mutex_lock(&heap->lock);
    iris_allocator_release(&heap->allocator, iris_allocator_find(&heap->allocator, offset));
    pthread_mutex_unlock(&heap->lock);
    return status;
}

iris_status iris_heap_free(iris_heap *heap, void *block)
{
    const uint64_t offset = (uintptr_t)block - (uintptr_t)heap->base;
    if (offset >= heap->size)
        return iris_fail(IRIS_ERR_ARGUMENT, "%p is not in this context's heap", block);
    iris_status status = IRIS_OK;
    pthread_mutex_lock(&heap->lock);
    iris_extent *found = iris_allocator_find(&heap->allocator, offset);
    if (!found || found->freed_here) {
        status = iris_fail(IRIS_ERR_ARGUMENT, "%p is already freed, or was never allocated", block);
    } else if (found->offset != offset) {
        status = iris_fail(IRIS_ERR_ARGUMENT,
                           "%p is %s into a block; pass the pointer that iris_alloc gave", block,
                           IRIS_SIZE(offset - found->offset));
    } else {
        found->freed_here = true;
        heap->freed[heap->freed_count++] = offset;
    }
    pthread_mutex_unlock(&heap->lock);
    return status;
}
