#include "lib/cpu/lanes.h"

#include "lib/cpu/fiber.h"
#include "lib/sanitizer.h"

#include <stdlib.h>
#include <sys/mman.h>

#define MAX_LANES 2048
#define PATIENT_PASSES 32
#define MAX_WARPS (IRIS_MAX_THREADS / 32)

enum lane_state {
    LANE_DONE,
    LANE_READY,
    LANE_AT_WARP_BARRIER,
    LANE_AT_BLOCK_BARRIER
};

typedef struct barrier {
    uint32_t alive, arrived, generation;
    /* The race check orders lanes through these addresses. With only one, a lane that is slow to
     * leave a barrier would seem to follow what faster lanes did before the next. */
    uint64_t tokens[2];
} barrier;

/* Room for one resident block. */
typedef struct slot {
    uint32_t block, end_block; /* the claim that is being worked off */
    barrier whole, warps[MAX_WARPS];
    void *shared;
    uint64_t started, ended; /* race tokens */
} slot;

typedef struct lane {
    iris_fiber fiber;
    iris_lane_ view;
    enum lane_state state;
    uint32_t end_block;
    slot *home;
    const iris_cpu_job *job;
} lane;

struct iris_scheduler {
    iris_cpu_job *job;
    slot slots[IRIS_MAX_RESIDENT];
    lane *lanes[MAX_LANES];
    uint32_t next_slot;
    uint32_t passes;
};

uint32_t iris_scheduler_residency(uint32_t threads)
{
    /* The race check tells only a few hundred threads apart. */
    const uint32_t fitting = (iris_race_check_is_on() ? 128 : MAX_LANES) / threads;
    return fitting < 2 ? 2 : fitting > IRIS_MAX_RESIDENT ? IRIS_MAX_RESIDENT : fitting;
}

IRIS_TAKES_TURNS static barrier *warp_of(const lane *self)
{
    return &self->home->warps[self->view.thread / self->view.warp_size];
}

IRIS_TAKES_TURNS static void suspend(void *owner, iris_group group)
{
    lane *self = owner;
    iris_race_release(&self->home->ended); /* in case the lane is never resumed */
    if (group == IRIS_THREAD) {
        iris_fiber_yield(&self->fiber);
        return;
    }
    barrier *meeting = group == IRIS_WARP ? warp_of(self) : &self->home->whole;
    const uint64_t *token = &meeting->tokens[meeting->generation % 2];
    meeting->arrived++;
    self->state = group == IRIS_WARP ? LANE_AT_WARP_BARRIER : LANE_AT_BLOCK_BARRIER;
    iris_race_release(token);
    iris_fiber_yield(&self->fiber);
    iris_race_acquire(token);
}

IRIS_TAKES_TURNS static void lane_main(void *argument)
{
    lane *self = argument;
    for (;;) {
        iris_race_acquire(&self->home->started);
        self->job->kernel->run_on_cpu_(self->job->args, &self->view, self->end_block);
        iris_race_release(&self->home->ended);
        self->state = LANE_DONE;
        self->home->whole.alive--;
        warp_of(self)->alive--;
        iris_fiber_yield(&self->fiber);
    }
}

static lane **lanes_of(iris_scheduler *scheduler, const slot *home)
{
    return &scheduler->lanes[(size_t)(home - scheduler->slots) * scheduler->job->shape.threads];
}

static iris_status create_lane(lane **out)
{
    lane *created = calloc(1, sizeof *created);
    if (!created)
        return iris_fail_no_memory();
    const iris_status status = iris_fiber_create(&created->fiber, lane_main, created);
    if (status == IRIS_OK)
        *out = created;
    else
        free(created);
    return status;
}

static iris_status provide_shared_memory(slot *home)
{
    /* Mapping it afresh makes the race check forget the slot's last block. */
    if (home->shared && !iris_race_check_is_on())
        return IRIS_OK;
    void *mapped = mmap(home->shared, IRIS_MAX_SHARED_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | (home->shared ? MAP_FIXED : 0), -1, 0);
    if (mapped == MAP_FAILED)
        return iris_fail_no_memory();
    home->shared = mapped;
    return IRIS_OK;
}

/* Starts the slot's next block. Blocks of one lane cannot get out of step, so they run as a
 * batch. */
IRIS_TAKES_TURNS static iris_status start_block(iris_scheduler *scheduler, slot *home)
{
    const iris_cpu_job *job = scheduler->job;
    const uint32_t threads = job->shape.threads;
    const uint32_t end_block = threads == 1 ? home->end_block : home->block + 1;
    if (job->shape.shared_bytes)
        IRIS_TRY(provide_shared_memory(home));

    lane **lanes = lanes_of(scheduler, home);
    for (uint32_t thread = 0; thread < threads; thread++) {
        if (!lanes[thread])
            IRIS_TRY(create_lane(&lanes[thread]));
        lane *self = lanes[thread];
        self->view = (iris_lane_){.thread = thread,
                                  .block_size = threads,
                                  .block = home->block,
                                  .grid_size = job->shape.blocks,
                                  .warp_size = job->warp_size,
                                  .shared = home->shared,
                                  .suspend = suspend,
                                  .owner = self};
        self->state = LANE_READY;
        self->end_block = end_block;
        self->home = home;
        self->job = job;
        warp_of(self)->alive++;
    }
    home->whole.alive = threads;
    home->block = end_block;
    iris_race_release(&home->started);
    return IRIS_OK;
}

/* Slots are used in rotation, because the race check sees no race within one slot. */
static iris_status claim_blocks(iris_scheduler *scheduler)
{
    iris_cpu_job *job = scheduler->job;
    const uint32_t residency = iris_scheduler_residency(job->shape.threads);
    for (uint32_t i = 0; i < residency; i++) {
        const uint32_t index = (scheduler->next_slot + i) % residency;
        slot *home = &scheduler->slots[index];
        if (home->whole.alive)
            continue;
        if (atomic_load_explicit(&job->next_block, memory_order_relaxed) >= job->shape.blocks)
            break;
        const uint64_t first =
            atomic_fetch_add_explicit(&job->next_block, job->chunk, memory_order_relaxed);
        if (first >= job->shape.blocks)
            break;
        home->block = (uint32_t)first;
        home->end_block = first + job->chunk < job->shape.blocks ? (uint32_t)first + job->chunk
                                                                 : job->shape.blocks;
        scheduler->next_slot = iris_race_check_is_on() ? index + 1 : 0;
        return start_block(scheduler, home);
    }
    return IRIS_OK;
}

/* As on a GPU, lanes that have returned do not hold a barrier up. */
static bool open_if_full(barrier *meeting, lane **lanes, uint32_t count, enum lane_state waiting)
{
    if (meeting->arrived == 0 || meeting->arrived < meeting->alive)
        return false;
    for (uint32_t i = 0; i < count; i++)
        if (lanes[i]->state == waiting)
            lanes[i]->state = LANE_READY;
    meeting->arrived = 0;
    meeting->generation++;
    return true;
}

typedef struct pass {
    bool busy;     /* a block is resident */
    bool waited;   /* a lane gave up its turn */
    bool advanced; /* a lane reached a barrier or its end */
} pass;

static iris_status run_turns(iris_scheduler *scheduler, slot *home, pass *outcome)
{
    const iris_cpu_job *job = scheduler->job;
    const uint32_t threads = job->shape.threads;
    lane **lanes = lanes_of(scheduler, home);
    bool runnable = false;
    /* Alternating the direction shows a missing barrier whichever lane it favours. */
    for (uint32_t i = 0; i < threads; i++) {
        lane *next = lanes[scheduler->passes % 2 ? threads - 1 - i : i];
        if (next->state != LANE_READY)
            continue;
        iris_fiber_resume(&next->fiber);
        if (next->state == LANE_READY)
            outcome->waited = runnable = true;
        else
            outcome->advanced = true;
    }

    runnable |= open_if_full(&home->whole, lanes, threads, LANE_AT_BLOCK_BARRIER);
    for (uint32_t first = 0; first < threads; first += job->warp_size) {
        const uint32_t count = threads - first < job->warp_size ? threads - first : job->warp_size;
        runnable |= open_if_full(warp_of(lanes[first]), lanes + first, count, LANE_AT_WARP_BARRIER);
    }
    if (home->whole.alive && !runnable)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "kernel %s is stuck in block %u: some threads of a warp wait at a warp "
                         "barrier and others at a block barrier",
                         job->kernel->name_, home->block - 1);
    if (!home->whole.alive && home->block < home->end_block)
        IRIS_TRY(start_block(scheduler, home));
    outcome->busy |= home->whole.alive != 0;
    return IRIS_OK;
}

static iris_status run_job(iris_scheduler *scheduler)
{
    const iris_cpu_job *job = scheduler->job;
    const uint32_t residency = iris_scheduler_residency(job->shape.threads);
    pass outcome = {0};
    uint32_t idle_passes = 0;
    do {
        if (!outcome.busy || outcome.waited)
            IRIS_TRY(claim_blocks(scheduler));
        outcome = (pass){0};
        scheduler->passes++;
        for (uint32_t i = 0; i < residency; i++)
            if (scheduler->slots[i].whole.alive)
                IRIS_TRY(run_turns(scheduler, &scheduler->slots[i], &outcome));
        idle_passes = outcome.advanced ? 0 : idle_passes + 1;
        if (idle_passes > (job->crowded ? 1 : PATIENT_PASSES))
            iris_yield();
    } while (outcome.busy ||
             atomic_load_explicit(&job->next_block, memory_order_relaxed) < job->shape.blocks);
    return IRIS_OK;
}

iris_status iris_scheduler_run(iris_scheduler **scheduler, iris_cpu_job *job)
{
    if (!*scheduler && !(*scheduler = calloc(1, sizeof **scheduler)))
        return iris_fail_no_memory();
    (*scheduler)->job = job;
    const iris_status status = run_job(*scheduler);
    for (int i = 0; i < IRIS_MAX_RESIDENT; i++)
        iris_race_acquire(&(*scheduler)->slots[i].ended);
    if (status != IRIS_OK) {
        /* Its lanes are in the middle of the kernel. */
        iris_scheduler_destroy(*scheduler);
        *scheduler = NULL;
    }
    return status;
}

void iris_scheduler_destroy(iris_scheduler *scheduler)
{
    if (!scheduler)
        return;
    for (int i = 0; i < MAX_LANES; i++) {
        if (scheduler->lanes[i])
            iris_fiber_destroy(&scheduler->lanes[i]->fiber);
        free(scheduler->lanes[i]);
    }
    for (int i = 0; i < IRIS_MAX_RESIDENT; i++)
        if (scheduler->slots[i].shared)
            munmap(scheduler->slots[i].shared, IRIS_MAX_SHARED_BYTES);
    free(scheduler);
}
