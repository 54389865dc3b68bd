/* Instructions that work on registers alone, for many lanes at a time. Lanes between the active
 * ones are computed too, and their results dropped. */
#include "machine.h"

__extension__ typedef unsigned __int128 wide;

static uint64_t ones(uint64_t bits)
{
    return bits >= 64 ? UINT64_MAX : ((uint64_t)1 << bits) - 1;
}

static bool is_less(emu_type type, uint64_t a, uint64_t b)
{
    return type.kind == SIGNED ? (int64_t)a < (int64_t)b : a < b;
}

static uint64_t high_product(emu_type type, uint64_t a, uint64_t b)
{
    const bool is_signed = type.kind == SIGNED;
    return (uint64_t)((is_signed ? (wide)(int64_t)a * (wide)(int64_t)b : (wide)a * b) >> type.bits);
}

/* A GPU does not trap on zero. */
static uint64_t quotient(emu_type type, uint64_t a, uint64_t b)
{
    if (b == 0)
        return UINT64_MAX;
    if (type.kind != SIGNED)
        return a / b;
    return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t shift_right(emu_type type, uint64_t a, uint64_t b)
{
    if (type.kind == SIGNED)
        return (uint64_t)((int64_t)a >> (b < 63 ? b : 63));
    return b < 64 ? a >> b : 0;
}

static uint64_t funnel(const emu_instruction *ins, uint64_t low, uint64_t high, uint64_t by)
{
    by = ins->is[SATURATES] && by >= 32 ? 32 : by % 32;
    return ins->is[MODE] == LEFT ? (high << 32 | low) << by >> 32 : (high << 32 | low) >> by;
}

static uint64_t extract(emu_type type, uint64_t a, uint64_t position, uint64_t length)
{
    type.bits = (uint8_t)(length < 64 ? length : 64);
    return length ? emu_extend(shift_right(type, a, position), type) : 0;
}

static uint64_t insert(uint64_t field, uint64_t into, uint64_t position, uint64_t length)
{
    if (position >= 64)
        return into;
    return (into & ~(ones(length) << position)) | (field & ones(length)) << position;
}

static uint64_t permute(uint64_t bytes, uint64_t selectors)
{
    uint64_t result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        const uint64_t byte = bytes >> 8 * (selectors & 7) & 0xff;
        result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

static uint64_t reversed(uint64_t a, int bits)
{
    uint64_t result = 0;
    for (; bits; bits--, a >>= 1)
        result = result << 1 | (a & 1);
    return result;
}

static uint64_t width_of(uint64_t a)
{
    return a ? 64 - (uint64_t)__builtin_clzll(a) : 0;
}

static uint64_t find_top_bit(const emu_instruction *ins, uint64_t a)
{
    const uint64_t width = width_of(is_less(ins->type, a, 0) ? ~a : a);
    return !width ? UINT32_MAX : ins->is[MODE] ? ins->type.bits - width : width - 1;
}

static uint64_t with_predicate(const emu_instruction *ins, bool a, uint64_t b)
{
    const uint8_t op = ins->is[OPERATION];
    return op == OP_AND ? a & b : op == OP_OR ? a | b : op == OP_XOR ? a ^ b : a;
}

static void compare(const emu_instruction *ins, emu_values *v)
{
    for (size_t i = 0; i < v->count; i++) {
        const uint64_t a = v->in[0][i], b = v->in[1][i];
        const unsigned order = ins->type.kind >= FLOAT    ? emu_compare_floats(ins, a, b)
                               : a == b                   ? EQUAL
                               : is_less(ins->type, a, b) ? LESS
                                                          : GREATER;
        v->out[0][i] = with_predicate(ins, order & ins->is[COMPARISON], v->in[2][i]);
        v->out[1][i] = with_predicate(ins, !(order & ins->is[COMPARISON]), v->in[2][i]);
    }
}

/* A mov of several registers into one, or of one into several. */
static void repack(const emu_instruction *ins, emu_values *v)
{
    if (!ins->inputs || !ins->outputs)
        FAIL("%s", "a mov lacks an operand");
    const unsigned in_bits = ins->type.bits / ins->inputs, out_bits = ins->type.bits / ins->outputs;
    for (size_t i = 0; i < v->count; i++) {
        uint64_t whole = 0;
        for (unsigned part = 0; part < ins->inputs; part++)
            whole |= (v->in[part][i] & ones(in_bits)) << part * in_bits;
        for (unsigned part = 0; part < ins->outputs; part++)
            v->out[part][i] = whole >> part * out_bits & ones(out_bits);
    }
}

#define A v->in[0][i]
#define B v->in[1][i]
#define C v->in[2][i]
#define D v->in[3][i]
#define EACH(result)                      \
    for (size_t i = 0; i < v->count; i++) \
        v->out[0][i] = (result);          \
    return

static void apply(const emu_instruction *ins, emu_values *v)
{
    const emu_type type = ins->type;
    const bool high = ins->is[MODE] == HIGH;
    if (ins->op == OP_CVT && (type.kind >= FLOAT || ins->source.kind >= FLOAT)) {
        EACH(emu_convert(ins, A, B));
    }
    if (ins->op > OP_CVT && type.kind >= FLOAT) {
        EACH(emu_float(ins, ins->op, A, B, C));
    }
    /* clang-format off */
    switch (ins->op) {
    case OP_MOV: case OP_CVT: EACH(A);
    case OP_SELP: EACH(C ? A : B);
    case OP_ADD: EACH(A + B);
    case OP_SUB: EACH(A - B);
    case OP_MUL: EACH(high ? high_product(type, A, B) : A * B);
    case OP_MAD: EACH((high ? high_product(type, A, B) : A * B) + C);
    case OP_DIV: EACH(quotient(type, A, B));
    case OP_REM: EACH(A - quotient(type, A, B) * B);
    case OP_ABS: EACH(is_less(type, A, 0) ? -A : A);
    case OP_NEG: EACH(-A);
    case OP_MIN: EACH(is_less(type, A, B) ? A : B);
    case OP_MAX: EACH(is_less(type, A, B) ? B : A);
    case OP_AND: EACH(A & B);
    case OP_OR: EACH(A | B);
    case OP_XOR: EACH(A ^ B);
    case OP_NOT: EACH(~A);
    case OP_SHL: EACH(B < 64 ? A << B : 0);
    case OP_SHR: EACH(shift_right(type, A, B));
    case OP_SHF: EACH(funnel(ins, A, B, C));
    case OP_BFE: EACH(extract(type, A, B & 0xff, C & 0xff));
    case OP_BFI: EACH(insert(A, B, C & 0xff, D & 0xff));
    case OP_PRMT: EACH(permute(B << 32 | A, C));
    case OP_POPC: EACH((uint64_t)__builtin_popcountll(A));
    case OP_CLZ: EACH(type.bits - width_of(A));
    case OP_BREV: EACH(reversed(A, type.bits));
    case OP_BFIND: EACH(find_top_bit(ins, A));
    default: FAIL("unknown instruction '%s'", ins->text);
    }
    /* clang-format on */
}

static void fetch(const uint64_t *from, emu_operand operand, emu_type type, size_t count,
                  uint64_t *to)
{
    const uint64_t mask = ones(type.bits), sign = type.kind == SIGNED ? mask / 2 + 1 : 0;
    const uint64_t flip = sign | operand.negated;
    for (size_t i = 0; i < count; i++)
        to[i] = (((from[i] + operand.constant) & mask) ^ flip) - sign;
}

void emu_compute(emu_warp *warp, const emu_instruction *ins, emu_lanes lanes)
{
    const size_t first = FIRST_OF(lanes);
    const bool widens = ins->is[MODE] == WIDE;
    emu_type result = ins->type;
    emu_values *v = &warp->machine->values;
    v->count = width_of(lanes) - first;
    result.bits = (uint8_t)(result.bits << widens);
    for (size_t i = 0; i < ins->inputs; i++) {
        const emu_operand operand = ins->operands[ins->outputs + i];
        fetch(emu_register(warp, operand.reg) + first, operand,
              widens && i == 2 ? result : ins->source, v->count, v->in[i]);
    }
    if (ins->op == OP_SETP)
        compare(ins, v);
    else if (ins->op == OP_MOV && ins->inputs + ins->outputs > 2)
        repack(ins, v);
    else
        apply(ins, v);

    /* Only a cvt may write to a register that is wider than its type. */
    if (ins->op != OP_CVT)
        result.kind = UNSIGNED;
    for (size_t i = 0; i < ins->outputs; i++) {
        uint64_t *to = emu_register(warp, ins->operands[i].reg);
        if (lanes >> first == ones(v->count))
            fetch(v->out[i], (emu_operand){0}, result, v->count, to + first);
        else
            FOR_LANES (lane, lanes)
                to[lane] = emu_extend(v->out[i][lane - first], result);
    }
}

uint64_t emu_combine(const emu_instruction *ins, uint64_t old, uint64_t b, uint64_t c)
{
    const bool less = is_less(ins->type, old, b);
    if (ins->type.kind >= FLOAT)
        return emu_float(ins, ins->is[OPERATION], old, b, 0);
    /* clang-format off */
    switch (ins->is[OPERATION]) {
    case OP_ADD: return old + b;
    case OP_AND: return old & b;
    case OP_OR: return old | b;
    case OP_XOR: return old ^ b;
    case OP_MIN: return less ? old : b;
    case OP_MAX: return less ? b : old;
    case OP_CAS: return old == b ? c : old;
    case OP_INC: return less ? old + 1 : 0;
    case OP_DEC: return old == 0 || old > b ? b : old - 1;
    default: return b;
    }
    /* clang-format on */
}
