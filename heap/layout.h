/* Which ranks map each other. They form islands: an island is a host's ranks, unless those lie too
 * far apart for one table of heap bases, or one asks to be alone. */
#ifndef IRIS_HEAP_LAYOUT_H
#define IRIS_HEAP_LAYOUT_H

#include "lib/system.h"

#define IRIS_MAX_RANKS 4096

/* All zero is one that holds nothing. Islands are numbered by their first rank, their leader. */
typedef struct iris_layout {
    int ranks, islands;
    int largest, smallest; /* of the islands */
    int *island_of;        /* by rank */
    int *order;            /* the ranks, island by island */
    int *first;            /* where each island starts in `order`, and then the end */
    int split_rank;        /* one that its host's first island had no room for, or -1 */

    int island; /* this rank's */
    int size;
    const int *members;
    int index; /* this rank's, among them */
} iris_layout;

/* `alone` says, by rank, who maps nobody. */
iris_status iris_layout_create(const iris_identity *identities, const bool *alone, int ranks,
                               int rank, iris_layout *out);
void iris_layout_destroy(iris_layout *layout);

static inline int iris_leader_of(const iris_layout *layout, int island)
{
    return layout->order[layout->first[island]];
}

static inline bool iris_layout_maps(const iris_layout *layout, int rank)
{
    return layout->island_of[rank] == layout->island;
}

#endif
