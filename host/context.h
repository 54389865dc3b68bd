/* The context, and what the files of the host API share. */
#ifndef IRIS_HOST_CONTEXT_INTERNAL_H
#define IRIS_HOST_CONTEXT_INTERNAL_H

#include "heap/heap.h"
#include "heap/watchdog.h"
#include "host/registry.h"

#include <iris/device/shared_state.h>
#include <iris/iris.h>

/* What every rank knows of every other. */
typedef struct iris_member {
    iris_device_facts device;
    char host[72];
    uint64_t free_memory;
    int gpu, numa_node;
} iris_member;

struct iris_context {
    int rank, size;
    iris_settings settings;
    iris_logger logger;
    iris_driver *driver;
    iris_member *members; /* by rank */
    iris_window boards;
    iris_meeting meeting;
    iris_watchdog watchdog;
    iris_heap heap;
    iris_watch_ *watch;
    iris_device device;
    iris_registry streams, events;
    bool device_is_shared_in_a_process; /* by any two ranks, not only this one */
    bool owned_by_launcher;
};

/* Each public call returns through this, which adds the rank and the call to a failure's text. */
iris_status iris_report_failure(const iris_logger *logger, const char *call, iris_status status);

static inline iris_status iris_report(const iris_context *ctx, const char *call, iris_status status)
{
    return status == IRIS_OK ? IRIS_OK
                             : iris_report_failure(ctx ? &ctx->logger : NULL, call, status);
}

#define IRIS_NEED(pointer) \
    IRIS_TRY((pointer) ? IRIS_OK : iris_fail(IRIS_ERR_ARGUMENT, #pointer " is NULL"))

iris_status iris_check_rank(const iris_context *ctx, const char *what, int rank);
iris_status iris_check_stream(iris_context *ctx, iris_stream stream);

/* A rank that exists and is still there. */
iris_status iris_check_peer(const iris_context *ctx, int peer);

/* A range of this rank's heap. */
iris_status iris_check_symmetric(const iris_context *ctx, const char *what, const void *pointer,
                                 size_t bytes);

/* What a kernel has reported since the last call, if anything. */
iris_status iris_take_fault(iris_context *ctx);

/* For calls that take a stream: checks the context and the stream, and takes any fault. */
iris_status iris_begin_work(iris_context *ctx, iris_stream stream);

/* Collective; call it before iris_drain(). A GPU can only be drained whole, which would break a
 * graph capture of another rank in the process. So such ranks first wait for each other. */
iris_status iris_gather_to_drain(iris_context *ctx, enum iris_topic topic);

/* Waits for all of the rank's work. */
iris_status iris_drain(iris_context *ctx);

/* Drains, and takes any fault. */
iris_status iris_complete_work(iris_context *ctx);

void iris_destroy_streams_and_events(iris_context *ctx);

/* Frees a context in any state of start-up; `peers_let_go` as in iris_window_destroy(). */
void iris_context_release(iris_context *ctx, bool peers_let_go);

/* Leaves without meeting the other ranks, whose calls then fail. */
void iris_context_abandon(iris_context *ctx);

#endif
