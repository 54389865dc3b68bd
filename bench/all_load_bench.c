#include "methods.h"

int main(int argc, char **argv)
{
    static const bench_spec spec = {
        .name = "all_load_bench",
        .summary = "Measures loads while every rank loads from every rank, itself included.",
        .method = {.label = "All-LOAD bandwidth GiB/s of each rank, by the bytes from each peer",
                   .prepare = bench_prepare_loads,
                   .enqueue = bench_enqueue_loads,
                   .check = bench_check_loads},
        .buffer_size = 1 << 30,
        .sweep = bench_sweep_all_at_once,
    };
    return bench_main(argc, argv, &spec);
}
