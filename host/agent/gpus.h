/* An agent's GPUs, each opened at its first use, and copying with them. */
#ifndef IRIS_HOST_AGENT_GPUS_H
#define IRIS_HOST_AGENT_GPUS_H

#include "host/agent/mover.h"

#include <pthread.h>

typedef struct iris_gpus {
    iris_driver *loaded; /* never opened */
    enum iris_backend_choice backend;
    pthread_mutex_t lock;
    _Atomic(iris_driver *) opened[IRIS_MAX_DEVICES];
    atomic_int home; /* the one chosen, else the first opened, else -1 */
} iris_gpus;

iris_status iris_gpus_start(iris_gpus *gpus, const iris_settings *settings,
                            const iris_logger *logger);
void iris_gpus_end(iris_gpus *gpus);

static inline bool iris_has_gpus(const iris_gpus *gpus)
{
    return !iris_is_cpu(gpus->loaded);
}

/* The GPU for work that names none. */
int iris_gpus_home(iris_gpus *gpus);

iris_status iris_gpus_open(iris_gpus *gpus, int device, iris_driver **out);

/* Collects pieces for one GPU at a time. Start one as {.gpus = ...}. */
typedef struct iris_copier {
    iris_gpus *gpus;
    iris_mover *movers[IRIS_MAX_DEVICES];
    iris_mover *batch; /* the one with pieces, or NULL */
    int device;
    uint64_t calls;
} iris_copier;

/* Sets `batch` for a GPU. IRIS_PENDING if there is one for another, which has to be run first. */
iris_status iris_copier_begin(iris_copier *copier, int device);

/* First runs a batch that is full or for another GPU. */
iris_status iris_copier_add(iris_copier *copier, int device, void *to, const void *from,
                            size_t bytes, enum iris_host_end host_end);

/* Runs the batch, if there is one, to its end. After an earlier failure it drops it. */
iris_status iris_copier_finish(iris_copier *copier, iris_status so_far);

/* Or starts it, and tests it until that gives no IRIS_PENDING, even if the start fails. */
iris_status iris_copier_start(iris_copier *copier);
iris_status iris_copier_test(iris_copier *copier);

/* A batch that still runs is left to the end of the process. */
void iris_copier_end(iris_copier *copier);

#endif
