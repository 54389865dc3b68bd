/* Random choices, the data that moves, and checks of where it landed. */
#include "soak.h"

#include <stdlib.h>

unsigned char *all_data;

static uint64_t scramble(uint64_t value)
{
    for (int round = 0; round < 3; round++)
        value = (value ^ value >> 31) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return value;
}

dice dice_for(uint64_t seed, uint64_t first, uint64_t second)
{
    return (dice){scramble(scramble(scramble(seed) + first) + second)};
}

size_t roll(dice *d, size_t bound)
{
    return next_random(&d->state) % bound;
}

void make_data(void)
{
    dice d = {1};
    CHECK(all_data = malloc(DATA_BYTES));
    for (size_t i = 0; i < DATA_BYTES; i++)
        all_data[i] = (unsigned char)(next_random(&d.state) >> 20 | 1);
}

const unsigned char *data_for(uint64_t tag)
{
    return all_data + (scramble(tag) >> 32) % (DATA_BYTES - LARGEST_CELL);
}

/* Most are small, and some cross each size at which the library changes its ways. */
size_t roll_cell_bytes(dice *d)
{
    const size_t odds = roll(d, 100);
    const size_t most = odds < 55   ? 256
                        : odds < 85 ? 4 * KIB
                        : odds < 95 ? 128 * KIB
                        : odds < 99 ? 3 * MIB / 2
                                    : LARGEST_CELL;
    return most - roll(d, most / 2);
}

shape roll_shape(dice *d, size_t cell_bytes, bool may_have_rows)
{
    shape made = {.rows = may_have_rows && one_in(d, 2) ? 1 + roll(d, 32) : 1};
    const size_t room = (cell_bytes - 2) / made.rows;
    made.row_bytes = one_in(d, 3) ? room - roll(d, room / 8 + 1) : 1 + roll(d, room);
    made.from_stride = made.row_bytes + (one_in(d, 2) ? 0 : roll(d, room - made.row_bytes + 1));
    made.to_stride = made.row_bytes + (one_in(d, 4) ? 0 : roll(d, room - made.row_bytes + 1));
    made.from = roll(d, cell_bytes - made.rows * made.from_stride);
    made.to = 1 + roll(d, cell_bytes - made.rows * made.to_stride - 1);
    return made;
}

static void check_span(const char *what, const unsigned char *start, size_t from, size_t end,
                       int byte)
{
    if (from == end ||
        (start[from] == byte && memcmp(start + from, start + from + 1, end - from - 1) == 0))
        return;
    while (from + 1 < end && start[from] == byte)
        from++;
    complain("wrong byte: %s has %#x at %zu, where %#x should have stayed", what, start[from], from,
             byte);
}

void check_filled(const char *what, const unsigned char *at, size_t bytes, int byte)
{
    check_span(what, at, 0, bytes, byte);
}

void check_cell(const char *what, const unsigned char *cell, size_t cell_bytes, shape moved,
                const unsigned char *source, bool is_complete)
{
    size_t checked = 0;
    for (size_t row = 0; row < moved.rows; row++) {
        const size_t start = moved.to + row * moved.to_stride;
        const unsigned char *wanted = source + moved.from + row * moved.from_stride;
        check_span(what, cell, checked, start, BLANK);
        checked = start + moved.row_bytes;
        if (memcmp(cell + start, wanted, moved.row_bytes) == 0)
            continue;
        for (size_t i = 0; i < moved.row_bytes; i++) {
            const unsigned char found = cell[start + i];
            if (found != wanted[i] && (is_complete || found != BLANK))
                complain("wrong byte: %s, which %s, has %#x for %#x at %zu of row %zu (%zu rows of "
                         "%zu)",
                         what, is_complete ? "is done" : "failed", found, wanted[i], i, row,
                         moved.rows, moved.row_bytes);
        }
    }
    check_span(what, cell, checked, cell_bytes, BLANK);
}
