/* What each rank is doing, so that one which waits long can say for whom and why. A rank's watchdog
 * shows its call on its slot. Ranks of other domains are asked through the proxy. */
#pragma once

#include "heap/comm/comm.h"
#include "lib/log.h"

typedef struct iris_activity {
    uint64_t collectives; /* that the rank has begun in a communicator, plus one; 0: unknown */
    uint64_t is_in_call;
    char call[32]; /* or else the last */
} iris_activity;

_Static_assert(sizeof(iris_activity) == sizeof(iris_shown_activity), "one holds the other");

void iris_activity_show(iris_shown_activity *shown, const iris_activity *activity);

/* Of a rank that is not mapped, its last answer. */
iris_activity iris_activity_of(const iris_comm *comm, int rank);

/* Forgets the other domains' answers, and has the proxy ask them again. */
void iris_activities_ask(const iris_comm *comm);
bool iris_activities_are_known(const iris_comm *comm);

/* `awaited` is as on the status page. `call` is this rank's, or NULL. */
void iris_warn_of_wait(const iris_comm *comm, const iris_logger *logger, const char *call,
                       const int32_t *awaited);
