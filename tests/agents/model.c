/* Seeded mixtures of operations among three agents, against a model of what each must give. */
#include "buffer.h"

#define PARTIES 3
#define BUFFERS 9
#define BYTES ((size_t)30000)
#define MOST_VIEWS 4

typedef struct view {
    size_t offset, bytes;
} view;

typedef struct views {
    view at[MOST_VIEWS];
    size_t count;
} views;

/* Buffer b belongs to party b % PARTIES. */
typedef struct model {
    uint64_t seed;
    party *parties[PARTIES];
    buffer *buffers[BUFFERS];
    views registered[BUFFERS], known[PARTIES][BUFFERS];
    /* Whether the owner has deregistered anything in the buffer since that party's refresh. */
    bool stale[PARTIES][BUFFERS];
    bool added[PARTIES][PARTIES];
    int done, refused;
} model;

static size_t below(model *m, size_t limit)
{
    return next_random(&m->seed) % limit;
}

static bool cover(const views *all, size_t offset, size_t bytes)
{
    for (size_t i = 0; i < all->count; i++)
        if (all->at[i].offset <= offset && offset + bytes <= all->at[i].offset + all->at[i].bytes)
            return true;
    return false;
}

static void change_views(model *m)
{
    const size_t b = below(m, BUFFERS);
    views *all = &m->registered[b];
    if (below(m, MOST_VIEWS) >= all->count) {
        /* Few distinct ranges, so that some repeat. */
        const size_t offset = below(m, 3) * 3001;
        const view added = all->at[all->count++] =
            (view){offset, BYTES - offset - below(m, 3) * 999};
        OK(register_part(m->buffers[b], added.offset, added.bytes, NULL));
        return;
    }
    view *gone = &all->at[below(m, all->count)];
    OK(deregister_part(m->buffers[b], gone->offset, gone->bytes, NULL));
    *gone = all->at[--all->count];
    for (size_t p = 0; p < PARTIES; p++)
        m->stale[p][b] = true;
}

static void change_peers(model *m)
{
    const size_t learner = below(m, PARTIES), subject = (learner + 1 + below(m, 2)) % PARTIES;
    const bool removes = m->added[learner][subject] && below(m, 5) == 0;
    if (removes)
        forget(m->parties[learner], m->parties[subject]);
    else
        introduce(m->parties[learner], m->parties[subject]);
    m->added[learner][subject] = !removes;
    for (size_t b = subject; b < BUFFERS; b += PARTIES) {
        m->known[learner][b] = removes ? (views){.count = 0} : m->registered[b];
        m->stale[learner][b] = false;
    }
}

static void move_something(model *m)
{
    const size_t local = below(m, BUFFERS), remote = (local + 1 + below(m, BUFFERS - 1)) % BUFFERS,
                 mover = local % PARTIES, bytes = 1 + below(m, below(m, 2) ? 100 : BYTES / 2);
    const iris_direction direction = below(m, 2) ? IRIS_READ : IRIS_WRITE;
    const size_t local_offset = below(m, BYTES - bytes), remote_offset = below(m, BYTES - bytes);
    const bool own = remote % PARTIES == mover;
    const bool allowed = cover(&m->registered[local], local_offset, bytes) &&
                         cover(&m->registered[remote], remote_offset, bytes) &&
                         (own || cover(&m->known[mover][remote], remote_offset, bytes));
    const iris_status status = try_move((span){direction, m->buffers[local], local_offset,
                                               m->buffers[remote], remote_offset, bytes});
    if (status == IRIS_OK)
        CHECK(allowed);
    else /* stale metadata may give an error even where the memory is registered again */
        CHECK(status == IRIS_ERR_NOT_FOUND && (!allowed || (!own && m->stale[mover][remote])));
    m->done += status == IRIS_OK;
    m->refused += status != IRIS_OK;
    verify(m->buffers[direction == IRIS_READ ? local : remote]);
}

void random_operations_agree_with_a_model(void)
{
    static const origin sources[] = {FROM_MALLOC, AGENT_HOST, AGENT_DEVICE};
    model m = {.seed = 2024};
    m.parties[0] = start(HERE, "first");
    m.parties[1] = start(HERE, "second");
    m.parties[2] = start(APART, "third");
    for (size_t b = 0; b < BUFFERS; b++) {
        m.buffers[b] = new_buffer(m.parties[b % PARTIES], sources[b / PARTIES], BYTES, NULL);
        m.registered[b] = (views){{{0, BYTES}}, 1};
    }
    const int steps = small_run || has_gpu() ? 400 : 3000;
    for (int step = 0; step < steps; step++) {
        const size_t choice = below(&m, 10);
        if (choice < 2)
            change_views(&m);
        else if (choice < 4)
            change_peers(&m);
        else if (choice < 5)
            refill(m.buffers[below(&m, BUFFERS)]);
        else
            move_something(&m);
    }
    for (size_t b = 0; b < BUFFERS; b++)
        verify(m.buffers[b]);
    CHECK(m.done > steps / 10 && m.refused > steps / 20);
}
