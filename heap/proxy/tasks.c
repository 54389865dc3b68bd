/* The host's side of <iris/device/tasks.h>. The proxy posts a batch and waits for it. Only the
 * launcher's thread calls the driver, so the batch gets done even while that blocks. */
#include "heap/proxy/state.h"
#include "lib/sanitizer.h"

/* A waiting thread copies slowly, so it gets more bytes than this only once a launch is late. */
#define BYTES_FOR_A_WAITER 128
#define SECONDS_TO_LAUNCH 1e-3
/* A launch into a full queue blocks the program's calls too. */
#define MOST_QUEUED_LAUNCHES 8
#define SECONDS_BETWEEN_TESTS 200e-6

static iris_status launch_if_wanted(iris_proxy *proxy, iris_step *step)
{
    iris_launcher *launcher = &proxy->launcher;
    iris_driver *driver = proxy->parts.driver;
    const uint64_t end = atomic_load(&launcher->wanted);
    if (!end)
        return IRIS_OK;
    /* The test also tells of a GPU that is lost. */
    iris_step_due(step, step->now + SECONDS_BETWEEN_TESTS);
    if (end == launcher->launched || launcher->queued == MOST_QUEUED_LAUNCHES) {
        const iris_status status = driver->backend->test_stream(driver, launcher->stream);
        if (status == IRIS_PENDING)
            return IRIS_OK;
        IRIS_TRY(status);
        launcher->queued = 0;
    }
    if (end == launcher->launched)
        return IRIS_OK;
    launcher->launched = end;
    launcher->queued++;
    step->moved = true;
    return proxy->parts.launch_tasks(proxy->parts.owner, end, atomic_load(&launcher->bytes),
                                     launcher->stream);
}

static void step_of_launcher(void *owner, iris_step *step)
{
    iris_proxy *proxy = owner;
    iris_launcher *launcher = &proxy->launcher;
    if (!atomic_load(&launcher->has_failed)) {
        iris_error_keep(&launcher->failure, launch_if_wanted(proxy, step));
        atomic_store(&launcher->has_failed, launcher->failure.status != IRIS_OK);
    }
}

iris_status iris_tasks_start(iris_proxy *proxy)
{
    iris_launcher *launcher = &proxy->launcher;
    launcher->progress =
        (iris_progress){step_of_launcher, proxy, proxy->progress.spin_seconds, {-1, -1}};
    IRIS_TRY(proxy->parts.driver->backend->create_stream(proxy->parts.driver, &launcher->stream));
    return iris_progress_start(&launcher->progress, "iris-launcher");
}

void iris_tasks_end(iris_proxy *proxy)
{
    iris_driver *driver = proxy->parts.driver;
    iris_progress_destroy(&proxy->launcher.progress);
    if (!proxy->launcher.stream)
        return;
    /* A kernel whose tasks a waiter has taken may have yet to run, and reads the queue. */
    const iris_first_error before = iris_error_save();
    driver->backend->sync_stream(driver, proxy->launcher.stream);
    iris_error_restore(&before);
    driver->backend->destroy_stream(driver, proxy->launcher.stream);
}

static void publish(uint32_t *count, uint64_t value)
{
    iris_race_release(count);
    __atomic_store_n(count, (uint32_t)value, __ATOMIC_RELEASE);
}

static iris_status await_batch(iris_proxy *proxy)
{
    iris_task_queue_ *queue = &proxy->fifo->tasks;
    const uint64_t end = proxy->tasks_added;
    const double late =
        proxy->batch_bytes > BYTES_FOR_A_WAITER ? iris_now() + SECONDS_TO_LAUNCH : 0;
    iris_wait wait = iris_driver_wait(proxy->parts.driver);
    while (proxy->tasks_done < end) {
        uint32_t *is_done = &queue->tasks[proxy->tasks_done % IRIS_TASKS_].is_done;
        if (queue->offered != (uint32_t)end && iris_now() >= late)
            publish(&queue->offered, end);
        if (__atomic_load_n(is_done, __ATOMIC_ACQUIRE)) {
            iris_race_acquire(is_done);
            proxy->tasks_done++;
        } else if (atomic_load(&proxy->launcher.has_failed)) {
            return iris_error_restore(&proxy->launcher.failure);
        } else if (iris_proxy_was_stuck(proxy) || !iris_wait_more(&wait)) {
            return iris_fail(IRIS_ERR_TIMEOUT, "the GPU has not run the network's kernel in time");
        }
    }
    return IRIS_OK;
}

iris_status iris_tasks_run(iris_proxy *proxy)
{
    iris_launcher *launcher = &proxy->launcher;
    iris_task_queue_ *queue = &proxy->fifo->tasks;
    if (proxy->task_failure.status != IRIS_OK)
        return iris_error_restore(&proxy->task_failure);
    publish(&queue->posted, proxy->tasks_added);
    atomic_store(&launcher->bytes, proxy->batch_bytes);
    atomic_store(&launcher->wanted, proxy->tasks_added);
    iris_progress_wake(&launcher->progress, 0);
    const iris_status status = await_batch(proxy);
    atomic_store(&launcher->wanted, 0);
    proxy->batch_bytes = 0;
    publish(&queue->offered, proxy->tasks_done);
    if (status != IRIS_OK) {
        /* For good, so that a kernel which runs after all lands no late byte. */
        publish(&queue->posted, proxy->tasks_done);
        iris_error_keep(&proxy->task_failure, status);
    }
    return status;
}

iris_status iris_tasks_add(iris_proxy *proxy, const iris_task_ *task)
{
    if (proxy->tasks_added - proxy->tasks_done == IRIS_TASKS_ ||
        proxy->task_failure.status != IRIS_OK)
        IRIS_TRY(iris_tasks_run(proxy));
    proxy->fifo->tasks.tasks[proxy->tasks_added++ % IRIS_TASKS_] = *task;
    proxy->batch_bytes += task->bytes;
    return IRIS_OK;
}

iris_status iris_task_on_word(iris_proxy *proxy, enum iris_task_kind_ kind, void *word,
                              size_t bytes, uint64_t value, uint64_t *old)
{
    IRIS_TRY(iris_tasks_add(proxy, &(iris_task_){(char *)word - proxy->parts.heap->base, value,
                                                 *old, (uint32_t)kind, (uint32_t)bytes}));
    IRIS_TRY(iris_tasks_run(proxy));
    *old = proxy->fifo->tasks.tasks[(proxy->tasks_added - 1) % IRIS_TASKS_].old;
    return IRIS_OK;
}
