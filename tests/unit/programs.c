/* The examples and the other benchmarks, on each backend. */
#include "shell.h"

#define QUICK " -d -n 1 -w 1 "

TestSuite(programs, .fini = remove_folder);

static void run_examples(const char *environment, const char *rank_counts)
{
    static const char *const examples[] = {"message_passing",    "jacobi",
                                           "gemm_all_scatter",   "gemm_all_reduce",
                                           "mixture_of_experts", "bucket_sort"};
    for (size_t i = 0; i < sizeof examples / sizeof *examples; i++)
        EXPECT_RUN(0, "The result is right",
                   "for ranks in %s; do %s $BUILD/examples/%s $ranks || exit; done", rank_counts,
                   environment, examples[i]);
}

static void run_benchmarks(const char *environment)
{
    static const char *const runs[] = {
        "load_bench" QUICK "-z 100003 -t int8 -b 77 --baseline",
        "load_bench" QUICK "-z 200K -b 4096 -r 3",
        "all_load_bench" QUICK "-z 300K -r 3",
        "all_store_bench" QUICK "-z 3M",
        "atomic_add_bench" QUICK "-z 40K -t fp32 -b 7",
        "atomic_add_bench" QUICK "-z 40K -t int64 --threads",
        "atomic_xchg_bench" QUICK "-z 40004",
        "atomic_xchg_bench" QUICK "-z 40K -t int64",
        "latency_bench" QUICK,
        "collective_bench" QUICK "-z 40K -t bf16 -r 3 -w 0",
        "collective_bench" QUICK "-z 2K -w 0 -r 3 --fresh --rotate_root",
    };
    for (size_t i = 0; i < sizeof runs / sizeof *runs; i++)
        EXPECT_RUN(0, "Validation successful", "%s $BUILD/bench/%s", environment, runs[i]);
}

Test(programs, examples_are_right_on_the_cpu)
{
    run_examples("", "1 2 3 8 '3 --threads'");
}

Test(programs, benchmarks_validate_on_the_cpu)
{
    run_benchmarks("");
}

Test(programs, examples_and_benchmarks_are_right_on_the_stand_ins)
{
    need("both GPU backends",
         "test -e $BUILD/tests/standin/libcuda.so.1 -a -e $BUILD/tests/standin/libamdhip64.so.7");
    run_examples(STAND_IN " IRIS_BACKEND=cuda", "3");
    run_examples(STAND_IN " IRIS_BACKEND=hip", "'2 --threads'");
    run_benchmarks(STAND_IN " IRIS_BACKEND=hip");
}

Test(programs, collective_bench_measures_mpi_beside_iris)
{
    EXPECT_RUN(2, "needs mpirun", "$BUILD/bench/collective_bench --baseline");
    need("MPI", "which mpirun && test -e $BUILD/examples/hello_mpi");
    EXPECT_RUN(0, "mpi_us     speedup",
               MPIRUN " -n 2 $BUILD/bench/collective_bench" QUICK "-z 64K --baseline");
}

Test(programs, tables_go_into_files)
{
    EXPECT_RUN(
        0, "all_reduce 512 True",
        "$BUILD/bench/collective_bench -n 1 -z 512 --collective all_reduce -o t.json && python3 -c "
        "'import json; r = json.load(open(\"t.json\"))[-1]; print(r[\"collective\"], r[\"bytes\"], "
        "abs(r[\"busbw\"] - 512e-3 / r[\"time_us\"]) < 1e-3)'");
    EXPECT_RUN(0, "bytes,GPU_00,GPU_01,total\n1048576,",
               "$BUILD/bench/all_store_bench -n 1 -z 4M -o t.csv && cat t.csv");
    EXPECT_RUN(0, "latency_ns", "$BUILD/bench/latency_bench -n 1 -r 1 -o t.json && cat t.json");
    EXPECT_RUN(2, "ends in .json or .csv", "$BUILD/bench/all_load_bench -o t.svg");
    EXPECT_RUN(2, "--collective is 'collect'",
               "$BUILD/bench/collective_bench --collective gather,collect");
}

Test(programs, load_bench_notices_one_wrong_byte)
{
    EXPECT_RUN(0, "Validation successful",
               "LOADS=1 $BUILD/tests/wrong_byte_bench -d -n 1 -z 100000");
    EXPECT_RUN(1, "the sum of the loaded words",
               "LOADS=1 WRONG_BYTE=70001 $BUILD/tests/wrong_byte_bench -d -n 1 -z 100000");
}

Test(programs, a_rank_that_hangs_does_not_hold_a_benchmark_under_mpirun)
{
    need("MPI", "which mpirun && test -e $BUILD/examples/hello_mpi");
    EXPECT_RUN(1, "gave up waiting for rank 1",
               "HANG=1 IRIS_TIMEOUT=1 " MPIRUN
               " --timeout 30 -n 2 $BUILD/tests/wrong_byte_bench -n 1 -z 1K");
}

Test(programs, start_up_over_mpi_works_after_ranks_have_timed_out)
{
    need("MPI", "which mpirun && test -e $BUILD/tests/mpi_restart");
    EXPECT_RUN(0, "started again", MPIRUN " -n 2 $BUILD/tests/mpi_restart");
}
