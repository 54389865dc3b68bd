#include "methods.h"

int main(int argc, char **argv)
{
    static const bench_spec spec = {
        .name = "atomic_xchg_bench",
        .summary = "Measures atomic exchanges from each rank to the heap of each rank.",
        .method = {.label = "Unidirectional ATOMIC_XCHG bandwidth GiB/s [Remote atomic exchange]",
                   .enqueue = bench_enqueue_exchanges,
                   .check = bench_check_exchanges},
        .datatypes = "int32 int64 fp32",
        .buffer_size = 64 << 20,
        .needs_atomics = true,
    };
    return bench_main(argc, argv, &spec);
}
