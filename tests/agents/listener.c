/* The listener, its proper clients and its broken ones. Every address is on loopback and belongs to
 * the scenario itself. */
#include "buffer.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LOOPBACK "127.0.0.1"

typedef struct endpoint {
    union {
        struct sockaddr any;
        struct sockaddr_in ip;
        struct sockaddr_un local;
    };
    socklen_t length;
} endpoint;

static endpoint on_loopback(int port)
{
    return (endpoint){.ip = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}},
                      .length = sizeof(struct sockaddr_in)};
}

/* A socket that holds a port, and does not listen yet. */
static int hold_port(int *port)
{
    endpoint own = on_loopback(0);
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(fd >= 0 && bind(fd, &own.any, own.length) == 0);
    CHECK(getsockname(fd, &own.any, &own.length) == 0);
    *port = ntohs(own.ip.sin_port);
    return fd;
}

void metadata_is_fetched_sent_and_invalidated_at_a_listener(void)
{
    party *client = start(HERE, "client"), *server = start_with(APART, "server", with_listener());
    buffer *near = new_buffer(client, FROM_MALLOC, 500, NULL),
           *hidden = new_buffer(client, FROM_MALLOC, 500, NULL),
           *far = new_buffer(server, AGENT_HOST, 500, NULL);
    const int port = port_of(server);
    char name[IRIS_NAME_BYTES];
    OK(iris_agent_invalidate_metadata(client->agent, LOOPBACK, port, PATIENCE));
    OK(iris_agent_fetch_metadata(client->agent, LOOPBACK, port, PATIENCE, name));
    CHECK(strcmp(name, "server") == 0 && peer_status(server, client) == IRIS_ERR_NOT_FOUND);
    exchange(near, far);

    const iris_descriptor only = all_of(near);
    OK(iris_agent_send_metadata(client->agent, LOOPBACK, port, &only, 1, PATIENCE));
    exchange(far, near);
    CHECK(try_move(whole_span(IRIS_READ, far, hidden)) == IRIS_ERR_NOT_FOUND);
    expect_event(server, IRIS_PEER_ADDED, client);
    OK(iris_agent_send_metadata(client->agent, LOOPBACK, port, NULL, 0, PATIENCE));
    exchange(far, hidden);
    expect_event(server, IRIS_PEER_ADDED, client);

    OK(iris_agent_invalidate_metadata(client->agent, LOOPBACK, port, PATIENCE));
    CHECK(peer_status(server, client) == IRIS_ERR_NOT_FOUND);
    expect_event(server, IRIS_PEER_REMOVED, client);
    expect_event(client, IRIS_PEER_DETACHED, server);

    buffer *later = new_buffer(server, FROM_MALLOC, 500, NULL);
    OK(iris_agent_fetch_metadata(client->agent, "localhost", port, IRIS_NO_TIMEOUT, NULL));
    exchange(near, later);
    exchange(near, far);
}

void an_old_incarnation_cannot_invalidate_its_successor(void)
{
    party *server = start_with(HERE, "server", with_listener()), *old = start(HERE, "client"),
          *successor = start(HERE, "client");
    OK(iris_agent_send_metadata(old->agent, LOOPBACK, port_of(server), NULL, 0, PATIENCE));
    OK(iris_agent_send_metadata(successor->agent, LOOPBACK, port_of(server), NULL, 0, PATIENCE));
    OK(iris_agent_invalidate_metadata(old->agent, LOOPBACK, port_of(server), PATIENCE));
    notify(server, successor, "still known");
    expect_notification(successor, server, "still known");
}

void a_port_in_use_is_an_error_and_a_freed_one_is_not(void)
{
    iris_agent_options options = with_listener();
    iris_agent *agent = NULL;
    char port[16];
    const int holder = hold_port(&options.listen_port);
    snprintf(port, sizeof port, "%d", options.listen_port);
    CHECK(listen(holder, 1) == 0);
    const holdings before = count_holdings();
    FAILS(create_agent("late", &options, &agent), IRIS_ERR_SYSTEM, port);
    CHECK(!agent && (has_gpu() || count_holdings().descriptors == before.descriptors));
    close(holder);

    party *first = start_with(HERE, "first", with_listener()), *client = start(HERE, "client");
    options.listen_port = port_of(first);
    CHECK(options.listen_port > 0);
    CHECK(create_agent("late", &options, &agent) == IRIS_ERR_SYSTEM);
    OK(iris_agent_fetch_metadata(client->agent, LOOPBACK, options.listen_port, PATIENCE, NULL));
    /* A restarted server gets its port back at once, though a connection to it has just closed. */
    leave(first);
    party *second = start_with(HERE, "second", options);
    CHECK(port_of(second) == options.listen_port);
    OK(iris_agent_fetch_metadata(client->agent, LOOPBACK, options.listen_port, PATIENCE, NULL));
    OK(peer_status(client, second));
}

void a_listener_may_be_on_ipv6(void)
{
    const struct sockaddr_in6 loopback = {AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    const int probe = socket(AF_INET6, SOCK_STREAM, 0);
    if (probe < 0 || bind(probe, (const struct sockaddr *)&loopback, sizeof loopback) != 0)
        skip("it needs IPv6 on loopback");
    close(probe);
    iris_agent_options options = with_listener();
    options.listen_address = "::1";
    party *server = start_with(HERE, "server", options), *client = start(HERE, "client");
    OK(iris_agent_fetch_metadata(client->agent, "::1", port_of(server), PATIENCE, NULL));
    OK(peer_status(client, server));
}

void an_absent_or_silent_listener_is_an_error(void)
{
    iris_agent *agent = start(HERE, "client")->agent;
    int port;
    const int holder = hold_port(&port);
    FAILS(iris_agent_fetch_metadata(agent, LOOPBACK, port, PATIENCE, NULL), IRIS_ERR_PEER,
          LOOPBACK);
    CHECK(iris_agent_send_metadata(agent, LOOPBACK, port, NULL, 0, PATIENCE) == IRIS_ERR_PEER);
    CHECK(iris_agent_invalidate_metadata(agent, LOOPBACK, port, PATIENCE) == IRIS_ERR_PEER);
    CHECK(listen(holder, 8) == 0);
    CHECK(iris_agent_fetch_metadata(agent, LOOPBACK, port, A_MOMENT, NULL) == IRIS_ERR_TIMEOUT);
    CHECK(iris_agent_send_metadata(agent, LOOPBACK, port, NULL, 0, A_MOMENT) == IRIS_ERR_TIMEOUT);
    CHECK(iris_agent_invalidate_metadata(agent, LOOPBACK, port, 0) == IRIS_ERR_TIMEOUT);
    close(holder);
}

typedef struct call {
    int port;
    bool sends;
    iris_status status;
} call;

static void call_listener(party *self, void *data)
{
    call *made = data;
    made->status =
        made->sends ? iris_agent_send_metadata(self->agent, LOOPBACK, made->port, NULL, 0, PATIENCE)
                    : iris_agent_fetch_metadata(self->agent, LOOPBACK, made->port, PATIENCE, NULL);
}

typedef struct message {
    size_t bytes;
    unsigned char data[8192];
} message;

static message garbage_of(size_t bytes)
{
    message garbage = {bytes};
    uint64_t seed = bytes;
    for (size_t i = 0; i < bytes; i++)
        garbage.data[i] = (unsigned char)next_random(&seed);
    return garbage;
}

/* An agent sends a short message in one piece. */
static message hear(int fd)
{
    message heard;
    CHECK(is_readable(fd, PATIENCE));
    const ssize_t bytes = recv(fd, heard.data, sizeof heard.data, 0);
    CHECK(bytes > 1);
    heard.bytes = (size_t)bytes;
    return heard;
}

/* The agent may hang up first, so the send may fail. */
static int say(int fd, const message *what, size_t bytes)
{
    CHECK(send(fd, what->data, bytes, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0 || errno == EPIPE ||
          errno == ECONNRESET);
    return fd;
}

static int connect_to(const endpoint *where)
{
    const int fd = socket(where->any.sa_family, SOCK_STREAM, 0);
    CHECK(fd >= 0 && connect(fd, &where->any, where->length) == 0);
    return fd;
}

static int accept_from(int server)
{
    CHECK(is_readable(server, PATIENCE));
    const int fd = accept(server, NULL, NULL);
    CHECK(fd >= 0);
    return fd;
}

static bool is_agents_socket(int fd, void *found)
{
    endpoint *own = found;
    int listens = 0;
    *own = (endpoint){.length = sizeof own->local};
    return getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) == 0 &&
           listens && getsockname(fd, &own->any, &own->length) == 0 && is_agents_name(&own->local);
}

/* The socket on which this process's only agent accepts its peers. */
static endpoint find_own_socket(void)
{
    endpoint own;
    CHECK(find_own_fd(is_agents_socket, &own) >= 0);
    return own;
}

/* A listener greets its caller, who then makes its request at the agent's Unix socket. This plays
 * both, in the place of an agent that the scenario has just destroyed. */
typedef struct mock_server {
    int port, tcp, local;
    message greeting;
} mock_server;

static mock_server start_mock_server(void)
{
    party *model = start_with(HERE, "model", with_listener());
    const endpoint listener = on_loopback(port_of(model)), own = find_own_socket();
    const int fd = connect_to(&listener);
    mock_server mock = {.greeting = hear(fd), .local = socket(AF_UNIX, SOCK_STREAM, 0)};
    close(fd);
    leave(model);
    mock.tcp = hold_port(&mock.port);
    CHECK(mock.local >= 0 && bind(mock.local, &own.any, own.length) == 0);
    CHECK(listen(mock.tcp, 1) == 0 && listen(mock.local, 1) == 0);
    return mock;
}

/* Gives the client's request, if the greeting was whole. Without an answer, it is not. */
static message mislead(party *client, const mock_server *mock, const message *greeting,
                       size_t greeting_bytes, const message *answer)
{
    message request = {0};
    call made = {mock->port, .sends = true};
    begin(client, call_listener, &made, sizeof made);
    close(say(accept_from(mock->tcp), greeting, greeting_bytes));
    if (answer) {
        const int fd = accept_from(mock->local);
        request = hear(fd);
        close(say(fd, answer, answer->bytes));
    }
    finish(client, &made, sizeof made);
    CHECK(made.status == IRIS_ERR_PEER || made.status == IRIS_ERR_MISMATCH);
    return request;
}

void garbage_from_a_server_is_an_error(void)
{
    party *client = start(APART, "client");
    const mock_server mock = start_mock_server();
    for (size_t bytes = 0; bytes < mock.greeting.bytes; bytes += 1 + bytes / 8) {
        const message garbage = garbage_of(bytes);
        mislead(client, &mock, &garbage, bytes, NULL);
        mislead(client, &mock, &mock.greeting, bytes, NULL);
        mislead(client, &mock, &mock.greeting, mock.greeting.bytes, &garbage);
    }
    mislead(client, &mock, &mock.greeting, mock.greeting.bytes, &mock.greeting);
}

static void send_garbage(const endpoint *where, const message *request, const pair *working)
{
    for (size_t bytes = 1; bytes <= sizeof request->data; bytes += 1 + bytes / 2) {
        message garbage = garbage_of(bytes);
        close(say(connect_to(where), &garbage, bytes));
        /* A proper start, and then the largest numbers. */
        memset(garbage.data, 0xff, bytes);
        memcpy(garbage.data, request->data, 8);
        const int lingering = say(connect_to(where), &garbage, bytes);
        exchange(working->far, working->near);
        close(lingering);
    }
    for (size_t at = 0; at < request->bytes; at++) {
        message damaged = *request;
        damaged.data[at] ^= 0x41;
        close(say(connect_to(where), request, at));
        close(say(connect_to(where), &damaged, damaged.bytes));
    }
}

/* The process apart keeps using the scenario's own agent, which listens. */
static void misbehave(bool by_tcp)
{
    pair p = {.target = start(APART, "client")};
    const mock_server mock = start_mock_server();
    const message request =
        mislead(p.target, &mock, &mock.greeting, mock.greeting.bytes, &(message){0});
    close(mock.local);
    close(mock.tcp);

    p.initiator = start_with(HERE, "server", with_listener());
    p.near = new_buffer(p.initiator, FROM_MALLOC, 2000, NULL);
    p.far = new_buffer(p.target, FROM_MALLOC, 2000, NULL);
    introduce(p.target, p.initiator);
    exchange(p.far, p.near);
    const endpoint where = by_tcp ? on_loopback(port_of(p.initiator)) : find_own_socket();
    const holdings before = count_holdings();
    int silent[200];
    for (size_t i = 0; i < COUNT_OF(silent); i++)
        silent[i] = say(connect_to(&where), &request, i % 2 ? 0 : i % request.bytes);
    send_garbage(&where, &request, &p);

    call made = {port_of(p.initiator)};
    forget(p.target, p.initiator);
    expect_event(p.initiator, IRIS_PEER_DETACHED, p.target);
    ask(p.target, call_listener, &made, sizeof made);
    OK(made.status);
    exchange(p.far, p.near);
    for (size_t i = 0; i < COUNT_OF(silent); i++)
        close(silent[i]);
    CHECK(holdings_return_to(before));
    expect_no_event(p.initiator);
}

void broken_clients_at_the_listener_harm_nobody(void)
{
    misbehave(true);
}

void broken_clients_at_the_agents_socket_harm_nobody(void)
{
    misbehave(false);
}
