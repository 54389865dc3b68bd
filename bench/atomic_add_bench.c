#include "methods.h"

int main(int argc, char **argv)
{
    static const bench_spec spec = {
        .name = "atomic_add_bench",
        .summary = "Measures atomic adds from each rank to the heap of each rank.",
        .method = {.label = "Unidirectional ATOMIC_ADD bandwidth GiB/s [Remote atomic add]",
                   .enqueue = bench_enqueue_adds,
                   .check = bench_check_adds},
        .datatypes = "int32 int64 fp32",
        .buffer_size = 64 << 20,
        .needs_atomics = true,
    };
    return bench_main(argc, argv, &spec);
}
