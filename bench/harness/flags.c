#include "harness/flags.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MOST_RUNS 1000000

enum {
    FLAG_BASELINE = 256,
    FLAG_THREADS,
    FLAG_COLLECTIVE, /* this and those after it are for collectives */
    FLAG_FRESH,
    FLAG_OUTSIDE,
    FLAG_ROTATE_ROOT
};

static const bench_datatype datatypes[] = {
    {"fp16", 2, 0xbfffbfffbfffbfff, IRIS_FLOAT16},  {"fp32", 4, 0xbfffffffbfffffff, IRIS_FLOAT32},
    {"bf16", 2, 0xbfffbfffbfffbfff, IRIS_BFLOAT16}, {"int8", 1, UINT64_MAX, 0},
    {"int32", 4, UINT64_MAX, IRIS_INT32},           {"int64", 8, UINT64_MAX, IRIS_INT64},
};

static const char *datatypes_of(const bench_spec *spec)
{
    return spec->datatypes ? spec->datatypes : "fp16 fp32 int8 bf16";
}

static uint64_t default_buffer_size(const bench_spec *spec)
{
    return spec->buffer_size ? spec->buffer_size : (uint64_t)4 << 30;
}

static const struct option long_flags[] = {
    {"datatype", required_argument, NULL, 't'},
    {"buffer_size", required_argument, NULL, 'z'},
    {"block_size", required_argument, NULL, 'b'},
    {"verbose", no_argument, NULL, 'v'},
    {"validate", no_argument, NULL, 'd'},
    {"heap_size", required_argument, NULL, 'p'},
    {"output_file", required_argument, NULL, 'o'},
    {"num_experiments", required_argument, NULL, 'n'},
    {"num_warmup", required_argument, NULL, 'w'},
    {"num_ranks", required_argument, NULL, 'r'},
    {"baseline", no_argument, NULL, FLAG_BASELINE},
    {"threads", no_argument, NULL, FLAG_THREADS},
    {"collective", required_argument, NULL, FLAG_COLLECTIVE},
    {"fresh", no_argument, NULL, FLAG_FRESH},
    {"outside", no_argument, NULL, FLAG_OUTSIDE},
    {"rotate_root", no_argument, NULL, FLAG_ROTATE_ROOT},
    {"help", no_argument, NULL, 'h'},
    {0},
};

void bench_print_help(const bench_spec *spec)
{
    printf("usage: [mpirun -n N] %s [flags]\n\n%s\n\n", spec->name, spec->summary);
    printf("  -t, --datatype TYPE      one of: %s (default: the first)\n", datatypes_of(spec));
    printf("  -z, --buffer_size BYTES  (default: %s, or what fits)\n",
           BENCH_SIZE(default_buffer_size(spec)));
    puts(
        "  -b, --block_size N       elements that a group of threads moves at once (default: 512)\n"
        "  -p, --heap_size BYTES    (default: IRIS_HEAP_SIZE, else twice the default buffer)\n"
        "  -n, --num_experiments N  timed runs, of which the median counts (default: 10)\n"
        "  -w, --num_warmup N       untimed runs after the first (default: 1)\n"
        "  -r, --num_ranks N        ranks to start, without mpirun (default: 2)\n"
        "      --threads            start them as threads of one process\n"
        "  -d, --validate           check the data, and exit with 1 if a byte is wrong\n"
        "  -v, --verbose            print the spread of each pair's times");
    printf("  -o, --output_file FILE   also write the results as %s\n",
           spec->sweep ? ".json or .csv" : ".json, .csv or .svg");
    if (spec->baseline)
        puts("      --baseline           measure the hardware's limit too, and print the ratio");
    if (spec->collectives)
        printf("      --baseline           under mpirun on the cpu backend, measure MPI too\n"
               "      --fresh              rewrite the input before every call, within the timing\n"
               "      --outside            use buffers outside the heap\n"
               "      --rotate_root        give each call the next root, instead of rank 0\n"
               "      --collective NAME    only these, with commas between: %s\n",
               spec->collectives);
    puts("  -h, --help\n\nSizes take K, M, G or T, as powers of 1024.");
}

bool bench_refuse(bench_message *message, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(message->text, sizeof message->text, format, values);
    va_end(values);
    return false;
}

const char *bench_size_text(char *buffer, size_t room, uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1024; unit++)
        amount /= 1024;
    snprintf(buffer, room, "%.5g %s", amount, units[unit]);
    return buffer;
}

bool bench_parse_amount(const char *flag, const char *text, uint64_t least, uint64_t most,
                        uint64_t *out, bench_message *why)
{
    static const char units[] = "KMGT";
    char *rest;
    errno = 0;
    uint64_t value = strtoull(text, &rest, 10);
    bool too_large = errno == ERANGE;
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        too_large |= __builtin_mul_overflow(value, 1ULL << 10 * (unit - units + 1), &value);
        rest++;
        if (strcasecmp(rest, "B") == 0 || strcasecmp(rest, "iB") == 0)
            rest += strlen(rest);
    }
    if (!isdigit((unsigned char)*text) || *rest)
        return bench_refuse(why, "%s is '%.100s'; expected a whole number%s", flag, text,
                            most == BENCH_LARGEST_SIZE ? ", such as 4096, 512M or 2G" : "");
    if (too_large || value < least || value > most)
        return bench_refuse(why, "%s is %.100s; expected %" PRIu64 " to %" PRIu64, flag, text,
                            least, most);
    *out = value;
    return true;
}

static bool parse_word(const char *flag, const char *text, const char *words, bench_message *why)
{
    for (const char *word = words; *word; word += strspn(word, " ")) {
        const size_t length = strcspn(word, " ");
        if (strlen(text) == length && strncmp(text, word, length) == 0)
            return true;
        word += length;
    }
    return bench_refuse(why, "%s is '%.100s'; expected one of: %s", flag, text, words);
}

static bool parse_words(const char *flag, const char *text, const char *words, bench_message *why)
{
    do {
        char word[101];
        const int length = (int)strcspn(text, ",");
        snprintf(word, sizeof word, "%.*s", length, text);
        if (!parse_word(flag, word, words, why))
            return false;
        text += length;
    } while (*text++);
    return true;
}

/* The type that `text` starts with. */
static const bench_datatype *datatype_named(const char *text)
{
    const bench_datatype *type = datatypes;
    while (type + 1 < datatypes + sizeof datatypes / sizeof *datatypes &&
           strncmp(text, type->name, strlen(type->name)) != 0)
        type++;
    return type;
}

static bool apply_flag(const bench_spec *spec, int flag, const char *text, bench_flags *flags,
                       bench_message *why)
{
    switch (flag) {
    case 't':
        flags->datatype = datatype_named(text);
        return parse_word("--datatype", text, datatypes_of(spec), why);
    case FLAG_COLLECTIVE:
        flags->collective = text;
        return parse_words("--collective", text, spec->collectives, why);
    case 'z':
        flags->buffer_asked = true;
        return bench_parse_amount("--buffer_size", text, 1, BENCH_LARGEST_SIZE, &flags->buffer_size,
                                  why);
    case 'b':
        return bench_parse_amount("--block_size", text, 1, 1 << 30, &flags->block_size, why);
    case 'p':
        flags->heap_source = "--heap_size";
        return bench_parse_amount("--heap_size", text, 1, BENCH_LARGEST_SIZE, &flags->heap_size,
                                  why);
    case 'n':
        return bench_parse_amount("--num_experiments", text, 1, MOST_RUNS, &flags->experiments,
                                  why);
    case 'w':
        return bench_parse_amount("--num_warmup", text, 0, MOST_RUNS, &flags->warmups, why);
    case 'r':
        flags->ranks_asked = true;
        return bench_parse_amount("--num_ranks", text, 1, IRIS_MAX_MAPPED, &flags->ranks, why);
    case 'o':
        flags->output_file = *text ? text : NULL;
        return true;
    default:
        flags->verbose |= flag == 'v';
        flags->validate |= flag == 'd';
        flags->help |= flag == 'h';
        flags->baseline |= flag == FLAG_BASELINE;
        flags->fresh |= flag == FLAG_FRESH;
        flags->outside |= flag == FLAG_OUTSIDE;
        flags->rotate_root |= flag == FLAG_ROTATE_ROOT;
        flags->threads |= flag == FLAG_THREADS;
        return true;
    }
}

bool bench_parse_flags(int argc, char **argv, const bench_spec *spec, bench_flags *flags,
                       bench_message *why)
{
    *flags = (bench_flags){.datatype = datatype_named(datatypes_of(spec)),
                           .buffer_size = default_buffer_size(spec),
                           .heap_size = 2 * default_buffer_size(spec),
                           .buffers = spec->collectives ? 2 : 1,
                           .block_size = 512,
                           .experiments = 10,
                           .warmups = 1,
                           .ranks = 2};
    opterr = 0;
    for (;;) {
        const char *word = optind < argc ? argv[optind] : "";
        const int flag = getopt_long(argc, argv, "+:t:z:b:vdp:o:n:w:r:h", long_flags, NULL);
        if (flag == -1)
            break;
        if (flag == ':')
            return bench_refuse(why, "%.100s needs a value", word);
        if (flag == '?' || (flag == FLAG_BASELINE && !spec->baseline && !spec->collectives) ||
            (flag >= FLAG_COLLECTIVE && !spec->collectives))
            return bench_refuse(why, "%.100s is not a flag of this program; see --help", word);
        if (!apply_flag(spec, flag, optarg, flags, why))
            return false;
    }
    if (optind < argc)
        return bench_refuse(why, "'%.100s' is not a flag; see --help", argv[optind]);
    if (flags->buffer_size < flags->datatype->size)
        return bench_refuse(why, "--buffer_size is less than one %s element of %zu bytes",
                            flags->datatype->name, flags->datatype->size);

    const char *variable = getenv("IRIS_HEAP_SIZE");
    if (flags->heap_source || flags->help || !variable || !*variable)
        return true;
    flags->heap_source = "IRIS_HEAP_SIZE";
    return bench_parse_amount("IRIS_HEAP_SIZE", variable, 1, BENCH_LARGEST_SIZE, &flags->heap_size,
                              why);
}
