/* The race check as a user runs it: only the program is built with the sanitizer. */
#include "shell.h"

#define RACY 66
#define BUILD_CHECKED                                                               \
    "cc -g -O1 -fsanitize=thread -I$SOURCE/device -I$SOURCE/host %s -L$BUILD/host " \
    "-Wl,-rpath,$BUILD/host -liris"
#define RUN "setarch -R ./a.out"

static void need_the_sanitizer(void)
{
    need("ThreadSanitizer", "echo 'int main(void){}' | cc -fsanitize=thread -x c - && " RUN);
}

TestSuite(race_check, .fini = remove_folder);

Test(race_check, finds_the_example_s_race_and_passes_its_fix)
{
    need_the_sanitizer();
    EXPECT_RUN(0, "", BUILD_CHECKED, "$SOURCE/examples/race.c");
    EXPECT_RUN(RACY, "data race", RUN " 2>&1 | tee report");
    EXPECT_RUN(0, "",
               "for code in 'value, 42' 'received = box'; do grep -q race.c:$(grep -n \"$code\" "
               "$SOURCE/examples/race.c | cut -d: -f1) report || exit; done");
    EXPECT_RUN(0, "", BUILD_CHECKED " && " RUN, "-DFIXED $SOURCE/examples/race.c");
}

Test(race_check, finds_races_between_lanes_warps_and_blocks)
{
    static const char *const kinds[] = {"lanes", "warps", "shared", "blocks"};
    need_the_sanitizer();
    EXPECT_RUN(0, "", BUILD_CHECKED, "$SOURCE/tests/programs/races.c");
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        EXPECT_RUN(RACY, "races.c:", RUN " %s", kinds[i]);
        EXPECT_RUN(0, "", RUN " %s fixed", kinds[i]);
    }
}
