#include "agent/initiator/transfer.h"

#include "agent/initiator/list.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

void iris_status_save(iris_saved_status *saved, iris_status status)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a finished transfer is off its peer's lists */
    if (saved->status == IRIS_OK)
        *saved = (iris_saved_status){status, strdup(iris_error_text())};
}

iris_status iris_status_restore(const iris_saved_status *saved)
{
    if (saved->status == IRIS_OK)
        return IRIS_OK;
    return iris_fail(saved->status, "%s",
                     saved->text ? saved->text : "there was no memory to keep the cause");
}

iris_status iris_transfer_allocate(iris_peer *peer, size_t blocks, iris_transfer **out)
{
    if (blocks > IRIS_MOST_BLOCKS)
        return iris_fail(IRIS_ERR_ARGUMENT, "a transfer holds at most %zu blocks",
                         IRIS_MOST_BLOCKS);
    iris_transfer *transfer = iris_allocate_large(sizeof *transfer + blocks * sizeof(iris_piece));
    if (!transfer)
        return iris_fail_no_memory();
    *transfer = (iris_transfer){.peer = iris_peer_ref(peer),
                                .pieces = (iris_piece *)(transfer + 1),
                                .block_count = blocks,
                                .has_one_remote_region = true,
                                .result = IRIS_ERR_ARGUMENT,
                                .fd = -1};
    *out = transfer;
    return IRIS_OK;
}

void iris_transfer_free(iris_transfer *transfer)
{
    for (size_t i = 0; i < transfer->request_count; i++)
        free(transfer->requests[i].text);
    if (transfer->fd >= 0)
        close(transfer->fd);
    iris_peer_unref(transfer->peer);
    free(transfer->requests);
    free(transfer->post.failure.text);
    free(transfer->notification);
    free(transfer);
}

iris_status iris_transfer_outcome(const iris_transfer *transfer, bool of_the_rest)
{
    if (transfer->result == IRIS_PENDING)
        return IRIS_PENDING;
    if (transfer->post.posted_at == 0)
        return iris_fail(IRIS_ERR_ARGUMENT, "the transfer has not been posted");
    IRIS_TRY(iris_status_restore(&transfer->post.failure));
    for (size_t i = 0; !of_the_rest && transfer->refused_count; i++)
        IRIS_TRY(iris_status_restore(&transfer->requests[i]));
    return IRIS_OK;
}

void iris_transfer_enqueue(iris_transfer *transfer)
{
    iris_peer *peer = transfer->peer;
    transfer->post.before = peer->last_waiting;
    *(peer->last_waiting ? &peer->last_waiting->post.after : &peer->first_waiting) = transfer;
    peer->last_waiting = transfer;
}

static void dequeue(iris_transfer *transfer)
{
    iris_peer *peer = transfer->peer;
    const iris_post *post = &transfer->post;
    *(post->before ? &post->before->post.after : &peer->first_waiting) = post->after;
    *(post->after ? &post->after->post.before : &peer->last_waiting) = post->before;
}

iris_transfer *iris_transfer_start_next(iris_peer *peer)
{
    iris_transfer *transfer = peer->first_waiting;
    if (!transfer || peer->next_ticket - peer->oldest_ticket == IRIS_WINDOW)
        return NULL;
    dequeue(transfer);
    transfer->post.ticket = peer->next_ticket++;
    transfer->post.phase = IRIS_PHASE_STREAM;
    return peer->running[transfer->post.ticket % IRIS_WINDOW] = transfer;
}

static iris_status outcome_of(const iris_transfer *transfer)
{
    iris_status status = transfer->post.failure.status;
    for (size_t i = 0; status == IRIS_OK && transfer->refused_count; i++)
        status = transfer->requests[i].status;
    return status;
}

static void add_to_trace(const iris_transfer *transfer)
{
    iris_trace_event event = {.begin = (uint64_t)(transfer->post.posted_at * 1e9),
                              .end = iris_trace_clock(),
                              .bytes = transfer->bytes,
                              .peer = -1,
                              .overlaps = true};
    snprintf(event.name, sizeof event.name, "%s with %.36s",
             outcome_of(transfer) == IRIS_OK ? "transfer" : "failed transfer",
             transfer->peer->id.name);
    iris_trace_add(transfer->peer->agent->trace, &event);
}

void iris_transfer_finish(iris_transfer *transfer)
{
    iris_peer *peer = transfer->peer;
    iris_post *post = &transfer->post;
    if (post->ticket)
        peer->running[post->ticket % IRIS_WINDOW] = NULL;
    else
        dequeue(transfer);
    while (peer->oldest_ticket < peer->next_ticket && !iris_running(peer, peer->oldest_ticket))
        peer->oldest_ticket++;
    iris_post_drop_event(post);
    post->seconds = iris_now() - post->posted_at;
    if (peer->agent->trace)
        add_to_trace(transfer);
    atomic_store(&transfer->result, outcome_of(transfer));
    if (transfer->fd >= 0)
        eventfd_write(transfer->fd, 1);
    if (transfer->is_orphan)
        iris_transfer_free(transfer);
    pthread_cond_broadcast(&peer->changed);
}

void iris_transfer_fail(iris_transfer *transfer, iris_status status)
{
    iris_post *post = &transfer->post;
    if (post->phase == IRIS_PHASE_FAILING)
        return;
    iris_status_save(&post->failure, status);
    post->phase = IRIS_PHASE_FAILING;
    if (!post->ticket) {
        iris_transfer_finish(transfer);
        return;
    }
    const iris_peer *peer = transfer->peer;
    if (peer->ops->revoke)
        peer->ops->revoke(peer->channel, post->ticket, &post->fencing);
    post->fencing.failed_at = iris_now();
    post->fencing.has_timed_out = status == IRIS_ERR_TIMEOUT;
}

void iris_peer_abandon_transfers(iris_peer *peer)
{
    while (!iris_peer_is_idle(peer)) {
        iris_transfer *transfer =
            peer->first_waiting ? peer->first_waiting : iris_running(peer, peer->oldest_ticket);
        iris_status_save(&transfer->post.failure, iris_peer_fail_ended(peer));
        iris_transfer_finish(transfer);
    }
}
