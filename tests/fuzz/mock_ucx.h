/* Stands in for lib/ucx/load.c, so no input reaches a network. Packets are without their proof.
 * What the library sends piles up here, and the target decides what arrives. It also has a clock
 * for the targets that wrap iris_now(). */
#pragma once

#include "fuzz.h"

#define MOCK_WORKERS 2
#define MOCK_MOST_SENT 64

/* For free(). The data ends where the block does, so the sanitizer sees any access beyond it. */
typedef struct mock_packet {
    size_t to; /* workers are numbered from 0, as they are created */
    bool is_rendezvous;
    size_t header_bytes, bytes;
    unsigned char header[128];
    unsigned char data[];
} mock_packet;

extern struct mock_ucx {
    double now;
    bool stalls; /* sends and receives do not complete */
    mock_packet *sent[MOCK_MOST_SENT];
    size_t sent_count;
    void (*on_send)(const mock_packet *packet); /* or NULL */
} mock_ucx;

/* The data is zeros. */
mock_packet *mock_packet_create(size_t to, const void *header, size_t header_bytes, size_t bytes);

/* Takes the packet. Its worker sees it at the next progress, unless another follows before. */
void mock_ucx_arrive(mock_packet *packet);

/* One of the open endpoints fails at its worker's next progress. */
void mock_ucx_break(uint64_t which);

/* Once every worker is destroyed. */
void mock_ucx_reset(void);
