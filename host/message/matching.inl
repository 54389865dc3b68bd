/* The life of a send and of a receive. All of it is for the one thread that holds the lock.
 * Whatever needs more than a few bytes copied becomes its block's job, of which a block has one at
 * a time. */
#pragma once

#include "ring.inl"

enum stage {
    POSTED,
    BUSY,       /* a send's data is being copied into a buffer; a receive's comes in chunks */
    OFFERED,    /* a send waits for its reply */
    COPYING,    /* a send fills chunks; a receive copies from the sender's memory */
    MISMATCHED, /* until its waiter has reported that */
    COMPLETE
};

/* The low bits of a reply. Above them is the receive's index, or its side of the message. */
enum reply {
    REPLY_DONE = 1,
    REPLY_READY,
    REPLY_MISMATCH
};

#define TAKE_ENTRY(list, table, index)                     \
    do {                                                   \
        (index) = (list).spare;                            \
        if (index)                                         \
            (list).spare = (table)[index].next;            \
        else                                               \
            (index) = ++(list).used;                       \
        (table)[index].next = 0;                           \
        if ((list).last)                                   \
            (table)[(list).last].next = (uint16_t)(index); \
        else                                               \
            (list).first = (index);                        \
        (list).last = (index);                             \
    } while (0)

#define DROP_ENTRY(list, table, index, before)          \
    do {                                                \
        if (before)                                     \
            (table)[before].next = (table)[index].next; \
        else                                            \
            (list).first = (table)[index].next;         \
        if ((list).last == (index))                     \
            (list).last = (before);                     \
        (table)[index].next = (uint16_t)(list).spare;   \
        (list).spare = (index);                         \
    } while (0)

IRIS_FUNCTION int is_full(const plan_t *plan, const iris_message_list *list)
{
    return !list->spare && list->used == plan->capacity;
}

IRIS_FUNCTION void set_stage(const plan_t *plan, iris_open_message *message, enum stage stage)
{
    message->stage = (uint16_t)stage;
    plan->state->moves++;
}

IRIS_FUNCTION void copy_few(void *to, const void *from, uint64_t bytes)
{
    iris_copy_lanes_((char *)to, (const char *)from, bytes, 0, 1);
}

IRIS_FUNCTION void begin_job(const plan_t *plan, iris_message_job *job, uint32_t index, uint64_t at,
                             uint64_t bytes, int buffer)
{
    iris_open_message *message = &plan->open[index];
    job->message = index;
    job->at = at;
    job->bytes = bytes;
    job->buffer = buffer;
    job->is_direct = message->is_direct;
    message->claimed += bytes;
    plan->state->jobs++;
}

IRIS_FUNCTION uint64_t next_bytes(const iris_open_message *message, uint64_t most)
{
    const uint64_t left = message->post.bytes - message->claimed;
    return left < most ? left : most;
}

/* The job holds a place in the ring, for the cell that follows it. */
IRIS_FUNCTION void begin_filling(const plan_t *plan, iris_message_job *job, uint32_t index,
                                 int buffer)
{
    const iris_open_message *send = &plan->open[index];
    job->to = buffer_at(plan, buffer);
    job->from = send->post.buffer + send->claimed;
    job->peer = -1;
    job->streaming = 0;
    plan->peers[send->post.peer].reserved++;
    begin_job(plan, job, index, send->claimed,
              next_bytes(send, buffer < IRIS_EAGER_BUFFERS ? plan->eager_bytes : plan->chunk_bytes),
              buffer);
}

IRIS_FUNCTION void begin_pulling(const plan_t *plan, iris_message_job *job, uint32_t index,
                                 uint64_t where, uint64_t at, uint64_t bytes, int buffer)
{
    const iris_open_message *receive = &plan->open[index];
    job->to = receive->post.buffer + at;
    job->from = plan->dev.heap_ + (int64_t)where;
    job->peer = receive->post.peer;
    job->streaming = receive->post.bytes >= plan->streaming_from;
    begin_job(plan, job, index, at, bytes, buffer);
}

IRIS_FUNCTION void announce(const plan_t *plan, iris_cell *cell, const iris_open_message *send,
                            enum iris_cell_kind kind, uint32_t index, const char *data)
{
    cell->bytes = send->post.bytes;
    cell->where = iris_offset_(&plan->dev, data);
    cell->tag = send->post.tag;
    cell->index = (uint16_t)index;
    cell->kind = (uint8_t)kind;
    cell->element = (uint8_t)send->post.element;
    plan->peers[send->post.peer].announced++;
    send_cell(plan, send->post.peer, cell);
}

IRIS_FUNCTION void open_send(const plan_t *plan, iris_message_shared *shared, uint32_t index)
{
    iris_open_message *send = &plan->open[index];
    const uint64_t bytes = send->post.bytes;
    const int is_inline = bytes <= (send->post.is_synchronous ? 0 : plan->inline_bytes);
    if (!is_inline && !send->post.is_synchronous && bytes <= plan->eager_bytes) {
        if (shared->job.message)
            return;
        const int buffer = lend_buffer(plan, 0, IRIS_EAGER_BUFFERS);
        if (buffer >= 0) {
            begin_filling(plan, &shared->job, index, buffer);
            set_stage(plan, send, BUSY);
            return;
        }
    }
    const enum iris_cell_kind kind =
        is_inline                                                            ? IRIS_CELL_INLINE
        : iris_offset_(&plan->dev, send->post.buffer) < plan->dev.heap_size_ ? IRIS_CELL_DIRECT
                                                                             : IRIS_CELL_PIPELINED;
    if (kind == IRIS_CELL_INLINE)
        copy_few(shared->cell.data, send->post.buffer, bytes);
    else
        iris_store64_(&plan->replies[index], 0, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    announce(plan, &shared->cell, send, kind, index, send->post.buffer);
    set_stage(plan, send, kind == IRIS_CELL_INLINE ? COMPLETE : OFFERED);
}

IRIS_FUNCTION void advance_send(const plan_t *plan, iris_message_shared *shared, uint32_t index)
{
    iris_open_message *send = &plan->open[index];
    const int peer = send->post.peer;
    if (send->stage == POSTED && send->where == plan->peers[peer].announced &&
        has_room(plan, peer)) {
        open_send(plan, shared, index);
    } else if (send->stage == OFFERED && iris_poll_(&plan->replies[index], IRIS_CMP_NE, 0)) {
        const uint64_t reply = iris_load64_(&plan->replies[index], IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
        send->where = reply / 4;
        set_stage(plan, send,
                  reply % 4 == REPLY_DONE    ? COMPLETE
                  : reply % 4 == REPLY_READY ? COPYING
                                             : MISMATCHED);
    }
    if (send->stage != COPYING || send->claimed == send->post.bytes || shared->job.message ||
        !has_room(plan, peer))
        return;
    const int buffer = lend_buffer(plan, IRIS_EAGER_BUFFERS, plan->chunks);
    if (buffer >= 0)
        begin_filling(plan, &shared->job, index, buffer);
}

IRIS_FUNCTION int wants(const iris_open_message *receive, int peer, int tag)
{
    return !receive->post.is_send && receive->stage == POSTED &&
           (receive->post.peer == peer || receive->post.peer < 0) &&
           (receive->post.tag == tag || (receive->post.tag == -1 && tag >= 0));
}

IRIS_FUNCTION void match(const plan_t *plan, uint32_t index, int peer, const iris_cell *header)
{
    iris_open_message *receive = &plan->open[index];
    iris_message_post *post = &receive->post;
    const int fits = header->bytes == post->bytes && header->element == post->element;
    post->peer = peer;
    post->tag = header->tag;
    receive->partner = header->index;
    receive->is_direct = header->kind == IRIS_CELL_DIRECT;
    receive->where = fits ? header->where : IRIS_MESSAGE_SIDE(header->bytes, header->element, 1);
    if (fits && post->origin) {
        post->origin[0] = peer;
        post->origin[1] = header->tag;
    }
    if (fits && header->kind == IRIS_CELL_INLINE)
        copy_few(post->buffer, header->data, post->bytes);
    set_stage(plan, receive,
              !fits                                 ? MISMATCHED
              : header->kind == IRIS_CELL_INLINE    ? COMPLETE
              : header->kind == IRIS_CELL_PIPELINED ? BUSY
                                                    : COPYING);
    if (header->kind == IRIS_CELL_INLINE || receive->stage == COPYING)
        return;
    tell_word(plan, peer,
              header->kind == IRIS_CELL_EAGER ? &plan->state->returned[header->index]
                                              : &plan->replies[header->index],
              fits ? 4 * index + REPLY_READY
                   : 4 * IRIS_MESSAGE_SIDE(post->bytes, post->element, 0) + REPLY_MISMATCH);
}

/* Takes a peer's next cell, if it can. */
IRIS_FUNCTION int take_cell(const plan_t *plan, iris_message_job *job, int peer)
{
    iris_message_state *state = plan->state;
    const iris_cell *cell = peek(plan, peer);
    if (!cell)
        return 0;
    uint32_t index = state->open.first;
    if (cell->kind == IRIS_CELL_CHUNK) {
        if (job->message)
            return 0;
        begin_pulling(plan, job, cell->index, cell->where, cell->data[0], cell->bytes, cell->tag);
    } else {
        while (index && !wants(&plan->open[index], peer, cell->tag))
            index = plan->open[index].next;
        if (index) {
            match(plan, index, peer, cell);
        } else if (is_full(plan, &state->unclaimed)) {
            return 0;
        } else {
            TAKE_ENTRY(state->unclaimed, plan->unclaimed, index);
            copy_cell(&plan->unclaimed[index].cell, cell);
            plan->unclaimed[index].peer = peer;
        }
    }
    consume(plan, peer);
    return 1;
}

/* A rank reads only the rings of peers that it waits for. */
IRIS_FUNCTION void advance_receive(const plan_t *plan, iris_message_job *job, uint32_t index)
{
    iris_open_message *receive = &plan->open[index];
    const uint32_t ranks = (uint32_t)plan->dev.num_ranks;
    IRIS_NO_UNROLL_
    for (uint32_t silent = 0; receive->stage <= BUSY && silent < ranks;) {
        const int is_open_to_all = receive->post.peer < 0;
        if (is_open_to_all)
            plan->state->next_sender = (plan->state->next_sender + 1) % ranks;
        const int peer = is_open_to_all ? (int)plan->state->next_sender : receive->post.peer;
        if (!take_cell(plan, job, peer))
            silent += is_open_to_all ? 1 : ranks;
    }
    if (receive->stage == COPYING && receive->claimed < receive->post.bytes && !job->message)
        begin_pulling(plan, job, index, receive->where + receive->claimed, receive->claimed,
                      next_bytes(receive, plan->direct_bytes),
                      receive->is_direct ? -1 : receive->partner);
}

/* Returns its index. The list of open messages must not be full. */
IRIS_FUNCTION uint32_t add_message(const plan_t *plan, const iris_message_post *post, uint64_t id)
{
    iris_message_state *state = plan->state;
    uint32_t index;
    TAKE_ENTRY(state->open, plan->open, index);
    iris_open_message *message = &plan->open[index];
    message->post = *post;
    message->id = id;
    message->claimed = message->done = 0;
    message->is_direct = 0;
    message->stage = POSTED;
    state->moves++;
    if (post->is_send) {
        message->where = plan->peers[post->peer].posted++;
        return index;
    }
    IRIS_NO_UNROLL_
    for (uint32_t at = state->unclaimed.first, before = 0; at;
         before = at, at = plan->unclaimed[at].next) {
        if (wants(message, plan->unclaimed[at].peer, plan->unclaimed[at].cell.tag)) {
            match(plan, index, plan->unclaimed[at].peer, &plan->unclaimed[at].cell);
            DROP_ENTRY(state->unclaimed, plan->unclaimed, at, before);
            break;
        }
    }
    return index;
}

IRIS_FUNCTION void end_job(const plan_t *plan, iris_message_shared *shared)
{
    iris_message_job *job = &shared->job;
    iris_open_message *message = &plan->open[job->message];
    iris_cell *cell = &shared->cell;
    const int peer = message->post.peer,
              is_last = (message->done += job->bytes) == message->post.bytes;
    if (!message->post.is_send) {
        if (job->buffer >= 0 || is_last)
            tell_word(plan, peer,
                      job->buffer >= 0 ? &plan->state->returned[job->buffer]
                                       : &plan->replies[message->partner],
                      REPLY_DONE);
    } else if (job->buffer < IRIS_EAGER_BUFFERS) {
        announce(plan, cell, message, IRIS_CELL_EAGER, (uint32_t)job->buffer, job->to);
    } else {
        cell->bytes = job->bytes;
        cell->where = iris_offset_(&plan->dev, job->to);
        cell->tag = job->buffer;
        cell->index = (uint16_t)message->where;
        cell->kind = IRIS_CELL_CHUNK;
        cell->data[0] = job->at;
        send_cell(plan, peer, cell);
    }
    plan->peers[peer].reserved -= message->post.is_send;
    set_stage(plan, message, is_last ? COMPLETE : (enum stage)message->stage);
}
