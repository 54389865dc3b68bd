/* A table of regions: an agent's own, or those that it knows of a peer. */
#pragma once

#include "lib/error.h"
#include "lib/intervals.h"

#include <iris/agent.h>

#include <stdatomic.h>

/* An agent shows its peers one word for each slot: the generation of the region there, or zero.
 * Slot 0 holds no region. Its word is the epoch, which grows with every deregistration. */
#define IRIS_MAX_SLOTS ((uint32_t)1 << 22)
#define IRIS_GENERATIONS_BYTES (IRIS_MAX_SLOTS * sizeof(uint64_t))

typedef struct iris_region {
    iris_interval span;
    uint64_t generation; /* never reused by its owner */
    uint64_t backing;    /* the owner's number for the allocation, or 0 for ordinary host memory */
    uint64_t stamp;      /* when it entered this table */
    uint32_t slot;
    int gpu; /* -1: the CPU copies it */
    iris_memory_kind kind;
    bool read_only;
    bool is_file;             /* so the kernel copies it, and a missing page is no SIGBUS */
    const char *name, *label; /* or NULL */
    _Atomic double mapped_at; /* in this process: it was still there after that time */
    bool refuses_direct;      /* an adapter could not take it; only the progress thread uses this */

    /* Of a peer on another host; that peer's lock guards them. */
    uint64_t checked_for; /* the last ticket for which the peer was asked about it */
    bool is_gone;

    /* The owner's alone. */
    uint64_t registrations;
    bool is_protected; /* registered as read-only, whatever its pages allow */
    int fd;            /* of IRIS_MEMORY_FILE */
    uint64_t file_offset;
    struct iris_backing *held;
    struct iris_deregistration *pending;
} iris_region;

/* All zero is an empty one. */
typedef struct iris_regions {
    iris_interval *spans;
    void *by_key; /* the name or, without one, the range */
    iris_region **slots;
    uint32_t slot_room;
    size_t count;
    /* The latest stamp. What is prepared now is bound to regions up to it, so that it never reaches
     * a later region at the same address. */
    uint64_t snapshot;
    /* Of a peer: full metadata has told of all generations up to this, so any that is missing is
     * gone.
     */
    uint64_t complete_to;
} iris_regions;

/* Of a region or an agent. */
iris_status iris_check_name(const char *name);

/* A copy with its own name and label, for free(). */
iris_region *iris_region_copy(const iris_region *model);

/* Its slot and its key must be vacant. */
iris_status iris_regions_insert(iris_regions *table, iris_region *region);
void iris_regions_remove(iris_regions *table, iris_region *region);

/* Frees the regions too. */
void iris_regions_clear(iris_regions *table);

static inline iris_region *iris_regions_at(const iris_regions *table, uint32_t slot)
{
    return slot < table->slot_room ? table->slots[slot] : NULL;
}

static inline bool iris_region_holds(const iris_region *region, uint64_t address, uint64_t bytes)
{
    return address >= region->span.start && address <= region->span.end &&
           bytes <= region->span.end - address;
}

/* Fails if the program has unmapped a region of this process, or it is no memory at all. An answer
 * from `since` on will do. */
iris_status iris_region_check_mapped(iris_region *region, double since);

iris_region *iris_regions_by_key(const iris_regions *table, const char *name, uint64_t start,
                                 uint64_t end);

#define iris_fail_missing_page()  \
    iris_fail(IRIS_ERR_NOT_FOUND, \
              "a registered file has no page there; it has shrunk, or its disk is full")

/* Which regions count: those up to a snapshot and, given the owner's generations, still there. */
typedef struct iris_region_filter {
    uint64_t snapshot;
    const _Atomic uint64_t *generations;
} iris_region_filter;

static inline bool iris_region_counts(const iris_region *region, const iris_region_filter *filter)
{
    return region->stamp <= filter->snapshot && !region->is_gone &&
           (!filter->generations ||
            atomic_load(&filter->generations[region->slot]) == region->generation);
}

/* A region that holds all of a block, or NULL. */
iris_region *iris_regions_cover(const iris_regions *table, uint64_t address, uint64_t bytes,
                                const iris_region_filter *filter);

static inline uint64_t iris_block_count(const iris_descriptor *descriptor)
{
    return descriptor->count ? descriptor->count : 1;
}

/* A count that was left out means one block, but with a stride it may as well mean none. */
static inline iris_status iris_check_run(const iris_descriptor *descriptor)
{
    if (descriptor->count || !descriptor->stride)
        return IRIS_OK;
    return iris_fail(IRIS_ERR_ARGUMENT, "it has a stride and a count of 0; leave an empty run out, "
                                        "and give a single block a count of 1");
}

/* The address of one block of a descriptor, and its region, which is NULL if the block is empty.
 * *region may hold a guess, from the same table under the same lock. */
iris_status iris_regions_resolve(const iris_regions *table, const iris_descriptor *descriptor,
                                 uint64_t block, uint64_t *address, iris_region **region);
