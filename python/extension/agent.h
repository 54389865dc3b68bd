/* What the files that bind transfer agents share. */
#pragma once

#include "extension.h"

#include <iris/agent.h>

/* agent.c */

/* The GIL guards every field. */
typedef struct iris_py_agent {
    PyObject base;
    iris_agent *handle;
    enum {
        IRIS_PY_OPEN,
        IRIS_PY_CLOSING,
        IRIS_PY_HELD_UP, /* closing timed out, and a thread repeats it */
        IRIS_PY_CLOSED
    } state;
    unsigned calls;      /* that are in the library now, without the GIL */
    unsigned generation; /* of the process, which a fork changes */
    PyObject *name;
    const char *name_text;   /* lives as long as `name` */
    PyObject *keepers;       /* from a registration to a list of what keeps its memory allocated */
    iris_transfer **dropped; /* still running when Python let go of them */
    size_t dropped_count, dropped_room, sweep_at;
} iris_py_agent;

bool iris_py_agent_is_inherited(const iris_py_agent *agent);
int iris_py_agent_check(const iris_py_agent *agent);

/* Brackets a call into the library, which runs without the GIL and holds off close(). */
PyThreadState *iris_py_agent_enter(iris_py_agent *agent);
void iris_py_agent_leave(iris_py_agent *agent, PyThreadState *thread);

/* Runs `call` so, or returns NULL from the function if the agent is closed. */
#define IRIS_PY_AGENT_CALL(status, agent, call)                \
    do {                                                       \
        if (iris_py_agent_check(agent) < 0)                    \
            return NULL;                                       \
        PyThreadState *thread_ = iris_py_agent_enter((agent)); \
        (status) = (call);                                     \
        iris_py_agent_leave((agent), thread_);                 \
    } while (0)

/* Takes over a running transfer, and lets it finish. */
void iris_py_agent_adopt(iris_py_agent *self, iris_transfer *transfer);

/* A wait is cut into slices, between which signal handlers run. None is no limit. */
int iris_py_deadline_after(PyObject *timeout, double *deadline);
double iris_py_next_slice(double deadline);

PyObject *iris_py_decode_name(const char *name);

/* agent_integers.c */

typedef struct iris_py_integers {
    const uint64_t *values;
    size_t count;
    PyObject *keeper; /* of the values, for the caller to release */
} iris_py_integers;

/* Neither takes a negative number. The second takes a sequence, an array or a tensor. */
int iris_py_read_integer(PyObject *object, const char *what, uint64_t *out);
int iris_py_read_integers(PyObject *object, const char *what, iris_py_integers *out);
PyObject *iris_py_pack_rows(PyObject *module, PyObject *args);

/* agent_blocks.c */

typedef struct iris_py_blocks {
    iris_descriptor *descriptors; /* never NULL */
    size_t count, room;
    bool has_folded;       /* so an index in an error is not the user's */
    bool has_uneven_items; /* one in the sequence gave several descriptors, or none */
    PyObject *names;       /* keeps the descriptors' names alive */
    const char *owner;
    iris_descriptor few[4];
} iris_py_blocks;

/* Reads Blocks, a Region, an array, a sequence of those, or Rows. With `folds`, rows at equal
 * distances become runs. Regions must be those of the agent `owner`, unless that is NULL. The
 * caller frees the result, after a failure too. */
int iris_py_read_blocks(PyObject *object, const char *what, const char *owner, bool folds,
                        iris_py_blocks *out);
void iris_py_free_blocks(iris_py_blocks *blocks);
int iris_py_add_blocks(PyObject *module);

/* The methods of Agent in agent_memory.c, agent_peers.c and transfer_making.c. */
typedef PyObject *iris_py_agent_method(iris_py_agent *self, PyObject *args);
iris_py_agent_method iris_py_register, iris_py_register_file, iris_py_deregister,
    iris_py_allocate_block, iris_py_regions, iris_py_find_region, iris_py_label, iris_py_peers,
    iris_py_metadata, iris_py_add_peer, iris_py_remove_peer, iris_py_check_peer,
    iris_py_call_listener, iris_py_events, iris_py_prepare, iris_py_pair, iris_py_select,
    iris_py_batch;
int iris_py_add_agent_memory(PyObject *module);
int iris_py_add_lists(PyObject *module);

/* transfer.c */

/* Takes over the handle, even on failure. */
PyObject *iris_py_new_transfer(iris_py_agent *agent, iris_transfer *handle);
int iris_py_add_transfer(PyObject *module);
