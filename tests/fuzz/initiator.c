/* Channel messages to an initiator that has transfers running, from its host or from another. */
#include "channel.h"
#include "lib/cpu/memfd.h"

#include <stdlib.h>
#include <string.h>

#define LOCAL_BYTES 140001
#define LENT_AT ((uint64_t)1 << 20)
#define LENT_BYTES 4096
#define REGIONS 3
#define TRANSFERS 5

enum step {
    POST,
    CANCEL,
    MESSAGE,
    REPLY,
    EXPORT,
    TOGGLE_ROOM,
    END,
    STEPS
};

static iris_agent *agent;
static fake_channel fake;
static iris_segment generations, zero_copy;
static iris_writer metadata[2]; /* of a peer on this host, and of one on another */

iris_status fake_shm(int poller, int folder, const iris_agent_id *own, const iris_agent_id *target,
                     iris_channel **out) __asm__("__wrap_iris_shm_connect");
iris_status fake_network(iris_agent *own, const iris_metadata *described,
                         iris_channel **out) __asm__("__wrap_iris_network_connect");

iris_status fake_shm(int poller, int folder, const iris_agent_id *own, const iris_agent_id *target,
                     iris_channel **out)
{
    (void)poller, (void)folder, (void)own, (void)target;
    open_fake(&fake, false);
    *out = &fake.base;
    return IRIS_OK;
}

iris_status fake_network(iris_agent *own, const iris_metadata *described, iris_channel **out)
{
    (void)own, (void)described;
    open_fake(&fake, true);
    *out = &fake.base;
    return IRIS_OK;
}

static void create_transfers(iris_transfer *out[TRANSFERS])
{
    const iris_request requests[TRANSFERS - 1] = {
        {IRIS_READ, {0, LOCAL_BYTES, "local"}, {0, LOCAL_BYTES, "plain"}},
        {IRIS_WRITE, {0, 10, "local", 3, 20}, {0, 10, "plain", 3, 30}},
        {IRIS_READ, {LOCAL_BYTES - 99, 99, "local"}, {LENT_BYTES - 99, 99, "lent"}},
        {IRIS_WRITE, {100, IRIS_ZERO_COPY_FROM, "local"}, {0, IRIS_ZERO_COPY_FROM, "gpu"}},
    };
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        OK(iris_transfer_create(agent, "peer", requests[i].direction, &requests[i].local, 1,
                                &requests[i].remote, 1, &out[i]));
    OK(iris_transfer_create_batch(agent, "peer", requests + 1, COUNT_OF(requests) - 1,
                                  &out[TRANSFERS - 1]));
}

/* The first half of iris_transfer_cancel(), which would then wait. */
static void cancel(iris_transfer *transfer)
{
    iris_peer_lock(transfer->peer);
    if (transfer->result == IRIS_PENDING && transfer->post.phase != IRIS_PHASE_NOTIFIED)
        iris_transfer_fail(transfer, iris_fail(IRIS_ERR_CANCELLED, "cancelled"));
    pthread_mutex_unlock(&transfer->peer->lock);
}

/* The input gives the difference from a likely header. */
static iris_message *answer(iris_reader *in, iris_message header)
{
    static const double clocks[] = {1, -1e300, INFINITY, NAN};
    const uint64_t options = take_any(in);
    header.time = clocks[options % 4];
    header.flags ^= (uint8_t)(options / 8);
    header.status = (uint8_t)take_any(in);
    header.ticket ^= take_any(in);
    header.value = take_any(in);
    header.payload_bytes ^= (uint32_t)take_any(in);
    fake.next_fd = options / 4 % 2                       ? -1
                   : header.type == IRIS_MESSAGE_WELCOME ? generations.fd
                                                         : zero_copy.fd;
    iris_message *message = arrive(&fake, header);
    const iris_reader payload = take_some(in);
    memcpy(iris_payload_of(message), payload.data,
           payload.left < message->payload_bytes ? payload.left : message->payload_bytes);
    return message;
}

static iris_message likely_reply(const iris_peer *peer)
{
    const iris_sent *sent = &peer->sent[peer->replies % IRIS_MOST_REQUESTS];
    return (iris_message){.type = IRIS_MESSAGE_REPLY,
                          .payload_bytes = sent->type == IRIS_MESSAGE_READ ? sent->bytes : 0,
                          .ticket = sent->ticket};
}

static void take_step(iris_reader *in, iris_transfer *transfers[TRANSFERS])
{
    const uint64_t step = take_any(in) % STEPS;
    if (step == POST) {
        const uint64_t which = take_any(in);
        iris_transfer_post(transfers[which / 2 % TRANSFERS], which % 2 ? "done" : NULL,
                           which % 2 * 4);
    } else if (step == CANCEL) {
        cancel(transfers[take_any(in) % TRANSFERS]);
    } else if (step == MESSAGE) {
        answer(in, (iris_message){.type = (uint8_t)take_any(in)});
    } else if (step == REPLY) {
        answer(in, likely_reply(transfers[0]->peer));
    } else if (step == EXPORT) {
        answer(in, (iris_message){.type = IRIS_MESSAGE_EXPORT,
                                  .flags = IRIS_FLAG_HAS_FD,
                                  .payload_bytes = sizeof(iris_export)});
    } else if (step == TOGGLE_ROOM) {
        fake.is_full = !fake.is_full;
    } else {
        fake.close_reason = (enum iris_close_reason)(1 + take_any(in) % IRIS_CLOSED_DIED);
    }
}

void run_input(iris_reader in)
{
    iris_transfer *transfers[TRANSFERS];
    const iris_writer *chosen = &metadata[take_any(&in) % 2];
    OK(iris_agent_add_peer(agent, chosen->data, chosen->bytes, NULL));
    create_transfers(transfers);
    for (int count = 0; count < 64 && in.left && !in.failed && !fake.is_closed; count++) {
        take_step(&in, transfers);
        progress_agent(agent);
    }

    /* Whatever was said, the peer's end leaves no transfer pending. */
    fake.close_reason = IRIS_CLOSED_LEFT;
    progress_agent(agent);
    for (size_t i = 0; i < TRANSFERS; i++) {
        CHECK(iris_transfer_test(transfers[i]) != IRIS_PENDING);
        OK(iris_transfer_destroy(transfers[i]));
    }
    clear_agent(agent);
}

static void describe_peer(bool is_remote)
{
    const iris_memory_kind host = IRIS_MEMORY_HOST;
    iris_region *regions[REGIONS] = {
        &(iris_region){
            {1, 1 + LOCAL_BYTES}, 1, 0, .slot = 1, .gpu = -1, .kind = host, .name = "plain"},
        &(iris_region){{LENT_AT, LENT_AT + LENT_BYTES},
                       2,
                       1,
                       .slot = 2,
                       .gpu = -1,
                       .kind = host,
                       .name = "lent"},
        &(iris_region){
            {2 * LENT_AT, 3 * LENT_AT}, 3, 2, .slot = 3, .kind = IRIS_MEMORY_DEVICE, .name = "gpu"},
    };
    iris_metadata peer = {.id = {IRIS_PROTOCOL, "peer", .identity = agent->id.identity},
                          .last_generation = REGIONS,
                          .regions = regions,
                          .count = REGIONS};
    void *data;
    peer.id.identity.network_namespace += is_remote;
    OK(iris_metadata_write(&peer, IRIS_FORMAT_BINARY, &data, &metadata[is_remote].bytes));
    metadata[is_remote].data = data;
    for (size_t i = 0; i < REGIONS; i++)
        ((uint64_t *)(void *)generations.base)[regions[i]->slot] = regions[i]->generation;
}

static void save_seed_for(bool is_remote, uint64_t transfer)
{
    const iris_export exported = {LENT_AT, LENT_BYTES, LENT_BYTES, IRIS_SHARING_MEMFD, -1};
    const iris_part gone = {.generation = 2, .slot = 2};
    iris_writer seed = {0};
    PUT(&seed, is_remote, MESSAGE, IRIS_MESSAGE_WELCOME, 0, 0, 0, 0, 0, 0, POST, 2 * transfer + 1);
    if (!is_remote && (transfer == 2 || transfer == TRANSFERS - 1)) {
        PUT(&seed, EXPORT, 0, 0, 0, 0, 0);
        iris_put_bytes(&seed, &exported, sizeof exported);
        PUT(&seed, MESSAGE, IRIS_MESSAGE_REVOKE, 0, 0, 0, 1, 0, 0);
    } else if (transfer == TRANSFERS - 1) {
        PUT(&seed, REPLY, 0, 0, 0, 0, sizeof gone);
        iris_put_bytes(&seed, &gone, sizeof gone);
    }
    PUT(&seed, REPLY, 0, 0, 0, 0, 0, 0, POST, 2, REPLY, 0, 0, 0, 0, 0, 0);
    PUT(&seed, REPLY, 0, IRIS_ERR_NOT_FOUND, 0, 1, 0, 0, END, 2, POST, 0);
    save_seed(&seed);
}

void set_up(void)
{
    agent = make_agent("initiator", NULL);
    register_guarded(agent, LOCAL_BYTES, "local");
    OK(iris_memfd_allocate(NULL, IRIS_GENERATIONS_BYTES, &generations));
    OK(iris_memfd_allocate(NULL, LENT_BYTES, &zero_copy));
    for (int is_remote = 0; is_remote < 2; is_remote++) {
        describe_peer(is_remote);
        for (uint64_t transfer = 0; transfer < TRANSFERS; transfer++)
            save_seed_for(is_remote, transfer);
    }
}
