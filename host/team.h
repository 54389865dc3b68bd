/* Teams. A team takes a number that is free on all of its members, and with it a workspace in front
 * of the heap, a status page, and a slot for its communicator. The root sets those aside. */
#pragma once

#include "heap/comm/rendezvous.h"
#include "heap/watchdog.h"

#include <iris/iris.h>

#define IRIS_LARGE_PAGE ((size_t)2 << 20)

typedef struct iris_team {
    int *root_ranks;
    int number; /* from 1, or 0 until it has one */
    uint64_t id;
    iris_watched watched;
} iris_team;

enum iris_number_state {
    IRIS_NUMBER_FREE,
    IRIS_NUMBER_TAKEN,
    IRIS_NUMBER_GIVEN_BACK, /* mapped members may still be using this rank's memory */
    IRIS_NUMBER_RETIRED     /* a member that was lost may write there at any time */
};

/* The root's record of its teams. */
typedef struct iris_teams {
    int full; /* so many workspaces are large, and come first */
    size_t full_bytes, workspaces_bytes;
    size_t users_at, slots_at, slot_bytes, slots_end; /* in the window of slots */
    pthread_mutex_t creating;                         /* guards the rendezvous */
    iris_rendezvous rendezvous;
    atomic_uint_fast64_t created;
    bool has_warned;

    /* By the number less one. The first is written with this lock and that of the thread for
     * messages, and read with either. */
    iris_context *live[IRIS_MAX_TEAMS];
    pthread_mutex_t lock;
    unsigned char states[IRIS_MAX_TEAMS];
} iris_teams;

/* For a root that has its layout and its members. */
void iris_plan_teams(iris_context *root);

/* Frees a team whose kernels have ended. `together`: every member is known to be doing so too. */
void iris_team_release(iris_context *team, bool together);

/* For one whose kernels may still run. Its number stays taken. */
void iris_team_abandon(iris_context *team);

/* Before a root ends. Its teams are then good only for iris_finalize(). */
void iris_orphan_teams(iris_context *root, bool kernels_have_ended);
