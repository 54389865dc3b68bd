/* One test for each multi-rank scenario on each backend and each stand-in driver. */
#include "shell.h"

static void run_scenario(const char *environment, const char *flags, const char *name)
{
    conclude(shell("%s $BUILD/tests/scenarios %s %s", environment, flags, name));
}

#define BACKEND_TEST(suite, environment, flags, name) \
    Test(suite, name, .fini = remove_folder)          \
    {                                                 \
        run_scenario(environment, flags, #name);      \
    }

Test(cpu, warps_may_be_64_wide, .fini = remove_folder)
{
    run_scenario("IRIS_CPU_WARP_SIZE=64", "", "barriers_order_shared_memory");
}

/* With two GPUs, three ranks cover both a link and a shared GPU. */
#define SCENARIO(name, counts, traits)                                                         \
    BACKEND_TEST(cpu, "IRIS_BACKEND=cpu", "", name)                                            \
    BACKEND_TEST(cuda, "IRIS_BACKEND=cuda", "", name)                                          \
    BACKEND_TEST(hip, "IRIS_BACKEND=hip", "", name)                                            \
    BACKEND_TEST(cuda_stand_in, STAND_IN " IRIS_BACKEND=cuda STANDIN_GPUS=2", "--small", name) \
    BACKEND_TEST(hip_stand_in, STAND_IN " IRIS_BACKEND=hip STANDIN_GPUS=2", "--small --few", name)
#include "../scenarios/list.h"
#undef SCENARIO

#ifdef IRIS_HAVE_UCX

/* Again with no peer mapped. */
#define SCENARIO(name, counts, traits)                                             \
    BACKEND_TEST(ucx, "IRIS_BACKEND=cpu", "--ucx --small --few --processes", name) \
    BACKEND_TEST(ucx_cuda, "IRIS_BACKEND=cuda", "--mixed --small --few", name)     \
    BACKEND_TEST(ucx_hip, "IRIS_BACKEND=hip", "--mixed --small --few", name)
#include "../scenarios/list.h"

/* With some mapped, and on the stand-ins. across_hosts.c runs the rest with some mapped. */
#define MIXED_TESTS(name)                                                                \
    BACKEND_TEST(ucx_mixed, "IRIS_BACKEND=cpu", "--mixed --small --few --threads", name) \
    BACKEND_TEST(ucx_cuda_stand_in, STAND_IN " IRIS_BACKEND=cuda STANDIN_GPUS=2",        \
                 "--mixed --few --processes", name)                                      \
    BACKEND_TEST(ucx_hip_stand_in, STAND_IN " IRIS_BACKEND=hip STANDIN_GPUS=2",          \
                 "--ucx --few --threads", name)
MIXED_TESTS(writes_and_reads_reach_every_pair)
MIXED_TESTS(large_copies_tiles_and_third_party_copies_arrive)
MIXED_TESTS(data_precedes_its_signal_round_after_round)
MIXED_TESTS(data_of_any_size_precedes_its_signal)
MIXED_TESTS(pieces_from_outside_the_heap_precede_one_signal)
MIXED_TESTS(a_barrier_in_a_kernel_orders_all_ranks)
MIXED_TESTS(hosts_signal_and_wait_on_streams)
MIXED_TESTS(each_collective_path_runs_twice)
MIXED_TESTS(a_graph_replays_with_new_data)

#endif
