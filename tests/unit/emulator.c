/* The GPUs' own code, in the emulator; and the emulator itself. */
#include "shell.h"

#define EMULATE "$SOURCE/scripts/emulate --build $BUILD "
#define PROBES "$BUILD/tests/emulator/probes "
#define HEADERS "-I$SOURCE/device -I$SOURCE/host"
#define LIBRARY "-L$BUILD/host -liris -Xlinker -rpath=$BUILD/host"
#define NVCC "PATH=$PATH:/usr/local/cuda/bin "

TestSuite(emulator, .fini = remove_folder);

static void need_nvidia(void)
{
    need("PTX among -Dnvidia_archs", "grep -q 'define NVIDIA' $BUILD/tests/emulator/targets");
}

static void need_amd(void)
{
    need("'emulator' among -Damd_archs", "grep -q 'define AMD' $BUILD/tests/emulator/targets");
}

static void run_programs(const char *flag)
{
    static const char *const examples[] = {"message_passing 8", "jacobi 3", "gemm_all_scatter 2",
                                           "gemm_all_reduce 3", "mixture_of_experts 3"};
    static const char *const benchmarks[] = {
        "store_bench -z 300K -r 3 --baseline",
        "store_bench -z 70001 -t int8 -b 77 --threads",
        "store_bench -z 64K -t bf16 -r 8",
        "load_bench -z 100003 -t int8 --baseline",
        "all_store_bench -z 300K -r 3",
        "all_load_bench -z 300K -r 3",
        "atomic_add_bench -z 40K -t fp32",
        "atomic_xchg_bench -z 40K -t int64",
        "collective_bench -z 40K -t fp16 -r 3 --collective send,broadcast,all_to_all,all_reduce",
        "latency_bench"};
    for (size_t i = 0; i < sizeof examples / sizeof *examples; i++)
        EXPECT_RUN(0, "The result is right", EMULATE "%s $BUILD/examples/%s", flag, examples[i]);
    for (size_t i = 0; i < sizeof benchmarks / sizeof *benchmarks; i++)
        EXPECT_RUN(0, "Validation successful", EMULATE "%s $BUILD/bench/%s -d -n 1 -w 0", flag,
                   benchmarks[i]);
    EXPECT_RUN(0, "iris_gather_kernel",
               EMULATE
               "%s --counts counts $BUILD/bench/transfer_bench -d -n 1 -m device -b 4K -c 50 "
               "&& cat counts",
               flag);
}

Test(emulator, examples_and_benchmarks_are_right_on_nvidia)
{
    need_nvidia();
    run_programs("");
}

Test(emulator, examples_and_benchmarks_are_right_on_amd)
{
    need_amd();
    run_programs("--amd");
}

Test(emulator, instructions_give_the_bits_that_the_host_does)
{
    need_nvidia();
    EXPECT_RUN(0, "all bits agree",
               NVCC "nvcc -cudart shared -arch=compute_90 -fmad=false -o instructions "
                    "$SOURCE/tests/emulator/checks/instructions.cu && " EMULATE "./instructions");
}

Test(emulator, runs_programs_that_were_built_against_an_install)
{
    need_nvidia();
    EXPECT_RUN(0, "\"kernel\":\"greet\"",
               "meson install -C $BUILD --no-rebuild --quiet --destdir $PWD/staged && "
               "mv staged" INSTALL_PREFIX " iris && " NVCC "iris/bin/iris-embed --cuda compute_80 "
               "$SOURCE/examples/hello.c -o hello.c && "
               "ln -s $(dirname $(find $PWD/iris -name libiris.so)) lib && "
               "cc hello.c -Iiris/include -Llib -liris -o hello && "
               "LD_LIBRARY_PATH=lib " EMULATE "--counts counts ./hello && cat counts");
    EXPECT_RUN(0, "rank 1 received 100",
               NVCC "nvcc -cudart shared -arch=sm_90 $SOURCE/examples/hello_cuda.cu -Iiris/include "
                    "-Llib -liris -o plain && LD_LIBRARY_PATH=lib " EMULATE "./plain");
    EXPECT_RUN(1, "nvcc -cudart shared", EMULATE "$BUILD/examples/hello_cuda");
}

/* Builds the probes with a change to one of the device headers. */
static void plant(const char *header, const char *change, const char *architecture)
{
    EXPECT_RUN(0, "",
               "cp -r $SOURCE/device . && sed -i '%s' device/iris/device/%s && "
               "! diff -r device $SOURCE/device && " NVCC "$SOURCE/tools/iris-embed --cuda %s "
               "$SOURCE/tests/emulator/checks/probes.c -o planted.c -- -Idevice -I$SOURCE/host && "
               "cc planted.c " HEADERS " " LIBRARY " -o planted",
               change, header, architecture);
}

static void expect_caught(const char *header, const char *change, const char *probe)
{
    need_nvidia();
    EXPECT_RUN(0, "right data", EMULATE PROBES "%s", probe);
    plant(header, change, "compute_90");
    EXPECT_RUN(1, "wrong data", "IRIS_TIMEOUT=20 " EMULATE "./planted %s", probe);
}

Test(emulator, catches_a_dropped_barrier)
{
    expect_caught("target_cuda.h", "s/__syncthreads();/{}/", "exchange");
}

Test(emulator, catches_a_narrowed_scope)
{
    expect_caught("target_cuda.h", "s/head \".sys\"/head \".gpu\"/", "exchange");
}

Test(emulator, catches_a_dropped_release)
{
    expect_caught("target_cuda.h", "s/st.release/st.relaxed/", "exchange");
}

Test(emulator, catches_a_dropped_acquire)
{
    expect_caught("target_cuda.h", "s/ld.acquire/ld.relaxed/", "exchange");
}

Test(emulator, catches_a_wrong_conversion)
{
    expect_caught("half.h", "s/cvt.rn.f16.f32/cvt.rn.bf16.f32/", "convert");
}

Test(emulator, never_runs_the_cpu_build_instead)
{
    need_nvidia();
    plant("half.h", "s/cvt.rn.f16.f32/cvt.rp.f16.f32/", "compute_90");
    EXPECT_RUN(1, "unknown instruction 'cvt.rp.f16.f32'", EMULATE "./planted convert");
    plant("half.h", "s/Conversions/conversions/", "sm_90");
    EXPECT_RUN(1, "the kernels carry no PTX", EMULATE "./planted convert");
}

Test(emulator, checks_ranges_and_alignment)
{
    need_nvidia();
    EXPECT_RUN(1, "are misaligned", EMULATE PROBES "misalign");
    EXPECT_RUN(1, "out of the range of shared memory", EMULATE PROBES "overrun");
    EXPECT_RUN(1, "out of the range of global memory", EMULATE PROBES "stray");
}

Test(emulator, the_seed_decides_the_interleaving)
{
    need_nvidia();
    EXPECT_RUN(0, "2\n",
               "for seed in 1 2 1 2; do " EMULATE "--seed $seed " PROBES "race | grep 'rank 0'; "
               "done | sort -u | wc -l");
    EXPECT_RUN(2, "--seed takes a number", EMULATE "--seed x true");
}

static void expect_counts(const char *probe, const char *counts)
{
    EXPECT_RUN(0, counts,
               EMULATE "--counts counts " PROBES "%s && python3 -c 'import json\n"
                       "c, = (c for c in map(json.loads, open(\"counts\")) if c[\"gpu\"] == 0)\n"
                       "print(*map(c.get, \"system_fences peer_trips host_trips bytes_in_flight\"."
                       "split()), [row[1] for row in c[\"links_over_time\"]])'",
               probe);
}

Test(emulator, counts_fences_trips_and_bytes)
{
    need_nvidia();
    expect_counts("chase", "\n0 5.0 0 2048 [2048, 2048, 2048, 2048, 2048, 0]");
    expect_counts("spread", "\n0 1.0 0 8192 [8192, 0]");
    expect_counts("hand_over", "\n1 1.5 0 0 [2056, 0]");
    expect_counts("ask_the_host", "\n0 0.0 2 0 [0, 0, 0]");
}

Test(emulator, a_signal_reads_no_host_memory_if_no_transfer_is_on_its_way)
{
    need_nvidia();
    need("UCX", "grep -q IRIS_HAVE_UCX $BUILD/compile_commands.json");
    setenv("IRIS_TRANSPORT", "ucx", 1);
    expect_counts("signal_self", " 0.0 0 0 [0");
}

Test(emulator, kernels_and_streams_leave_their_ranges_in_a_trace)
{
    need("PTX among -Dnvidia_archs", "grep -q 'define NVIDIA' $BUILD/tests/emulator/targets");
    EXPECT_RUN(0, "768 384 24",
               "IRIS_TRACE=trace $SOURCE/scripts/emulate --build $BUILD "
               "$BUILD/examples/gemm_all_reduce && python3 -c 'import json\n"
               "found = [e[\"ph\"] + e[\"name\"] for e in json.load(open(\"trace\"))]\n"
               "print(*map(found.count, (\"Xsend\", \"Xwait\", \"Eiris_all_reduce\")))'");
}
