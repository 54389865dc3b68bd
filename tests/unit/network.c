/* The layer over UCX, on loopback. */
#include "lib/dl.h"
#include "lib/os/filter.h"
#include "lib/os/socket.h"
#include "lib/ucx/quirks.h"
#include "lib/wait.h"
#include "shell.h"

#include <criterion/redirect.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

TestSuite(network, .timeout = 60);

#define HEADER 0x1234567890
#define EXPECT_OK(call) cr_assert_eq(call, IRIS_OK, "%s", iris_error_text())

static ucs_status_t keep_header(void *user, const void *header, size_t header_bytes, void *data,
                                size_t bytes, const ucp_am_recv_param_t *facts)
{
    (void)data, (void)bytes, (void)facts;
    memcpy(user, header, header_bytes);
    return UCS_OK;
}

typedef struct probe {
    iris_send_request outgoing;
    ucs_status_t outcome;
} probe;

static void keep_outcome(iris_send_request *outgoing, ucs_status_t code)
{
    ((probe *)(void *)outgoing)->outcome = code;
}

static void send_probe(iris_endpoint *endpoint, probe *sent)
{
    static const uint64_t header = HEADER;
    *sent = (probe){{keep_outcome, &header, sizeof header, .is_wireup = true}, UCS_INPROGRESS};
    iris_endpoint_send(endpoint, &sent->outgoing);
}

static void create_worker(const char *interface, iris_worker *out)
{
    iris_network network;
    EXPECT_OK(iris_network_find(interface, &network));
    iris_network_add_devices(&network, &(iris_ports){""});
    EXPECT_OK(iris_worker_create(&network, (iris_worker_style){"64K"}, out));
}

static void talk_and_hang_up(const char *interface)
{
    iris_worker near, far;
    iris_endpoint endpoint = {0};
    probe sent;
    uint64_t received = 0;
    create_worker(interface, &near);
    create_worker(interface, &far);
    EXPECT_OK(iris_worker_listen(&far, keep_header, &received));
    EXPECT_OK(iris_endpoint_open(&near, far.address, &endpoint));
    send_probe(&endpoint, &sent);
    while (received != HEADER || sent.outcome == UCS_INPROGRESS) {
        iris_worker_progress(&near);
        iris_worker_progress(&far);
    }
    cr_assert_eq(sent.outcome, UCS_OK);
    cr_assert_str_eq(endpoint.transport, "tcp/lo");

    cr_assert(iris_worker_destroy(&far));
    while (endpoint.failure == UCS_OK)
        if (!iris_worker_progress(&near) && iris_worker_arm(&near))
            iris_worker_sleep(&near, 0.01);
    iris_endpoint_abort(&endpoint);
    cr_assert(iris_worker_destroy(&near));
}

Test(network, a_message_arrives_and_a_lost_peer_is_noticed, .init = cr_redirect_stdout)
{
    talk_and_hang_up("lo");
    talk_and_hang_up("127.0.0.1");
    fflush(stdout);
    cr_assert_stdout_eq_str("", "UCX has complained");
}

/* The caller falls silent after each number of turns, so at every stage of connecting. */
Test(network, a_worker_ends_while_a_silent_peer_is_connecting, .init = cr_redirect_stdout)
{
    for (int turns = 0; turns < 12; turns++) {
        iris_worker caller, called;
        iris_endpoint endpoint = {0};
        probe sent;
        create_worker("lo", &caller);
        create_worker("lo", &called);
        EXPECT_OK(iris_worker_listen(&called, keep_header, &(uint64_t){0}));
        EXPECT_OK(iris_endpoint_open(&caller, called.address, &endpoint));
        send_probe(&endpoint, &sent);
        for (int turn = 0; turn < turns; turn++) {
            iris_sleep(0.002);
            iris_worker_progress(&caller);
            iris_sleep(0.002);
            iris_worker_progress(&called);
        }
        cr_assert(iris_worker_destroy(&called), "after %d turns", turns);
        iris_endpoint_abort(&endpoint);
        cr_assert(iris_worker_destroy(&caller));
        cr_assert_neq(sent.outcome, UCS_INPROGRESS);
    }
}

Test(network, loading_ucx_leaves_the_signals_alone)
{
    static const int signals[] = {SIGHUP, SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    struct sigaction before[5], after;
    for (int i = 0; i < 5; i++)
        sigaction(signals[i], NULL, &before[i]);
    EXPECT_OK(iris_ucx_load());
    for (int i = 0; i < 5; i++) {
        sigaction(signals[i], NULL, &after);
        cr_assert(after.sa_handler == before[i].sa_handler, "signal %d", signals[i]);
    }
}

Test(network, interfaces_are_found_by_name_or_address)
{
    iris_network found;
    EXPECT_OK(iris_network_find("127.0.0.2", &found));
    cr_assert(strcmp(found.interfaces, "lo") == 0 && found.is_loopback && found.family == AF_INET);
    EXPECT_OK(iris_network_find("lo", &found));
    cr_assert(strcmp(found.interfaces, "lo") == 0 && found.family == AF_UNSPEC);
    EXPECT_OK(iris_network_find("::", &found));
    cr_assert(!found.interfaces[0] && found.family == AF_INET6);
    cr_assert_eq(iris_network_find("192.0.2.77", &found), IRIS_ERR_ARGUMENT);
}

static void end_both(iris_endpoint *endpoint, iris_worker *near, iris_worker *far)
{
    cr_assert(iris_worker_destroy(far));
    iris_endpoint_abort(endpoint);
    cr_assert(iris_worker_destroy(near));
}

Test(network, a_caller_with_a_wrong_secret_is_not_admitted, .init = cr_redirect_stdout)
{
    iris_worker near, far;
    iris_endpoint endpoint = {0};
    create_worker("lo", &near);
    create_worker("lo", &far);
    *(char *)far.address ^= 1;
    EXPECT_OK(iris_endpoint_open(&near, far.address, &endpoint));
    while (endpoint.failure == UCS_OK) {
        iris_worker_progress(&near);
        iris_worker_progress(&far);
        cr_assert(!endpoint.ucx && !far.firewall.host_count && !near.firewall.host_count);
    }
    cr_assert_eq(endpoint.failure, UCS_ERR_REJECTED);
    end_both(&endpoint, &near, &far);
}

static ucs_status_t count_message(void *user, const void *header, size_t header_bytes, void *data,
                                  size_t bytes, const ucp_am_recv_param_t *facts)
{
    (void)header, (void)header_bytes, (void)data, (void)bytes, (void)facts;
    ++*(int *)user;
    return UCS_OK;
}

static void send_and_deliver(iris_endpoint *endpoint, iris_worker *near, iris_worker *far)
{
    probe sent;
    send_probe(endpoint, &sent);
    for (int turns = 0; turns < 20; turns += sent.outcome == UCS_OK) {
        iris_worker_progress(near);
        iris_worker_progress(far);
        iris_sleep(1e-3);
    }
}

Test(network, a_message_without_the_proof_is_dropped, .init = cr_redirect_stdout)
{
    iris_worker near, far;
    iris_endpoint endpoint = {0};
    int count = 0;
    create_worker("lo", &near);
    create_worker("lo", &far);
    EXPECT_OK(iris_worker_listen(&far, count_message, &count));
    EXPECT_OK(iris_endpoint_open(&near, far.address, &endpoint));
    for (int round = 0; round < 3; round++) {
        send_and_deliver(&endpoint, &near, &far);
        cr_assert_eq(count, round < 2 ? 1 : 2);
        far.proof.words[1] ^= 1;
    }
    end_both(&endpoint, &near, &far);
}

Test(network, proofs_are_libsodiums_siphash)
{
    int (*theirs)(unsigned char *, const unsigned char *, unsigned long long,
                  const unsigned char *);
    void *library = iris_dl_open((const char *[]){"libsodium.so", NULL}, 0);
    if (!library || !iris_dl_find(library, "crypto_shorthash_siphashx24", &theirs))
        cr_skip_test("needs libsodium");
    unsigned char data[256];
    for (size_t bytes = 0; bytes <= sizeof data; bytes++) {
        iris_proof secret, wanted;
        EXPECT_OK(iris_random(&secret, sizeof secret));
        EXPECT_OK(iris_random(data, sizeof data));
        theirs((unsigned char *)&wanted, data, bytes, (const unsigned char *)&secret);
        cr_assert(iris_proofs_match(iris_proof_of(secret, data, bytes), wanted), "%zu", bytes);
    }
}

static iris_ip loopback(uint32_t number)
{
    const struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK - 1 + number)}};
    return iris_ip_of((const struct sockaddr *)&address);
}

static int call_from(uint32_t number, uint16_t port)
{
    iris_socket_address from, to;
    const int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    cr_assert(bind(fd, &from.any, iris_ip_with_port(loopback(number), 0, &from)) == 0);
    (void)!connect(fd, &to.any, iris_ip_with_port(loopback(1), port, &to));
    return fd;
}

static bool gets_in(uint32_t number, uint16_t port, bool is_expected)
{
    struct pollfd call = {call_from(number, port), POLLOUT, 0};
    const bool is_in = poll(&call, 1, is_expected ? 10000 : 10) == 1;
    close(call.fd);
    return is_in;
}

/* 4096 hosts in a row, and then 300 that are scattered. */
Test(network, a_filter_admits_exactly_its_hosts)
{
    static iris_ip hosts[4096 + 300];
    /* It must take no privilege. */
    cr_assert(geteuid() != 0 || seteuid(1234) == 0 || errno == EINVAL);
    const int listener = iris_tcp_listen(loopback(1), 0);
    uint16_t port;
    cr_assert(iris_tcp_bound_to(listener, &(iris_ip){{0}}, &port));
    const int early = call_from(5, port);
    cr_assert(poll(&(struct pollfd){listener, POLLIN, 0}, 1, 10000) == 1);
    const int accepted = iris_socket_accept(listener);
    cr_assert(send(early, "early", 5, 0) == 5);
    EXPECT_OK(iris_listener_shut_out(listener, &(int){-1}));
    cr_assert(recv(accepted, (char[8]){0}, 8, 0) < 0 && !gets_in(5, port, false));

    for (uint32_t i = 0; i < 4096 + 300; i++)
        hosts[i] = loopback(i < 4096 ? 10 + i : 2 * i);
    EXPECT_OK(iris_listener_admit(listener, hosts, 4096 + 300));
    static const uint32_t inside[] = {10, 300, 4105, 8192, 8790}, outside[] = {9, 4106, 8193, 8792};
    for (size_t i = 0; i < sizeof inside / sizeof *inside; i++)
        cr_assert(gets_in(inside[i], port, true), "%u", inside[i]);
    for (size_t i = 0; i < sizeof outside / sizeof *outside; i++)
        cr_assert(!gets_in(outside[i], port, false), "%u", outside[i]);
}
