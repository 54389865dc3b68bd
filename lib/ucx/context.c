#include "lib/ucx/context.h"

#include "lib/ucx/quirks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Before it, a put registers its buffer anew unless UCX's cache is on. */
#define LENDING_FROM 18

bool iris_ucx_user_has_set(const char *name)
{
    char variable[64];
    snprintf(variable, sizeof variable, "UCX_%s", name);
    return getenv(variable) != NULL;
}

static iris_status prefer(ucp_config_t *config, const char *name, const char *value)
{
    return iris_ucx_user_has_set(name) ? IRIS_OK : iris_ucx_configure(config, name, value);
}

/* UCX warns of settings for a transport that is not in use. */
static bool may_use_tcp(const iris_network *network)
{
    const char *transports = getenv("UCX_TLS");
    if (!transports)
        return !network->is_rdma_only;
    return strcmp(transports, "all") == 0 ||
           (transports[0] == '^') != (strstr(transports, "tcp") != NULL);
}

static iris_status prefer_for_tcp(ucp_config_t *config, const char *name, const char *value)
{
    char key[32];
    snprintf(key, sizeof key, "TCP_%s", name);
    if (iris_ucx_user_has_set(key) || iris_ucx_user_has_set(name))
        return IRIS_OK;
    /* Releases before 1.17 refuse the transport's prefix, and later ones want it. */
    return iris_ucx_configure(config, iris_ucx_is_before(17) ? name : key, value);
}

static iris_status configure_tcp(ucp_config_t *config, const iris_network *network,
                                 iris_worker_style style, iris_ucx_context *context)
{
    if (network->family == AF_INET6)
        IRIS_TRY(prefer_for_tcp(config, "AF_PRIO", "inet6,inet"));
    /* A blocking connect to a silent host would hold up every other peer for minutes. */
    IRIS_TRY(prefer_for_tcp(config, "CONN_NB", "y"));
    /* Those settings hold for every transport, so they are left alone beside an RDMA adapter. */
    if (!context->has_rdma)
        IRIS_TRY(iris_quirk_configure_tcp(config, style, context));
    if (iris_ucx_user_has_set("TCP_RX_SEG_SIZE") || iris_ucx_user_has_set("TCP_TX_SEG_SIZE"))
        return IRIS_OK;
    IRIS_TRY(prefer_for_tcp(config, "RX_SEG_SIZE", style.segment));
    return prefer_for_tcp(config, "TX_SEG_SIZE", style.segment);
}

/* UCX's cache keeps a key alive after its memory is unmapped, and a put that UCX emulates with
 * messages checks no key at all. */
static iris_status configure_lending(ucp_config_t *config, iris_ucx_context *context)
{
    if (iris_ucx_is_before(LENDING_FROM) || iris_ucx_user_has_set("RCACHE_ENABLE") ||
        iris_ucx_user_has_set("PROTOS") || iris_ucx_user_has_set("PROTO_ENABLE"))
        return IRIS_OK;
    context->lends_keys = true;
    IRIS_TRY(iris_ucx_configure(config, "RCACHE_ENABLE", "n"));
    IRIS_TRY(prefer(config, "MAX_RMA_RAILS", "4"));
    return iris_ucx_configure(config, "PROTOS",
                              "^put/*bcopy,put/*short,put/rndv,get/*bcopy,get/rndv");
}

static iris_status configure(ucp_config_t *config, const iris_network *network,
                             iris_worker_style style, iris_ucx_context *context)
{
    if (network->devices[0])
        IRIS_TRY(iris_ucx_configure(config, "NET_DEVICES", network->devices));
    /* Peers that could share memory do not come this way, and those transports hide a failure. */
    IRIS_TRY(prefer(config, "TLS", network->is_rdma_only ? "^sm,tcp" : "^sm"));
    /* It would take a peer that is stopped for dead. The control connection knows better. */
    if (context->has_rdma)
        IRIS_TRY(prefer(config, "KEEPALIVE_INTERVAL", "inf"));
    if (context->has_rdma && style.lends_keys)
        IRIS_TRY(configure_lending(config, context));
    /* A put over TCP checks no key either. */
    if (context->lends_keys && may_use_tcp(network))
        IRIS_TRY(iris_ucx_configure(config, "TCP_PUT_ENABLE", "n"));
    return may_use_tcp(network) ? configure_tcp(config, network, style, context) : IRIS_OK;
}

static iris_status start(const ucp_config_t *config, bool has_rma, ucp_context_h *out)
{
    const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                                 .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP |
                                             (has_rma ? UCP_FEATURE_RMA : 0)};
    return iris_check_ucx(iris_ucx.init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, config, out),
                          "starting the network");
}

static iris_status read_config(ucp_config_t **out)
{
    IRIS_TRY(iris_quirk_check_headroom(true));
    IRIS_TRY(iris_ucx_load());
    return iris_check_ucx(iris_ucx.config_read(NULL, NULL, out), "reading the UCX_ variables");
}

/* Only its description tells which devices a context has. Each has a line that ends like
 * "resource 4  :  md 2  dev 3  flags -- rc_verbs/rxe0:1". The caller frees it. */
static iris_status describe(ucp_context_h context, char **text)
{
    size_t bytes;
    FILE *stream = open_memstream(text, &bytes);
    if (!stream)
        return iris_fail_no_memory();
    iris_ucx.context_print_info(context, stream);
    fclose(stream);
    return *text ? IRIS_OK : iris_fail_no_memory();
}

/* Only an adapter's name has a port. */
static iris_status find_adapters(iris_ucx_context *context)
{
    char *text, *rest;
    IRIS_TRY(describe(context->handle, &text));
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *domain = strstr(line, " md "), *device = strrchr(line, '/');
        if (strstr(line, " resource ") && domain && device && strchr(device, ':') &&
            !strstr(line, " tcp/"))
            context->adapters |= (uint64_t)1 << strtoul(domain + 4, NULL, 10) % 64;
    }
    free(text);
    return IRIS_OK;
}

/* A key starts with the bits of the memory domains that have the memory. */
static iris_status check_pinned(const iris_ucx_context *context, ucp_mem_h memory, bool on_gpu)
{
    void *key;
    size_t bytes;
    uint64_t domains = 0;
    IRIS_TRY(
        iris_check_ucx(iris_ucx.rkey_pack(context->handle, memory, &key, &bytes), "packing a key"));
    memcpy(&domains, key, bytes < sizeof domains ? bytes : sizeof domains);
    iris_ucx.rkey_buffer_release(key);
    return domains & context->adapters
               ? IRIS_OK
               : iris_fail(IRIS_ERR_UNSUPPORTED, "no RDMA adapter takes the memory; %s",
                           on_gpu ? "GPUDirect needs dma-buf or a module such as nvidia-peermem"
                                  : "check ulimit -l");
}

iris_status iris_ucx_pin(const iris_ucx_context *context, void *address, size_t bytes,
                         ucs_memory_type_t type, ucp_mem_h *out)
{
    const ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                       UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                       UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                         .address = address,
                                         .length = bytes,
                                         .memory_type = type};
    const bool on_gpu = type != UCS_MEMORY_TYPE_HOST;
    ucp_mem_h memory;
    if (!context->adapters)
        return iris_fail(IRIS_ERR_UNSUPPORTED, "no RDMA adapter is in use");
    if (!(context->memory_types >> type & 1))
        return iris_fail(IRIS_ERR_UNSUPPORTED, "this UCX was not built for the GPU");
    if (iris_check_ucx(iris_ucx.mem_map(context->handle, &params, &memory), "pinning memory") !=
        IRIS_OK) {
        iris_error_append("%s", on_gpu ? "" : "; check ulimit -l");
        return IRIS_ERR_UNSUPPORTED;
    }
    const iris_status status = check_pinned(context, memory, on_gpu);
    if (status == IRIS_OK)
        *out = memory;
    else
        iris_ucx.mem_unmap(context->handle, memory);
    return status;
}

iris_status iris_ucx_context_create(const iris_network *network, iris_worker_style style,
                                    iris_ucx_context *out)
{
    ucp_config_t *config;
    *out = (iris_ucx_context){.has_rdma = network->fabric != 0};
    IRIS_TRY(read_config(&config));
    iris_status status = configure(config, network, style, out);
    if (status == IRIS_OK)
        status = start(config, out->lends_keys, &out->handle);
    iris_ucx.config_release(config);
    IRIS_TRY(status);
    ucp_context_attr_t facts = {.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
    IRIS_TRY(iris_check_ucx(iris_ucx.context_query(out->handle, &facts),
                            "asking for the kinds of memory"));
    out->memory_types = facts.memory_types;
    return find_adapters(out);
}

static iris_status keep_those_of(ucp_context_h context, iris_ports *ports)
{
    char *text, wanted[sizeof ports->each->name + 2];
    size_t kept = 0;
    IRIS_TRY(describe(context, &text));
    for (size_t i = 0; i < ports->count; i++) {
        snprintf(wanted, sizeof wanted, "/%s\n", ports->each[i].name);
        if (strstr(text, wanted))
            ports->each[kept++] = ports->each[i];
    }
    ports->count = kept;
    free(text);
    return IRIS_OK;
}

/* A context without a worker opens no port. */
iris_status iris_ports_find(iris_ports *out)
{
    ucp_config_t *config;
    ucp_context_h context;
    iris_ports_list("", out);
    if (!out->count)
        return IRIS_OK;
    IRIS_TRY(read_config(&config));
    iris_status status = iris_ucx_configure(config, "NET_DEVICES", "all");
    if (status == IRIS_OK)
        status = start(config, false, &context);
    iris_ucx.config_release(config);
    IRIS_TRY(status);
    status = keep_those_of(context, out);
    iris_ucx.cleanup(context);
    return status;
}

iris_status iris_ucx_adapters(const char *pci, char *names, size_t room)
{
    iris_ports ports;
    IRIS_TRY(iris_ports_find(&ports));
    iris_network_describe(&(iris_own_ips){0}, &ports, pci, &(iris_host_facts){0});
    *names = 0;
    for (size_t i = 0; i < ports.count; i++)
        snprintf(names + strlen(names), room - strlen(names), "%s%s", i ? "," : "",
                 ports.each[i].name);
    return IRIS_OK;
}
