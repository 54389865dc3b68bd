/* Opening a channel. The initiator's hello is the challenge, and the key is made of the shared key
 * and the target's pass. The hello has a proof of its own, since UCX trusts the address in it. */
#include "agent/transport/ucx/handshake.h"

#include <stdlib.h>
#include <string.h>

#define MOST_HANDSHAKES 4096

iris_secret iris_key_fingerprint(const iris_agent *agent, const iris_agent_id *id)
{
    return iris_prove(&agent->key, "fingerprint", IRIS_BYTES_OF(id->incarnation), (iris_bytes){0});
}

static iris_secret channel_key(const iris_agent *agent, const iris_network_address *target,
                               uint64_t channel_id)
{
    const uint64_t either_end = channel_id >> 1;
    return iris_prove(&agent->key, "line", IRIS_BYTES_OF(target->pass), IRIS_BYTES_OF(either_end));
}

void iris_mask_address(const iris_secret *key, const iris_secret *salt, unsigned char *address)
{
    const iris_secret mask = iris_prove(key, "address", IRIS_BYTES_OF(*salt), (iris_bytes){0});
    for (size_t i = 0; i < sizeof(iris_proof); i++)
        address[i] ^= mask.bytes[i];
}

static iris_challenge *new_challenge(iris_net_channel *channel, iris_secret key)
{
    channel->key = key;
    channel->challenge = (iris_challenge){&channel->key, {"initiator", "target"}};
    return &channel->challenge;
}

static iris_secret hello_proof(const iris_secret *key, const void *body, size_t bytes)
{
    return iris_prove(key, "hello", (iris_bytes){0}, (iris_bytes){body, bytes});
}

#define fail_unproved() iris_fail(IRIS_ERR_MISMATCH, "it did not prove the shared key")

/* Frees the body. */
static iris_status send_if(iris_status status, iris_net_channel *channel, uint32_t kind,
                           iris_writer *body)
{
    if (status == IRIS_OK && (status = iris_writer_check(body)) == IRIS_OK)
        iris_net_channel_send_control(channel, (iris_packet_header){.kind = kind},
                                      (iris_bytes){body->data, body->bytes});
    free(body->data);
    return status;
}

iris_status iris_send_hello(iris_net_channel *channel)
{
    iris_net_worker *worker = channel->worker;
    iris_net_endpoint *endpoint;
    iris_secret random;
    uint64_t channel_id;
    IRIS_TRY(iris_secret_random(&random));
    memcpy(&channel_id, &random, sizeof channel_id);
    IRIS_TRY(iris_net_endpoint_to(worker, channel->other.incarnation, channel->address->worker, 0,
                                  &endpoint));
    IRIS_TRY(iris_net_channel_list(channel, endpoint, channel_id << 1));
    const iris_secret key = channel_key(worker->agent, channel->address, channel->channel_id);

    iris_writer body = {0};
    iris_put_agent_id(&body, &worker->agent->id);
    iris_put_number(&body, endpoint->number);
    const iris_status status = iris_challenge_begin(new_challenge(channel, key), &body);
    iris_put_bytes(&body, worker->ucx.address, worker->ucx.address_bytes);
    if (!body.failed)
        iris_mask_address(&key, &channel->challenge.nonces[0],
                          body.data + body.bytes - worker->ucx.address_bytes);
    const iris_secret proof = hello_proof(&key, body.data, body.bytes);
    iris_put_raw(&body, &proof, sizeof proof);
    return send_if(status, channel, IRIS_PACKET_HELLO, &body);
}

static iris_status answer_hello(iris_net_channel *channel, uint64_t channel_id, iris_reader *body,
                                iris_writer *answer)
{
    iris_net_endpoint *endpoint;
    const uint64_t number = iris_take_number(body, UINT64_MAX);
    IRIS_TRY(iris_challenge_respond(&channel->challenge, body, answer));
    const iris_reader address = iris_take_bytes(body, IRIS_MAX_NETWORK_ADDRESS);
    if (body->failed || !number || !iris_address_is_sound(address.data, address.left))
        return iris_fail(IRIS_ERR_MISMATCH, "its hello is malformed");
    unsigned char *plain = malloc(address.left);
    if (!plain)
        return iris_fail_no_memory();
    iris_mask_address(&channel->key, &channel->challenge.nonces[0],
                      memcpy(plain, address.data, address.left));
    const iris_status status =
        iris_net_endpoint_to(channel->worker, channel->other.incarnation, plain, number, &endpoint);
    free(plain);
    IRIS_TRY(status);
    IRIS_TRY(iris_net_channel_list(channel, endpoint, channel_id));
    channel->worker->handshake_count++;
    iris_put_raw(answer, &endpoint->number, sizeof endpoint->number);
    return IRIS_OK;
}

iris_status iris_take_hello(iris_net_worker *worker, uint64_t channel_id, iris_reader body)
{
    const iris_secret key = channel_key(worker->agent, worker->address, channel_id);
    iris_secret given;
    iris_agent_id other;
    iris_writer answer = {0};
    if (body.left < sizeof given || !(channel_id & 1))
        return fail_unproved();
    memcpy(&given, body.data + (body.left -= sizeof given), sizeof given);
    const iris_secret expected = hello_proof(&key, body.data, body.left);
    if (!iris_secrets_match(&given, &expected))
        return fail_unproved();
    if (worker->handshake_count == MOST_HANDSHAKES)
        return iris_fail(IRIS_ERR_BUSY, "too many others are connecting");
    iris_take_agent_id(&body, &other);
    iris_net_channel *channel = iris_net_channel_create(worker, &other);
    if (!channel)
        return iris_fail_no_memory();
    new_challenge(channel, key);
    const iris_status status = send_if(answer_hello(channel, channel_id, &body, &answer), channel,
                                       IRIS_PACKET_RESPONSE, &answer);
    if (status != IRIS_OK)
        channel->base.ops->close(&channel->base, IRIS_CLOSED_DETACHED);
    return status;
}

iris_status iris_take_handshake(iris_net_channel *channel, uint32_t kind, iris_reader body)
{
    iris_net_worker *worker = channel->worker;
    const bool is_target = channel->channel_id & 1;
    iris_writer proof = {0};
    if (channel->state != IRIS_CHANNEL_IN_HANDSHAKE ||
        kind != (is_target ? IRIS_PACKET_CONFIRMATION : IRIS_PACKET_RESPONSE))
        return iris_fail(IRIS_ERR_MISMATCH, "it sent a packet that makes no sense");
    if (is_target ? !iris_challenge_finish(&channel->challenge, &body)
                  : !iris_challenge_confirm(&channel->challenge, &body, &proof))
        return fail_unproved();
    if (is_target) {
        IRIS_TRY(worker->accept(worker->agent, &channel->other, &channel->base));
        worker->handshake_count--;
    } else {
        iris_take_raw(&body, &channel->endpoint->other_number, sizeof(uint64_t));
        if (send_if(IRIS_OK, channel, IRIS_PACKET_CONFIRMATION, &proof) != IRIS_OK)
            iris_net_endpoint_give_up(channel->endpoint);
    }
    channel->state = IRIS_CHANNEL_OPEN;
    return IRIS_OK;
}
