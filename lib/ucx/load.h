/* UCX's calls. The library is opened at first need, so a run on one host never starts it. */
#pragma once

#include "lib/ucx/version.h"

#include <ucp/api/ucp.h>

/* CALL(name) makes ucp_name() available as iris_ucx.name(). UCX 1.13 must have it. */
#define IRIS_UCP_CALLS(CALL)     \
    CALL(am_data_release)        \
    CALL(am_recv_data_nbx)       \
    CALL(am_send_nbx)            \
    CALL(cleanup)                \
    CALL(config_modify)          \
    CALL(config_read)            \
    CALL(config_release)         \
    CALL(context_print_info)     \
    CALL(context_query)          \
    CALL(ep_close_nbx)           \
    CALL(ep_create)              \
    CALL(ep_flush_nbx)           \
    CALL(ep_print_info)          \
    CALL(ep_rkey_unpack)         \
    CALL(get_nbx)                \
    CALL(get_version)            \
    CALL(get_version_string)     \
    CALL(init_version)           \
    CALL(mem_map)                \
    CALL(mem_unmap)              \
    CALL(put_nbx)                \
    CALL(request_check_status)   \
    CALL(request_free)           \
    CALL(rkey_buffer_release)    \
    CALL(rkey_destroy)           \
    CALL(rkey_pack)              \
    CALL(worker_arm)             \
    CALL(worker_create)          \
    CALL(worker_destroy)         \
    CALL(worker_flush_nbx)       \
    CALL(worker_get_efd)         \
    CALL(worker_progress)        \
    CALL(worker_query)           \
    CALL(worker_release_address) \
    CALL(worker_set_am_recv_handler)

#define IRIS_UCP_FIELD(name) __typeof__(ucp_##name) *name;

typedef struct iris_ucx_calls {
    IRIS_UCP_CALLS(IRIS_UCP_FIELD)
    __typeof__(ucs_status_string) *status_string;
} iris_ucx_calls;

/* Valid once iris_ucx_load() has succeeded, and for the rest of the process. */
extern iris_ucx_calls iris_ucx;

/* Thread-safe. Fails with what to install. */
iris_status iris_ucx_load(void);

/* Whether the release is older than 1.`minor`. */
static inline bool iris_ucx_is_before(unsigned minor)
{
    unsigned release[3];
    iris_ucx.get_version(&release[0], &release[1], &release[2]);
    return release[0] == 1 && release[1] < minor;
}

/* Fails with `what` and UCX's reason. */
iris_status iris_fail_ucx(ucs_status_t code, const char *what);

static inline iris_status iris_check_ucx(ucs_status_t code, const char *what)
{
    return code == UCS_OK ? IRIS_OK : iris_fail_ucx(code, what);
}
