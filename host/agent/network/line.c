#include "host/agent/network/line.h"

#include "host/agent/guest.h"
#include "host/agent/peer.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define MOST_SENDING 16 /* packets that a trunk has yet to hand to the network */
#define MOST_LAZY 32

/* Twice what a sender can have under way. */
#define MOST_HELD_BYTES \
    (2 * (IRIS_MOST_REQUESTS * IRIS_PACKET_BYTES + IRIS_CREDIT_BYTES + IRIS_MAX_NOTIFICATION_BYTES))

static iris_line *line_of(iris_channel *channel)
{
    return (iris_line *)channel;
}

static int compare_ids(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

iris_line *iris_line_find(const iris_uplink *uplink, uint64_t id)
{
    char *const *found = tfind(&id, &uplink->lines_by_id, compare_ids);
    return found ? (iris_line *)(void *)(*found - offsetof(iris_line, id)) : NULL;
}

iris_status iris_line_list(iris_line *line, iris_trunk *trunk, uint64_t id)
{
    iris_uplink *uplink = line->uplink;
    if (iris_line_find(uplink, id))
        return iris_fail(IRIS_ERR_MISMATCH, "it has greeted twice");
    line->id = id;
    if (!tsearch(&line->id, &uplink->lines_by_id, compare_ids))
        return iris_fail_no_memory();
    if ((line->next = uplink->lines))
        line->next->place = &line->next;
    *(line->place = &uplink->lines) = line;
    line->trunk = trunk;
    line->state = IRIS_LINE_GREETING;
    line->greeted_at = iris_now();
    trunk->lines++;
    return IRIS_OK;
}

static void send_packet(iris_line *line, iris_packet *packet, iris_packet_header header)
{
    header.line = line->id ^ 1;
    header.sequence = header.kind == IRIS_PACKET_HELLO ? 0 : line->sent++;
    packet->header = header;
    iris_trunk_send(line->trunk, packet);
}

void iris_line_flush(iris_line *line)
{
    iris_packet *packet = line->filling;
    line->filling = NULL;
    line->lazy_messages = 0;
    line->is_urgent = false;
    if (packet && packet->bytes)
        send_packet(line, packet, (iris_packet_header){.kind = IRIS_PACKET_MESSAGES});
    else
        iris_packet_return(line->uplink, packet);
}

void iris_line_say(iris_line *line, iris_packet_header header, iris_bytes body)
{
    iris_line_flush(line);
    iris_packet *packet = iris_packet_take(line->uplink);
    if (!packet) {
        iris_trunk_give_up(line->trunk);
        return;
    }
    if ((packet->bytes = body.count))
        memcpy(packet->data, body.data, body.count);
    send_packet(line, packet, header);
}

static iris_message *reserve(iris_channel *channel, size_t bytes)
{
    iris_line *line = line_of(channel);
    if (line->state != IRIS_LINE_OPEN)
        return NULL;
    if (line->filling && bytes > IRIS_PACKET_BYTES - line->filling->bytes)
        iris_line_flush(line);
    if (!line->filling && line->trunk->sending < MOST_SENDING)
        line->filling = iris_packet_take(line->uplink);
    return line->filling ? (iris_message *)(line->filling->data + line->filling->bytes) : NULL;
}

/* Small messages wait for company until the end of the round, and lazy ones for longer. */
static void send_message(iris_channel *channel, iris_message *message)
{
    iris_line *line = line_of(channel);
    line->filling->bytes += message->bytes;
    if (line->filling->lent.data) {
        line->filling->halves[1].length = message->payload_bytes;
        iris_line_flush(line);
        return;
    }
    line->is_urgent |= !(message->flags & IRIS_FLAG_LAZY) || ++line->lazy_messages >= MOST_LAZY;
    if (message->flags & IRIS_FLAG_AT_ONCE || line->filling->bytes >= IRIS_PACKET_BYTES / 2)
        iris_line_flush(line);
}

static void lend(iris_channel *channel, iris_lent payload)
{
    iris_packet_lend(line_of(channel)->uplink, line_of(channel)->filling, payload);
}

static void break_line(iris_line *line)
{
    iris_agent_log(line->uplink->agent, IRIS_LOG_WARN, "disconnecting '%s': %s", line->card.name,
                   iris_error_text());
    line->ending = IRIS_ENDED_DETACHED;
}

static void drop_first_packet(iris_line *line)
{
    iris_packet *first = line->queue;
    if (!(line->queue = first->next))
        line->queue_end = &line->queue;
    line->held_bytes -= sizeof *first + first->bytes;
    line->reads_from_queue = false;
    free(first);
}

static const iris_message *peek(iris_channel *channel)
{
    iris_line *line = line_of(channel);
    while (!line->unread_bytes && line->queue) {
        if (line->reads_from_queue) {
            drop_first_packet(line);
        } else {
            line->unread = line->queue->data;
            line->unread_bytes = line->queue->bytes;
            line->reads_from_queue = true;
        }
    }
    const iris_message *message = (const iris_message *)line->unread;
    if (!line->unread_bytes)
        return NULL;
    if (line->unread_bytes >= sizeof *message && iris_message_is_sound(message) &&
        message->bytes <= line->unread_bytes)
        return message;
    iris_error_set("it sent a malformed packet");
    break_line(line);
    line->unread_bytes = 0;
    while (line->queue)
        drop_first_packet(line);
    return NULL;
}

static void consume(iris_channel *channel)
{
    iris_line *line = line_of(channel);
    const size_t bytes = ((const iris_message *)line->unread)->bytes;
    line->unread += bytes;
    line->unread_bytes -= bytes;
}

/* UCX wakes the thread for every packet, so all that is left to do here is connecting. */
static void begin_turn(iris_channel *channel, enum iris_alarm alarm)
{
    iris_line *line = line_of(channel);
    (void)alarm;
    if (line->state != IRIS_LINE_NEW || line->ending || iris_line_greet(line) == IRIS_OK)
        return;
    iris_agent_log(line->uplink->agent, IRIS_LOG_WARN, "cannot reach '%s' on %s: %s",
                   line->card.name, line->card.identity.host_name, iris_error_text());
    line->ending = IRIS_ENDED_DIED;
}

static enum iris_ending ending(iris_channel *channel, bool ask_now)
{
    const iris_line *line = line_of(channel);
    (void)ask_now;

    return line->ending ? line->ending : line->trunk ? line->trunk->ending : IRIS_STILL_OPEN;
}

static void free_packets(iris_packet *packet)
{
    for (iris_packet *next; packet; packet = next) {
        next = packet->next;
        free(packet);
    }
}

static void make_new(iris_line *line)
{
    const iris_line old = *line;
    *line = (iris_line){.base = old.base,
                        .uplink = old.uplink,
                        .peer = old.peer,
                        .card = old.card,
                        .address = old.address,
                        .worker_address_bytes = old.worker_address_bytes,
                        .queue_end = &line->queue};
}

static void hang_up(iris_line *line, enum iris_ending farewell)
{
    iris_trunk *trunk = line->trunk;
    if (!trunk)
        return;
    iris_line_say(line, (iris_packet_header){.kind = IRIS_PACKET_FAREWELL, .farewell = farewell},
                  IRIS_BYTES_OF(line->uplink->agent->card.incarnation));
    trunk->farewells_awaited += !line->ending;
    trunk->lines--;
    line->uplink->greeting_count -= line->id & 1 && line->state == IRIS_LINE_GREETING;
    tdelete(&line->id, &line->uplink->lines_by_id, compare_ids);
    if ((*line->place = line->next))
        line->next->place = line->place;
    free_packets(line->queue);
    free_packets(line->early);
}

static void close_line(iris_channel *channel, enum iris_ending farewell)
{
    iris_line *line = line_of(channel);
    hang_up(line, farewell);
    free(line->address);
    free(line);
}

static void reopen(iris_channel *channel, double unless_heard_since)
{
    iris_line *line = line_of(channel);
    if (!ending(channel, false) && line->trunk && line->trunk->heard_at <= unless_heard_since)
        iris_trunk_replace(line->trunk);
    hang_up(line, IRIS_ENDED_DETACHED);
    make_new(line);
}

static const iris_channel_ops line_ops = {
    reserve,    send_message,     peek,         consume, begin_turn, ending,
    close_line, .reopen = reopen, .lend = lend,
};

iris_line *iris_line_create(iris_uplink *uplink, const iris_card *card)
{
    iris_line *line = malloc(sizeof *line);
    if (!line)
        return NULL;
    *line = (iris_line){.uplink = uplink, .card = *card, .queue_end = &line->queue};
    line->base = (iris_channel){.ops = &line_ops,
                                .is_remote = true,
                                .sender_cpu = -1,
                                .gates = line->unshared,
                                .own_access = &line->unshared[IRIS_WINDOW + 1],
                                .other_access = &line->unshared[IRIS_WINDOW + 2]};
    return line;
}

static iris_status hold(iris_line *line, const iris_packet_header *header, const char *data,
                        size_t bytes, iris_packet **out)
{
    if (line->held_bytes > MOST_HELD_BYTES)
        return iris_fail(IRIS_ERR_MISMATCH, "it sends more than it may");
    if (!(*out = malloc(sizeof **out + bytes)))
        return iris_fail_no_memory();
    **out = (iris_packet){.header = *header, .bytes = bytes};
    if (bytes)
        memcpy((*out)->data, data, bytes);
    line->held_bytes += sizeof **out + bytes;
    return IRIS_OK;
}

/* Gives the line's owner a turn while UCX shows the packet, which saves a copy. */
static void take_turn(iris_line *line)
{
    iris_turn turn = iris_turn_at(iris_now(), false);
    if (line->guest) {
        iris_guest_advance(line->guest, &turn);
    } else if (iris_peer_try_lock(line->peer)) {
        /* Reopening would pull the line from under this call. */
        if (!line->peer->wants_reopening)
            iris_peer_advance(line->peer, &turn);
        pthread_mutex_unlock(&line->peer->lock);
    }
}

static iris_status take_messages(iris_line *line, const iris_packet_header *header,
                                 const char *data, size_t bytes)
{
    if (line->state != IRIS_LINE_OPEN)
        return iris_fail(IRIS_ERR_MISMATCH, "it has not proved the key");
    if (!peek(&line->base)) {
        line->unread = data;
        line->unread_bytes = bytes;
        take_turn(line);
        data = line->unread;
        bytes = line->unread_bytes;
        line->unread_bytes = 0;
    }
    if (bytes) {
        IRIS_TRY(hold(line, header, data, bytes, line->queue_end));
        line->queue_end = &(*line->queue_end)->next;
    }
    return IRIS_OK;
}

static iris_status take_in_order(iris_line *line, const iris_packet_header *header,
                                 const char *data, size_t bytes)
{
    line->received++;
    if (header->kind == IRIS_PACKET_MESSAGES)
        return take_messages(line, header, data, bytes);
    if (header->kind != IRIS_PACKET_FAREWELL)
        return iris_line_take_handshake(line, header->kind,
                                        (iris_reader){(const unsigned char *)data, bytes});
    line->ending = header->farewell == IRIS_ENDED_LEFT ? IRIS_ENDED_LEFT : IRIS_ENDED_DETACHED;
    return IRIS_OK;
}

/* UCX promises no order, so a packet that comes early is held. */
static iris_status take_packet(iris_line *line, const iris_packet_header *header, const char *data,
                               size_t bytes)
{
    iris_packet *packet, **place = &line->early;
    if (header->sequence < line->received)
        return iris_fail(IRIS_ERR_MISMATCH, "it has repeated a packet");
    if (header->sequence > line->received) {
        IRIS_TRY(hold(line, header, data, bytes, &packet));
        while (*place && (*place)->header.sequence < header->sequence)
            place = &(*place)->next;
        packet->next = *place;
        *place = packet;
        return IRIS_OK;
    }
    iris_status status = take_in_order(line, header, data, bytes);
    while (status == IRIS_OK && !line->ending && (packet = line->early) &&
           packet->header.sequence == line->received) {
        line->early = packet->next;
        line->held_bytes -= sizeof *packet + packet->bytes;
        status = take_in_order(line, &packet->header, packet->data, packet->bytes);
        free(packet);
    }
    return status;
}

void iris_line_receive(iris_line *line, const iris_packet_header *header, const char *data,
                       size_t bytes)
{
    if (ending(&line->base, false))
        return;
    line->trunk->heard_at = iris_now();
    if (take_packet(line, header, data, bytes) != IRIS_OK)
        break_line(line);
}
