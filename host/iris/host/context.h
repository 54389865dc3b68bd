/* Starting and finishing. A context is one rank's membership of a group of ranks, with its heap.
 * A process may hold any number of contexts. */
#ifndef IRIS_HOST_CONTEXT_H
#define IRIS_HOST_CONTEXT_H

#include <iris/host/status.h>

typedef struct iris_context iris_context;

/* Start from IRIS_OPTIONS_INIT. A field left at zero takes its environment variable, or else its
 * default: see docs/settings.md. */
typedef struct iris_options {
    size_t size;
    size_t heap_size;    /* bytes; the same on every rank */
    double timeout;      /* seconds, or IRIS_NO_TIMEOUT */
    const char *backend; /* "auto", "cpu", "cuda" or "hip" */
    const char *log;     /* "off", "warn", "info" or "debug" */
    /* "required" refuses GPUs that lack atomics between them; "optional" accepts them. */
    const char *peer_atomics;
    int gpu;         /* IRIS_GPU(ordinal) */
    int cpu_threads; /* threads that run a kernel on the CPU backend */
    /* "auto" maps the ranks of this host; "ucx" reaches every peer through the network. */
    const char *transport;
} iris_options;

#define IRIS_OPTIONS_INIT                                        \
    {                                                            \
        sizeof(iris_options), 0, 0, NULL, NULL, NULL, 0, 0, NULL \
    }
#define IRIS_NO_TIMEOUT (-1.0)

/* A bare ordinal is refused, since 0 would pass for "not set". */
#define IRIS_GPU(ordinal) ((ordinal) + 0x10000)

/* Gathers `bytes` from every rank into `all`, in rank order, and returns 0, or else non-zero. It
 * should give up after `timeout` seconds, unless that is 0. */
typedef int (*iris_all_gather_fn)(void *user, void *all, const void *mine, size_t bytes,
                                  double timeout);

/* Collective. Creates this rank's heap, maps those of its host, and connects to other hosts
 * through UCX (docs/network.md). There may be up to 4096 ranks. `all_gather` is used only during
 * this call; a lone rank may pass NULL. NULL options are the defaults. For MPI, see <iris/mpi.h>.
 */
IRIS_API iris_status iris_init(int rank, int num_ranks, iris_all_gather_fn all_gather, void *user,
                               const iris_options *options, iris_context **out);

/* Called by the members alone, each with the same `count` ranks of `ctx`. They are numbered in the
 * order given. The team is a context that shares the heap of `ctx`: every call and
 * iris_get_device() work on its blocks, streams and events. Only iris_alloc() is refused. `ctx` may
 * be a team, and the new one may outlive it.
 *
 * Teams may overlap, and their collectives run at the same time, as far as a GPU has room. Ranks
 * that share two teams create them in the same order. A failure, an abort or the loss of a rank
 * affects only the teams that it is part of. A rank is in up to 512 at a time; docs/collectives.md
 * has their memory.
 *
 * iris_finalize() releases a team, with the streams, events and graphs that were made through it.
 * Once the context from iris_init() has ended, that is the only call that its teams accept, and it
 * then waits for nobody. */
IRIS_API iris_status iris_team_create(iris_context *ctx, const int *ranks, int count,
                                      iris_context **out);

/* Collective. Completes the rank's work, meets the others, and releases the context with its heap,
 * streams, events and graphs. The context is gone even if the call fails. NULL is accepted.
 *
 * The vendors leave it undefined to use GPU memory whose owner has freed it or ended. So a heap
 * that a kernel still uses, or that a peer does not unmap in time, stays allocated until the
 * process ends, with a warning. And if a process ends without this call, what its peers' kernels
 * still load from its GPU heap, or store there, is undefined; their host calls and waits fail
 * cleanly. */
IRIS_API iris_status iris_finalize(iris_context *ctx);

/* Tells the peers at once that this rank has failed: their waits, and their calls that need it,
 * fail with IRIS_ERR_PEER. Its own waits give up, its collective calls fail with
 * IRIS_ERR_CANCELLED, and iris_finalize() then waits for nobody. The heap stays until that call.
 * It is safe in any thread and in a signal handler. NULL is accepted. */
IRIS_API void iris_abort(iris_context *ctx);

/* Local. Changes the deadline of the context's later collectives, messages and host calls, of
 * kernels with a later iris_get_device(), and of teams that are made from it. Waits for streams and
 * for the network keep the one from start-up. */
IRIS_API iris_status iris_set_timeout(iris_context *ctx, double seconds);

typedef enum iris_run_mode {
    IRIS_RUN_PROCESSES = 0x800,
    IRIS_RUN_THREADS = 0x801
} iris_run_mode;

typedef int (*iris_rank_main_fn)(iris_context *ctx, void *user);

/* Starts `num_ranks` ranks on this host, calls `rank_main` on each with a context, finalises the
 * contexts and returns when all ranks have ended. It fails, naming the first culprit, unless every
 * rank returns 0. A rank that returns anything else has left, and its peers' calls fail.
 *
 * Processes are forked, so call this before the program uses a GPU or starts threads. They are
 * killed if the caller dies, or five seconds after one of them has failed. */
IRIS_API iris_status iris_run(int num_ranks, iris_run_mode mode, const iris_options *options,
                              iris_rank_main_fn rank_main, void *user);

/* Both are -1 for NULL. */
IRIS_API int iris_rank(const iris_context *ctx);
IRIS_API int iris_num_ranks(const iris_context *ctx);

/* What a kernel needs to reach the peers: see <iris/device.h>. */
IRIS_API iris_device iris_get_device(const iris_context *ctx);

/* Start from IRIS_RANK_INFO_INIT. The strings live as long as the context. */
typedef struct iris_rank_info {
    size_t size;
    const char *backend;     /* "cpu", "cuda" or "hip" */
    const char *host;        /* the host's name */
    const char *device_name; /* the model of the GPU or CPU */
    const char *device_id;   /* on one host, equal for ranks that share a device */
    size_t heap_size;
    size_t free_memory; /* of the device, before the heaps were created */
    size_t cache_size;  /* of the device's last level; 0 if unknown */
    int gpu;            /* the ordinal in that rank's process, for cudaSetDevice; -1 on a CPU */
    int numa_node;      /* -1 if unknown or several */
    int processors;     /* multiprocessors of the GPU, or threads that run a CPU kernel */
    int mapped;         /* whether the caller's loads, stores and atomics reach that rank */
} iris_rank_info;

#define IRIS_RANK_INFO_INIT                                                 \
    {                                                                       \
        sizeof(iris_rank_info), NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0 \
    }

/* Describes any rank. */
IRIS_API iris_status iris_get_rank_info(const iris_context *ctx, int rank, iris_rank_info *info);

#endif
