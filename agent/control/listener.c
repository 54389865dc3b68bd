#include "agent/control/listener.h"

#include "agent/core/framing.h"
#include "agent/initiator/peer_table.h"
#include "agent/memory/describe.h"
#include "agent/target/connection.h"
#include "agent/transport/folder.h"
#include "agent/transport/shm.h"
#include "lib/os/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define MOST_CONNECTIONS 128
#define SILENCE_SECONDS 30.0
#define RETRY_SECONDS 0.05

typedef struct iris_control_connection {
    iris_frame_stream stream;
    atomic_bool is_ready;
    bool must_prove, is_answered;
    double heard_at;
    struct iris_control_connection *next;
} iris_control_connection;

static iris_status open_listener(iris_agent *agent, const char *address, int port)
{
    iris_listener *listener = agent->listener;
    bool is_loopback;
    IRIS_TRY(iris_tcp_bind(address, &port, &listener->tcp_listener, &is_loopback));
    listener->is_beyond_loopback = !is_loopback;
    if (!is_loopback && !agent->has_key)
        return iris_fail_keyless();
    if (listen(listener->tcp_listener, SOMAXCONN) != 0)
        return iris_fail_errno(errno, "listening");
    listener->port = port;
    return iris_watch_fd(agent->poller, listener->tcp_listener, EPOLLIN, &listener->has_callers);
}

iris_status iris_listener_open(iris_agent *agent, const char *address, int port)
{
    iris_listener *listener = agent->listener = malloc(sizeof *listener);
    if (!listener)
        return iris_fail_no_memory();
    *listener = (iris_listener){-1, -1, -1, -1};
    IRIS_TRY(iris_unix_listen(IRIS_AGENT_SOCKET, agent->id.incarnation, &listener->unix_listener));
    IRIS_TRY(
        iris_watch_fd(agent->poller, listener->unix_listener, EPOLLIN, &listener->has_callers));
    if (!address && port)
        return iris_fail(IRIS_ERR_ARGUMENT, "listen_port is %d, but listen_address is NULL", port);
    const iris_status status = address ? open_listener(agent, address, port) : IRIS_OK;
    if (status != IRIS_OK)
        iris_error_prefix("cannot listen on %.200s, port %d: ", address, port);
    return status;
}

static iris_status listen_in_folder(iris_agent *agent, const char *path)
{
    iris_listener *listener = agent->listener;
    IRIS_TRY(iris_folder_open(path, &agent->folder));
    IRIS_TRY(iris_folder_listen(agent->folder, &agent->id, &listener->folder_listener));
    return iris_watch_fd(agent->poller, listener->folder_listener, EPOLLIN, &listener->has_callers);
}

iris_status iris_listener_join_folder(iris_agent *agent, const char *path)
{
    const iris_status status = path && path[0] ? listen_in_folder(agent, path) : IRIS_OK;
    if (status != IRIS_OK)
        iris_error_prefix("cannot use the shared folder '%.400s': ", path);
    return status;
}

static void end_connection(iris_agent *agent, iris_control_connection **place)
{
    iris_control_connection *conn = *place;
    *place = conn->next;
    iris_close_watched(agent->poller, conn->stream.socket);
    iris_frame_stream_end(&conn->stream);
    free(conn);
}

void iris_listener_close(iris_agent *agent)
{
    if (!agent->listener)
        return;
    if (agent->progress.has_started)
        iris_listener_catch_up(agent);
    while (agent->listener->conns)
        end_connection(agent, &agent->listener->conns);
    iris_close_watched(agent->poller, agent->listener->tcp_listener);
    iris_close_watched(agent->poller, agent->listener->unix_listener);
    if (agent->listener->folder_listener >= 0)
        iris_folder_leave(agent->folder, &agent->id);
    iris_close_watched(agent->poller, agent->listener->folder_listener);
    agent->listener->tcp_listener = agent->listener->unix_listener = -1;
    agent->listener->folder_listener = -1;
}

static iris_status take_id(iris_reader *body, iris_agent_id *id)
{
    iris_take_agent_id(body, id);
    return body->failed ? iris_fail(IRIS_ERR_MISMATCH, "its request is malformed") : IRIS_OK;
}

static iris_status accept_channel(iris_agent *agent, iris_control_connection *conn,
                                  iris_reader *body)
{
    iris_agent_id id;
    iris_channel *channel;
    IRIS_TRY(take_id(body, &id));
    if (conn->stream.fd == IRIS_FD_LOST)
        return iris_fail_errno(EMFILE, "receiving a descriptor");
    epoll_ctl(agent->poller, EPOLL_CTL_DEL, conn->stream.socket, NULL);
    IRIS_TRY(iris_shm_accept(agent->poller, conn->stream.socket, conn->stream.fd,
                             iris_same_process(&agent->id.identity, &id.identity), &channel));
    conn->stream.socket = -1;
    const iris_status status = iris_target_accept(agent, &id, channel);
    if (status != IRIS_OK)
        channel->ops->close(channel, IRIS_CLOSED_DETACHED);
    return status;
}

static iris_status grant(iris_agent *agent, uint32_t kind, iris_reader *body, void **fetched,
                         size_t *bytes)
{
    iris_agent_id id;
    switch (kind) {
    case IRIS_FRAME_FETCH:
        return iris_describe_agent(agent, NULL, 0, IRIS_FORMAT_BINARY, fetched, bytes);
    case IRIS_FRAME_SEND:
        IRIS_TRY(iris_peer_add(agent, body->data, body->left, id.name));
        iris_announce(agent, IRIS_PEER_ADDED, id.name);
        return IRIS_OK;
    case IRIS_FRAME_INVALIDATE:
        IRIS_TRY(take_id(body, &id));
        if (iris_peer_drop(agent, &id))
            iris_announce(agent, IRIS_PEER_REMOVED, id.name);
        return IRIS_OK;
    default:
        return iris_fail(IRIS_ERR_UNSUPPORTED, "Iris " IRIS_VERSION " does not know that request");
    }
}

static iris_status answer(iris_agent *agent, iris_control_connection *conn, uint32_t kind,
                          iris_reader *body)
{
    void *fetched = NULL;
    size_t bytes = 0;
    iris_writer out = {0};
    const iris_status status = grant(agent, kind, body, &fetched, &bytes);
    iris_put_number(&out, iris_wire_status(status));
    if (status == IRIS_OK)
        iris_put_raw(&out, fetched, bytes);
    else
        iris_put_text(&out, iris_error_text());
    free(fetched);
    conn->is_answered = true;
    return iris_frame_queue(&conn->stream, IRIS_FRAME_ANSWER, &out);
}

static iris_status check_response(iris_agent *agent, iris_control_connection *conn)
{
    iris_frame_stream *stream = &conn->stream;
    uint32_t kind;
    iris_reader body;
    iris_writer proof = {0};
    IRIS_TRY(iris_frame_flush(stream, -1));
    IRIS_TRY(iris_frame_receive(stream, 2 * sizeof(iris_secret), &kind, &body));
    const bool is_proved =
        kind == IRIS_FRAME_RESPONSE && iris_challenge_confirm(&stream->challenge, &body, &proof);
    if (!is_proved)
        iris_agent_log(agent, IRIS_LOG_INFO, "refused a caller that did not prove the shared key");
    IRIS_TRY(iris_frame_queue(stream, IRIS_FRAME_CONFIRMATION, &proof));
    stream->is_sealed = true;
    conn->must_prove = false;
    conn->is_answered = !is_proved;
    return IRIS_OK;
}

/* IRIS_PENDING until the connection is over. */
static iris_status exchange(iris_agent *agent, iris_control_connection *conn)
{
    uint32_t kind;
    iris_reader body;
    if (conn->must_prove)
        IRIS_TRY(check_response(agent, conn));
    if (!conn->is_answered) {
        IRIS_TRY(iris_frame_flush(&conn->stream, -1));
        IRIS_TRY(iris_frame_receive(&conn->stream, IRIS_LARGE_FRAME, &kind, &body));
        if (kind == IRIS_FRAME_CONNECT && !conn->stream.is_sealed)
            return accept_channel(agent, conn, &body);
        IRIS_TRY(answer(agent, conn, kind, &body));
    }
    return iris_frame_flush(&conn->stream, -1);
}

static iris_status send_greeting(iris_agent *agent, iris_control_connection *conn)
{
    iris_writer body = {0};
    if (!agent->has_key) {
        iris_put_agent_id(&body, &agent->id);
        conn->is_answered = true;
        return iris_frame_queue(&conn->stream, IRIS_FRAME_GREETING, &body);
    }
    IRIS_TRY(iris_challenge_begin(&conn->stream.challenge, &body));
    conn->must_prove = true;
    return iris_frame_queue(&conn->stream, IRIS_FRAME_CHALLENGE, &body);
}

static void log_refusal(const iris_agent *agent, iris_status status)
{
    const bool is_own_fault = status == IRIS_ERR_SYSTEM || status == IRIS_ERR_MEMORY;
    iris_agent_log(agent, is_own_fault ? IRIS_LOG_WARN : IRIS_LOG_INFO, "dropped a caller: %s",
                   iris_error_text());
}

/* Returns whether the connection goes on. */
static bool serve_connection(iris_agent *agent, iris_control_connection **place, bool is_ready,
                             double now)
{
    iris_control_connection *conn = *place;
    iris_status status = IRIS_PENDING;
    if (atomic_exchange(&conn->is_ready, false) || is_ready) {
        const size_t before = conn->stream.in.bytes + conn->stream.sent;
        status = exchange(agent, conn);
        conn->heard_at = conn->stream.in.bytes + conn->stream.sent != before ? now : conn->heard_at;
    }
    if (status == IRIS_PENDING && now - conn->heard_at >= SILENCE_SECONDS)
        status = iris_fail(IRIS_ERR_TIMEOUT, "it fell silent");
    if (status == IRIS_PENDING)
        return true;
    if (status != IRIS_OK)
        log_refusal(agent, status);
    end_connection(agent, place);
    return false;
}

/* Callers without the key are dropped before callers that have proved the key. */
static bool yields_to(const iris_control_connection *one, const iris_control_connection *other)
{
    return one->must_prove != other->must_prove ? one->must_prove
                                                : one->heard_at <= other->heard_at;
}

static void make_room(iris_agent *agent)
{
    iris_control_connection **quietest = &agent->listener->conns;
    int count = 0;
    for (iris_control_connection **place = quietest; *place; place = &(*place)->next, count++)
        quietest = yields_to(*place, *quietest) ? place : quietest;
    if (count >= MOST_CONNECTIONS)
        end_connection(agent, quietest);
}

static void begin_connection(iris_agent *agent, int socket, bool by_tcp, double now)
{
    iris_control_connection *conn = malloc(sizeof *conn);
    if (!conn) {
        close(socket);
        return;
    }
    make_room(agent);
    *conn = (iris_control_connection){iris_frame_stream_on(socket, &agent->key), .heard_at = now,
                                      .next = agent->listener->conns};
    agent->listener->conns = conn;
    iris_status status =
        by_tcp ? send_greeting(agent, conn) : iris_unix_identify(socket, &(pid_t){0});
    if (status == IRIS_OK)
        status = iris_watch_fd(agent->poller, socket, EPOLLIN | EPOLLOUT, &conn->is_ready);
    if (status == IRIS_OK) {
        serve_connection(agent, &agent->listener->conns, true, now);
    } else {
        log_refusal(agent, status);
        end_connection(agent, &agent->listener->conns);
    }
}

/* Returns whether callers may be left: too many for one step, or no descriptor for them. */
static bool accept_callers(iris_agent *agent, int listener, iris_step *step)
{
    for (int count = 0; listener >= 0; count++) {
        if (count == MOST_CONNECTIONS / 2)
            return true;
        const int socket = iris_socket_accept(listener);
        if (socket < 0 && errno != ECONNABORTED)
            return errno != EAGAIN;
        step->moved = true;
        if (socket >= 0)
            begin_connection(agent, socket, listener == agent->listener->tcp_listener, step->now);
    }
    return false;
}

static void advance(iris_agent *agent, iris_step *step, bool all_are_ready)
{
    iris_listener *listener = agent->listener;
    if (atomic_exchange(&listener->has_callers, false) || all_are_ready) {
        bool unix_callers_left = accept_callers(agent, listener->unix_listener, step);
        unix_callers_left |= accept_callers(agent, listener->folder_listener, step);
        if (accept_callers(agent, listener->tcp_listener, step) || unix_callers_left) {
            listener->has_callers = true;
            iris_step_due(step, step->now + RETRY_SECONDS);
        }
    }
    for (iris_control_connection **place = &listener->conns; *place;) {
        if (!serve_connection(agent, place, all_are_ready, step->now)) {
            step->moved = true;
            continue;
        }
        iris_step_due(step, (*place)->heard_at + SILENCE_SECONDS);
        place = &(*place)->next;
    }
}

void iris_listener_progress(iris_agent *agent, iris_step *step)
{
    advance(agent, step, false);
}

void iris_listener_catch_up(iris_agent *agent)
{
    iris_step step = iris_step_at(iris_now(), false);
    advance(agent, &step, true);
    if (step.moved)
        iris_agent_wake(agent, 0);
}
