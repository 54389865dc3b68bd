/* Runs a range of episodes, several at once since they mostly wait, and prints the counts. */
#include "soak.h"

#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define FAULTS_PER_EPISODE 10
#define MOST_AT_ONCE 64
#define LOG_TAIL MIB
#define USAGE                                                                                   \
    "usage: scripts/soak [--sanitize] [--seed N] [--first EPISODE] [--episodes COUNT]\n"        \
    "                    [--at-once COUNT] [--timeout MILLISECONDS] [--slack SECONDS] [--only " \
    "FAULT]\n"

#define AS_NAME(constant, name, ...) name,
#define AS_FLAG(constant, name, flag) flag,
const char *const operation_names[] = {"no call", OPERATIONS(AS_NAME)};
const char *const fault_names[] = {FAULTS(AS_NAME)};
static const bool is_transfer[] = {false, OPERATIONS(AS_FLAG)};

theatre *scene;

static struct {
    unsigned long seed, first, episodes, at_once, timeout, slack, only;
} wanted = {1, 0, 120, 4, 200, 20};

typedef struct episode {
    unsigned long number;
    pid_t supervisor;
    int log;
} episode;

static tally *totals;
static bool has_network;

static void *share(size_t bytes)
{
    void *shared = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(shared != MAP_FAILED);
    return shared;
}

/* Any nine episodes in a row have each transport with each cast. */
static void set_stage(unsigned long number)
{
    static const char *const transports[] = {"shared memory", "UCX", "both transports"};
    dice d = dice_for(wanted.seed, number, 0);
    scene = share(sizeof *scene);
    scene->placement = has_network ? (enum placement)(number % 3) : ALL_MAPPED;
    scene->plays[HEAP] = number / 3 % 3 != 1;
    scene->plays[AGENT] = number / 3 % 3 != 0;
    const int least = scene->placement == SOME_MAPPED ? 3 : 2;
    scene->size = least + (int)roll(&d, one_in(&d, 2) ? 2 : (size_t)(MOST_RANKS + 1 - least));
    scene->seed = d.state;
    scene->timeout = (double)wanted.timeout / 1e3;
    scene->slack = (double)wanted.slack;
    scene->tally = totals;
    CHECK(sem_init(&scene->bell, 1, 0) == 0);
    fprintf(stderr, "%d ranks over %s, with%s%s\n", scene->size, transports[scene->placement],
            scene->plays[HEAP] ? " a heap" : "",
            !scene->plays[AGENT] ? ""
            : scene->plays[HEAP] ? " and agents"
                                 : " agents");
}

static episode begin_episode(unsigned long number)
{
    episode begun = {number, .log = memfd_create("log", 0)};
    CHECK(begun.log >= 0 && fcntl(begun.log, F_SETFL, O_APPEND) == 0);
    CHECK((begun.supervisor = fork()) >= 0);
    if (begun.supervisor)
        return begun;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    CHECK(dup2(begun.log, STDOUT_FILENO) >= 0 && dup2(begun.log, STDERR_FILENO) >= 0);
    closefrom(STDERR_FILENO + 1);
    isolate_episode();
    set_stage(number);
    supervise(FAULTS_PER_EPISODE, wanted.only ? (harm)(wanted.only - 1) : FAULT_COUNT);
    check_for_traces();
    _exit(EXIT_SUCCESS);
}

static void report_failure(const episode *failed)
{
    static char text[LOG_TAIL];
    const off_t bytes = lseek(failed->log, 0, SEEK_END) - (off_t)sizeof text;
    const ssize_t got = pread(failed->log, text, sizeof text, bytes > 0 ? bytes : 0);
    fprintf(
        stderr,
        "== Episode %lu of seed %lu FAILED:\n%.*s== To repeat its choices, though not their "
        "timing:\n   scripts/soak --seed %lu --first %lu --episodes 1 --timeout %lu --only %lu\n",
        failed->number, wanted.seed, (int)got, text, wanted.seed, failed->number, wanted.timeout,
        wanted.only);
}

/* Returns how many failed. */
static unsigned long run_episodes(void)
{
    episode running[MOST_AT_ONCE];
    unsigned long begun = 0, count = 0, failures = 0;
    while (begun < wanted.episodes || count) {
        if (begun < wanted.episodes && count < wanted.at_once) {
            running[count++] = begin_episode(wanted.first + begun++);
            continue;
        }
        int how;
        const pid_t ended = wait(&how);
        for (episode *each = running; each < running + count; each++) {
            if (each->supervisor != ended)
                continue;
            if (how != 0)
                report_failure(each);
            failures += how != 0;
            close(each->log);
            *each = running[--count];
        }
    }
    return failures;
}

static void print_counts(unsigned long failures)
{
    uint64_t faults = 0, transfers = 0;
    printf("%-30s %10s\n", "Fault", "Injected");
    for (int kind = 0; kind < FAULT_COUNT; kind++) {
        printf("%-30s %10" PRIu64 "\n", fault_names[kind], totals->faults[kind]);
        faults += totals->faults[kind];
    }
    printf("%-30s %10" PRIu64 " (not counted below)\n", "heap full", totals->full_heaps);
    printf("\n%-30s %10s %10s %10s %10s\n", "Operation", "Succeeded", "Failed", "Struck",
           "Longest, s");
    for (int what = NO_OPERATION + 1; what < OPERATION_COUNT; what++) {
        const outcomes *counts = &totals->operations[what];
        printf("%-30s %10" PRIu64 " %10" PRIu64 " %10" PRIu64 " %10.2f\n", operation_names[what],
               counts->done, counts->failed, counts->struck, (double)counts->longest / 1e3);
        transfers += is_transfer[what] ? counts->done : 0;
    }
    printf("\nUCX ran into a limit itself: it crashed %" PRIu64 " processes, and %" PRIu64
           " more were restarted for it.",
           totals->aborted_by_ucx, totals->crippled_by_ucx);
    printf("\n%lu of %lu episodes failed. They had %" PRIu64 " faults, %" PRIu64
           " transfers that succeeded and %" PRIu64 " notifications.\n",
           failures, wanted.episodes, faults, transfers, totals->notifications);
}

static bool read_flags(int argc, char **argv)
{
    static const struct option flags[] = {
        {"seed", 1},    {"first", 1}, {"episodes", 1}, {"at-once", 1},
        {"timeout", 1}, {"slack", 1}, {"only", 1},     {0}};
    unsigned long *const values[] = {&wanted.seed,    &wanted.first,   &wanted.episodes,
                                     &wanted.at_once, &wanted.timeout, &wanted.slack,
                                     &wanted.only};
    for (int index, code; (code = getopt_long(argc, argv, "", flags, &index)) != -1;) {
        char *end;
        if (code != 0)
            return false;
        *values[index] = strtoul(optarg, &end, 10);
        if (*end || *optarg < '0' || *optarg > '9')
            return false;
    }
    return optind == argc && wanted.timeout && wanted.only <= FAULT_COUNT && wanted.at_once &&
           wanted.at_once <= MOST_AT_ONCE;
}

/* In a child, because the ranks are forked from here and should load UCX themselves. */
static bool probe_network(void)
{
    int how;
    const pid_t child = fork();
    if (child == 0) {
        iris_agent *probe;
        const iris_agent_options options = {sizeof options, .network = "127.0.0.1"};
        if (iris_agent_create("probe", &options, &probe) != IRIS_OK)
            complain("Only shared memory is soaked: %s", iris_last_error());
        _exit(iris_agent_destroy(probe) != IRIS_OK);
    }
    return waitpid(child, &how, 0) == child && how == 0;
}

int main(int argc, char **argv)
{
    if (!read_flags(argc, argv)) {
        fputs(USAGE, stderr);
        return 2;
    }
    setenv("IRIS_BACKEND", "cpu", 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    totals = share(sizeof *totals);
    has_network = probe_network();
    make_data();
    const unsigned long failures = run_episodes();
    print_counts(failures);
    return failures != 0;
}
