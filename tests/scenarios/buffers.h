/* Operands for collectives and messages, in every place that they may lie. */
#pragma once

#include "scenario.h"

#define ROOM (14 * MIB)
#define GUARD 64

/* Two buffers in the heap, and two outside it: in another context's heap, which serves any
 * backend. */
typedef struct buffers {
    const world *w;
    world other;
    char *inside[2], *outside[2];
} buffers;

/* A buffer, with the context through which the host reaches it. */
typedef struct place {
    const world *owner;
    char *at;
} place;

enum layout {
    IN_HEAP,
    IN_PLACE,
    SKEWED,
    OUTSIDE,
    OUTSIDE_IN_PLACE,
    ONE_RANK_OUTSIDE,
    LAYOUTS
};

buffers new_buffers(const world *w);
place place_for(const buffers *all, enum layout layout, int which, size_t element);
bool is_in_place(enum layout layout);
void upload(place to, const void *data, size_t bytes);
void clear_with_guards(place at, size_t bytes);
void expect_bytes(place at, const void *expected, size_t bytes);
void expect_guards(place at, size_t bytes);

/* Some ranks have nothing for each other. The others have up to `scale`, and a little more. */
size_t uneven_count(int sender, int receiver, size_t scale, int round);

enum movement {
    BROADCAST,
    ALL_GATHER,
    ALL_TO_ALL,
    GATHER,
    SCATTER,
    ALL_GATHER_UNEVEN,
    ALL_TO_ALL_UNEVEN
};
void check_movement(const buffers *all, enum movement kind, enum layout layout, size_t piece,
                    int round);

enum reduction_kind {
    ALL_REDUCE,
    REDUCE_SCATTER,
    REDUCE,
    SCAN,
    REDUCE_SCATTER_UNEVEN,
    REDUCTION_KINDS
};

typedef struct reduction {
    iris_dtype dtype;
    iris_op op;
    size_t count;
    enum reduction_kind kind;
    int round;
} reduction;

void upload_inputs(const world *w, const reduction *job, place src);
void expect_results(const world *w, const reduction *job, place dst);
void check_reduction(const buffers *all, const reduction *job, enum layout layout);
