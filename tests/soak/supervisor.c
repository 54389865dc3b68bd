/* Starts an episode's processes, harms them, and times their calls. */
#include "soak.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define TICK 2e-3
/* More between two ticks shows an overloaded machine, on which the ranks could not run either. */
#define LONGEST_TICK (3 * TICK)
#define THREADS_PER_CORE 8 /* beyond that, the clocks of the deadlines run slower */
#define SHORTAGE_SECONDS 0.15

typedef struct child {
    pid_t pid; /* 0 once it has ended */
    unsigned lives;
    harm stop, shortage; /* FAULT_COUNT: none */
    double resumes_at, relieved_at;
    bool was_limited;
} child;

static child children[MOST_RANKS];
static dice chance;
static double episode_clock, deadline_clock, last_tick;

static double up_to(double seconds)
{
    return seconds * (double)roll(&chance, 1000) / 1000;
}

static void start(int rank)
{
    seat *s = &scene->seats[rank];
    child *c = &children[rank];
    s->has_started = s->has_agent = s->has_settled = false;
    s->failing_percent = 0;
    s->finished_job = scene->job;
    for (int role = 0; role < ROLES; role++)
        s->activities[role].operation = NO_OPERATION;
    *c = (child){fork(), c->lives + 1, FAULT_COUNT, FAULT_COUNT};
    CHECK(c->pid >= 0);
    if (c->pid == 0)
        live(rank, dice_for(scene->seed, (uint64_t)rank, c->lives).state);
    note_process(c->pid);
}

/* UCX does not always survive a limit that it runs into itself: see docs/network.md. */
static bool has_ucx_hit_a_limit(int rank)
{
    return children[rank].was_limited && ucx_has_complained(children[rank].pid);
}

static void judge_end(int rank, int how, bool was_killed)
{
    const bool has_crashed = WIFSIGNALED(how) && !(was_killed && WTERMSIG(how) == SIGKILL);
    /* The C library exits so if a thread's first call into UCX finds no room for its variables. */
    const bool lacked_room = WIFEXITED(how) && WEXITSTATUS(how) == 127 &&
                             children[rank].was_limited && scene->placement != ALL_MAPPED &&
                             scene->phase == STORM;
    if (has_crashed && (scene->phase != STORM || !has_ucx_hit_a_limit(rank)))
        complain("crash: rank %d got the signal \"%s\"", rank, strsignal(WTERMSIG(how)));
    if (WIFEXITED(how) && WEXITSTATUS(how) != 0 && !lacked_room)
        complain("rank %d exited with status %d", rank, WEXITSTATUS(how));
    scene->tally->aborted_by_ucx += has_crashed || lacked_room;
    children[rank].pid = 0;
    if (scene->phase == STORM)
        start(rank);
}

static void kill_and_restart(int rank)
{
    int how;
    CHECK(kill(children[rank].pid, SIGKILL) == 0);
    CHECK(waitpid(children[rank].pid, &how, 0) == children[rank].pid);
    judge_end(rank, how, true);
}

static void check_deadlines(int rank)
{
    const seat *s = &scene->seats[rank];
    for (const activity *a = s->activities; a < s->activities + ROLES; a++) {
        const operation what = a->operation;
        if (what == NO_OPERATION || s->clock < a->since + scene->timeout + scene->slack)
            continue;
        tgkill(children[rank].pid, a->thread, SIGABRT); /* for its stack */
        pause_for(0.5);
        complain("past its deadline: rank %d hangs in %s", rank, operation_names[what]);
    }
}

static unsigned resource_of(harm kind)
{
    return kind == NO_DESCRIPTORS ? RLIMIT_NOFILE : RLIMIT_AS;
}

/* RLIM_INFINITY puts back the supervisor's own limit. The process may just have ended. */
static void set_limit(pid_t pid, harm kind, rlim_t value)
{
    struct rlimit limit;
    CHECK(getrlimit(resource_of(kind), &limit) == 0);
    limit.rlim_cur = value < limit.rlim_cur ? value : limit.rlim_cur;
    prlimit(pid, resource_of(kind), &limit, NULL);
}

static void relieve(int rank)
{
    child *c = &children[rank];
    if (c->shortage == NO_DESCRIPTORS || c->shortage == NO_ADDRESSES)
        set_limit(c->pid, c->shortage, RLIM_INFINITY);
    scene->seats[rank].failing_percent = 0;
    c->shortage = FAULT_COUNT;
}

static bool have_all_finished_the_job(bool or_are_stopped)
{
    for (int rank = 0; rank < scene->size; rank++)
        if (scene->seats[rank].finished_job != scene->job &&
            !(or_are_stopped && children[rank].stop != FAULT_COUNT))
            return false;
    return true;
}

/* A long stop lasts until no peer waits for the victim any more, so a call that would wait for ever
 * does. */
static bool have_peers_given_up(int victim)
{
    const bool must_wait = scene->placement == NONE_MAPPED || stopped_copies_are_shut_out();
    for (int rank = 0; rank < scene->size && scene->plays[AGENT] && must_wait; rank++)
        if (children[rank].stop == FAULT_COUNT && scene->seats[rank].has_agent &&
            scene->seats[rank].oldest_post[victim] < scene->long_stops)
            return false;
    return !scene->plays[HEAP] || have_all_finished_the_job(true);
}

static void end_faults(int rank)
{
    child *c = &children[rank];
    if (c->shortage != FAULT_COUNT && episode_clock >= c->relieved_at)
        relieve(rank);
    if (c->stop == FAULT_COUNT || episode_clock < c->resumes_at ||
        (c->stop == LONG_STOP && !have_peers_given_up(rank)))
        return;
    if (c->stop == STOP_AND_KILL)
        kill_and_restart(rank);
    else
        CHECK(kill(c->pid, SIGCONT) == 0);
    c->stop = FAULT_COUNT;
}

static void open_next_job(void)
{
    for (int rank = 0; rank < scene->size; rank++)
        scene->seats[rank].gathers = 0;
    if (scene->phase != STORM)
        scene->calm_job = scene->job + 1;
    scene->job++;
}

static bool any_has(bool (*condition)(int rank))
{
    for (int rank = 0; rank < scene->size; rank++)
        if (condition(rank))
            return true;
    return false;
}

static bool is_stopped_for_long(int rank)
{
    return children[rank].stop == LONG_STOP;
}

static bool is_harmed(int rank)
{
    return children[rank].stop != FAULT_COUNT || children[rank].shortage != FAULT_COUNT;
}

static bool is_unsettled(int rank)
{
    return scene->plays[AGENT] && !scene->seats[rank].has_settled;
}

static bool is_running(int rank)
{
    return children[rank].pid != 0;
}

/* The part of a core that a thread which is ready to run gets on this machine just now. The
 * supervisor mostly sleeps, so it is woken in time even when its ranks starve. */
static double share_of_a_core(void)
{
    static double share, read_at = -1;
    if (episode_clock - read_at < 0.1)
        return share;
    char text[128] = "", *field = text;
    FILE *file = fopen("/proc/loadavg", "r");
    CHECK(file && fgets(text, sizeof text, file));
    fclose(file);
    for (int column = 0; column < 3; column++)
        strtod(field, &field);
    const double ready = strtod(field, NULL);
    const double room = THREADS_PER_CORE * (double)sysconf(_SC_NPROCESSORS_ONLN);
    read_at = episode_clock;
    return share = ready > room ? room / ready : 1;
}

/* Returns whether a rank has rung the bell. */
static bool tick(void)
{
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_nsec += (long)(TICK * 1e9);
    end = (struct timespec){end.tv_sec + end.tv_nsec / 1000000000, end.tv_nsec % 1000000000};
    if (sem_clockwait(&scene->bell, CLOCK_MONOTONIC, &end) == 0)
        return true;
    const double time = now(), passed = time - last_tick < LONGEST_TICK ? time - last_tick : TICK;
    last_tick = time;
    episode_clock += passed;
    const double usable = passed * share_of_a_core();
    deadline_clock += usable;
    for (int rank = 0, how; rank < scene->size; rank++) {
        if (is_running(rank) && waitpid(children[rank].pid, &how, WNOHANG) > 0)
            judge_end(rank, how, false);
        if (!is_running(rank))
            continue;
        if (children[rank].stop == FAULT_COUNT)
            scene->seats[rank].clock = scene->seats[rank].clock + usable;
        check_deadlines(rank);
        end_faults(rank);
    }
    scene->is_idling = any_has(is_stopped_for_long);
    if (scene->plays[HEAP] && !scene->calm_job && have_all_finished_the_job(false))
        open_next_job();
    return false;
}

static rlim_t descriptors_of(pid_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    return (rlim_t)count_entries(path);
}

static rlim_t addresses_of(pid_t pid)
{
    char path[64], text[64] = "";
    snprintf(path, sizeof path, "/proc/%d/statm", pid);
    FILE *file = fopen(path, "r");
    CHECK(file && fgets(text, sizeof text, file));
    fclose(file);
    return strtoul(text, NULL, 10) * (rlim_t)getpagesize();
}

static void cause_shortage(int rank, harm kind)
{
    child *c = &children[rank];
    relieve(rank);
    scene->has_had_shortage = true;
    c->shortage = kind;
    c->was_limited |= kind != NO_ALLOCATIONS;
    c->relieved_at = episode_clock + up_to(SHORTAGE_SECONDS);
    if (kind == NO_ALLOCATIONS)
        scene->seats[rank].failing_percent = one_in(&chance, 3) ? 100 : 1 + (int)roll(&chance, 20);
    else if (kind == NO_DESCRIPTORS)
        set_limit(c->pid, kind, roll(&chance, descriptors_of(c->pid) + 10));
    else
        set_limit(c->pid, kind,
                  addresses_of(c->pid) + (one_in(&chance, 2) ? 0 : roll(&chance, 64 * MIB)));
}

static void strike(int rank, harm kind)
{
    child *c = &children[rank];
    operation during[ROLES];
    for (int role = 0; role < ROLES; role++)
        during[role] = scene->seats[rank].activities[role].operation;
    if (kind == KILL) {
        kill_and_restart(rank);
    } else if (kind >= NO_DESCRIPTORS) {
        cause_shortage(rank, kind);
    } else {
        CHECK(kill(c->pid, SIGSTOP) == 0);
        c->stop = kind;
        c->resumes_at = episode_clock + (kind == LONG_STOP ? scene->timeout + up_to(scene->timeout)
                                                           : up_to(scene->timeout / 3));
        scene->long_stops += kind == LONG_STOP;
    }
    scene->tally->faults[kind]++;
    for (int role = 0; role < ROLES; role++)
        scene->tally->operations[during[role]].struck++;
    fprintf(stderr, "%.3f s, job %u: rank %d (process %d): %s, during %s and %s\n", episode_clock,
            scene->job, rank, c->pid, fault_names[kind], operation_names[during[HEAP]],
            operation_names[during[AGENT]]);
}

static harm roll_fault(void)
{
#define AS_WEIGHT(constant, name, weight) weight,
    static const size_t weights[] = {FAULTS(AS_WEIGHT)};
    for (;;) {
        const harm kind = (harm)roll(&chance, FAULT_COUNT);
#ifdef __SANITIZE_ADDRESS__
        if (kind == NO_ADDRESSES) /* the sanitizer would be the first to give up */
            continue;
#endif
        if (roll(&chance, weights[KILL]) < weights[kind])
            return kind;
    }
}

static uint64_t steps_so_far(void)
{
    uint64_t steps = 0;
    for (int rank = 0; rank < scene->size; rank++)
        steps += scene->seats[rank].steps;
    return steps;
}

/* Half of the faults wait for one of the rare calls in which most can go wrong. */
static void inject_fault(harm kind)
{
    static const operation targets[ROLES][5] = {
        {INIT, INIT, FINALIZE, ALLOC, COLLECTIVE},
        {CREATE, DESTROY, ADD_PEER, DEREGISTER, REMOVE_PEER}};
    const int rank = (int)roll(&chance, (size_t)scene->size);
    const enum role role = scene->plays[AGENT] && (!scene->plays[HEAP] || one_in(&chance, 2));
    const operation target = targets[role][roll(&chance, COUNT_OF(*targets))];
    const bool is_aimed = one_in(&chance, 2), overlaps = one_in(&chance, 6);
    const double delay = up_to(target == INIT ? 0.02 : one_in(&chance, 2) ? 2e-3 : 1e-4);
    const uint64_t enough = steps_so_far() + (overlaps ? 0 : roll(&chance, 400));
    seat *victim = &scene->seats[rank];

    while (!victim->has_started || children[rank].stop != FAULT_COUNT ||
           (any_has(is_stopped_for_long) && (!overlaps || kind == LONG_STOP)))
        tick();
    for (const double end = episode_clock + 1; steps_so_far() < enough && episode_clock < end;)
        tick();
    victim->trap = is_aimed ? target : NO_OPERATION;
    for (const double end = episode_clock + 0.1; is_aimed && episode_clock < end && !tick();)
        continue;
    victim->trap = NO_OPERATION;
    pause_for(delay);
    while (!victim->has_started)
        tick();
    strike(rank, kind);
}

static void tick_while(bool (*condition)(int rank), const char *complaint)
{
    const double end = deadline_clock + 3 * (scene->timeout + scene->slack);
    for (; any_has(condition); tick())
        for (int rank = 0; rank < scene->size && deadline_clock > end; rank++)
            if (condition(rank))
                complain("%s: rank %d", complaint, rank);
}

void supervise(int faults, harm only)
{
    chance = dice_for(scene->seed, MOST_RANKS, 0);
    last_tick = now();
    for (int rank = 0; rank < scene->size; rank++)
        start(rank);
    for (int i = 0; i < faults; i++)
        inject_fault(only != FAULT_COUNT ? only : roll_fault());
    tick_while(is_harmed, "past its deadline: peers still wait for a stopped one");
    for (const double end = episode_clock + SHORTAGE_SECONDS; episode_clock < end;)
        tick();
    for (int rank = 0; rank < scene->size; rank++) {
        if (has_ucx_hit_a_limit(rank)) {
            scene->tally->crippled_by_ucx++;
            kill_and_restart(rank);
        }
    }
    scene->phase = CALM;
    tick_while(is_unsettled, "no recovery: an agent cannot reach all its peers");
    scene->phase = CURTAIN;
    tick_while(is_running, "past its deadline: a process does not end");
}
