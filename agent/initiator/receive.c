#include "agent/initiator/receive.h"

#include "agent/initiator/issue.h"
#include "agent/initiator/route.h"
#include "lib/cpu/memfd.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MESSAGE_COST 256 /* of a step's budget */

static void break_channel(iris_peer *peer, iris_status status)
{
    if (!peer->failure && (peer->failure = calloc(1, sizeof *peer->failure)))
        iris_error_keep(peer->failure, status);
    iris_peer_end(peer, IRIS_CLOSED_DETACHED);
}

static iris_status map_generations(iris_peer *peer)
{
    int fd;
    char *base;
    IRIS_TRY(peer->ops->take_fd(peer->channel, &fd));
    const iris_status status =
        iris_memfd_import(NULL, &(iris_handle){.size = IRIS_GENERATIONS_BYTES, .fd = fd}, &base);
    close(fd);
    if (status == IRIS_OK)
        peer->generations = (const void *)base;
    return status;
}

static iris_status take_welcome(iris_peer *peer, const iris_message *message)
{
    if (iris_peer_has_ended(peer))
        return IRIS_OK;
    IRIS_TRY(iris_message_outcome(message));
    if (peer->state == IRIS_STATE_CONNECTED)
        return iris_fail(IRIS_ERR_MISMATCH, "it welcomed this agent twice");
    if (peer->ops->take_fd)
        IRIS_TRY(map_generations(peer));
    snprintf(peer->transport, sizeof peer->transport, "%s",
             peer->ops->transport ? peer->ops->transport(peer->channel) : "shm");
    peer->state = IRIS_STATE_CONNECTED;
    return IRIS_OK;
}

/* NULL if the request has no such part. */
static const iris_piece *refused_piece(iris_transfer *transfer, const iris_sent *sent,
                                       const iris_message *reply)
{
    iris_walk walk = {transfer, sent->start};
    const iris_piece *piece = iris_walk_piece(&walk);
    for (uint64_t part = 0; piece && part < reply->value; part++) {
        walk.at.piece++;
        piece = iris_walk_piece(&walk);
    }
    return piece;
}

static iris_status blame_part(iris_transfer *transfer, const iris_sent *sent,
                              const iris_message *reply)
{
    const iris_piece *piece = refused_piece(transfer, sent, reply);
    const iris_status status = iris_message_outcome(reply);
    return piece && sent->bytes ? iris_blame(transfer, piece, status) : status;
}

/* The transfer first lets its other requests drain, since it may be their queue that takes too
 * long. */
static void go_back_to(iris_transfer *transfer, const iris_sent *sent)
{
    iris_post *post = &transfer->post;
    if (post->phase == IRIS_PHASE_ASKING)
        return;
    transfer->peer->next_to_issue = iris_min(transfer->peer->next_to_issue, post->ticket);
    post->at = sent->start;
    post->phase = IRIS_PHASE_ASKING;
}

/* Goes back to a request whose lease ran out, unless that was the longest. */
static bool renew(iris_transfer *transfer, const iris_sent *sent, const iris_message *reply)
{
    iris_peer *peer = transfer->peer;
    if (!peer->ops->renew || (sent->type != IRIS_MESSAGE_WRITE && !sent->is_direct) ||
        reply->status != IRIS_ERR_TIMEOUT ||
        (transfer->post.phase != IRIS_PHASE_ASKING &&
         !peer->ops->renew(peer->channel, &transfer->post.fencing)))
        return false;
    go_back_to(transfer, sent);
    return true;
}

/* Goes back to a direct request that the target's adapter could not serve, to copy that region. */
static bool fall_back(iris_transfer *transfer, const iris_sent *sent, const iris_message *reply)
{
    iris_peer *peer = transfer->peer;
    const iris_piece *piece = sent->is_direct && reply->status == IRIS_ERR_UNSUPPORTED
                                  ? refused_piece(transfer, sent, reply)
                                  : NULL;
    if (!piece)
        return false;
    pthread_rwlock_rdlock(&peer->agent->tables);
    iris_region *region = iris_regions_at(peer->regions, piece->remote_slot);
    if (region && !region->refuses_direct && !region->read_only)
        iris_agent_log(peer->agent, IRIS_LOG_WARN, "the region of '%s' at %p is copied: %.*s",
                       peer->id.name, (void *)(uintptr_t)region->span.start,
                       (int)reply->payload_bytes, iris_payload_of(reply));
    if (region)
        region->refuses_direct = true;
    pthread_rwlock_unlock(&peer->agent->tables);
    go_back_to(transfer, sent);
    return true;
}

/* Marks the regions in the reply to a check as gone. Returns whether there are any. */
static bool take_check(iris_peer *peer, const iris_message *reply)
{
    const iris_part *gone = (const iris_part *)iris_payload_of(reply);
    const size_t count = reply->payload_bytes / sizeof *gone;
    pthread_rwlock_rdlock(&peer->agent->tables);
    for (size_t i = 0; i < count; i++) {
        iris_region *region = iris_regions_at(&peer->known, gone[i].slot);
        if (region && region->generation == gone[i].generation)
            region->is_gone = true;
    }
    pthread_rwlock_unlock(&peer->agent->tables);
    return count != 0;
}

static iris_status take_reply(iris_peer *peer, const iris_message *reply, iris_step *step)
{
    const iris_sent *sent = &peer->sent[peer->replies % IRIS_MOST_REQUESTS];
    const bool has_data =
        sent->type == IRIS_MESSAGE_READ && !sent->is_direct && reply->status == IRIS_OK;
    if (peer->replies == peer->requests || reply->ticket != sent->ticket ||
        sent->is_direct != !!(reply->flags & IRIS_FLAG_DIRECT) ||
        (has_data && reply->payload_bytes != sent->bytes))
        return iris_fail(IRIS_ERR_MISMATCH, "it replied to what was not asked");
    peer->replies++;

    iris_transfer *transfer = iris_running(peer, sent->ticket);
    if (!transfer)
        return IRIS_OK;
    transfer->post.unanswered--;
    transfer->post.unanswered_writes -= iris_request_writes(sent->type) || sent->is_direct;
    if (transfer->post.phase == IRIS_PHASE_FAILING)
        return IRIS_OK;
    iris_note_progress(transfer, step);
    if (renew(transfer, sent, reply) || fall_back(transfer, sent, reply))
        return IRIS_OK;
    /* What lies behind a request that is made again is moved again too. */
    if (sent->is_direct && transfer->post.phase != IRIS_PHASE_ASKING && !reply->status)
        transfer->post.direct_bytes += sent->bytes;
    if (sent->type == IRIS_MESSAGE_CHECK && take_check(peer, reply))
        transfer->post.must_check_again = true;
    const iris_status status = has_data ? iris_transfer_land(transfer, sent, iris_payload_of(reply))
                               : reply->status ? blame_part(transfer, sent, reply)
                                               : IRIS_OK;
    if (status != IRIS_OK)
        iris_transfer_fail(transfer, status);
    return IRIS_OK;
}

static iris_status take_message(iris_peer *peer, const iris_message *message, iris_step *step)
{
    switch (message->type) {
    case IRIS_MESSAGE_WELCOME:
        return take_welcome(peer, message);
    case IRIS_MESSAGE_REPLY:
        return take_reply(peer, message, step);
    case IRIS_MESSAGE_EXPORT:
        peer->progress_at = step->now;
        return iris_imports_take_export(peer, message);
    case IRIS_MESSAGE_REVOKE:
        iris_imports_revoke(peer, message->value);
        return IRIS_OK;
    case IRIS_MESSAGE_CREDIT:
        peer->credited = message->value;
        return IRIS_OK;
    default:
        return iris_fail_senseless();
    }
}

void iris_peer_receive(iris_peer *peer, bool has_ended, iris_step *step)
{
    iris_channel *channel = peer->channel;
    for (const iris_message *message; !peer->failure && !peer->on_gpu &&
                                      (has_ended || step->budget) &&
                                      (message = channel->ops->peek(channel));) {
        const iris_status status = has_ended && message->type != IRIS_MESSAGE_REPLY
                                       ? IRIS_OK
                                       : take_message(peer, message, step);
        if (status != IRIS_OK)
            break_channel(peer, status);
        peer->silent_since = 0;
        iris_step_spend(step, MESSAGE_COST + message->payload_bytes);
        channel->ops->consume(channel);
    }
}
