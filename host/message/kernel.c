/* The kernel for messages. The state of all of them is in device memory, so a graph can replay it,
 * and any block of any launch can move any of them on: its first thread takes a lock to find a copy
 * that is due, and then the whole block makes it. No block depends on another that has not started.
 *
 * As in the collectives, a rank only reads its peers' buffers. */
#define IRIS_NO_ARGS_COPY_
#define IRIS_MOST_THREADS_ IRIS_MESSAGE_THREADS

#include "matching.inl"

/* A launch in the background ends soon. Once it has had work, it waits a little for more. */
#define MOST_JOBS_TO_HELP 256
#define POLLS_TO_LINGER 256
#define MILLISECONDS_TO_CLAIM 500

/* What a block's first thread keeps from one job to the next. */
typedef struct progress {
    uint32_t posted, jobs;
} progress;

IRIS_FUNCTION void lock(const plan_t *plan)
{
    for (uint64_t polls = 1; iris_cas32_(&plan->state->lock, 0, 1, IRIS_ACQUIRE, IRIS_SCOPE_DEVICE);
         polls++)
        iris_pause_(&plan->dev, polls);
}

IRIS_FUNCTION void unlock(const plan_t *plan)
{
    iris_store32_(&plan->state->lock, 0, IRIS_RELEASE, IRIS_SCOPE_DEVICE);
}

/* Tells the host whether messages are left without a kernel to move them on. */
IRIS_FUNCTION void show(const plan_t *plan, uint32_t open)
{
    if (plan->state->shown != open)
        iris_store32_(&plan->dev.status_page_->open_messages, plan->state->shown = open,
                      IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
}

IRIS_FUNCTION uint64_t failure_of(const plan_t *plan)
{
    return iris_load64_(&plan->state->failure, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
}

/* A receiver that sees the program's later writes to an offered buffer sees this too. */
IRIS_FUNCTION void fail(const plan_t *plan, iris_status status)
{
    iris_store64_(&plan->state->failure, status, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    iris_system_fence_();
}

IRIS_FUNCTION void report(const plan_t *plan, uint32_t kind, const iris_open_message *message)
{
    const iris_message_post *post = &message->post;
    iris_report_(&plan->dev, iris_site_at_("", "", 0), kind, plan->state, post->peer,
                 (uint32_t)post->tag, IRIS_MESSAGE_SIDE(post->bytes, post->element, post->is_send),
                 message->where);
}

/* Moves every message on, or only the one at `only`. Returns an open one that has the id, or 0. */
IRIS_FUNCTION uint32_t advance_all(const plan_t *plan, iris_message_shared *shared, uint64_t id,
                                   uint32_t only, uint32_t before)
{
    iris_message_state *state = plan->state;
    uint32_t awaited = 0;
    IRIS_NO_UNROLL_
    for (uint32_t index = only ? only : state->open.first, next; index; index = next) {
        iris_open_message *message = &plan->open[index];
        if (message->post.is_send)
            advance_send(plan, shared, index);
        else if (!only)
            advance_receive(plan, &shared->job, index);
        if (message->stage == MISMATCHED && message->id == id) {
            report(plan, IRIS_FAULT_MESSAGE_, message);
            message->stage = COMPLETE;
        }
        next = message->next;
        if (message->stage == COMPLETE) {
            DROP_ENTRY(state->open, plan->open, index, before);
            continue;
        }
        awaited = message->id == id ? index : awaited;
        before = index;
    }
    return awaited;
}

/* With the lock. Returns a message that the launch still waits for, or 0 if it is done. */
IRIS_FUNCTION uint32_t take_turn(const plan_t *plan, const iris_message_batch *batch,
                                 iris_message_shared *shared, progress *own)
{
    iris_message_state *state = plan->state;
    for (;;) {
        const int posts = own->posted < batch->count && !is_full(plan, &state->open);
        const uint32_t before = posts ? state->open.last : 0;
        if (!posts && own->posted == batch->count &&
            (batch->goal == IRIS_GOAL_START ||
             (batch->goal == IRIS_GOAL_HELP && own->jobs == MOST_JOBS_TO_HELP)))
            return 0;
        const uint32_t added =
            posts ? add_message(plan, &batch->posts[own->posted++], batch->id) : 0;
        const uint32_t awaited = advance_all(
            plan, shared, batch->goal == IRIS_GOAL_FINISH ? batch->id : 0, added, before);
        if (!posts || shared->job.message)
            return own->posted < batch->count && !awaited ? plan->capacity : awaited;
    }
}

/* With the lock. A receive whose message is behind more than there is room for is taken back,
 * unless another thread soon claims some. One of a collective cannot be, so it waits for its
 * deadline. */
IRIS_FUNCTION void refuse_if_crowded_out(const plan_t *plan, iris_open_message *receive)
{
    iris_message_state *state = plan->state;
    const iris_message_post *post = &receive->post;
    if (post->is_send || receive->stage != POSTED || post->tag == IRIS_COLLECTIVE_TAG ||
        (post->peer >= 0 && !peek(plan, post->peer)))
        return;
    const uint64_t clock =
        iris_load64_(&plan->dev.status_page_->clock, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    if (state->crowded_after != state->moves) {
        state->crowded_after = state->moves;
        state->crowded_since = clock;
    } else if (clock - state->crowded_since >= MILLISECONDS_TO_CLAIM) {
        receive->where = IRIS_CROWDED_OUT;
        set_stage(plan, receive, MISMATCHED);
    }
}

/* By the first thread. It returns with a job, or else when the launch is done. */
IRIS_FUNCTION void find_job(const plan_t *plan, const iris_message_batch *batch,
                            iris_message_shared *shared, progress *own)
{
    iris_message_state *state = plan->state;
    iris_status status = IRIS_OK;
    uint64_t began = 0, moves = 0;
    for (uint64_t polls = 1;; polls++) {
        lock(plan);
        if (shared->job.message) {
            if (shared->senders_failure)
                fail(plan, shared->senders_failure == IRIS_ERR_TIMEOUT ? IRIS_ERR_TIMEOUT
                                                                       : IRIS_ERR_PEER);
            if (!failure_of(plan))
                end_job(plan, shared);
            shared->job.message = 0;
            state->jobs--;
            own->jobs++;
        }
        const uint32_t failure = (uint32_t)failure_of(plan);
        const uint32_t awaited = failure ? 0 : take_turn(plan, batch, shared, own);
        /* Another block's copy must not land after this launch has failed. */
        const int lingers = failure ? state->jobs != 0
                                    : batch->goal == IRIS_GOAL_HELP && own->jobs &&
                                          state->open.first && polls < POLLS_TO_LINGER;
        const int is_done = !shared->job.message && !awaited && !lingers;
        if (state->moves != moves) {
            moves = state->moves;
            began = 0;
            polls = 1;
            status = IRIS_OK;
        } else if (status != IRIS_OK && awaited) {
            report(plan, status == IRIS_ERR_PEER ? IRIS_FAULT_ABANDONED_ : IRIS_FAULT_TIMEOUT_,
                   &plan->open[awaited]);
            fail(plan, status);
        } else if (awaited && own->posted == batch->count && is_full(plan, &state->unclaimed)) {
            refuse_if_crowded_out(plan, &plan->open[awaited]);
        }
        if (is_done && failure && batch->goal != IRIS_GOAL_HELP)
            iris_report_(&plan->dev, iris_site_at_("", "", 0), IRIS_FAULT_BROKEN_, state, -1,
                         failure, 0, 0);
        show(plan, is_done && !failure && state->open.first ? 2 * (uint32_t)state->moves + 1 : 0);
        const int peer = awaited ? plan->open[awaited].post.peer : plan->dev.rank;
        unlock(plan);
        if (is_done || shared->job.message)
            return;
        iris_pause_(&plan->dev, polls);
        if (polls % (IRIS_POLLS_PER_LOOK_ / 8) == 0 &&
            (!IRIS_TARGET_CPU || polls > plan->dev.spins_ / 64))
            status = iris_check_status_page_(&plan->dev, &began, peer);
    }
}

/* A sender that has given up may have changed its heap while this was reading it. */
IRIS_FUNCTION void do_job(const plan_t *plan, iris_message_shared *shared, uint32_t lane,
                          uint32_t lanes)
{
    const iris_device *dev = &plan->dev;
    const iris_message_job *job = &shared->job;
    const uint64_t *failure = &plan->state->failure;
    const int peer = job->peer < 0 ? dev->rank : job->peer;
    if (iris_is_remote_(dev, peer)) {
        IRIS_NO_UNROLL_
        for (uint32_t checks = 0; checks <= job->is_direct; checks++) {
            const iris_status status = iris_complete_remote_(
                dev,
                iris_work_for_(dev, IRIS_WORK_GET_, peer,
                               checks ? (const void *)failure : job->from,
                               checks ? sizeof *failure : job->bytes),
                checks ? (void *)&shared->senders_failure : job->to, 0, IRIS_BLOCK);
            if (lane == 0 && status != IRIS_OK)
                fail(plan, IRIS_ERR_PEER);
        }
        return;
    }
    copy_result(job->to, (const char *)iris_translate_(dev, job->from, peer), job->bytes,
                (int)job->streaming, lane, lanes);
    if (!job->is_direct)
        return;
    if (lanes > 1)
        iris_sync(IRIS_BLOCK);
    if (lane == 0) {
        iris_system_fence_();
        shared->senders_failure =
            iris_load64_(iris_translate_(dev, failure, peer), IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    }
}

#if IRIS_TARGET_CPU
static
#else
IRIS_FUNCTION
#endif
    void
    run(const plan_t *plan, const iris_message_batch *batch, iris_message_shared *shared,
        uint32_t lane, uint32_t lanes)
{
    progress own = {0, 0};
    if (batch->gate && *batch->gate)
        return;
    if (lane == 0) {
        shared->job.message = 0;
        shared->senders_failure = 0;
        if (batch->count && batch->posts[0].is_send)
            (void)iris_fifo_sync_(&plan->dev);
    }
    for (;;) {
        if (lane == 0)
            find_job(plan, batch, shared, &own);
        if (lanes > 1)
            iris_sync(IRIS_BLOCK);
        if (!shared->job.message)
            return;
        do_job(plan, shared, lane, lanes);
        if (lanes > 1)
            iris_sync(IRIS_BLOCK);
    }
}

IRIS_KERNEL(iris_message_kernel, iris_message_args, args)
{
    run(&args->plan, &args->batch, (iris_message_shared *)iris_shared_memory(), iris_thread_index(),
        iris_block_size());
}

#if IRIS_TARGET_CPU
void iris_run_messages(const iris_message_plan *plan, const iris_message_batch *batch)
{
    iris_message_shared shared; /* clearing its cell would take as long as a small message */
    shared.job = (iris_message_job){0};
    run(plan, batch, &shared, 0, 1);
}
#endif
