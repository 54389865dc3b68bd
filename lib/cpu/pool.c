#include "lib/cpu/pool.h"

#include "lib/cpu/lanes.h"
#include "lib/sanitizer.h"
#include "lib/thread.h"

#include <iris/device/access.h>

#include <stdlib.h>

#define SPARE_SCHEDULERS 8
#define SHARED_BYTES_ON_STACK 4096

struct iris_pool {
    pthread_mutex_t lock;
    pthread_cond_t job_posted, helper_left;
    iris_cpu_job *job; /* open for helpers to join */
    bool occupied, closing, crowded;
    uint64_t jobs_posted;
    int working;
    iris_first_error failure;
    iris_scheduler *spare[SPARE_SCHEDULERS];
    int spare_count;
    uint32_t warp_size;
    int helper_count;
    pthread_t helpers[];
};

static iris_status work(iris_scheduler **scheduler, iris_cpu_job *job)
{
    const iris_status status = iris_scheduler_run(scheduler, job);
    iris_streaming_fence();
    return status;
}

static void *helper_main(void *argument)
{
    iris_pool *pool = argument;
    iris_scheduler *scheduler = NULL;
    uint64_t jobs_seen = 0;
    pthread_mutex_lock(&pool->lock);
    while (!pool->closing) {
        if (!pool->job || jobs_seen == pool->jobs_posted) {
            pthread_cond_wait(&pool->job_posted, &pool->lock);
            continue;
        }
        iris_cpu_job *job = pool->job;
        jobs_seen = pool->jobs_posted;
        pool->working++;
        pthread_mutex_unlock(&pool->lock);
        const iris_status status = work(&scheduler, job);
        pthread_mutex_lock(&pool->lock);
        iris_error_keep(&pool->failure, status);
        if (--pool->working == 0)
            pthread_cond_signal(&pool->helper_left);
    }
    pthread_mutex_unlock(&pool->lock);
    iris_scheduler_destroy(scheduler);
    return NULL;
}

iris_status iris_pool_create(const iris_placement *placement, iris_pool **out)
{
    const int helpers = placement->cpu_threads - 1;
    iris_pool *pool = calloc(1, sizeof *pool + (size_t)helpers * sizeof *pool->helpers);
    if (!pool)
        return iris_fail_no_memory();
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->job_posted, NULL);
    iris_condition_init(&pool->helper_left);
    pool->crowded = placement->crowded;
    pool->warp_size = (uint32_t)placement->cpu_warp_size;
    for (; pool->helper_count < helpers; pool->helper_count++) {
        const iris_status status = iris_thread_start("iris-worker", &placement->cpus, helper_main,
                                                     pool, &pool->helpers[pool->helper_count]);
        if (status != IRIS_OK) {
            iris_pool_destroy(pool);
            return status;
        }
    }
    *out = pool;
    return IRIS_OK;
}

void iris_pool_destroy(iris_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->job_posted);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i], NULL);
    for (int i = 0; i < pool->spare_count; i++)
        iris_scheduler_destroy(pool->spare[i]);
    pthread_cond_destroy(&pool->helper_left);
    pthread_cond_destroy(&pool->job_posted);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

/* Claims are large, for speed, yet single blocks whenever the whole grid can be resident. */
static uint32_t chunk_for(const iris_pool *pool, iris_launch_shape shape)
{
    const uint32_t chunk = shape.blocks / (IRIS_MAX_RESIDENT * ((uint32_t)pool->helper_count + 1));
    return chunk && !iris_race_check_is_on() ? chunk : 1;
}

static void yield_core(void *owner, iris_group group)
{
    (void)owner, (void)group;
    iris_yield();
}

/* Holds the lock. */
static void await_helpers(iris_pool *pool)
{
    while (pool->working) {
        if (iris_condition_wait(&pool->helper_left, &pool->lock, iris_now() + 0.01))
            continue;
        pthread_mutex_unlock(&pool->lock);
        iris_wait_is_interrupted();
        pthread_mutex_lock(&pool->lock);
    }
}

iris_status iris_pool_run(iris_pool *pool, const iris_kernel *kernel, iris_launch_shape shape,
                          const void *args)
{
    if (shape.blocks == 1 && shape.threads == 1 && shape.shared_bytes <= SHARED_BYTES_ON_STACK) {
        _Alignas(64) char shared[SHARED_BYTES_ON_STACK];
        const iris_lane_ only = {.block_size = 1,
                                 .grid_size = 1,
                                 .warp_size = pool->warp_size,
                                 .shared = shared,
                                 .suspend = pool->crowded ? yield_core : NULL};
        kernel->run_on_cpu_(args, &only, 1);
        iris_streaming_fence();
        return IRIS_OK;
    }

    iris_cpu_job job = {kernel, args,         shape, pool->warp_size, chunk_for(pool, shape),
                        0,      pool->crowded};
    pthread_mutex_lock(&pool->lock);
    iris_scheduler *scheduler = pool->spare_count ? pool->spare[--pool->spare_count] : NULL;
    const bool helped = !pool->occupied && pool->helper_count && shape.blocks > 1;
    if (helped) {
        pool->occupied = true;
        pool->job = &job;
        pool->jobs_posted++;
        pool->failure.status = IRIS_OK;
        pthread_cond_broadcast(&pool->job_posted);
    }
    pthread_mutex_unlock(&pool->lock);

    iris_status status = work(&scheduler, &job);

    pthread_mutex_lock(&pool->lock);
    if (helped) {
        pool->job = NULL;
        await_helpers(pool);
        pool->occupied = false;
        if (status == IRIS_OK)
            status = iris_error_restore(&pool->failure);
    }
    if (scheduler && pool->spare_count < SPARE_SCHEDULERS) {
        pool->spare[pool->spare_count++] = scheduler;
        scheduler = NULL;
    }
    pthread_mutex_unlock(&pool->lock);
    iris_scheduler_destroy(scheduler);
    return status;
}
