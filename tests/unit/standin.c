/* The programs on the stand-in drivers. */
#include "shell.h"

#define BENCH "$BUILD/bench/store_bench -n 1 -w 0"
#define INFO "$BUILD/tools/iris_info"
#define JSON(expression) \
    " --json | python3 -c 'import json, sys; d = json.load(sys.stdin); print(" expression ")'"

TestSuite(stand_ins, .fini = remove_folder);
TestSuite(iris_info, .fini = remove_folder);

static void need_both(void)
{
    need("both GPU backends",
         "test -e $BUILD/tests/standin/libcuda.so.1 -a -e $BUILD/tests/standin/libamdhip64.so.7");
}

Test(stand_ins, store_bench_validates_and_reports_no_time)
{
    need_both();
    EXPECT_RUN(0, "GPU 02  ->      0.00      0.00      0.00\n",
               STAND_IN " IRIS_BACKEND=cuda " BENCH " -d -z 300K -r 3 --baseline");
    EXPECT_RUN(0, "ranks 0, 1 share one device",
               STAND_IN " IRIS_BACKEND=cuda STANDIN_GPUS=1 " BENCH " -d -z 70001 -b 77 --threads");
    EXPECT_RUN(0, "hip backend",
               STAND_IN " IRIS_BACKEND=hip STANDIN_LINKS=no-atomics " BENCH " -d -z 1M -b 4096");
    EXPECT_RUN(1, "byte 99 is 0x00",
               STAND_IN
               " IRIS_BACKEND=hip WRONG_BYTE=99 $BUILD/tests/wrong_byte_bench -d -n 1 -z 1K");
    EXPECT_RUN(0, "the default heap of 8 GiB is reduced to 3 GiB",
               STAND_IN " IRIS_BACKEND=cuda " BENCH " -z 1K");
    need("MPI", "which mpirun && test -e $BUILD/examples/hello_mpi");
    EXPECT_RUN(0, "Validation successful",
               STAND_IN " IRIS_BACKEND=cuda " MPIRUN " -n 2 " BENCH " -d -z 1M");
}

Test(stand_ins, the_first_backend_that_works_is_taken_and_the_cpu_is_explained)
{
    need_both();
    EXPECT_RUN(0, "cuda backend", STAND_IN " IRIS_BACKEND= " BENCH " -z 1K");
    EXPECT_RUN(0, "hip backend", STAND_IN " IRIS_BACKEND= CUDA_VISIBLE_DEVICES= " BENCH " -z 1K");
    EXPECT_RUN(
        0,
        "running on the CPU although an NVIDIA GPU is present (cuda: the driver is for CUDA 11.4",
        STAND_IN " IRIS_BACKEND= STANDIN_CUDA_VERSION=11040 HIP_VISIBLE_DEVICES= " BENCH " -z 1K");
    EXPECT_RUN(1, "check CUDA_VISIBLE_DEVICES",
               STAND_IN " IRIS_BACKEND=cuda CUDA_VISIBLE_DEVICES= " BENCH " -z 1K");
}

Test(stand_ins, every_driver_generation_runs_the_example)
{
    need_both();
    EXPECT_RUN(0, "received 100",
               STAND_IN " IRIS_BACKEND=cuda STANDIN_CUDA_VERSION=12000 $BUILD/examples/hello");
    for (int version = 5; version <= 7; version++)
        EXPECT_RUN(0, "received 100",
                   STAND_IN " IRIS_BACKEND=hip STANDIN_HIP_VERSION=%d $BUILD/examples/hello",
                   version);
    EXPECT_RUN(
        1, "no uncompressed code for GPU 0, a gfx90c",
        STAND_IN
        " IRIS_BACKEND=hip STANDIN_HIP_VERSION=5 STANDIN_AMD_ARCH=gfx90c $BUILD/examples/hello");
}

Test(iris_info, shows_the_backend_and_the_settings)
{
    EXPECT_RUN(0, "Programs use the cpu backend", INFO);
    EXPECT_RUN(0, "*IRIS_TIMEOUT         7 ", "IRIS_TIMEOUT=7 " INFO);
    EXPECT_RUN(1, "Programs cannot start: IRIS_HEAP_SIZE is 'big'", "IRIS_HEAP_SIZE=big " INFO);
    EXPECT_RUN(
        1, "None a\"\\b",
        "IRIS_LOG='a\"\\b' " INFO JSON("d[\"backend\"], d[\"settings\"][\"IRIS_LOG\"][\"value\"]"));
    EXPECT_RUN(2, "usage", INFO " --yaml");
}

Test(iris_info, shows_links_and_cures)
{
    need_both();
    EXPECT_RUN(0, "    1  a  A  a  a\n", STAND_IN " STANDIN_LINKS=no-atomics " INFO);
    EXPECT_RUN(0, "HSA_FORCE_FINE_GRAIN_PCIE", STAND_IN " STANDIN_FINE_GRAIN=0 " INFO);
    EXPECT_RUN(1, "check HIP_VISIBLE_DEVICES",
               STAND_IN " IRIS_BACKEND=hip HIP_VISIBLE_DEVICES= " INFO);
    EXPECT_RUN(0, "'access': False, 'atomics': False, 'cure': 'choose GPUs",
               STAND_IN " STANDIN_LINKS=none " INFO JSON(
                   "d[\"backends\"][\"cuda\"][\"devices\"][0][\"links\"][1]"));
}
