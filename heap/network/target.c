/* Serves the peers' messages. Each takes effect only after all before it on its link, which is how
 * data precedes its signal on any transport. */
#include "heap/network/state.h"

#include <stdlib.h>

static iris_status area_of(const iris_peer_link *link, const iris_link_message *message,
                           iris_area *out)
{
    return iris_area_in_heap(link->network, message->offset, message->row_bytes, message->rows,
                             message->stride, out);
}

static iris_status area_for_data(const iris_peer_link *link, const iris_link_message *message,
                                 size_t bytes, iris_area *out)
{
    IRIS_TRY(area_of(link, message, out));
    if (iris_area_bytes(out) != bytes)
        return iris_fail(IRIS_ERR_MISMATCH, "it announced %s and sent %s",
                         IRIS_SIZE(iris_area_bytes(out)), IRIS_SIZE(bytes));
    return IRIS_OK;
}

static iris_status put(iris_peer_link *link, const iris_link_message *message, const char *data,
                       size_t bytes)
{
    iris_area area;
    if (data && bytes) {
        IRIS_TRY(area_for_data(link, message, bytes, &area));
        IRIS_TRY(iris_area_write(link->network, &area, data));
    }
    if (!message->signal_op)
        return IRIS_OK;
    IRIS_TRY(iris_area_in_heap(link->network, message->signal & ~7ULL, 8, 1, 0, &area));
    return iris_word_signal(link->network, (uint64_t *)(void *)area.start, message->value,
                            message->signal_op);
}

/* A message that fails is never acknowledged, and nothing after it takes effect. */
static void conclude(iris_peer_link *link, iris_status status)
{
    if (status == IRIS_OK)
        link->applied++;
    else
        iris_link_break(link);
}

/* `data` is NULL if it was fetched into place. */
void iris_target_put(iris_peer_link *link, const iris_link_message *message, const char *data,
                     size_t bytes)
{
    conclude(link, put(link, message, data, bytes));
}

static iris_status reply(iris_peer_link *link, const iris_link_message *get)
{
    iris_network *network = link->network;
    iris_area area;
    iris_payload payload;
    IRIS_TRY(area_of(link, get, &area));
    if (iris_area_needs_stage(&area) && !network->serving_stages.count)
        return IRIS_PENDING;
    IRIS_TRY(iris_area_pack(network, &area, &network->serving_stages, &payload));
    iris_link_send(link, (iris_link_message){.kind = IRIS_LINK_MESSAGE_REPLY, .value = get->value},
                   &payload);
    return IRIS_OK;
}

static iris_status apply(iris_arrival *arrival)
{
    iris_peer_link *link = arrival->link;
    const iris_link_message *message = &arrival->message;
    iris_area area;
    switch (message->kind) {
    case IRIS_LINK_MESSAGE_PUT:
        return put(link, message, arrival->data, arrival->bytes);
    case IRIS_LINK_MESSAGE_GET:
        return reply(link, message);
    case IRIS_LINK_MESSAGE_FILL:
        IRIS_TRY(area_of(link, message, &area));
        return iris_area_fill(link->network, &area, (int)(message->value & 0xff));
    default:
        return iris_relay_hear(arrival);
    }
}

bool iris_arrival_allocate(iris_arrival *arrival)
{
    if ((arrival->data = malloc(arrival->bytes + 1)))
        return true;
    (void)iris_fail_no_memory();
    iris_link_break(arrival->link);
    return false;
}

static void start_fetching(iris_arrival *arrival)
{
    iris_peer_link *link = arrival->link;
    iris_area area = {0};
    const bool is_put = arrival->message.kind == IRIS_LINK_MESSAGE_PUT;
    if (is_put && area_for_data(link, &arrival->message, arrival->bytes, &area) != IRIS_OK) {
        iris_link_break(link);
        return;
    }
    if (iris_area_needs_stage(&area) && arrival->bytes <= IRIS_STAGE_BYTES) {
        if (!(arrival->data = iris_stage_take(&link->network->serving_stages)))
            return;
        arrival->pool = &link->network->serving_stages;
    } else if ((!is_put || area.staged || area.rows > 1) && !iris_arrival_allocate(arrival)) {
        return;
    }
    iris_link_receive(arrival, &area);
}

/* A put's data may be fetched early if only puts to other bytes come before it. */
static bool may_start_early(const iris_arrival *arrival)
{
    const iris_link_message *late = &arrival->message;
    for (const iris_arrival *each = arrival->link->held; each != arrival; each = each->next) {
        const iris_link_message *early = &each->message;
        if (late->kind != IRIS_LINK_MESSAGE_PUT || early->kind != IRIS_LINK_MESSAGE_PUT ||
            each->offer || early->rows > 1 || late->offset - early->offset < early->row_bytes ||
            early->offset - late->offset < late->row_bytes ||
            (early->signal_op && early->signal + 8 - late->offset < late->row_bytes + 8))
            return false;
    }
    return true;
}

static void fetch_offers(iris_peer_link *link)
{
    uint64_t number = link->applied + 1;
    for (iris_arrival *arrival = link->held;
         arrival && arrival->message.number == number &&
         number - link->applied <= IRIS_CHUNKS_IN_FLIGHT && iris_link_works(link);
         arrival = arrival->next, number++)
        if (arrival->offer && may_start_early(arrival))
            start_fetching(arrival);
}

/* What came whole before a link failed still counts: a peer's last words are among it. */
static bool is_ready(const iris_peer_link *link)
{
    const iris_arrival *arrival = link->held;
    return arrival && arrival->message.number == link->applied + 1 && !arrival->offer &&
           !arrival->receiving && !arrival->spoilt;
}

void iris_target_serve(iris_peer_link *link)
{
    for (fetch_offers(link); is_ready(link); fetch_offers(link)) {
        iris_arrival *arrival = link->held;
        const iris_status status = apply(arrival);
        if (status == IRIS_PENDING)
            return;
        link->held = arrival->next;
        iris_arrival_free(arrival);
        conclude(link, status);
        link->network->stirred = true;
    }
}
