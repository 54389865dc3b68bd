/* The state that all layers of an agent share. docs/architecture.md has the overview.
 *
 * An agent that adds a peer opens a channel to it, and is that channel's initiator. The other agent
 * is its target. Two agents that add each other have two channels.
 *
 * Locks, outermost first: peering, a peer's lock, tables, lock. */
#pragma once

#include "agent/core/events.h"
#include "agent/core/gpus.h"
#include "agent/core/key.h"
#include "agent/format/metadata.h"
#include "lib/progress.h"
#include "lib/trace.h"

typedef struct iris_peer iris_peer;
typedef struct iris_target_conn iris_target_conn;

/* `tables` guards it, but `lock` guards `blocks`. generations[slot] is that of the region there,
 * from after it enters the table until it leaves. Peers on this host read those without a lock. */
typedef struct iris_own_memory {
    iris_regions regions;
    iris_segment shared; /* holds the generations */
    _Atomic uint64_t *generations;
    uint64_t last_generation, last_backing, file_ranges_taken;
    uint32_t *vacant_slots;
    uint32_t vacant_count, slot_count, slot_room;
    bool had_protected_region;
    void *backings, *blocks;                     /* for tsearch() */
    struct iris_deregistration *deregistrations; /* that timed out */
} iris_own_memory;

struct iris_agent {
    atomic_int references; /* the program's, and those of peers and lists */
    iris_agent_id id;
    iris_settings settings;
    iris_logger logger;
    iris_trace *trace; /* NULL without IRIS_TRACE */
    iris_gpus gpus;
    iris_secret key; /* zeros if there is none */
    bool has_key;
    int folder;                      /* that it shares with other containers, or -1 */
    struct iris_net_worker *network; /* NULL if that is off */
    iris_bytes network_address;
    _Atomic uint64_t zero_copy_epoch; /* of the oldest memory that UCX has or sends from; or 0 */
    uint64_t streaming_from; /* the bytes of a transfer that are written around the cache */

    /* Copies hold it for reading, so whoever holds it for writing has waited for them. It guards
     * this agent's memory, and the regions of every peer. */
    pthread_rwlock_t tables;
    iris_own_memory memory;

    pthread_mutex_t peering; /* one addition or removal at a time */
    atomic_bool closing;

    pthread_mutex_t lock; /* guards the rest of this block, and the exports */
    void *peers_by_name;
    _Atomic(iris_peer *) peers; /* those with a channel; only the progress thread unlinks them */
    iris_target_conn *targets;  /* only that thread changes the list */
    iris_event_queue events;

    /* The progress thread's. */
    iris_progress progress;
    atomic_bool must_linger, is_lingering;
    int poller; /* an epoll set, whose data are flags to raise */
    double polled_at;
    struct iris_listener *listener;
};

/* Each public call returns through this, which adds the agent and the call to a failure's text. */
iris_status iris_agent_report(const iris_agent *agent, const char *call, iris_status status);
void iris_agent_log(const iris_agent *agent, enum iris_log_level level, const char *format, ...)
    IRIS_PRINTF(3);
#define iris_fail_keyless() \
    iris_fail(              \
        IRIS_ERR_ARGUMENT,  \
        "beyond loopback, agents need a shared key; set the key option or IRIS_AGENT_KEY_FILE")
iris_status iris_advise_repeating(iris_status status);

iris_status iris_deadline_after(double timeout, double *deadline);
double iris_agent_deadline(const iris_agent *agent, double from);
iris_agent *iris_agent_ref(iris_agent *agent);
void iris_agent_unref(iris_agent *agent);

/* Has the progress thread look at all its work by that time; 0 is at once. */
static inline void iris_agent_wake(iris_agent *agent, double time)
{
    iris_progress_wake(&agent->progress, time);
}
