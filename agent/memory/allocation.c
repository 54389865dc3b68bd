#include "agent/memory/allocation.h"

#include "agent/memory/registration.h"
#include "lib/cpu/memfd.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LARGEST_BLOCK ((size_t)1 << 56)
#define MOST_NODES 1024
#define WORD_BITS (8 * sizeof(unsigned long))

typedef struct own_block {
    iris_segment segment;
    iris_driver *driver; /* NULL for host memory */
    void (*release)(iris_driver *driver, iris_segment *segment);
    atomic_bool is_being_freed;
} own_block;

static int compare_blocks(const void *left, const void *right)
{
    const uintptr_t a = (uintptr_t)((const own_block *)left)->segment.base;
    const uintptr_t b = (uintptr_t)((const own_block *)right)->segment.base;
    return (a > b) - (a < b);
}

static void release_block(void *item)
{
    own_block *freed = item;
    if (freed->segment.base)
        freed->release(freed->driver, &freed->segment);
    free(freed);
}

/* It is a preference: a full node spills over. A kernel without NUMA has only node 0. */
static iris_status prefer_node(const iris_segment *segment, int node)
{
    unsigned long nodes[MOST_NODES / WORD_BITS] = {0};
    if (node < MOST_NODES)
        nodes[(size_t)node / WORD_BITS] = 1UL << (size_t)node % WORD_BITS;
    if (node < MOST_NODES && (syscall(SYS_mbind, segment->base, segment->size, MPOL_PREFERRED,
                                      nodes, MOST_NODES + 1, 0) == 0 ||
                              (node == 0 && errno != EINVAL)))
        return IRIS_OK;
    return iris_fail(IRIS_ERR_ARGUMENT, "this process cannot place memory on NUMA node %d", node);
}

static iris_status allocate_on_host(int node, size_t bytes, own_block *out)
{
    out->release = iris_memfd_release;
    IRIS_TRY(iris_memfd_allocate(NULL, bytes, &out->segment));
    if (iris_memfd_can_back(&out->segment, bytes, 1) != IRIS_OK)
        return iris_fail(IRIS_ERR_MEMORY, "%s are needed, but the host has %s available",
                         IRIS_SIZE(bytes), IRIS_SIZE(iris_available_memory()));
    if (node >= 0)
        IRIS_TRY(prefer_node(&out->segment, node));
    return iris_memfd_prepare(NULL, &out->segment, 0, bytes);
}

static iris_status allocate_block(iris_gpus *gpus, iris_memory_kind kind, int place, size_t bytes,
                                  own_block *out)
{
    const bool on_host = kind == IRIS_MEMORY_HOST || kind == IRIS_MEMORY_VMM_HOST;
    if (kind == IRIS_MEMORY_HOST || !iris_has_gpus(gpus))
        return allocate_on_host(on_host ? place : -1, bytes, out);
    IRIS_TRY(
        iris_gpus_open(gpus, on_host || place < 0 ? iris_gpus_home(gpus) : place, &out->driver));
    const iris_backend *backend = out->driver->backend;
    const int node = !on_host ? -1 : place < 0 ? 0 : place;
    out->release = kind == IRIS_MEMORY_DEVICE ? backend->release : backend->release_virtual;
    IRIS_TRY(kind == IRIS_MEMORY_DEVICE
                 ? backend->allocate(out->driver, bytes, &out->segment)
                 : backend->allocate_virtual(out->driver, bytes, node, &out->segment));
    return backend->prepare(out->driver, &out->segment, 0, bytes);
}

static iris_status list_block(iris_agent *agent, own_block *item)
{
    pthread_mutex_lock(&agent->lock);
    const bool listed = tsearch(item, &agent->memory.blocks, compare_blocks) != NULL;
    pthread_mutex_unlock(&agent->lock);
    return listed ? IRIS_OK : iris_fail_no_memory();
}

static void unlist_block(iris_agent *agent, own_block *item)
{
    pthread_mutex_lock(&agent->lock);
    tdelete(item, &agent->memory.blocks, compare_blocks);
    pthread_mutex_unlock(&agent->lock);
}

bool iris_is_own_block(iris_agent *agent, void *base)
{
    pthread_mutex_lock(&agent->lock);
    const bool is_own =
        tfind(&(own_block){.segment.base = base}, &agent->memory.blocks, compare_blocks) != NULL;
    pthread_mutex_unlock(&agent->lock);
    return is_own;
}

/* It stays listed meanwhile, since listing it again after a timeout could fail. */
static own_block *claim_block(iris_agent *agent, void *base)
{
    const own_block key = {.segment.base = base};
    pthread_mutex_lock(&agent->lock);
    own_block *const *found = tfind(&key, &agent->memory.blocks, compare_blocks);
    own_block *item = found && !atomic_exchange(&(*found)->is_being_freed, true) ? *found : NULL;
    pthread_mutex_unlock(&agent->lock);
    return item;
}

static iris_status allocate(iris_agent *agent, iris_memory_kind kind, int place, size_t bytes,
                            const char *name, void **out)
{
    IRIS_NEED(agent);
    IRIS_NEED(out);
    if (kind < IRIS_MEMORY_HOST || kind > IRIS_MEMORY_VMM_HOST)
        return iris_fail(IRIS_ERR_ARGUMENT, "kind is %#x, not an iris_memory_kind", kind);
    if (place < -1)
        return iris_fail(IRIS_ERR_ARGUMENT, "place is %d; expected a GPU, a NUMA node or -1",
                         place);
    if (bytes > LARGEST_BLOCK)
        return iris_fail(IRIS_ERR_MEMORY, "%s exceed any address space", IRIS_SIZE(bytes));
    if (bytes == 0) {
        *out = NULL;
        return IRIS_OK;
    }
    iris_reserve_standard_fds();
    own_block *item = calloc(1, sizeof *item);
    if (!item)
        return iris_fail_no_memory();
    iris_status status = allocate_block(&agent->gpus, kind, place, bytes, item);
    if (status == IRIS_OK && (status = list_block(agent, item)) == IRIS_OK &&
        (status = iris_register(agent, item->segment.base, bytes, name, NULL, false)) != IRIS_OK)
        unlist_block(agent, item);
    if (status == IRIS_OK)
        *out = item->segment.base;
    else
        release_block(item);
    return status;
}

iris_status iris_agent_alloc(iris_agent *agent, iris_memory_kind kind, int place, size_t bytes,
                             const char *name, void **out)
{
    return iris_agent_report(agent, __func__, allocate(agent, kind, place, bytes, name, out));
}

static iris_status free_block(iris_agent *agent, void *base)
{
    if (!base)
        return IRIS_OK;
    IRIS_NEED(agent);
    own_block *item = claim_block(agent, base);
    if (!item)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "%p is not from this agent's iris_agent_alloc, or is already freed", base);
    const iris_status status =
        iris_deregister_within(agent, (uintptr_t)base, (uintptr_t)base + item->segment.size - 1);
    if (status != IRIS_OK) {
        item->is_being_freed = false;
        return status;
    }
    unlist_block(agent, item);
    release_block(item);
    return IRIS_OK;
}

iris_status iris_agent_free(iris_agent *agent, void *block)
{
    return iris_agent_report(agent, __func__, iris_advise_repeating(free_block(agent, block)));
}

void iris_free_blocks(iris_agent *agent)
{
    tdestroy(agent->memory.blocks, release_block);
    agent->memory.blocks = NULL;
}
