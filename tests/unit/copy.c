#include "lib/copy/copy.h"
#include "lib/copy/policy.h"

#include <criterion/criterion.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define PLACE ((uintptr_t)0x7f0000000000 + 100)

static iris_copy_history history = {32 * MIB};

/* How many copies of `bytes` are cold, in one sweep over `span`. */
static size_t cold_in_sweep(size_t bytes, size_t span)
{
    size_t cold = 0;
    for (size_t at = 0; at < span; at += bytes)
        cold += iris_copy_is_cold(&history, PLACE + at, bytes);
    return cold;
}

Test(copy, a_destination_is_warm_while_the_cache_holds_it)
{
    cr_assert_eq(cold_in_sweep(MIB / 16, 8 * MIB), 128);
    cr_assert_eq(cold_in_sweep(MIB / 16, 8 * MIB), 0);
    cr_assert_eq(cold_in_sweep(8 * MIB, 8 * MIB), 0);
    cr_assert_eq(cold_in_sweep(MIB, 20 * MIB), 12);
    cr_assert_eq(cold_in_sweep(MIB, 20 * MIB), 20);
    cr_assert_eq(cold_in_sweep(20 * MIB, 20 * MIB), 1);
}

Test(copy, buffers_a_power_of_two_apart_stay_warm_together)
{
    for (size_t round = 0; round < 2; round++)
        for (size_t peer = 0; peer < 8; peer++)
            cr_assert_eq(iris_copy_is_cold(&history, PLACE + peer * 1024 * MIB, MIB), round == 0);
}

Test(copy, small_copies_and_unknown_caches_never_stream)
{
    cr_assert_eq(cold_in_sweep(IRIS_COPY_STRIDE - 1, 64 * MIB), 0);
    history.cache_bytes = 0;
    cr_assert_eq(cold_in_sweep(MIB, 64 * MIB), 0);
}

Test(copy, streaming_moves_exactly_the_range_at_any_alignment)
{
    static unsigned char from[IRIS_COPY_STRIDE + 256], to[sizeof from], expected[sizeof from];
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (unsigned char)(i % 251 + 1);
    for (size_t lead = 0; lead < 64; lead++) {
        for (size_t extra = 0; extra < 64; extra += 7) {
            const size_t bytes = IRIS_COPY_STRIDE + extra;
            memset(to, 0, sizeof to);
            memset(expected, 0, sizeof expected);
            memcpy(expected + lead, from + extra, bytes);
            iris_stream_copy(to + lead, from + extra, bytes);
            cr_assert(memcmp(to, expected, sizeof to) == 0, "%zu bytes at %zu", bytes, lead);
        }
    }
}

Test(copy, a_cached_copy_ends_exactly_with_its_last_piece)
{
    static unsigned char from[MIB / 2], to[sizeof from + 1];
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (unsigned char)(i % 251 + 1);
    const size_t sizes[] = {0, 1, MIB / 8 - 1, MIB / 8, MIB / 8 + 1, MIB / 2 - 3, MIB / 2};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        memset(to, 0, sizeof to);
        iris_cached_copy(to, from, sizes[i]);
        cr_assert(memcmp(to, from, sizes[i]) == 0 && to[sizes[i]] == 0, "%zu bytes", sizes[i]);
    }
}
