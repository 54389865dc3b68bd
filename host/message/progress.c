/* A peer may wait for a message that this rank has started and then left alone, to compute or to
 * make a collective. So a thread looks for such messages, and launches the kernel for them. */
#include "host/context.h"

/* It looks often while messages are in use, and hardly at all otherwise. */
#define BUSY_INTERVAL 1e-3
#define IDLE_INTERVAL 0.05
#define BUSY_SECONDS 2.0

/* Those that are waited for soon are left to their own thread. */
static void help(iris_context *ctx, iris_message_progress *self, iris_step *step)
{
    static const iris_message_batch batch = {.goal = IRIS_GOAL_HELP};
    const uint32_t shown = __atomic_load_n(&ctx->status_page->open_messages, __ATOMIC_RELAXED);
    const bool is_left_alone = shown && shown == ctx->messages.last_shown;
    ctx->messages.last_shown = shown;
    self->active_at = shown ? step->now : self->active_at;
    if (!is_left_alone)
        return;
    iris_status status =
        iris_launch_batch(ctx, &batch, self->stream ? IRIS_MESSAGE_BLOCKS / 4 : 1, self->stream);
    if (status == IRIS_OK)
        status = ctx->driver->backend->sync_stream(ctx->driver, self->stream);
    /* The program's own wait will meet the same failure. */
    if (status != IRIS_OK)
        iris_log(&ctx->logger, IRIS_LOG_INFO, "moving messages on: %s", iris_error_text());
    ctx->messages.last_shown = __atomic_load_n(&ctx->status_page->open_messages, __ATOMIC_RELAXED);
    step->moved |= ctx->messages.last_shown != shown;
}

static void take_step(void *owner, iris_step *step)
{
    iris_context *root = owner;
    iris_teams *teams = &root->shared->teams;
    iris_message_progress *self = &root->shared->message_progress;
    pthread_mutex_lock(&self->lock);
    help(root, self, step);
    for (int i = 0; i < IRIS_MAX_TEAMS; i++)
        if (teams->live[i])
            help(teams->live[i], self, step);
    pthread_mutex_unlock(&self->lock);
    step->due =
        step->now + (step->now - self->active_at < BUSY_SECONDS ? BUSY_INTERVAL : IDLE_INTERVAL);
}

static iris_status start(iris_context *root, iris_message_progress *self)
{
    if (atomic_load(&self->has_started))
        return IRIS_OK;
    /* Across hosts the kernel waits for the proxy's copies, so it must not be in their queue. */
    const iris_backend *backend = root->driver->backend;
    if (!self->stream && !iris_is_cpu(root->driver))
        IRIS_TRY((root->proxy ? backend->create_waiting_stream
                              : backend->create_stream)(root->driver, &self->stream));
    self->active_at = iris_now();
    self->thread = (iris_progress){take_step, root, 0, {-1, -1}};
    IRIS_TRY(iris_progress_start(&self->thread, "iris-messages"));
    atomic_store(&self->has_started, true);
    return IRIS_OK;
}

iris_status iris_start_message_progress(iris_context *root)
{
    iris_message_progress *self = &root->shared->message_progress;
    if (atomic_load(&self->has_started))
        return IRIS_OK;
    pthread_mutex_lock(&self->lock);
    const iris_status status = start(root, self);
    pthread_mutex_unlock(&self->lock);
    return status;
}

void iris_stop_message_progress(iris_context *root)
{
    iris_message_progress *self = &root->shared->message_progress;
    if (atomic_exchange(&self->has_started, false))
        iris_progress_destroy(&self->thread);
    if (self->stream)
        root->driver->backend->destroy_stream(root->driver, self->stream);
    self->stream = NULL;
}
