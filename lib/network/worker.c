#include "lib/network/worker.h"

#include "lib/network/interface.h"
#include "lib/wait.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define LONGEST_NAP 0.01

static bool user_has_set(const char *name)
{
    char variable[64];
    snprintf(variable, sizeof variable, "UCX_%s", name);
    return getenv(variable) != NULL;
}

/* UCX warns of settings for a transport that is not in use. */
static bool may_use_tcp(void)
{
    const char *transports = getenv("UCX_TLS");
    return !transports || strcmp(transports, "all") == 0 ||
           (transports[0] == '^') != (strstr(transports, "tcp") != NULL);
}

static iris_status prefer_for_tcp(ucp_config_t *config, const char *name, const char *value)
{
    char key[32];
    snprintf(key, sizeof key, "TCP_%s", name);
    if (user_has_set(key) || user_has_set(name) || !may_use_tcp())
        return IRIS_OK;
    /* Releases before 1.17 refuse the transport's prefix, and later ones want it. */
    unsigned major, minor, release;
    iris_ucx.get_version(&major, &minor, &release);
    const char *known_as = major == 1 && minor < 17 ? name : key;
    return iris_check_ucx(iris_ucx.config_modify(config, known_as, value), "setting up TCP");
}

static bool has_rdma(const iris_interface *interface)
{
    return interface->devices[0] ? strchr(interface->devices, ',') != NULL
                                 : access("/dev/infiniband", F_OK) == 0;
}

static iris_status configure(ucp_config_t *config, const iris_interface *interface,
                             iris_tcp_style tcp)
{
    if (interface->devices[0] && (interface->is_loopback || !user_has_set("NET_DEVICES")))
        IRIS_TRY(iris_check_ucx(iris_ucx.config_modify(config, "NET_DEVICES", interface->devices),
                                "choosing the interface"));
    /* Peers that could share memory do not come this way, and those transports hide a failure. */
    if (!user_has_set("TLS"))
        IRIS_TRY(iris_check_ucx(iris_ucx.config_modify(config, "TLS", "^sm"),
                                "choosing the transports"));
    if (interface->family == AF_INET6)
        IRIS_TRY(prefer_for_tcp(config, "AF_PRIO", "inet6,inet"));
    /* A blocking connect to a silent host would hold up every other peer for minutes. */
    IRIS_TRY(prefer_for_tcp(config, "CONN_NB", "y"));
    /* The setting holds for every transport, so it is left alone beside an RDMA adapter. */
    if (tcp.zero_copy_from && !has_rdma(interface) && may_use_tcp() &&
        !user_has_set("ZCOPY_THRESH"))
        IRIS_TRY(iris_check_ucx(iris_ucx.config_modify(config, "ZCOPY_THRESH", tcp.zero_copy_from),
                                "setting up TCP"));
    if (user_has_set("TCP_RX_SEG_SIZE") || user_has_set("TCP_TX_SEG_SIZE"))
        return IRIS_OK;
    IRIS_TRY(prefer_for_tcp(config, "RX_SEG_SIZE", tcp.segment));
    return prefer_for_tcp(config, "TX_SEG_SIZE", tcp.segment);
}

static iris_status create_context(const char *name, uint64_t features, iris_tcp_style tcp,
                                  iris_worker *worker)
{
    iris_interface interface;
    ucp_config_t *config;
    IRIS_TRY(iris_interface_find(name, &interface));
    IRIS_TRY(
        iris_check_ucx(iris_ucx.config_read(NULL, NULL, &config), "reading the UCX_ variables"));
    const ucp_params_t wishes = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = features | UCP_FEATURE_WAKEUP};
    iris_status status = configure(config, &interface, tcp);
    if (status == IRIS_OK)
        status = iris_check_ucx(
            iris_ucx.init_version(UCP_API_MAJOR, UCP_API_MINOR, &wishes, config, &worker->context),
            "starting the network");
    iris_ucx.config_release(config);
    IRIS_TRY(status);
    ucp_context_attr_t facts = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    IRIS_TRY(iris_check_ucx(iris_ucx.context_query(worker->context, &facts),
                            "asking for the kinds of memory"));
    worker->memory_types = facts.memory_types;
    return IRIS_OK;
}

static iris_status create_worker(iris_worker *worker)
{
    const ucp_worker_params_t wishes = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    IRIS_TRY(iris_check_ucx(iris_ucx.worker_create(worker->context, &wishes, &worker->handle),
                            "creating a worker"));
    ucp_worker_attr_t facts = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS |
                                             UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    IRIS_TRY(iris_check_ucx(iris_ucx.worker_query(worker->handle, &facts),
                            "asking for the worker's address"));
    worker->address = facts.address;
    worker->address_bytes = facts.address_length;
    worker->largest_header = facts.max_am_header;
    return iris_check_ucx(iris_ucx.worker_get_efd(worker->handle, &worker->descriptor),
                          "asking for the worker's descriptor");
}

iris_status iris_worker_create(const char *interface, uint64_t features, iris_tcp_style tcp,
                               iris_worker *out)
{
    iris_worker worker = {0};
    IRIS_TRY(iris_ucx_load());
    iris_status status = create_context(interface, features, tcp, &worker);
    if (status == IRIS_OK)
        status = create_worker(&worker);
    if (status == IRIS_OK)
        *out = worker;
    else
        iris_worker_destroy(&worker);
    return status;
}

void iris_worker_destroy(iris_worker *worker)
{
    if (worker->address)
        iris_ucx.worker_release_address(worker->handle, worker->address);
    if (worker->handle)
        iris_ucx.worker_destroy(worker->handle);
    if (worker->context)
        iris_ucx.cleanup(worker->context);
    *worker = (iris_worker){0};
}

iris_status iris_worker_listen(iris_worker *worker, unsigned id, ucp_am_recv_callback_t handler,
                               void *user)
{
    const ucp_am_handler_param_t wishes = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = handler,
        .arg = user,
    };
    return iris_check_ucx(iris_ucx.worker_set_am_recv_handler(worker->handle, &wishes),
                          "setting a message handler");
}

void iris_worker_sleep(const iris_worker *worker, int also, double seconds)
{
    struct pollfd sources[] = {{worker->descriptor, POLLIN, 0}, {also, POLLIN, 0}};
    const time_t whole = (time_t)seconds;
    const struct timespec span = {whole, (long)((seconds - (double)whole) * 1e9)};
    ppoll(sources, 2, seconds < 0 ? NULL : &span, NULL);
}

ucs_status_t iris_worker_await(iris_worker *worker, ucs_status_ptr_t request, double seconds)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);
    const double end = iris_now() + seconds;
    ucs_status_t outcome;
    while ((outcome = iris_ucx.request_check_status(request)) == UCS_INPROGRESS &&
           (seconds == 0 || iris_now() < end))
        if (!iris_worker_progress(worker) &&
            iris_ucx.request_check_status(request) == UCS_INPROGRESS && iris_worker_arm(worker))
            iris_worker_sleep(worker, -1, LONGEST_NAP);
    iris_ucx.request_free(request);
    return outcome == UCS_INPROGRESS ? UCS_ERR_TIMED_OUT : outcome;
}

static void note_failure(void *user, ucp_ep_h handle, ucs_status_t failure)
{
    iris_endpoint *endpoint = user;
    (void)handle;
    endpoint->failure = failure;
    if (endpoint->on_failure)
        endpoint->on_failure(endpoint);
}

iris_status iris_endpoint_open(iris_worker *worker, const void *address, iris_endpoint *endpoint)
{
    /* Without this mode, UCX answers a peer's failure with a hang or an abort. */
    const ucp_ep_params_t wishes = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = address,
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {note_failure, endpoint},
    };
    ucp_ep_h handle;
    endpoint->failure = UCS_OK;
    IRIS_TRY(iris_check_ucx(iris_ucx.ep_create(worker->handle, &wishes, &handle), "connecting"));
    endpoint->handle = handle;
    return IRIS_OK;
}

static ucs_status_ptr_t begin_closing(iris_endpoint *endpoint)
{
    const ucp_request_param_t forced = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                        .flags = UCP_EP_CLOSE_FLAG_FORCE};
    ucp_ep_h handle = endpoint->handle;
    endpoint->handle = NULL;
    return handle ? iris_ucx.ep_close_nbx(handle, &forced) : NULL;
}

void iris_endpoint_abort(iris_endpoint *endpoint)
{
    ucs_status_ptr_t closing = begin_closing(endpoint);
    if (UCS_PTR_IS_PTR(closing))
        iris_ucx.request_free(closing);
}

/* UCX's own flushing close cannot be called off, so a silent peer would hold it for ever. */
iris_status iris_endpoint_close(iris_worker *worker, iris_endpoint *endpoint, double seconds)
{
    ucs_status_t outcome = endpoint->failure;
    if (endpoint->handle && outcome == UCS_OK)
        outcome = iris_worker_await(
            worker, iris_ucx.ep_flush_nbx(endpoint->handle, &(ucp_request_param_t){0}), seconds);
    iris_worker_await(worker, begin_closing(endpoint), seconds);
    if (outcome == UCS_ERR_TIMED_OUT)
        return iris_fail(IRIS_ERR_TIMEOUT, "the peer did not take its last data within %g s",
                         seconds);
    return iris_check_ucx(outcome, "delivering the last data");
}
