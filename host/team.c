#include "host/team.h"

#include "heap/comm/tree_result.h"
#include "host/context.h"

#include <stdlib.h>
#include <string.h>

#define SMALL_WORKSPACE ((size_t)128 << 10)
#define FULL_TEAMS_ON_CPU 64 /* they take only addresses until they are used */
#define FULL_TEAMS_ON_GPU 8

_Static_assert(IRIS_MAX_TEAMS < IRIS_TEAM_IDS, "an id holds any number");

void iris_plan_teams(iris_context *root)
{
    iris_teams *teams = &root->shared->teams;
    const bool on_cpu = iris_is_cpu(root->driver), spans = root->layout.domains > 1;
    const int wanted = root->settings.full_teams;
    const uint64_t least =
                       iris_plan_workspace(&root->layout, on_cpu, 1, IRIS_SMALLEST_WORKSPACE).end,
                   usual = (on_cpu ? (spans ? 3 : 2) : 6) * IRIS_LARGE_PAGE;
    teams->full = wanted != IRIS_SETTING_AUTO ? (int)iris_min((uint64_t)wanted, IRIS_MAX_TEAMS)
                  : on_cpu                    ? FULL_TEAMS_ON_CPU
                                              : FULL_TEAMS_ON_GPU;
    teams->full_bytes = iris_round_up(least > usual ? least : usual, IRIS_LARGE_PAGE);
    teams->workspaces_bytes =
        iris_round_up((size_t)teams->full * teams->full_bytes +
                          (size_t)(IRIS_MAX_TEAMS - teams->full) * SMALL_WORKSPACE,
                      IRIS_LARGE_PAGE);

    /* Only a leader's tree result is ever touched, and only as far as its aggregates reach. */
    const int ranks = root->size;
    const size_t result = spans ? iris_tree_result_bytes(ranks, iris_bulk_room(ranks, false)) : 0;
    teams->rendezvous.comm = &root->comm;
    teams->rendezvous.inboxes_at = iris_round_up(sizeof(iris_comm_slot) + result, 128);
    teams->users_at = teams->rendezvous.inboxes_at + iris_inboxes_bytes(ranks);
    teams->slots_at = teams->users_at + IRIS_MAX_TEAMS * sizeof(atomic_int);
    size_t largest = 0;
    for (int size = 2; spans && size <= ranks; size++) {
        const size_t bytes = iris_tree_result_bytes(size, iris_bulk_room(size, true));
        largest = bytes > largest ? bytes : largest;
    }
    teams->slot_bytes = iris_round_up(sizeof(iris_comm_slot) + largest, 128);
    teams->slots_end = teams->slots_at + IRIS_MAX_TEAMS * teams->slot_bytes;
}

/* How many mapped members may still use a rank's memory for that number. */
static atomic_int *users_of(const iris_resources *shared, int root_rank, int number)
{
    char *window = shared->slots.views[root_rank].base;
    return (atomic_int *)(void *)(window + shared->teams.users_at) + number - 1;
}

static void count_as_user(const iris_context *team, int change)
{
    for (int i = 0; i < team->layout.size; i++)
        atomic_fetch_add(users_of(team->shared, team->team.root_ranks[team->layout.members[i]],
                                  team->team.number),
                         change);
}

static size_t slot_at(const iris_teams *teams, int number)
{
    return teams->slots_at + (size_t)(number - 1) * teams->slot_bytes;
}

/* Peers look at a slot as soon as they know its number, so it is cleared before it is offered. */
static void offer_numbers(iris_resources *shared, uint64_t *bits)
{
    iris_teams *teams = &shared->teams;
    const iris_context *root = shared->root;
    pthread_mutex_lock(&teams->lock);
    for (int i = 0; i < IRIS_MAX_TEAMS; i++) {
        if (teams->states[i] == IRIS_NUMBER_GIVEN_BACK &&
            atomic_load(users_of(shared, root->rank, i + 1)) == 0) {
            char *slot = shared->slots.own->segment.base + slot_at(teams, i + 1);
            memset(slot, 0, offsetof(iris_comm_slot, bulk));
            memset(slot + sizeof(iris_comm_slot), 0, root->proxy ? sizeof(iris_tree_result) : 0);
            teams->states[i] = IRIS_NUMBER_FREE;
        }
        bits[i / 64] |= (uint64_t)(teams->states[i] == IRIS_NUMBER_FREE) << i % 64;
    }
    pthread_mutex_unlock(&teams->lock);
}

static void set_state(iris_context *team, enum iris_number_state state)
{
    iris_teams *teams = &team->shared->teams;
    pthread_mutex_lock(&teams->lock);
    teams->states[team->team.number - 1] = (unsigned char)state;
    pthread_mutex_unlock(&teams->lock);
}

/* The thread for messages is done with a team once this has taken it off the list. */
static void set_live(iris_context *team, bool is_live)
{
    iris_resources *shared = team->shared;
    pthread_mutex_lock(&shared->message_progress.lock);
    pthread_mutex_lock(&shared->teams.lock);
    shared->teams.live[team->team.number - 1] = is_live ? team : NULL;
    pthread_mutex_unlock(&shared->teams.lock);
    pthread_mutex_unlock(&shared->message_progress.lock);
}

/* All members come to the same number and workspace. */
static iris_status choose_number(iris_context *team, const uint64_t *bits)
{
    iris_teams *teams = &team->shared->teams;
    int index = 0;
    while (index < IRIS_MAX_TEAMS && !(bits[index / 64] >> index % 64 & 1))
        index++;
    if (index == IRIS_MAX_TEAMS)
        return iris_fail(IRIS_ERR_MEMORY,
                         "none of the %d places for teams is free on every member; finalize teams "
                         "that are no longer needed",
                         IRIS_MAX_TEAMS);
    const int larger = index < teams->full ? index : teams->full;
    const size_t room = index < teams->full ? teams->full_bytes : SMALL_WORKSPACE;
    const uint32_t blocks = iris_blocks_of_all(team);
    int degree = 0;
    do
        team->workspace =
            iris_plan_workspace(&team->layout, iris_is_cpu(team->driver), blocks, degree);
    while (team->workspace.end > room && ++degree <= IRIS_SMALLEST_WORKSPACE);
    if (team->workspace.end > room)
        return iris_fail(IRIS_ERR_MEMORY,
                         "a team of %d ranks needs full-size buffers, and none of those is free on "
                         "every member; finalize teams, or raise IRIS_FULL_TEAMS from %d",
                         team->size, teams->full);
    if (index >= teams->full && team->size > 1 && team->rank == 0 && !teams->has_warned) {
        teams->has_warned = true;
        iris_log(&team->logger, IRIS_LOG_WARN,
                 "this team and later ones get small buffers, which slow large calls; finalize "
                 "teams, or raise IRIS_FULL_TEAMS from %d",
                 teams->full);
    }
    const iris_heap *heap = &team->shared->heap;
    team->workspace.start = heap->base - heap->lead + (size_t)larger * teams->full_bytes +
                            (size_t)(index - larger) * SMALL_WORKSPACE;
    team->team.number = index + 1;
    return IRIS_OK;
}

static iris_status move_in(iris_context *team)
{
    iris_resources *shared = team->shared;
    iris_segment *segment = &shared->heap.window.own->segment;
    const int number = team->team.number;
    set_state(team, IRIS_NUMBER_TAKEN);
    count_as_user(team, 1);
    IRIS_TRY(team->driver->backend->prepare(team->driver, segment,
                                            (size_t)(team->workspace.start - segment->base),
                                            team->workspace.buffers));
    IRIS_TRY(
        iris_open_comm(team, slot_at(&shared->teams, number), iris_bulk_room(team->size, true)));
    IRIS_TRY(iris_prepare_kernels(team, number));
    team->team.watched = (iris_watched){&team->comm, team->status_page};
    set_live(team, true);
    iris_watchdog_add(&shared->watchdog, &team->team.watched);
    return team->proxy
               ? iris_proxy_add_team(team->proxy, &team->comm, team->team.id, team->status_page)
               : IRIS_OK;
}

/* The program gets its buffers back, so no receiver may trust what it reads there from now on. */
static void withdraw_messages(iris_context *team)
{
    const uint64_t failure = IRIS_ERR_PEER;
    const iris_first_error before = iris_error_save();
    /* This fails only on a GPU that is lost, whose buffers stay as they are. */
    team->driver->backend->copy(team->driver, &team->messages.plan.state->failure, &failure,
                                sizeof failure, NULL);
    iris_error_restore(&before);
}

static void move_out(iris_context *team, bool kernels_have_ended)
{
    set_live(team, false);
    if (team->comm.slots && team->comm.slots[team->rank])
        iris_comm_slot_mark(team->comm.slots[team->rank], IRIS_LEFT);
    if (team->proxy)
        iris_proxy_remove_team(team->proxy, team->team.id);
    iris_watchdog_remove(&team->shared->watchdog, &team->team.watched);
    if (!kernels_have_ended)
        return;
    if (team->messages.count)
        withdraw_messages(team);
    iris_destroy_streams_and_events(team);
    iris_destroy_graphs(team);
    count_as_user(team, -1);
}

void iris_team_release(iris_context *team, bool together)
{
    iris_resources *shared = team->shared;
    move_out(team, true);
    /* So that the next team can count on this number. */
    iris_wait wait = {.wait_policy = team->driver->wait_policy};
    while (together && atomic_load(users_of(shared, shared->root->rank, team->team.number)) &&
           !iris_comm_has_lost_a_rank(&shared->root->comm) && iris_wait_more(&wait))
        continue;
    set_state(team,
              together || team->layout.domains == 1 ? IRIS_NUMBER_GIVEN_BACK : IRIS_NUMBER_RETIRED);
    iris_context_free(team);
}

void iris_team_abandon(iris_context *team)
{
    move_out(team, false);
    set_state(team, IRIS_NUMBER_RETIRED);
    iris_context_free(team);
}

void iris_orphan_teams(iris_context *root, bool kernels_have_ended)
{
    iris_teams *teams = &root->shared->teams;
    iris_stop_message_progress(root);
    for (int i = 0; i < IRIS_MAX_TEAMS; i++) {
        iris_context *team = teams->live[i];
        if (!team)
            continue;
        move_out(team, kernels_have_ended);
        set_state(team, IRIS_NUMBER_RETIRED);
        team->shared = NULL;
    }
}

/* Gives the members in the root's numbers, and this rank's place among them. */
static iris_status check_members(const iris_context *ctx, const int *ranks, int count,
                                 int *root_ranks, int *own)
{
    bool listed[IRIS_MAX_RANKS] = {0};
    *own = -1;
    for (int i = 0; i < count; i++) {
        IRIS_TRY(iris_check_rank(ctx, "a member", ranks[i]));
        if (listed[ranks[i]])
            return iris_fail(IRIS_ERR_ARGUMENT, "rank %d is listed twice", ranks[i]);
        listed[ranks[i]] = true;
        root_ranks[i] = iris_root_rank(&ctx->comm, ranks[i]);
        *own = ranks[i] == ctx->rank ? i : *own;
    }
    return *own >= 0
               ? IRIS_OK
               : iris_fail(IRIS_ERR_ARGUMENT,
                           "rank %d is not in the list; only the members create a team", ctx->rank);
}

static iris_status meet(iris_context *team, iris_status status, iris_note *note)
{
    *note = (iris_note){.subject = (uint64_t)team->size, .tag = note->tag};
    for (int i = 0; i < team->size; i++)
        note->subject = (note->subject ^ (uint64_t)team->team.root_ranks[i]) * 1099511628211U + 1;
    if (team->team.number)
        note->subject = ~note->subject;
    else
        offer_numbers(team->shared, note->bits);
    return iris_rendezvous_meet(&team->shared->teams.rendezvous, team->team.root_ranks, team->size,
                                status, note);
}

/* The members meet to choose a number, and again once each is ready for the others' writes. */
static iris_status form(iris_context *team, iris_status status)
{
    iris_resources *shared = team->shared;
    iris_note note = {.tag =
                          ++shared->teams.created * IRIS_MAX_RANKS + (uint64_t)shared->root->rank};
    shared->teams.rendezvous.timeout = team->settings.timeout;
    if (status == IRIS_OK)
        status = iris_layout_create_for_team(&shared->root->layout, team->team.root_ranks,
                                             team->size, team->rank, &team->layout);
    IRIS_TRY(meet(team, status, &note));
    IRIS_TRY(choose_number(team, note.bits));
    team->team.id = note.tag * IRIS_TEAM_IDS + (uint64_t)team->team.number;
    IRIS_TRY(meet(team, move_in(team), &note));
    /* This makes the tree's connections, along which a loss is noticed. */
    return team->layout.domains > 1
               ? iris_comm_round(&team->comm, IRIS_OPCODE_TEAM, IRIS_OK, NULL, 0)
               : IRIS_OK;
}

static void unwind(iris_context *team, iris_status status)
{
    const iris_first_error cause = iris_error_save();
    if (team->team.number) {
        move_out(team, true);
        set_state(team, status == IRIS_ERR_TIMEOUT || status == IRIS_ERR_PEER
                            ? IRIS_NUMBER_RETIRED
                            : IRIS_NUMBER_GIVEN_BACK);
    }
    iris_context_free(team);
    iris_error_restore(&cause);
}

static iris_status create(iris_context *ctx, const int *ranks, int count, iris_context **out)
{
    IRIS_TRY(iris_check_context(ctx));
    IRIS_NEED(ranks);
    if (count < 1 || count > ctx->size)
        return iris_fail(IRIS_ERR_ARGUMENT, "count is %d, but a team has 1 to %d ranks", count,
                         ctx->size);
    IRIS_TRY(iris_check_not_aborted(&ctx->comm));
    iris_resources *shared = ctx->shared;
    iris_context *team = malloc(sizeof *team);
    int *root_ranks = calloc((size_t)count, sizeof *root_ranks), own;
    iris_status status = team && root_ranks ? check_members(ctx, ranks, count, root_ranks, &own)
                                            : iris_fail_no_memory();
    if (status != IRIS_OK) {
        free(root_ranks);
        free(team);
        return status;
    }
    *team = (iris_context){own,
                           count,
                           ctx->settings,
                           ctx->logger,
                           ctx->driver,
                           ctx->proxy,
                           shared,
                           .comm = {.root = &shared->root->comm, .root_ranks = root_ranks},
                           .team.root_ranks = root_ranks,
                           .forks = ctx->forks};
    pthread_mutex_init(&team->messages.lock, NULL);
    pthread_mutex_lock(&shared->teams.creating);
    status = form(team, out ? IRIS_OK : iris_fail(IRIS_ERR_ARGUMENT, "out is NULL"));
    pthread_mutex_unlock(&shared->teams.creating);
    if (status == IRIS_OK && out) {
        *out = team;
        return IRIS_OK;
    }
    unwind(team, status);
    if (iris_is_team(ctx))
        iris_error_append("; these ranks are numbered among all");
    return status;
}

iris_status iris_team_create(iris_context *ctx, const int *ranks, int count, iris_context **out)
{
    return IRIS_HOST_CALL(create(ctx, ranks, count, out));
}
