/* Streams and events, and completing a rank's work. */
#include "host/collective/collective.h"
#include "lib/sanitizer.h"

#include <stdlib.h>

struct iris_event {
    void *handle;
    atomic_bool recorded;
};

iris_status iris_check_stream(iris_context *ctx, iris_stream stream)
{
    const bool takes_foreign_streams = ctx->driver->backend->sync_device != NULL;
    if (stream && !takes_foreign_streams && !iris_registry_has(&ctx->shared->streams, stream))
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "%p is not a stream of this context; on the cpu backend, streams come "
                         "from iris_stream_create",
                         stream);
    return !stream || iris_registry_has(&ctx->busy_streams, stream)
               ? IRIS_OK
               : iris_registry_add(&ctx->busy_streams, stream, ctx);
}

iris_status iris_begin_work(iris_context *ctx, iris_stream stream)
{
    IRIS_TRY(iris_check_context(ctx));
    IRIS_TRY(iris_check_stream(ctx, stream));
    return iris_take_fault(ctx);
}

iris_status iris_check_not_capturing(iris_context *ctx, iris_stream stream, const char *what)
{
    bool capturing = false;
    if (stream)
        IRIS_TRY(ctx->driver->backend->is_capturing(ctx->driver, stream, &capturing));
    return capturing
               ? iris_fail(IRIS_ERR_ARGUMENT,
                           "stream %p cannot %s while it captures a graph; end the capture first",
                           stream, what)
               : IRIS_OK;
}

static iris_status sync_one(void *context, void *stream)
{
    iris_context *ctx = context;
    IRIS_TRY(iris_check_not_capturing(ctx, stream, "be waited for"));
    return ctx->driver->backend->sync_stream(ctx->driver, stream);
}

iris_status iris_gather_to_drain(iris_context *ctx, enum iris_opcode opcode)
{
    return ctx->shared->device_is_shared_in_a_process && !iris_is_team(ctx)
               ? iris_comm_round(&ctx->comm, opcode, IRIS_OK, NULL, 0)
               : IRIS_OK;
}

/* Another team's capture is no work of this context's. */
static iris_status drain_stream(void *context, void *stream)
{
    iris_context *ctx = context;
    bool capturing = false;
    if (!iris_registry_has(&ctx->busy_streams, stream))
        IRIS_TRY(ctx->driver->backend->is_capturing(ctx->driver, stream, &capturing));
    return capturing ? IRIS_OK : sync_one(ctx, stream);
}

static iris_status drain_device(iris_context *ctx)
{
    iris_driver *driver = ctx->driver;
    if (!driver->backend->sync_device && atomic_load(&driver->unsettled_streams) == 0) {
        iris_race_acquire(&driver->unsettled_streams);
        return IRIS_OK;
    }
    IRIS_TRY(iris_registry_visit(&ctx->shared->streams, drain_stream, ctx));
    if (!driver->backend->sync_device)
        return IRIS_OK;
    if (!ctx->shared->device_is_shared_in_a_process || !iris_is_team(ctx))
        return driver->backend->sync_device(driver);
    /* A rank outside the team may have a kernel on this GPU that waits for this rank's next call.
     */
    IRIS_TRY(iris_follow_last_collective(ctx, NULL));
    return driver->backend->sync_stream(driver, NULL);
}

iris_status iris_drain(iris_context *ctx)
{
    IRIS_TRY(drain_device(ctx));
    return ctx->proxy ? iris_proxy_drain(ctx->proxy, false) : IRIS_OK;
}

iris_status iris_complete_work(iris_context *ctx)
{
    IRIS_TRY(iris_drain(ctx));
    return iris_take_fault(ctx);
}

static iris_status destroy_stream(void *driver, void *stream)
{
    return ((iris_driver *)driver)->backend->destroy_stream(driver, stream);
}

static iris_status destroy_event(void *driver, void *event)
{
    const iris_status status =
        ((iris_driver *)driver)->backend->destroy_event(driver, ((iris_event *)event)->handle);
    free(event);
    return status;
}

void iris_destroy_streams_and_events(iris_context *ctx)
{
    iris_registry_release(&ctx->shared->streams, ctx, destroy_stream, ctx->driver);
    iris_registry_release(&ctx->shared->events, ctx, destroy_event, ctx->driver);
    if (ctx->collectives.last_event)
        ctx->driver->backend->destroy_event(ctx->driver, ctx->collectives.last_event);
}

static iris_status stream_create(iris_context *ctx, iris_stream *out)
{
    IRIS_TRY(iris_check_context(ctx));
    IRIS_NEED(out);
    void *stream;
    const iris_backend *backend = ctx->driver->backend;
    IRIS_TRY(backend->create_program_stream ? backend->create_program_stream(ctx->driver, &stream)
                                            : backend->create_stream(ctx->driver, &stream));
    const iris_status status = iris_registry_add(&ctx->shared->streams, stream, ctx);
    if (status == IRIS_OK)
        *out = stream;
    else
        destroy_stream(ctx->driver, stream);
    return status;
}

iris_status iris_stream_create(iris_context *ctx, iris_stream *out)
{
    return iris_report(ctx, __func__, stream_create(ctx, out));
}

/* The stream's work is complete. Gives the first fault of the other contexts that had work in it.
 */
static iris_status settle(iris_context *ctx, iris_stream stream)
{
    iris_teams *teams = &ctx->shared->teams;
    iris_status status = IRIS_OK;
    iris_registry_remove(&ctx->busy_streams, stream);
    if (!stream || !teams->created)
        return IRIS_OK;
    pthread_mutex_lock(&teams->lock);
    for (int i = -1; i < IRIS_MAX_TEAMS; i++) {
        iris_context *other = i < 0 ? ctx->shared->root : teams->live[i];
        if (other && iris_registry_remove(&other->busy_streams, stream) && status == IRIS_OK)
            status = iris_peek_at_fault(other);
    }
    pthread_mutex_unlock(&teams->lock);
    if (status != IRIS_OK)
        iris_error_prefix("work of another team in this stream failed; in that team, ");
    return status;
}

static iris_status stream_destroy(iris_context *ctx, iris_stream stream)
{
    IRIS_TRY(iris_check_context(ctx));
    if (!stream)
        return IRIS_OK;
    if (!iris_registry_has(&ctx->shared->streams, stream))
        return iris_fail(
            IRIS_ERR_ARGUMENT,
            "%p is not from this context's iris_stream_create, or is already destroyed", stream);
    IRIS_TRY(sync_one(ctx, stream));
    iris_registry_remove(&ctx->busy_streams, stream);
    return iris_registry_remove(&ctx->shared->streams, stream) ? destroy_stream(ctx->driver, stream)
                                                               : IRIS_OK;
}

iris_status iris_stream_destroy(iris_context *ctx, iris_stream stream)
{
    return iris_report(ctx, __func__, stream_destroy(ctx, stream));
}

static iris_status stream_sync(iris_context *ctx, iris_stream stream)
{
    IRIS_TRY(iris_check_context(ctx));
    IRIS_TRY(iris_check_stream(ctx, stream));
    IRIS_TRY(sync_one(ctx, stream));
    iris_first_error outcome;
    outcome.status = IRIS_OK;
    iris_error_keep(&outcome, iris_conclude_work(ctx));
    iris_error_keep(&outcome, settle(ctx, stream));
    return iris_error_restore(&outcome);
}

iris_status iris_stream_sync(iris_context *ctx, iris_stream stream)
{
    return IRIS_HOST_CALL(stream_sync(ctx, stream));
}

static iris_status event_create(iris_context *ctx, iris_event **out)
{
    IRIS_TRY(iris_check_context(ctx));
    IRIS_NEED(out);
    iris_event *event = calloc(1, sizeof *event);
    if (!event)
        return iris_fail_no_memory();
    iris_status status = ctx->driver->backend->create_event(ctx->driver, &event->handle);
    if (status != IRIS_OK) {
        free(event);
        return status;
    }
    status = iris_registry_add(&ctx->shared->events, event, ctx);
    if (status == IRIS_OK)
        *out = event;
    else
        destroy_event(ctx->driver, event);
    return status;
}

iris_status iris_event_create(iris_context *ctx, iris_event **out)
{
    return iris_report(ctx, __func__, event_create(ctx, out));
}

static iris_status not_an_event(const iris_event *event)
{
    return iris_fail(IRIS_ERR_ARGUMENT,
                     "%p is not an event of this context, or is already destroyed",
                     (const void *)event);
}

static iris_status event_destroy(iris_context *ctx, iris_event *event)
{
    IRIS_TRY(iris_check_context(ctx));
    if (!event)
        return IRIS_OK;
    return iris_registry_remove(&ctx->shared->events, event) ? destroy_event(ctx->driver, event)
                                                             : not_an_event(event);
}

iris_status iris_event_destroy(iris_context *ctx, iris_event *event)
{
    return iris_report(ctx, __func__, event_destroy(ctx, event));
}

static iris_status event_record(iris_context *ctx, iris_event *event, iris_stream stream)
{
    IRIS_TRY(iris_begin_work(ctx, stream));
    if (!event || !iris_registry_has(&ctx->shared->events, event))
        return not_an_event(event);
    IRIS_TRY(iris_check_not_capturing(ctx, stream, "record an event"));
    IRIS_TRY(ctx->driver->backend->record_event(ctx->driver, event->handle, stream));
    atomic_store(&event->recorded, true);
    return IRIS_OK;
}

iris_status iris_event_record(iris_context *ctx, iris_event *event, iris_stream stream)
{
    return iris_report(ctx, __func__, event_record(ctx, event, stream));
}

static iris_status check_recorded(iris_context *ctx, const char *which, iris_event *event)
{
    if (!event || !iris_registry_has(&ctx->shared->events, event))
        return not_an_event(event);
    return atomic_load(&event->recorded)
               ? IRIS_OK
               : iris_fail(IRIS_ERR_ARGUMENT, "the %s event was never recorded", which);
}

static iris_status event_elapsed(iris_context *ctx, iris_event *start, iris_event *end,
                                 double *seconds)
{
    IRIS_TRY(iris_check_context(ctx));
    IRIS_NEED(seconds);
    IRIS_TRY(check_recorded(ctx, "start", start));
    IRIS_TRY(check_recorded(ctx, "end", end));
    double measured;
    IRIS_TRY(ctx->driver->backend->elapsed(ctx->driver, start->handle, end->handle, &measured));
    IRIS_TRY(iris_take_fault(ctx));
    *seconds = measured;
    return IRIS_OK;
}

iris_status iris_event_elapsed(iris_context *ctx, iris_event *start, iris_event *end,
                               double *seconds)
{
    return IRIS_HOST_CALL(event_elapsed(ctx, start, end, seconds));
}
