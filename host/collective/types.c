/* Element types and ops: their reducers, their codes in a signature, and their names. */
#include "host/collective/collective.h"

#include <string.h>

/* By code. Those after "" start in the order of iris_dtype. */
static const char *const types[] = {
    "",          "int32",      "int64",           "float16",
    "bfloat16",  "float32",    "float64",         "uint8",
    "int8",      "bool",       "int16",           "uint16",
    "uint32",    "uint64",     "float8_e4m3fn",   "float8_e5m2",
    "complex64", "complex128", "float8_e4m3fnuz", "float8_e5m2fnuz"};
static const char *const ops[] = {"sum",     "min",         "max",        "average",
                                  "product", "bitwise and", "bitwise or", "bitwise xor"};
#define NAMED_TYPES ((int)(sizeof types / sizeof *types))

#define INTEGER(bits, sign, average)                                                               \
    {                                                                                              \
        (bits) / 8,                                                                                \
        {                                                                                          \
            iris_reducer_sum_##bits, iris_reducer_min_##sign##bits, iris_reducer_max_##sign##bits, \
                iris_reducer_average_##average, iris_reducer_product_##bits, iris_reducer_bit_and, \
                iris_reducer_bit_or, iris_reducer_bit_xor                                          \
        }                                                                                          \
    }
#define FLOAT(bits, name)                                                              \
    {                                                                                  \
        (bits) / 8,                                                                    \
        {                                                                              \
            iris_reducer_sum_##name, iris_reducer_min_##name, iris_reducer_max_##name, \
                iris_reducer_average_##name, iris_reducer_product_##name, -1, -1, -1   \
        }                                                                              \
    }

/* By dtype, and then by op. */
static const struct {
    uint16_t bytes;
    int16_t reducers[8];
} reducible[] = {
    INTEGER(32, i, signed),
    INTEGER(64, i, signed),
    FLOAT(16, fp16),
    FLOAT(16, bf16),
    FLOAT(32, fp32),
    FLOAT(64, fp64),
    INTEGER(8, u, unsigned),
    INTEGER(8, i, signed),
    {1,
     {iris_reducer_bit_or, iris_reducer_bit_and, iris_reducer_bit_or, -1, iris_reducer_bit_and,
      iris_reducer_bit_and, iris_reducer_bit_or, iris_reducer_bit_xor}},
    INTEGER(16, i, signed),
    INTEGER(16, u, unsigned),
    INTEGER(32, u, unsigned),
    INTEGER(64, u, unsigned),
    FLOAT(8, e4m3),
    FLOAT(8, e5m2),
};

iris_status iris_choose_reducer(iris_dtype dtype, iris_op op, int ranks, iris_reducer *out)
{
    if (dtype < IRIS_INT32 || dtype > IRIS_FLOAT8_E5M2)
        return iris_fail(IRIS_ERR_ARGUMENT, "dtype is %#x, which is not an iris_dtype", dtype);
    if (op < IRIS_SUM || op > IRIS_BIT_XOR)
        return iris_fail(IRIS_ERR_ARGUMENT, "op is %#x, which is not an iris_op", op);
    const int code = reducible[dtype - IRIS_INT32].reducers[op - IRIS_SUM];
    if (code < 0)
        return iris_fail(IRIS_ERR_ARGUMENT, "there is no %s of %s", ops[op - IRIS_SUM],
                         types[1 + dtype - IRIS_INT32]);
    *out = (iris_reducer){(uint16_t)code, reducible[dtype - IRIS_INT32].bytes,
                          op == IRIS_AVG ? (uint32_t)ranks : 0};
    return IRIS_OK;
}

uint64_t iris_element_bytes(iris_dtype dtype)
{
    return dtype >= IRIS_INT32 && dtype <= IRIS_FLOAT8_E5M2 ? reducible[dtype - IRIS_INT32].bytes
                                                            : 0;
}

iris_status iris_check_row_type(iris_dtype dtype)
{
    if (dtype == IRIS_FLOAT32 || dtype == IRIS_FLOAT16 || dtype == IRIS_BFLOAT16)
        return IRIS_OK;
    return iris_fail(IRIS_ERR_ARGUMENT, "dtype is %s; expected float32, float16 or bfloat16",
                     iris_element_bytes(dtype) ? types[1 + dtype - IRIS_INT32] : "no iris_dtype");
}

/* Each thread has its own, since several may send at once. */
static _Thread_local struct {
    uint64_t context; /* its serial number */
    int code;
} named;

int iris_element_code(const iris_context *ctx)
{
    return named.context == ctx->serial ? named.code : 0;
}

static int code_of(const char *name)
{
    unsigned hash = 0;
    for (int code = 0; code < NAMED_TYPES; code++)
        if (strcmp(name, types[code]) == 0)
            return code;
    for (; *name; name++)
        hash = hash * 31 + (unsigned char)*name;
    return NAMED_TYPES + (int)(hash % (IRIS_ELEMENT_CODES - NAMED_TYPES));
}

void iris_set_element_type(iris_context *ctx, const char *name)
{
    if (!ctx)
        return;
    named.context = ctx->serial;
    if (!name || named.code >= NAMED_TYPES || strcmp(name, types[named.code]) != 0)
        named.code = name ? code_of(name) : 0;
}

void iris_describe_element(int code)
{
    if (code >= NAMED_TYPES)
        iris_error_append(" of uncommon type %d", code - NAMED_TYPES);
    else if (code)
        iris_error_append(" of %s", types[code]);
}

void iris_describe_collective(int rank, uint64_t signature)
{
    const int kind = IRIS_SIGNATURE_KIND(signature), code = IRIS_SIGNATURE_ELEMENT(signature);
    if (kind == IRIS_KIND_REFUSED) {
        iris_error_append("the call of rank %d failed, and its own error says why", rank);
        return;
    }
    iris_error_append("rank %d called %s", rank,
                      iris_call_name(IRIS_OPCODE_STREAM + (unsigned)kind));
    if (IRIS_KIND_IS_UNEVEN(kind) && IRIS_SIGNATURE_BYTES(signature))
        iris_error_append(" with counts whose hash is %04x",
                          (unsigned)(IRIS_SIGNATURE_BYTES(signature) & 0xffff));
    else if (kind != IRIS_KIND_BARRIER && !IRIS_KIND_IS_UNEVEN(kind))
        iris_error_append(" on %s", IRIS_SIZE(IRIS_SIGNATURE_BYTES(signature)));
    if (IRIS_KIND_REDUCES(kind))
        iris_error_append(" (%s of %s)", ops[code / 16], types[1 + code % 16]);
    else
        iris_describe_element(code);
    if (kind == IRIS_KIND_BROADCAST || kind == IRIS_KIND_SCATTER)
        iris_error_append(" from root %d", IRIS_SIGNATURE_ROOT(signature));
    else if (kind == IRIS_KIND_GATHER || kind == IRIS_KIND_REDUCE)
        iris_error_append(" to root %d", IRIS_SIGNATURE_ROOT(signature));
}
