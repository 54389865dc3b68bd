/* The public calls for messages. */
#include "host/collective/collective.h"
#include "lib/copy/policy.h"

#include <stdlib.h>
#include <string.h>

#define SLOT_BITS 16 /* of an id: its entry among those started */

void iris_plan_messages(iris_context *ctx)
{
    const iris_workspace *space = &ctx->workspace;
    const bool on_cpu = iris_is_cpu(ctx->driver);
    char *start = space->start;
    /* So that one context refuses another's ids. */
    ctx->messages.ids = ctx->serial % (1 << 15) << 32;
    ctx->messages.plan = (iris_message_plan){
        ctx->device,
        (void *)(start + space->message_state),
        (void *)(start + space->open_messages),
        (void *)(start + space->unclaimed),
        (void *)(start + space->replies),
        (void *)(start + space->peer_counts),
        start + space->rings,
        start + space->message_buffers,
        space->message_capacity,
        space->cells,
        space->inline_bytes,
        space->eager_bytes,
        space->chunk_bytes,
        space->chunks,
        .direct_bytes = on_cpu ? 4 << 20 : 512 << 10,
        .streaming_from = on_cpu ? iris_streaming_from(IRIS_TRANSFER_SHARE) : UINT64_MAX,
    };
}

iris_launch_shape iris_message_shape(const iris_context *ctx, uint32_t blocks)
{
    return (iris_launch_shape){blocks, iris_is_cpu(ctx->driver) ? 1 : IRIS_MESSAGE_THREADS,
                               sizeof(iris_message_shared)};
}

iris_status iris_launch_batch(iris_context *ctx, const iris_message_batch *batch, uint32_t blocks,
                              iris_stream stream)
{
    if (!stream && iris_is_cpu(ctx->driver)) {
        iris_run_messages(&ctx->messages.plan, batch);
        return IRIS_OK;
    }
    iris_message_args args = {ctx->messages.plan};
    memcpy(&args.batch, batch,
           offsetof(iris_message_batch, posts) + batch->count * sizeof *batch->posts);
    return ctx->driver->backend->launch(ctx->driver, &iris_message_kernel,
                                        iris_message_shape(ctx, blocks), &args, stream);
}

static uint32_t blocks_for(const iris_context *ctx, uint64_t bytes)
{
    return iris_is_cpu(ctx->driver)
               ? 1
               : (uint32_t)iris_min(bytes / ctx->messages.plan.chunk_bytes + 1,
                                    iris_min(IRIS_MESSAGE_BLOCKS, ctx->workspace.most_blocks));
}

static uint64_t new_id(iris_context *ctx)
{
    return (atomic_fetch_add_explicit(&ctx->messages.ids, 1, memory_order_relaxed) + 1)
           << SLOT_BITS;
}

iris_status iris_run_batch(iris_context *ctx, iris_message_batch *batch, iris_stream stream)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < batch->count; i++)
        bytes += batch->posts[i].bytes;
    const uint32_t blocks = blocks_for(ctx, bytes);
    batch->id = new_id(ctx);
    if (blocks > 1) {
        batch->goal = IRIS_GOAL_START;
        IRIS_TRY(iris_launch_batch(ctx, batch, 1, stream));
        batch->count = 0;
    }
    batch->goal = IRIS_GOAL_FINISH;
    return iris_launch_batch(ctx, batch, blocks, stream);
}

/* Fills in a batch of one. The rest of it stays as it is, since clearing that takes as long as a
 * small message. */
static iris_status prepare(iris_context *ctx, iris_message_post post, iris_stream stream,
                           iris_message_batch *batch)
{
    uint64_t offset;
    IRIS_TRY(iris_check_context(ctx));
    IRIS_TRY(iris_check_not_aborted(&ctx->comm));
    if (stream)
        IRIS_TRY(iris_check_stream(ctx, stream));
    /* Refusing a message over an earlier mismatch would leave its peer waiting. */
    if (iris_has_fault_other_than_mismatch(ctx))
        IRIS_TRY(iris_take_fault(ctx));
    if (post.is_send || post.peer != IRIS_ANY_RANK)
        IRIS_TRY(iris_check_rank(ctx, "peer", post.peer));
    if (post.tag < (post.is_send ? 0 : IRIS_ANY_TAG))
        return iris_fail(IRIS_ERR_ARGUMENT, "tag is %d, but tags are 0 or more", post.tag);
    if (post.bytes > IRIS_LARGEST_PIECE)
        return iris_fail(IRIS_ERR_ARGUMENT, "the size is %zu, and a message holds less than 1 TiB",
                         (size_t)post.bytes);
    IRIS_TRY(iris_examine_buffer(ctx, post.is_send ? "src" : "dst", post.buffer, post.bytes, 1,
                                 &offset));
    if (post.origin)
        IRIS_TRY(iris_examine_buffer(ctx, "origin", (char *)post.origin, sizeof(iris_origin), 4,
                                     &offset));
    post.element = (uint32_t)iris_element_code(ctx);
    batch->gate = NULL;
    batch->count = 1;
    batch->posts[0] = post;
    return IRIS_OK;
}

static iris_status transfer(iris_context *ctx, iris_message_post post, iris_stream stream)
{
    iris_message_batch batch;
    IRIS_TRY(prepare(ctx, post, stream, &batch));
    IRIS_TRY(iris_run_batch(ctx, &batch, stream));
    return stream ? IRIS_OK : iris_take_fault(ctx);
}

iris_status iris_send(iris_context *ctx, const void *src, size_t bytes, int peer, int tag,
                      iris_stream stream)
{
    return IRIS_STREAM_CALL(
        transfer(ctx, (iris_message_post){(char *)src, bytes, peer, tag, .is_send = 1}, stream),
        bytes, peer);
}

iris_status iris_recv(iris_context *ctx, void *dst, iris_origin *origin, size_t bytes, int peer,
                      int tag, iris_stream stream)
{
    return IRIS_STREAM_CALL(
        transfer(ctx, (iris_message_post){dst, bytes, peer, tag, (int32_t *)origin}, stream), bytes,
        peer);
}

/* The kernel's table keeps room for one batch beside them. */
static uint32_t most_started(const iris_messages *messages)
{
    return messages->plan.capacity - IRIS_BATCH_POSTS;
}

/* With the lock. Spare entries are linked by their distance from the next one, so zeros will do. */
static iris_status note_start(iris_messages *messages, uint64_t *id, uint64_t bytes,
                              iris_stream stream)
{
    if (messages->count == most_started(messages))
        return iris_fail(IRIS_ERR_MEMORY,
                         "%u messages are open, which is the most; wait for some of them first",
                         messages->count);
    if (!messages->started &&
        !(messages->started = calloc(most_started(messages), sizeof(iris_started))))
        return iris_fail_no_memory();
    iris_started *entry = &messages->started[messages->spare];
    entry->id = *id += messages->spare;
    entry->stream = stream;
    messages->spare += entry->next_spare + 1;
    messages->largest = messages->count++ && messages->largest > bytes ? messages->largest : bytes;
    return IRIS_OK;
}

static iris_status note_end(iris_context *ctx, uint64_t id, iris_stream *stream, uint32_t *blocks)
{
    iris_messages *messages = &ctx->messages;
    const uint32_t slot = (uint32_t)(id % (1 << SLOT_BITS));
    pthread_mutex_lock(&messages->lock);
    const bool is_open =
        id && messages->count && slot < most_started(messages) && messages->started[slot].id == id;
    if (is_open) {
        *stream = messages->started[slot].stream;
        *blocks = blocks_for(ctx, messages->largest);
        messages->started[slot] = (iris_started){.next_spare = messages->spare - slot - 1};
        messages->spare = slot;
        messages->count--;
    }
    pthread_mutex_unlock(&messages->lock);
    return is_open ? IRIS_OK
                   : iris_fail(IRIS_ERR_ARGUMENT,
                               "%#llx is no message of this context, or was already waited for",
                               (unsigned long long)id);
}

static iris_status start(iris_context *ctx, iris_message_post post, iris_stream stream,
                         iris_message_id *out)
{
    iris_message_batch batch;
    IRIS_TRY(prepare(ctx, post, stream, &batch));
    IRIS_NEED(out);
    IRIS_TRY(iris_start_message_progress(ctx->shared->root));
    batch.id = new_id(ctx);
    batch.goal = IRIS_GOAL_START;
    pthread_mutex_lock(&ctx->messages.lock);
    iris_status status = note_start(&ctx->messages, &batch.id, post.bytes, stream);
    pthread_mutex_unlock(&ctx->messages.lock);
    IRIS_TRY(status);
    uint32_t blocks;
    if ((status = iris_launch_batch(ctx, &batch, 1, stream)) == IRIS_OK)
        *out = batch.id;
    else
        note_end(ctx, batch.id, &stream, &blocks);
    return status;
}

iris_status iris_isend(iris_context *ctx, const void *src, size_t bytes, int peer, int tag,
                       iris_stream stream, iris_message_id *out)
{
    return IRIS_STREAM_CALL(
        start(ctx, (iris_message_post){(char *)src, bytes, peer, tag, .is_send = 1}, stream, out),
        bytes, peer);
}

iris_status iris_issend(iris_context *ctx, const void *src, size_t bytes, int peer, int tag,
                        iris_stream stream, iris_message_id *out)
{
    const iris_message_post post = {(char *)src, bytes,        peer,
                                    tag,         .is_send = 1, .is_synchronous = 1};
    return IRIS_STREAM_CALL(start(ctx, post, stream, out), bytes, peer);
}

iris_status iris_irecv(iris_context *ctx, void *dst, iris_origin *origin, size_t bytes, int peer,
                       int tag, iris_stream stream, iris_message_id *out)
{
    return IRIS_STREAM_CALL(
        start(ctx, (iris_message_post){dst, bytes, peer, tag, (int32_t *)origin}, stream, out),
        bytes, peer);
}

static iris_status wait_for(iris_context *ctx, iris_message_id message, uint32_t blocks,
                            iris_stream stream)
{
    iris_message_batch batch;
    if (stream)
        IRIS_TRY(iris_check_stream(ctx, stream));
    batch.id = message;
    batch.gate = NULL;
    batch.goal = IRIS_GOAL_FINISH;
    batch.count = 0;
    IRIS_TRY(iris_launch_batch(ctx, &batch, blocks, stream));
    return stream ? IRIS_OK : iris_take_fault(ctx);
}

iris_status iris_wait_message(iris_context *ctx, iris_message_id message)
{
    iris_stream stream = NULL;
    uint32_t blocks = 0;
    IRIS_TRY(iris_report(ctx, __func__, iris_check_context(ctx)));
    IRIS_TRY(iris_report(ctx, __func__, note_end(ctx, message, &stream, &blocks)));
    return IRIS_STREAM_CALL(wait_for(ctx, message, blocks, stream), 0, -1);
}
