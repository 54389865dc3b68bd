/* One connection's copies on any of the GPUs or with files, a batch at a time. No call waits for
 * them. */
#pragma once

#include "agent/core/file_batch.h"

/* Start one as {.gpus = ...}. */
typedef struct iris_copy_engine {
    iris_gpus *gpus;
    iris_gpu_batch *batches[IRIS_MAX_DEVICES];
    uint64_t in_use;        /* a bit for each GPU that has pieces */
    iris_file_batch *files; /* NULL until it is needed */
    bool uses_files;
    double started_at;
    iris_first_error failure;
    uint64_t calls;
    char *staged; /* NULL until it is needed */
} iris_copy_engine;

/* The part of the batch that one GPU copies. */
iris_status iris_copy_engine_batch(iris_copy_engine *engine, int device, iris_gpu_batch **out);

/* The batch, if it is to be with files. Its end wakes that progress thread. */
iris_status iris_copy_engine_files(iris_copy_engine *engine, iris_progress *progress,
                                   iris_file_batch **out);

/* For the pieces of one message, which always fit. */
iris_status iris_copy_engine_add(iris_copy_engine *engine, int device, void *to, const void *from,
                                 size_t bytes, enum iris_host_end host_end);

/* Sets `staged` to room for a message's payload. The GPU's bytes go there and not into the
 * channel, which may move on before they come. */
iris_status iris_copy_engine_stage(iris_copy_engine *engine);

/* Forgets a batch that was not started. */
void iris_copy_engine_clear(iris_copy_engine *engine);

void iris_copy_engine_start(iris_copy_engine *engine);

/* IRIS_PENDING while the batch runs, and then its outcome until the next starts. */
iris_status iris_copy_engine_test(iris_copy_engine *engine);

/* Starts the batch and tests it for a moment, in which a GPU that is not busy ends a small one. */
iris_status iris_copy_engine_run(iris_copy_engine *engine);

/* When to test again. */
double iris_copy_engine_due(const iris_copy_engine *engine, double now);

/* For the progress thread. No batch may be running. */
void iris_copy_engine_end(iris_copy_engine *engine);
