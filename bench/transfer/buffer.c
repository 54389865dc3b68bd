/* Buffers of each kind of memory, and their data. */
#include "transfer.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MIXER UINT64_C(0x9e3779b97f4a7c15)

void transfer_die(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    fflush(stdout);
    fputs("transfer_bench: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    _exit(EXIT_FAILURE);
}

void transfer_must(iris_status status)
{
    if (status != IRIS_OK)
        transfer_die("%s", iris_last_error());
}

void *transfer_allocate(size_t bytes)
{
    void *memory = malloc(bytes);
    if (!memory)
        transfer_die("there is no memory for %s", BENCH_SIZE(bytes));
    return memory;
}

double transfer_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

transfer_buffer transfer_buffer_create(iris_agent *agent, enum transfer_memory memory, size_t bytes)
{
    static const iris_memory_kind kinds[] = {[MEMORY_HOST] = IRIS_MEMORY_HOST,
                                             [MEMORY_DEVICE] = IRIS_MEMORY_DEVICE,
                                             [MEMORY_VMM] = IRIS_MEMORY_VMM_DEVICE};
    void *base;
    if (memory == MEMORY_MALLOC)
        transfer_must(iris_agent_register(agent, base = transfer_allocate(bytes), bytes, NULL));
    else
        transfer_must(iris_agent_alloc(agent, kinds[memory], -1, bytes, NULL, &base));
    return (transfer_buffer){agent, memory, base, bytes};
}

void transfer_buffer_destroy(transfer_buffer *buffer)
{
    if (buffer->base && buffer->memory == MEMORY_MALLOC) {
        transfer_must(iris_agent_deregister(buffer->agent, buffer->base, buffer->bytes, NULL));
        free(buffer->base);
    } else {
        transfer_must(iris_agent_free(buffer->agent, buffer->base));
    }
    buffer->base = NULL;
}

size_t *transfer_shuffle(uint64_t blocks, uint64_t seed)
{
    size_t *order = transfer_allocate(blocks * sizeof *order);
    for (size_t i = 0; i < blocks; i++) {
        seed = (seed ^ seed >> 29) * MIXER + 1;
        const size_t other = (seed >> 16) % (i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    return order;
}

static transfer_buffer shadow_of(const transfer_buffer *buffer)
{
    return transfer_is_on_host(buffer->memory)
               ? *buffer
               : transfer_buffer_create(buffer->agent, MEMORY_MALLOC, buffer->bytes);
}

/* Every byte differs from one round to the next. */
static uint64_t word_of(uint64_t position, uint64_t round)
{
    const uint64_t mixed = (position + 1) * MIXER;
    return (mixed ^ mixed >> 32) ^ round % 256 * UINT64_C(0x0101010101010101);
}

void transfer_buffer_fill(const transfer_buffer *buffer, transfer_shape shape, const size_t *order,
                          uint64_t round)
{
    transfer_buffer shadow = shadow_of(buffer);
    for (uint64_t pair = 0; pair < shape.blocks; pair++) {
        char *block = shadow.base + order[pair] * shape.block_bytes;
        uint64_t at = 0;
        for (; at + 8 <= shape.block_bytes; at += 8)
            memcpy(block + at, &(uint64_t){word_of(pair * shape.block_bytes + at, round)}, 8);
        memcpy(block + at, &(uint64_t){word_of(pair * shape.block_bytes + at, round)},
               shape.block_bytes - at);
    }
    if (shadow.base == buffer->base)
        return;
    transfer_must(iris_agent_copy(buffer->agent, buffer->base, shadow.base, buffer->bytes));
    transfer_buffer_destroy(&shadow);
}

void transfer_buffer_check(const transfer_buffer *buffer, transfer_shape shape, const size_t *order,
                           uint64_t round)
{
    transfer_buffer shadow = shadow_of(buffer);
    if (shadow.base != buffer->base)
        transfer_must(iris_agent_copy(buffer->agent, shadow.base, buffer->base, buffer->bytes));
    for (uint64_t pair = 0; pair < shape.blocks; pair++) {
        const char *block = shadow.base + order[pair] * shape.block_bytes;
        for (uint64_t at = 0; at < shape.block_bytes; at += 8) {
            const uint64_t word = word_of(pair * shape.block_bytes + at, round);
            const uint64_t left = shape.block_bytes - at;
            if (left >= 8 ? memcmp(block + at, &word, 8) != 0
                          : memcmp(block + at, &word, left) != 0)
                transfer_die("validation failed: block %zu is wrong in the 8 bytes from %" PRIu64,
                             order[pair], at);
        }
    }
    if (shadow.base != buffer->base)
        transfer_buffer_destroy(&shadow);
}
