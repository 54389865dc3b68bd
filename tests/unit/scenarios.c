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

/* Again with no peer mapped, and with some. A stand-in runs those in which GPU memory matters. */
#define SCENARIO(name, counts, traits)                                                   \
    BACKEND_TEST(ucx, "IRIS_BACKEND=cpu", "--ucx --small --few --processes", name)       \
    BACKEND_TEST(ucx_mixed, "IRIS_BACKEND=cpu", "--mixed --small --few --threads", name) \
    BACKEND_TEST(ucx_cuda, "IRIS_BACKEND=cuda", "--mixed --small --few", name)           \
    BACKEND_TEST(ucx_hip, "IRIS_BACKEND=hip", "--mixed --small --few", name)
#include "../scenarios/list.h"

#define STAND_IN_TESTS(name)                                                      \
    BACKEND_TEST(ucx_cuda_stand_in, STAND_IN " IRIS_BACKEND=cuda STANDIN_GPUS=2", \
                 "--mixed --few --processes", name)                               \
    BACKEND_TEST(ucx_hip_stand_in, STAND_IN " IRIS_BACKEND=hip STANDIN_GPUS=2",   \
                 "--ucx --few --threads", name)
STAND_IN_TESTS(writes_and_reads_reach_every_pair)
STAND_IN_TESTS(large_copies_tiles_and_third_party_copies_arrive)
STAND_IN_TESTS(data_precedes_its_signal_round_after_round)
STAND_IN_TESTS(data_of_any_size_precedes_its_signal)
STAND_IN_TESTS(a_barrier_in_a_kernel_orders_all_ranks)
STAND_IN_TESTS(hosts_signal_and_wait_on_streams)
STAND_IN_TESTS(each_collective_path_runs_twice)
STAND_IN_TESTS(a_graph_replays_with_new_data)

#endif
