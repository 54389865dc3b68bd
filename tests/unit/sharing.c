/* One test for each case of tests/sharing on each GPU backend and each stand-in driver. */
#include "shell.h"

static void run_case(const char *environment, const char *backend, const char *name)
{
    conclude(shell("%s $BUILD/tests/sharing-cases %s %s", environment, backend, name));
}

#define CASE(suite, environment, backend, name) \
    Test(suite, name, .fini = remove_folder)    \
    {                                           \
        run_case(environment, backend, #name);  \
    }

#define STAND_IN_ONLY(name)                                               \
    CASE(sharing_cuda_stand_in, STAND_IN " STANDIN_GPUS=4", "cuda", name) \
    CASE(sharing_hip_stand_in, STAND_IN " STANDIN_GPUS=4", "hip", name)
#define ANYWHERE(name)                   \
    CASE(sharing_cuda, "", "cuda", name) \
    CASE(sharing_hip, "", "hip", name)   \
    STAND_IN_ONLY(name)
#include "../sharing/list.h"
