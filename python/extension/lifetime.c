/* Calls that release the GIL, and the end of a context once its last tensor is gone. */
#include "context.h"

#include <pthread.h>

typedef struct parked {
    iris_context *ctx;
    struct parked *next;
} parked;

static parked *parked_contexts;
static unsigned generation;

static void note_fork(void)
{
    generation++;
    parked_contexts = NULL;
}

int iris_py_watch_forks(void)
{
    if (pthread_atfork(NULL, NULL, note_fork) == 0)
        return 0;
    PyErr_NoMemory();
    return -1;
}

unsigned iris_py_generation(void)
{
    return generation;
}

/* Without memory for this, the heap stays until the process ends. */
static void park(iris_context *ctx)
{
    parked *entry = malloc(sizeof *entry);
    if (entry) {
        *entry = (parked){ctx, parked_contexts};
        parked_contexts = entry;
    }
}

static void leave_or_park(iris_context *ctx)
{
    iris_py_untrack(ctx);
    PyThreadState *thread = PyEval_SaveThread();
    const iris_status status = iris_leave(ctx);
    PyEval_RestoreThread(thread);
    if (status == IRIS_PENDING)
        park(ctx);
}

void iris_py_release_parked(void)
{
    parked *entry = parked_contexts;
    parked_contexts = NULL;
    for (parked *next; entry; entry = next) {
        next = entry->next;
        leave_or_park(entry->ctx);
        free(entry);
    }
}

/* Leaving waits for the whole GPU, whose kernels may be waiting for a peer or for this very thread.
 * A destructor can do neither that nor call them off, so it leaves the job to the next start or
 * close. */
void iris_py_release(iris_py_context *context)
{
    iris_py_drop_messages(context);
    iris_context *ctx = context->ctx;
    context->ctx = NULL;
    if (ctx && context->root == context)
        iris_py_release_teams(context);
    if (!ctx || context->generation != generation)
        return;
    if (context->gpu >= 0) {
        park(ctx);
    } else if (context->root == context) {
        leave_or_park(ctx);
    } else {
        context->root->users++; /* the root must not end meanwhile, in another thread */
        leave_or_park(ctx);
        if (--context->root->users == 0 && context->root->closed)
            iris_py_release(context->root);
    }
}

/* The list may change whenever one is released. */
void iris_py_release_teams(iris_py_context *root)
{
    for (iris_py_context *team = root->next_team; team;) {
        if (!team->ctx) {
            team = team->next_team;
            continue;
        }
        Py_INCREF(team);
        team->closed = true;
        iris_py_release(team);
        Py_DECREF(team);
        team = root->next_team;
    }
}

void iris_py_drop_user(iris_py_context *context)
{
    if (--context->users == 0 && context->closed)
        iris_py_release(context);
}

int iris_py_check_usable(const iris_py_context *context)
{
    if (context->generation != generation)
        iris_py_fail(IRIS_ERR_UNSUPPORTED, "a context does not survive fork; start a new one");
    else if (context->closed || context->root->closed)
        iris_py_fail(IRIS_ERR_ARGUMENT, "the context is closed");
    else if (context->interrupted)
        iris_py_fail(IRIS_ERR_CANCELLED,
                     "an interrupted call has left this rank out of step with the others; close "
                     "the context and start a new one");
    else
        return 0;
    return -1;
}

static int run_signal_handlers(void *user)
{
    iris_py_call *call = user;
    PyEval_RestoreThread(call->thread);
    call->interrupted = PyErr_CheckSignals() < 0;
    if (call->interrupted) {
        call->context->interrupted = true;
        iris_abort(call->context->ctx);
    }
    call->thread = PyEval_SaveThread();
    return call->interrupted;
}

int iris_py_begin(iris_py_call *call, iris_py_context *context, bool collective)
{
    if (iris_py_check_usable(context) < 0)
        return -1;
    if (collective && context->in_collective) {
        iris_py_fail(IRIS_ERR_BUSY,
                     "another thread, or the code that a signal handler interrupted, "
                     "is in a collective call of this context");
        return -1;
    }
    context->in_collective |= collective;
    context->users++;
    context->root->users += context->root != context;
    *call = (iris_py_call){context, NULL, collective, false};
    iris_set_interrupt_check(run_signal_handlers, call);
    call->thread = PyEval_SaveThread();
    return 0;
}

int iris_py_end(iris_py_call *call, iris_status status)
{
    iris_set_interrupt_check(NULL, NULL);
    PyEval_RestoreThread(call->thread);
    if (status != IRIS_OK && !call->interrupted)
        iris_py_raise(status);
    if (call->collective)
        call->context->in_collective = false;
    iris_py_drop_user(call->context);
    if (call->context->root != call->context)
        iris_py_drop_user(call->context->root);
    return status != IRIS_OK || call->interrupted ? -1 : 0;
}
