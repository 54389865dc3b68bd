/* What the files of this folder share. The proxy's lock guards all that is not atomic. */
#pragma once

#include "heap/comm/tree_result.h"
#include "heap/proxy/proxy.h"
#include "lib/progress.h"
#include "lib/ucx/quirks.h"

/* Up to this, data travels with its message. Above it, the receiver fetches the data straight into
 * place. */
#define IRIS_EAGER_BYTES ((size_t)48 << 10)
#define IRIS_RDMA_FETCH_FROM ((size_t)16 << 10) /* or from this, if an adapter does that */
#define IRIS_CHUNKS_IN_FLIGHT 4
#define IRIS_BOUNCE_BYTES ((size_t)1 << 20)
#define IRIS_BOUNCE_BUFFERS 8
/* A live peer may take this many milliseconds on a loaded host, however short IRIS_TIMEOUT is. */
#define IRIS_LEAST_TIMEOUT_MS 1500

enum iris_proxy_message_kind {
    /* These are numbered, and take effect in that order. */
    IRIS_PROXY_PUT,
    IRIS_PROXY_GET,
    IRIS_PROXY_FILL,
    IRIS_PROXY_ATOMIC, /* `signal_op`, `stride` and `signal` are its op, operand and expected */
    IRIS_PROXY_HELLO,
    IRIS_PROXY_REPORT,
    IRIS_PROXY_RESULT,
    IRIS_PROXY_ABORT_ROUND,
    IRIS_PROXY_FAILURE,
    IRIS_PROXY_DISCONNECT,
    IRIS_PROXY_WAITING,
    IRIS_PROXY_NOTE,
    IRIS_PROXY_QUESTION,
    IRIS_PROXY_ANSWER, /* `value` is the domain */
    /* These wait for nothing, so that no two ranks can wait for each other. */
    IRIS_PROXY_REPLY,
    IRIS_PROXY_WIREUP,
    IRIS_PROXY_ACK
};

typedef struct iris_proxy_message {
    int32_t from;
    uint8_t kind;
    uint8_t urgent; /* the sender wants to hear as soon as all up to `number` has taken effect */
    uint16_t signal_op;
    uint64_t number;
    uint64_t applied; /* how many of the receiver's messages have taken effect */
    uint64_t offset;  /* or, in the communicator's messages, the id of a team, or 0 */
    uint64_t row_bytes, rows, stride;
    uint64_t signal; /* or, in the communicator's messages, a position or a reason to abort */
    uint64_t value;  /* of a signal or a fill; a get's token; a round; who is gone */
} iris_proxy_message;

_Static_assert(sizeof(iris_proxy_message) <= IRIS_MOST_HEADER_BYTES, "it is a header");

/* Rows in memory. */
typedef struct iris_area {
    char *start;
    size_t row_bytes, rows, stride;
    bool on_gpu;
    bool is_bounced;   /* UCX cannot take it */
    bool on_other_gpu; /* kernels may not reach it */
} iris_area;

/* Pinned buffers, for GPU memory that UCX cannot take. */
typedef struct iris_bounce_pool {
    char *spare[IRIS_BOUNCE_BUFFERS];
    int count;
} iris_bounce_pool;

/* A message that could not take effect when it arrived. */
typedef struct iris_receive {
    struct iris_receive *next;
    struct iris_connection *conn;
    iris_proxy_message message;
    size_t bytes;
    void *rendezvous;       /* UCX's handle on data that is yet to be fetched */
    bool receiving;         /* UCX is fetching it */
    bool goes_to_gpu;       /* straight from UCX */
    bool spoilt;            /* that failed */
    char *data;             /* where it is or will be; NULL: in place */
    iris_bounce_pool *pool; /* that `data` came from; NULL: malloc */
} iris_receive;

/* The connection to one rank. Of this rank's messages, acknowledged <= sent and asked <= sent. Of
 * the peer's, reported <= applied, and an ack is due at once while reported < demanded. */
typedef struct iris_connection {
    iris_endpoint endpoint;
    struct iris_connection *next;
    iris_proxy *proxy;
    int rank;
    uint64_t sent, acknowledged, asked;   /* of this rank's numbered messages */
    uint64_t applied, reported, demanded; /* of the peer's */
    iris_receive *held;                   /* in order */
    iris_receive *replies;
    int sends, receives; /* that UCX has not finished */
    int fetches;         /* chunks of gets that are not complete */
    uint64_t blocked_in_pass;
    bool has_work;    /* since the last tick */
    bool owes_answer; /* to a wire-up */
    uint64_t quiet_since;
    ucs_status_t failure;
    uint64_t timed_out; /* after how many milliseconds, or 0 */
    bool closed;
} iris_connection;

/* One chunk of a get. */
typedef struct iris_fetch {
    bool wanted;
    iris_area area;
    char *bounce;
} iris_fetch;

/* The host's side of a request in the FIFO. */
typedef struct iris_operation {
    iris_work_request_ work;
    iris_connection *conn;
    iris_area local;
    uint64_t issued;                   /* bytes */
    uint64_t data_number, last_number; /* of its messages */
    uint32_t manner; /* the bits of `work.kind` from IRIS_WORK_DEFERRED_ up, which it lacks here */
    int team;        /* its number, or 0 */
    bool data_to_issue, signal_to_issue, failed, finished;
    int sends;
    iris_fetch fetches[IRIS_CHUNKS_IN_FLIGHT];
} iris_operation;

#define IRIS_TREE_RADIX 16
#define IRIS_MOST_CHILDREN (3 * (IRIS_TREE_RADIX - 1))

typedef struct iris_child {
    int rank;
    uint32_t ranks; /* in its part of the tree */
    char *report;   /* for the current round, once it has come */
    size_t report_bytes;
} iris_child;

/* A rank's place in the tree of a communicator's domains. Ranks are in the root's numbers. */
typedef struct iris_tree {
    iris_proxy *proxy;
    const iris_comm *comm;
    uint64_t id;            /* 0, or a team's */
    struct iris_tree *next; /* of those in which this rank leads a domain */
    bool active;            /* this rank leads its domain, and no round has failed */
    int parent;             /* a rank, or -1 */
    int child_count, height;
    iris_child children[IRIS_MOST_CHILDREN];
    uint64_t round;
    bool reported;
    double aborting_since; /* 0: the round is not aborted */
    uint64_t waiter;       /* the least position of a rank that has waited long in the round */
    unsigned departures_seen;
    int worst_presence; /* an iris_presence */

    /* Of the requests that this communicator's kernels make. */
    iris_status_page_ *status_page;
    iris_first_error failure;
    uint64_t doubtful; /* tickets below this were made before a failure was known */
} iris_tree;

/* The thread that launches kernels for tasks. It alone writes all but the first two. */
typedef struct iris_launcher {
    atomic_uint_fast64_t wanted, bytes; /* the end of the batch that is awaited, or 0; its size */
    atomic_bool has_failed;
    iris_first_error failure;
    uint64_t launched;
    int queued;
    void *stream;
    iris_progress progress;
} iris_launcher;

/* Tickets count the FIFO's requests: retired <= admitted <= those posted <= retired +
 * IRIS_FIFO_SLOTS_. Those from `retired` to `admitted` are the operations, and a sync waits for
 * those below `to_sync`. */
struct iris_proxy {
    iris_proxy_parts parts;
    const iris_layout *layout;
    int rank;
    pthread_mutex_t lock;
    iris_worker worker;
    char *addresses; /* by rank */
    size_t address_room;

    iris_connection **connections; /* by rank; NULL until first use */
    iris_connection *first_connection;
    struct iris_send *sends_in_flight;
    bool has_work; /* something has happened that a connection or an operation may wait for */
    int in_ucx;    /* sends and receives */
    uint64_t messages_sent;
    double acks_due;                /* 0: none is owed */
    uint64_t last_tick, timeout_ms; /* by the status page's clock */
    bool leaving, down;
    int downed_by; /* the rank whose silence ended the network, or -1 */
    atomic_bool must_go_down;

    iris_fifo_ *fifo;
    iris_operation operations[IRIS_FIFO_SLOTS_];
    atomic_uint_fast64_t admitted, to_sync;
    uint64_t retired, passes, awaited;

    bool on_gpu, ucx_takes_gpu_memory;
    bool must_flush; /* an adapter has written to the GPU since the last flush */
    ucs_memory_type_t gpu_memory_type;
    iris_launcher launcher;
    uint64_t tasks_added, tasks_done, batch_bytes;
    iris_first_error task_failure; /* for good */
    void *other_gpu_stream;
    char *pinned, *scratch;
    uint64_t queue_to_pinned; /* as kernels see them; it wraps */
    iris_bounce_pool own_buffers, serving_buffers;

    iris_tree tree;                  /* the root's, and the first of that list */
    iris_tree *trees[IRIS_TEAM_IDS]; /* by the team's number */

    iris_progress progress;
    atomic_uint_fast64_t caller_steps; /* since the thread last counted them */
    double counted_at;
};

/* Kernels have then stopped waiting and may have reused their buffers, so nothing more is sent. */
static inline bool iris_proxy_was_stuck(const iris_proxy *proxy)
{
    return __atomic_load_n(&proxy->parts.status_page->proxy_is_stuck, __ATOMIC_ACQUIRE);
}

/* connection.c */

/* Connects at first use. NULL if memory is short. */
iris_connection *iris_connection_to(iris_proxy *proxy, int rank);

static inline bool iris_connection_works(const iris_connection *conn)
{
    return conn && !conn->closed && conn->failure == UCS_OK && conn->endpoint.failure == UCS_OK;
}

/* What travels with a message. */
typedef struct iris_payload {
    const void *data;
    size_t bytes;
    bool on_gpu;
    void *owned;            /* given back once it is sent */
    iris_bounce_pool *pool; /* that `owned` came from; NULL: malloc */
    int *sends;             /* counts the message until then */
} iris_payload;

/* Returns the message's number. A failure is the connection's. `payload` may be NULL. */
uint64_t iris_connection_send(iris_connection *conn, iris_proxy_message message,
                              const iris_payload *payload);

/* Asks for an ack of all that has been sent, unless one is coming. */
void iris_connection_request_ack(iris_connection *conn);

/* Starts to fetch a receive's data, into `area` unless the receive has a buffer. */
void iris_receive_start(iris_receive *receive, const iris_area *area);
void iris_receive_free(iris_receive *receive);

/* Fails a connection for a reason of this rank's own, which the thread's error text holds. */
void iris_connection_break(iris_connection *conn);

/* Says why a connection does not work. */
iris_status iris_connection_explain(const iris_proxy *proxy, const iris_connection *conn);

iris_status iris_connections_listen(iris_proxy *proxy);
void iris_connections_serve(iris_proxy *proxy, bool has_work);
void iris_connections_tick(iris_proxy *proxy, uint64_t clock);

/* Closes every connection and the worker, after which UCX touches no memory. */
void iris_connections_close(iris_proxy *proxy);

/* initiator.c: this rank's requests */

bool iris_proxy_has_request(const iris_proxy *proxy);

/* Whether it took a request. `has_work` says that those taken earlier may be able to go on. */
bool iris_proxy_issue(iris_proxy *proxy, bool has_work);

/* A reply whose data came with it, and those whose data has to be fetched. */
void iris_proxy_take_reply(iris_connection *conn, const iris_proxy_message *reply, const char *data,
                           size_t bytes);
void iris_proxy_fetch_replies(iris_connection *conn);

/* target.c: the peers' requests */

void iris_proxy_apply_put(iris_connection *conn, const iris_proxy_message *message,
                          const char *data, size_t bytes);
void iris_proxy_apply_held(iris_connection *conn);

/* Gives a receive a buffer for its data, or breaks its connection. */
bool iris_receive_allocate(iris_receive *receive);

/* bounce.c */

iris_status iris_bounce_prepare(iris_proxy *proxy, const iris_fifo_ *fifo_for_kernels);
void iris_bounce_release(iris_proxy *proxy);

/* The part of this rank's segment that a work request or a message names. Fails if it lies outside.
 */
iris_status iris_area_in_heap(const iris_proxy *proxy, uint64_t offset, uint64_t row_bytes,
                              uint64_t rows, uint64_t stride, iris_area *out);

/* A row of any memory. `kind` is its work request's. */
iris_status iris_area_anywhere(const iris_proxy *proxy, char *start, size_t bytes, uint32_t kind,
                               iris_area *out);

static inline size_t iris_area_bytes(const iris_area *area)
{
    return area->row_bytes * area->rows;
}

static inline bool iris_area_needs_bounce(const iris_area *area)
{
    return area->is_bounced && iris_area_bytes(area) > IRIS_EAGER_BYTES;
}

/* NULL if none is spare. */
char *iris_bounce_take(iris_bounce_pool *pool);
void iris_buffer_give_back(iris_bounce_pool *pool, void *buffer);

/* Makes an area sendable. If it needs a bounce buffer, the pool must have one. */
iris_status iris_area_pack(iris_proxy *proxy, const iris_area *area, iris_bounce_pool *pool,
                           iris_payload *out);

/* Makes what adapters have written to the GPU visible to kernels that are running. */
iris_status iris_gpu_flush(iris_proxy *proxy);

/* These are complete on return. */
iris_status iris_area_write(iris_proxy *proxy, const iris_area *area, const char *packed);
iris_status iris_area_fill(iris_proxy *proxy, const iris_area *area, int byte);
iris_status iris_word_signal(iris_proxy *proxy, uint64_t *word, uint64_t value, int op);

/* tasks.c */

iris_status iris_tasks_start(iris_proxy *proxy);
void iris_tasks_end(iris_proxy *proxy);

/* The tasks of a batch are done in any order, and all by the time that running it returns. Adding
 * one may run those before it. */
iris_status iris_tasks_add(iris_proxy *proxy, const iris_task_ *task);
iris_status iris_tasks_run(iris_proxy *proxy);

/* Runs one task. `old` is as in iris_task_, both before and after. */
iris_status iris_task_on_word(iris_proxy *proxy, enum iris_task_kind_ kind, void *word,
                              size_t bytes, uint64_t value, uint64_t *old);

/* atomic.c */

/* `op` is an iris_rmw_, and is checked. */
iris_status iris_word_apply(iris_proxy *proxy, void *word, size_t bytes, unsigned op,
                            uint64_t value, uint64_t expected, uint64_t *old);

/* inquiry.c */

void iris_inquiries_send(iris_proxy *proxy);
iris_status iris_inquiry_receive(const iris_receive *receive);

/* tree.c */

void iris_trees_prepare(iris_proxy *proxy);
void iris_trees_release(iris_proxy *proxy);
void iris_trees_serve(iris_proxy *proxy, bool ticked);

/* A message of the communicator. It may keep the receive's data. */
iris_status iris_tree_receive(iris_receive *receive);

/* Records that a rank is gone, for the domain's hosts and kernels. */
void iris_note_gone(iris_proxy *proxy, int rank, int presence);
