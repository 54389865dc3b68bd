/* One test for each scenario and each example of transfer agents, on each backend and, where GPU
 * memory is involved, on each stand-in driver. */
#include "shell.h"

#define CUDA_STAND_IN STAND_IN " IRIS_BACKEND=cuda STANDIN_GPUS=2"
#define HIP_STAND_IN STAND_IN " IRIS_BACKEND=hip STANDIN_GPUS=2"

#define AGENT_TEST(suite, environment, flags, name)                                    \
    Test(suite, name, .fini = remove_folder)                                           \
    {                                                                                  \
        conclude(shell(environment " $BUILD/tests/agent_scenarios " flags " " #name)); \
    }

#define SCENARIO(name, processes, traits)                                               \
    AGENT_TEST(agents_cpu, "IRIS_BACKEND=cpu", "", name)                                \
    AGENT_TEST(agents_over_ucx, "IRIS_BACKEND=cpu IRIS_TRANSPORT=ucx", "--small", name) \
    AGENT_TEST(agents_cuda, "IRIS_BACKEND=cuda", "", name)                              \
    AGENT_TEST(agents_hip, "IRIS_BACKEND=hip", "", name)
#define GPU_SCENARIO(name, processes, traits)                        \
    SCENARIO(name, processes, traits)                                \
    AGENT_TEST(agents_cuda_stand_in, CUDA_STAND_IN, "--small", name) \
    AGENT_TEST(agents_hip_stand_in, HIP_STAND_IN, "--small", name)
#include "../agents/list.h"

/* The runner's first scenario tells whether the backend is present. */
static void run_example(const char *environment, const char *name, const char *text)
{
    conclude(shell("%s $BUILD/tests/agent_scenarios an_agent_is_its_own_peer", environment));
    EXPECT_RUN(0, text, "%s $BUILD/examples/%s", environment, name);
}

#define EXAMPLE_TEST(suite, environment, name, text) \
    Test(suite, name, .fini = remove_folder)         \
    {                                                \
        run_example(environment, #name, text);       \
    }

#define RIGHT "The result is right"
#define EXAMPLE(name, text_if_all_kinds_exist)                                       \
    EXAMPLE_TEST(agents_cpu, "IRIS_BACKEND=cpu", name, text_if_all_kinds_exist)      \
    EXAMPLE_TEST(agents_cuda, "IRIS_BACKEND=cuda", name, RIGHT)                      \
    EXAMPLE_TEST(agents_hip, "IRIS_BACKEND=hip", name, RIGHT)                        \
    EXAMPLE_TEST(agents_cuda_stand_in, CUDA_STAND_IN, name, text_if_all_kinds_exist) \
    EXAMPLE_TEST(agents_hip_stand_in, HIP_STAND_IN, name, RIGHT)

EXAMPLE(agent_tour, RIGHT)
EXAMPLE(agent_listener, RIGHT)
EXAMPLE(agent_named_read, RIGHT)
EXAMPLE(agent_batches, "VMM host: written and read back\n" RIGHT)
