#include "methods.h"

int main(int argc, char **argv)
{
    static const bench_method puts = {
        .prepare = bench_prepare_puts, .enqueue = bench_enqueue_puts, .check = bench_check_pattern};
    static const bench_spec spec = {
        .name = "store_bench",
        .summary = "Measures how fast a kernel on each rank stores into the heap of each rank.",
        .method = {.label = "Unidirectional STORE bandwidth GiB/s [Remote write]",
                   .enqueue = bench_enqueue_stores,
                   .check = bench_check_pattern},
        .baseline = &bench_bare_stores,
        .remote_method = &puts,
        .remote_note = "Not mapped, so measured with puts through the network.",
    };
    return bench_main(argc, argv, &spec);
}
