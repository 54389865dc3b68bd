/* A context, and what the files that work on one share. */
#pragma once

#include "extension.h"

typedef struct iris_py_context {
    PyObject base;
    iris_context *ctx; /* NULL once it is released */
    /* Its blocks and its calls in progress. The last of them releases a context that is closed. */
    size_t users;
    unsigned generation; /* of the process: a forked child must leave the context alone */
    bool closed, interrupted, in_collective;
    int rank, size, gpu;
    char backend[8];
    char *heap;
    size_t heap_size;
    void *blocks;       /* those that live, in a tree of tsearch() */
    PyObject *messages; /* by id, what keeps the buffers of each open one */
    /* The context with the heap, which may be this one, and the list of its teams. A team holds a
     * reference to it, and is released with it at the latest. */
    struct iris_py_context *root, *next_team;
} iris_py_context;

/* A call into the library, from iris_py_begin() to iris_py_end(). Between the two, the thread has
 * no GIL, and Python's signal handlers run if the call waits. */
typedef struct iris_py_call {
    iris_py_context *context;
    PyThreadState *thread;
    bool collective, interrupted;
} iris_py_call;

int iris_py_check_usable(const iris_py_context *context);
int iris_py_begin(iris_py_call *call, iris_py_context *context, bool collective);
int iris_py_end(iris_py_call *call, iris_status status);

static inline PyObject *iris_py_end_with_none(iris_py_call *call, iris_status status)
{
    return iris_py_end(call, status) < 0 ? NULL : Py_NewRef(Py_None);
}

/* lifetime.c */

int iris_py_watch_forks(void);
unsigned iris_py_generation(void);
void iris_py_drop_user(iris_py_context *context);

/* Ends a context that nothing uses any more, without waiting for its peers. */
void iris_py_release(iris_py_context *context);

void iris_py_release_teams(iris_py_context *root);

/* Returns the memory of GPU contexts that could not be released at the time. */
void iris_py_release_parked(void);

/* exit.c */

/* A tracked context is aborted when the process fails or ends. */
int iris_py_track(iris_context *ctx);
void iris_py_untrack(const iris_context *ctx);
int iris_py_add_exit(PyObject *module);

/* The methods of Context, by file. Their signatures are in _core.pyi. */

extern PyTypeObject iris_py_block_type, iris_py_experts_type;

enum iris_py_collective {
    STREAM_BARRIER,
    BROADCAST,
    ALL_GATHER,
    ALL_TO_ALL,
    GATHER,
    SCATTER,
    REDUCE_SCATTER,
    ALL_REDUCE,
    REDUCE,
    SCAN,
    REFUSAL
};

enum iris_py_message {
    RECEIVE,
    SEND,
    SYNCHRONOUS_SEND
};

enum iris_py_experts_call {
    DISPATCH,
    DISPATCH_SEND,
    DISPATCH_RECEIVE,
    COMBINE,
    COMBINE_SEND,
    COMBINE_RECEIVE,
    SEND_WEIGHTS
};

PyObject *iris_py_allocate(PyObject *self, PyObject *size);
PyObject *iris_py_holds(PyObject *self, PyObject *array);
PyObject *iris_py_peer_buffer(PyObject *self, PyObject *args);
PyObject *iris_py_kernel_table(PyObject *self, PyObject *unused);
PyObject *iris_py_move(PyObject *self, PyObject *args);
PyObject *iris_py_signal(PyObject *self, PyObject *args);
PyObject *iris_py_atomic(PyObject *self, PyObject *args);

PyObject *iris_py_barrier(PyObject *self, PyObject *unused);
PyObject *iris_py_sync(PyObject *self, PyObject *stream);
PyObject *iris_py_host_broadcast(PyObject *self, PyObject *args);
PyObject *iris_py_host_all_gather(PyObject *self, PyObject *mine);
PyObject *iris_py_collective(PyObject *self, PyObject *const *args, Py_ssize_t count);

PyObject *iris_py_all_reduce_rms_norm(PyObject *self, PyObject *args);
PyObject *iris_py_create_experts(PyObject *object, PyObject *args);

PyObject *iris_py_start_message(PyObject *self, PyObject *const *args, Py_ssize_t count);
PyObject *iris_py_wait_message(PyObject *self, PyObject *id);

/* Makes the open messages give up, so that their buffers may go. */
void iris_py_drop_messages(iris_py_context *context);

/* operands.c */

/* An array on the rank's device, with its type. */
int iris_py_get_operand(const iris_py_context *context, PyObject *array, const char *what,
                        unsigned flags, iris_py_shape *shape, iris_py_span *span);

/* Turns each rank's rows of an array into units of `unit` bytes. */
int iris_py_count_pieces(PyObject *rows, const char *what, const iris_py_span *whole, int ranks,
                         size_t unit, size_t *counts);

/* Of the operands of an uneven call, whose rows must be alike unless one is flat. */
int iris_py_check_rows(const iris_py_span *dst, const iris_py_span *src);

/* A converter for "O&", to an int. */
int iris_py_to_rank(PyObject *number, void *out);

/* Of a collective's operands, whose sizes fit. Spans without shapes pass. */
int iris_py_check_shapes(enum iris_py_collective kind, int ranks, const iris_py_span *dst,
                         const iris_py_span *src);

/* The spans have types and shapes. */
int iris_py_check_copy(PyObject *remote_array, const iris_py_span *remote, PyObject *local_array,
                       const iris_py_span *local);
