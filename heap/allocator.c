#include "heap/allocator.h"

#include "lib/system.h"

#include <stdlib.h>
#include <string.h>

/* The number of extents that start at or below `offset`. */
static size_t count_up_to(const iris_extents *list, uint64_t offset)
{
    size_t low = 0, high = list->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (list->items[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert(iris_extents *list, uint64_t offset, uint64_t size)
{
    const size_t index = count_up_to(list, offset);
    memmove(&list->items[index + 1], &list->items[index],
            (list->count - index) * sizeof *list->items);
    list->items[index] = (iris_extent){.offset = offset, .size = size};
    list->count++;
}

static void erase(iris_extents *list, iris_extent *item)
{
    list->count--;
    memmove(item, item + 1, (size_t)(list->items + list->count - item) * sizeof *item);
}

static bool grow(iris_extents *list, size_t capacity)
{
    iris_extent *items = realloc(list->items, capacity * sizeof *items);
    if (items)
        list->items = items;
    return items != NULL;
}

iris_status iris_allocator_reserve(iris_allocator *allocator)
{
    /* There is at most one gap more than there are blocks. */
    if (allocator->blocks.count + 2 <= allocator->capacity)
        return IRIS_OK;
    const size_t capacity = 2 * allocator->capacity + 16;
    if (!grow(&allocator->blocks, capacity) || !grow(&allocator->gaps, capacity))
        return iris_fail_no_memory();
    allocator->capacity = capacity;
    return IRIS_OK;
}

iris_status iris_allocator_init(iris_allocator *allocator, uint64_t size)
{
    *allocator = (iris_allocator){0};
    IRIS_TRY(iris_allocator_reserve(allocator));
    insert(&allocator->gaps, 0, iris_round_up(size, IRIS_BLOCK_ALIGNMENT));
    return IRIS_OK;
}

void iris_allocator_destroy(iris_allocator *allocator)
{
    free(allocator->blocks.items);
    free(allocator->gaps.items);
}

iris_status iris_allocator_take(iris_allocator *allocator, uint64_t bytes, uint64_t *offset)
{
    uint64_t total = 0, largest = 0;
    for (size_t i = 0; i < allocator->gaps.count; i++) {
        iris_extent *gap = &allocator->gaps.items[i];
        if (gap->size < bytes) {
            total += gap->size;
            largest = gap->size > largest ? gap->size : largest;
            continue;
        }
        const uint64_t size = iris_round_up(bytes, IRIS_BLOCK_ALIGNMENT);
        *offset = gap->offset;
        insert(&allocator->blocks, gap->offset, size);
        gap->offset += size;
        gap->size -= size;
        if (gap->size == 0)
            erase(&allocator->gaps, gap);
        return IRIS_OK;
    }
    iris_error_set("%s do not fit the heap, which has %s free", IRIS_SIZE(bytes), IRIS_SIZE(total));
    if (largest != total)
        iris_error_append(" and at most %s in one piece", IRIS_SIZE(largest));
    return IRIS_ERR_MEMORY;
}

iris_extent *iris_allocator_find(const iris_allocator *allocator, uint64_t offset)
{
    const size_t count = count_up_to(&allocator->blocks, offset);
    iris_extent *block = count ? &allocator->blocks.items[count - 1] : NULL;
    return block && offset - block->offset < block->size ? block : NULL;
}

void iris_allocator_release(iris_allocator *allocator, iris_extent *block)
{
    iris_extents *gaps = &allocator->gaps;
    const uint64_t offset = block->offset;
    uint64_t size = block->size;
    erase(&allocator->blocks, block);

    const size_t next = count_up_to(gaps, offset);
    if (next < gaps->count && gaps->items[next].offset == offset + size) {
        size += gaps->items[next].size;
        erase(gaps, &gaps->items[next]);
    }
    if (next > 0 && gaps->items[next - 1].offset + gaps->items[next - 1].size == offset)
        gaps->items[next - 1].size += size;
    else
        insert(gaps, offset, size);
}
