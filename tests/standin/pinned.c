/* Pinned host memory, which unlike any other of the host's is within a kernel's reach. */
#include "sim.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct pinned {
    sim_pointer memory;
    struct pinned *next;
} pinned;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pinned *blocks;

int sim_allocate_pinned(size_t bytes, void **out)
{
    sim_unsafe_call(__func__);
    pinned *block = malloc(sizeof *block);
    if (!block || posix_memalign(out, 4096, bytes) != 0) {
        free(block);
        return SIM_OUT_OF_MEMORY;
    }
    memset(*out, SIM_DIRT, bytes);
    sim_pointer memory = {.kind = SIM_PINNED, .gpu = sim_gpu(0), .on_host = true};
    memory.base = memory.range_base = (uintptr_t)*out;
    memory.size = memory.range_size = bytes;
    memory.id = memory.range_id = sim_new_id();
    pthread_mutex_lock(&lock);
    *block = (pinned){memory, blocks};
    blocks = block;
    pthread_mutex_unlock(&lock);
    sim_count_objects(1);
    return SIM_OK;
}

static pinned **link_to(uintptr_t address)
{
    pinned **link = &blocks;
    while (*link && address - (*link)->memory.base >= (*link)->memory.size)
        link = &(*link)->next;
    return link;
}

int sim_free_pinned(void *memory)
{
    sim_unsafe_call(__func__);
    pthread_mutex_lock(&lock);
    pinned **link = link_to((uintptr_t)memory), *block = *link;
    RULE(block && block->memory.base == (uintptr_t)memory,
         "the pointer must be the base of pinned memory");
    *link = block->next;
    pthread_mutex_unlock(&lock);
    free(block);
    free(memory);
    sim_count_objects(-1);
    return SIM_OK;
}

sim_pointer sim_describe_pinned(uintptr_t address)
{
    pthread_mutex_lock(&lock);
    const pinned *block = *link_to(address);
    const sim_pointer found = block ? block->memory : (sim_pointer){SIM_UNKNOWN};
    pthread_mutex_unlock(&lock);
    return found;
}
