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
