/* The context, and what the files of the host API share. */
#pragma once

#include "heap/comm/order.h"
#include "heap/comm/rendezvous.h"
#include "heap/heap.h"
#include "heap/proxy/proxy.h"
#include "heap/watchdog.h"
#include "host/collective/kernels/hierarchical.h"
#include "host/message/message.h"
#include "host/registry.h"
#include "host/team.h"
#include "host/timeline.h"
#include "host/workspace.h"

#include <iris/device/shared_state.h>
#include <iris/iris.h>

/* What every rank knows of every other. */
typedef struct iris_member {
    iris_device_facts device;
    char host[72];
    uint64_t free_memory;
    int gpu, numa_node;
    uint32_t collective_blocks;
} iris_member;

typedef struct iris_collectives {
    /* Kept between calls, most of it unchanged. With one domain, only `call` is used. */
    iris_hierarchical_args hierarchical;
    uint64_t streaming_from;
    /* The stream of the last collective, or NULL if that is complete, and an event behind it. */
    void *last_stream, *last_event;
    _Atomic(void *) capturing_stream; /* the last one that captured a collective */
    /* The stream of an iris_capture_begin(), and the collectives that it has captured. */
    _Atomic(void *) counted_stream;
    uint64_t captured;
    uint64_t refusals_owed;
} iris_collectives;

typedef struct iris_padded_page {
    _Alignas(128) iris_status_page_ page;
} iris_padded_page;

/* What a context from iris_init(), the root, shares with its teams. */
typedef struct iris_resources {
    iris_context *root;
    iris_member *members; /* by the root's rank */
    iris_window slots;
    iris_watchdog watchdog;
    iris_heap heap;
    iris_padded_page *pages, *pages_for_kernels; /* the root's, and then one for each team */
    iris_registry streams, events;               /* of all of them */
    iris_teams teams;
    iris_message_progress message_progress;
    iris_timeline timeline;
    bool device_is_shared_in_a_process; /* by any two ranks, not only this one */
} iris_resources;

struct iris_context {
    int rank, size;
    iris_settings settings;
    iris_logger logger;
    iris_driver *driver;
    iris_proxy *proxy;      /* NULL if the root has one domain */
    iris_resources *shared; /* NULL in a team whose root has ended */
    iris_layout layout;
    iris_comm comm;
    iris_status_page_ *status_page;
    iris_device device;
    iris_workspace workspace;
    iris_collectives collectives;
    iris_registry graphs, moes;
    iris_registry busy_streams; /* that it has named since they were last waited for */
    iris_team team;             /* zero in the root */
    iris_messages messages;
    uint64_t serial; /* no other context of the process has had it */
    bool owned_by_launcher;
    atomic_bool is_in_atomic;
    unsigned forks; /* iris_forks, at the start */
};

static inline bool iris_is_team(const iris_context *ctx)
{
    return ctx->team.root_ranks != NULL;
}

static inline const iris_member *iris_member_of(const iris_context *ctx, int rank)
{
    return &ctx->shared->members[iris_root_rank(&ctx->comm, rank)];
}

static inline uint64_t iris_offset_of(const iris_context *ctx, const void *pointer)
{
    return (uintptr_t)pointer - (uintptr_t)ctx->device.heap_;
}

/* For a rank that is not mapped, an address that faults. */
static inline char *iris_base_of(const iris_context *ctx, int rank)
{
    const iris_heap *heap = &ctx->shared->heap;
    return iris_layout_maps(&ctx->layout, rank)
               ? iris_heap_base_of(heap, iris_root_rank(&ctx->comm, rank))
               : heap->guard_range + heap->lead;
}

/* Each public call returns through this, which adds the rank and the call to a failure's text. */
iris_status iris_report_failure(const iris_context *ctx, const char *call, iris_status status);

/* The same for a context that did not start. */
iris_status iris_report_as(const iris_logger *logger, const iris_settings *settings,
                           const char *call, iris_status status);

static inline iris_status iris_report(const iris_context *ctx, const char *call, iris_status status)
{
    return status == IRIS_OK ? IRIS_OK : iris_report_failure(ctx, call, status);
}

/* Shows the call to ranks that wait long for this one. NULL ends it. */
static inline void iris_show_call(iris_context *ctx, const char *name)
{
    iris_watchdog *watchdog = &ctx->shared->watchdog;
    iris_watched *own = iris_is_team(ctx) ? &ctx->team.watched : &watchdog->root;
    atomic_store_explicit(&own->call, name, memory_order_relaxed);
    if (name)
        atomic_store_explicit(&watchdog->last_call, name, memory_order_relaxed);
}

static inline void iris_enter(iris_call *call)
{
    if (!call->ctx || !call->ctx->shared)
        return;
    iris_show_call(call->ctx, call->name);
    if (__builtin_expect(call->ctx->device.trace_ != NULL, 0))
        iris_timeline_enter(call);
}

static inline iris_status iris_exit(const iris_call *call, iris_status status)
{
    if (call->ctx && call->ctx->shared)
        iris_show_call(call->ctx, NULL);
    if (__builtin_expect(call->began != 0, 0))
        iris_timeline_exit(call);
    return iris_report(call->ctx, call->name, status);
}

/* In place of iris_report(), for a call on `ctx` that may wait or moves data. The other arguments
 * are those of iris_call, from `stream` on. */
#define IRIS_CALL_AS(result, ...)                       \
    __extension__({                                     \
        iris_call call_ = {ctx, __func__, __VA_ARGS__}; \
        iris_enter(&call_);                             \
        iris_exit(&call_, result);                      \
    })
#define IRIS_STREAM_CALL(result, bytes, peer) IRIS_CALL_AS(result, stream, bytes, peer, __func__)
#define IRIS_HOST_CALL(result) IRIS_CALL_AS(result, NULL, 0, -1)

/* Grows in the child of each fork. */
extern unsigned iris_forks;

/* Enough for calls that only describe the context. */
static inline iris_status iris_check_alive(const iris_context *ctx)
{
    IRIS_NEED(ctx);
    return ctx->shared ? IRIS_OK
                       : iris_fail(IRIS_ERR_ARGUMENT, "the context whose heap this team shared has "
                                                      "ended, so only iris_finalize remains");
}

/* A forked child shares the rank's slots and mailboxes, but has none of its threads. */
static inline iris_status iris_check_context(const iris_context *ctx)
{
    IRIS_TRY(iris_check_alive(ctx));
    return ctx->forks == iris_forks ? IRIS_OK
                                    : iris_fail(IRIS_ERR_UNSUPPORTED,
                                                "a context does not survive fork; start a new one");
}

iris_status iris_check_rank(const iris_context *ctx, const char *what, int rank);
iris_status iris_check_stream(iris_context *ctx, iris_stream stream);

/* A rank that exists and is still there. */
iris_status iris_check_peer(const iris_context *ctx, int peer);

/* iris_alloc(), within another public call. */
iris_status iris_allocate(iris_context *ctx, size_t bytes, void **out);

/* A range of this rank's heap. */
iris_status iris_check_symmetric(const iris_context *ctx, const char *what, const void *pointer,
                                 size_t bytes);

/* iris_write() if `outward`, else iris_read(). If the peer is not mapped, `signal` (or NULL) gives
 * a signal to send along. */
iris_status iris_move_bytes(iris_context *ctx, const void *remote, const void *local, size_t bytes,
                            int peer, iris_stream stream, bool outward,
                            const iris_work_request_ *signal);

static inline bool iris_is_remote(const iris_context *ctx, int peer)
{
    return ctx->proxy && !iris_layout_maps(&ctx->layout, peer);
}

/* A transfer between any memory and a rank that is not mapped, and enqueuing or making it. */
iris_work_request_ iris_host_work(const iris_context *ctx, uint32_t kind, const void *remote,
                                  const void *local, size_t bytes, int peer);
iris_status iris_run_work(iris_context *ctx, iris_work_request_ work, iris_stream stream);

iris_status iris_read_fault(iris_context *ctx);

/* The same, but it leaves the fault for the context's own next call. */
iris_status iris_peek_at_fault(const iris_context *ctx);

static inline bool iris_has_refusal(const iris_context *ctx)
{
    return __atomic_load_n(&ctx->status_page->refused_peer, __ATOMIC_RELAXED) != ctx->rank ||
           __atomic_load_n(&ctx->status_page->refused_address, __ATOMIC_RELAXED);
}

static inline bool iris_transfer_has_failed(const iris_context *ctx)
{
    return ctx->proxy && __atomic_load_n(&ctx->status_page->transfer_failed, __ATOMIC_RELAXED);
}

/* What a kernel has reported since the last call, if anything. */
static inline iris_status iris_take_fault(iris_context *ctx)
{
    const uint32_t written = __atomic_load_n(&ctx->status_page->faults_written, __ATOMIC_RELAXED);
    return written == __atomic_load_n(&ctx->status_page->faults_read, __ATOMIC_RELAXED) &&
                   !iris_transfer_has_failed(ctx) && !iris_has_refusal(ctx)
               ? IRIS_OK
               : iris_read_fault(ctx);
}

/* After kernels have ended: waits for the puts and signals that they left on their way, and takes
 * any fault. */
static inline iris_status iris_conclude_work(iris_context *ctx)
{
    if (ctx->proxy)
        IRIS_TRY(iris_proxy_drain(ctx->proxy, false));
    return iris_take_fault(ctx);
}

bool iris_has_fault_other_than_mismatch(const iris_context *ctx);

/* Fails if the stream is capturing a graph; `what` is what cannot be done then. */
iris_status iris_check_not_capturing(iris_context *ctx, iris_stream stream, const char *what);

/* context.c: the steps that a root and a team both start with. */

/* The blocks of a collective that every rank can run at once. */
uint32_t iris_blocks_of_all(const iris_context *ctx);

/* Fills in ctx->comm, whose slot lies `at` bytes into each rank's window. */
iris_status iris_open_comm(iris_context *ctx, size_t at, size_t room);

/* Fills in ctx->device and what the library's kernels need. The root's number is 0. */
iris_status iris_prepare_kernels(iris_context *ctx, int number);

/* Frees the context and what those steps made. */
void iris_context_free(iris_context *ctx);

/* Collective: agrees on `status`, and starts the proxy. */
iris_status iris_start_proxy(iris_context *ctx, iris_bootstrap *bootstrap, iris_status status);

/* For calls that take a stream: checks the context and the stream, and takes any fault. */
iris_status iris_begin_work(iris_context *ctx, iris_stream stream);

/* Collective; call it before iris_drain(). A GPU can only be drained whole, which would break a
 * graph capture of another rank in the process. So such ranks first wait for each other. */
iris_status iris_gather_to_drain(iris_context *ctx, enum iris_opcode opcode);

/* Waits for all of the rank's work. */
iris_status iris_drain(iris_context *ctx);

/* Drains, and takes any fault. */
iris_status iris_complete_work(iris_context *ctx);

/* Those that the context has created. */
void iris_destroy_streams_and_events(iris_context *ctx);
void iris_destroy_graphs(iris_context *ctx);
void iris_destroy_moes(iris_context *ctx);

/* Frees a context in any state of start-up; `peers_let_go` as in iris_window_destroy(). */
void iris_context_release(iris_context *ctx, bool peers_let_go);

/* Leaves without waiting for the other ranks, whose calls then fail. */
void iris_context_abandon(iris_context *ctx);
