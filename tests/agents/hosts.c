/* Agents on two hosts, while all goes well. */
#include "site.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BLOCKS 2000
#define BLOCK_ROOM 256

static void move_shuffled(iris_direction direction, buffer *near, buffer *far)
{
    static iris_descriptor local[BLOCKS], remote[BLOCKS];
    size_t order[BLOCKS] = {0};
    uint64_t seed = direction;
    iris_transfer *transfer;
    refill(near);
    for (size_t i = 0; i < BLOCKS; i++) {
        const size_t other = next_random(&seed) % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    for (size_t i = 0; i < BLOCKS; i++) {
        const size_t bytes = 1 + next_random(&seed) % (BLOCK_ROOM - 8);
        const span block = {direction, near, i * BLOCK_ROOM + i % 7, far, order[i] * BLOCK_ROOM,
                            bytes};
        local[i] = part(near, block.local_offset, bytes);
        remote[i] = part(far, block.remote_offset, bytes);
        expect_moved(block);
    }
    OK(iris_transfer_create(near->owner->agent, far->owner->name, direction, local, BLOCKS, remote,
                            BLOCKS, &transfer));
    post(transfer, "shuffled");
    expect_notification(far->owner, near->owner, "shuffled");
    verify(far);
    OK(iris_transfer_wait(transfer, PATIENCE));
    verify(near);
    CHECK(info_of(transfer).paths == IRIS_PATH_NETWORK);
    CHECK(strcmp(info_of(transfer).transport, "tcp/" INTERFACE) == 0);
    OK(iris_transfer_destroy(transfer));
}

/* Ends with both agents gone. */
static void work_together(party *here, party *there)
{
    buffer *near = new_buffer(here, FROM_MALLOC, (size_t)BLOCKS * BLOCK_ROOM, NULL),
           *far = new_buffer(there, AGENT_HOST, near->bytes, NULL);
    introduce(here, there);
    exchange(near, far);
    move_shuffled(IRIS_WRITE, near, far);
    move_shuffled(IRIS_READ, near, far);
    introduce(there, here);
    exchange(far, near);
    notify(there, here, "from afar");
    expect_notification(here, there, "from afar");
    leave(there);
    expect_event(here, IRIS_PEER_LEFT, there);
    leave(here);
}

void hosts_are_reached_by_interface_address_or_name(void)
{
    static const char *const networks[][2] = {{INTERFACE, INTERFACE},
                                              {IPV4_OF(1), IPV4_OF(2)},
                                              {IPV6_OF(1), IPV6_OF(2)},
                                              {"host1", "host2"}};
    party *here = vacancy(HERE), *there = process_on(2);
    for (size_t i = 0; i < COUNT_OF(networks); i++) {
        start_agent(here, "here", with_network(networks[i][0], KEY));
        start_agent(there, "there", with_network(networks[i][1], KEY));
        work_together(here, there);
    }
    iris_agent *agent = NULL;
    const iris_agent_options foreign = with_network("host2", KEY);
    FAILS(create_agent("lost", &foreign, &agent), IRIS_ERR_ARGUMENT, "host2");
}

void the_environment_names_the_network_and_the_key_unless_options_do(void)
{
    party *there = process_on(2);
    start_agent(there, "there", with_network(INTERFACE, KEY));
    CHECK(setenv("IRIS_AGENT_NETWORK", "host1", 1) == 0);
    use_key_file(KEY "\n");
    work_together(start(HERE, "by environment"), there);

    start_agent(there, "there", with_network(INTERFACE, KEY));
    CHECK(setenv("IRIS_AGENT_NETWORK", "lo", 1) == 0);
    use_key_file(OTHER_KEY);
    work_together(start_with(HERE, "by options", with_network(INTERFACE, KEY)), there);
}

static void call_at(party *client, party *server, const char *address)
{
    buffer *near = new_buffer(client, FROM_MALLOC, 500, NULL),
           *far = new_buffer(server, AGENT_HOST, 500, NULL);
    const int port = port_of(server);
    char name[IRIS_NAME_BYTES];
    OK(iris_agent_fetch_metadata(client->agent, address, port, PATIENCE, name));
    CHECK(strcmp(name, server->name) == 0 && peer_status(server, client) == IRIS_ERR_NOT_FOUND);
    exchange(near, far);
    OK(iris_agent_send_metadata(client->agent, address, port, NULL, 0, PATIENCE));
    expect_event(server, IRIS_PEER_ADDED, client);
    exchange(far, near);
    OK(iris_agent_invalidate_metadata(client->agent, address, port, PATIENCE));
    expect_event(server, IRIS_PEER_REMOVED, client);
    expect_event(client, IRIS_PEER_DETACHED, server);
    CHECK(peer_status(server, client) == IRIS_ERR_NOT_FOUND);
    exchange(near, far);
}

/* The server names no network, so its listener's address serves. */
void a_listener_with_a_key_serves_other_hosts(void)
{
    static const struct {
        const char *listens_on, *called_at, *callers_network;
    } cases[] = {
        {IPV4_OF(2), IPV4_OF(2), IPV4_OF(1)}, {IPV6_OF(2), IPV6_OF(2), IPV6_OF(1)},
        {"host2", "host2", INTERFACE},        {"0.0.0.0", "host2", INTERFACE},
        {"::", IPV6_OF(2), IPV6_OF(1)},
    };
    party *client = vacancy(HERE), *server = process_on(2);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        iris_agent_options options = with_network(NULL, KEY);
        options.listen_address = cases[i].listens_on;
        fprintf(stderr, "a listener on %s, called from %s\n", options.listen_address,
                cases[i].callers_network);
        start_agent(server, "server", options);
        start_agent(client, "client", with_network(cases[i].callers_network, KEY));
        call_at(client, server, cases[i].called_at);
        leave(client);
        leave(server);
    }
}

/* UCX takes one address of each interface. */
void hosts_on_different_versions_of_ip_are_told_so(void)
{
    party *here = start_with(HERE, "here", with_network(IPV4_OF(1), KEY)),
          *there = start_on(2, "there", with_network(IPV6_OF(2), KEY));
    introduce(here, there);
    FAILS(iris_agent_notify(here->agent, "there", "", 0, PATIENCE), IRIS_ERR_PEER,
          "cannot be reached");
    CHECK(log_says("IPv6"));
}

/* Each exchange checks its path. */
void peers_on_the_same_host_stay_off_the_network(void)
{
    const iris_agent_options options = with_network(INTERFACE, KEY);
    party *hub = start_with(HERE, "hub", options),
          *peers[] = {start_on(2, "remote", options), start_on(1, "networked", options),
                      start(APART, "plain"), NULL};
    buffer *own = new_buffer(hub, AGENT_HOST, 5000, NULL);
    for (size_t i = 0; peers[i]; i++) {
        buffer *shared = new_buffer(peers[i], AGENT_HOST, 5000, NULL),
               *unshared = new_buffer(peers[i], FROM_MALLOC, 5000, NULL);
        introduce(hub, peers[i]);
        introduce(peers[i], hub);
        exchange(own, shared);
        exchange(own, unshared);
        exchange(unshared, own);
    }
}

static bool is_internet_socket(int fd, void *user)
{
    int domain = AF_UNIX;
    (void)user;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
    return domain == AF_INET || domain == AF_INET6;
}

static bool has_loaded(const char *library)
{
    char line[1024];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    while (!found && fgets(line, sizeof line, maps))
        found = strstr(line, library) != NULL;
    fclose(maps);
    return found;
}

static iris_status try_adding(party *learner, party *subject)
{
    const blob metadata = metadata_of(subject);
    const iris_status status =
        iris_agent_add_peer(learner->agent, metadata.data, metadata.bytes, NULL);
    free(metadata.data);
    return status;
}

void the_network_is_off_until_it_is_named(void)
{
    const pair local = new_pair(FROM_MALLOC, FROM_MALLOC, 500);
    party *remote = start_on(2, "remote", with_network(INTERFACE, KEY));
    exchange(local.near, local.far);
    FAILS(try_adding(local.initiator, remote), IRIS_ERR_UNSUPPORTED, "another host");
    SAYS("network of this agent is off");
    SAYS("IRIS_AGENT_NETWORK");
    CHECK(!has_loaded("libsodium"));
    start_with(HERE, "only a key", with_network(NULL, KEY));
    CHECK(find_own_fd(is_internet_socket, NULL) < 0 && !has_loaded("libucp"));

    party *networked = start_with(HERE, "networked", with_network(INTERFACE, KEY));
    CHECK(find_own_fd(is_internet_socket, NULL) >= 0 && has_loaded("libucp"));
    leave(remote);
    come_back(remote);
    FAILS(try_adding(networked, remote), IRIS_ERR_UNSUPPORTED, "network of that agent is off");
}

void nothing_goes_beyond_loopback_without_a_key(void)
{
    static const char *const names[] = {IPV4_OF(1), IPV6_OF(1), "host1", "0.0.0.0", "::"};
    iris_agent *agent = NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        iris_agent_options options = with_network(names[i], NULL);
        FAILS(create_agent("keyless", &options, &agent), IRIS_ERR_ARGUMENT, "need a shared key");
        options.network = "lo";
        options.listen_address = names[i];
        FAILS(create_agent("keyless", &options, &agent), IRIS_ERR_ARGUMENT, "need a shared key");
    }
    CHECK(setenv("IRIS_AGENT_NETWORK", INTERFACE, 1) == 0);
    FAILS(create_agent("keyless", NULL, &agent), IRIS_ERR_ARGUMENT, "IRIS_AGENT_KEY_FILE");
    CHECK(!agent && find_own_fd(is_internet_socket, NULL) < 0);
}

void a_host_with_a_wrong_key_or_none_is_refused(void)
{
    iris_agent_options options = with_network(NULL, KEY);
    options.listen_address = "host2";
    party *server = start_on(2, "server", options),
          *member = start_with(HERE, "member", with_network(INTERFACE, KEY)),
          *strangers[] = {start_with(HERE, "wrong", with_network(INTERFACE, OTHER_KEY)),
                          start_with(HERE, "keyless", with_network("lo", NULL)), NULL};
    buffer *near = new_buffer(member, FROM_MALLOC, 500, NULL),
           *far = new_buffer(server, FROM_MALLOC, 500, NULL);
    const int port = port_of(server);
    introduce(member, server);
    for (size_t i = 0; strangers[i]; i++) {
        iris_agent *agent = strangers[i]->agent;
        FAILS(try_adding(strangers[i], server), IRIS_ERR_MISMATCH, "same key");
        FAILS(iris_agent_fetch_metadata(agent, "host2", port, PATIENCE, NULL), IRIS_ERR_MISMATCH,
              " key");
        FAILS(iris_agent_send_metadata(agent, "host2", port, NULL, 0, PATIENCE), IRIS_ERR_MISMATCH,
              " key");
        FAILS(iris_agent_invalidate_metadata(agent, "host2", port, PATIENCE), IRIS_ERR_MISMATCH,
              " key");
        CHECK(peer_status(strangers[i], server) == IRIS_ERR_NOT_FOUND);
        CHECK(peer_status(server, strangers[i]) == IRIS_ERR_NOT_FOUND);
        exchange(near, far);
    }
    expect_no_event(server);
}

static void become_another_user(party *self, void *data)
{
    (void)self;
    *(bool *)data = setuid(1234) == 0;
}

void another_user_of_this_host_is_reached_through_the_network(void)
{
    const iris_agent_options options = with_network("127.0.0.1", KEY);
    party *here = start_with(HERE, "here", options), *other = vacancy(APART);
    bool has_changed = false;
    /* That user may not be able to read the libraries, so they are loaded first. */
    start_agent(other, "other", options);
    leave(other);
    ask(other, become_another_user, &has_changed, sizeof has_changed);
    if (!has_changed)
        skip("it needs the right to change users");
    start_agent(other, "other", options);
    other->is_abroad = true;
    party *keyless = start(HERE, "without a network");
    FAILS(try_adding(keyless, other), IRIS_ERR_UNSUPPORTED, "user 1234");
    buffer *near = new_buffer(here, FROM_MALLOC, 500, NULL),
           *far = new_buffer(other, AGENT_HOST, 500, NULL);
    introduce(here, other);
    introduce(other, here);
    exchange(near, far);
    exchange(far, near);
}
