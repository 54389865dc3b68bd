#include "transfer.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#define KIB ((uint64_t)1 << 10)
#define MIB (KIB << 10)
#define MOST_VALUES 8

const char *const transfer_memory_names[MEMORY_KINDS] = {"malloc", "host", "device", "vmm"};

static const transfer_shape default_shapes[] = {
    {8, 1},         {4 * KIB, 1},  {64 * KIB, 1},   {MIB, 1},          {16 * MIB, 1},
    {256 * MIB, 1}, {256, 100000}, {4 * KIB, 1000}, {4 * KIB, 100000}, {64 * KIB, 1000},
};

enum {
    FLAG_DIRECTION = 256,
    FLAG_SCALING
};

static const struct option long_flags[] = {
    {"block_size", required_argument, NULL, 'b'},
    {"blocks", required_argument, NULL, 'c'},
    {"memory", required_argument, NULL, 'm'},
    {"direction", required_argument, NULL, FLAG_DIRECTION},
    {"num_experiments", required_argument, NULL, 'n'},
    {"output_file", required_argument, NULL, 'o'},
    {"validate", no_argument, NULL, 'd'},
    {"scaling", no_argument, NULL, FLAG_SCALING},
    {"help", no_argument, NULL, 'h'},
    {0},
};

void transfer_print_help(void)
{
    puts("usage: transfer_bench [flags]\n\n"
         "Transfers between two agents in two processes, beside bare copies of the same bytes.\n"
         "Blocks are shuffled on both sides. Flags that take a LIST take up to 8, with commas.\n\n"
         "  -b, --block_size LIST    bytes in a block (default: a sweep; with -c, 4K)\n"
         "  -c, --blocks LIST        blocks in a transfer (default: a sweep; with -b, 1)\n"
         "  -m, --memory LIST        malloc, or the library's host, device or vmm\n"
         "                           (default: malloc,host, and device on a GPU)\n"
         "      --direction LIST     write, read (default: both)\n"
         "  -n, --num_experiments N  timed runs, of which the median counts (default: 5)\n"
         "  -d, --validate           check every byte, and exit with 1 if one is wrong\n"
         "  -o, --output_file FILE   also write the results as .json or .csv\n"
         "      --scaling            instead, time registering and preparing by their number\n"
         "  -h, --help\n\nSizes take K, M, G or T, as powers of 1024.");
}

typedef struct amounts {
    uint64_t values[MOST_VALUES];
    size_t count;
} amounts;

static bool parse_amounts(const char *flag, char *text, uint64_t most, amounts *out,
                          bench_message *why)
{
    out->count = 0;
    for (const char *item; (item = strsep(&text, ","));) {
        if (out->count == MOST_VALUES)
            return bench_refuse(why, "%s takes at most %d values", flag, MOST_VALUES);
        if (!bench_parse_amount(flag, item, 1, most, &out->values[out->count++], why))
            return false;
    }
    return true;
}

static bool parse_words(const char *flag, char *text, const char *const words[], unsigned count,
                        unsigned *bits, bench_message *why)
{
    *bits = 0;
    for (const char *item; (item = strsep(&text, ","));) {
        unsigned index = 0;
        while (index < count && strcmp(item, words[index]) != 0)
            index++;
        if (index == count)
            return bench_refuse(why, "%s does not take '%.100s'; see --help", flag, item);
        *bits |= 1U << index;
    }
    return true;
}

static bool ends_with(const char *text, const char *ending)
{
    return text && strlen(text) > strlen(ending) &&
           strcmp(strchr(text, 0) - strlen(ending), ending) == 0;
}

static bool choose_shapes(amounts sizes, amounts counts, transfer_flags *flags, bench_message *why)
{
    if (!sizes.count && !counts.count) {
        memcpy(flags->shapes, default_shapes, sizeof default_shapes);
        flags->shape_count = sizeof default_shapes / sizeof *default_shapes;
        return true;
    }
    sizes = sizes.count ? sizes : (amounts){{4 * KIB}, 1};
    counts = counts.count ? counts : (amounts){{1}, 1};
    for (size_t s = 0; s < sizes.count; s++) {
        for (size_t c = 0; c < counts.count; c++) {
            if (sizes.values[s] > BENCH_LARGEST_SIZE / counts.values[c])
                return bench_refuse(why, "--block_size times --blocks exceeds any memory");
            flags->shapes[flags->shape_count++] =
                (transfer_shape){sizes.values[s], counts.values[c]};
        }
    }
    return true;
}

bool transfer_parse_flags(int argc, char **argv, transfer_flags *flags, bench_message *why)
{
    static const char *const directions[] = {"write", "read"};
    amounts sizes = {0}, counts = {0};
    *flags = (transfer_flags){.directions = 3, .experiments = 5};
    opterr = 0;
    bool good = true;
    for (int flag;
         good && (flag = getopt_long(argc, argv, ":b:c:m:n:o:dh", long_flags, NULL)) >= 0;) {
        flags->validate |= flag == 'd';
        flags->scaling |= flag == FLAG_SCALING;
        flags->help |= flag == 'h';
        if (flag == 'b')
            good = parse_amounts("--block_size", optarg, BENCH_LARGEST_SIZE, &sizes, why);
        else if (flag == 'c')
            good = parse_amounts("--blocks", optarg, UINT32_MAX, &counts, why);
        else if (flag == 'm')
            good = parse_words("--memory", optarg, transfer_memory_names, MEMORY_KINDS,
                               &flags->memories, why);
        else if (flag == FLAG_DIRECTION)
            good = parse_words("--direction", optarg, directions, 2, &flags->directions, why);
        else if (flag == 'n')
            good = bench_parse_amount("--num_experiments", optarg, 1, 100000, &flags->experiments,
                                      why);
        else if (flag == 'o')
            good = ends_with(flags->output_file = optarg, ".json") || ends_with(optarg, ".csv") ||
                   bench_refuse(why, "--output_file must end in .json or .csv");
        else if (flag == ':' || flag == '?')
            good = bench_refuse(why, "'%.100s' %s; see --help", argv[optind - 1],
                                flag == ':' ? "needs a value" : "is not a flag");
    }
    if (good && optind < argc)
        good = bench_refuse(why, "'%.100s' is not a flag; see --help", argv[optind]);
    return good && choose_shapes(sizes, counts, flags, why);
}
