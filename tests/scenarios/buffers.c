#include "buffers.h"

#include <stdlib.h>

buffers new_buffers(const world *w)
{
    iris_options options = IRIS_OPTIONS_INIT;
    options.heap_size = 2 * ROOM;
    iris_context *ctx;
    OK(start_another(w, &options, &ctx));
    buffers all = {w, world_of(ctx, w->threads)};
    for (int i = 0; i < 2; i++) {
        all.inside[i] = allocate(w, ROOM);
        all.outside[i] = allocate(&all.other, ROOM);
    }
    return all;
}

/* Skewed buffers lie at another offset on each rank. */
place place_for(const buffers *all, enum layout layout, int which, size_t element)
{
    const bool outside =
        layout == OUTSIDE || layout == OUTSIDE_IN_PLACE ||
        (layout == ONE_RANK_OUTSIDE && all->w->rank == all->w->size - 1 && which == 1);
    const size_t skew = layout == SKEWED ? element * (size_t)(all->w->rank + which) : 0;
    return (place){outside ? &all->other : all->w,
                   (outside ? all->outside : all->inside)[which] + GUARD + skew};
}

bool is_in_place(enum layout layout)
{
    return layout == IN_PLACE || layout == OUTSIDE_IN_PLACE;
}

void upload(place to, const void *data, size_t bytes)
{
    OK(iris_write(to.owner->ctx, to.at, data, bytes, to.owner->rank, NULL));
}

void clear_with_guards(place at, size_t bytes)
{
    OK(iris_memset(at.owner->ctx, at.at - GUARD, 0, bytes + 2 * GUARD, at.owner->rank, NULL));
}

void expect_bytes(place at, const void *expected, size_t bytes)
{
    char *found = malloc(bytes + 1);
    OK(iris_read(at.owner->ctx, found, at.at, bytes, at.owner->rank, NULL));
    CHECK(found && memcmp(found, expected, bytes) == 0);
    free(found);
}

void expect_guards(place at, size_t bytes)
{
    CHECK(holds_zeros(at.owner, at.at - GUARD, GUARD) &&
          holds_zeros(at.owner, at.at + bytes, GUARD));
}

size_t uneven_count(int sender, int receiver, size_t scale, int round)
{
    const size_t share = (size_t)(3 * sender + receiver + round) % 4;
    return share * scale / 3 + (share == 3 ? (size_t)sender % 2 : 0);
}
