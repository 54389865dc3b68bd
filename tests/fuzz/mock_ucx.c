#include "mock_ucx.h"

#include "lib/ucx/worker.h"

#include <stdlib.h>
#include <string.h>

#define MOST_ENDPOINTS 256
#define FIRST_SECOND 1000.0

struct ucp_ep {
    ucp_worker_h worker; /* NULL once it is closed */
    size_t to;
    ucp_err_handler_t on_failure;
};

/* A send, or with an offer a receive, that has yet to complete. */
typedef struct request {
    struct request *next;
    ucp_request_param_t how;
    ucp_ep_h endpoint;
    mock_packet *offer;
    const void *header;
    void *buffer;
    size_t header_bytes, count;
} request;

static struct ucp_worker {
    unsigned char address[1];
    bool is_alive;
    ucp_am_handler_param_t handler;
    mock_packet *arriving;
    ucp_ep_h failing;
    request *requests;
} workers[MOCK_WORKERS];
static struct ucp_ep endpoints[MOST_ENDPOINTS];
static size_t worker_count, endpoint_count;

struct mock_ucx mock_ucx = {FIRST_SECOND};
iris_ucx_calls iris_ucx;

double mock_now(void) __asm__("__wrap_iris_now");
double mock_now(void)
{
    return mock_ucx.now += 1e-6;
}

mock_packet *mock_packet_create(size_t to, const void *header, size_t header_bytes, size_t bytes)
{
    mock_packet *packet = calloc(1, sizeof *packet + bytes);
    CHECK(packet && header_bytes <= sizeof packet->header);
    *packet = (mock_packet){to, false, header_bytes, bytes};
    memcpy(packet->header, header, header_bytes);
    return packet;
}

void mock_ucx_arrive(mock_packet *packet)
{
    free(workers[packet->to].arriving);
    workers[packet->to].arriving = packet;
}

void mock_ucx_break(uint64_t which)
{
    ucp_ep_h endpoint = &endpoints[endpoint_count ? which % endpoint_count : 0];
    if (endpoint->worker)
        endpoint->worker->failing = endpoint;
}

void mock_ucx_reset(void)
{
    for (size_t i = 0; i < MOCK_WORKERS; i++) {
        CHECK(!workers[i].is_alive);
        free(workers[i].arriving);
    }
    while (mock_ucx.sent_count)
        free(mock_ucx.sent[--mock_ucx.sent_count]);
    memset(workers, 0, sizeof workers);
    memset(endpoints, 0, endpoint_count * sizeof *endpoints);
    worker_count = endpoint_count = 0;
    mock_ucx = (struct mock_ucx){FIRST_SECOND};
}

/* The buffers are read only now, so the sanitizer sees one that was freed too early. */
static void transmit(const request *send)
{
    const bool is_list = send->how.op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE;
    const ucp_dt_iov_t whole = {send->buffer, send->count},
                       *parts = is_list ? send->buffer : &whole;
    size_t bytes = 0;
    for (size_t i = 0; i < (is_list ? send->count : 1); i++)
        bytes += parts[i].length;
    mock_packet *packet =
        mock_packet_create(send->endpoint->to, (const char *)send->header + sizeof(iris_proof),
                           send->header_bytes - sizeof(iris_proof), bytes);
    for (size_t at = 0; at < bytes; at += parts++->length)
        memcpy(packet->data + at, parts->buffer, parts->length);
    if (mock_ucx.on_send)
        mock_ucx.on_send(packet);
    if (mock_ucx.sent_count < MOCK_MOST_SENT)
        mock_ucx.sent[mock_ucx.sent_count++] = packet;
    else
        free(packet);
}

static void perform(const request *work)
{
    if (work->endpoint)
        transmit(work);
    else if (work->count)
        memcpy(work->buffer, work->offer->data, work->count);
    free(work->offer);
}

static ucs_status_ptr_t submit(ucp_worker_h worker, request work)
{
    request **end = &worker->requests;
    if (!mock_ucx.stalls) {
        perform(&work);
        return NULL;
    }
    while (*end)
        end = &(*end)->next;
    CHECK(*end = malloc(sizeof work));
    **end = work;
    return *end;
}

static ucs_status_ptr_t send_message(ucp_ep_h endpoint, unsigned id, const void *header,
                                     size_t header_bytes, const void *buffer, size_t count,
                                     const ucp_request_param_t *how)
{
    (void)id;
    CHECK(endpoint->worker);
    if (how->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)
        return mock_ucx.stalls ? UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE) : NULL;
    return submit(endpoint->worker, (request){NULL, *how, endpoint, NULL, header, (void *)buffer,
                                              header_bytes, count});
}

static mock_packet *packet_of(void *data)
{
    return (mock_packet *)(void *)((char *)data - offsetof(mock_packet, data));
}

static ucs_status_ptr_t receive_offer(ucp_worker_h worker, void *offer, void *buffer, size_t count,
                                      const ucp_request_param_t *how)
{
    CHECK(count == packet_of(offer)->bytes);
    return submit(
        worker,
        (request){.how = *how, .offer = packet_of(offer), .buffer = buffer, .count = count});
}

static void release_offer(ucp_worker_h worker, void *offer)
{
    (void)worker;
    free(packet_of(offer));
}

/* The sends of a closed endpoint complete even in a stall. */
static bool complete_one(ucp_worker_h worker)
{
    for (request **place = &worker->requests, *work; (work = *place); place = &work->next) {
        const bool is_cancelled = work->endpoint && !work->endpoint->worker;
        if (mock_ucx.stalls && !is_cancelled)
            continue;
        *place = work->next;
        if (!is_cancelled)
            perform(work);
        if (work->endpoint)
            work->how.cb.send(work, is_cancelled ? UCS_ERR_CANCELED : UCS_OK, work->how.user_data);
        else
            work->how.cb.recv_am(work, UCS_OK, work->count, work->how.user_data);
        return true;
    }
    return false;
}

static void deliver(ucp_worker_h worker, mock_packet *packet)
{
    const ucp_am_recv_param_t facts = {packet->is_rendezvous ? UCP_AM_RECV_ATTR_FLAG_RNDV : 0};
    const iris_worker *owner = worker->handler.arg;
    const ucs_status_t answer = owner->handler(owner->user, packet->header, packet->header_bytes,
                                               packet->data, packet->bytes, &facts);
    CHECK(answer != UCS_INPROGRESS || packet->is_rendezvous);
    if (answer != UCS_INPROGRESS)
        free(packet);
}

static unsigned progress(ucp_worker_h worker)
{
    mock_packet *packet = worker->arriving;
    ucp_ep_h failing = worker->failing;
    worker->arriving = NULL;
    worker->failing = NULL;
    if (failing && failing->worker)
        failing->on_failure.cb(failing->on_failure.arg, failing, UCS_ERR_CONNECTION_RESET);
    if (packet)
        deliver(worker, packet);
    return complete_one(worker) || packet || failing;
}

/* Whoever would sleep finds that time has passed. */
static ucs_status_t arm(ucp_worker_h worker)
{
    (void)worker;
    mock_ucx.now += 0.05;
    return UCS_ERR_BUSY;
}

static ucs_status_t create_worker(ucp_context_h context, const ucp_worker_params_t *wishes,
                                  ucp_worker_h *out)
{
    (void)context, (void)wishes;
    CHECK(worker_count < MOCK_WORKERS);
    *out = &workers[worker_count];
    **out = (struct ucp_worker){{(unsigned char)worker_count++}, true};
    return UCS_OK;
}

static ucs_status_t query_worker(ucp_worker_h worker, ucp_worker_attr_t *facts)
{
    facts->address = (ucp_address_t *)worker->address;
    facts->address_length = sizeof worker->address;
    return UCS_OK;
}

static void destroy_worker(ucp_worker_h worker)
{
    worker->is_alive = false;
    for (request *work; (work = worker->requests); free(work)) {
        worker->requests = work->next;
        free(work->offer);
    }
}

static ucs_status_t set_handler(ucp_worker_h worker, const ucp_am_handler_param_t *handler)
{
    worker->handler = *handler;
    return UCS_OK;
}

static ucs_status_t open_endpoint(ucp_worker_h worker, const ucp_ep_params_t *wishes, ucp_ep_h *out)
{
    const size_t to = *(const unsigned char *)wishes->address;
    if (to >= worker_count || endpoint_count == MOST_ENDPOINTS)
        return UCS_ERR_UNREACHABLE;
    *out = &endpoints[endpoint_count++];
    **out = (struct ucp_ep){worker, to, wishes->err_handler};
    return UCS_OK;
}

static ucs_status_ptr_t close_endpoint(ucp_ep_h endpoint, const ucp_request_param_t *how)
{
    (void)how;
    CHECK(endpoint->worker);
    endpoint->worker = NULL;
    return NULL;
}

static ucs_status_t get_no_descriptor(ucp_worker_h worker, int *descriptor)
{
    (void)worker;
    *descriptor = -1;
    return UCS_OK;
}

/* The oldest, for which the library does the most. */
static void get_version(unsigned *major, unsigned *minor, unsigned *release)
{
    *major = *release = 1;
    *minor = 13;
}

static const char *describe(void)
{
    return "the mock";
}

/* Both UCS_OK and a request that is complete are zero. */
static intptr_t succeed(void)
{
    return 0;
}

#define AS(field, function) iris_ucx.field = (__typeof__(iris_ucx.field))(void (*)(void))(function);
#define SUCCEEDS(field) AS(field, succeed)

iris_status iris_ucx_load(void)
{
    IRIS_UCP_CALLS(SUCCEEDS)
    AS(status_string, describe)
    AS(get_version_string, describe)
    iris_ucx.get_version = get_version;
    iris_ucx.am_send_nbx = send_message;
    iris_ucx.am_recv_data_nbx = receive_offer;
    iris_ucx.am_data_release = release_offer;
    iris_ucx.request_free = free;
    iris_ucx.worker_create = create_worker;
    iris_ucx.worker_query = query_worker;
    iris_ucx.worker_destroy = destroy_worker;
    iris_ucx.worker_progress = progress;
    iris_ucx.worker_arm = arm;
    iris_ucx.worker_get_efd = get_no_descriptor;
    iris_ucx.worker_set_am_recv_handler = set_handler;
    iris_ucx.ep_create = open_endpoint;
    iris_ucx.ep_close_nbx = close_endpoint;
    return IRIS_OK;
}

iris_status iris_fail_ucx(ucs_status_t code, const char *what)
{
    return iris_fail(IRIS_ERR_PEER, "%s failed in the mock with %d", what, code);
}
