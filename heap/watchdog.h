/* A thread that notices dead peers. It holds a robust mutex on its rank's slot for as long as
 * it lives, and tries the peers' at every tick. The kernel marks that mutex when a process dies,
 * whatever its PID namespace and whichever children it forked. It also keeps the clock that waits
 * in kernels go by, tells them when a rank is gone or the proxy thread is stuck, and warns of those
 * that are long. */
#pragma once

#include "heap/comm/comm.h"
#include "lib/log.h"

#include <iris/device/shared_state.h>

#define IRIS_TICK_MILLISECONDS 50

/* A context or a team, as the watchdog knows it. */
typedef struct iris_watched {
    const iris_comm *comm;
    iris_status_page_ *status_page;
    uint64_t refusal_ticks;     /* for which a refused access has gone unreported */
    _Atomic(const char *) call; /* the public one that it is in, or NULL */
    /* Of a long wait, by the clock plus one. */
    uint64_t first_seen, last_seen;
    int32_t awaited[IRIS_AWAITED_];
    bool has_warned;
    struct iris_watched *next;
} iris_watched;

/* All zero is one that is not running. */
typedef struct iris_watchdog {
    iris_watched root; /* the teams follow it */
    _Atomic(const char *) last_call;
    const iris_logger *logger;
    double timeout; /* the one from start-up */
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool running, stopping;
} iris_watchdog;

/* Prepares a slot's mutex, before any peer can see it. */
iris_status iris_watchdog_prepare(iris_comm_slot *slot);

/* Returns once the rank's death would be noticed. */
iris_status iris_watchdog_start(iris_watchdog *watchdog, const iris_comm *comm,
                                iris_status_page_ *status_page, const iris_logger *logger);
void iris_watchdog_stop(iris_watchdog *watchdog);

void iris_watchdog_add(iris_watchdog *watchdog, iris_watched *team);

/* It accepts one that was never added. */
void iris_watchdog_remove(iris_watchdog *watchdog, const iris_watched *team);
