/* One test for each multi-rank scenario on each backend. */
#include "shell.h"

#include <stdio.h>

#define SKIPPED 77

static void run_scenario(const char *environment, const char *flags, const char *name)
{
    const outcome ran = shell("%s $BUILD/tests/scenarios %s %s", environment, flags, name);
    if (ran.code == SKIPPED) {
        char why[400];
        snprintf(why, sizeof why, "%.*s", (int)strcspn(ran.output, "\n"), ran.output);
        remove_folder();
        cr_skip_test("%s", why);
    }
    cr_assert(ran.code == 0, "%s", ran.output);
}

TestSuite(cpu, .fini = remove_folder);
TestSuite(cuda, .fini = remove_folder);
TestSuite(hip, .fini = remove_folder);

#define SCENARIO(name, counts, traits)                \
    Test(cpu, name)                                   \
    {                                                 \
        run_scenario("IRIS_BACKEND=cpu", "", #name);  \
    }                                                 \
    Test(cuda, name)                                  \
    {                                                 \
        run_scenario("IRIS_BACKEND=cuda", "", #name); \
    }                                                 \
    Test(hip, name)                                   \
    {                                                 \
        run_scenario("IRIS_BACKEND=hip", "", #name);  \
    }
#include "../scenarios/list.h"
