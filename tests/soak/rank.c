/* One process of a rank: its threads, its calls to the library, and what it leaves behind. */
#include "soak.h"

#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

int own_rank = -1;
seat *own_seat;
atomic_bool is_excused;

static _Thread_local activity *own_activity;
static pthread_barrier_t all_started;
static uint64_t own_seed;

void complain(const char *format, ...)
{
    char text[2048];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    if (own_seat)
        fprintf(stderr, "rank %d: %s\n  its last error: %s\n", own_rank, text, iris_last_error());
    else
        fprintf(stderr, "%s\n", text);
    _exit(EXIT_FAILURE);
}

const char *transport_of(int rank)
{
    return scene->placement == NONE_MAPPED || (scene->placement == SOME_MAPPED && rank % 4 == 1)
               ? "ucx"
               : "auto";
}

void begin_call(operation what)
{
    own_activity->since = own_seat->clock;
    own_activity->operation = what;
    if (own_seat->trap == what) {
        own_seat->trap = NO_OPERATION;
        sem_post(&scene->bell);
    }
}

iris_status end_call(operation what, iris_status status)
{
    own_activity->operation = NO_OPERATION;
    count_outcome(what, status, own_activity->since);
    return status;
}

/* A loaded machine can miss a short deadline without any fault. A rank that fails goes on to
 * finalize, which its peers may see as a mismatch. */
static bool is_excusable(operation what, iris_status status)
{
    switch (status) {
    case IRIS_ERR_TIMEOUT:
    case IRIS_ERR_PEER:
        return true;
    case IRIS_ERR_MISMATCH:
        return what < CREATE;
    case IRIS_ERR_NOT_FOUND:
    case IRIS_ERR_CANCELLED:
        return what > CREATE;
    case IRIS_ERR_MEMORY:
        return scene->has_had_shortage || what == ALLOC;
    case IRIS_ERR_SYSTEM:
        return scene->has_had_shortage || what == INIT;
    case IRIS_ERR_UNSUPPORTED:
        return scene->has_had_shortage && (what == INIT || what == CREATE);
    default:
        return false;
    }
}

void count_outcome(operation what, iris_status status, double since)
{
    const bool failed = status != IRIS_OK && status != IRIS_PENDING;
    const uint64_t took = (uint64_t)((own_seat->clock - since) * 1e3);
    outcomes *counts = &scene->tally->operations[what];
    ++*(failed ? &counts->failed : &counts->done);
    for (uint64_t longest = counts->longest;
         took > longest && !atomic_compare_exchange_weak(&counts->longest, &longest, took);)
        continue;
    if (failed && (!is_excusable(what, status) || !*iris_last_error()))
        complain("wrong error: %s gave %s", operation_names[what], iris_status_name(status));
}

static void *play(void *argument)
{
    own_activity = argument;
    own_activity->thread = gettid();
    const enum role role = (enum role)(own_activity - own_seat->activities);
    pthread_barrier_wait(&all_started);
    (role == HEAP ? play_heap : play_agent)(dice_for(own_seed, role, 0));
    return NULL;
}

static void print_stack(int signal_number)
{
    void *frames[32];
    backtrace_symbols_fd(frames, backtrace(frames, COUNT_OF(frames)), STDERR_FILENO);
    raise(signal_number);
}

static void print_stack_on_crashes(void)
{
    const struct sigaction action = {.sa_handler = print_stack, .sa_flags = (int)SA_RESETHAND};
    backtrace((void *[1]){0}, 1); /* it loads a library at first */
    sigaction(SIGABRT, &action, NULL);
#ifndef __SANITIZE_ADDRESS__
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGBUS, &action, NULL);
#endif
}

static void check_holdings(holdings before)
{
    check_ledger();
    if (!holdings_return_to(before))
        complain("left behind: descriptors, threads or shared mappings");
}

void live(int rank, uint64_t seed)
{
    pthread_t threads[ROLES] = {0};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    own_rank = rank;
    own_seat = &scene->seats[rank];
    own_seed = seed;
    setenv("IRIS_TRANSPORT", transport_of(rank), 1);
    print_stack_on_crashes();
    const holdings before = count_holdings();

    pthread_barrier_init(&all_started, NULL, 1U + scene->plays[HEAP] + scene->plays[AGENT]);
    for (int role = 0; role < ROLES; role++)
        if (scene->plays[role])
            CHECK(pthread_create(&threads[role], NULL, play, &own_seat->activities[role]) == 0);
    open_ledger();
    pthread_barrier_wait(&all_started);
    own_seat->has_started = true;
    for (int role = 0; role < ROLES; role++)
        if (scene->plays[role])
            pthread_join(threads[role], NULL);
    if (!is_excused)
        check_holdings(before);
    _exit(EXIT_SUCCESS);
}
