/* What a host without the key gets from an agent's ports. */
#include "site.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <unistd.h>

#define SILENCE 0.15 /* in which a link within one kernel has long answered */
#define MOST_PORTS 4

typedef struct ports {
    size_t count, connected;
    struct sockaddr_storage each[MOST_PORTS];
} ports;

static bool note_listener(int fd, void *user)
{
    ports *found = user;
    struct sockaddr_storage address = {0};
    int listens = 0;
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    for (size_t i = 0; i < found->count; i++)
        listens &= memcmp(&found->each[i], &address, sizeof address) != 0;
    if (listens && address.ss_family != AF_UNIX) {
        CHECK(found->count < MOST_PORTS);
        found->each[found->count++] = address;
    }
    return false;
}

/* Of an agent's ports, only that for control connections speaks first. It gets zeros for a proof.
 */
static void fail_the_challenge(int fd)
{
    static const char zeros[4096];
    char heard[4096];
    if (!is_readable(fd, SILENCE))
        return;
    CHECK(send(fd, zeros, sizeof zeros, MSG_NOSIGNAL) == sizeof zeros);
    do
        CHECK(is_readable(fd, PATIENCE));
    while (recv(fd, heard, sizeof heard, 0) > 0);
}

static void call_each(party *self, void *data)
{
    ports *found = data;
    (void)self;
    found->connected = 0;
    for (size_t i = 0; i < found->count; i++) {
        const int fd = socket(found->each[i].ss_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
        struct pollfd outcome = {fd, POLLOUT, 0};
        CHECK(connect(fd, (struct sockaddr *)&found->each[i], sizeof found->each[i]) == 0 ||
              errno == EINPROGRESS);
        if (poll(&outcome, 1, (int)(SILENCE * 1e3)) == 1 && outcome.revents == POLLOUT) {
            found->connected++;
            fail_the_challenge(fd);
        }
        close(fd);
    }
}

static size_t connections_from(party *caller, ports *found)
{
    ask(caller, call_each, found, sizeof *found);
    return found->connected;
}

/* The caller is another process of the member's host, so it gets in for as long as that is in. */
void only_a_host_that_has_proved_the_key_reaches_ucx(void)
{
    static const char *const networks[][2] = {{IPV4_OF(1), IPV4_OF(2)}, {IPV6_OF(1), IPV6_OF(2)}};
    party *here = vacancy(HERE), *member = process_on(2), *caller = process_on(2);
    for (size_t i = 0; i < COUNT_OF(networks); i++) {
        ports found = {0};
        start_agent(here, "here", with_network(networks[i][0], KEY));
        start_agent(member, "member", with_network(networks[i][1], KEY));
        find_own_fd(note_listener, &found);
        CHECK(found.count == 2);
        for (int attempt = 0; attempt < 2; attempt++)
            CHECK(connections_from(caller, &found) == 1);

        introduce(member, here);
        notify(member, here, "let in");
        expect_notification(here, member, "let in");
        for (const double end = now() + PATIENCE; connections_from(caller, &found) != 2;)
            CHECK(now() < end);

        leave(member);
        expect_event(here, IRIS_PEER_LEFT, member);
        for (const double end = now() + PATIENCE; connections_from(caller, &found) != 1;)
            CHECK(now() < end);
        leave(here);
    }
}

static void call_and_say_nothing(party *self, void *data)
{
    const ports *found = data;
    (void)self;
    for (size_t i = 0; i < 100 * found->count; i++) {
        const struct sockaddr_storage *port = &found->each[i % found->count];
        const int fd = socket(port->ss_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
        CHECK(connect(fd, (const struct sockaddr *)port, sizeof *port) == 0 ||
              errno == EINPROGRESS);
    }
}

void silent_callers_keep_no_peer_out(void)
{
    party *here = start_with(HERE, "here", with_network(INTERFACE, KEY)),
          *member = start_on(2, "member", with_network(INTERFACE, KEY));
    ports found = {0};
    find_own_fd(note_listener, &found);
    const int before = count_holdings().descriptors;
    tell(process_on(2), call_and_say_nothing, &found, sizeof found);
    pause_for(SILENCE);
    CHECK(count_holdings().descriptors <= before + 64);
    introduce(member, here);
    notify(member, here, "let in");
    expect_notification(here, member, "let in");
}
