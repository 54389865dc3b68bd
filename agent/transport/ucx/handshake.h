/* The handshake that opens a channel over UCX. */
#pragma once

#include "agent/transport/ucx/channel.h"

iris_secret iris_key_fingerprint(const iris_agent *agent, const iris_agent_id *id);

/* Hides the secret in a worker's address from whoever lacks the key, or uncovers it again. */
void iris_mask_address(const iris_secret *key, const iris_secret *salt, unsigned char *address);

iris_status iris_send_hello(iris_net_channel *channel);
iris_status iris_take_hello(iris_net_worker *worker, uint64_t channel_id, iris_reader body);
iris_status iris_take_handshake(iris_net_channel *channel, uint32_t kind, iris_reader body);
