#include <iris/kernel.h>

#define LONGEST 257
#define CELL 320 /* a copy, with guard bytes on both sides */
#define GUARD 16

typedef struct copy_args {
    iris_device dev;
    char *to;
    const char *from;
    size_t bytes, rows, to_stride, from_stride;
    iris_group group;
    int peer, from_peer, getting;
} copy_args;

/* Copies every length to every misalignment of `to`. Each group takes cells in turn. */
IRIS_KERNEL(copy_every_length, copy_args, args)
{
    const size_t width = args->group == IRIS_THREAD ? 1
                         : args->group == IRIS_WARP ? iris_warp_size()
                                                    : iris_block_size();
    const size_t groups = (iris_block_size() + width - 1) / width;
    for (size_t cell = iris_block_index() * groups + iris_thread_index() / width;
         cell < 16 * (LONGEST + 1); cell += iris_grid_size() * groups) {
        char *to = args->to + cell * CELL + GUARD + cell % 16;
        if (args->getting)
            iris_get(args->dev, to, args->from, cell / 16, args->peer, args->group);
        else
            iris_put(args->dev, to, args->from, cell / 16, args->peer, args->group);
    }
}

IRIS_KERNEL(copy_once, copy_args, args)
{
    if (args->from_peer >= 0)
        iris_copy(args->dev, args->to, args->peer, args->from, args->from_peer, args->bytes,
                  args->group);
    else if (args->getting)
        iris_get_2d(args->dev, args->to, args->to_stride, args->from, args->from_stride,
                    args->bytes, args->rows, args->peer, args->group);
    else
        iris_put_2d(args->dev, args->to, args->to_stride, args->from, args->from_stride,
                    args->bytes, args->rows, args->peer, args->group);
}

#if IRIS_TARGET_CPU

#include "scenario.h"

#include <stdlib.h>

/* Compares this rank's block with `expected`, and clears both for the next case. */
static void check_and_clear(const world *w, char *block, unsigned char *expected, size_t bytes)
{
    unsigned char *found = malloc(bytes);
    OK(iris_barrier(w->ctx));
    OK(iris_read(w->ctx, found, block, bytes, w->rank, NULL));
    CHECK(found && memcmp(found, expected, bytes) == 0);
    free(found);
    memset(expected, 0, bytes);
    OK(iris_memset(w->ctx, block, 0, bytes, w->rank, NULL));
    OK(iris_barrier(w->ctx));
}

void every_length_and_misalignment_is_copied_exactly(world *w)
{
    static const struct {
        iris_group group;
        uint32_t threads;
    } teams[] = {{IRIS_THREAD, 2}, {IRIS_WARP, 3}, {IRIS_BLOCK, 5}};
    const size_t cells = 16 * (size_t)(LONGEST + 1), bytes = cells * CELL;
    char *source = allocate(w, CELL), *target = allocate(w, bytes);
    unsigned char *theirs = new_data(CELL, w->next, 0), *expected = calloc(bytes, 1);
    CHECK(expected);
    write_data(w, source, CELL, w->rank, 0);
    OK(iris_barrier(w->ctx));
    for (size_t team = 0; team < COUNT_OF(teams); team++) {
        for (size_t skew = 0; skew < 16; skew += maps_all(w) ? 1 : 14) {
            const copy_args args = {w->dev,          target,
                                    source + skew,   .group = teams[team].group,
                                    .peer = w->next, .getting = (skew + team) % 3 == 1};
            LAUNCH(w, copy_every_length, GRID(4, teams[team].threads), args, NULL);
            for (size_t cell = 0; cell < cells; cell++)
                memcpy(expected + cell * CELL + GUARD + cell % 16, theirs + skew, cell / 16);
            check_and_clear(w, target, expected, bytes);
        }
    }
    free(expected);
    free(theirs);
}

void large_copies_tiles_and_third_party_copies_arrive(world *w)
{
    static const struct {
        size_t to, from, bytes, rows, to_stride, from_stride;
    } shapes[] = {{0, 0, 70000, 1, 0, 0},      {7, 23, 60001, 1, 0, 0},     {4, 8, 50002, 1, 0, 0},
                  {1, 2, 9000, 1, 0, 0},       {16, 32, 128, 37, 512, 256}, {3, 5, 21, 300, 29, 64},
                  {0, 0, 5000, 9, 6000, 5004}, {0, 0, 8, 0, 8, 8}};
    static const struct {
        iris_group group;
        uint32_t threads;
    } teams[] = {{IRIS_THREAD, 1}, {IRIS_WARP, 32}, {IRIS_BLOCK, 100}};
    const size_t room = 80000;
    char *source = allocate(w, room), *target = allocate(w, room);
    unsigned char *expected = calloc(room, 1);
    CHECK(expected);
    write_data(w, source, room, w->rank, 0);
    OK(iris_barrier(w->ctx));
    for (size_t i = 0; i < COUNT_OF(shapes) * COUNT_OF(teams) * 3; i++) {
        const size_t s = i / 9, team = i / 3 % 3;
        enum {
            PUT,
            GET,
            THIRD_PARTY
        } how = i % 3;
        const size_t rows = how == THIRD_PARTY ? 1 : shapes[s].rows;
        /* A third party copies from the rank before it to the rank after it. */
        const int owner = how == PUT   ? w->previous
                          : how == GET ? w->next
                                       : (w->previous + w->size - 1) % w->size;
        const copy_args args = {w->dev,
                                target + shapes[s].to,
                                source + shapes[s].from,
                                shapes[s].bytes,
                                rows,
                                shapes[s].to_stride,
                                shapes[s].from_stride,
                                teams[team].group,
                                w->next,
                                how == THIRD_PARTY ? w->previous : -1,
                                how == GET};
        LAUNCH(w, copy_once, GRID(1, teams[team].threads), args, NULL);
        for (size_t row = 0; row < rows; row++)
            for (size_t at = 0; at < args.bytes; at++)
                expected[shapes[s].to + row * args.to_stride + at] =
                    byte_for(shapes[s].from + row * args.from_stride + at, owner, 0);
        check_and_clear(w, target, expected, room);
    }
    free(expected);
}

#endif
