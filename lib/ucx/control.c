/* The called side sends a challenge, the caller its greeting, and the called side its own. All have
 * a fixed size, and nothing in a greeting is looked at before its proof. */
#include "lib/ucx/control.h"

#include "lib/os/socket.h"
#include "lib/system.h"
#include "lib/wait.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define LINGER_SECONDS 0.02
#define SECONDS_PER_PORT 1.0 /* at first, where a peer has several */
#define MOST_UNPROVED 64
#define SECONDS_TO_PROVE 1.0 /* while more callers than that are waiting */
#define ACCEPT_RETRY 0.05

typedef struct challenge {
    uint64_t id;
    iris_proof nonce;
} challenge;

typedef struct greeting {
    iris_proof proof; /* of the rest */
    iris_proof nonces[2];
    uint64_t id;
    uint32_t is_answer, listening, count, unused;
    /* The addresses that the sender listens at, and then the others that it may call from. */
    iris_ip hosts[2 * IRIS_MOST_INTERFACES];
} greeting;

typedef struct connection {
    iris_control base;
    struct connection *next;
    int fd;
    bool is_admitted;
    double since, due;
    iris_proof nonces[2]; /* the called side's comes first */
    size_t received;
    union {
        challenge challenge;
        greeting greeting;
    } in;
    /* A caller's. The ports are those worth trying, the likeliest first. */
    iris_contact *peer;
    uint32_t attempts, refusals;
} connection;

struct iris_controls {
    iris_contact *own;
    iris_firewall *firewall;
    iris_own_ips ips;
    int poller, timer, listeners[IRIS_MOST_INTERFACES];
    size_t listener_count;
    connection *connections; /* the newest first */
    double due, accept_at;
    bool has_changed;
};

static void wake_by(iris_controls *controls, double time)
{
    if (time >= controls->due)
        return;
    controls->due = time;
    timerfd_settime(controls->timer, TFD_TIMER_ABSTIME,
                    &(struct itimerspec){.it_value = iris_timespec(time)}, NULL);
}

static bool watch(const iris_controls *controls, int fd, connection *conn)
{
    struct epoll_event wanted = {EPOLLIN | (conn ? 0 : EPOLLET), {.ptr = conn}};
    return epoll_ctl(controls->poller, EPOLL_CTL_ADD, fd, &wanted) == 0;
}

static void hang_up(iris_controls *controls, connection *conn)
{
    iris_close_watched(controls->poller, conn->fd);
    if (conn->is_admitted)
        iris_firewall_dismiss(controls->firewall, conn->in.greeting.hosts, conn->in.greeting.count);
    conn->fd = -1;
    conn->is_admitted = false;
    conn->received = 0;
    conn->due = INFINITY;
}

static void fail(iris_controls *controls, connection *conn, int error)
{
    hang_up(controls, conn);
    conn->base.state = IRIS_CONTROL_FAILED;
    conn->base.error = error;
    controls->has_changed |= conn->base.is_claimed;
}

static connection *add_connection(iris_controls *controls)
{
    connection *conn = malloc(sizeof *conn);
    if (conn) {
        *conn = (connection){
            .next = controls->connections, .fd = -1, .since = iris_now(), .due = INFINITY};
        controls->connections = conn;
    }
    return conn;
}

void iris_control_close(iris_controls *controls, iris_control *control)
{
    connection *conn = (connection *)(void *)control, **place = &controls->connections;
    if (!conn)
        return;
    while (*place != conn)
        place = &(*place)->next;
    *place = conn->next;
    hang_up(controls, conn);
    free(conn->peer);
    free(conn);
}

/* Tries the peer's ports in turn, until each has refused. A port that is silent may be the wrong
 * one, or the peer may be stopped, so that one is tried again later. */
static void dial(iris_controls *controls, connection *conn, int refusal)
{
    const uint32_t count = conn->peer->port_count;
    for (conn->refusals = refusal ? conn->refusals + 1 : 0; conn->refusals < count;
         conn->refusals++) {
        const iris_control_port *port = &conn->peer->ports[conn->attempts++ % count];
        hang_up(controls, conn);
        conn->base.state = IRIS_CONTROL_CALLING;
        if ((conn->fd = iris_tcp_dial(port->ip, port->port)) >= 0 &&
            watch(controls, conn->fd, conn)) {
            const uint32_t lap = (conn->attempts - 1) / count;
            if (count > 1)
                wake_by(controls, conn->due = iris_now() + SECONDS_PER_PORT * (lap + 1));
            return;
        }
        refusal = errno;
    }
    fail(controls, conn, refusal ? refusal : ENETUNREACH);
}

/* An address that this host has too, such as that of Docker's bridge, cannot lead to another. */
static int merit_of(const iris_controls *controls, const iris_contact *peer, iris_ip ip)
{
    if (peer->host == controls->own->host)
        return 2;
    if (iris_ip_is_loopback(ip) || iris_own_ips_find(&controls->ips, ip))
        return 0;
    return iris_own_ips_beside(&controls->ips, ip) ? 2 : 1;
}

iris_status iris_control_call(iris_controls *controls, const iris_contact *peer, iris_control **out)
{
    iris_contact *ordered = malloc(sizeof *ordered);
    connection *conn = ordered ? add_connection(controls) : NULL;
    if (!conn) {
        free(ordered);
        return iris_fail_no_memory();
    }
    *ordered = (iris_contact){peer->secret, peer->id};
    for (int merit = 2; merit > 0; merit--)
        for (uint32_t i = 0; i < peer->port_count; i++)
            if (merit_of(controls, peer, peer->ports[i].ip) == merit)
                ordered->ports[ordered->port_count++] = peer->ports[i];
    conn->base = (iris_control){.is_claimed = true, .peer_id = peer->id};
    conn->peer = ordered;
    dial(controls, conn, 0);
    *out = &conn->base;
    return IRIS_OK;
}

iris_control *iris_control_claim(iris_controls *controls, uint64_t peer_id)
{
    for (connection *conn = controls->connections; conn; conn = conn->next)
        if (!conn->base.is_claimed && conn->base.state == IRIS_CONTROL_OPEN &&
            conn->base.peer_id == peer_id) {
            conn->base.is_claimed = true;
            return &conn->base;
        }
    return NULL;
}

static iris_proof proof_for(const iris_controls *controls, const connection *conn,
                            const greeting *message)
{
    return iris_proof_of(conn->peer ? conn->peer->secret : controls->own->secret, message->nonces,
                         sizeof *message - sizeof message->proof);
}

/* A new socket has room for any of the messages. */
static bool send_whole(const connection *conn, const void *message, size_t bytes)
{
    return send(conn->fd, message, bytes, MSG_NOSIGNAL) == (ssize_t)bytes;
}

static bool greet(const iris_controls *controls, const connection *conn)
{
    const iris_contact *own = controls->own;
    greeting message = {.nonces = {conn->nonces[0], conn->nonces[1]},
                        .id = own->id,
                        .is_answer = !conn->peer,
                        .listening = own->port_count};
    for (; message.count < own->port_count; message.count++)
        message.hosts[message.count] = own->ports[message.count].ip;
    for (uint32_t i = 0; i < (conn->peer ? conn->peer->port_count : conn->in.greeting.listening);
         i++)
        message.count +=
            iris_ip_source_for(conn->peer ? conn->peer->ports[i].ip : conn->in.greeting.hosts[i],
                               &message.hosts[message.count]);
    message.proof = proof_for(controls, conn, &message);
    return send_whole(conn, &message, sizeof message);
}

static void take_challenge(iris_controls *controls, connection *conn)
{
    if (conn->in.challenge.id != conn->peer->id) {
        dial(controls, conn, ECONNREFUSED);
        return;
    }
    conn->nonces[0] = conn->in.challenge.nonce;
    conn->base.state = IRIS_CONTROL_PROVING;
    conn->received = 0;
    conn->due = INFINITY;
    if (iris_random(&conn->nonces[1], sizeof(iris_proof)) != IRIS_OK)
        fail(controls, conn, errno);
    else if (!greet(controls, conn))
        dial(controls, conn, 0);
}

static void take_greeting(iris_controls *controls, connection *conn)
{
    const greeting *message = &conn->in.greeting;
    const bool is_caller = conn->peer;
    if (!is_caller)
        conn->nonces[1] = message->nonces[1];
    int error = 0;
    if (!iris_proofs_match(message->proof, proof_for(controls, conn, message)) ||
        memcmp(message->nonces, conn->nonces, sizeof conn->nonces) != 0 ||
        message->is_answer != is_caller || message->listening > IRIS_MOST_INTERFACES ||
        message->count > 2 * IRIS_MOST_INTERFACES)
        error = EACCES;
    else if (iris_firewall_admit(controls->firewall, message->hosts, message->count) != IRIS_OK)
        error = ENOBUFS;
    conn->is_admitted = !error;
    /* A caller tries again after a mere hang-up. */
    if (error && !is_caller)
        send_whole(conn, &(greeting){{{0}}}, sizeof(greeting));
    if (error || (!is_caller && !greet(controls, conn))) {
        fail(controls, conn, error);
        return;
    }
    conn->base.peer_id = message->id;
    conn->base.state = IRIS_CONTROL_OPEN;
    controls->has_changed = true;
}

static void take_hang_up(iris_controls *controls, connection *conn, int error)
{
    if (conn->base.state == IRIS_CONTROL_OPEN) {
        hang_up(controls, conn);
        conn->base.state = IRIS_CONTROL_LINGERING;
        wake_by(controls, conn->due = iris_now() + LINGER_SECONDS);
    } else if (conn->peer) {
        dial(controls, conn, conn->base.state == IRIS_CONTROL_CALLING ? error : 0);
    } else {
        fail(controls, conn, error);
    }
}

static void receive(iris_controls *controls, connection *conn)
{
    const enum iris_control_state state = conn->base.state;
    const size_t wanted = state == IRIS_CONTROL_CALLING ? sizeof(challenge) : sizeof(greeting);
    char nothing;
    const ssize_t bytes =
        state == IRIS_CONTROL_OPEN
            ? recv(conn->fd, &nothing, 1, 0)
            : recv(conn->fd, (char *)&conn->in + conn->received, wanted - conn->received, 0);
    if (bytes < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (bytes <= 0 || state == IRIS_CONTROL_OPEN)
        take_hang_up(controls, conn, bytes < 0 ? errno : ECONNRESET);
    else if ((conn->received += (size_t)bytes) == wanted)
        (state == IRIS_CONTROL_CALLING ? take_challenge : take_greeting)(controls, conn);
}

/* Callers that prove nothing cannot take all descriptors. One that is dropped calls again. */
static bool make_room(iris_controls *controls)
{
    connection *oldest = NULL;
    size_t count = 0;
    for (connection *conn = controls->connections; conn; conn = conn->next)
        if (!conn->peer && conn->base.state == IRIS_CONTROL_PROVING) {
            oldest = conn;
            count++;
        }
    if (!oldest || count < MOST_UNPROVED)
        return true;
    if (iris_now() - oldest->since < SECONDS_TO_PROVE)
        return false;
    fail(controls, oldest, ETIMEDOUT);
    return true;
}

/* Returns whether the listener has no more callers. */
static bool accept_callers(iris_controls *controls, int listener)
{
    for (int turn = 0; turn < MOST_UNPROVED && make_room(controls); turn++) {
        const int fd = iris_socket_accept(listener);
        if (fd < 0)
            return errno == EAGAIN || errno == EINVAL;
        connection *conn = add_connection(controls);
        if (!conn) {
            close(fd);
            return false;
        }
        conn->fd = fd;
        conn->base.state = IRIS_CONTROL_PROVING;
        iris_tcp_keep_alive(fd);
        if (iris_random(&conn->nonces[0], sizeof(iris_proof)) != IRIS_OK ||
            !send_whole(conn, &(challenge){controls->own->id, conn->nonces[0]},
                        sizeof(challenge)) ||
            !watch(controls, fd, conn))
            fail(controls, conn, errno);
    }
    return false;
}

static void meet_deadlines(iris_controls *controls)
{
    const double now = iris_now();
    controls->due = INFINITY;
    timerfd_settime(controls->timer, 0, &(struct itimerspec){{0}}, NULL);
    for (connection *conn = controls->connections, *next; conn; conn = next) {
        next = conn->next;
        if (now >= conn->due && conn->base.state == IRIS_CONTROL_CALLING) {
            dial(controls, conn, 0);
        } else if (now >= conn->due) {
            conn->base.state = IRIS_CONTROL_HUNG_UP;
            conn->due = INFINITY;
            controls->has_changed = true;
        }
        wake_by(controls, conn->due);
        if (!conn->base.is_claimed && conn->base.state >= IRIS_CONTROL_HUNG_UP)
            iris_control_close(controls, &conn->base);
    }
    wake_by(controls, controls->accept_at);
}

bool iris_controls_progress(iris_controls *controls)
{
    struct epoll_event events[64];
    const int count = epoll_wait(controls->poller, events, 64, 0);
    bool may_have_callers = false;
    for (int i = 0; i < count; i++)
        if (events[i].data.ptr)
            receive(controls, events[i].data.ptr);
        else
            may_have_callers = true;
    if (may_have_callers || (count > 0 && controls->accept_at != INFINITY)) {
        controls->accept_at = INFINITY;
        for (size_t i = 0; i < controls->listener_count; i++)
            if (!accept_callers(controls, controls->listeners[i]))
                controls->accept_at = iris_now() + ACCEPT_RETRY;
    }
    if (count > 0)
        meet_deadlines(controls);
    const bool has_changed = controls->has_changed;
    controls->has_changed = false;
    return has_changed;
}

/* A site that has opened UCX's range in its firewall has opened these ports too. */
static iris_status listen_at(iris_controls *controls, iris_control_port *port)
{
    const char *range = getenv("UCX_TCP_PORT_RANGE");
    char *rest = NULL;
    const long first = range ? strtol(range, &rest, 10) : 0;
    const long last = rest && *rest == '-' ? strtol(rest + 1, NULL, 10) : first;
    int fd = -1;
    errno = EADDRINUSE;
    for (long each = first; each <= last && fd < 0 && errno == EADDRINUSE; each++)
        fd = iris_tcp_listen(port->ip, (uint16_t)each);
    if (fd < 0 && errno == EADDRINUSE && first)
        return iris_fail(IRIS_ERR_SYSTEM,
                         "every port in UCX_TCP_PORT_RANGE (%ld to %ld) is taken; each rank and "
                         "agent needs two on each interface",
                         first, last);
    if (fd < 0)
        return iris_fail_errno(errno, "listening for control connections");
    controls->listeners[controls->listener_count++] = fd;
    iris_tcp_bound_to(fd, &port->ip, &port->port);
    return watch(controls, fd, NULL) ? IRIS_OK : iris_fail_errno(errno, "watching a listener");
}

iris_status iris_controls_start(iris_contact *own, iris_firewall *firewall, int poller,
                                iris_controls **out)
{
    iris_identity identity;
    iris_controls *controls = *out = malloc(sizeof *controls);
    if (!controls)
        return iris_fail_no_memory();
    iris_reserve_standard_fds();
    *controls = (iris_controls){own,
                                firewall,
                                .poller = epoll_create1(EPOLL_CLOEXEC),
                                .timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC),
                                .due = INFINITY,
                                .accept_at = INFINITY};
    if (controls->poller < 0 || controls->timer < 0 || !watch(controls, controls->timer, NULL) ||
        epoll_ctl(poller, EPOLL_CTL_ADD, controls->poller, &(struct epoll_event){EPOLLIN}) != 0)
        return iris_fail_errno(errno, "creating a descriptor to wait on");
    IRIS_TRY(iris_identify(&identity));
    own->host = iris_proof_of((iris_proof){{identity.network_namespace}}, identity.boot_id,
                              strlen(identity.boot_id))
                    .words[0];
    IRIS_TRY(iris_random(&own->secret, sizeof own->secret));
    IRIS_TRY(iris_random(&own->id, sizeof own->id));
    for (uint32_t i = 0; i < own->port_count; i++)
        IRIS_TRY(listen_at(controls, &own->ports[i]));
    return iris_own_ips_list(&controls->ips);
}

void iris_controls_end(iris_controls *controls)
{
    if (!controls)
        return;
    for (size_t i = 0; i < controls->listener_count; i++)
        iris_close_watched(controls->poller, controls->listeners[i]);
    while (controls->connections)
        iris_control_close(controls, &controls->connections->base);
    if (controls->timer >= 0)
        close(controls->timer);
    if (controls->poller >= 0)
        close(controls->poller);
    free(controls->ips.each);
    free(controls);
}
