#include "agent/format/regions.h"

#include "lib/cpu/memfd.h"
#include "lib/os/process.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

iris_region *iris_region_copy(const iris_region *model)
{
    const size_t name_bytes = model->name ? strlen(model->name) + 1 : 0;
    const size_t label_bytes = model->label ? strlen(model->label) + 1 : 0;
    iris_region *region = malloc(sizeof *region + name_bytes + label_bytes);
    if (!region)
        return NULL;
    *region = *model;
    if (model->name)
        region->name = memcpy(region + 1, model->name, name_bytes);
    if (model->label)
        region->label = memcpy((char *)(region + 1) + name_bytes, model->label, label_bytes);
    return region;
}

iris_status iris_region_check_mapped(iris_region *region, double since)
{
    const uint64_t start = region->span.start, bytes = region->span.end - start;
    if (region->gpu >= 0 || atomic_load_explicit(&region->mapped_at, memory_order_relaxed) >= since)
        return IRIS_OK;
    if (region->kind == IRIS_MEMORY_FILE)
        return iris_fail(IRIS_ERR_NOT_FOUND,
                         "a file can only be the remote side of its own agent's transfer");
    /* The library knows of its own memory without a system call. */
    if (region->backing
            ? iris_memfd_locate((void *)(uintptr_t)start, bytes, &(iris_allocation){0}) < 0
            : !iris_is_mapped(start, bytes))
        return iris_fail(IRIS_ERR_NOT_FOUND,
                         "the region at %#" PRIx64 " was freed or unmapped while it was registered",
                         start);
    atomic_store_explicit(&region->mapped_at, since, memory_order_relaxed);
    return IRIS_OK;
}

static int compare_keys(const void *left, const void *right)
{
    const iris_region *a = left, *b = right;
    if (a->name || b->name)
        return a->name && b->name ? strcmp(a->name, b->name) : a->name ? 1 : -1;
    if (a->span.start != b->span.start)
        return a->span.start < b->span.start ? -1 : 1;
    return (a->span.end > b->span.end) - (a->span.end < b->span.end);
}

iris_status iris_regions_insert(iris_regions *table, iris_region *region)
{
    if (region->slot >= table->slot_room) {
        const uint32_t room = region->slot + region->slot / 2 + 16;
        iris_region **slots = realloc(table->slots, room * sizeof(iris_region *));
        if (!slots)
            return iris_fail_no_memory();
        memset(slots + table->slot_room, 0, (room - table->slot_room) * sizeof(iris_region *));
        table->slots = slots;
        table->slot_room = room;
    }
    if (!tsearch(region, &table->by_key, compare_keys))
        return iris_fail_no_memory();
    iris_intervals_insert(&table->spans, &region->span);
    table->slots[region->slot] = region;
    table->count++;
    region->stamp = ++table->snapshot;
    return IRIS_OK;
}

void iris_regions_remove(iris_regions *table, iris_region *region)
{
    tdelete(region, &table->by_key, compare_keys);
    iris_intervals_remove(&table->spans, &region->span);
    table->slots[region->slot] = NULL;
    table->count--;
}

void iris_regions_clear(iris_regions *table)
{
    tdestroy(table->by_key, free);
    free(table->slots);
    *table = (iris_regions){.snapshot = table->snapshot};
}

iris_region *iris_regions_by_key(const iris_regions *table, const char *name, uint64_t start,
                                 uint64_t end)
{
    const iris_region key = {.span = {start, end}, .name = name};
    iris_region *const *found = tfind(&key, &table->by_key, compare_keys);
    return found ? *found : NULL;
}

static bool passes(iris_interval *span, void *filter)
{
    return iris_region_counts((iris_region *)span, filter);
}

iris_region *iris_regions_cover(const iris_regions *table, uint64_t address, uint64_t bytes,
                                const iris_region_filter *filter)
{
    if (bytes > UINT64_MAX - address)
        return NULL;
    return (iris_region *)iris_intervals_find(table->spans, address, address + bytes,
                                              filter ? passes : NULL, (void *)filter);
}

static iris_status resolve_named(const iris_regions *table, const iris_descriptor *descriptor,
                                 uint64_t offset, uint64_t *address, iris_region **region)
{
    iris_region *found = *region;
    if (!found || !found->name || strcmp(found->name, descriptor->region) != 0)
        found = iris_regions_by_key(table, descriptor->region, 0, 0);
    if (!found)
        return iris_fail(IRIS_ERR_NOT_FOUND, "no region is named '%.255s'", descriptor->region);
    const uint64_t size = found->span.end - found->span.start;
    if (offset > size || descriptor->bytes > size - offset)
        return iris_fail(IRIS_ERR_NOT_FOUND,
                         "%s at offset %" PRIu64 " run past the end of region '%s', which has %s",
                         IRIS_SIZE(descriptor->bytes), offset, found->name, IRIS_SIZE(size));
    *address = found->span.start + offset;
    *region = found;
    return IRIS_OK;
}

static iris_status fail_unregistered(const iris_regions *table, uint64_t address, uint64_t bytes)
{
    const iris_region *start = iris_regions_cover(table, address, 1, NULL);
    if (start)
        return iris_fail(IRIS_ERR_NOT_FOUND,
                         "%s at %#" PRIx64 " run past the end of their region, which is %s away",
                         IRIS_SIZE(bytes), address, IRIS_SIZE(start->span.end - address));
    return iris_fail(IRIS_ERR_NOT_FOUND, "%s at %#" PRIx64 " are in no registered region",
                     IRIS_SIZE(bytes), address);
}

iris_status iris_regions_resolve(const iris_regions *table, const iris_descriptor *descriptor,
                                 uint64_t block, uint64_t *address, iris_region **region)
{
    uint64_t at;
    if (descriptor->bytes == 0) {
        *address = 0;
        *region = NULL;
        return IRIS_OK;
    }
    if (__builtin_mul_overflow(block, descriptor->stride, &at) ||
        __builtin_add_overflow(at, descriptor->address, &at))
        return iris_fail(IRIS_ERR_ARGUMENT, "a stride of %" PRIu64 " overflows the address",
                         descriptor->stride);
    if (descriptor->region)
        return resolve_named(table, descriptor, at, address, region);
    if (!*region || !iris_region_holds(*region, at, descriptor->bytes))
        *region = iris_regions_cover(table, at, descriptor->bytes, NULL);
    *address = at;
    return *region ? IRIS_OK : fail_unregistered(table, at, descriptor->bytes);
}

iris_status iris_check_name(const char *name)
{
    IRIS_NEED(name);
    if (name[0] && strnlen(name, IRIS_NAME_BYTES) < IRIS_NAME_BYTES)
        return IRIS_OK;
    return iris_fail(IRIS_ERR_ARGUMENT, "the name '%.40s%s' must have 1 to %d bytes", name,
                     name[0] ? "..." : "", IRIS_NAME_BYTES - 1);
}
