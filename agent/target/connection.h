/* The target's side of a channel. Only the progress thread serves it. */
#pragma once

#include "agent/core/copy_engine.h"
#include "agent/target/exports.h"
#include "agent/transport/channel.h"

struct iris_target_conn {
    iris_agent *agent;
    iris_target_conn *next;
    iris_agent_id id;
    iris_channel *channel;
    enum iris_close_reason close_reason;
    bool welcomed;
    iris_exports exports;
    iris_copy_engine engine;
    bool awaits_gpu;             /* the first request has a batch, and stays until it is answered */
    bool awaits_move;            /* the same for a direct request */
    _Atomic uint64_t gpu_epoch;  /* the agent's, while that batch runs; or 0 */
    iris_queued_event *arriving; /* a notification that lacks fragments */
    size_t arrived_bytes;
    size_t crowded_work; /* done in a row on the CPU that the initiator is using */
    double changed_cpu_at;
    /* The costs of its notifications: credited <= taken <= delivered. The program's threads add to
     * `taken`. */
    uint64_t delivered, credited;
    _Atomic uint64_t taken;
};

/* Takes the channel if it succeeds. */
iris_status iris_target_accept(iris_agent *agent, const iris_agent_id *id, iris_channel *channel);
void iris_target_progress(iris_target_conn *conn, iris_step *step);

/* Closes a connection that has ended, with the event that is due; or any, when the agent ends. */
void iris_target_close(iris_target_conn *conn);

/* A connection from that agent, or NULL. */
iris_target_conn *iris_target_find(const iris_agent *agent, const iris_agent_id *id);
