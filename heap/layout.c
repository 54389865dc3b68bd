#include "heap/layout.h"

#include <stdlib.h>

/* What says who may share a domain: for a team, the layout of all ranks. */
typedef struct placing {
    const iris_identity *identities;
    const bool *alone;
    const iris_layout *whole;
    const int *root_ranks;
} placing;

static bool belong_together(const placing *by, int a, int b)
{
    if (!by->alone)
        return by->whole->domain_of[by->root_ranks[a]] == by->whole->domain_of[by->root_ranks[b]];
    return a == b || (!by->alone[a] && !by->alone[b] &&
                      iris_same_host(&by->identities[a], &by->identities[b]));
}

static void start_domain(iris_layout *layout, const placing *by, int leader)
{
    const int domain = layout->domains++;
    int end = layout->first[domain];
    for (int rank = leader; rank < layout->ranks; rank++) {
        if (layout->domain_of[rank] >= 0 || !belong_together(by, leader, rank))
            continue;
        if (rank - leader >= IRIS_MAX_MAPPED) {
            layout->split_rank = layout->split_rank < 0 ? rank : layout->split_rank;
            break;
        }
        layout->domain_of[rank] = domain;
        layout->order[end++] = rank;
    }
    layout->first[domain + 1] = end;
    const int size = end - layout->first[domain];
    layout->largest = size > layout->largest ? size : layout->largest;
    layout->smallest = size < layout->smallest ? size : layout->smallest;
}

static iris_status create(const placing *by, int ranks, int rank, iris_layout *out)
{
    int *tables = calloc(3 * (size_t)ranks + 1, sizeof *tables);
    if (!tables)
        return iris_fail_no_memory();
    *out = (iris_layout){.ranks = ranks,
                         .smallest = ranks,
                         .domain_of = tables,
                         .order = tables + ranks,
                         .first = tables + 2 * ranks,
                         .split_rank = -1};
    for (int each = 0; each < ranks; each++)
        out->domain_of[each] = -1;
    for (int each = 0; each < ranks; each++)
        if (out->domain_of[each] < 0)
            start_domain(out, by, each);
    out->domain = out->domain_of[rank];
    out->members = out->order + out->first[out->domain];
    out->size = out->first[out->domain + 1] - out->first[out->domain];
    while (out->members[out->index] != rank)
        out->index++;
    return IRIS_OK;
}

iris_status iris_layout_create(const iris_identity *identities, const bool *alone, int ranks,
                               int rank, iris_layout *out)
{
    return create(&(placing){identities, alone}, ranks, rank, out);
}

iris_status iris_layout_create_for_team(const iris_layout *whole, const int *root_ranks, int ranks,
                                        int rank, iris_layout *out)
{
    return create(&(placing){.whole = whole, .root_ranks = root_ranks}, ranks, rank, out);
}

void iris_layout_destroy(iris_layout *layout)
{
    free(layout->domain_of);
    *layout = (iris_layout){0};
}
