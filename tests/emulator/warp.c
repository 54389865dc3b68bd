/* Runs a warp for one turn: chooses its lanes, follows their branches, and lets them meet. */
#include "machine.h"

#include <stdarg.h>
#include <time.h>

void emu_fault(const emu_warp *warp, const emu_instruction *ins, size_t lane, const char *format,
               ...)
{
    const emu_machine *machine = warp->machine;
    char what[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    FAIL("%s on GPU %d, block %u, thread %zu, at '%s' in line %u of its PTX, seed %u: %s",
         machine->kernel->name, machine->launch->gpu, warp->block->index,
         (size_t)(warp - warp->block->warps) * machine->lanes + lane, ins->text, ins->line,
         machine->launch->seed, what);
}

emu_lanes emu_runnable(const emu_warp *warp)
{
    if (warp->machine->launch->lockstep && warp->at_barrier)
        return 0; /* a wavefront arrives as a whole */
    return warp->live & ~warp->at_barrier & ~warp->at_exchange;
}

static uint32_t rank_after(const emu_instruction *from, const emu_instruction *to)
{
    return to->rank <= from->rank ? to->loop_end : to->rank;
}

static void move(emu_warp *warp, emu_lanes lanes, uint32_t from, uint32_t to)
{
    const emu_instruction *code = warp->machine->kernel->code;
    FOR_LANES (lane, lanes) {
        warp->pc[lane] = to;
        warp->rank[lane] = from == to && code[to].op != OP_BRA ? code[to].rank
                                                               : rank_after(&code[from], &code[to]);
    }
}

static void open_barrier(emu_machine *machine, emu_block *block)
{
    for (uint32_t i = 0; i < machine->block_warps; i++)
        if (emu_runnable(&block->warps[i]) || block->warps[i].at_exchange)
            return;
    for (uint32_t i = 0; i < machine->block_warps; i++)
        block->warps[i].at_barrier = 0;
    if (machine->counts)
        emu_count_meeting(block->warps, machine->block_warps, UINT64_MAX >> (64 - machine->lanes));
}

static uint32_t shuffled(const emu_warp *warp, const emu_instruction *ins, size_t lane)
{
    const int self = (int)lane,
              b = (int)emu_value(warp, ins->operands[ins->outputs + 1], lane) & 31;
    const int c = (int)emu_value(warp, ins->operands[ins->outputs + 2], lane),
              segment = c >> 8 & 31;
    const int mode = ins->is[MODE], bound = (self & segment) | (c & 31 & ~segment);
    const int from = mode == UP          ? self - b
                     : mode == DOWN      ? self + b
                     : mode == BUTTERFLY ? self ^ b
                                         : (self & segment) | (b & ~segment);
    const bool in_range = mode == UP ? from >= bound : from <= bound;
    if (ins->outputs == 2)
        emu_register(warp, ins->operands[1].reg)[lane] = in_range;
    return warp->offered[in_range ? from : self];
}

static uint64_t voted(const emu_warp *warp, const emu_instruction *ins, emu_lanes members)
{
    emu_lanes votes = 0;
    FOR_LANES (lane, members)
        votes |= warp->offered[lane] ? LANE(lane) : 0;
    return ins->is[MODE] == BALLOT ? votes : ins->is[MODE] == ALL ? votes == members : votes != 0;
}

static uint64_t reduced(const emu_warp *warp, const emu_instruction *ins, emu_lanes members)
{
    uint64_t result = emu_extend(warp->offered[FIRST_OF(members)], ins->type);
    FOR_LANES (lane, members & (members - 1))
        result = emu_combine(ins, result, emu_extend(warp->offered[lane], ins->type), 0);
    return (uint32_t)result;
}

/* Completes each shfl, redux, vote and bar.warp whose members have all arrived or ended. */
static void complete_exchanges(emu_warp *warp)
{
    for (emu_lanes waiting = warp->at_exchange; waiting;) {
        const uint32_t named = warp->members[FIRST_OF(waiting)];
        emu_lanes arrived = 0;
        FOR_LANES (lane, waiting)
            arrived |= warp->members[lane] == named ? LANE(lane) : 0;
        waiting &= ~arrived;
        if (arrived != (named & warp->live))
            continue;
        FOR_LANES (lane, arrived) {
            const emu_instruction *ins = &warp->machine->kernel->code[warp->pc[lane]];
            if (ins->outputs)
                emu_register(warp, ins->operands[0].reg)[lane] =
                    ins->op == OP_SHFL    ? shuffled(warp, ins, lane)
                    : ins->op == OP_REDUX ? reduced(warp, ins, arrived)
                                          : voted(warp, ins, arrived);
            move(warp, LANE(lane), warp->pc[lane], warp->pc[lane] + 1);
        }
        warp->at_exchange &= ~arrived;
        if (warp->machine->counts)
            emu_count_meeting(warp, 1, arrived);
    }
}

/* For an instruction at which lanes stop: to wait for others, or for good. */
static void stop(emu_warp *warp, uint32_t pc, emu_lanes lanes)
{
    const emu_instruction *ins = &warp->machine->kernel->code[pc];
    if (ins->op == OP_EXIT) {
        warp->live &= ~lanes;
    } else if (ins->op == OP_BAR && ins->is[MODE] != WARP) {
        warp->at_barrier |= lanes;
        move(warp, lanes, pc, pc + 1);
    } else {
        FOR_LANES (lane, lanes) {
            const emu_operand *inputs = ins->operands + ins->outputs;
            warp->offered[lane] = (uint32_t)emu_value(warp, inputs[0], lane);
            warp->members[lane] = (uint32_t)emu_value(warp, inputs[ins->inputs - 1], lane);
            if (!(warp->members[lane] & LANE(lane)))
                emu_fault(warp, ins, lane, "the mask of members lacks this lane");
        }
        warp->at_exchange |= lanes;
        move(warp, lanes, pc, pc);
    }
    complete_exchanges(warp);
    open_barrier(warp->machine, warp->block);
}

static emu_lanes guarded(const emu_warp *warp, const emu_instruction *ins, emu_lanes lanes)
{
    if (!ins->guard.reg)
        return lanes;
    const uint64_t *predicate = emu_register(warp, ins->guard.reg);
    emu_lanes set = 0;
    for (uint32_t lane = 0; lane < warp->machine->lanes; lane++)
        set |= (predicate[lane] & 1) << lane;
    return lanes & (ins->guard.negated ? ~set : set);
}

static void read_timer(const emu_warp *warp, emu_lanes lanes)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    FOR_LANES (lane, lanes)
        emu_register(warp, REG_GLOBALTIMER)[lane] =
            (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void execute(emu_warp *warp, const emu_instruction *ins, emu_lanes lanes)
{
    if (ins->op < OP_LD) {
        if (ins->operands[1].reg == REG_GLOBALTIMER)
            read_timer(warp, lanes);
        emu_compute(warp, ins, lanes);
    } else if (ins->op <= OP_FENCE) {
        emu_access(warp, ins, lanes);
    } else if (ins->op <= OP_ACTIVEMASK) {
        const uint64_t value =
            ins->op == OP_ACTIVEMASK ? lanes : emu_value(warp, ins->operands[1], FIRST_OF(lanes));
        FOR_LANES (lane, lanes)
            emu_register(warp, ins->operands[0].reg)[lane] = value;
    } else if (ins->op == OP_TRAP) {
        emu_fault(warp, ins, FIRST_OF(lanes), "the kernel trapped");
    }
}

/* Runs lanes that are at one instruction until they part, stop, or reach the rank `limit`. Returns
 * how many instructions of the budget are left. */
static uint32_t run_together(emu_warp *warp, emu_lanes lanes, uint32_t limit, uint32_t budget)
{
    emu_machine *machine = warp->machine;
    const emu_instruction *code = machine->kernel->code;
    for (uint32_t pc = warp->pc[FIRST_OF(lanes)], next;; pc = next) {
        const emu_instruction *ins = &code[pc];
        const emu_lanes active = guarded(warp, ins, lanes);
        const emu_lanes counted = !machine->counts ? 0 : ins->op == OP_BRA ? lanes : active;
        const uint32_t polls = machine->polls;
        if (counted)
            emu_count_issue(warp, ins, counted);
        if (active)
            execute(warp, ins, active);
        if (counted)
            emu_count_retire(warp, ins, counted);
        budget = machine->polls > polls ? 0 : budget - 1;

        next = ins->op == OP_BRA && active ? ins->target : pc + 1;
        if (active && ins->op >= OP_SHFL && ins->op <= OP_EXIT &&
            (ins->op != OP_BRA || active != lanes)) {
            move(warp, lanes & ~active, pc, pc + 1);
            if (ins->op == OP_BRA)
                move(warp, active, pc, next);
            else
                stop(warp, pc, active);
            return budget;
        }
        if (!budget || rank_after(ins, &code[next]) >= limit) {
            move(warp, lanes, pc, next);
            return budget;
        }
    }
}

void emu_run_turn(emu_warp *warp, uint32_t budget)
{
    emu_machine *machine = warp->machine;
    /* Each of NVIDIA's lanes makes progress of its own, so some may run ahead of the others. */
    bool strays = !machine->launch->lockstep && emu_random(machine, 8) == 0;
    for (emu_lanes runnable; budget && (runnable = emu_runnable(warp)); strays = false) {
        uint32_t least = UINT32_MAX, second = UINT32_MAX;
        emu_lanes lanes = 0;
        if (strays) {
            const uint32_t turn = emu_random(machine, machine->lanes);
            least = warp->rank[runnable >> turn ? turn + FIRST_OF(runnable >> turn)
                                                : FIRST_OF(runnable)];
        } else {
            FOR_LANES (lane, runnable)
                least = warp->rank[lane] < least ? warp->rank[lane] : least;
        }
        FOR_LANES (lane, runnable) {
            if (warp->rank[lane] == least)
                lanes |= LANE(lane);
            else if (!strays && warp->rank[lane] < second)
                second = warp->rank[lane];
        }
        const emu_lanes some = strays ? lanes & emu_random(machine, UINT32_MAX) : 0;
        budget = run_together(warp, some && emu_random(machine, 2) ? some : lanes, second, budget);
    }
}
