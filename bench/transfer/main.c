/* The initiator: it times transfers and their baselines in alternating turns. */
#include "transfer.h"

#include "harness/trial.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#define GIB 1073741824.0
#define BYTES_IN_A_RUN ((uint64_t)4 << 20) /* short transfers are repeated up to this */
#define MOST_REPEATS 500

typedef struct trial {
    const transfer_flags *flags;
    iris_agent *agent;
    transfer_target target;
    enum transfer_memory memory;
    transfer_shape shape;
    iris_direction direction;
    transfer_buffer local, spare;
    uint64_t remote_base, round;
    size_t *local_order, *remote_order;
    iris_list *local_list, *remote_list;
    iris_transfer *transfer, *whole_copy;
    struct iovec *local_vectors, *remote_vectors;
    FILE *results;
    int rows;
} trial;

/* Each returns whether it could run. */
typedef bool work(trial *t);

static void complete(iris_transfer *transfer)
{
    transfer_must(iris_transfer_post(transfer, NULL, 0));
    transfer_must(iris_transfer_wait(transfer, IRIS_NO_TIMEOUT));
}

static bool make_transfer(trial *t)
{
    transfer_must(iris_transfer_destroy(t->transfer));
    transfer_must(iris_transfer_select(t->direction, t->local_list, t->local_order, t->remote_list,
                                       t->remote_order, t->shape.blocks, &t->transfer));
    return true;
}

static bool run_transfer(trial *t)
{
    complete(t->transfer);
    return true;
}

/* On a GPU, a contiguous transfer within one agent is one copy call. */
static bool copy_contiguously(trial *t)
{
    if (t->whole_copy)
        complete(t->whole_copy);
    else
        memcpy(t->spare.base, t->local.base, t->local.bytes);
    __asm__ volatile("" ::: "memory");
    return true;
}

/* A parent may do this to its child without either being opened to tracing. */
static bool copy_through_kernel(trial *t)
{
    if (!t->local_vectors)
        return false;
    for (size_t first = 0; first < t->shape.blocks; first += IOV_MAX) {
        const size_t count = t->shape.blocks - first < IOV_MAX ? t->shape.blocks - first : IOV_MAX;
        const ssize_t moved = (t->direction == IRIS_WRITE ? process_vm_writev : process_vm_readv)(
            t->target.process, t->local_vectors + first, count, t->remote_vectors + first, count,
            0);
        if (moved != (ssize_t)(count * t->shape.block_bytes))
            return false;
    }
    return true;
}

enum column {
    MAKING,
    TRANSFER,
    CONTIGUOUS,
    THROUGH_KERNEL,
    COLUMNS
};

/* Median seconds; 0 for what could not run. The first turn is not timed. */
static void measure(trial *t, double seconds[COLUMNS])
{
    static work *const works[COLUMNS] = {make_transfer, run_transfer, copy_contiguously,
                                         copy_through_kernel};
    const size_t runs = t->flags->experiments + 1;
    const uint64_t fitting = BYTES_IN_A_RUN / (t->local.bytes ? t->local.bytes : 1);
    const uint64_t repeats = fitting < 1 ? 1 : fitting > MOST_REPEATS ? MOST_REPEATS : fitting;
    double *times = transfer_allocate(COLUMNS * runs * sizeof *times);
    for (size_t run = 0; run < runs; run++) {
        for (size_t column = 0; column < COLUMNS; column++) {
            bool ran = true;
            const double start = transfer_now();
            for (uint64_t i = 0; i < repeats; i++)
                ran &= works[column](t);
            times[column * runs + run] = ran ? (transfer_now() - start) / (double)repeats : 0;
        }
    }
    for (size_t column = 0; column < COLUMNS; column++)
        seconds[column] = bench_median(times + column * runs + 1, runs - 1);
    free(times);
}

static void order_target(trial *t, enum target_task task, uint64_t round)
{
    transfer_target_order(&t->target, t->agent, (target_order){task, t->memory, t->shape, round});
}

/* The source gets the next round's data, which differs in every byte from what the other has. */
static void fill_source(trial *t)
{
    if (t->direction == IRIS_WRITE)
        transfer_buffer_fill(&t->local, t->shape, t->local_order, ++t->round);
    else
        order_target(t, TARGET_FILL, ++t->round);
}

/* A baseline has moved the same bytes, so the transfer that was timed runs again on new ones. */
static void validate(trial *t)
{
    fill_source(t);
    run_transfer(t);
    if (t->direction == IRIS_WRITE)
        order_target(t, TARGET_CHECK, t->round);
    else
        transfer_buffer_check(&t->local, t->shape, t->local_order, t->round);
}

static const char *path_name(unsigned paths)
{
    return paths == IRIS_PATH_MAPPED    ? "mapped"
           : paths == IRIS_PATH_GPU     ? "gpu"
           : paths == IRIS_PATH_STAGED  ? "staged"
           : paths == IRIS_PATH_NETWORK ? "network"
                                        : "mixed";
}

static void print_baseline(const trial *t, double seconds, double transfer_seconds)
{
    if (seconds > 0)
        printf(" %8.2f %6.2f", (double)t->local.bytes / seconds / GIB, seconds / transfer_seconds);
    else
        printf(" %8s %6s", "-", "-");
}

static bool wants_json(const transfer_flags *flags)
{
    return flags->output_file && strcmp(strrchr(flags->output_file, '.'), ".json") == 0;
}

static void report(trial *t, const double seconds[COLUMNS])
{
    iris_transfer_info info = IRIS_TRANSFER_INFO_INIT;
    transfer_must(iris_transfer_get_info(t->transfer, &info));
    const char *memory = transfer_memory_names[t->memory], *path = path_name(info.paths);
    const char *direction = t->direction == IRIS_WRITE ? "write" : "read";
    printf("%-6s %-5s %9s %7" PRIu64 " %-7s %10.2f %7.2f", memory, direction,
           BENCH_SIZE(t->shape.block_bytes), t->shape.blocks, path, seconds[TRANSFER] * 1e6,
           (double)t->local.bytes / seconds[TRANSFER] / GIB);
    print_baseline(t, seconds[CONTIGUOUS], seconds[TRANSFER]);
    print_baseline(t, seconds[THROUGH_KERNEL], seconds[TRANSFER]);
    printf(" %9.2f %6.3f\n", seconds[MAKING] * 1e6, seconds[MAKING] / seconds[TRANSFER]);
    fflush(stdout);
    fputs(wants_json(t->flags) && t->rows++ ? ",\n" : "", t->results);
    fprintf(t->results,
            wants_json(t->flags)
                ? "  {\"memory\": \"%s\", \"direction\": \"%s\", \"block_bytes\": %" PRIu64
                  ", \"blocks\": %" PRIu64 ", \"path\": \"%s\", \"seconds\": %g, "
                  "\"copy_seconds\": %g, \"process_vm_seconds\": %g, \"make_seconds\": %g}"
                : "%s,%s,%" PRIu64 ",%" PRIu64 ",%s,%g,%g,%g,%g\n",
            memory, direction, t->shape.block_bytes, t->shape.blocks, path, seconds[TRANSFER],
            seconds[CONTIGUOUS], seconds[THROUGH_KERNEL], seconds[MAKING]);
}

static iris_list *prepare(const trial *t, const char *peer, uint64_t base)
{
    const uint64_t bytes = t->shape.block_bytes;
    iris_list *list;
    transfer_must(iris_list_prepare(
        t->agent, peer, &(iris_descriptor){base, bytes, NULL, t->shape.blocks, bytes}, 1, &list));
    return list;
}

static struct iovec *vectors_of(const trial *t, uint64_t base, const size_t *order)
{
    struct iovec *vectors = transfer_allocate(t->shape.blocks * sizeof *vectors);
    for (size_t i = 0; i < t->shape.blocks; i++)
        vectors[i] = (struct iovec){(void *)(uintptr_t)(base + order[i] * t->shape.block_bytes),
                                    t->shape.block_bytes};
    return vectors;
}

static void set_up(trial *t)
{
    const size_t bytes = t->shape.blocks * t->shape.block_bytes;
    iris_region_info *regions;
    size_t count;
    order_target(t, TARGET_ALLOCATE, 0);
    transfer_must(iris_agent_list_regions(t->agent, "target", &regions, &count));
    t->remote_base = regions[0].address;
    iris_release_result(regions);
    t->local = transfer_buffer_create(t->agent, t->memory, bytes);
    t->spare = transfer_buffer_create(t->agent, t->memory, bytes);
    t->local_order = transfer_shuffle(t->shape.blocks, 1);
    t->remote_order = transfer_shuffle(t->shape.blocks, TARGET_SEED);
    t->local_list = prepare(t, NULL, (uintptr_t)t->local.base);
    t->remote_list = prepare(t, "target", t->remote_base);
    if (transfer_is_on_host(t->memory)) {
        t->local_vectors = vectors_of(t, (uintptr_t)t->local.base, t->local_order);
        t->remote_vectors = vectors_of(t, t->remote_base, t->remote_order);
        return;
    }
    transfer_must(iris_transfer_create(t->agent, iris_agent_name(t->agent), IRIS_WRITE,
                                       &(iris_descriptor){(uintptr_t)t->local.base, bytes}, 1,
                                       &(iris_descriptor){(uintptr_t)t->spare.base, bytes}, 1,
                                       &t->whole_copy));
}

static void tear_down(trial *t)
{
    transfer_must(iris_transfer_destroy(t->whole_copy));
    transfer_must(iris_transfer_destroy(t->transfer));
    iris_list_destroy(t->remote_list);
    iris_list_destroy(t->local_list);
    transfer_buffer_destroy(&t->spare);
    transfer_buffer_destroy(&t->local);
    free(t->remote_vectors);
    free(t->local_vectors);
    free(t->remote_order);
    free(t->local_order);
}

static int run_shape(trial t)
{
    set_up(&t);
    for (unsigned reads = 0; reads < 2; reads++) {
        double seconds[COLUMNS];
        if (!(t.flags->directions >> reads & 1))
            continue;
        t.direction = reads ? IRIS_READ : IRIS_WRITE;
        fill_source(&t);
        measure(&t, seconds);
        if (t.flags->validate)
            validate(&t);
        report(&t, seconds);
    }
    tear_down(&t);
    return t.rows;
}

static void sweep(trial t)
{
    const bool on_cpu = strcmp(iris_agent_backend(t.agent), "cpu") == 0;
    const unsigned usual =
        1U << MEMORY_MALLOC | 1U << MEMORY_HOST | (unsigned)!on_cpu << MEMORY_DEVICE;
    printf("%s backend, median of %" PRIu64
           ". Bandwidths are in GiB/s; buffers that fit in a cache "
           "stay there.\ncopy: one memcpy of all the bytes, or on a GPU one copy call. vm: "
           "process_vm_writev or _readv\nof the blocks. make: iris_transfer_select, and its share "
           "of the transfer's time.\n\n",
           iris_agent_backend(t.agent), t.flags->experiments);
    printf("%-6s %-5s %9s %7s %-7s %10s %7s %8s %6s %8s %6s %9s %6s\n", "memory", "", "block",
           "blocks", "path", "us", "Iris", "copy", "ratio", "vm", "ratio", "make us", "share");
    fputs(wants_json(t.flags) ? "[\n"
                              : "memory,direction,block_bytes,blocks,path,seconds,copy_seconds,"
                                "process_vm_seconds,make_seconds\n",
          t.results);
    for (t.memory = 0; t.memory < MEMORY_KINDS; t.memory++) {
        for (size_t i = 0; i < t.flags->shape_count; i++) {
            t.shape = t.flags->shapes[i];
            if ((t.flags->memories ? t.flags->memories : usual) >> t.memory & 1)
                t.rows = run_shape(t);
        }
    }
    fputs(wants_json(t.flags) ? "\n]\n" : "", t.results);
}

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    if (!file || fputs(text, file) < 0 || fclose(file) != 0)
        transfer_die("cannot write %s: %s", path, strerror(errno));
}

int main(int argc, char **argv)
{
    transfer_flags flags;
    bench_message why;
    if (!transfer_parse_flags(argc, argv, &flags, &why)) {
        fprintf(stderr, "transfer_bench: %s\n", why.text);
        return 2;
    }
    if (flags.help) {
        transfer_print_help();
        return EXIT_SUCCESS;
    }
    char *results = NULL;
    size_t result_bytes;
    trial t = {&flags, .target = transfer_target_start()};
    t.agent = transfer_agent_create("initiator");
    if (!(t.results = open_memstream(&results, &result_bytes)))
        transfer_die("there is no memory for the results");
    if (flags.scaling)
        transfer_measure_scaling(t.agent);
    else
        sweep(t);
    fclose(t.results);
    transfer_must(iris_agent_destroy(t.agent));
    transfer_target_stop(&t.target);
    if (flags.output_file && !flags.scaling)
        write_file(flags.output_file, results);
    if (flags.validate && !flags.scaling)
        puts("\nValidation successful");
    free(results);
    return EXIT_SUCCESS;
}
