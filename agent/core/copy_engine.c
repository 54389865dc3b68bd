#include "agent/core/copy_engine.h"

#include "agent/format/protocol.h"

#include <stdlib.h>

#define MOMENT_SECONDS 200e-6
#define LONGEST_PAUSE 1e-3

iris_status iris_copy_engine_batch(iris_copy_engine *engine, int device, iris_gpu_batch **out)
{
    if (!engine->batches[device]) {
        iris_driver *driver;
        IRIS_TRY(iris_gpus_open(engine->gpus, device, &driver));
        IRIS_TRY(iris_gpu_batch_create(driver, &engine->batches[device]));
    }
    engine->in_use |= UINT64_C(1) << device;
    *out = engine->batches[device];
    return IRIS_OK;
}

iris_status iris_copy_engine_files(iris_copy_engine *engine, iris_progress *progress,
                                   iris_file_batch **out)
{
    if (!engine->files)
        IRIS_TRY(iris_file_batch_create(engine->gpus, progress, &engine->files));
    engine->uses_files = true;
    *out = engine->files;
    return IRIS_OK;
}

iris_status iris_copy_engine_add(iris_copy_engine *engine, int device, void *to, const void *from,
                                 size_t bytes, enum iris_host_end host_end)
{
    iris_gpu_batch *batch;
    IRIS_TRY(iris_copy_engine_batch(engine, device, &batch));
    return iris_gpu_batch_add(batch, to, from, bytes, host_end) ? IRIS_OK : iris_fail_no_memory();
}

iris_status iris_copy_engine_stage(iris_copy_engine *engine)
{
    if (!engine->staged && !(engine->staged = malloc(IRIS_MAX_PAYLOAD)))
        return iris_fail_no_memory();
    return IRIS_OK;
}

static iris_gpu_batch *lowest_batch(const iris_copy_engine *engine, uint64_t devices)
{
    return engine->batches[__builtin_ctzll(devices)];
}

void iris_copy_engine_clear(iris_copy_engine *engine)
{
    for (; engine->in_use; engine->in_use &= engine->in_use - 1)
        iris_gpu_batch_clear(lowest_batch(engine, engine->in_use));
}

/* A batch that fails to start says so again when it is tested. */
void iris_copy_engine_start(iris_copy_engine *engine)
{
    engine->failure.status = IRIS_OK;
    for (uint64_t left = engine->in_use; left; left &= left - 1)
        iris_gpu_batch_start(lowest_batch(engine, left), &engine->calls);
    if (engine->uses_files)
        iris_file_batch_start(engine->files);
    engine->started_at = iris_now();
}

iris_status iris_copy_engine_test(iris_copy_engine *engine)
{
    for (; engine->in_use; engine->in_use &= engine->in_use - 1) {
        const iris_status status = iris_gpu_batch_test(lowest_batch(engine, engine->in_use));
        if (status == IRIS_PENDING)
            return status;
        iris_error_keep(&engine->failure, status);
    }
    if (engine->uses_files) {
        const iris_status status = iris_file_batch_test(engine->files);
        if (status == IRIS_PENDING)
            return status;
        iris_error_keep(&engine->failure, status);
        engine->uses_files = false;
    }
    return iris_error_restore(&engine->failure);
}

iris_status iris_copy_engine_run(iris_copy_engine *engine)
{
    iris_status status;
    iris_copy_engine_start(engine);
    do
        status = iris_copy_engine_test(engine);
    while (status == IRIS_PENDING && iris_now() < engine->started_at + MOMENT_SECONDS);
    return status;
}

double iris_copy_engine_due(const iris_copy_engine *engine, double now)
{
    if (engine->uses_files)
        return INFINITY;
    const double pause = (now - engine->started_at) / 64;
    return now + (pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE);
}

void iris_copy_engine_end(iris_copy_engine *engine)
{
    for (int device = 0; device < IRIS_MAX_DEVICES; device++)
        if (engine->batches[device])
            iris_gpu_batch_destroy_on(&engine->gpus->cleaner, engine->batches[device]);
    iris_file_batch_destroy(engine->files);
    free(engine->staged);
    *engine = (iris_copy_engine){engine->gpus};
}
