/* The layer over UCX, on loopback. */
#include "lib/network/interface.h"
#include "lib/network/worker.h"
#include "lib/wait.h"
#include "shell.h"

#include <criterion/redirect.h>
#include <signal.h>
#include <sys/socket.h>

TestSuite(network, .timeout = 60);

#define EXPECT_OK(call) cr_assert_eq(call, IRIS_OK, "%s", iris_error_text())

static ucs_status_t keep_header(void *user, const void *header, size_t header_bytes, void *data,
                                size_t bytes, const ucp_am_recv_param_t *facts)
{
    (void)data, (void)bytes, (void)facts;
    memcpy(user, header, header_bytes);
    return UCS_OK;
}

static void talk_and_hang_up(const char *interface)
{
    iris_worker near, far;
    iris_endpoint endpoint = {0};
    static const uint64_t sent = 0x1234567890;
    uint64_t received = 0;
    EXPECT_OK(iris_worker_create(interface, UCP_FEATURE_AM, (iris_tcp_style){"64K"}, &near));
    EXPECT_OK(iris_worker_create(interface, UCP_FEATURE_AM, (iris_tcp_style){"64K"}, &far));
    EXPECT_OK(iris_worker_listen(&far, 1, keep_header, &received));
    EXPECT_OK(iris_endpoint_open(&near, far.address, &endpoint));
    ucs_status_ptr_t request = iris_ucx.am_send_nbx(endpoint.handle, 1, &sent, sizeof sent, NULL, 0,
                                                    &(ucp_request_param_t){0});
    while (received != sent) {
        iris_worker_progress(&near);
        iris_worker_progress(&far);
    }
    cr_assert_eq(iris_worker_await(&near, request, 10), UCS_OK);

    iris_worker_destroy(&far);
    while (endpoint.failure == UCS_OK)
        if (!iris_worker_progress(&near) && iris_worker_arm(&near))
            iris_worker_sleep(&near, -1, 0.01);
    cr_assert_eq(iris_endpoint_close(&near, &endpoint, 10), IRIS_ERR_PEER, "%s", iris_error_text());
    iris_worker_destroy(&near);
}

Test(network, a_message_arrives_and_a_lost_peer_is_noticed, .init = cr_redirect_stdout)
{
    talk_and_hang_up("lo");
    talk_and_hang_up("127.0.0.1");
    fflush(stdout);
    cr_assert_stdout_eq_str("", "UCX has complained");
}

Test(network, closing_gives_up_on_a_silent_peer)
{
    iris_worker near, silent;
    iris_endpoint endpoint = {0};
    EXPECT_OK(iris_worker_create("lo", UCP_FEATURE_AM, (iris_tcp_style){"64K"}, &near));
    EXPECT_OK(iris_worker_create("lo", UCP_FEATURE_AM, (iris_tcp_style){"64K"}, &silent));
    EXPECT_OK(iris_endpoint_open(&near, silent.address, &endpoint));
    ucs_status_ptr_t request =
        iris_ucx.am_send_nbx(endpoint.handle, 1, NULL, 0, NULL, 0, &(ucp_request_param_t){0});
    cr_assert_eq(iris_endpoint_close(&near, &endpoint, 0.05), IRIS_ERR_TIMEOUT);
    cr_assert_eq(iris_worker_await(&near, request, 10), UCS_ERR_CANCELED);
    iris_worker_destroy(&near);
    iris_worker_destroy(&silent);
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
    iris_interface found;
    EXPECT_OK(iris_interface_find("127.0.0.2", &found));
    cr_assert(strcmp(found.devices, "lo") == 0 && found.is_loopback && found.family == AF_INET);
    EXPECT_OK(iris_interface_find("lo", &found));
    cr_assert(strcmp(found.devices, "lo") == 0 && found.family == AF_UNSPEC);
    EXPECT_OK(iris_interface_find("::", &found));
    cr_assert(!found.devices[0] && found.family == AF_INET6);
    cr_assert_eq(iris_interface_find("192.0.2.77", &found), IRIS_ERR_ARGUMENT);
}
