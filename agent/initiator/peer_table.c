#include "agent/initiator/peer_table.h"

#include "agent/initiator/closing.h"
#include "agent/initiator/engine.h"
#include "agent/initiator/reconnect.h"
#include "agent/transport/folder.h"
#include "agent/transport/network.h"
#include "agent/transport/shm.h"
#include "lib/thread.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The tree's items are the names inside the peers. */
static int compare_names(const void *left, const void *right)
{
    return strcmp(left, right);
}

static iris_peer *peer_with_name(const char *name)
{
    return (iris_peer *)(void *)(name - offsetof(iris_peer, id.name));
}

static iris_peer *look_up(iris_agent *agent, const char *name)
{
    pthread_mutex_lock(&agent->lock);
    const char *const *found = tfind(name, &agent->peers_by_name, compare_names);
    iris_peer *peer = found ? iris_peer_ref(peer_with_name(*found)) : NULL;
    pthread_mutex_unlock(&agent->lock);
    return peer;
}

/* Holds `peering`, and a reference of the caller's. */
static void unlist(iris_peer *peer, enum iris_close_reason reason)
{
    iris_agent *agent = peer->agent;
    pthread_mutex_lock(&agent->lock);
    tdelete(peer->id.name, &agent->peers_by_name, compare_names);
    pthread_mutex_unlock(&agent->lock);
    iris_peer_disconnect(peer, reason);
    atomic_fetch_sub(&peer->references, 1);
}

static iris_status open_channel(iris_peer *peer, const iris_metadata *metadata)
{
    iris_agent *agent = peer->agent;
    const iris_agent_id *id = &metadata->id;
    IRIS_TRY(iris_check_protocol(id));
    const bool shares_machine = iris_same_machine(&agent->id.identity, &id->identity);
    const bool looks_in_folder = shares_machine && agent->folder >= 0;
    const bool shares_host = iris_same_host(&agent->id.identity, &id->identity) ||
                             (looks_in_folder && iris_folder_has(agent->folder, id));
    if (shares_host && (agent->settings.transport != IRIS_TRANSPORT_UCX ||
                        iris_same_incarnation(&agent->id, id))) {
        const iris_status status =
            iris_shm_connect(agent->poller, agent->folder, &agent->id, id, &peer->channel);
        /* Another user shares no memory, but may share the network and the key. */
        if (status != IRIS_ERR_UNSUPPORTED || !agent->has_key || !agent->network ||
            !metadata->network_address)
            return status;
    }
    const iris_status status = iris_network_connect(agent, metadata, &peer->channel);
    if (status != IRIS_OK && !shares_host)
        iris_error_prefix("it is on another host (%s), or in another network namespace: ",
                          id->identity.host_name);
    if (status != IRIS_OK && !shares_host && shares_machine)
        iris_error_append("; containers of one user on one machine can instead share a folder, "
                          "named in IRIS_AGENT_FOLDER");
    if (status == IRIS_OK && !shares_host && looks_in_folder)
        iris_agent_log(agent, IRIS_LOG_WARN,
                       "'%s' is on this machine, but has no socket of this user's in the shared "
                       "folder, so its transfers take the network",
                       id->name);
    return status;
}

/* Connects to a new peer and lists it, in place of `old` unless that is NULL. Holds `peering`. */
static iris_status connect_peer(iris_agent *agent, iris_metadata *metadata, iris_peer *old)
{
    iris_peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return iris_fail_no_memory();
    atomic_init(&peer->references, 1);
    peer->agent = iris_agent_ref(agent);
    peer->id = metadata->id;
    peer->regions =
        iris_same_incarnation(&agent->id, &peer->id) ? &agent->memory.regions : &peer->known;
    peer->engine.gpus = &agent->gpus;
    peer->oldest_ticket = peer->next_to_issue = peer->next_ticket = 1;
    pthread_mutex_init(&peer->lock, NULL);
    iris_condition_init(&peer->changed);
    iris_imports_start(peer);
    iris_status status = iris_metadata_merge(metadata, &peer->known);
    if (status == IRIS_OK)
        status = open_channel(peer, metadata);
    if (status != IRIS_OK) {
        iris_driver_thread_end(&peer->imports.driver_thread);
        iris_peer_unref(peer);
        return status;
    }

    peer->ops = peer->channel->ops;
    peer->channel->on_message = iris_peer_on_message;
    peer->channel->owner = peer;
    if (old)
        unlist(old, IRIS_CLOSED_REPLACED);
    pthread_mutex_lock(&agent->lock);
    const bool listed = tsearch(peer->id.name, &agent->peers_by_name, compare_names) != NULL;
    if (listed)
        iris_peer_ref(peer);
    else
        iris_peer_end(peer, IRIS_CLOSED_REMOVED);
    peer->next = agent->peers;
    agent->peers = peer;
    pthread_mutex_unlock(&agent->lock);
    iris_agent_wake(agent, 0);
    return listed ? IRIS_OK : iris_fail_no_memory();
}

/* Finds a death that the progress thread has yet to hear of, or has a broken connection made again.
 * Holds the peer's lock. */
static void refresh_state(iris_peer *peer)
{
    if (peer->ops->reconnect)
        iris_reconnect_if_needed(peer);
    else if (!iris_peer_has_ended(peer))
        iris_peer_end(peer, peer->ops->close_reason(peer->channel, true));
    if (peer->state == IRIS_STATE_CLOSING && peer->channel)
        iris_agent_wake(peer->agent, 0);
}

static bool is_there(iris_peer *peer)
{
    iris_peer_lock(peer);
    refresh_state(peer);
    pthread_mutex_unlock(&peer->lock);
    return peer->state < IRIS_STATE_CLOSING;
}

/* No one can be asked whether an agent on another host is gone, but a later one of its name shows
 * it. */
static bool is_outdated(const iris_agent_id *id, const iris_peer *known)
{
    return known && known->ops->reconnect && !iris_peer_has_ended(known) &&
           iris_same_host(&id->identity, &known->id.identity) && id->born_at < known->id.born_at;
}

static iris_status add_or_refresh(iris_agent *agent, iris_metadata *metadata)
{
    if (agent->closing)
        return iris_fail(IRIS_ERR_PEER, "agent '%s' is leaving", agent->id.name);
    iris_peer *old = look_up(agent, metadata->id.name);
    iris_status status;
    if (old && iris_same_incarnation(&old->id, &metadata->id) && is_there(old)) {
        pthread_rwlock_wrlock(&agent->tables);
        status = iris_metadata_merge(metadata, &old->known);
        pthread_rwlock_unlock(&agent->tables);
    } else if (is_outdated(&metadata->id, old)) {
        status = iris_fail(IRIS_ERR_PEER, "the metadata is of an earlier incarnation");
    } else {
        const bool may_live =
            old && !iris_peer_has_ended(old) && (old->ops->reconnect || is_there(old));
        status = connect_peer(agent, metadata, old);
        if (status == IRIS_OK && may_live)
            iris_agent_log(agent, IRIS_LOG_WARN,
                           "a new '%s' replaces one that has not ended, and gets its transfers "
                           "from now on; agents that run at the same time need different names",
                           old->id.name);
    }
    iris_peer_unref(old);
    return status;
}

static iris_status add_described(iris_agent *agent, iris_metadata *metadata)
{
    pthread_mutex_lock(&agent->peering);
    const iris_status status = add_or_refresh(agent, metadata);
    pthread_mutex_unlock(&agent->peering);
    if (status != IRIS_OK)
        iris_error_prefix("cannot add '%s': ", metadata->id.name);
    return status;
}

iris_status iris_peer_add(iris_agent *agent, const void *data, size_t bytes,
                          char name[IRIS_NAME_BYTES])
{
    iris_metadata metadata;
    iris_status status = iris_metadata_read(data, bytes, &metadata);
    if (status == IRIS_OK && strcmp(metadata.id.name, agent->id.name) != 0)
        status = add_described(agent, &metadata);
    else if (status == IRIS_OK && !iris_same_incarnation(&metadata.id, &agent->id))
        status = iris_fail(IRIS_ERR_ARGUMENT,
                           "the metadata is of another agent named '%s'; names must differ",
                           metadata.id.name);
    if (status == IRIS_OK && name)
        snprintf(name, IRIS_NAME_BYTES, "%s", metadata.id.name);
    iris_metadata_free(&metadata);
    return status;
}

iris_status iris_agent_add_peer(iris_agent *agent, const void *metadata, size_t bytes,
                                char name[IRIS_NAME_BYTES])
{
    return iris_agent_report(agent, __func__,
                             agent ? iris_peer_add(agent, metadata, bytes, name)
                                   : iris_fail(IRIS_ERR_ARGUMENT, "agent is NULL"));
}

static iris_status fail_unknown(const char *name)
{
    return iris_fail(IRIS_ERR_NOT_FOUND, "there is no peer '%.255s'; add its metadata first", name);
}

iris_status iris_peer_find(iris_agent *agent, const char *name, iris_peer **out)
{
    IRIS_NEED(agent);
    if (!name)
        return iris_fail(IRIS_ERR_ARGUMENT, "peer is NULL");
    iris_peer *peer = look_up(agent, name);
    /* Its channel to itself breaks in a shortage like any other, and no metadata renews that. */
    if ((!peer || iris_peer_has_ended(peer)) && strcmp(name, agent->id.name) == 0) {
        iris_peer_unref(peer);
        IRIS_TRY(add_described(agent, &(iris_metadata){.id = agent->id}));
        peer = look_up(agent, name);
    }
    *out = peer;
    return peer ? IRIS_OK : fail_unknown(name);
}

static iris_status check_peer(iris_agent *agent, const char *name)
{
    iris_peer *peer;
    IRIS_TRY(iris_peer_find(agent, name, &peer));
    iris_peer_lock(peer);
    refresh_state(peer);
    iris_status status = iris_peer_has_ended(peer) ? iris_peer_fail_ended(peer) : IRIS_OK;
    if (status == IRIS_OK && peer->state == IRIS_STATE_RECONNECTING)
        status = iris_fail(IRIS_ERR_PEER, "peer '%s' has died, or cannot be reached", name);
    pthread_mutex_unlock(&peer->lock);
    iris_peer_unref(peer);
    return status;
}

iris_status iris_agent_check_peer(iris_agent *agent, const char *peer)
{
    return iris_agent_report(agent, __func__, check_peer(agent, peer));
}

static bool is_listed(const iris_peer *peer)
{
    return peer->state < IRIS_STATE_RECONNECTING && peer->regions == &peer->known;
}

static int compare_name_pointers(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static iris_status list_peers(iris_agent *agent, const char ***names, size_t *count)
{
    IRIS_NEED(agent);
    IRIS_NEED(names);
    IRIS_NEED(count);
    size_t most = 0, found = 0;
    pthread_mutex_lock(&agent->lock);
    for (const iris_peer *peer = agent->peers; peer; peer = peer->next)
        most++;
    const char **list = malloc(most * (sizeof *list + IRIS_NAME_BYTES) + 1);
    for (const iris_peer *peer = agent->peers; list && peer; peer = peer->next) {
        if (!is_listed(peer))
            continue;
        char *room = (char *)(list + most) + found * IRIS_NAME_BYTES;
        list[found++] = memcpy(room, peer->id.name, IRIS_NAME_BYTES);
    }
    pthread_mutex_unlock(&agent->lock);
    if (!list)
        return iris_fail_no_memory();
    qsort(list, found, sizeof *list, compare_name_pointers);
    *names = list;
    *count = found;
    return IRIS_OK;
}

iris_status iris_agent_list_peers(iris_agent *agent, const char ***names, size_t *count)
{
    return iris_agent_report(agent, __func__, list_peers(agent, names, count));
}

/* Unlists a peer, if `id` is NULL or its own, and gives a reference to it. */
static iris_peer *take_out(iris_agent *agent, const char *name, const iris_agent_id *id)
{
    pthread_mutex_lock(&agent->peering);
    iris_peer *peer = look_up(agent, name);
    const bool matches = peer && (!id || iris_same_incarnation(&peer->id, id));
    if (matches)
        unlist(peer, IRIS_CLOSED_REMOVED);
    else
        iris_peer_unref(peer);
    pthread_mutex_unlock(&agent->peering);
    return matches ? peer : NULL;
}

/* A reference to a peer whose removal has timed out, or NULL. */
static iris_peer *find_closing(iris_agent *agent, const char *name)
{
    pthread_mutex_lock(&agent->lock);
    iris_peer *peer = agent->peers;
    while (peer && (peer->state < IRIS_STATE_CLOSING || strcmp(peer->id.name, name) != 0))
        peer = peer->next;
    if (peer)
        iris_peer_ref(peer);
    pthread_mutex_unlock(&agent->lock);
    return peer;
}

static iris_status remove_peer(iris_agent *agent, const char *peer)
{
    IRIS_NEED(agent);
    IRIS_NEED(peer);
    iris_peer *removed = take_out(agent, peer, NULL);
    if (!removed && !(removed = find_closing(agent, peer)))
        return strcmp(peer, agent->id.name) == 0 ? IRIS_OK : fail_unknown(peer);
    const iris_status status =
        iris_peer_await_closing(removed, iris_agent_deadline(agent, iris_now()));
    iris_peer_unref(removed);
    return status;
}

iris_status iris_agent_remove_peer(iris_agent *agent, const char *peer)
{
    return iris_agent_report(agent, __func__, remove_peer(agent, peer));
}

bool iris_peer_drop(iris_agent *agent, const iris_agent_id *id)
{
    iris_peer *removed = take_out(agent, id->name, id);
    iris_peer_unref(removed);
    return removed != NULL;
}

static void forget_named(void *name)
{
    iris_peer_unref(peer_with_name(name));
}

void iris_peers_forget(iris_agent *agent)
{
    tdestroy(agent->peers_by_name, forget_named);
}
