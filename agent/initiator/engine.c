#include "agent/initiator/engine.h"

#include "agent/initiator/check.h"
#include "agent/initiator/issue.h"
#include "agent/initiator/receive.h"
#include "agent/initiator/reconnect.h"
#include "agent/transport/gate.h"

#define START_COST 512 /* of a step's budget */
#define STALL_POLL_SECONDS 1e-3
#define STREAM_POLL_SECONDS 20e-6

/* A mapping outlives its owner, and a dead peer's old bytes must not pass for new. */
static iris_status check_presence(iris_peer *peer)
{
    const enum iris_close_reason reason = peer->ops->close_reason(peer->channel, true);
    iris_peer_end(peer, reason);
    return reason ? iris_peer_fail_ended(peer) : IRIS_OK;
}

static void settle_gpu(iris_peer *peer, iris_step *step)
{
    iris_transfer *transfer = peer->on_gpu;
    iris_status status = transfer ? iris_copy_engine_test(&peer->engine) : IRIS_PENDING;
    if (status == IRIS_PENDING)
        return;
    iris_access_end(peer->channel);
    atomic_store(&peer->gpu_epoch, 0);
    peer->on_gpu = NULL;
    iris_note_progress(transfer, step);
    step->moved = true;
    if (status == IRIS_OK && !peer->gpu_is_staging)
        status = check_presence(peer);
    if (status != IRIS_OK)
        iris_transfer_fail(transfer, status);
}

static iris_status await_stream(iris_post *post, iris_step *step)
{
    const iris_status status =
        post->event_driver->backend->test_event(post->event_driver, post->event);
    if (status == IRIS_PENDING) {
        const double pause = STREAM_POLL_SECONDS + (step->now - post->posted_at) / 64;
        iris_step_due(step, step->now + (pause < STALL_POLL_SECONDS ? pause : STALL_POLL_SECONDS));
        return status;
    }
    iris_post_drop_event(post);
    post->outlived_a_step = true;
    return status;
}

static iris_status run_phases(iris_transfer *transfer, iris_step *step)
{
    iris_post *post = &transfer->post;
    if (post->phase == IRIS_PHASE_STREAM) {
        if (post->event)
            IRIS_TRY(await_stream(post, step));
        post->phase = IRIS_PHASE_CHECKING;
    }
    while (post->phase < IRIS_PHASE_MOVING) {
        if (post->phase == IRIS_PHASE_CHECKING &&
            (transfer->piece_count || transfer->peer->ops->acks_notifications))
            IRIS_TRY(iris_transfer_check(transfer, step));
        post->phase = IRIS_PHASE_ASKING;
        if (post->unanswered)
            return IRIS_PENDING;
        IRIS_TRY(check_presence(transfer->peer));
        post->phase = post->must_check_again ? IRIS_PHASE_CHECKING : IRIS_PHASE_MOVING;
        post->must_check_again = false;
    }
    const iris_status status =
        transfer->piece_count ? iris_transfer_issue(transfer, step) : IRIS_OK;
    post->outlived_a_step |= status == IRIS_PENDING;
    if (status == IRIS_OK && post->outlived_a_step && post->paths & ~(unsigned)IRIS_PATH_STAGED)
        IRIS_TRY(check_presence(transfer->peer));
    if (status == IRIS_OK)
        post->phase = IRIS_PHASE_MOVED;
    return status;
}

/* The transfer that has pieces to move, after starting the next if need be; or NULL. */
static iris_transfer *next_to_move(iris_peer *peer, iris_step *step)
{
    iris_transfer *transfer;
    for (; peer->next_to_issue < peer->next_ticket; peer->next_to_issue++)
        if ((transfer = iris_running(peer, peer->next_to_issue)) &&
            transfer->post.phase < IRIS_PHASE_MOVED)
            return transfer;
    if ((transfer = iris_transfer_start_next(peer)))
        iris_step_spend(step, START_COST);
    return transfer;
}

/* Returns whether it got to the end of a transfer's pieces, so that the next may start. */
static bool issue(iris_peer *peer, iris_step *step)
{
    iris_transfer *transfer = step->budget ? next_to_move(peer, step) : NULL;
    if (!transfer)
        return false;
    const size_t budget = step->budget;
    const iris_status status = run_phases(transfer, step);
    if (status == IRIS_OK || step->budget != budget)
        iris_note_progress(transfer, step);
    if (status != IRIS_OK && status != IRIS_PENDING)
        iris_transfer_fail(transfer, status);
    return status != IRIS_PENDING;
}

static void send_notification(iris_transfer *transfer, iris_step *step)
{
    iris_peer *peer = transfer->peer;
    iris_post *post = &transfer->post;
    if (peer->notified - peer->credited >= IRIS_CREDIT_BYTES)
        return;
    do {
        const size_t left = post->notification_bytes - post->notified_bytes;
        const size_t bytes = left < IRIS_MAX_PAYLOAD ? left : IRIS_MAX_PAYLOAD;
        iris_message *fragment =
            iris_request_reserve(transfer, IRIS_MESSAGE_NOTIFY, IRIS_MESSAGE_BYTES(0, bytes));
        if (!fragment)
            return;
        fragment->flags = post->notified_bytes ? 0 : IRIS_FLAG_FIRST;
        fragment->payload_bytes = (uint32_t)bytes;
        fragment->value = post->notification_bytes;
        if (bytes)
            memcpy(iris_payload_of(fragment), transfer->notification + post->notified_bytes, bytes);
        if (peer->ops->acks_notifications && bytes == left)
            iris_request_send(transfer, fragment, (iris_cursor){0}, 0);
        else
            iris_channel_send(peer->channel, fragment);
        post->notified_bytes += bytes;
        iris_note_progress(transfer, step);
        iris_step_spend(step, bytes);
    } while (post->notified_bytes < post->notification_bytes);
    peer->notified += IRIS_NOTIFICATION_COST(post->notification_bytes);
    post->phase = IRIS_PHASE_NOTIFIED;
}

static iris_status fail_stalled(const iris_transfer *transfer, double seconds)
{
    const iris_peer *peer = transfer->peer;
    const char *cause = peer->ops->silence;
    if (transfer->post.event)
        cause = "the stream has not reached the post";
    else if (peer->on_gpu)
        cause = peer->engine.uses_files ? "a read or write of a file has not ended"
                                        : "a copy on the GPU has not ended";
    else if (!iris_driver_thread_is_idle(&peer->imports.driver_thread))
        cause = "mapping its memory waits for this GPU's other work";
    else if (peer->notified - peer->credited >= IRIS_CREDIT_BYTES)
        cause = "it takes no events, so there is no room for a notification";
    return iris_fail(IRIS_ERR_TIMEOUT, "the transfer with '%s' made no progress for %g s; %s",
                     peer->id.name, seconds, cause);
}

/* Only the peer's oldest transfer says so. */
static void warn_if_stalled(iris_transfer *transfer, double since, iris_step *step)
{
    const iris_agent *agent = transfer->peer->agent;
    const double patience = agent->settings.warn_after;
    if (patience == 0 || transfer->post.has_warned ||
        transfer->post.ticket != transfer->peer->oldest_ticket)
        return;
    if (step->now < since + patience) {
        iris_step_due(step, since + patience);
        return;
    }
    const iris_first_error before = iris_error_save();
    transfer->post.has_warned = true;
    (void)fail_stalled(transfer, patience);
    iris_agent_log(agent, IRIS_LOG_WARN, "%s", iris_error_text());
    iris_error_restore(&before);
}

/* Returns whether the transfer has to fail, and has now been told to. */
static bool fail_if_overdue(iris_transfer *transfer, iris_step *step)
{
    iris_peer *peer = transfer->peer;
    const double posted_at = transfer->post.posted_at;
    const double since = posted_at > peer->progress_at ? posted_at : peer->progress_at;
    const double deadline = iris_agent_deadline(peer->agent, since);
    if (!iris_peer_has_ended(peer) && step->now < deadline) {
        warn_if_stalled(transfer, since, step);
        iris_step_due(step, deadline);
        return false;
    }
    iris_status status = iris_peer_has_ended(peer)
                             ? iris_peer_fail_ended(peer)
                             : fail_stalled(transfer, peer->agent->settings.timeout);
    if (peer->close_reason == IRIS_CLOSED_REMOVED)
        status = IRIS_ERR_CANCELLED;
    if (status == IRIS_ERR_TIMEOUT && peer->silent_since == 0 &&
        (peer->requests != peer->replies || peer->state != IRIS_STATE_CONNECTED))
        peer->silent_since = step->now;
    iris_transfer_fail(transfer, status);
    step->moved = true;
    return true;
}

static bool nothing_can_land(const iris_transfer *transfer, iris_step *step)
{
    const iris_peer *peer = transfer->peer;
    const double waited = step->now - transfer->post.fencing.failed_at;
    if (peer->on_gpu != transfer &&
        (!transfer->post.unanswered_writes ||
         peer->ops->is_fenced(peer->channel, &transfer->post.fencing, step->now)))
        return true;
    iris_step_due(step, step->now + STALL_POLL_SECONDS + (waited < 1 ? waited / 16 : 1.0 / 16));
    return false;
}

/* Returns whether the transfer is out of the way of later notifications. */
static bool conclude_one(iris_transfer *transfer, bool is_next_to_notify, iris_step *step)
{
    iris_peer *peer = transfer->peer;
    iris_post *post = &transfer->post;
    if (post->phase == IRIS_PHASE_MOVED && !post->unanswered && peer->on_gpu != transfer) {
        if (!post->notifies || transfer->refused_count)
            post->phase = IRIS_PHASE_NOTIFIED;
        else if (is_next_to_notify && !iris_peer_has_ended(peer))
            send_notification(transfer, step);
    }
    const bool is_done = post->phase == IRIS_PHASE_NOTIFIED && !post->unanswered;
    if (!is_done && post->phase != IRIS_PHASE_FAILING)
        fail_if_overdue(transfer, step);
    if (!is_done && !(post->phase == IRIS_PHASE_FAILING && nothing_can_land(transfer, step)))
        return post->phase == IRIS_PHASE_NOTIFIED;
    iris_transfer_finish(transfer);
    step->moved = true;
    return true;
}

static void conclude(iris_peer *peer, iris_step *step)
{
    bool in_order = true;
    for (uint64_t ticket = peer->oldest_ticket; ticket < peer->next_ticket; ticket++)
        if (iris_running(peer, ticket))
            in_order &= conclude_one(iris_running(peer, ticket), in_order, step);
    while (peer->first_waiting && fail_if_overdue(peer->first_waiting, step))
        continue;
}

static bool owes_report(const iris_peer *peer)
{
    return peer->imports.revokes_done != peer->imports.revokes_reported;
}

void iris_peer_progress(iris_peer *peer, iris_step *step)
{
    iris_channel *channel = peer->channel;
    if (!channel)
        return;
    if (peer->reconnect_at != 0)
        iris_reconnect_progress(peer, step);
    const bool needs_room = !iris_peer_is_idle(peer) || owes_report(peer);
    channel->ops->arm(channel, !step->then_sleep ? IRIS_DISARMED
                               : needs_room      ? IRIS_ARM_FOR_MESSAGE_OR_ROOM
                                                 : IRIS_ARM_FOR_MESSAGE);
    const enum iris_close_reason reason = channel->ops->close_reason(channel, false);
    settle_gpu(peer, step);
    iris_imports_settle(peer, step);
    iris_peer_receive(peer, reason, step);
    iris_peer_end(peer, reason);
    while (!peer->on_gpu && !iris_peer_has_ended(peer) && peer->reconnect_at == 0 &&
           issue(peer, step))
        if (peer->next_ticket - peer->oldest_ticket == 1)
            conclude(peer, step);
    conclude(peer, step);
    if (!iris_peer_has_ended(peer))
        iris_imports_send(peer);
    if (peer->on_gpu)
        iris_step_due(step, iris_copy_engine_due(&peer->engine, step->now));
    if (step->moved &&
        (!step->budget || peer->first_waiting || owes_report(peer) || iris_peer_has_ended(peer)))
        iris_step_due(step, step->now);
}

/* Reconnecting would reset the channel in the middle of its own call. */
void iris_peer_on_message(void *owner)
{
    iris_peer *peer = owner;
    iris_step step = iris_step_at(iris_now(), false);
    if (!iris_peer_try_lock(peer))
        return;
    if (peer->reconnect_at == 0)
        iris_peer_progress(peer, &step);
    pthread_mutex_unlock(&peer->lock);
}
