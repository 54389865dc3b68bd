#include "lib/ucx/worker.h"

#include "lib/sanitizer.h"
#include "lib/ucx/quirks.h"
#include "lib/wait.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

#define CONTROL_POLL_SECONDS 200e-6 /* while the worker is busy */
#define FLUSH_SECONDS 0.25

typedef struct making {
    iris_worker *worker;
    ucp_address_t *address;
    size_t bytes;
} making;

static iris_status make_ucx_worker(void *user, const void **address, size_t *bytes)
{
    making *made = user;
    iris_worker *worker = made->worker;
    const ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    IRIS_TRY(
        iris_check_ucx(iris_ucx.worker_create(worker->context.handle, &params, &worker->handle),
                       "creating a worker"));
    ucp_worker_attr_t facts = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    IRIS_TRY(iris_check_ucx(iris_ucx.worker_query(worker->handle, &facts),
                            "asking for the worker's address"));
    *address = made->address = facts.address;
    *bytes = made->bytes = facts.address_length;
    return iris_check_ucx(iris_ucx.worker_get_efd(worker->handle, &worker->descriptor),
                          "asking for the worker's descriptor");
}

/* Control connections come in where UCX's TCP does or, without that, on the network's interfaces.
 */
static iris_status choose_control_ips(iris_worker *worker, const iris_network *network)
{
    iris_contact *contact = &worker->contact;
    iris_own_ips own;
    for (size_t i = 0; i < worker->firewall.listener_count; i++) {
        iris_control_port *port = &contact->ports[contact->port_count];
        contact->port_count +=
            iris_tcp_bound_to(worker->firewall.listeners[i], &port->ip, &port->port);
    }
    if (contact->port_count)
        return IRIS_OK;
    IRIS_TRY(iris_own_ips_list(&own));
    for (size_t i = 0; i < own.count && contact->port_count < IRIS_MOST_INTERFACES; i++)
        if (!network->interfaces[0] || iris_list_has(network->interfaces, own.each[i].interface))
            contact->ports[contact->port_count++].ip = own.each[i].ip;
    /* IP over InfiniBand may be up without an address. */
    const bool takes_any = !contact->port_count && !network->is_loopback;
    for (size_t i = 0; takes_any && i < own.count && i < IRIS_MOST_INTERFACES; i++)
        contact->ports[contact->port_count++].ip = own.each[i].ip;
    free(own.each);
    return IRIS_OK;
}

static size_t contact_bytes(const iris_contact *contact)
{
    return offsetof(iris_contact, ports) + contact->port_count * sizeof *contact->ports;
}

bool iris_address_is_sound(const void *address, size_t bytes)
{
    iris_contact contact;
    if (bytes < offsetof(iris_contact, ports))
        return false;
    memcpy(&contact, address, offsetof(iris_contact, ports));
    return contact.port_count <= IRIS_MOST_INTERFACES && contact.ucx_address_bytes &&
           contact_bytes(&contact) + contact.ucx_address_bytes == bytes;
}

static iris_status start(iris_worker *worker, const iris_network *network, making *made)
{
    iris_contact *contact = &worker->contact;
    IRIS_TRY(iris_firewall_start(&worker->firewall, make_ucx_worker, made));
    IRIS_TRY(choose_control_ips(worker, network));
    IRIS_TRY(
        iris_controls_start(contact, &worker->firewall, worker->descriptor, &worker->controls));
    worker->proof = iris_message_proof(contact);
    contact->ucx_address_bytes = (uint32_t)made->bytes;
    worker->address_bytes = contact_bytes(contact) + made->bytes;
    if (!(worker->address = malloc(worker->address_bytes)))
        return iris_fail_no_memory();
    memcpy(mempcpy(worker->address, contact, contact_bytes(contact)), made->address, made->bytes);
    return IRIS_OK;
}

iris_status iris_worker_create(const iris_network *network, iris_worker_style style,
                               iris_worker *out)
{
    making made = {out};
    *out = (iris_worker){0};
    iris_status status = iris_ucx_context_create(network, style, &out->context);
    if (status == IRIS_OK)
        status = start(out, network, &made);
    if (made.address)
        iris_ucx.worker_release_address(out->handle, made.address);
    if (status != IRIS_OK)
        iris_worker_destroy(out);
    return status;
}

bool iris_worker_destroy(iris_worker *worker)
{
    const bool is_quiet = !worker->address || iris_quirk_quiesce(worker);
    iris_controls_end(worker->controls);
    free(worker->address);
    if (is_quiet && worker->handle)
        iris_ucx.worker_destroy(worker->handle);
    if (is_quiet && worker->context.pinned)
        iris_ucx.mem_unmap(worker->context.handle, worker->context.pinned);
    if (is_quiet && worker->context.handle)
        iris_ucx.cleanup(worker->context.handle);
    iris_firewall_end(&worker->firewall, is_quiet);
    if (!is_quiet)
        iris_leave_behind(worker->handle);
    *worker = (iris_worker){.descriptor = -1};
    return is_quiet;
}

static ucs_status_t check_proof(void *user, const void *header, size_t header_bytes, void *data,
                                size_t bytes, const ucp_am_recv_param_t *facts)
{
    const iris_worker *worker = user;
    iris_proof proof;
    if (header_bytes >= sizeof proof &&
        iris_proofs_match(*(iris_proof *)memcpy(&proof, header, sizeof proof), worker->proof))
        return worker->handler(worker->user, (const char *)header + sizeof proof,
                               header_bytes - sizeof proof, data, bytes, facts);
    /* A rendezvous that is dropped without an error would look delivered to its sender. */
    return facts->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV ? UCS_ERR_CANCELED : UCS_OK;
}

iris_status iris_worker_listen(iris_worker *worker, ucp_am_recv_callback_t handler, void *user)
{
    const ucp_am_handler_param_t params = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = IRIS_ACTIVE_MESSAGE_ID,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = check_proof,
        .arg = worker,
    };
    worker->handler = handler;
    worker->user = user;
    return iris_check_ucx(iris_ucx.worker_set_am_recv_handler(worker->handle, &params),
                          "setting a message handler");
}

bool iris_worker_progress(iris_worker *worker)
{
    bool moved = iris_worker_drive_ucx(worker);
    const double now = iris_now();
    /* If UCX has nothing after a sleep, it was a control connection that ended it. */
    if (now >= worker->controls_due || (worker->is_waking && !moved)) {
        worker->controls_due = now + CONTROL_POLL_SECONDS;
        if (iris_controls_progress(worker->controls))
            moved = worker->endpoints_have_work = true;
    }
    worker->is_waking = false;
    if (worker->endpoints_have_work)
        moved |= iris_endpoints_progress(worker);
    if (worker->arming != IRIS_UNARMED)
        worker->arming = moved ? IRIS_UNARMED : IRIS_ARMED_AND_IDLE;
    return moved;
}

/* An adapter announces only what completes after it was armed. So a sleep is safe only once
 * progress has found nothing since then. */
bool iris_worker_arm(iris_worker *worker)
{
    const bool is_safe = !worker->context.has_rdma || worker->arming == IRIS_ARMED_AND_IDLE;
    const bool is_armed = iris_ucx.worker_arm(worker->handle) == UCS_OK;
    worker->arming = is_armed && !is_safe ? IRIS_ARMED : IRIS_UNARMED;
    worker->is_waking = true;
    return is_armed && is_safe;
}

void iris_worker_sleep(const iris_worker *worker, double seconds)
{
    const struct timespec span = iris_timespec(seconds);
    ppoll(&(struct pollfd){worker->descriptor, POLLIN, 0}, 1, &span, NULL);
}

void iris_worker_flush(iris_worker *worker)
{
    if (!worker->context.has_rdma)
        return;
    ucs_status_ptr_t flush = iris_ucx.worker_flush_nbx(worker->handle, &(ucp_request_param_t){0});
    if (!UCS_PTR_IS_PTR(flush))
        return;
    for (iris_wait wait = {.wait_policy = {FLUSH_SECONDS, true}, .for_device = true};
         iris_ucx.request_check_status(flush) == UCS_INPROGRESS && iris_wait_more(&wait);)
        iris_worker_progress(worker);
    iris_ucx.request_free(flush);
}
