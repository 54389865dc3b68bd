/* A kernel as the interpreter runs it: one array of instructions, with its calls inlined. */
#pragma once

#include "emulator.h"

/* Shared, local and parameter memory have windows among the generic addresses. They lie below
 * 2^31, where 32-bit registers can hold them, so cvta changes nothing. */
enum {
    WINDOW_BYTES = 1 << 24,
    SHARED_WINDOW = 0x7d000000,
    DYNAMIC_SHARED = SHARED_WINDOW + WINDOW_BYTES / 2,
    LOCAL_WINDOW = 0x7e000000,
    PARAMETER_WINDOW = 0x7f000000
};

/* The first registers of every kernel. */
enum {
    REG_ZERO,
    REG_SINK,
    REG_TID,
    REG_NTID = REG_TID + 3,
    REG_CTAID = REG_NTID + 3,
    REG_NCTAID = REG_CTAID + 3,
    REG_LANEID = REG_NCTAID + 3,
    REG_WARPID,
    REG_GLOBALTIMER,
    REG_FIRST_DECLARED
};

/* clang-format off */
enum emu_op {
    OP_UNKNOWN,
    /* On registers. */
    OP_MOV, OP_SELP, OP_SETP, OP_CVT, OP_ADD, OP_SUB, OP_MUL, OP_MAD, OP_DIV, OP_REM, OP_ABS,
    OP_NEG, OP_MIN, OP_MAX, OP_AND, OP_OR, OP_XOR, OP_NOT, OP_SHL, OP_SHR, OP_SHF, OP_BFE, OP_BFI,
    OP_PRMT, OP_POPC, OP_CLZ, OP_BREV, OP_BFIND, OP_SQRT, OP_RSQRT, OP_RCP, OP_EX2, OP_LG2, OP_SIN,
    OP_COS, OP_COPYSIGN,
    /* On memory. */
    OP_LD, OP_ST, OP_ATOM, OP_FENCE,
    /* Among threads. The first is AMD's, and no part of PTX. */
    OP_READFIRSTLANE, OP_ACTIVEMASK, OP_SHFL, OP_REDUX, OP_VOTE, OP_BAR,
    /* Of control. */
    OP_BRA, OP_EXIT, OP_TRAP, OP_NANOSLEEP,
    /* Only as what an atom does. */
    OP_EXCH, OP_CAS, OP_INC, OP_DEC
};

/* What the words after a mnemonic select. Zero stands for a word that is absent. */
enum emu_field {
    HINT, SPACE, ORDER, SCOPE, OPERATION, COMPARISON, ROUNDING, MODE, FLUSHES, SATURATES, FIELDS
};
enum { GENERIC, GLOBAL, SHARED, LOCAL, PARAMETER };
enum { ACQUIRES = 1, RELEASES = 2, STRONG = 4 };
enum { CTA = 1, GPU, SYSTEM };
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
enum { TO_NEAREST = 1, TO_ZERO, DOWNWARD, UPWARD }; /* to a whole number */
enum { LOW = 1, HIGH, WIDE, LEFT, RIGHT, INDEX, UP, DOWN, BUTTERFLY, ALL, ANY, BALLOT, WARP };
/* clang-format on */

typedef struct emu_type {
    enum {
        UNSIGNED,
        SIGNED,
        FLOAT,
        BFLOAT
    } kind;
    uint8_t bits;
    bool pair; /* two floats of 16 bits in 32 */
} emu_type;

/* Its value is the register's plus the constant, which covers addresses and plain numbers. */
typedef struct emu_operand {
    uint32_t reg;
    bool negated;
    uint64_t constant;
} emu_operand;

#define MAX_OPERANDS 9

typedef struct emu_instruction {
    enum emu_op op;
    emu_type type, source; /* they differ for cvt */
    uint8_t is[FIELDS];
    uint8_t outputs, inputs; /* vectors are flattened, and outputs come first */
    emu_operand guard, operands[MAX_OPERANDS];
    uint32_t target;
    uint32_t rank, loop_end; /* see order.c */
    uint32_t line;
    const char *text;
} emu_instruction;

typedef struct emu_parameter {
    uint32_t offset, bytes;
} emu_parameter;

struct emu_kernel {
    const char *name;
    emu_instruction *code;
    emu_parameter *parameters;
    uint32_t length, parameter_count, registers;
    uint32_t parameter_bytes, shared_bytes, local_bytes;
    emu_range globals; /* the module's variables */
    emu_kernel *next;
};

typedef struct emu_token {
    const char *text;
    uint32_t line;
} emu_token;

/* image.c. The caller frees the text. */
char *emu_ptx_of(const void *image);

/* tokens.c. The last token is empty. The caller frees the result and `*storage`. */
emu_token *emu_tokenize(const char *ptx, char **storage);

/* decode.c. Both return false for a word that they do not know. */
bool emu_decode_type(const char *word, emu_type *out);
bool emu_decode(const char *mnemonic, emu_instruction *out);

/* order.c */
void emu_rank_instructions(emu_kernel *kernel);

/* registers.c */
void emu_share_registers(emu_kernel *kernel);
