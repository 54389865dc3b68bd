#include "lib/ucx/load.h"

#include "lib/dl.h"
#include "lib/sanitizer.h"
#include "lib/system.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define OLDEST_MINOR 13
#define CURE \
    "install UCX 1.13 or later (libucx0 on Debian and Ubuntu), or add it to LD_LIBRARY_PATH"

iris_ucx_calls iris_ucx;

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static bool loaded;

static iris_status find_calls(void *library)
{
#define FIND(symbol, field)                              \
    if (!iris_dl_find(library, symbol, &iris_ucx.field)) \
        return iris_fail(IRIS_ERR_UNSUPPORTED, "this machine's UCX lacks " symbol "; " CURE);
#define FIND_UCP(name) FIND("ucp_" #name, name)
    IRIS_UCP_CALLS(FIND_UCP)
    FIND("ucs_status_string", status_string)

    if (iris_ucx_is_before(OLDEST_MINOR))
        return iris_fail(IRIS_ERR_UNSUPPORTED, "this machine has UCX %s; " CURE,
                         iris_ucx.get_version_string());
    return IRIS_OK;
}

static const void *object_of(const void *function_pointer)
{
    void *address;
    Dl_info place;
    memcpy(&address, function_pointer, sizeof address);
    return dladdr(address, &place) ? place.dli_fbase : NULL;
}

/* Merely loading UCX takes over the fault signals and SIGHUP, which then no longer ends a job. */
static void take_back_signals(void *library, const stack_t *signal_stack)
{
    const bool wants_faults = getenv("UCX_HANDLE_ERRORS") || getenv("UCX_ERROR_SIGNALS");
    void (*disable)(int);
    const bool can_disable = iris_dl_find(library, "ucs_debug_disable_signal", &disable);
    for (int number = 1; can_disable && number < SIGRTMIN; number++) {
        const bool is_fault =
            number == SIGILL || number == SIGSEGV || number == SIGBUS || number == SIGFPE;
        struct sigaction action;
        if (!(is_fault ? wants_faults : getenv("UCX_DEBUG_SIGNO") || getenv("UCX_ERROR_SIGNALS")) &&
            sigaction(number, NULL, &action) == 0 &&
            object_of(&action.sa_handler) == object_of(&disable))
            disable(number);
    }
    if (!wants_faults)
        sigaltstack(signal_stack, NULL);
}

/* That module opens the process to ptrace by anyone, and it serves only peers on the same host. */
static void leave_out_cross_memory_attach(void *library)
{
    ucs_status_t (*set_option)(const char *name, const char *value);
    if (!getenv("UCX_MODULES") && iris_dl_find(library, "ucs_global_opts_set_value", &set_option))
        set_option("MODULES", "^cma");
}

static iris_status open_library(void)
{
    iris_reserve_standard_fds();
    /* A UCX that the program or its MPI has loaded stays as they set it up. */
    const bool in_use = iris_dl_open((const char *[]){"libucs.so.0", NULL}, RTLD_NOLOAD) != NULL;
    /* UCX hooks a call that ending threads make, at a point where the race check crashes. */
    if (!in_use && iris_race_check_is_on())
        setenv("UCX_MEM_EVENTS", "n", 0);
    stack_t signal_stack;
    sigaltstack(NULL, &signal_stack);
    void *library = iris_dl_open(
        (const char *[]){"libucp.so.0", IRIS_BESIDE_PACKAGE("libucx/lib/libucp.so.0"), NULL}, 0);
    if (!library)
        return iris_fail(IRIS_ERR_UNSUPPORTED, "UCX cannot be loaded (%s); " CURE IRIS_OR_THE_EXTRA,
                         dlerror());
    if (!in_use) {
        take_back_signals(library, &signal_stack);
        leave_out_cross_memory_attach(library);
    }
    return find_calls(library);
}

iris_status iris_ucx_load(void)
{
    pthread_mutex_lock(&loading);
    const iris_status status = loaded ? IRIS_OK : open_library();
    loaded = status == IRIS_OK;
    pthread_mutex_unlock(&loading);
    return status;
}

iris_status iris_ucx_version(const char **version)
{
    IRIS_TRY(iris_ucx_load());
    *version = iris_ucx.get_version_string();
    return IRIS_OK;
}

iris_status iris_fail_ucx(ucs_status_t code, const char *what)
{
    iris_error_set("%s failed in UCX: %s", what, iris_ucx.status_string(code));
    switch (code) {
    case UCS_ERR_NO_MEMORY:
        return IRIS_ERR_MEMORY;
    case UCS_ERR_CONNECTION_RESET:
    case UCS_ERR_NOT_CONNECTED:
    case UCS_ERR_ENDPOINT_TIMEOUT:
        return IRIS_ERR_PEER;
    case UCS_ERR_REJECTED:
        iris_error_append("; it does not know the secret in its own address");
        return IRIS_ERR_PEER;
    case UCS_ERR_EXCEEDS_LIMIT:
        iris_error_append("; check ulimit -n, ulimit -v and net.core.optmem_max");
        return IRIS_ERR_SYSTEM;
    case UCS_ERR_UNREACHABLE:
        iris_error_append("; check that UCX_NET_DEVICES and UCX_TLS name a network that both "
                          "hosts are on, and that both use IPv4 or both IPv6");
        return IRIS_ERR_PEER;
    case UCS_ERR_NO_DEVICE:
        iris_error_append("; check UCX_NET_DEVICES and UCX_TLS against ucx_info -d");
        return IRIS_ERR_UNSUPPORTED;
    default:
        return IRIS_ERR_SYSTEM;
    }
}
