#include "lib/ucx/endpoint.h"

#include "lib/ucx/quirks.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_DRAINING 1000 /* calls of progress, for a dead peer's last messages */

typedef struct iris_endpoint_state {
    struct iris_endpoint_state *next, **place;
    iris_endpoint *endpoint;
    iris_worker *worker;
    /* The second is the peer's, if both have called at once. Either may be NULL. */
    iris_control *controls[2];
    uint64_t peer_id;
    iris_proof proof;
    unsigned char ucx_address[];
} iris_endpoint_state;

static void note_failure(void *user, ucp_ep_h handle, ucs_status_t failure)
{
    iris_endpoint *endpoint = user;
    (void)handle;
    endpoint->failure = failure;
    if (endpoint->on_failure)
        endpoint->on_failure(endpoint);
}

/* UCX 1.13 tells of an endpoint's lanes only in its description, where the one for messages reads
 * "lane[0]:  4:rc_verbs/rxe0:1.0 md[4] -> md[4]/ib/sysdev[255] am am_bw#0". */
static void name_transport(iris_endpoint *endpoint)
{
    char *text = NULL, *rest;
    FILE *stream = open_memstream(&text, &(size_t){0});
    if (stream) {
        iris_ucx.ep_print_info(endpoint->ucx, stream);
        fclose(stream);
    }
    for (char *line = text ? strtok_r(text, "\n", &rest) : NULL; line;
         line = strtok_r(NULL, "\n", &rest)) {
        const char *lane = strstr(line, "lane["), *role = strstr(line, " am");
        if (lane && role && strchr(" ", role[3]) &&
            sscanf(lane, "lane[%*[0-9]]: %*[0-9]:%63s", endpoint->transport) == 1 &&
            strrchr(endpoint->transport, '.'))
            *strrchr(endpoint->transport, '.') = 0;
    }
    free(text);
    endpoint->is_rdma = endpoint->handle->worker->context.has_rdma &&
                        strncmp(endpoint->transport, "tcp/", 4) != 0 &&
                        strncmp(endpoint->transport, "self/", 5) != 0;
}

static void connect_ucx(iris_endpoint_state *state)
{
    iris_endpoint *endpoint = state->endpoint;
    /* Without this mode, UCX answers a peer's failure with a hang or an abort. */
    const ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = (const void *)state->ucx_address,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {note_failure, endpoint},
    };
    ucp_ep_h handle;
    const iris_first_error earlier = iris_error_save();
    const ucs_status_t outcome = iris_quirk_check_headroom(false) != IRIS_OK
                                     ? UCS_ERR_EXCEEDS_LIMIT
                                     : iris_ucx.ep_create(state->worker->handle, &params, &handle);
    iris_error_restore(&earlier);
    state->worker->arming = IRIS_UNARMED;
    if (outcome != UCS_OK) {
        note_failure(endpoint, NULL, outcome);
        return;
    }
    endpoint->ucx = handle;
    name_transport(endpoint);
}

iris_status iris_endpoint_open(iris_worker *worker, const void *address, iris_endpoint *endpoint)
{
    iris_contact peer;
    const char *ports = (const char *)address + offsetof(iris_contact, ports);
    IRIS_TRY(iris_quirk_check_headroom(false));
    memcpy(&peer, address, offsetof(iris_contact, ports));
    memcpy(peer.ports, ports, peer.port_count * sizeof *peer.ports);
    iris_endpoint_state *state = malloc(sizeof *state + peer.ucx_address_bytes);
    if (!state)
        return iris_fail_no_memory();
    *state = (iris_endpoint_state){worker->endpoints,  &worker->endpoints,
                                   endpoint,           worker,
                                   .peer_id = peer.id, .proof = iris_message_proof(&peer)};
    memcpy(state->ucx_address, ports + peer.port_count * sizeof *peer.ports,
           peer.ucx_address_bytes);
    if (endpoint->is_answered)
        state->controls[0] = iris_control_claim(worker->controls, peer.id);
    const iris_status status =
        state->controls[0] ? IRIS_OK : iris_control_call(worker->controls, &peer, state->controls);
    if (status != IRIS_OK) {
        free(state);
        return status;
    }
    if (state->next)
        state->next->place = &state->next;
    worker->endpoints = endpoint->handle = state;
    worker->endpoints_have_work = true;
    endpoint->failure = UCS_OK;
    endpoint->is_paired = !worker->context.needs_wireup;
    /* UCX lets no endpoint be made inside a handler. */
    if (state->controls[0]->state == IRIS_CONTROL_OPEN && !worker->is_in_ucx)
        connect_ucx(state);
    return IRIS_OK;
}

static ucs_status_t failure_of(const iris_control *control)
{
    if (control->state == IRIS_CONTROL_HUNG_UP)
        return UCS_ERR_CONNECTION_RESET;
    return control->error == EACCES                                         ? UCS_ERR_REJECTED
           : control->error == ENOBUFS                                      ? UCS_ERR_EXCEEDS_LIMIT
           : control->error == ECONNREFUSED || control->error == ECONNRESET ? UCS_ERR_NOT_CONNECTED
                                                                            : UCS_ERR_UNREACHABLE;
}

/* Over TCP, UCX sees a death itself, and in order with the peer's last messages. */
static bool follow_control(iris_endpoint_state *state, iris_control **control)
{
    iris_endpoint *endpoint = state->endpoint;
    if (!*control || (*control)->state < IRIS_CONTROL_HUNG_UP)
        return false;
    const ucs_status_t failure = failure_of(*control);
    const bool is_own = control == state->controls;
    iris_control_close(state->worker->controls, *control);
    *control = NULL;
    if (endpoint->failure == UCS_OK && (endpoint->ucx ? endpoint->is_rdma : is_own))
        note_failure(endpoint, NULL, failure);
    return true;
}

static bool has_hung_up(const iris_control *control)
{
    return control && control->state == IRIS_CONTROL_HUNG_UP;
}

static void take_last_messages(iris_worker *worker)
{
    const iris_endpoint_state *state = worker->endpoints;
    while (state && !(state->endpoint->is_rdma &&
                      (has_hung_up(state->controls[0]) || has_hung_up(state->controls[1]))))
        state = state->next;
    for (int turn = 0; state && turn < MOST_DRAINING && iris_worker_drive_ucx(worker); turn++)
        continue;
}

bool iris_endpoints_progress(iris_worker *worker)
{
    bool moved = false;
    take_last_messages(worker);
    worker->endpoints_have_work = false;
    for (iris_endpoint_state *state = worker->endpoints; state; state = state->next) {
        iris_endpoint *endpoint = state->endpoint;
        if (!state->controls[1] && !endpoint->is_answered && endpoint->failure == UCS_OK)
            state->controls[1] = iris_control_claim(worker->controls, state->peer_id);
        moved |= follow_control(state, &state->controls[0]);
        moved |= follow_control(state, &state->controls[1]);
        if (!endpoint->ucx && endpoint->failure == UCS_OK && state->controls[0] &&
            state->controls[0]->state == IRIS_CONTROL_OPEN) {
            connect_ucx(state);
            moved = true;
        }
        moved |= iris_endpoint_release_held(endpoint);
        worker->endpoints_have_work |= endpoint->held && endpoint->ucx && !endpoint->failure;
    }
    return moved;
}

static void note_sent(void *request, ucs_status_t outcome, void *user)
{
    iris_send_request *outgoing = user;
    outgoing->on_sent(outgoing, outcome);
    iris_ucx.request_free(request);
}

bool iris_endpoint_post(iris_endpoint *endpoint, iris_send_request *outgoing)
{
    const bool asks_to_pair = !endpoint->is_paired && endpoint->is_answered;
    const ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE |
                        (outgoing->is_gathered ? UCP_OP_ATTR_FIELD_DATATYPE : 0U) |
                        (asks_to_pair ? UCP_OP_ATTR_FLAG_NO_IMM_CMPL : 0U),
        .flags = outgoing->is_rendezvous ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER,
        .cb.send = note_sent,
        .datatype = ucp_dt_make_iov(),
        .user_data = outgoing,
        .memory_type = outgoing->memory_type,
    };
    endpoint->is_paired |= asks_to_pair;
    outgoing->proved.proof = endpoint->handle->proof;
    memcpy(outgoing->proved.header, outgoing->header, outgoing->header_bytes);
    ucs_status_ptr_t request = iris_ucx.am_send_nbx(
        endpoint->ucx, IRIS_ACTIVE_MESSAGE_ID, &outgoing->proved,
        sizeof(iris_proof) + outgoing->header_bytes, outgoing->data, outgoing->count, &params);
    if (!UCS_PTR_IS_PTR(request))
        outgoing->on_sent(outgoing, UCS_PTR_STATUS(request));
    return UCS_PTR_IS_PTR(request);
}

bool iris_endpoint_send(iris_endpoint *endpoint, iris_send_request *outgoing)
{
    if (!iris_quirk_hold_send(endpoint, outgoing))
        return iris_endpoint_post(endpoint, outgoing);
    if (endpoint->handle)
        endpoint->handle->worker->endpoints_have_work = true;
    return true;
}

void iris_endpoint_abort(iris_endpoint *endpoint)
{
    const ucp_request_param_t forced = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                        .flags = UCP_EP_CLOSE_FLAG_FORCE};
    iris_endpoint_state *state = endpoint->handle;
    ucp_ep_h handle = endpoint->ucx;
    endpoint->handle = NULL;
    endpoint->ucx = NULL;
    iris_endpoint_cancel_held(endpoint);
    ucs_status_ptr_t closing = handle ? iris_ucx.ep_close_nbx(handle, &forced) : NULL;
    if (UCS_PTR_IS_PTR(closing))
        iris_ucx.request_free(closing);
    if (!state)
        return;
    iris_control_close(state->worker->controls, state->controls[0]);
    iris_control_close(state->worker->controls, state->controls[1]);
    if ((*state->place = state->next))
        state->next->place = state->place;
    free(state);
}
