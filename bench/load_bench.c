#include "methods.h"

int main(int argc, char **argv)
{
    static const bench_spec spec = {
        .name = "load_bench",
        .summary = "Measures how fast a kernel on each rank loads from the heap of each rank.",
        .method = {.label = "Unidirectional LOAD bandwidth GiB/s [Remote read]",
                   .prepare = bench_prepare_loads,
                   .enqueue = bench_enqueue_loads,
                   .check = bench_check_loads},
        .baseline = &bench_bare_loads,
        .gpu_baseline_copies = true,
    };
    return bench_main(argc, argv, &spec);
}
