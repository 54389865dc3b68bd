/* Creating and destroying an agent. */
#include "agent/control/listener.h"
#include "agent/initiator/closing.h"
#include "agent/initiator/peer_table.h"
#include "agent/memory/allocation.h"
#include "agent/memory/registration.h"
#include "agent/progress.h"
#include "agent/target/connection.h"
#include "agent/transport/network.h"
#include "lib/copy/policy.h"
#include "lib/options.h"
#include "lib/thread.h"

#include <errno.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <unistd.h>

#define SPIN_SECONDS 100e-6

static iris_status read_options(const iris_agent_options *options, iris_agent_options *given,
                                iris_settings *settings)
{
    if (options)
        IRIS_TRY(iris_options_copy(options, "IRIS_AGENT_OPTIONS_INIT", given, sizeof *given));
    iris_options shared = IRIS_OPTIONS_INIT;
    shared.timeout = given->timeout;
    shared.backend = given->backend;
    shared.log = given->log;
    shared.gpu = given->gpu;
    return iris_options_resolve(&shared, settings);
}

static iris_status fill_in_id(iris_agent *agent)
{
    iris_agent_id *id = &agent->id;
    id->protocol = IRIS_PROTOCOL;
    id->born_at = (uint64_t)(iris_now() * 1e6);
    snprintf(id->backend, sizeof id->backend, "%s", agent->gpus.loaded->backend->name);
    if (getrandom(id->incarnation, sizeof id->incarnation, 0) != sizeof id->incarnation)
        return iris_fail_errno(errno, "getrandom");
    return iris_identify(&id->identity);
}

static iris_status start_network(iris_agent *agent, const iris_agent_options *options)
{
    const char *network = options->network ? options->network : agent->settings.agent_network;
    if (!network && agent->listener->is_beyond_loopback)
        network = options->listen_address;
    if (!network && agent->settings.transport == IRIS_TRANSPORT_UCX)
        network = "127.0.0.1";
    const iris_status status = network ? iris_network_open(agent, network, iris_target_accept,
                                                           &agent->progress.descriptors[1])
                                       : IRIS_OK;
    if (status != IRIS_OK)
        iris_error_prefix("cannot use the network '%.200s': ", network);
    return status;
}

static iris_status start_trace(iris_agent *agent)
{
    char title[sizeof agent->id.name + 8];
    snprintf(title, sizeof title, "agent %s", agent->id.name);
    return agent->settings.trace ? iris_trace_open(agent->settings.trace, title, &agent->logger,
                                                   NULL, NULL, &agent->trace)
                                 : IRIS_OK;
}

static iris_status start(iris_agent *agent, const iris_agent_options *options)
{
    iris_reserve_standard_fds();
    agent->streaming_from = iris_streaming_from(IRIS_TRANSFER_SHARE);
    iris_settings_warn_unknown(&agent->logger);
    IRIS_TRY(iris_event_queue_start(&agent->events));
    IRIS_TRY(start_trace(agent));
    IRIS_TRY(iris_gpus_start(&agent->gpus, &agent->settings, &agent->logger));
    IRIS_TRY(fill_in_id(agent));
    agent->has_key = options->key || agent->settings.agent_key_file;
    if (agent->has_key)
        IRIS_TRY(iris_key_read(options->key, agent->settings.agent_key_file,
                               agent->settings.timeout, &agent->key));
    IRIS_TRY(iris_memory_start(agent));
    if ((agent->progress.descriptors[0] = agent->poller = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return iris_fail_errno(errno, "creating a descriptor to wait on");
    IRIS_TRY(iris_listener_open(agent, options->listen_address, options->listen_port));
    IRIS_TRY(iris_listener_join_folder(agent, options->folder ? options->folder
                                                              : agent->settings.agent_folder));
    IRIS_TRY(start_network(agent, options));
    return iris_progress_start(&agent->progress, "iris-agent");
}

/* Frees an agent in any state of starting. */
static void release(iris_agent *agent)
{
    iris_progress_stop(&agent->progress);
    iris_agent_disconnect_all(agent);
    free(agent->listener);
    if (agent->network)
        iris_network_end(agent);
    explicit_bzero(&agent->key, sizeof agent->key);
    iris_peers_forget(agent);
    iris_trace_close(agent->trace);
    agent->trace = NULL;
    iris_memory_end(agent);
    iris_event_queue_end(&agent->events);
    if (agent->gpus.loaded)
        iris_gpus_end(&agent->gpus);
    iris_progress_destroy(&agent->progress);
    if (agent->poller >= 0)
        close(agent->poller);
    if (agent->folder >= 0)
        close(agent->folder);
    iris_agent_unref(agent);
}

static iris_agent *new_agent(const char *name, const iris_settings *settings)
{
    iris_agent *agent = calloc(1, sizeof *agent);
    if (!agent)
        return NULL;
    atomic_init(&agent->references, 1);
    snprintf(agent->id.name, sizeof agent->id.name, "%s", name);
    agent->settings = *settings;
    agent->logger = (iris_logger){settings->log, -1};
    agent->poller = agent->folder = -1;
    agent->progress = (iris_progress){iris_agent_step, agent, SPIN_SECONDS, {-1, -1}};
    pthread_mutex_init(&agent->lock, NULL);
    pthread_mutex_init(&agent->peering, NULL);

    /* Otherwise copies that overlap in time would keep a registration waiting for ever. */
    pthread_rwlockattr_t writers_first;
    pthread_rwlockattr_init(&writers_first);
    pthread_rwlockattr_setkind_np(&writers_first, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&agent->tables, &writers_first);
    pthread_rwlockattr_destroy(&writers_first);
    return agent;
}

static iris_status create(const char *name, const iris_agent_options *options, iris_agent **out)
{
    iris_agent_options given = {0};
    iris_settings settings;
    IRIS_TRY(iris_check_name(name));
    IRIS_NEED(out);
    IRIS_TRY(read_options(options, &given, &settings));
    iris_agent *agent = new_agent(name, &settings);
    if (!agent)
        return iris_fail_no_memory();
    const iris_status status = start(agent, &given);
    if (status == IRIS_OK)
        *out = agent;
    else
        release(agent);
    return status;
}

iris_status iris_agent_create(const char *name, const iris_agent_options *options, iris_agent **out)
{
    return iris_agent_report(NULL, __func__, create(name, options, out));
}

static iris_status close_agent(iris_agent *agent)
{
    IRIS_NEED(agent);
    iris_first_error outcome = {0};
    iris_error_keep(&outcome, iris_peers_leave(agent));
    iris_error_keep(&outcome, iris_deregister_within(agent, 0, UINT64_MAX));
    if (outcome.status == IRIS_OK)
        iris_free_blocks(agent);
    else
        iris_agent_linger(agent);
    return iris_error_restore(&outcome);
}

iris_status iris_agent_close(iris_agent *agent)
{
    return iris_agent_report(agent, __func__, iris_advise_repeating(close_agent(agent)));
}

static void *finish_closing(void *agent)
{
    while (close_agent(agent) != IRIS_OK)
        continue;
    release(agent);
    return NULL;
}

iris_status iris_agent_destroy(iris_agent *agent)
{
    if (!agent)
        return IRIS_OK;
    const iris_status status = iris_agent_report(agent, __func__, close_agent(agent));
    if (status == IRIS_OK) {
        release(agent);
        return status;
    }
    const iris_first_error cause = iris_error_save();
    pthread_t thread;
    if (iris_thread_start("iris-closing", NULL, finish_closing, agent, &thread) == IRIS_OK)
        pthread_detach(thread);
    iris_error_restore(&cause);
    iris_error_append("; the handle is gone, but keep the registered memory until that has ended");
    return status;
}

const char *iris_agent_name(const iris_agent *agent)
{
    return agent ? agent->id.name : NULL;
}

const char *iris_agent_backend(const iris_agent *agent)
{
    return agent ? agent->id.backend : NULL;
}

int iris_agent_port(const iris_agent *agent)
{
    return agent ? agent->listener->port : -1;
}

void iris_release_result(void *result)
{
    free(result);
}
