/* Runs one scenario on the backend that IRIS_BACKEND names, at each of its rank counts. Each run is
 * a child of a process that has not touched a GPU, and has a deadline. */
#include "table.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEADLINE_SECONDS 150

typedef struct selection {
    const scenario *chosen;
    unsigned counts;
    bool processes, threads, small;
} selection;

typedef struct run {
    const scenario *chosen;
    int ranks; /* 0: only see whether the backend suits */
    bool threads;
} run;

static int rank_main(iris_context *ctx, void *argument)
{
    const run *plan = argument;
    world w = world_of(ctx, plan->threads);
    if (placement == SOME_MAPPED) {
        const iris_options options = {sizeof options, .heap_size = HEAP_BYTES};
        OK(start_another(&w, &options, &ctx));
        w = world_of(ctx, plan->threads);
    }
    plan->chosen->run(&w);
    return placement == SOME_MAPPED && iris_finalize(ctx) != IRIS_OK;
}

static int check_device(iris_context *ctx, void *argument)
{
    const world w = world_of(ctx, true);
    if (((const run *)argument)->chosen->traits & STAND_IN_ONLY && !is_stand_in(&w))
        skip("it needs a stand-in driver");
    return 0;
}

static void run_here(run *plan)
{
    iris_options options = IRIS_OPTIONS_INIT;
    options.heap_size = HEAP_BYTES;
    if (plan->ranks == 0) {
        if (iris_run(1, IRIS_RUN_THREADS, &options, check_device, plan) == IRIS_ERR_UNSUPPORTED)
            skip(iris_last_error());
    } else if (plan->chosen->traits & LAUNCHES) {
        plan->chosen->run(&(world){.size = plan->ranks, .threads = plan->threads});
    } else if (iris_run(plan->ranks, plan->threads ? IRIS_RUN_THREADS : IRIS_RUN_PROCESSES,
                        &options, rank_main, plan) != IRIS_OK) {
        if (strstr(iris_last_error(), "exited with status 77"))
            _exit(EXIT_SKIPPED);
        fail_at(__FILE__, __LINE__, "iris_run");
    }
}

static int run_in_child(run plan)
{
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(DEADLINE_SECONDS);
        run_here(&plan);
        exit(EXIT_SUCCESS);
    }
    int how;
    CHECK(waitpid(child, &how, 0) == child);
    if (WIFEXITED(how) && (WEXITSTATUS(how) == EXIT_SUCCESS || WEXITSTATUS(how) == EXIT_SKIPPED))
        return WEXITSTATUS(how);
    fprintf(stderr, "%s failed on %d ranks as %s%s%s\n", plan.chosen->name, plan.ranks,
            plan.threads ? "threads" : "processes", WIFSIGNALED(how) ? ": " : "",
            WIFSIGNALED(how) ? strsignal(WTERMSIG(how)) : "");
    return EXIT_FAILURE;
}

static int run_selection(const selection *wanted)
{
    const scenario *chosen = wanted->chosen;
    const char *backend = getenv("IRIS_BACKEND");
    CHECK(backend);
    if (strcmp(backend, "cpu") != 0) {
        if (chosen->traits & CPU_ONLY)
            skip("it is about the cpu backend");
        const int present = run_in_child((run){chosen, 0, true});
        if (present != EXIT_SUCCESS)
            return present;
    } else if (chosen->traits & STAND_IN_ONLY) {
        skip("it needs a stand-in driver");
    }
    if (wanted->small && chosen->traits & LARGE)
        skip("it is too large for this run");
    if (chosen->traits & (placement == ALL_MAPPED ? REMOTE : MAPPED))
        skip(placement == ALL_MAPPED ? "it needs --ucx or --mixed" : "it needs mapped peers");
    if (placement == SOME_MAPPED && chosen->traits & LAUNCHES)
        skip("it starts its own ranks");

    int outcome = EXIT_SKIPPED;
    for (int ranks = 1; ranks <= 8; ranks++) {
        for (int threads = 0; threads < 2 && chosen->counts & wanted->counts & ON(ranks);
             threads++) {
            if (threads ? !wanted->threads || chosen->traits & PROCESSES_ONLY : !wanted->processes)
                continue;
            outcome = run_in_child((run){chosen, ranks, threads});
            if (outcome != EXIT_SUCCESS)
                return outcome;
        }
    }
    if (outcome == EXIT_SKIPPED)
        skip("it does not run in that way");
    return outcome;
}

int main(int argc, char **argv)
{
    selection wanted = {.counts = ALL_COUNTS, .processes = true, .threads = true};
    bool understood = true;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--list") == 0) {
            for (size_t s = 0; s < COUNT_OF(scenarios); s++)
                puts(scenarios[s].name);
            return EXIT_SUCCESS;
        }
        if (strcmp(argv[i], "--processes") == 0)
            wanted.threads = false;
        else if (strcmp(argv[i], "--threads") == 0)
            wanted.processes = false;
        else if (strcmp(argv[i], "--small") == 0)
            wanted.small = true;
        else if (strcmp(argv[i], "--few") == 0)
            wanted.counts &= ~ON(8);
        else if (strcmp(argv[i], "--ucx") == 0)
            placement = NONE_MAPPED;
        else if (strcmp(argv[i], "--mixed") == 0)
            placement = SOME_MAPPED;
        else if (wanted.chosen || i + 1 < argc)
            understood = false;
        for (size_t s = 0; s < COUNT_OF(scenarios); s++)
            if (strcmp(argv[i], scenarios[s].name) == 0)
                wanted.chosen = &scenarios[s];
    }
    if (!understood || !wanted.chosen) {
        fputs("usage: scenarios --list | [--processes | --threads] [--small] [--few]\n"
              "                          [--ucx | --mixed] NAME\n",
              stderr);
        return 2;
    }
    setenv("IRIS_BACKEND", "cpu", 0);
    setenv("IRIS_TRANSPORT", placement == NONE_MAPPED ? "ucx" : "auto", 1);
    /* Fewer ranks would not be placed in that way. */
    wanted.counts &= ~(placement == ALL_MAPPED    ? 0
                       : placement == NONE_MAPPED ? ON(1)
                                                  : ON(1) | ON(2));
    setenv("IRIS_TIMEOUT", "60", 0);
    return run_selection(&wanted);
}
