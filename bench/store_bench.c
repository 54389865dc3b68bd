#include "methods.h"

int main(int argc, char **argv)
{
    static const bench_spec spec = {
        .name = "store_bench",
        .summary = "Measures how fast a kernel on each rank stores into the heap of each rank.",
        .method = {.label = "Unidirectional STORE bandwidth GiB/s [Remote write]",
                   .enqueue = bench_enqueue_stores,
                   .check = bench_check_pattern},
        .baseline = &bench_bare_stores,
    };
    return bench_main(argc, argv, &spec);
}
