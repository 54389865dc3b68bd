#include "shell.h"

#define BENCH "$BUILD/bench/store_bench -n 1 -w 0"
#define WRONG "$BUILD/tests/wrong_byte_bench -n 1 -w 0 -z 1000002 -d"

TestSuite(store_bench, .fini = remove_folder);

Test(store_bench, prints_the_matrix_of_the_reference)
{
    EXPECT_RUN(0,
               "\n\nUnidirectional STORE bandwidth GiB/s [Remote write]\n"
               " SRC\\DST      GPU 00    GPU 01\n"
               "GPU 00  -> N N\n"
               "GPU 01  -> N N\n",
               BENCH " -z 1M | sed -E '/->/s/ +[0-9]+\\.[0-9]{2}/ N/g'");
}

Test(store_bench, says_what_it_ran_on)
{
    EXPECT_RUN(0, "cpu backend, 3 ranks, fp16 buffer of 4 KiB, block size 512",
               BENCH " -z 4K -r 3");
    EXPECT_RUN(0, "ranks 0, 1 share one device", BENCH " -z 4K");
    need("a known cache size", "test -e /sys/devices/system/cpu/cpu0/cache/index0/size");
    EXPECT_RUN(0, "the buffer fits in the", BENCH " -z 4K");
}

Test(store_bench, validates_every_type_block_size_and_rank_count)
{
    static const char *const cases[] = {"-t int8 -z 100003 -b 1",
                                        "-t fp16 -z 1M -b 7 -r 3",
                                        "-t bf16 -z 70001 -b 5000 -r 1",
                                        "-t fp32 -z 300K -r 8",
                                        "--datatype=int8 --buffer_size 1 --threads",
                                        "-z 2M -p 2M -b 100 --baseline"};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        EXPECT_RUN(0, "Validation successful", BENCH " -d %s", cases[i]);
}

Test(store_bench, runs_under_mpirun)
{
    need("MPI", "which mpirun && test -e $BUILD/examples/hello_mpi");
    EXPECT_RUN(0, "GPU 02  ->", MPIRUN " -n 3 " BENCH " -d -z 1M");
    EXPECT_RUN(0, "1\n",
               "{ " MPIRUN " -n 2 " BENCH
               " -t fp8 2>&1 || true; } | grep -c \"datatype is 'fp8'\"");
    EXPECT_RUN(2, "mpirun has started 2 ranks", MPIRUN " -n 2 " BENCH " -r 4");
}

Test(store_bench, one_wrong_byte_fails_validation)
{
    EXPECT_RUN(0, "Validation successful", WRONG);
    EXPECT_RUN(1, "from rank 1 to rank 0: on rank 0, byte 0 is 0x00", "WRONG_BYTE=0 " WRONG);
    EXPECT_RUN(1, "byte 654321 is 0x00", "WRONG_BYTE=654321 " WRONG " -t bf16");
    EXPECT_RUN(1, "byte 1000001 is 0x00", "WRONG_BYTE=1000001 " WRONG " -o out.json");
    EXPECT_RUN(1, "byte 1000002 is 0x01, expected 0x00", "WRONG_BYTE=1000002 " WRONG);
    EXPECT_RUN(1, "byte 0 is 0x00", "IDLE=1 " WRONG);
    EXPECT_RUN(0, "", "test -z \"$(ls -A)\"");
}

Test(store_bench, writes_json_csv_and_svg)
{
    EXPECT_RUN(0,
               "[('source_gpu', 'GPU_01'), ('destination_gpu', 'GPU_00'), ('source_rank', 1), "
               "('destination_rank', 0), ('bandwidth_gbps', ",
               BENCH " -z 1M -o m.json && python3 -c 'import json; "
                     "print(list(json.load(open(\"m.json\"))[2].items()))'");
    EXPECT_RUN(0, "bandwidth_gbps\nGPU_00,GPU_00,0,0,", BENCH " -z 1M -o m.csv && cat m.csv");
    EXPECT_RUN(0, "cells 9",
               BENCH
               " -z 1M -r 3 -o m.svg && python3 -c 'import xml.dom.minidom as x; print(\"cells\", "
               "len(x.parse(\"m.svg\").getElementsByTagName(\"rect\")) - 1)'");
}

Test(store_bench, fits_defaults_and_refuses_what_was_asked)
{
    EXPECT_RUN(0, "the default buffer of 4 GiB is reduced to 2 MiB", BENCH " -p 2M -d");
    EXPECT_RUN(0, "reduced to 3 MiB", "IRIS_HEAP_SIZE=3M " BENCH);
    EXPECT_RUN(2, "--buffer_size of 900 TiB does not fit: the device has", BENCH " -z 900T");
    EXPECT_RUN(2, "--heap_size of 900 TiB does not fit", BENCH " -p 900T -z 1M");
    EXPECT_RUN(2, "(2097153 bytes) is larger than --heap_size of 2 MiB", BENCH " -p 2M -z 2097153");
}

Test(store_bench, refuses_bad_flags_at_once)
{
    static const char *const cases[][2] = {{"-t fp8", "--datatype is 'fp8'"},
                                           {"-z 0", "--buffer_size is 0"},
                                           {"-z -5", "--buffer_size is '-5'"},
                                           {"-z 1.5G", "whole number"},
                                           {"-z 99999999999999999999", "expected 1 to"},
                                           {"-z 1", "less than one fp16"},
                                           {"-b 0", "--block_size"},
                                           {"-n 0", "--num_experiments"},
                                           {"-r 73", "--num_ranks is 73"},
                                           {"-z", "-z needs a value"},
                                           {"--fast", "--fast is not a flag"},
                                           {"stray", "'stray'"},
                                           {"-o m.txt", ".json, .csv or .svg"},
                                           {"-o missing/m.json", "No such file"},
                                           {"-o m.json -z 900T", "does not fit"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        EXPECT_RUN(2, cases[i][1], BENCH " %s", cases[i][0]);
    EXPECT_RUN(1, "IRIS_BACKEND is 'gpu'", "IRIS_BACKEND=gpu " BENCH " -o m.json");
    EXPECT_RUN(0, "", "test -z \"$(ls -A)\"");
    EXPECT_RUN(0, "--num_warmup", BENCH " --help");
}

Test(store_bench, shows_progress_only_on_a_terminal)
{
    EXPECT_RUN(1, "", BENCH " -z 1M 2>&1 | grep 'pair 1'");
    need("script", "which script");
    EXPECT_RUN(0, "pair 4 of 4", "script -qec \"" BENCH " -z 1M\" /dev/null");
}

Test(store_bench, ranks_die_with_their_launcher)
{
    EXPECT_RUN(0, "",
               "$BUILD/bench/store_bench -z 64M -n 100000 >log & launcher=$!; until grep -q Note "
               "log; do sleep 0.05; done; "
               "ranks=$(grep -ls \"^PPid:.$launcher$\" /proc/[0-9]*/status); [ $(wc -w <<<$ranks) "
               "= 2 ] || exit; kill -9 $launcher; "
               "while grep -qs '^State:.[^Z]' $ranks; do sleep 0.05; done");
}

#define TRANSFER_BENCH "$BUILD/bench/transfer_bench -n 1"

Test(transfer_bench, validates_each_path_and_writes_its_results, .fini = remove_folder)
{
    EXPECT_RUN(0, "16 mapped staged\n",
               TRANSFER_BENCH
               " -d -b 13,70001 -c 1,9 -o out.json | grep 'Validation successful' && "
               "python3 -c 'import json; rows = json.load(open(\"out.json\")); "
               "print(len(rows), *sorted({row[\"path\"] for row in rows}))'");
    EXPECT_RUN(0, "vmm,read,4096,3,mapped,",
               TRANSFER_BENCH " -m vmm --direction read -c 3 -o out.csv && cat out.csv");
    need("the CUDA backend", "test -e $BUILD/tests/standin/libcuda.so.1");
    EXPECT_RUN(0, "Validation successful",
               STAND_IN " IRIS_BACKEND=cuda " TRANSFER_BENCH " -d -m device,vmm -b 1M -c 5");
}

Test(transfer_bench, refuses_bad_flags, .fini = remove_folder)
{
    EXPECT_RUN(2, "--memory does not take 'disk'", TRANSFER_BENCH " -m host,disk");
    EXPECT_RUN(2, "--blocks is ''", TRANSFER_BENCH " -c 3,");
    EXPECT_RUN(2, "exceeds any memory", TRANSFER_BENCH " -b 1T -c 1G");
    EXPECT_RUN(2, "must end in .json or .csv", TRANSFER_BENCH " -o out.txt");
    EXPECT_RUN(1, "but the host has", TRANSFER_BENCH " -m host -b 1T");
}
