/* A UCX context, and the settings in which Iris differs from UCX's defaults. */
#pragma once

#include "lib/ucx/interface.h"
#include "lib/ucx/load.h"

typedef struct iris_worker_style {
    const char *segment;        /* the most that TCP sends at once; peers must agree on it */
    const char *zero_copy_from; /* above the largest eager send; see quirks.c */
    bool lends_keys;            /* the owner would like put and get, where there is RDMA */
} iris_worker_style;

/* All zero is one that holds nothing. */
typedef struct iris_ucx_context {
    ucp_context_h handle;
    uint64_t memory_types; /* the bits of ucs_memory_type_t that this UCX moves itself */
    uint64_t adapters;     /* the bits of the memory domains that are RDMA adapters */
    ucp_mem_h pinned;      /* the owner's, or NULL; it is unpinned with the context */
    bool has_rdma, needs_wireup;
    /* Puts and gets are the adapter's alone, and unmapping memory makes its key worthless. */
    bool lends_keys;
} iris_ucx_context;

/* The ports that are up, and that UCX can drive with the user's UCX_TLS. It loads UCX. */
iris_status iris_ports_find(iris_ports *out);

iris_status iris_ucx_context_create(const iris_network *network, iris_worker_style style,
                                    iris_ucx_context *out);

/* Fails with the reason unless an adapter has taken the memory. That UCX knows a kind of memory
 * does not say so. The memory's GPU has to be current. */
iris_status iris_ucx_pin(const iris_ucx_context *context, void *address, size_t bytes,
                         ucs_memory_type_t type, ucp_mem_h *out);

/* Whether the user has set UCX_<name>. */
bool iris_ucx_user_has_set(const char *name);

static inline iris_status iris_ucx_configure(ucp_config_t *config, const char *name,
                                             const char *value)
{
    return iris_check_ucx(iris_ucx.config_modify(config, name, value), "changing a setting");
}
