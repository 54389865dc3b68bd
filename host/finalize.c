/* The end of a context: complete the work, meet, unmap the peers, wait for them to unmap, free. */
#include "host/context.h"

#include <stdlib.h>

/* How long peers get to notice that this rank is leaving unannounced. */
#define LEAVING_GRACE 2.0

/* Freeing waits for the GPU's kernels. A rank that went on to start one which waits for a rank of
 * its own process would keep that rank here. */
static void await_neighbours(const iris_context *ctx)
{
    iris_wait wait = {.wait_policy = {ctx->settings.timeout, true}};
    atomic_store(&ctx->comm.slots[ctx->rank]->watched, false);
    for (int peer = 0; peer < ctx->size; peer++)
        while (ctx->shared->slots.views[peer].in_process &&
               atomic_load(&ctx->comm.slots[peer]->watched))
            if (!iris_wait_more(&wait))
                return;
}

/* `together`: every rank is known to be releasing its context too. */
static void release(iris_context *ctx, bool peers_let_go, bool together)
{
    if (ctx->proxy)
        iris_proxy_destroy(ctx->proxy);
    iris_watchdog_stop(&ctx->shared->watchdog);
    iris_timeline_end(ctx);
    iris_destroy_moes(ctx);
    if (!iris_heap_destroy(&ctx->shared->heap, peers_let_go))
        iris_log(
            &ctx->logger, IRIS_LOG_WARN,
            "a peer may still map this rank's heap, so it stays allocated until the process ends");
    if (ctx->shared->pages)
        ctx->driver->backend->release_pinned(ctx->driver, ctx->shared->pages);
    iris_driver_release(ctx->driver);
    if (together && ctx->shared->device_is_shared_in_a_process)
        await_neighbours(ctx);
    iris_window_destroy(&ctx->shared->slots, true);
    iris_registry_destroy(&ctx->shared->streams);
    iris_registry_destroy(&ctx->shared->events);
    pthread_mutex_destroy(&ctx->shared->message_progress.lock);
    pthread_mutex_destroy(&ctx->shared->teams.creating);
    pthread_mutex_destroy(&ctx->shared->teams.lock);
    free(ctx->shared->members);
    iris_context_free(ctx);
}

void iris_context_release(iris_context *ctx, bool peers_let_go)
{
    release(ctx, peers_let_go, false);
}

static bool await_unmapping(const iris_context *ctx, double timeout)
{
    iris_wait wait = {.wait_policy = {timeout, true}};
    for (int peer = 0; peer < ctx->size; peer++)
        while (ctx->comm.slots[peer] && !ctx->shared->heap.window.views[peer].in_process &&
               atomic_load(&ctx->comm.slots[peer]->presence) == IRIS_PRESENT)
            if (!iris_wait_more(&wait))
                return false;
    return true;
}

static void let_go_of_peers(iris_context *ctx, double seconds)
{
    iris_orphan_teams(ctx, true);
    if (ctx->proxy)
        iris_proxy_leave(ctx->proxy, seconds);
    iris_destroy_streams_and_events(ctx);
    iris_destroy_graphs(ctx);
    iris_window_close_imports(&ctx->shared->heap.window);
    iris_comm_slot_mark(ctx->comm.slots[ctx->rank], IRIS_LEFT);
}

static bool may_free_heap(const iris_context *ctx, double seconds)
{
    const bool outlives_owner = ctx->shared->heap.window.own->segment.fd >= 0;
    return outlives_owner || await_unmapping(ctx, seconds);
}

static void leave(iris_context *ctx, bool announced)
{
    if (iris_is_team(ctx)) {
        iris_team_release(ctx, announced);
        return;
    }
    const double seconds = announced ? ctx->settings.timeout : LEAVING_GRACE;
    let_go_of_peers(ctx, seconds);
    release(ctx, may_free_heap(ctx, seconds), announced);
}

/* Ends this rank's own waits, which nobody may answer any more. */
static void call_off_waits(iris_context *ctx)
{
    __atomic_store_n(&ctx->status_page->rank_is_gone, 1, __ATOMIC_RELEASE);
    for (int team = 1; team <= IRIS_MAX_TEAMS && !iris_is_team(ctx); team++)
        __atomic_store_n(&ctx->shared->pages[team].page.rank_is_gone, 1, __ATOMIC_RELEASE);
}

/* Freeing memory under a kernel that still runs would crash the process. */
static void leave_everything_in_place(iris_context *ctx)
{
    iris_log(&ctx->logger, IRIS_LOG_WARN,
             "a kernel is still running, so the context's memory stays allocated until the process "
             "ends");
    call_off_waits(ctx);
    if (iris_is_team(ctx)) {
        iris_team_abandon(ctx);
        return;
    }
    iris_orphan_teams(ctx, false);
    iris_comm_slot_mark(ctx->comm.slots[ctx->rank], IRIS_LEFT);
    if (ctx->proxy)
        iris_proxy_leave(ctx->proxy, LEAVING_GRACE);
    iris_watchdog_stop(&ctx->shared->watchdog);
}

void iris_context_abandon(iris_context *ctx)
{
    call_off_waits(ctx);
    if (iris_drain(ctx) == IRIS_ERR_TIMEOUT)
        leave_everything_in_place(ctx);
    else
        leave(ctx, false);
}

/* Whether there is nothing to end: the context is NULL, or a team whose root has ended. */
static bool is_spent(iris_context *ctx)
{
    const bool spent = !ctx || !ctx->shared;
    if (ctx && spent)
        iris_context_free(ctx);
    return spent;
}

/* A team's workspace is used again, so even what nobody waits for must have landed by then. */
static iris_status drain_for_good(iris_context *ctx)
{
    IRIS_TRY(iris_drain(ctx));
    return ctx->proxy && iris_is_team(ctx) ? iris_proxy_drain(ctx->proxy, true) : IRIS_OK;
}

iris_status iris_finalize(iris_context *ctx)
{
    if (is_spent(ctx))
        return IRIS_OK;
    IRIS_TRY(iris_report(ctx, __func__, iris_check_context(ctx)));
    if (ctx->owned_by_launcher)
        return iris_report(
            ctx, __func__,
            iris_fail(IRIS_ERR_ARGUMENT, "iris_run finalises this context itself; just return"));

    iris_first_error outcome = {0};
    iris_show_call(ctx, __func__);
    iris_error_keep(&outcome,
                    iris_report(ctx, __func__, iris_gather_to_drain(ctx, IRIS_OPCODE_FINALIZE)));
    if (ctx->comm.broken.status != IRIS_OK)
        call_off_waits(ctx);
    const iris_status drained = drain_for_good(ctx);
    if (outcome.status == IRIS_OK) {
        const iris_status own = drained == IRIS_OK ? iris_take_fault(ctx) : drained;
        iris_error_keep(
            &outcome, iris_report(ctx, __func__,
                                  iris_comm_round(&ctx->comm, IRIS_OPCODE_FINALIZE, own, NULL, 0)));
    }
    if (drained == IRIS_ERR_TIMEOUT)
        leave_everything_in_place(ctx);
    else
        leave(ctx, outcome.status == IRIS_OK);
    return iris_error_restore(&outcome);
}

void iris_set_interrupt_check(iris_interrupt_check_fn check, void *user)
{
    iris_wait_set_check(check, user);
}

void iris_interrupt(iris_context *ctx)
{
    if (ctx && ctx->shared)
        call_off_waits(ctx);
}

iris_status iris_leave(iris_context *ctx)
{
    if (is_spent(ctx))
        return IRIS_OK;
    IRIS_TRY(iris_report(ctx, __func__, iris_check_context(ctx)));
    if (ctx->owned_by_launcher)
        return iris_report(ctx, __func__,
                           iris_fail(IRIS_ERR_ARGUMENT, "iris_run ends this context itself"));
    iris_status drained = IRIS_OK;
    if (atomic_load(&ctx->comm.slots[ctx->rank]->presence) == IRIS_PRESENT) {
        drained = iris_report(ctx, __func__, drain_for_good(ctx));
        if (drained == IRIS_ERR_TIMEOUT) {
            leave_everything_in_place(ctx);
            return drained;
        }
        if (iris_is_team(ctx)) {
            leave(ctx, false);
            return drained;
        }
        let_go_of_peers(ctx, LEAVING_GRACE);
    }
    if (!may_free_heap(ctx, 1e-6))
        return IRIS_PENDING;
    iris_context_release(ctx, true);
    return drained;
}
