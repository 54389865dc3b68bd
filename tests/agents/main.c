/* Runs one scenario of transfer agents on the backend that IRIS_BACKEND names, in a child that has
 * a deadline, and reaps every process that comes of it. */
#include "site.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEADLINE_SECONDS 150

enum trait {
    ONE_HOST = 1, /* it does not hold over the network */
    CPU_ONLY = 2,
    GPU_ONLY = 4,
    LARGE = 8, /* too large for a sanitizer or a stand-in */
    READS_LOG = 16,
    /* With any of these, it chooses its own network, so IRIS_TRANSPORT=ucx adds nothing. */
    KEYS = 1 << 8,
    NETWORK = 1 << 9,
    OWN_HOSTS = 1 << 10
};

typedef struct scenario {
    const char *name;
    void (*run)(void);
    int processes;
    unsigned traits;
    bool uses_gpu_memory;
} scenario;

static const scenario scenarios[] = {
#define SCENARIO(name, processes, traits) {#name, name, processes, traits, false},
#define GPU_SCENARIO(name, processes, traits) {#name, name, processes, traits, true},
#include "list.h"
};

static void look_for(iris_agent_options options)
{
    iris_agent *agent = NULL;
    if (create_agent("probe", &options, &agent) == IRIS_ERR_UNSUPPORTED)
        skip(iris_last_error());
    OK(iris_agent_destroy(agent));
}

static void look_for_backend(void)
{
    look_for(with_network(NULL, NULL));
}

static void look_for_keys(void)
{
    look_for(with_network(NULL, KEY));
}

static void look_for_network(void)
{
    look_for(with_network("127.0.0.1", KEY));
}

static void pass_on(int log)
{
    char text[4096];
    CHECK(lseek(log, 0, SEEK_SET) == 0);
    for (ssize_t bytes; (bytes = read(log, text, sizeof text)) > 0;)
        fwrite(text, 1, (size_t)bytes, stderr);
}

static int run_in_child(const scenario *chosen)
{
    const int log = chosen->traits & READS_LOG ? memfd_create("log", 0) : -1;
    const pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        alarm(DEADLINE_SECONDS);
        if (log >= 0)
            CHECK(fcntl(log, F_SETFL, O_APPEND) == 0 && dup2(log, STDERR_FILENO) >= 0);
        if (chosen->traits & OWN_HOSTS)
            build_site();
        map_window();
        fork_processes(chosen->processes);
        chosen->run();
        end_parties();
        exit(EXIT_SUCCESS);
    }
    int how;
    CHECK(waitpid(child, &how, 0) == child);
    while (wait(NULL) > 0)
        continue;
    if (log >= 0)
        pass_on(log);
    if (WIFEXITED(how) && (WEXITSTATUS(how) == EXIT_SUCCESS || WEXITSTATUS(how) == EXIT_SKIPPED))
        return WEXITSTATUS(how);
    fprintf(stderr, "%s failed on %s: %s\n", chosen->name, backend_name(),
            WIFSIGNALED(how) ? strsignal(WTERMSIG(how)) : "see above");
    return EXIT_FAILURE;
}

static int run_if_it_suits(const scenario *chosen)
{
    if (chosen->traits & (has_gpu() ? CPU_ONLY : GPU_ONLY))
        skip(has_gpu() ? "it is about the cpu backend" : "it needs a GPU backend");
    if (chosen->traits & ONE_HOST && over_network())
        skip("it is about one host");
    if (chosen->traits & LARGE && small_run)
        skip("it is too large for this run");
    const unsigned needs = chosen->traits & (KEYS | NETWORK | OWN_HOSTS);
    if (needs && over_network())
        skip("it chooses its own network");
    if (needs && has_gpu())
        skip("it is about the cpu backend");
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    const scenario probe = {"looking for what it needs", !needs          ? look_for_backend
                                                         : needs == KEYS ? look_for_keys
                                                                         : look_for_network};
    const int present = has_gpu() || needs ? run_in_child(&probe) : EXIT_SUCCESS;
    return present == EXIT_SUCCESS ? run_in_child(chosen) : present;
}

int main(int argc, char **argv)
{
    const char *last = argv[argc - 1];
    if (argc == 2 && (strcmp(last, "--list") == 0 || strcmp(last, "--list-gpu") == 0)) {
        for (size_t s = 0; s < COUNT_OF(scenarios); s++)
            if (scenarios[s].uses_gpu_memory || strcmp(last, "--list") == 0)
                puts(scenarios[s].name);
        return EXIT_SUCCESS;
    }
    setenv("IRIS_BACKEND", "cpu", 0);
    setenv("IRIS_TIMEOUT", "60", 0);
    setenv("STANDIN_REUSE_ADDRESSES", "1", 0);
    small_run = argc == 3 && strcmp(argv[1], "--small") == 0;
    for (size_t s = 0; s < COUNT_OF(scenarios) && argc == 2 + small_run; s++)
        if (strcmp(last, scenarios[s].name) == 0)
            return run_if_it_suits(&scenarios[s]);
    fputs("usage: agent_scenarios --list | --list-gpu | [--small] NAME\n", stderr);
    return 2;
}
