/* The jobs of a rank. When a call fails, the rank ends its context, and once all have done so or
 * have been restarted, the supervisor opens the next job. */
#include "job.h"

#include <stdlib.h>

#define CALM_STEPS 12
#define CALM_TIMEOUT 600

static int all_gather(void *user, void *all, const void *mine, size_t bytes, double timeout)
{
    const uint32_t number = *(const uint32_t *)user, round = own_seat->gathers + 1;
    const double end = now() + timeout;
    CHECK(bytes <= MOST_GATHERED);
    memcpy(own_seat->gathered[round % 2], mine, bytes);
    own_seat->gathers = round;
    for (int rank = 0; rank < scene->size; rank++) {
        const seat *peer = &scene->seats[rank];
        for (double nap = 20e-6; peer->gathers < round; nap += nap < 2e-3 ? nap / 4 : 0) {
            if ((peer->finished_job == number && peer->gathers < round) || now() > end)
                return 1;
            pause_for(nap);
        }
        memcpy((char *)all + (size_t)rank * bytes, peer->gathered[round % 2], bytes);
    }
    return 0;
}

bool complete(job *j)
{
    return !j->stream || CALL(STREAM, iris_stream_sync(j->ctx, j->stream)) == IRIS_OK;
}

bool meet(job *j)
{
    const wait_args args = {j->dev};
    const size_t kind = roll(&j->shared, 3);
    if (kind == 0)
        return CALL(BARRIER, iris_barrier(j->ctx)) == IRIS_OK;
    TRY(BARRIER,
        kind == 1 ? iris_stream_barrier(j->ctx, j->stream)
                  : iris_launch(j->ctx, &wait_kernel, GRID(1, 1), &args, sizeof args, j->stream));
    return complete(j);
}

static bool allocate_block(job *j, size_t bytes, extent *out)
{
    void *at;
    TRY(ALLOC, iris_alloc(j->ctx, bytes, &at));
    *out = (extent){at, bytes};
    check_filled("a new block", out->at, bytes, BLANK);
    return true;
}

static bool step_allocation(job *j)
{
    extent *kept = &j->kept[roll(&j->shared, KEPT_BLOCKS)];
    check_filled("a block that nobody uses", kept->at, kept->bytes, POISON);
    TRY(FREE, iris_free(j->ctx, kept->at));
    *kept = (extent){0};
    if (!allocate_block(j, 1 + roll(&j->shared, 64 * KIB), kept))
        return false;
    memset(kept->at, POISON, kept->bytes);
    return true;
}

static bool step_full_heap(job *j)
{
    void *at;
    const iris_status status =
        CALL(ALLOC, iris_alloc(j->ctx, JOB_HEAP_BYTES - roll(&j->shared, j->arena.bytes), &at));
    if (status == IRIS_OK)
        complain("wrong result: a block was given that cannot fit");
    /* Another rank's own shortage looks the same, and ends the job at its next call. */
    scene->tally->full_heaps += status == IRIS_ERR_MEMORY && own_rank == 0;
    return status == IRIS_ERR_MEMORY;
}

static bool step_new_stream(job *j)
{
    iris_stream *stream = &j->streams[roll(&j->shared, COUNT_OF(j->streams))];
    TRY(STREAM, iris_stream_destroy(j->ctx, *stream));
    return CALL(STREAM, iris_stream_create(j->ctx, stream)) == IRIS_OK;
}

static bool take_step(job *j)
{
    static bool (*const steps[])(job *) = {
        step_writes,     step_writes,     step_writes,     step_writes,
        step_reads,      step_reads,      step_reads,      step_collective,
        step_collective, step_collective, step_collective, step_atomics,
        step_allocation, step_allocation, step_full_heap,  step_new_stream};
    const size_t choice = roll(&j->own, COUNT_OF(j->streams) + 1);
    j->stream = choice < COUNT_OF(j->streams) ? j->streams[choice] : NULL;
    own_seat->steps++;
    return steps[roll(&j->shared, COUNT_OF(steps))](j);
}

static bool work(job *j, bool is_calm)
{
    extent own_words;
    j->dev = iris_get_device(j->ctx);
    if (!allocate_block(j, one_in(&j->shared, 4) ? BUFFER_BYTES : MIB, &j->arena) ||
        !allocate_block(j, sizeof(words), &own_words) || !meet(j))
        return false;
    j->words = (words *)(void *)own_words.at;
    const size_t steps = is_calm ? CALM_STEPS : 1 + roll(&j->shared, 120);
    for (size_t step = 0; step < steps; step++)
        if ((!is_calm && scene->phase != STORM) || !take_step(j))
            return false;
    return true;
}

static bool run_job(job *j, uint32_t number, bool is_calm)
{
    iris_options options = IRIS_OPTIONS_INIT;
    options.heap_size = JOB_HEAP_BYTES;
    options.timeout = is_calm ? CALM_TIMEOUT : scene->timeout;
    options.cpu_threads = 1 + (int)roll(&j->own, 2);
    TRY(INIT, iris_init(own_rank, j->size, all_gather, &number, &options, &j->ctx));
    const bool worked = work(j, is_calm);
    if (is_calm && !worked)
        return false;
    if (worked || one_in(&j->own, 2))
        return CALL(FINALIZE, iris_finalize(j->ctx)) == IRIS_OK;
    iris_interrupt(j->ctx);
    return CALL(FINALIZE, iris_leave(j->ctx)) == IRIS_OK;
}

void play_heap(dice d)
{
    static unsigned char buffer[BUFFER_BYTES];
    size_t watched_bytes = 0;
    for (uint32_t number = own_seat->finished_job + 1;; number++) {
        while (scene->job < number)
            pause_for(1e-3);
        /* Every peer that was stopped has run since. */
        check_filled("the buffer of a read that failed", buffer, watched_bytes, BLANK);
        job j = {.size = scene->size,
                 .shared = dice_for(scene->seed, number, 0),
                 .own = dice_for(d.state, number, 0),
                 .buffer = buffer};
        const bool is_calm = scene->calm_job == number, worked = run_job(&j, number, is_calm);
        if (is_calm && !worked)
            complain("no recovery: a job failed after the last fault");
        if (is_calm)
            return;
        watched_bytes = j.watched_bytes;
        memset(buffer + watched_bytes, BLANK, j.used_bytes - watched_bytes);
        own_seat->finished_job = number;
    }
}
