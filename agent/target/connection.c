#include "agent/target/connection.h"

#include "agent/target/serve.h"
#include "lib/copy/copy.h"
#include "lib/thread.h"

#include <stdlib.h>
#include <string.h>

#define CROWDED_WORK ((size_t)512 << 10)
#define CHANGE_CPU_SECONDS 2e-3
#define MESSAGE_COST 256 /* of a step's budget */

iris_target_conn *iris_target_find(const iris_agent *agent, const iris_agent_id *id)
{
    iris_target_conn *conn = agent->targets;
    while (conn && !iris_same_incarnation(&conn->id, id))
        conn = conn->next;
    return conn;
}

/* An agent that connects again may have left notifications in its earlier channel. */
static void drain_earlier(iris_agent *agent, const iris_agent_id *id)
{
    for (iris_target_conn *conn = agent->targets; conn; conn = conn->next) {
        iris_step step = iris_step_at(iris_now(), false);
        step.budget = SIZE_MAX;
        if (iris_same_incarnation(&conn->id, id))
            iris_target_progress(conn, &step);
    }
}

static void on_message(void *conn)
{
    iris_step step = iris_step_at(iris_now(), false);
    iris_target_progress(conn, &step);
}

iris_status iris_target_accept(iris_agent *agent, const iris_agent_id *id, iris_channel *channel)
{
    iris_target_conn *conn = malloc(sizeof *conn);
    if (!conn)
        return iris_fail_no_memory();
    *conn = (iris_target_conn){
        .agent = agent, .id = *id, .channel = channel, .engine.gpus = &agent->gpus};
    conn->exports.end = &conn->exports.revoked;
    channel->on_message = on_message;
    channel->owner = conn;
    drain_earlier(agent, id);
    pthread_mutex_lock(&agent->lock);
    iris_target_conn **end = &agent->targets;
    while (*end)
        end = &(*end)->next;
    *end = conn;
    pthread_mutex_unlock(&agent->lock);
    return IRIS_OK;
}

static iris_message *reserve_reply(iris_target_conn *conn, const iris_message *request,
                                   size_t payload_bytes)
{
    iris_message *reply =
        conn->channel->ops->reserve(conn->channel, IRIS_MESSAGE_BYTES(0, payload_bytes));
    if (reply)
        *reply = (iris_message){.type = IRIS_MESSAGE_REPLY,
                                .flags = request->flags & IRIS_FLAG_MORE ? IRIS_FLAG_LAZY : 0,
                                .ticket = request->ticket};
    return reply;
}

/* The ack leaves first, since the program may end as soon as it has the notification. */
static void deliver(iris_target_conn *conn, const iris_message *last_fragment, iris_message *ack)
{
    iris_queued_event *queued = conn->arriving;
    const bool has_expired = !iris_guard_allows(&(iris_guard){.expiry = last_fragment->time});
    conn->delivered += IRIS_NOTIFICATION_COST(queued->event.bytes);
    conn->arriving = NULL;
    if (ack) {
        ack->flags = IRIS_FLAG_AT_ONCE;
        if (has_expired)
            iris_message_refuse(ack, iris_fail_too_late());
        iris_channel_send(conn->channel, ack);
    }
    queued->taken = &conn->taken;
    if (has_expired) {
        iris_event_credit(conn->agent, queued);
        free(queued);
    } else {
        iris_event_queue_push(conn->agent, queued);
    }
}

/* IRIS_PENDING if memory or room is short: the fragment then stays in the channel. */
static iris_status take_fragment(iris_target_conn *conn, const iris_message *message,
                                 bool has_ended)
{
    iris_message *ack = NULL;
    if (conn->channel->ops->acks_notifications && !has_ended &&
        !(ack = reserve_reply(conn, message, IRIS_ERROR_BYTES)))
        return IRIS_PENDING;
    if (message->flags & IRIS_FLAG_FIRST) {
        if (message->value > IRIS_MAX_NOTIFICATION_BYTES ||
            conn->delivered - conn->credited >= IRIS_CREDIT_BYTES)
            return iris_fail_senseless();
        free(conn->arriving); /* its sender gave up on it */
        conn->arrived_bytes = 0;
        conn->arriving = iris_event_allocate(IRIS_NOTIFICATION, conn->id.name, message->value);
        if (!conn->arriving)
            return IRIS_PENDING;
    }
    iris_queued_event *queued = conn->arriving;
    if (!queued || message->payload_bytes > queued->event.bytes - conn->arrived_bytes)
        return iris_fail_senseless();
    memcpy((char *)queued->event.data + conn->arrived_bytes, iris_payload_of(message),
           message->payload_bytes);
    if ((conn->arrived_bytes += message->payload_bytes) == queued->event.bytes)
        deliver(conn, message, ack);
    return IRIS_OK;
}

static iris_status answer(iris_target_conn *conn, const iris_message *request, iris_step *step)
{
    size_t room = request->type == IRIS_MESSAGE_CHECK ? request->parts * sizeof(iris_part) : 0;
    const bool is_direct = request->flags & IRIS_FLAG_DIRECT;
    if (request->type == IRIS_MESSAGE_READ && !is_direct)
        IRIS_TRY(iris_count_request(request, &room));
    iris_message *reply =
        reserve_reply(conn, request, room > IRIS_ERROR_BYTES ? room : IRIS_ERROR_BYTES);
    if (!reply)
        return IRIS_PENDING;
    if (is_direct)
        IRIS_TRY(iris_serve_direct(conn, request, reply));
    else if (request->type == IRIS_MESSAGE_CHECK)
        iris_serve_check(conn, request, reply);
    else
        IRIS_TRY(request->type == IRIS_MESSAGE_IMPORT ? iris_serve_import(conn, request, reply)
                                                      : iris_serve_copy(conn, request, reply));
    iris_step_spend(step, reply->payload_bytes);
    iris_channel_send(conn->channel, reply);
    return IRIS_OK;
}

/* Of what an initiator left behind when it ended, only notifications count. */
static iris_status serve(iris_target_conn *conn, const iris_message *message, bool has_ended,
                         iris_step *step)
{
    iris_status status;
    if (conn->id.protocol != IRIS_PROTOCOL)
        return IRIS_OK;
    switch (message->type) {
    case IRIS_MESSAGE_NOTIFY:
        if ((status = take_fragment(conn, message, has_ended)) == IRIS_PENDING)
            iris_step_due(step, step->now + 0.01);
        return status;
    case IRIS_MESSAGE_RELEASED:
        return iris_exports_released(conn, message->value);
    case IRIS_MESSAGE_WRITE:
    case IRIS_MESSAGE_READ:
    case IRIS_MESSAGE_CHECK:
    case IRIS_MESSAGE_IMPORT:
        return has_ended ? IRIS_OK : answer(conn, message, step);
    default:
        return iris_fail_senseless();
    }
}

static void welcome(iris_target_conn *conn)
{
    iris_channel *channel = conn->channel;
    iris_message *message = channel->ops->reserve(channel, IRIS_MESSAGE_BYTES(0, IRIS_ERROR_BYTES));
    if (!message)
        return;
    *message = (iris_message){.type = IRIS_MESSAGE_WELCOME};
    iris_status status = iris_check_protocol(&conn->id);
    if (status != IRIS_OK)
        iris_agent_log(conn->agent, IRIS_LOG_WARN, "refused a caller: %s", iris_error_text());
    else if (channel->ops->send_fd)
        status = channel->ops->send_fd(channel, conn->agent->memory.shared.fd);
    if (status != IRIS_OK)
        iris_message_refuse(message, status);
    iris_channel_send(channel, message);
    conn->welcomed = true;
}

static void send_what_is_owed(iris_target_conn *conn)
{
    if (!conn->welcomed)
        welcome(conn);
    iris_exports_send_revokes(conn);
    const uint64_t taken = atomic_load(&conn->taken);
    if (taken / IRIS_CREDIT_STEP != conn->credited / IRIS_CREDIT_STEP &&
        iris_channel_send_header(conn->channel,
                                 (iris_message){.type = IRIS_MESSAGE_CREDIT, .value = taken}))
        conn->credited = taken;
}

/* Linux tends to wake a thread on its waker's CPU, and in a virtual machine to leave it there
 * beside an idle one. The two halves of a staged copy would then take turns instead of overlapping.
 */
static void keep_apart(iris_target_conn *conn, size_t work, double now)
{
    conn->crowded_work =
        conn->channel->sender_cpu == sched_getcpu() ? conn->crowded_work + work : 0;
    if (conn->crowded_work < CROWDED_WORK || now - conn->changed_cpu_at < CHANGE_CPU_SECONDS)
        return;
    iris_thread_change_cpu();
    conn->crowded_work = 0;
    conn->changed_cpu_at = now;
}

void iris_target_progress(iris_target_conn *conn, iris_step *step)
{
    iris_channel *channel = conn->channel;
    if (conn->close_reason)
        return;
    channel->ops->arm(channel, step->then_sleep ? IRIS_ARM_FOR_MESSAGE_OR_ROOM : IRIS_DISARMED);
    const enum iris_close_reason reason = channel->ops->close_reason(channel, false);
    if (!reason)
        send_what_is_owed(conn);
    if (conn->gpu_epoch && iris_serve_settle(conn) == IRIS_PENDING) {
        iris_step_due(step, iris_copy_engine_due(&conn->engine, step->now));
        return;
    }
    for (const iris_message *message;
         (reason || step->budget) && (message = channel->ops->peek(channel));) {
        const iris_status status = serve(conn, message, reason, step);
        if (status == IRIS_PENDING && reason)
            return;
        if (status == IRIS_PENDING)
            break;
        if (status != IRIS_OK) {
            iris_agent_log(conn->agent, IRIS_LOG_WARN, "disconnecting '%s': %s", conn->id.name,
                           iris_error_text());
            conn->close_reason = IRIS_CLOSED_DETACHED;
            return;
        }
        iris_step_spend(step, MESSAGE_COST + message->payload_bytes);
        channel->ops->consume(channel);
    }
    if (conn->gpu_epoch)
        iris_step_due(step, step->now);
    conn->close_reason = reason;
    if (step->budget < IRIS_STEP_BYTES)
        keep_apart(conn, IRIS_STEP_BYTES - step->budget + CROWDED_WORK / 32, step->now);
}

void iris_target_close(iris_target_conn *conn)
{
    iris_agent *agent = conn->agent;
    pthread_mutex_lock(&agent->lock);
    iris_target_conn **place = &agent->targets;
    while (*place != conn)
        place = &(*place)->next;
    *place = conn->next;
    if (conn->delivered != atomic_load(&conn->taken))
        for (iris_queued_event *queued = agent->events.first; queued; queued = queued->next)
            queued->taken = queued->taken == &conn->taken ? NULL : queued->taken;
    pthread_mutex_unlock(&agent->lock);

    /* Of an agent's several connections, the last one announces that it is gone. */
    const bool is_gone = conn->close_reason > IRIS_CLOSED_DETACHED;
    if (conn->close_reason && !(is_gone && iris_target_find(agent, &conn->id)))
        iris_announce_close(agent, conn->close_reason, conn->id.name);
    conn->channel->ops->close(conn->channel,
                              conn->close_reason ? IRIS_CLOSED_DETACHED : IRIS_CLOSED_LEFT);
    iris_copy_engine_end(&conn->engine);
    iris_exports_end(&conn->exports);
    free(conn->arriving);
    free(conn);
}
