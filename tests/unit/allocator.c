#include "heap/allocator.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define UNITS 400

/* The model: who owns each 256 bytes. */
static int owners[UNITS];

static int first_fit(int units)
{
    for (int start = 0, end = 0; end < UNITS; end++) {
        if (owners[end])
            start = end + 1;
        else if (end - start + 1 == units)
            return start;
    }
    return -1;
}

static void take_like_the_model(iris_allocator *allocator, uint64_t bytes, int owner)
{
    const int units = (int)((bytes + 255) / 256), start = first_fit(units);
    uint64_t offset;
    cr_assert_eq(iris_allocator_reserve(allocator), IRIS_OK);
    cr_assert_eq(iris_allocator_take(allocator, bytes, &offset),
                 start < 0 ? IRIS_ERR_MEMORY : IRIS_OK);
    for (int i = 0; start >= 0 && i < units; i++)
        owners[start + i] = owner;
    cr_assert(start < 0 || offset == 256 * (uint64_t)start);
}

static void release_like_the_model(iris_allocator *allocator, uint64_t offset)
{
    const int owner = owners[offset / 256];
    iris_extent *block = iris_allocator_find(allocator, offset);
    cr_assert_eq(block != NULL, owner != 0);
    if (!block)
        return;
    uint64_t size = 0;
    for (int i = 0; i < UNITS; i++) {
        if (owners[i] == owner) {
            owners[i] = 0;
            size += 256;
        }
    }
    cr_assert_eq(block->size, size);
    iris_allocator_release(allocator, block);
}

Test(allocator, behaves_like_a_map_of_owners)
{
    iris_allocator allocator;
    unsigned seed = 2718;
    cr_assert_eq(iris_allocator_init(&allocator, UNITS * UINT64_C(256)), IRIS_OK);
    for (int step = 1; step <= 30000; step++) {
        const int largest = step / 3000 % 2 ? 300 : 9000;
        if (rand_r(&seed) % 5 < 3)
            take_like_the_model(&allocator, (uint64_t)(rand_r(&seed) % largest) + 1, step);
        else
            release_like_the_model(&allocator, (uint64_t)(rand_r(&seed) % (UNITS * 256)));
    }
    for (uint64_t unit = 0; unit < UNITS; unit++)
        release_like_the_model(&allocator, 256 * unit);
    cr_assert_eq(allocator.gaps.count, 1);
    take_like_the_model(&allocator, UNITS * UINT64_C(256), 1);
    iris_allocator_destroy(&allocator);
}

Test(allocator, offsets_pass_32_bits)
{
    iris_allocator allocator;
    uint64_t offset;
    cr_assert_eq(iris_allocator_init(&allocator, 1ULL << 40), IRIS_OK);
    cr_assert_eq(iris_allocator_take(&allocator, (1ULL << 33) + 1, &offset), IRIS_OK);
    cr_assert_eq(iris_allocator_take(&allocator, 1, &offset), IRIS_OK);
    cr_assert_eq(offset, (1ULL << 33) + 256);
    cr_assert_eq(iris_allocator_take(&allocator, UINT64_MAX, &offset), IRIS_ERR_MEMORY);
    iris_allocator_destroy(&allocator);
}
