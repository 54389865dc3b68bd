/* Loads, stores, atomics and fences. An access works in the cache that its scope shares: the
 * block's if it is weak, and none at the scope of the system. */
#include "machine.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#define GPU_CACHE_LINES 16384

/* Kernels of one process on one GPU share its cache. The lock covers an instruction. */
static struct gpu {
    pthread_mutex_t lock;
    emu_cache *cache;
} gpus[EMU_MAX_GPUS]; /* zero is an unlocked mutex on Linux */

typedef struct target {
    char *bytes;
    int space, owner;
} target;

static bool holds(const emu_range *range, uintptr_t address, size_t bytes)
{
    return address - range->base < range->size && bytes <= range->size - (address - range->base);
}

/* The range that the address would have to lie in. */
static emu_range range_of(const emu_warp *warp, size_t lane, uintptr_t address, int *space)
{
    emu_machine *machine = warp->machine;
    const emu_kernel *kernel = machine->kernel;
    const int gpu = machine->launch->gpu;
    *space = SHARED;
    if (address - SHARED_WINDOW < DYNAMIC_SHARED - SHARED_WINDOW)
        return (emu_range){SHARED_WINDOW, kernel->shared_bytes,
                           warp->block->shared + ALIGNED(machine->launch->shared_bytes)};
    if (address - SHARED_WINDOW < WINDOW_BYTES)
        return (emu_range){DYNAMIC_SHARED, machine->launch->shared_bytes, warp->block->shared};
    *space = LOCAL;
    if (address - LOCAL_WINDOW < WINDOW_BYTES)
        return (emu_range){LOCAL_WINDOW, kernel->local_bytes,
                           machine->local +
                               (warp->first_thread + lane) * ALIGNED(kernel->local_bytes)};
    *space = PARAMETER;
    if (address - PARAMETER_WINDOW < WINDOW_BYTES)
        return (emu_range){PARAMETER_WINDOW, kernel->parameter_bytes, (char *)machine->parameters};
    *space = GLOBAL;
    for (size_t i = 0; i < KNOWN_RANGES; i++)
        if (holds(&machine->ranges[i], address, 1))
            return machine->ranges[i];
    emu_range found = kernel->globals;
    found.owner = gpu;
    if (!holds(&found, address, 1) && !machine->launch->locate(gpu, address, &found))
        return (emu_range){0};
    return machine->ranges[machine->ranges_found++ % KNOWN_RANGES] = found;
}

static target resolve(const emu_warp *warp, const emu_instruction *ins, size_t lane, size_t bytes)
{
    static const char *const spaces[] = {"generic", "global", "shared", "local", "parameter"};
    const int named = ins->is[SPACE];
    uintptr_t address = emu_value(warp, ins->operands[ins->outputs], lane);
    int space;
    if (named == SHARED)
        address = (uint32_t)address;
    const emu_range range = range_of(warp, lane, address, &space);
    if (!holds(&range, address, bytes))
        emu_fault(warp, ins, lane, "%zu bytes at %#zx are out of the range of %s memory", bytes,
                  address, spaces[space]);
    if (address % bytes)
        emu_fault(warp, ins, lane, "%zu bytes at %#zx are misaligned", bytes, address);
    if ((named && named != space && !(named == PARAMETER && space == LOCAL)) ||
        (space == PARAMETER && ins->op != OP_LD))
        emu_fault(warp, ins, lane, "%#zx is an address of %s memory", address, spaces[space]);
    if (space == GLOBAL && warp->machine->counts)
        emu_count_access(warp, ins, lane, address, bytes, range.owner);
    return (target){range.bytes + (address - range.base), space, range.owner};
}

/* Clears the line out of the caches that are narrower than `scope`, and returns the next one. */
static emu_cache *cache_for(const emu_warp *warp, int scope, char *address)
{
    if (scope < GPU)
        return warp->block->cache;
    emu_cache_evict(warp->block->cache, address);
    if (scope < SYSTEM)
        return warp->machine->gpu_cache;
    emu_cache_evict(warp->machine->gpu_cache, address);
    return NULL;
}

#define SWAP(type) __sync_bool_compare_and_swap((type *)(void *)address, (type)old, (type)value)

static uint64_t atomic(emu_warp *warp, const emu_instruction *ins, size_t lane, emu_cache *cache,
                       char *address)
{
    const size_t bytes = ins->type.bits / 8;
    const uint64_t b = emu_value(warp, ins->operands[ins->outputs + 1], lane);
    const uint64_t c = emu_value(warp, ins->operands[ins->outputs + 2], lane);
    for (;;) {
        const uint64_t old = emu_extend(emu_cache_read(cache, address, bytes), ins->type);
        const uint64_t value = emu_combine(ins, old, emu_extend(b, ins->type), c);
        if (value != old)
            warp->machine->polls = 0;
        if (cache)
            emu_cache_write(cache, address, bytes, value);
        if (cache || (bytes == 8 ? SWAP(uint64_t) : bytes == 4 ? SWAP(uint32_t) : SWAP(uint16_t)))
            return old;
    }
}

static void access_lane(emu_warp *warp, const emu_instruction *ins, size_t lane)
{
    emu_machine *machine = warp->machine;
    const size_t bytes = ins->type.bits / 8;
    const size_t count = ins->op == OP_LD ? ins->outputs : ins->op == OP_ST ? ins->inputs - 1U : 1;
    const target at = resolve(warp, ins, lane, count * bytes);
    const int scope = ins->is[SCOPE];
    emu_cache *cache = at.space == GLOBAL ? cache_for(warp, scope, at.bytes) : NULL;
    for (size_t i = 0; i < count; i++) {
        char *address = at.bytes + i * bytes;
        if (ins->op == OP_ST) {
            emu_cache_write(cache, address, bytes, emu_value(warp, ins->operands[1 + i], lane));
            continue;
        }
        const uint64_t value = ins->op == OP_LD ? emu_cache_read(cache, address, bytes)
                                                : atomic(warp, ins, lane, cache, address);
        if (ins->outputs)
            emu_register(warp, ins->operands[i].reg)[lane] = emu_extend(value, ins->type);
    }
    if (at.space != GLOBAL)
        return;
    if (!scope || ins->op == OP_ST)
        machine->polls = 0;
    /* A flag of too narrow a scope gets through sooner or later, and the data before it does not.
     */
    if (scope && cache && (ins->op == OP_ST || emu_random(machine, 8) == 0))
        cache_for(warp, SYSTEM, at.bytes);
    if (scope && ins->op != OP_LD && at.owner != machine->launch->gpu)
        machine->unfenced |= emu_cache_holds_writes(warp->block->cache) ||
                             emu_cache_holds_writes(machine->gpu_cache);
}

static void fence(const emu_warp *warp, int scope, void (*action)(emu_cache *))
{
    if (scope >= GPU)
        action(warp->block->cache);
    if (scope >= SYSTEM) {
        action(warp->machine->gpu_cache);
        atomic_thread_fence(memory_order_seq_cst);
    }
}

/* Most loads are of a kernel's arguments, at one address in all lanes. */
static bool load_argument(emu_warp *warp, const emu_instruction *ins, emu_lanes lanes)
{
    const size_t first = FIRST_OF(lanes);
    const emu_operand from = ins->operands[ins->outputs];
    if (ins->op != OP_LD || emu_value(warp, from, first) - PARAMETER_WINDOW >= WINDOW_BYTES)
        return false;
    const uint64_t *bases = emu_register(warp, from.reg);
    FOR_LANES (lane, from.reg ? lanes : 0)
        if (bases[lane] != bases[first])
            return false;
    access_lane(warp, ins, first);
    for (size_t i = 0; i < ins->outputs; i++) {
        uint64_t *to = emu_register(warp, ins->operands[i].reg);
        FOR_LANES (lane, lanes)
            to[lane] = to[first];
    }
    return true;
}

void emu_access(emu_warp *warp, const emu_instruction *ins, emu_lanes lanes)
{
    emu_machine *machine = warp->machine;
    if (load_argument(warp, ins, lanes))
        return;
    pthread_mutex_t *lock = &gpus[machine->launch->gpu].lock;
    machine->polls += ins->is[ORDER] && (ins->op == OP_LD || ins->op == OP_ATOM);
    pthread_mutex_lock(lock);
    if (ins->is[ORDER] & RELEASES)
        fence(warp, ins->is[SCOPE], emu_cache_release);
    FOR_LANES (lane, ins->op == OP_FENCE ? 0 : lanes)
        access_lane(warp, ins, lane);
    if (ins->is[ORDER] & ACQUIRES)
        fence(warp, ins->is[SCOPE], emu_cache_acquire);
    pthread_mutex_unlock(lock);
}

static void at_boundary(const emu_machine *machine, void (*action)(emu_cache *), emu_cache *cache)
{
    pthread_mutex_lock(&gpus[machine->launch->gpu].lock);
    action(cache);
    pthread_mutex_unlock(&gpus[machine->launch->gpu].lock);
}

void emu_begin_accesses(emu_machine *machine)
{
    struct gpu *gpu = &gpus[machine->launch->gpu];
    pthread_mutex_lock(&gpu->lock);
    if (!gpu->cache)
        gpu->cache = emu_cache_create(GPU_CACHE_LINES, NULL);
    emu_cache_acquire(machine->gpu_cache = gpu->cache);
    pthread_mutex_unlock(&gpu->lock);
}

void emu_end_block_accesses(emu_machine *machine, emu_block *block)
{
    at_boundary(machine, emu_cache_release, block->cache);
}

void emu_end_accesses(emu_machine *machine)
{
    /* The end of a kernel would soon hide a missing release, so the peer gets time to look. */
    if (machine->unfenced)
        usleep(2000);
    at_boundary(machine, emu_cache_release, machine->gpu_cache);
}
