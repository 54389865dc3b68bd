#include <iris/kernel.h>

typedef struct {
    iris_device dev;
    int64_t *words; /* one to send, one to receive, and a signal */
} ring_args;

IRIS_KERNEL(pass_around, ring_args, args)
{
    const int next = (args->dev.rank + 1) % args->dev.num_ranks;
    uint64_t *signal = (uint64_t *)&args->words[2];
    iris_put_signal(args->dev, &args->words[1], &args->words[0], 8, signal, 1, IRIS_SIGNAL_SET,
                    next, IRIS_BLOCK);
    if (iris_thread_index() == 0)
        iris_wait_until(args->dev, signal, IRIS_CMP_EQ, 1);
    iris_sync_ranks(args->dev, IRIS_BLOCK);
}

#if IRIS_TARGET_CPU
#include "scenario.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static iris_context *team_of(iris_context *ctx, const int *ranks, int count)
{
    iris_context *team;
    OK(iris_team_create(ctx, ranks, count, &team));
    return team;
}

static void set_word(const world *w, int64_t *word, int64_t value)
{
    OK(iris_write(w->ctx, word, &value, sizeof value, w->rank, NULL));
}

/* Each rank gives the bit of its number among all. */
static uint64_t sum_of_bits(const world *w, iris_context *team, int64_t *word)
{
    set_word(w, word, 1 << w->rank);
    OK(iris_all_reduce(team, word, word, 1, IRIS_INT64, IRIS_SUM, NULL));
    return word_at(w, word, w->rank);
}

static void check_all_gather(const world *w, iris_context *team, const int *ranks, char *block,
                             size_t bytes, int round)
{
    write_data(w, block, bytes, w->rank, round);
    OK(iris_all_gather(team, block + bytes, block, bytes, NULL));
    for (int i = 0; i < iris_num_ranks(team); i++)
        CHECK(holds_data(w, block + (size_t)(i + 1) * bytes, bytes, ranks[i], round));
}

/* The team is every rank but 1, from the last down. */
void a_team_renumbers_every_call(world *w)
{
    OK(iris_kernel_load(w->ctx, &pass_around));
    int64_t *words = allocate(w, 32);
    char *block = allocate(w, MIB);
    int ranks[8], found[8], count = 0;
    for (int rank = w->size - 1; rank >= 0; rank--)
        if (rank != 1)
            ranks[count++] = rank;
    if (w->rank == 1)
        return;
    const world team = world_of(team_of(w->ctx, ranks, count), w->threads);
    CHECK(team.size == count && ranks[team.rank] == w->rank && team.dev.rank == team.rank);
    iris_rank_info info = IRIS_RANK_INFO_INIT, in_parent = IRIS_RANK_INFO_INIT;
    OK(iris_get_rank_info(team.ctx, team.next, &info));
    OK(iris_get_rank_info(w->ctx, ranks[team.next], &in_parent));
    CHECK(info.mapped == in_parent.mapped && info.host == in_parent.host);

    OK(iris_host_all_gather(team.ctx, found, &w->rank, sizeof w->rank));
    CHECK(memcmp(found, ranks, (size_t)count * sizeof *ranks) == 0);
    write_data(&team, block, KIB, team.next, 0);
    OK(iris_barrier(team.ctx));
    CHECK(holds_data(w, block, KIB, team.previous, 0));
    set_word(w, words, w->rank + 100);
    const ring_args args = {team.dev, words};
    LAUNCH(&team, pass_around, GRID(1, 32), args, NULL);
    CHECK(word_at(w, &words[1], w->rank) == (uint64_t)ranks[team.previous] + 100);
    CHECK(sum_of_bits(w, team.ctx, words) == (1U << w->size) - 3);
    check_all_gather(w, team.ctx, ranks, block, 40001, 1);
    FAILS(iris_write(team.ctx, block, found, 4, count, NULL), IRIS_ERR_ARGUMENT, "of a team of");
    FAILS(iris_alloc(team.ctx, 8, (void **)&block), IRIS_ERR_ARGUMENT, "no heap of its own");

    iris_context *inner = team.rank < 2 ? team_of(team.ctx, (int[]){1, 0}, 2) : NULL;
    OK(iris_finalize(team.ctx));
    if (inner)
        check_all_gather(w, inner, (int[]){ranks[1], ranks[0]}, block, 9, 2);
    OK(iris_finalize(inner));
}

/* Each rank starts with its next neighbour, so none can finish that call before it makes the other.
 */
void overlapping_teams_run_at_the_same_time(world *w)
{
    const size_t count = 5000;
    int32_t *sums = allocate(w, 2 * count * sizeof *sums);
    iris_context *teams[2];
    iris_stream streams[2];
    for (int first = 0; first < w->size; first++)
        if (first == w->rank || first == w->previous)
            teams[first != w->rank] = team_of(w->ctx, (int[]){first, (first + 1) % w->size}, 2);
    OK(iris_memset(w->ctx, sums, w->rank + 1, 2 * count * sizeof *sums, w->rank, NULL));
    for (int i = 0; i < 2; i++)
        OK(iris_stream_create(w->ctx, &streams[i]));
    for (size_t i = 0; i < 2; i++)
        OK(iris_all_reduce(teams[i], sums + i * count, sums + i * count, count, IRIS_INT32,
                           IRIS_SUM, streams[i]));
    for (size_t i = 0; i < 2; i++) {
        OK(iris_stream_sync(teams[i], streams[i]));
        CHECK(word_at(w, sums + (i + 1) * count - 2, w->rank) ==
              (uint64_t)(w->rank + (i ? w->previous : w->next) + 2) * 0x0101010101010101U);
    }
    for (int first = 0; first < w->size; first++)
        if (first == w->rank || first == w->previous)
            OK(iris_finalize(teams[first != w->rank]));
}

void hundreds_of_teams_come_and_go(world *w)
{
    int64_t *word = allocate(w, 8);
    const int rounds = own_info(w).gpu < 0 ? 900 : 30;
    holdings before = {0};
    for (int round = 0; round < rounds; round++) {
        const int ranks[] = {round % 3, (round + 1) % 3};
        iris_stream stream;
        if (round == 3)
            before = count_holdings();
        if (w->rank != ranks[0] && w->rank != ranks[1])
            continue;
        iris_context *team = team_of(w->ctx, ranks, 2);
        OK(iris_stream_create(team, &stream));
        CHECK(sum_of_bits(w, team, word) == (1U << ranks[0] | 1U << ranks[1]));
        OK(iris_finalize(team));
    }
    CHECK(!maps_all(w) || holdings_return_to(before));
}

/* The last ones have small buffers. */
void a_rank_is_in_up_to_512_teams(world *w)
{
    iris_options options = small_heap();
    iris_context *ctx, *teams[512], *refused;
    const int ranks[] = {1, 0};
    options.log = "off";
    OK(start_another(w, &options, &ctx));
    const world root = world_of(ctx, false);
    char *block = allocate(&root, MIB);
    for (int i = 0; i < 512; i++)
        teams[i] = team_of(ctx, ranks, 2);
    FAILS(iris_team_create(ctx, ranks, 2, &refused), IRIS_ERR_MEMORY, "none of the 512");
    OK(iris_finalize(teams[300]));
    teams[300] = team_of(ctx, ranks, 2);
    static const size_t pieces[] = {8, 700, 5000, 100001};
    for (int i = 0; i < 4; i++) {
        check_all_gather(&root, teams[300], ranks, block, pieces[i], i);
        write_data(&root, block, 2 * pieces[i], w->rank, i);
        OK(iris_all_to_all(teams[511], block, block, pieces[i], NULL));
        CHECK(w->rank == 0 || holds_data(&root, block, pieces[i], 1, i));
    }
    OK(iris_finalize(ctx));
    FAILS(iris_barrier(teams[0]), IRIS_ERR_ARGUMENT, "only iris_finalize remains");
    for (int i = 0; i < 512; i++)
        OK(iris_finalize(teams[i]));
}

void bad_teams_are_refused(world *w)
{
    iris_context *ctx, *team;
    FAILS(iris_team_create(w->ctx, NULL, 1, &team), IRIS_ERR_ARGUMENT, "ranks is NULL");
    FAILS(iris_team_create(w->ctx, &w->rank, 0, &team), IRIS_ERR_ARGUMENT, "count is 0");
    FAILS(iris_team_create(w->ctx, &w->next, 1, &team), IRIS_ERR_ARGUMENT, "not in the list");
    FAILS(iris_team_create(w->ctx, (int[]){w->rank, 3}, 2, &team), IRIS_ERR_ARGUMENT,
          "member is 3");
    FAILS(iris_team_create(w->ctx, (int[]){w->rank, w->rank}, 2, &team), IRIS_ERR_ARGUMENT,
          "twice");
    const int all[] = {0, 1, 2}, reversed[] = {2, 1, 0};
    FAILS(iris_team_create(w->ctx, w->rank == 2 ? reversed : all, 3, &team), IRIS_ERR_MISMATCH,
          "ranks 0 and 2 list different members");
    FAILS(iris_team_create(w->ctx, all, 3, w->rank == 1 ? NULL : &team), IRIS_ERR_ARGUMENT,
          w->rank == 1 ? "out is NULL" : "failed on rank 1");
    ctx = team_of(w->ctx, all, 3);
    OK(iris_set_timeout(ctx, 0.5));
    if (w->rank != 2)
        FAILS(iris_team_create(ctx, all, 3, &team), IRIS_ERR_TIMEOUT,
              "waiting for rank 2 (the timeout option is 0.5");
    OK(iris_set_timeout(ctx, 60));
    OK(iris_barrier(w->ctx));
    OK(iris_finalize(team_of(ctx, reversed, 3)));
    OK(iris_finalize(ctx));
}

void a_failure_stays_within_its_team(world *w)
{
    int64_t *words = allocate(w, 16);
    int ranks[8];
    for (int rank = 0; rank < w->size; rank++)
        ranks[rank] = rank;
    iris_context *failing = team_of(w->ctx, ranks, w->size),
                 *sound = team_of(w->ctx, ranks, w->size);
    iris_stream stream;
    OK(iris_stream_create(w->ctx, &stream));
    OK(iris_broadcast(failing, words + 1, words + 1, w->rank ? 4 : 8, 0, stream));
    FAILS(iris_stream_sync(sound, stream), IRIS_ERR_MISMATCH, "another team in this stream");
    OK(iris_stream_sync(sound, stream));
    FAILS(iris_stream_sync(failing, stream), IRIS_ERR_MISMATCH, "iris_broadcast");
    OK(iris_barrier(w->ctx));
    if (w->rank == 1)
        iris_abort(failing);
    else
        FAILS(iris_stream_barrier(failing, NULL), IRIS_ERR_PEER, "rank 1 has left");
    CHECK(iris_finalize(failing) != IRIS_OK);
    pause_for(w->rank == 0 ? 0.15 : 0);
    CHECK(sum_of_bits(w, sound, words) == (1U << w->size) - 1);
    CHECK(sum_of_bits(w, w->ctx, words) == (1U << w->size) - 1);
    OK(iris_finalize(sound));
}

/* The sender leaves the team with its message open, and then reuses the buffer. */
void a_teams_messages_are_its_own_and_end_with_it(world *w)
{
    char *block = allocate(w, 64 * KIB);
    iris_context *team = team_of(w->ctx, (int[]){0, 1}, 2);
    iris_message_id ids[2];
    OK(iris_isend(w->ctx, NULL, 0, w->rank, 0, NULL, &ids[0]));
    if (w->rank == 1) {
        OK(iris_isend(team, block, 64 * KIB, 0, 0, NULL, &ids[1]));
        FAILS(iris_wait_message(w->ctx, ids[1]), IRIS_ERR_ARGUMENT, "no message of this context");
        iris_abort(team);
        CHECK(iris_finalize(team) != IRIS_OK);
        write_data(w, block, 64 * KIB, 1, 1);
    }
    OK(iris_wait_message(w->ctx, ids[0]));
    OK(iris_barrier(w->ctx));
    if (w->rank == 0) {
        FAILS(iris_recv(team, block, NULL, 64 * KIB, 1, 0, NULL), IRIS_ERR_PEER, "");
        iris_finalize(team);
    }
}

void one_teams_capture_holds_up_no_other(world *w)
{
    iris_context *capturing = team_of(w->ctx, (int[]){0, 1}, 2),
                 *other = team_of(w->ctx, (int[]){0, 1}, 2);
    iris_stream stream;
    iris_graph *graph;
    OK(iris_stream_create(capturing, &stream));
    OK(iris_capture_begin(capturing, stream));
    OK(iris_stream_barrier(capturing, stream));
    FAILS(iris_barrier(capturing), IRIS_ERR_ARGUMENT, "");
    OK(iris_barrier(other));
    OK(iris_finalize(other));
    OK(iris_capture_end(capturing, stream, &graph));
    OK(iris_finalize(capturing));
}

/* Rank 2 dies with its message on offer. Across hosts, reading that then fails. */
static void lose_a_message(const world *w, iris_context *all, iris_context *rest, char *block)
{
    iris_message_id id;
    if (w->rank == 0)
        OK(iris_irecv(all, block, NULL, 64 * KIB, 0, 0, NULL, &id));
    pause_for(0.15);
    OK(iris_barrier(rest));
    if (w->rank == 0 && !maps_all(w))
        FAILS(iris_wait_message(all, id), IRIS_ERR_PEER, "");
}

static int survive(iris_context *ctx, void *user)
{
    const world w = world_of(ctx, false);
    int64_t *word = allocate(&w, 8);
    char *block = allocate(&w, 64 * KIB);
    iris_context *all = team_of(ctx, (int[]){2, 1, 0}, 3);
    OK(iris_barrier(ctx));
    if (w.rank == 2) {
        OK(iris_isend(all, block, 64 * KIB, 2, 0, NULL, &(iris_message_id){0}));
        pause_for(0.1);
        raise(SIGKILL);
    }
    FAILS(iris_barrier(all), IRIS_ERR_PEER, "rank 0 has died");
    iris_context *rest = team_of(ctx, (int[]){0, 1}, 2);
    lose_a_message(&w, all, rest, block);
    pause_for(w.rank * 0.15);
    CHECK(sum_of_bits(&w, rest, word) == 3);
    OK(iris_finalize(rest));
    iris_finalize(all);
    return write(*(int *)user, "+", 1) != 1;
}

void a_team_outlives_a_rank_outside_it(world *w)
{
    const iris_options options = small_heap();
    int ends[2];
    char marks[3];
    CHECK(pipe(ends) == 0);
    FAILS(iris_run(w->size, IRIS_RUN_PROCESSES, &options, survive, &ends[1]), IRIS_ERR_PEER,
          "rank 2 was killed");
    close(ends[1]);
    CHECK(read(ends[0], marks, sizeof marks) == 2);
}

#endif
