/* Transfers. One is created once, posted any number of times, and then destroyed.
 *
 * - A transfer moves on by itself, whether or not the program polls.
 * - Done means visible at the destination. After done or failed, no further byte lands. Nothing
 *   can call off a copy that a GPU has been given, so until that ends the transfer stays pending,
 *   even past the agent's timeout. The exception is a write to another host's GPU: it fails in
 *   time, and lands late if that GPU takes more than a quarter of a second over a copy.
 * - A transfer with a bad block moves nothing, and the error gives its index. Only memory that is
 *   deregistered or lost, a file that fails, or a peer that ends, can leave it half done.
 * - Bytes land in no particular order, so destinations must not overlap each other or a source. A
 *   transfer is refused if a destination has the addresses of one of its sources, or if the
 *   blocks of a destination's run overlap and no list was prepared from it. */
#ifndef IRIS_AGENT_TRANSFER_H
#define IRIS_AGENT_TRANSFER_H

#include <iris/agent/memory.h>

typedef struct iris_list iris_list;
typedef struct iris_transfer iris_transfer;

typedef enum iris_direction {
    IRIS_READ = 0xb00, /* from the peer's memory into the agent's */
    IRIS_WRITE = 0xb01
} iris_direction;

/* Pairs the bytes of the local blocks with those of the remote ones, in order. Both sides have
 * equally many bytes, and may be cut differently; an index in an error is then that of the local
 * block. With no blocks, the transfer only carries its notification. Neighbours are merged. */
IRIS_API iris_status iris_transfer_create(iris_agent *agent, const char *peer,
                                          iris_direction direction, const iris_descriptor *local,
                                          size_t local_count, const iris_descriptor *remote,
                                          size_t remote_count, iris_transfer **out);

/* Checks descriptors once, for many transfers: a peer's, or with a NULL peer the agent's own. The
 * list has an entry for each block, so a run takes several indices; at most 2^32 - 1 in all. */
IRIS_API iris_status iris_list_prepare(iris_agent *agent, const char *peer,
                                       const iris_descriptor *descriptors, size_t count,
                                       iris_list **out);

/* The number of entries; 0 for NULL. */
IRIS_API size_t iris_list_size(const iris_list *list);

/* Transfers that were made from the list stay valid. NULL is accepted. */
IRIS_API void iris_list_destroy(iris_list *list);

/* Pairs `count` entries of a local list with as many of a peer's. NULL indices are 0, 1, 2... */
IRIS_API iris_status iris_transfer_select(iris_direction direction, const iris_list *local,
                                          const size_t *local_indices, const iris_list *remote,
                                          const size_t *remote_indices, size_t count,
                                          iris_transfer **out);

typedef struct iris_request {
    iris_direction direction;
    iris_descriptor local, remote;
} iris_request;

/* A batch: a transfer whose requests each have a direction and a status. A bad request moves
 * nothing and does not stop the others. The batch is done, and notifies, only if all are. A request
 * that was refused stays so in later posts. */
IRIS_API iris_status iris_transfer_create_batch(iris_agent *agent, const char *peer,
                                                const iris_request *requests, size_t count,
                                                iris_transfer **out);

/* Starts a transfer; IRIS_ERR_BUSY if it is running. Unless `notification` is NULL, a copy of its
 * bytes reaches the peer after the data, and only if the transfer ends as done; but if the
 * connection to another host breaks just then, it may arrive and the transfer fail. What goes wrong
 * after the start is reported by the calls below. Transfers to one peer start, and notify, in the
 * order of posting. */
IRIS_API iris_status iris_transfer_post(iris_transfer *transfer, const void *notification,
                                        size_t bytes);

/* The same, once the work that is in the stream now has completed. The stream is on the transfer's
 * GPU, and NULL is that GPU's default stream. On the CPU backend it is from any context's
 * iris_stream_create(). */
IRIS_API iris_status iris_transfer_post_after(iris_transfer *transfer, const void *notification,
                                              size_t bytes, iris_stream stream);

/* The ordinal of the GPU that has the transfer's first local GPU memory, or else of the agent's. It
 * is -1 on the CPU backend and for NULL. */
IRIS_API int iris_transfer_gpu(const iris_transfer *transfer);

/* IRIS_OK if the last post is done, IRIS_PENDING if it is still running, or else its error. */
IRIS_API iris_status iris_transfer_test(iris_transfer *transfer);
IRIS_API iris_status iris_transfer_wait(iris_transfer *transfer, double timeout);

/* The same for one request of a batch. */
IRIS_API iris_status iris_transfer_test_request(iris_transfer *batch, size_t index);

/* A descriptor for poll() that is readable from the end of one post to the start of the next. The
 * transfer owns it: do not read or close it. */
IRIS_API iris_status iris_transfer_get_fd(iris_transfer *transfer, int *fd);

/* Ends a running transfer as IRIS_ERR_CANCELLED, unless it is done first. IRIS_ERR_TIMEOUT says
 * that a stalled peer or GPU could not be shut out, so the transfer is still pending. */
IRIS_API iris_status iris_transfer_cancel(iris_transfer *transfer);

/* Cancels, then frees. The transfer is gone even if the call fails. NULL is accepted. */
IRIS_API iris_status iris_transfer_destroy(iris_transfer *transfer);

/* Later releases may add bits. */
typedef enum iris_path {
    IRIS_PATH_MAPPED = 1, /* the CPU copied straight to or from the peer's memory */
    IRIS_PATH_GPU = 2,    /* a GPU did */
    IRIS_PATH_STAGED = 4, /* both agents copied, through a ring that they share */
    IRIS_PATH_NETWORK = 8,
    IRIS_PATH_FILE = 16
} iris_path;

/* Start from IRIS_TRANSFER_INFO_INIT. The fields from `paths` on are about the last post. */
typedef struct iris_transfer_info {
    size_t size;
    uint64_t bytes;
    uint64_t blocks; /* after cutting each side wherever the other is cut */
    uint64_t pieces; /* the blocks that are not empty, after merging */
    unsigned paths;  /* an iris_path bit for each that was used */
    /* Whether memory that is normally mapped had to be staged. A warning has given the reason. */
    int fell_back;
    uint64_t gpu_calls;  /* copy calls and kernel launches that this agent made */
    double posted_at;    /* seconds on CLOCK_MONOTONIC */
    double post_seconds; /* spent in the call that posted it */
    double seconds;      /* from posting to the end; 0 until then */
    /* What carries messages to the peer: "shm", or UCX's transport and device, such as "tcp/eth0"
     * or "rc_mlx5/mlx5_0:1". It is empty until the peer has answered. */
    char transport[64];
    uint64_t direct_bytes; /* that RDMA adapters moved between the regions, without any copy */
} iris_transfer_info;

#define IRIS_TRANSFER_INFO_INIT                                      \
    {                                                                \
        sizeof(iris_transfer_info), 0, 0, 0, 0, 0, 0, 0, 0, 0, "", 0 \
    }

IRIS_API iris_status iris_transfer_get_info(iris_transfer *transfer, iris_transfer_info *info);

#endif
