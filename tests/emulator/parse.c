/* Reads a module's variables and functions, and turns a kernel into instructions when it is first
 * asked for. A call is replaced by the body of its function. */
#include "program.h"
#include "support.h"

#include <ctype.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>

#define MAX_CALL_DEPTH 32
#define MAX_ARGUMENTS 64
#define MAX_GLOBAL_BYTES ((size_t)64 << 20)

typedef struct symbol {
    const char *name;
    emu_operand value;         /* a label's is its index */
    uint32_t numbered;         /* N, for registers declared as name<N> */
    const emu_token *function; /* what follows its .entry or .func */
} symbol;

struct emu_module {
    pthread_mutex_t lock;
    char *text;
    emu_token *tokens;
    symbol *symbols;
    uint32_t symbol_count, shared_bytes, global_bytes;
    char *globals;
    emu_kernel *kernels;
};

typedef struct parser {
    emu_module *module; /* its symbols are a stack, with the innermost scope on top */
    emu_kernel *kernel; /* NULL outside functions */
    const emu_token *at;
    uint32_t *labels, label_count;
    uint32_t return_label, call_depth;
} parser;

#define REFUSE(p, format, ...)                                                            \
    FAIL("%s, line %u of its PTX: " format, (p)->kernel ? (p)->kernel->name : "a module", \
         (p)->at->line, __VA_ARGS__)

static bool is(const emu_token *token, const char *text)
{
    return strcmp(token->text, text) == 0;
}

static const char *take(parser *p)
{
    if (!*p->at->text)
        REFUSE(p, "%s", "the text ends too early");
    return p->at++->text;
}

static bool accept(parser *p, const char *text)
{
    return is(p->at, text) && take(p);
}

static void expect(parser *p, const char *text)
{
    if (!accept(p, text))
        REFUSE(p, "expected '%s', not '%s'", text, p->at->text);
}

/* Up to the end of a statement, or of a function's body. */
static void skip_statement(parser *p)
{
    for (int depth = 0;;) {
        const char first = *take(p);
        depth += (first == '{') - (first == '}');
        if (depth == 0 && (first == ';' || first == '}'))
            return;
    }
}

static void define(parser *p, symbol new)
{
    APPEND(p->module->symbols, p->module->symbol_count, new);
}

static bool look_up(const emu_module *module, const char *name, symbol *out)
{
    for (uint32_t i = module->symbol_count; i--;) {
        *out = module->symbols[i];
        if (!out->numbered && strcmp(name, out->name) == 0)
            return true;
        const size_t length = out->numbered ? strlen(out->name) : 0;
        if (length && strncmp(name, out->name, length) == 0 && isdigit(name[length])) {
            const unsigned long index = strtoul(name + length, NULL, 10);
            out->value.reg += (uint32_t)index;
            if (index < out->numbered)
                return true;
        }
    }
    return false;
}

static uint64_t number(parser *p)
{
    const bool negative = accept(p, "-");
    const char *text = take(p);
    const bool is_float = text[0] == '0' && text[1] && strchr("fFdD", text[1]);
    char *end;
    const uint64_t value = strtoull(text + (is_float ? 2 : 0), &end, is_float ? 16 : 0);
    if (!isdigit(*text) || (*end && strcmp(end, "U") != 0))
        REFUSE(p, "unknown number '%s'", text);
    return negative ? -value : value;
}

static emu_operand operand(parser *p)
{
    const bool negated = accept(p, "!");
    symbol found = {0};
    if (accept(p, "generic")) {
        expect(p, "(");
        if (!look_up(p->module, take(p), &found))
            REFUSE(p, "unknown name '%s'", p->at[-1].text);
        expect(p, ")");
    } else if (isdigit(*p->at->text) || is(p->at, "-")) {
        found.value.constant = number(p);
    } else if (!look_up(p->module, take(p), &found) || found.function) {
        REFUSE(p, "unknown name '%s'", p->at[-1].text);
    }
    found.value.negated = negated;
    found.value.constant += accept(p, "+") ? number(p) : 0;
    return found.value;
}

typedef struct declaration {
    const char *name;
    uint32_t element_bytes, bytes, alignment;
} declaration;

/* What follows a state space, such as `.align 8 .b8 name[16]`. */
static declaration variable(parser *p)
{
    declaration found = {.alignment = 1};
    while (*p->at->text == '.') {
        const char *word = take(p) + 1;
        emu_type type;
        if (strcmp(word, "align") == 0)
            found.alignment = (uint32_t)number(p);
        else if (emu_decode_type(word, &type))
            found.bytes = found.element_bytes = (type.bits + 7U) / 8;
        else if (strcmp(word, "ptr") != 0 && strcmp(word, "global") != 0)
            REFUSE(p, "unknown type '.%s'", word);
    }
    found.name = take(p);
    while (accept(p, "[")) {
        found.bytes *= is(p->at, "]") ? 0 : (uint32_t)number(p);
        expect(p, "]");
    }
    if (found.alignment < found.element_bytes)
        found.alignment = found.element_bytes;
    return found;
}

static uint32_t place(uint32_t *used, declaration found)
{
    const uint32_t offset = (*used + found.alignment - 1) / found.alignment * found.alignment;
    *used = offset + found.bytes;
    return offset;
}

static uintptr_t place_global(parser *p, declaration found)
{
    char *const start = p->module->globals + place(&p->module->global_bytes, found);
    if (p->module->global_bytes > MAX_GLOBAL_BYTES)
        REFUSE(p, "%s", "the module's variables take more than 64 MiB");
    for (char *to = start; accept(p, "=") || accept(p, ","); to += found.element_bytes) {
        accept(p, "{");
        const uint64_t value = operand(p).constant;
        if (to >= start + found.bytes)
            REFUSE(p, "too many values for '%s'", found.name);
        memcpy(to, &value, found.element_bytes);
        accept(p, "}");
    }
    return (uintptr_t)start;
}

static void declare_registers(parser *p)
{
    do {
        symbol new = {variable(p).name, {p->kernel->registers}};
        if (accept(p, "<")) {
            new.numbered = (uint32_t)number(p);
            expect(p, ">");
        }
        p->kernel->registers += new.numbered ? new.numbered : 1;
        define(p, new);
    } while (accept(p, ","));
}

/* Returns false if no variable is declared here. A call's parameters are local variables. */
static bool declare(parser *p)
{
    const emu_token *space = p->at;
    const bool is_global = is(space, ".global") || is(space, ".const");
    const bool is_shared = is(space, ".shared");
    emu_kernel *kernel = p->kernel;
    if (kernel && accept(p, ".reg")) {
        declare_registers(p);
    } else if (is_global || is_shared || (kernel && (is(space, ".local") || is(space, ".param")))) {
        take(p);
        const declaration found = variable(p);
        uint32_t *shared_bytes = kernel ? &kernel->shared_bytes : &p->module->shared_bytes;
        uintptr_t address = DYNAMIC_SHARED;
        if (is_global)
            address = place_global(p, found);
        else if (!is_shared)
            address = LOCAL_WINDOW + place(&kernel->local_bytes, found);
        else if (found.bytes)
            address = SHARED_WINDOW + place(shared_bytes, found);
        define(p, (symbol){found.name, {.constant = address}});
    } else {
        return false;
    }
    expect(p, ";");
    return true;
}

static uint32_t new_label(parser *p)
{
    APPEND(p->labels, p->label_count, 0);
    return p->label_count - 1;
}

static void emit(parser *p, const emu_instruction *ins)
{
    APPEND(p->kernel->code, p->kernel->length, *ins);
}

static void read_operands(parser *p, emu_instruction *ins)
{
    const bool has_result = ins->op <= OP_VOTE && !is(p->at, "[");
    uint8_t count = 0;
    for (bool first = true; !accept(p, ";"); first = false) {
        const bool is_address = accept(p, "["), is_vector = accept(p, "{");
        do {
            if (count == MAX_OPERANDS)
                REFUSE(p, "too many operands for '%s'", ins->text);
            ins->operands[count++] = operand(p);
        } while (accept(p, is_vector ? "," : "|"));
        if (is_address || is_vector)
            expect(p, is_address ? "]" : "}");
        if (first && has_result)
            ins->outputs = count;
        accept(p, ",");
    }
    ins->inputs = (uint8_t)(count - ins->outputs);
}

/* NOLINTBEGIN(misc-no-recursion) */
static void read_block(parser *p);

static uint32_t read_arguments(parser *p, emu_operand *arguments, uint32_t count)
{
    if (accept(p, "(")) {
        for (; !accept(p, ")"); accept(p, ",")) {
            if (count == MAX_ARGUMENTS)
                REFUSE(p, "%s", "a call has too many arguments");
            arguments[count++] = operand(p);
        }
    }
    return count;
}

/* Reads a function's result and parameters, which get other names for the caller's variables, or
 * for a kernel places of their own. */
static void read_function(parser *p, const emu_token *function, const emu_operand *arguments)
{
    emu_kernel *kernel = p->kernel;
    const uint32_t outer_symbols = p->module->symbol_count, outer_return = p->return_label;
    for (p->at = function; !is(p->at, "{");) {
        if (strcmp(take(p), ".param") != 0)
            continue;
        const declaration found = variable(p);
        emu_operand value = {0};
        if (arguments) {
            value = *arguments++;
        } else {
            const uint32_t offset = place(&kernel->parameter_bytes, found);
            APPEND(kernel->parameters, kernel->parameter_count,
                   (emu_parameter){offset, found.bytes});
            value.constant = PARAMETER_WINDOW + offset;
        }
        define(p, (symbol){found.name, value});
    }
    p->return_label = new_label(p);
    read_block(p);
    p->labels[p->return_label] = kernel->length;
    p->return_label = outer_return;
    p->module->symbol_count = outer_symbols;
}

static void inline_call(parser *p, emu_instruction *skip)
{
    emu_operand arguments[MAX_ARGUMENTS] = {0};
    const uint32_t results = read_arguments(p, arguments, 0);
    symbol callee;
    accept(p, ",");
    if (!look_up(p->module, take(p), &callee) || !callee.function)
        REFUSE(p, "unknown function '%s'", p->at[-1].text);
    accept(p, ",");
    read_arguments(p, arguments, results);
    if (++p->call_depth > MAX_CALL_DEPTH)
        REFUSE(p, "'%s' is recursive", callee.name);
    const emu_token *after = p->at;
    skip->target = new_label(p);
    skip->guard.negated = !skip->guard.negated;
    if (skip->guard.reg)
        emit(p, skip);
    read_function(p, callee.function, arguments);
    p->labels[skip->target] = p->kernel->length;
    p->call_depth--;
    p->at = after;
    expect(p, ";");
}

static void read_instruction(parser *p)
{
    emu_instruction ins = {OP_BRA, .target = p->return_label, .line = p->at->line};
    if (accept(p, "@"))
        ins.guard = operand(p);
    ins.text = p->at->text;
    if (accept(p, "call") || accept(p, "call.uni")) {
        inline_call(p, &ins);
        return;
    }
    if (!accept(p, "ret") && !accept(p, "ret.uni") && !emu_decode(take(p), &ins))
        REFUSE(p, "unknown instruction '%s'", ins.text);
    read_operands(p, &ins);
    if (ins.op == OP_BRA && ins.inputs)
        ins.target = (uint32_t)ins.operands[--ins.inputs].constant;
    if (ins.op == OP_BAR && ins.inputs != 1)
        REFUSE(p, "unknown instruction '%s' with a count of threads", ins.text);
    emit(p, &ins);
}

static void read_block(parser *p)
{
    const uint32_t outer_symbols = p->module->symbol_count;
    expect(p, "{");
    int depth = 0; /* labels may be used before they stand */
    for (const emu_token *token = p->at; *token->text && depth >= 0; token++) {
        depth += (*token->text == '{') - (*token->text == '}');
        if (depth == 0 && *token[1].text == ':')
            define(p, (symbol){token->text, {.constant = new_label(p)}});
    }
    while (!accept(p, "}")) {
        if (is(p->at, "{")) {
            read_block(p);
        } else if (is(p->at, ".pragma")) {
            skip_statement(p);
        } else if (*p->at->text && is(p->at + 1, ":")) {
            p->labels[operand(p).constant] = p->kernel->length;
            expect(p, ":");
        } else if (!declare(p)) {
            read_instruction(p);
        }
    }
    p->module->symbol_count = outer_symbols;
}
/* NOLINTEND(misc-no-recursion) */

static void define_special_registers(parser *p)
{
    static const char *const names[] = {"_",         "%tid.x",   "%tid.y",    "%tid.z",
                                        "%ntid.x",   "%ntid.y",  "%ntid.z",   "%ctaid.x",
                                        "%ctaid.y",  "%ctaid.z", "%nctaid.x", "%nctaid.y",
                                        "%nctaid.z", "%laneid",  "%warpid",   "%globaltimer"};
    for (uint32_t i = 0; i < COUNT(names); i++)
        define(p, (symbol){names[i], {REG_SINK + i}});
    define(p, (symbol){"WARP_SZ", {.constant = 32}});
}

static void note_function(parser *p)
{
    const emu_token *function = p->at;
    if (is(p->at, "("))
        while (!accept(p, ")"))
            take(p);
    const char *name = take(p);
    skip_statement(p);
    if (is(p->at - 1, "}"))
        define(p, (symbol){name, .function = function});
}

emu_module *emu_load(const void *image)
{
    emu_module *module = zeroed(1, sizeof *module);
    char *ptx = emu_ptx_of(image);
    mallopt(M_TOP_PAD, 64 << 20); /* or each launch would fault its registers in again */
    pthread_mutex_init(&module->lock, NULL);
    module->tokens = emu_tokenize(ptx, &module->text);
    module->globals = mmap(NULL, MAX_GLOBAL_BYTES, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    checked(module->globals == MAP_FAILED ? NULL : module->globals);
    free(ptx);
    parser p = {module, .at = module->tokens};
    define_special_registers(&p);
    while (*p.at->text) {
        if (accept(&p, ".entry") || accept(&p, ".func"))
            note_function(&p);
        else if (is(p.at, ".section"))
            skip_statement(&p);
        else if (!declare(&p))
            take(&p); /* the version, the target, and words such as .visible */
    }
    return module;
}

static emu_kernel *compile(emu_module *module, symbol entry)
{
    emu_kernel *kernel = zeroed(1, sizeof *kernel);
    *kernel = (emu_kernel){entry.name, .registers = REG_FIRST_DECLARED,
                           .shared_bytes = module->shared_bytes, .next = module->kernels};
    parser p = {module, kernel};
    read_function(&p, entry.function, NULL);
    emit(&p, &(emu_instruction){OP_EXIT, .line = p.at->line, .text = "exit"});
    if (kernel->parameter_bytes > EMU_MAX_PARAMETER_BYTES)
        REFUSE(&p, "its parameters take more than %d bytes", EMU_MAX_PARAMETER_BYTES);
    for (uint32_t i = 0; i < kernel->length; i++)
        kernel->code[i].target = p.labels[kernel->code[i].target];
    free(p.labels);
    kernel->globals =
        (emu_range){(uintptr_t)module->globals, module->global_bytes, module->globals};
    emu_rank_instructions(kernel);
    emu_share_registers(kernel);
    return module->kernels = kernel;
}

const emu_kernel *emu_find(emu_module *module, const char *name)
{
    symbol entry;
    pthread_mutex_lock(&module->lock);
    const emu_kernel *kernel = module->kernels;
    while (kernel && strcmp(kernel->name, name) != 0)
        kernel = kernel->next;
    if (!kernel && look_up(module, name, &entry) && entry.function &&
        is(entry.function - 1, ".entry"))
        kernel = compile(module, entry);
    pthread_mutex_unlock(&module->lock);
    return kernel;
}

size_t emu_pack(const emu_kernel *kernel, void *const *arguments, void *parameters)
{
    for (uint32_t i = 0; i < kernel->parameter_count; i++)
        memcpy((char *)parameters + kernel->parameters[i].offset, arguments[i],
               kernel->parameters[i].bytes);
    return kernel->parameter_bytes;
}

void emu_unload(emu_module *module)
{
    for (emu_kernel *kernel = module->kernels, *next; kernel; kernel = next) {
        next = kernel->next;
        free(kernel->code);
        free(kernel->parameters);
        free(kernel);
    }
    munmap(module->globals, MAX_GLOBAL_BYTES);
    free(module->symbols);
    free(module->tokens);
    free(module->text);
    free(module);
}
