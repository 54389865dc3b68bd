#include "lib/ucx/quirks.h"

#include "lib/system.h"
#include "lib/wait.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* The first minor release that is known to do without each work-around. The check for headroom
 * comes before UCX is loaded, so it holds for all. */
#define WIREUP_BEFORE 14
#define TCP_SETTINGS_BEFORE 22
#define KEEPING_BEFORE 22
#define SEVERING_BEFORE 22

#define DESCRIPTORS_TO_START 28
#define DESCRIPTORS_TO_CONNECT 6
#define ADDRESSES_TO_START ((size_t)64 << 20)
#define ADDRESSES_TO_CONNECT ((size_t)8 << 20)
#define SECONDS_BEFORE_SEVERING 0.1
#define MOST_SEVERINGS 200 /* UCX tries a broken connection again 25 times */
#define PAUSE 1e-3

/* UCX aborts on some shortages that it meets itself, and stays crippled by others. */
iris_status iris_quirk_check_headroom(bool to_start)
{
    const int wanted_descriptors = to_start ? DESCRIPTORS_TO_START : DESCRIPTORS_TO_CONNECT;
    const size_t wanted_addresses = to_start ? ADDRESSES_TO_START : ADDRESSES_TO_CONNECT;
    int descriptors[DESCRIPTORS_TO_START], count = 0;
    iris_reserve_standard_fds();
    while (count < wanted_descriptors && (descriptors[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        count++;
    const iris_status status =
        count < wanted_descriptors ? iris_fail_errno(errno, "making room for UCX") : IRIS_OK;
    while (count)
        close(descriptors[--count]);
    IRIS_TRY(status);
    void *room =
        mmap(NULL, wanted_addresses, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return iris_fail(IRIS_ERR_MEMORY,
                         "there is no room for UCX in the address space; raise ulimit -v");
    munmap(room, wanted_addresses);
    return IRIS_OK;
}

iris_status iris_quirk_configure_tcp(ucp_config_t *config, iris_worker_style style,
                                     iris_ucx_context *context)
{
    /* The wire-up needs TCP's short messages, which these settings could turn off. */
    context->needs_wireup =
        iris_ucx_is_before(WIREUP_BEFORE) && !iris_ucx_user_has_set("ZCOPY_THRESH") &&
        !iris_ucx_user_has_set("RNDV_THRESH") && !iris_ucx_user_has_set("PROTO_ENABLE");
    if (!iris_ucx_is_before(TCP_SETTINGS_BEFORE))
        return IRIS_OK;
    /* If the peer goes while an eager zero-copy send is half sent, UCX completes it twice and
     * aborts. It also reads on after such a send was cancelled. */
    if (style.zero_copy_from && !iris_ucx_user_has_set("ZCOPY_THRESH"))
        IRIS_TRY(iris_ucx_configure(config, "ZCOPY_THRESH", style.zero_copy_from));
    /* With this on, UCX opens a socket whenever a transport gets its first endpoint or loses its
     * last, and aborts if no descriptor is left. */
    return iris_ucx_user_has_set("ADAPTIVE_PROGRESS")
               ? IRIS_OK
               : iris_ucx_configure(config, "ADAPTIVE_PROGRESS", "n");
}

/* The first message that does not leave at once makes UCX ask the peer to pair their endpoints. If
 * the peer has none yet, its reply waits for a round trip, and UCX aborts there should the asker
 * die meanwhile. A wire-up message does not ask, because it is short and is held until the
 * connection stands. The answer does ask, of an endpoint that can then reply at once. */
bool iris_quirk_hold_send(iris_endpoint *endpoint, iris_send_request *outgoing)
{
    if (endpoint->ucx && endpoint->is_paired && !endpoint->held)
        return false;
    outgoing->next = NULL;
    *(endpoint->held ? endpoint->held_end : &endpoint->held) = outgoing;
    endpoint->held_end = &outgoing->next;
    return true;
}

static bool sends_at_once(const iris_endpoint *endpoint)
{
    const ucp_request_param_t at_once = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    return iris_ucx.am_send_nbx(endpoint->ucx, IRIS_ACTIVE_MESSAGE_ID, NULL, 0, NULL, 0,
                                &at_once) != UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE);
}

static iris_send_request *unhold(iris_endpoint *endpoint, iris_send_request **place)
{
    iris_send_request *outgoing = *place;
    if (!(*place = outgoing->next))
        endpoint->held_end = place;
    return outgoing;
}

bool iris_endpoint_release_held(iris_endpoint *endpoint)
{
    bool has_sent = false;
    for (iris_send_request **place = &endpoint->held;
         *place && endpoint->ucx && endpoint->failure == UCS_OK;) {
        if (endpoint->is_paired || endpoint->is_answered ||
            ((*place)->is_wireup && sends_at_once(endpoint))) {
            iris_endpoint_post(endpoint, unhold(endpoint, place));
            has_sent = true;
        } else {
            place = &(*place)->next;
        }
    }
    return has_sent;
}

void iris_endpoint_cancel_held(iris_endpoint *endpoint)
{
    while (endpoint->held) {
        iris_send_request *outgoing = unhold(endpoint, &endpoint->held);
        outgoing->on_sent(outgoing, UCS_ERR_CANCELED);
    }
}

/* If one is closed with bytes stuck in its socket, UCX crashes when the link comes back, and the
 * other side may pair each later endpoint with a closed one. Connections that arrive out of order
 * make it abort. */
bool iris_quirk_keeps_endpoints(void)
{
    return iris_ucx_is_before(KEEPING_BEFORE);
}

/* Calls `visit` on each descriptor in an epoll set, which only /proc can list. */
static void visit_members(int set, void (*visit)(int member))
{
    char line[256];
    snprintf(line, sizeof line, "/proc/self/fdinfo/%d", set);
    FILE *facts = fopen(line, "re");
    if (!facts)
        return;
    while (fgets(line, sizeof line, facts))
        if (strncmp(line, "tfd:", 4) == 0)
            visit((int)strtol(line + 4, NULL, 10));
    fclose(facts);
}

/* Only for reading: UCX 1.13 also aborts if sending a request to pair fails. */
static void shut_down(int member)
{
    if (shutdown(member, SHUT_RD) != 0 && errno == ENOTSOCK)
        visit_members(member, shut_down);
}

/* UCX aborts if a worker is destroyed with its answer to a new connection unsent, and if an
 * endpoint is closed with bytes stuck in its socket that later move. It does cope with a connection
 * that breaks. The worker's descriptor is a set of its transports' sets, and those hold the
 * sockets. */
void iris_worker_sever(iris_worker *worker)
{
    if (!iris_ucx_is_before(SEVERING_BEFORE))
        return;
    visit_members(worker->descriptor, shut_down);
    for (int turn = 0; turn < 1000 && iris_worker_progress(worker); turn++)
        continue;
}

/* Waiting for one flush may let in another connection, so only one that needs no wait counts. */
bool iris_quirk_quiesce(iris_worker *worker)
{
    const double severing_from = iris_now() + SECONDS_BEFORE_SEVERING;
    for (int severings = 0; iris_ucx_is_before(SEVERING_BEFORE);) {
        ucs_status_ptr_t flush =
            iris_ucx.worker_flush_nbx(worker->handle, &(ucp_request_param_t){0});
        if (!UCS_PTR_IS_PTR(flush))
            return true;
        do {
            if (iris_now() >= severing_from) {
                iris_worker_sever(worker);
                severings++;
            }
            if (!iris_worker_progress(worker) &&
                iris_ucx.request_check_status(flush) == UCS_INPROGRESS)
                iris_sleep(PAUSE);
        } while (iris_ucx.request_check_status(flush) == UCS_INPROGRESS &&
                 severings < MOST_SEVERINGS);
        iris_ucx.request_free(flush);
        if (severings >= MOST_SEVERINGS)
            return false;
    }
    return true;
}
