/* The local launcher. Its ranks communicate through slots in memory that they inherit. */
#include "host/context.h"
#include "lib/options.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define GRACE_AFTER_FAILURE 5.0

typedef struct seat {
    iris_comm_slot slot;
    struct job *job;
    pid_t process;
    pthread_t thread;
    bool finished;
    int blame; /* the lowest among the failed ranks is the culprit */
    iris_first_error failure;
} seat;

typedef struct job {
    int size;
    const iris_options *options;
    int (*rank_main)(iris_context *ctx, void *user);
    void *user;
    atomic_int failures;
    iris_comm_slot *slots[IRIS_MAX_MAPPED];
    seat seats[];
} job;

static int all_gather(void *comm, void *all, const void *mine, size_t bytes, double timeout)
{
    ((iris_comm *)comm)->wait_policy.timeout = timeout;
    return (int)iris_comm_all_gather(comm, IRIS_OK, all, mine, bytes);
}

static void record_failure(seat *self, iris_status status)
{
    if (status == IRIS_OK)
        return;
    self->blame = atomic_fetch_add(&self->job->failures, 1);
    iris_error_keep(&self->failure, status);
}

static void *run_rank(void *argument)
{
    seat *self = argument;
    job *run = self->job;
    const int rank = (int)(self - run->seats);
    iris_comm comm = {rank, run->size, run->slots, .wait_policy.crowded = true,
                      .room = IRIS_BULK_BYTES};
    iris_context *ctx = NULL;
    record_failure(self, iris_init(rank, run->size, all_gather, &comm, run->options, &ctx));
    iris_comm_slot_mark(&self->slot, IRIS_LEFT);
    if (ctx) {
        ctx->owned_by_launcher = true;
        const int code = run->rank_main(ctx, run->user);
        ctx->owned_by_launcher = false;
        if (code == 0) {
            record_failure(self, iris_finalize(ctx));
        } else {
            record_failure(self, iris_fail(IRIS_ERR_PEER, "rank %d returned %d", rank, code));
            iris_context_abandon(ctx);
        }
    }
    self->finished = true;
    return NULL;
}

static void fail_to_start(seat *self, iris_status status)
{
    record_failure(self, status);
    self->finished = true;
    iris_comm_slot_mark(&self->slot, IRIS_LEFT);
}

static void run_threads(job *run)
{
    int started = 0, code = 0;
    while (started < run->size && (code = pthread_create(&run->seats[started].thread, NULL,
                                                         run_rank, &run->seats[started])) == 0)
        started++;
    if (code != 0)
        fail_to_start(&run->seats[started], iris_fail_errno(code, "starting a rank's thread"));
    while (started-- > 0)
        pthread_join(run->seats[started].thread, NULL);
}

static int fork_ranks(job *run)
{
    const pid_t launcher = getpid();
    fflush(NULL);
    for (int rank = 0; rank < run->size; rank++) {
        const pid_t child = fork();
        if (child < 0) {
            fail_to_start(&run->seats[rank], iris_fail_errno(errno, "fork"));
            return rank;
        }
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            if (getppid() == launcher)
                run_rank(&run->seats[rank]);
            /* The exit handlers are the launcher's, not this rank's. */
            fflush(NULL);
            _exit(0);
        }
        run->seats[rank].process = child;
    }
    return run->size;
}

/* Whether the rank's process has ended. */
static bool reap(seat *self, bool killed)
{
    int how = 0;
    const pid_t ended = waitpid(self->process, &how, WNOHANG);
    if (ended == 0 || (ended < 0 && errno != ECHILD))
        return false;
    self->process = 0;
    iris_comm_slot_mark(&self->slot, IRIS_DIED);
    if (killed || (self->finished && how == 0))
        return true;
    const int rank = (int)(self - self->job->seats);
    self->failure.status = IRIS_OK;
    if (WIFSIGNALED(how))
        record_failure(self, iris_fail(IRIS_ERR_PEER, "rank %d was killed by signal %d (%s)", rank,
                                       WTERMSIG(how), strsignal(WTERMSIG(how))));
    else
        record_failure(self, iris_fail(IRIS_ERR_PEER,
                                       "rank %d exited with status %d instead of returning", rank,
                                       WEXITSTATUS(how)));
    /* Its peers may have noticed first, but a death is the cause and not the effect. */
    self->blame -= 4 * IRIS_MAX_MAPPED;
    return true;
}

static void run_processes(job *run)
{
    int running = fork_ranks(run);
    double kill_time = 0;
    bool killed = false;
    for (double pause = 1e-4; running; pause = pause < 0.01 ? 1.2 * pause : pause) {
        iris_sleep(pause);
        for (int rank = 0; rank < run->size; rank++)
            running -= run->seats[rank].process && reap(&run->seats[rank], killed);
        if (kill_time == 0 && atomic_load(&run->failures))
            kill_time = iris_now() + GRACE_AFTER_FAILURE;
        if (kill_time == 0 || killed || iris_now() < kill_time)
            continue;
        killed = true;
        for (int rank = 0; rank < run->size; rank++)
            if (run->seats[rank].process)
                kill(run->seats[rank].process, SIGKILL);
    }
}

static iris_status outcome(const job *run)
{
    const seat *culprit = NULL;
    for (const seat *each = run->seats; each < run->seats + run->size; each++)
        if (each->failure.status != IRIS_OK && (!culprit || each->blame < culprit->blame))
            culprit = each;
    return culprit ? iris_error_restore(&culprit->failure) : IRIS_OK;
}

static iris_status run_job(int num_ranks, iris_run_mode mode, const iris_options *options,
                           int (*rank_main)(iris_context *ctx, void *user), void *user)
{
    iris_settings settings;
    IRIS_NEED(rank_main);
    if (num_ranks < 1 || num_ranks > IRIS_MAX_MAPPED)
        return iris_fail(IRIS_ERR_ARGUMENT, "%d ranks were asked for, but a host runs 1 to %d",
                         num_ranks, IRIS_MAX_MAPPED);
    if (mode != IRIS_RUN_PROCESSES && mode != IRIS_RUN_THREADS)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "mode is %#x; expected IRIS_RUN_PROCESSES or IRIS_RUN_THREADS", mode);
    IRIS_TRY(iris_options_resolve(options, &settings));

    const size_t bytes = sizeof(job) + (size_t)num_ranks * sizeof(seat);
    job *run = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (run == MAP_FAILED)
        return iris_fail_no_memory();
    run->size = num_ranks;
    run->options = options;
    run->rank_main = rank_main;
    run->user = user;
    for (int rank = 0; rank < num_ranks; rank++) {
        run->seats[rank].job = run;
        run->slots[rank] = &run->seats[rank].slot;
    }
    if (mode == IRIS_RUN_THREADS)
        run_threads(run);
    else
        run_processes(run);
    const iris_status status = outcome(run);
    munmap(run, bytes);
    return status;
}

iris_status iris_run(int num_ranks, iris_run_mode mode, const iris_options *options,
                     int (*rank_main)(iris_context *ctx, void *user), void *user)
{
    return iris_report(NULL, __func__, run_job(num_ranks, mode, options, rank_main, user));
}
