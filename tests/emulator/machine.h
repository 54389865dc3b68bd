/* The state of one launch, which one host thread runs from start to end. */
#pragma once

#include "cache.h"
#include "program.h"
#include "support.h"

#define MAX_LANES 64
#define KNOWN_RANGES 16
#define ALIGNED(bytes) (((size_t)(bytes) + 15) / 16 * 16)

typedef uint64_t emu_lanes; /* a bit for each lane of a warp */

#define LANE(lane) ((emu_lanes)1 << (lane))
#define FIRST_OF(lanes) ((uint32_t)__builtin_ctzll(lanes))
#define FOR_LANES(lane, lanes)                                                    \
    for (emu_lanes rest_ = (lanes), lane; rest_ && ((lane) = FIRST_OF(rest_), 1); \
         rest_ &= rest_ - 1)

typedef struct emu_machine emu_machine;
typedef struct emu_block emu_block;
typedef struct emu_counts emu_counts;

/* The lanes at a barrier and those at an exchange are live, and no lane is at both. */
typedef struct emu_warp {
    emu_machine *machine;
    emu_block *block;
    uint32_t first_thread; /* among the resident ones */
    emu_lanes live, at_barrier, at_exchange;
    uint32_t pc[MAX_LANES], rank[MAX_LANES];
    uint32_t members[MAX_LANES], offered[MAX_LANES]; /* of a lane at an exchange */
} emu_warp;

/* A place for a resident block. It takes the next one of the grid when its own has ended. */
struct emu_block {
    uint32_t index;
    emu_warp *warps;
    char *shared; /* the dynamic part, then the static */
    emu_cache *cache;
};

/* Those of the instruction that is being computed. */
typedef struct emu_values {
    size_t count;
    uint64_t in[4][MAX_LANES], out[4][MAX_LANES];
} emu_values;

struct emu_machine {
    const emu_launch *launch;
    const emu_kernel *kernel;
    const void *parameters;
    uint32_t lanes, block_threads, block_warps, resident_threads;
    uint64_t **registers; /* [register][resident thread], each made on first use */
    char *local;
    uint64_t random;
    uint32_t polls; /* since a thread last did anything else */
    emu_cache *gpu_cache;
    bool unfenced; /* a flag has left the GPU ahead of earlier writes */
    emu_range ranges[KNOWN_RANGES];
    uint32_t ranges_found;
    emu_counts *counts; /* NULL unless they are wanted */
    emu_values values;
};

static inline uint32_t emu_random(emu_machine *machine, uint32_t limit)
{
    machine->random = machine->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((machine->random >> 32) * limit >> 32);
}

/* A register of each lane. */
static inline uint64_t *emu_register(const emu_warp *warp, uint32_t reg)
{
    emu_machine *machine = warp->machine;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): every warp has its machine */
    if (!machine->registers[reg])
        machine->registers[reg] = zeroed(machine->resident_threads, sizeof(uint64_t));
    return machine->registers[reg] + warp->first_thread;
}

static inline uint64_t emu_value(const emu_warp *warp, emu_operand operand, size_t lane)
{
    return (emu_register(warp, operand.reg)[lane] + operand.constant) ^ operand.negated;
}

/* The low bits of a value, with the sign spread over the others if the type has one. */
static inline uint64_t emu_extend(uint64_t value, emu_type type)
{
    const int spare = 64 - type.bits;
    return type.kind == SIGNED ? (uint64_t)((int64_t)(value << spare) >> spare)
                               : value << spare >> spare;
}

/* warp.c. A turn lasts for up to `budget` instructions. */
emu_lanes emu_runnable(const emu_warp *warp);
void emu_run_turn(emu_warp *warp, uint32_t budget);
__attribute__((format(printf, 4, 5))) _Noreturn void
emu_fault(const emu_warp *warp, const emu_instruction *ins, size_t lane, const char *format, ...);

/* arithmetic.c */
void emu_compute(emu_warp *warp, const emu_instruction *ins, emu_lanes lanes);
/* What an atom or a redux makes of the value so far. */
uint64_t emu_combine(const emu_instruction *ins, uint64_t old, uint64_t b, uint64_t c);

/* floats.c. The operands are bits. */
uint64_t emu_float(const emu_instruction *ins, enum emu_op op, uint64_t a, uint64_t b, uint64_t c);
uint64_t emu_convert(const emu_instruction *ins, uint64_t a, uint64_t b);
unsigned emu_compare_floats(const emu_instruction *ins, uint64_t a, uint64_t b);

/* access.c */
void emu_access(emu_warp *warp, const emu_instruction *ins, emu_lanes lanes);
void emu_begin_accesses(emu_machine *machine);
void emu_end_block_accesses(emu_machine *machine, emu_block *block);
void emu_end_accesses(emu_machine *machine);

/* counts.c. An instruction is issued, makes its accesses to global memory, and retires. */
emu_counts *emu_counts_create(const emu_machine *machine);
void emu_count_issue(const emu_warp *warp, const emu_instruction *ins, emu_lanes lanes);
void emu_count_access(const emu_warp *warp, const emu_instruction *ins, size_t lane,
                      uintptr_t address, size_t bytes, int owner);
void emu_count_retire(const emu_warp *warp, const emu_instruction *ins, emu_lanes lanes);
/* These lanes of `count` warps have waited for each other. */
void emu_count_meeting(const emu_warp *warps, uint32_t count, emu_lanes lanes);
/* Writes the line of JSON, and frees the counts. */
void emu_counts_finish(const emu_machine *machine);
