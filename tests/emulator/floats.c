/* Floating point. Narrower types are computed as doubles, which rounds to the same result. */
#include "machine.h"

#include <math.h>

typedef struct format {
    int bits, fraction_bits, bias;
} format;

static format format_of(emu_type type)
{
    if (type.kind == BFLOAT)
        return (format){16, 7, 127};
    return type.bits == 16 || type.pair ? (format){16, 10, 15} : (format){32, 23, 127};
}

static double flushed(double value, format of, bool flushes)
{
    return flushes && fabs(value) < ldexp(1, 1 - of.bias) ? copysign(0, value) : value;
}

static double from_bits(uint64_t bits, emu_type type, bool flushes)
{
    double value;
    if (type.bits == 64)
        return *(double *)memcpy(&value, &bits, sizeof value);
    if (type.bits == 32 && !type.pair && !flushes)
        return *(float *)memcpy(&(float){0}, &(uint32_t){(uint32_t)bits}, sizeof(float));
    const format of = format_of(type);
    const uint64_t one = (uint64_t)1 << of.fraction_bits, fraction = bits & (one - 1);
    const int exponent = (int)(bits >> of.fraction_bits) & (2 * of.bias + 1);
    if (exponent == 2 * of.bias + 1)
        value = fraction ? NAN : INFINITY;
    else
        value = ldexp((double)(exponent ? one + fraction : 2 * fraction),
                      exponent - of.bias - of.fraction_bits);
    return flushed(bits >> (of.bits - 1) & 1 ? -value : value, of, flushes);
}

/* Rounds to the nearest, and to even. Every NaN becomes the one that a GPU makes. */
static uint64_t to_bits(double value, const emu_instruction *ins)
{
    uint64_t bits;
    if (ins->is[SATURATES])
        value = fmin(fmax(value, 0), 1);
    if (ins->type.bits == 64)
        return *(uint64_t *)memcpy(&bits, &value, sizeof bits);
    const format of = format_of(ins->type);
    const uint64_t sign = (uint64_t)1 << (of.bits - 1);
    const uint64_t infinity = (uint64_t)(2 * of.bias + 1) << of.fraction_bits;
    if (isnan(value))
        return sign - 1;
    if (of.bits == 32 && !ins->is[FLUSHES])
        return *(uint32_t *)memcpy(&(uint32_t){0}, &(float){(float)value}, sizeof(float));
    const double size = fmin(fabs(flushed(value, of, ins->is[FLUSHES])), ldexp(2, of.bias));
    const int exponent = size < ldexp(1, 1 - of.bias) ? 1 - of.bias : ilogb(size);
    /* The leading one of a normal number, and any carry, add to the exponent. */
    bits = ((uint64_t)(exponent + of.bias - 1) << of.fraction_bits) +
           (uint64_t)rint(ldexp(size, of.fraction_bits - exponent));
    return (signbit(value) ? sign : 0) | (bits < infinity ? bits : infinity);
}

static double apply(const emu_instruction *ins, enum emu_op op, double a, double b, double c)
{
    const bool is_single = ins->type.bits == 32 && !ins->type.pair;
    /* clang-format off */
    switch (op) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_MAD: return is_single ? fmaf((float)a, (float)b, (float)c) : fma(a, b, c);
    case OP_DIV: return a / b;
    case OP_ABS: return fabs(a);
    case OP_NEG: return -a;
    case OP_MIN: return a == b ? (signbit(a) ? a : b) : fmin(a, b);
    case OP_MAX: return a == b ? (signbit(a) ? b : a) : fmax(a, b);
    case OP_SQRT: return sqrt(a);
    case OP_RSQRT: return 1 / sqrt(a);
    case OP_RCP: return 1 / a;
    case OP_EX2: return exp2(a);
    case OP_LG2: return log2(a);
    case OP_SIN: return sin(a);
    case OP_COS: return cos(a);
    case OP_COPYSIGN: return copysign(b, a);
    default: FAIL("unknown instruction '%s'", ins->text);
    }
    /* clang-format on */
}

uint64_t emu_float(const emu_instruction *ins, enum emu_op op, uint64_t a, uint64_t b, uint64_t c)
{
    const emu_type type = ins->type;
    const bool flushes = ins->is[FLUSHES];
    uint64_t result = 0;
    for (int shift = 0; shift <= (type.pair ? 16 : 0); shift += 16)
        result |= to_bits(apply(ins, op, from_bits(a >> shift, type, flushes),
                                from_bits(b >> shift, type, flushes),
                                from_bits(c >> shift, type, flushes)),
                          ins)
                  << shift;
    return result;
}

unsigned emu_compare_floats(const emu_instruction *ins, uint64_t a, uint64_t b)
{
    const double x = from_bits(a, ins->type, ins->is[FLUSHES]);
    const double y = from_bits(b, ins->type, ins->is[FLUSHES]);
    return x < y ? LESS : x > y ? GREATER : x == y ? EQUAL : UNORDERED;
}

static uint64_t to_integer(double whole, emu_type type)
{
    const int bits = type.bits - (type.kind == SIGNED);
    if (isnan(whole))
        return 0;
    if (whole >= ldexp(1, bits))
        return UINT64_MAX >> (64 - bits);
    if (whole >= 0)
        return (uint64_t)whole;
    return type.kind == SIGNED ? (uint64_t)(int64_t)fmax(whole, -ldexp(1, bits)) : 0;
}

uint64_t emu_convert(const emu_instruction *ins, uint64_t a, uint64_t b)
{
    static double (*const rounders[])(double) = {NULL, rint, trunc, floor, ceil};
    const emu_type from = ins->source;
    if (from.kind < FLOAT) {
        const long double exact = from.kind == SIGNED ? (long double)(int64_t)a : (long double)a;
        return to_bits(ins->type.bits == 32 ? (float)exact : (double)exact, ins);
    }
    double value = from_bits(a, from, ins->is[FLUSHES]);
    if (ins->is[ROUNDING])
        value = rounders[ins->is[ROUNDING]](value);
    if (ins->type.pair)
        return to_bits(value, ins) << 16 | to_bits(from_bits(b, from, false), ins);
    return ins->type.kind < FLOAT ? to_integer(value, ins->type) : to_bits(value, ins);
}
