/* Which ranks map each other. They form domains: a domain is a host's ranks, unless those lie too
 * far apart for one table of heap bases, or one asks to be alone. */
#pragma once

#include "lib/system.h"

#define IRIS_MAX_RANKS 4096
#define IRIS_MAX_TEAMS 512 /* of one rank at a time */
#define IRIS_TEAM_IDS 1024 /* a team's id leaves its number as the remainder by this */

/* All zero is one that holds nothing. Domains are numbered by their first rank, their leader. */
typedef struct iris_layout {
    int ranks, domains;
    int largest, smallest; /* of the domains */
    int *domain_of;        /* by rank */
    int *order;            /* the ranks, domain by domain */
    int *first;            /* where each domain starts in `order`, and then the end */
    int split_rank;        /* one that its host's first domain had no room for, or -1 */

    int domain; /* this rank's */
    int size;
    const int *members;
    int index; /* this rank's, among them */
} iris_layout;

/* `alone` says, by rank, who maps nobody. */
iris_status iris_layout_create(const iris_identity *identities, const bool *alone, int ranks,
                               int rank, iris_layout *out);
iris_status iris_layout_create_for_team(const iris_layout *whole, const int *root_ranks, int ranks,
                                        int rank, iris_layout *out);
void iris_layout_destroy(iris_layout *layout);

static inline int iris_leader_of(const iris_layout *layout, int domain)
{
    return layout->order[layout->first[domain]];
}

static inline bool iris_layout_maps(const iris_layout *layout, int rank)
{
    return layout->domain_of[rank] == layout->domain;
}
