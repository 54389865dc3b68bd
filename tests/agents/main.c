/* Runs one scenario of transfer agents on the backend that IRIS_BACKEND names. */
#include "../support/runner.h"
#include "site.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

enum trait {
    ONE_HOST = 1, /* it does not hold over the network */
    CPU_ONLY = 2,
    GPU_ONLY = 4,
    LARGE = 8, /* too large for a sanitizer or a stand-in */
    READS_LOG = 16,
    CONTAINERS = 32, /* the namespaces of OWN_HOSTS, without a network between agents */
    KEYLESS = 64,    /* its mock listener knows no key */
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

static int log_file = -1;

static void run_here(const void *argument)
{
    const scenario *chosen = argument;
    if (log_file >= 0)
        CHECK(fcntl(log_file, F_SETFL, O_APPEND) == 0 && dup2(log_file, STDERR_FILENO) >= 0);
    if (chosen->traits & (OWN_HOSTS | CONTAINERS))
        build_site();
    map_window();
    fork_processes(chosen->processes);
    chosen->run();
    end_parties();
}

static int run_once(const scenario *chosen)
{
    log_file = chosen->traits & READS_LOG ? memfd_create("log", 0) : -1;
    const int status = run_in_child(run_here, chosen, chosen->name);
    if (log_file >= 0)
        pass_on(log_file);
    return status;
}

static int run_if_it_suits(const scenario *chosen)
{
    if (chosen->traits & (has_gpu() ? CPU_ONLY : GPU_ONLY))
        skip(has_gpu() ? "it is about the cpu backend" : "it needs a GPU backend");
    if (chosen->traits & ONE_HOST && over_network())
        skip("it is about one host");
    if (chosen->traits & KEYLESS && getenv("IRIS_AGENT_KEY_FILE"))
        skip("it is about agents without a key");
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
    const int present = has_gpu() || needs ? run_once(&probe) : EXIT_SUCCESS;
    return present == EXIT_SUCCESS ? run_once(chosen) : present;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--list-gpu") == 0) {
        for (size_t s = 0; s < COUNT_OF(scenarios); s++)
            if (scenarios[s].uses_gpu_memory)
                puts(scenarios[s].name);
        return EXIT_SUCCESS;
    }
    const run_flag flags[] = {{"--small", &small_run}, {0}};
    setenv("IRIS_BACKEND", "cpu", 0);
    setenv("IRIS_TIMEOUT", "60", 0);
    setenv("STANDIN_REUSE_ADDRESSES", "1", 0);
    return run_if_it_suits(CHOOSE_CASE(argv, flags, scenarios));
}
