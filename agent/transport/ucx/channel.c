#include "agent/transport/ucx/channel.h"

#include "agent/transport/lease.h"
#include "agent/transport/ucx/handshake.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define MOST_SENDING 16 /* packets that an endpoint has yet to hand to the network */
#define MOST_LAZY 32
#define SILENT_SECONDS 1.0

/* Twice what a sender can have under way. */
#define MOST_HELD_BYTES \
    (2 * (IRIS_MOST_REQUESTS * IRIS_PACKET_BYTES + IRIS_CREDIT_BYTES + IRIS_MAX_NOTIFICATION_BYTES))

static iris_net_channel *net_channel_of(iris_channel *base)
{
    return (iris_net_channel *)base;
}

iris_net_channel *iris_net_channel_find(const iris_net_worker *worker, uint64_t channel_id)
{
    char *const *found = tfind(&channel_id, &worker->channels_by_id, iris_compare_keys);
    return found ? (iris_net_channel *)(void *)(*found - offsetof(iris_net_channel, channel_id))
                 : NULL;
}

iris_status iris_net_channel_list(iris_net_channel *channel, iris_net_endpoint *endpoint,
                                  uint64_t channel_id)
{
    iris_net_worker *worker = channel->worker;
    if (iris_net_channel_find(worker, channel_id))
        return iris_fail(IRIS_ERR_MISMATCH, "it has sent two hellos");
    channel->channel_id = channel_id;
    if (!tsearch(&channel->channel_id, &worker->channels_by_id, iris_compare_keys))
        return iris_fail_no_memory();
    if ((channel->next = worker->channels))
        channel->next->place = &channel->next;
    *(channel->place = &worker->channels) = channel;
    channel->endpoint = endpoint;
    channel->state = IRIS_CHANNEL_IN_HANDSHAKE;
    channel->hello_at = iris_now();
    endpoint->channels++;
    return IRIS_OK;
}

static void send_packet(iris_net_channel *channel, iris_packet *packet, iris_packet_header header)
{
    header.channel = channel->channel_id ^ 1;
    header.sequence = header.kind == IRIS_PACKET_HELLO ? 0 : channel->sent++;
    packet->header = header;
    iris_net_endpoint_send(channel->endpoint, packet);
}

void iris_net_channel_flush(iris_net_channel *channel)
{
    iris_packet *packet = channel->filling;
    channel->filling = NULL;
    channel->lazy_messages = 0;
    channel->is_urgent = false;
    if (packet && packet->bytes)
        send_packet(channel, packet, (iris_packet_header){.kind = IRIS_PACKET_MESSAGES});
    else
        iris_packet_return(channel->worker, packet);
}

void iris_net_channel_send_control(iris_net_channel *channel, iris_packet_header header,
                                   iris_bytes body)
{
    iris_net_channel_flush(channel);
    iris_packet *packet = iris_packet_take(channel->worker);
    if (!packet) {
        iris_net_endpoint_give_up(channel->endpoint);
        return;
    }
    if ((packet->bytes = body.count))
        memcpy(packet->data, body.data, body.count);
    send_packet(channel, packet, header);
}

static iris_message *reserve(iris_channel *base, size_t bytes)
{
    iris_net_channel *channel = net_channel_of(base);
    if (channel->state != IRIS_CHANNEL_OPEN)
        return NULL;
    if (channel->filling && bytes > IRIS_PACKET_BYTES - channel->filling->bytes)
        iris_net_channel_flush(channel);
    if (!channel->filling && channel->endpoint->sending < MOST_SENDING)
        channel->filling = iris_packet_take(channel->worker);
    return channel->filling ? (iris_message *)(channel->filling->data + channel->filling->bytes)
                            : NULL;
}

static bool can_be_direct(const iris_net_channel *channel)
{
    return channel->worker->ucx.context.lends_keys && channel->endpoint->ucx.is_rdma;
}

/* Small messages wait to share a packet until the end of the round, and lazy ones for longer. */
static void send_message(iris_channel *base, iris_message *message)
{
    iris_net_channel *channel = net_channel_of(base);
    iris_lease_write_clock(message);
    if (message->type == IRIS_MESSAGE_WELCOME && can_be_direct(channel))
        message->flags |= IRIS_FLAG_DIRECT;
    else if (message->flags & IRIS_FLAG_DIRECT && message->type != IRIS_MESSAGE_REPLY)
        iris_direct_note_request(&channel->direct, message);
    channel->filling->bytes += message->bytes;
    if (channel->filling->zero_copy.data) {
        channel->filling->halves[1].length = message->payload_bytes;
        iris_net_channel_flush(channel);
        return;
    }
    channel->is_urgent |=
        !(message->flags & IRIS_FLAG_LAZY) || ++channel->lazy_messages >= MOST_LAZY;
    if (message->flags & IRIS_FLAG_AT_ONCE || channel->filling->bytes >= IRIS_PACKET_BYTES / 2)
        iris_net_channel_flush(channel);
}

static void attach(iris_channel *base, iris_zero_copy payload)
{
    iris_packet_attach(net_channel_of(base)->worker, net_channel_of(base)->filling, payload);
}

static void break_channel(iris_net_channel *channel)
{
    iris_agent_log(channel->worker->agent, IRIS_LOG_WARN, "disconnecting '%s': %s",
                   channel->other.name, iris_error_text());
    channel->close_reason = IRIS_CLOSED_DETACHED;
}

static void drop_first_packet(iris_net_channel *channel)
{
    iris_packet *first = channel->queue;
    if (!(channel->queue = first->next))
        channel->queue_end = &channel->queue;
    channel->held_bytes -= sizeof *first + first->bytes;
    channel->reads_from_queue = false;
    free(first);
}

static const iris_message *peek(iris_channel *base)
{
    iris_net_channel *channel = net_channel_of(base);
    while (!channel->unread_bytes && channel->queue) {
        if (channel->reads_from_queue) {
            drop_first_packet(channel);
        } else {
            channel->unread = channel->queue->data;
            channel->unread_bytes = channel->queue->bytes;
            channel->reads_from_queue = true;
        }
    }
    const iris_message *message = (const iris_message *)channel->unread;
    if (!channel->unread_bytes)
        return NULL;
    if (channel->unread_bytes >= sizeof *message && iris_message_is_sound(message) &&
        message->bytes <= channel->unread_bytes)
        return message;
    iris_error_set("it sent a malformed packet");
    break_channel(channel);
    channel->unread_bytes = 0;
    while (channel->queue)
        drop_first_packet(channel);
    return NULL;
}

static void consume(iris_channel *base)
{
    iris_net_channel *channel = net_channel_of(base);
    const iris_message *message = (const iris_message *)channel->unread;
    iris_lease_read_clock(base, message);
    if (message->type == IRIS_MESSAGE_WELCOME)
        base->is_direct = message->flags & IRIS_FLAG_DIRECT && can_be_direct(channel);
    else if (message->type == IRIS_MESSAGE_REPLY && message->flags & IRIS_FLAG_DIRECT)
        iris_direct_note_reply(&channel->direct);
    channel->unread += message->bytes;
    channel->unread_bytes -= message->bytes;
}

/* UCX wakes the thread for every packet, so all that is left to do here is connecting. */
static void arm(iris_channel *base, enum iris_arming arming)
{
    iris_net_channel *channel = net_channel_of(base);
    (void)arming;
    if (channel->state != IRIS_CHANNEL_NEW || channel->close_reason ||
        iris_send_hello(channel) == IRIS_OK)
        return;
    iris_agent_log(channel->worker->agent, IRIS_LOG_WARN, "cannot reach '%s' on %s: %s",
                   channel->other.name, channel->other.identity.host_name, iris_error_text());
    channel->close_reason = IRIS_CLOSED_DIED;
}

static enum iris_close_reason close_reason(iris_channel *base, bool ask_now)
{
    const iris_net_channel *channel = net_channel_of(base);
    (void)ask_now;

    return channel->close_reason ? channel->close_reason
           : channel->endpoint   ? channel->endpoint->close_reason
                                 : IRIS_STILL_OPEN;
}

static void free_packets(iris_packet *packet)
{
    for (iris_packet *next; packet; packet = next) {
        next = packet->next;
        free(packet);
    }
}

static void make_new(iris_net_channel *channel)
{
    const iris_net_channel old = *channel;
    *channel = (iris_net_channel){.base = old.base,
                                  .worker = old.worker,
                                  .other = old.other,
                                  .address = old.address,
                                  .queue_end = &channel->queue};
}

static void hang_up(iris_net_channel *channel, enum iris_close_reason reason)
{
    iris_net_endpoint *endpoint = channel->endpoint;
    if (!endpoint)
        return;
    iris_net_channel_send_control(
        channel, (iris_packet_header){.kind = IRIS_PACKET_DISCONNECT, .reason = reason},
        IRIS_BYTES_OF(channel->worker->agent->id.incarnation));
    endpoint->disconnects_awaited += !channel->close_reason;
    endpoint->channels--;
    channel->worker->handshake_count -=
        channel->channel_id & 1 && channel->state == IRIS_CHANNEL_IN_HANDSHAKE;
    tdelete(&channel->channel_id, &channel->worker->channels_by_id, iris_compare_keys);
    if ((*channel->place = channel->next))
        channel->next->place = channel->place;
    iris_direct_end(&channel->direct);
    free_packets(channel->queue);
    free_packets(channel->early);
}

static void close_channel(iris_channel *base, enum iris_close_reason reason)
{
    iris_net_channel *channel = net_channel_of(base);
    hang_up(channel, reason);
    free(channel->address);
    free(channel);
}

static void reconnect(iris_channel *base, double unless_heard_since)
{
    iris_net_channel *channel = net_channel_of(base);
    if (!close_reason(base, false) && channel->endpoint &&
        channel->endpoint->heard_at <= unless_heard_since)
        iris_net_endpoint_replace(channel->endpoint);
    hang_up(channel, IRIS_CLOSED_DETACHED);
    make_new(channel);
}

/* A target that is answering will get to the post's requests, and then no key need be given up. */
static bool is_fenced(iris_channel *base, const iris_fencing *fencing, double now)
{
    iris_net_channel *channel = net_channel_of(base);
    const bool is_due =
        close_reason(base, false) || !channel->endpoint ||
        (now >= fencing->writes_expire_at && now >= channel->endpoint->heard_at + SILENT_SECONDS);
    return iris_direct_fence(&channel->direct, fencing->ticket, is_due) &&
           iris_lease_is_fenced(base, fencing, now);
}

static iris_status lend(iris_channel *base, iris_region *region, iris_bytes *key)
{
    iris_net_channel *channel = net_channel_of(base);
    return iris_direct_offer(channel->worker, &channel->direct, region, key);
}

static iris_status start_move(iris_channel *base, const iris_message *request,
                              uint64_t *refused_part)
{
    iris_net_channel *channel = net_channel_of(base);
    if (!can_be_direct(channel) || close_reason(base, false) || channel->endpoint->ucx.failure)
        return iris_fail(IRIS_ERR_UNSUPPORTED, "the connection has no RDMA");
    return iris_direct_start(channel->endpoint, &channel->direct, request, refused_part);
}

static iris_status test_move(iris_channel *base)
{
    return iris_direct_test(&net_channel_of(base)->direct);
}

static const char *transport(iris_channel *base)
{
    return net_channel_of(base)->endpoint->ucx.transport;
}

static const iris_channel_ops network_ops = {.path = IRIS_PATH_NETWORK,
                                             .needs_progress_thread = true,
                                             .acks_notifications = true,
                                             .silence = "it may be stopped, or the link down",
                                             .reserve = reserve,
                                             .send = send_message,
                                             .peek = peek,
                                             .consume = consume,
                                             .arm = arm,
                                             .close_reason = close_reason,
                                             .close = close_channel,
                                             .stamp = iris_lease_stamp,
                                             .is_fenced = is_fenced,
                                             .transport = transport,
                                             .renew = iris_lease_renew,
                                             .needs_round_trip = iris_lease_needs_round_trip,
                                             .attach = attach,
                                             .lend = lend,
                                             .start_move = start_move,
                                             .test_move = test_move,
                                             .reconnect = reconnect};

iris_net_channel *iris_net_channel_create(iris_net_worker *worker, const iris_agent_id *other)
{
    iris_net_channel *channel = malloc(sizeof *channel);
    if (!channel)
        return NULL;
    *channel = (iris_net_channel){.worker = worker, .other = *other, .queue_end = &channel->queue};
    channel->base = (iris_channel){&network_ops, .sender_cpu = -1,
                                   .longest_lease = iris_agent_deadline(worker->agent, 0)};
    return channel;
}

static iris_status hold(iris_net_channel *channel, const iris_packet_header *header,
                        const char *data, size_t bytes, iris_packet **out)
{
    if (channel->held_bytes > MOST_HELD_BYTES)
        return iris_fail(IRIS_ERR_MISMATCH, "it sends more than it may");
    if (!(*out = malloc(sizeof **out + bytes)))
        return iris_fail_no_memory();
    **out = (iris_packet){.header = *header, .bytes = bytes};
    if (bytes)
        memcpy((*out)->data, data, bytes);
    channel->held_bytes += sizeof **out + bytes;
    return IRIS_OK;
}

static iris_status take_messages(iris_net_channel *channel, const iris_packet_header *header,
                                 const char *data, size_t bytes)
{
    if (channel->state != IRIS_CHANNEL_OPEN)
        return iris_fail(IRIS_ERR_MISMATCH, "it has not proved the key");
    if (!peek(&channel->base)) {
        channel->unread = data;
        channel->unread_bytes = bytes;
        channel->base.on_message(channel->base.owner);
        data = channel->unread;
        bytes = channel->unread_bytes;
        channel->unread_bytes = 0;
    }
    if (bytes) {
        IRIS_TRY(hold(channel, header, data, bytes, channel->queue_end));
        channel->queue_end = &(*channel->queue_end)->next;
    }
    return IRIS_OK;
}

static iris_status take_in_order(iris_net_channel *channel, const iris_packet_header *header,
                                 const char *data, size_t bytes)
{
    channel->received++;
    if (header->kind == IRIS_PACKET_MESSAGES)
        return take_messages(channel, header, data, bytes);
    if (header->kind != IRIS_PACKET_DISCONNECT)
        return iris_take_handshake(channel, header->kind,
                                   (iris_reader){(const unsigned char *)data, bytes});
    channel->close_reason =
        header->reason == IRIS_CLOSED_LEFT ? IRIS_CLOSED_LEFT : IRIS_CLOSED_DETACHED;
    return IRIS_OK;
}

/* UCX promises no order, so a packet that comes early is held. */
static iris_status take_packet(iris_net_channel *channel, const iris_packet_header *header,
                               const char *data, size_t bytes)
{
    iris_packet *packet, **place = &channel->early;
    if (header->sequence < channel->received)
        return iris_fail(IRIS_ERR_MISMATCH, "it has repeated a packet");
    if (header->sequence > channel->received) {
        IRIS_TRY(hold(channel, header, data, bytes, &packet));
        while (*place && (*place)->header.sequence < header->sequence)
            place = &(*place)->next;
        packet->next = *place;
        *place = packet;
        return IRIS_OK;
    }
    iris_status status = take_in_order(channel, header, data, bytes);
    while (status == IRIS_OK && !channel->close_reason && (packet = channel->early) &&
           packet->header.sequence == channel->received) {
        channel->early = packet->next;
        channel->held_bytes -= sizeof *packet + packet->bytes;
        status = take_in_order(channel, &packet->header, packet->data, packet->bytes);
        free(packet);
    }
    return status;
}

void iris_net_channel_receive(iris_net_channel *channel, const iris_packet_header *header,
                              const char *data, size_t bytes)
{
    if (close_reason(&channel->base, false))
        return;
    channel->endpoint->heard_at = iris_now();
    if (take_packet(channel, header, data, bytes) != IRIS_OK)
        break_channel(channel);
}
