#include "methods.h"

int main(int argc, char **argv)
{
    static const bench_spec spec = {
        .name = "all_store_bench",
        .summary = "Measures stores while every rank stores into every rank, itself included.",
        .method = {.label = "All-STORE bandwidth GiB/s of each rank, by the bytes to each peer",
                   .enqueue = bench_enqueue_stores,
                   .check = bench_check_pattern},
        .buffer_size = 1 << 30,
        .sweep = bench_sweep_all_at_once,
    };
    return bench_main(argc, argv, &spec);
}
