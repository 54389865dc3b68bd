/* PTX has a register for each value, tens of thousands in a large kernel, and every thread would
 * need room for all. Most live only within one run of instructions, and those can share. */
#include "program.h"
#include "support.h"

typedef struct usage {
    uint32_t run, last; /* where it is first and last named; runs count from 1 */
    uint32_t renamed;
    bool is_temporary; /* set whatever the guards, and named in that run alone */
} usage;

/* The guard, the inputs and then the outputs. */
static emu_operand *operand_at(emu_instruction *ins, uint32_t index)
{
    return index == 0             ? &ins->guard
           : index <= ins->inputs ? &ins->operands[ins->outputs + index - 1]
                                  : &ins->operands[index - 1 - ins->inputs];
}

#define FOR_OPERANDS(index, ins) \
    for (uint32_t index = 0; index <= (uint32_t)(ins)->inputs + (ins)->outputs; index++)

/* No branch leads into the middle of a run. */
static usage *find_usage(const emu_kernel *kernel)
{
    usage *all = zeroed(kernel->registers, sizeof *all);
    bool *is_target = zeroed(kernel->length, sizeof *is_target);
    for (const emu_instruction *ins = kernel->code; ins < kernel->code + kernel->length; ins++)
        if (ins->op == OP_BRA)
            is_target[ins->target] = true;
    for (uint32_t at = 0, run = 1; at < kernel->length; at++) {
        emu_instruction *ins = &kernel->code[at];
        run += is_target[at];
        FOR_OPERANDS (index, ins) {
            usage *each = &all[operand_at(ins, index)->reg];
            if (!each->run)
                *each = (usage){run, .is_temporary = index > ins->inputs && !ins->guard.reg};
            each->is_temporary &= each->run == run;
            each->last = at;
        }
    }
    free(is_target);
    return all;
}

void emu_share_registers(emu_kernel *kernel)
{
    usage *all = find_usage(kernel);
    uint32_t *spare = zeroed(kernel->registers, sizeof *spare), spares = 0;
    kernel->registers = REG_FIRST_DECLARED;
    for (uint32_t at = 0; at < kernel->length; at++) {
        emu_instruction *ins = &kernel->code[at];
        uint32_t ended[MAX_OPERANDS + 1], endings = 0;
        FOR_OPERANDS (index, ins) {
            uint32_t *reg = &operand_at(ins, index)->reg;
            usage *each = &all[*reg];
            if (*reg < REG_FIRST_DECLARED)
                continue;
            if (!each->renamed)
                each->renamed =
                    each->is_temporary && spares ? spare[--spares] : kernel->registers++;
            *reg = each->renamed;
            if (each->is_temporary && each->last == at) {
                each->is_temporary = false;
                ended[endings++] = *reg;
            }
        }
        while (endings)
            spare[spares++] = ended[--endings];
    }
    free(spare);
    free(all);
}
