/* Start-up. Each step does its local work and then agrees with the other ranks on the outcome, so
 * that all ranks make the same all-gathers whatever fails. */
#include "heap/comm/tree_result.h"
#include "host/collective/collective.h"
#include "host/placement.h"
#include "lib/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

unsigned iris_forks;

static void count_fork(void)
{
    iris_forks++;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

typedef struct start_up {
    iris_context *ctx;
    iris_settings settings;
    iris_bootstrap bootstrap;
    iris_topology *topology;
    iris_placement placement;
} start_up;

static iris_status survey(start_up *start, iris_rank_request *request)
{
    iris_context *ctx = start->ctx;
    if (ctx->rank == 0)
        iris_settings_warn_unknown(&ctx->logger);
    IRIS_TRY(iris_driver_load((enum iris_backend_choice)ctx->settings.backend, &ctx->logger,
                              &ctx->driver));
    IRIS_TRY(iris_topology_load(&start->topology));
    return iris_make_rank_request(ctx->driver, &ctx->settings, start->topology, request);
}

static iris_status check_agreement(const iris_rank_request *all, int count)
{
    for (int rank = 1; rank < count; rank++) {
        if (strcmp(all[rank].backend, all[0].backend) != 0)
            return iris_fail(IRIS_ERR_MISMATCH,
                             "rank 0 has the %s backend and rank %d has %s; set IRIS_BACKEND "
                             "alike on all to learn why",
                             all[0].backend, rank, all[rank].backend);
        if (all[rank].heap_size != all[0].heap_size)
            return iris_fail(IRIS_ERR_MISMATCH,
                             "rank 0 wants a heap of %s and rank %d one of %s; set IRIS_HEAP_SIZE "
                             "alike on all ranks",
                             IRIS_SIZE(all[0].heap_size), rank, IRIS_SIZE(all[rank].heap_size));
        if (all[rank].full_teams != all[0].full_teams)
            return iris_fail(IRIS_ERR_MISMATCH, "ranks 0 and %d differ in IRIS_FULL_TEAMS", rank);
    }
    return IRIS_OK;
}

static iris_status explain_need_for_ucx(const start_up *start, const iris_rank_request *all)
{
    const iris_identity *identities = start->bootstrap.identities;
    const int far = iris_leader_of(&start->ctx->layout, 1);
    const char *version;
    const iris_status status = iris_ucx_version(&version);
    if (status == IRIS_OK)
        return IRIS_OK;
    if (all[0].maps_nobody || all[far].maps_nobody)
        iris_error_prefix("IRIS_TRANSPORT is ucx, but ");
    else if (iris_same_host(&identities[0], &identities[far]))
        iris_error_prefix("rank 0 cannot map rank %d, as it maps only %d ranks in a row, and ", far,
                          IRIS_MAX_MAPPED);
    else
        iris_error_prefix("rank 0 (on %s) and rank %d (on %s) are on different hosts or in "
                          "different network namespaces, and ",
                          identities[0].host_name, far, identities[far].host_name);
    return status;
}

static iris_status form_domains(start_up *start, const iris_rank_request *all)
{
    iris_context *ctx = start->ctx;
    bool alone[IRIS_MAX_RANKS];
    for (int rank = 0; rank < ctx->size; rank++)
        alone[rank] = all[rank].maps_nobody;
    IRIS_TRY(
        iris_layout_create(start->bootstrap.identities, alone, ctx->size, ctx->rank, &ctx->layout));
    start->bootstrap.layout = &ctx->layout;
    if (ctx->rank == 0 && ctx->layout.split_rank >= 0)
        iris_log(&ctx->logger, IRIS_LOG_WARN,
                 "rank %d reaches some ranks of its own host through the network, because only %d "
                 "ranks in a row can map each other; give each host consecutive ranks",
                 ctx->layout.split_rank, IRIS_MAX_MAPPED);
    return ctx->layout.domains > 1 ? explain_need_for_ucx(start, all) : IRIS_OK;
}

/* Ranks share a machine's cores and GPUs whether or not they map each other. */
static void place_on_machine(start_up *start, iris_rank_request *all)
{
    iris_context *ctx = start->ctx;
    const iris_identity *identities = start->bootstrap.identities;
    int count = 0, own = 0;
    for (int rank = 0; rank < ctx->size; rank++) {
        if (rank == ctx->rank)
            own = count;
        if (iris_same_machine(&identities[ctx->rank], &identities[rank]))
            all[count++] = all[rank];
    }
    iris_place(all, count, own, &ctx->settings, start->topology, &start->placement);
    ctx->driver->wait_policy = (iris_wait_policy){ctx->settings.timeout, start->placement.crowded};
}

static iris_status choose_place(start_up *start)
{
    iris_rank_request mine, *all;
    IRIS_TRY(iris_bootstrap_gather(&start->bootstrap, survey(start, &mine), &mine, sizeof mine,
                                   (void **)&all));
    iris_status status = check_agreement(all, start->ctx->size);
    if (status == IRIS_OK)
        status = iris_bootstrap_agree(&start->bootstrap, form_domains(start, all));
    if (status == IRIS_OK)
        place_on_machine(start, all);
    free(all);
    return status;
}

static iris_status open_device(start_up *start, iris_member *member)
{
    iris_context *ctx = start->ctx;
    iris_driver *driver = ctx->driver;
    memset(member, 0, sizeof *member);
    IRIS_TRY(driver->backend->open(driver, &start->placement));
    member->device = driver->devices[driver->device];
    memcpy(member->host, start->bootstrap.identities[ctx->rank].host_name, sizeof member->host);
    member->gpu = iris_is_cpu(ctx->driver) ? -1 : driver->device;
    cpu_set_t near = start->placement.cpus;
    if (!iris_is_cpu(ctx->driver))
        iris_topology_near_pci(start->topology, member->device.pci, &near);
    member->numa_node = iris_topology_numa_node(start->topology, &near);
    if (driver->backend->prepare_copies)
        IRIS_TRY(driver->backend->prepare_copies(driver));
    IRIS_TRY(iris_load_library_kernels(ctx, &member->collective_blocks));
    return driver->backend->free_memory(driver, &member->free_memory);
}

static iris_status check_links(const iris_context *ctx)
{
    const bool need_atomics = ctx->settings.peer_atomics == IRIS_ATOMICS_REQUIRED;
    const char *own_id = ctx->shared->members[ctx->rank].device.id;
    int hidden = -1;
    for (int index = 0; index < ctx->layout.size; index++) {
        const int peer = ctx->layout.members[index];
        const char *id = ctx->shared->members[peer].device.id;
        iris_link link;
        IRIS_TRY(ctx->driver->backend->link(ctx->driver, ctx->driver->device, id, &link));
        if (link.access == IRIS_LINK_NO)
            return iris_fail(IRIS_ERR_UNSUPPORTED,
                             "rank %d (%s) cannot reach the memory of rank %d (%s); %s", ctx->rank,
                             own_id, peer, id, link.cure);
        if (link.atomics == IRIS_LINK_NO && need_atomics)
            return iris_fail(IRIS_ERR_UNSUPPORTED,
                             "the link from rank %d (%s) to rank %d (%s) has no atomics, as is "
                             "usual on PCIe; if the program needs no read-modify-write between "
                             "GPUs, set IRIS_PEER_ATOMICS=optional",
                             ctx->rank, own_id, peer, id);
        if (link.atomics == IRIS_LINK_UNKNOWN)
            hidden = peer;
    }
    if (hidden >= 0 && need_atomics)
        iris_log(&ctx->logger, IRIS_LOG_WARN,
                 "this process cannot see the GPU of rank %d, so atomics to it are unchecked; show "
                 "every rank all GPUs, or set IRIS_PEER_ATOMICS=optional",
                 hidden);
    return IRIS_OK;
}

static int ranks_on_device_in_process(const start_up *start, int rank)
{
    const iris_member *members = start->ctx->shared->members;
    const iris_identity *identities = start->bootstrap.identities;
    int count = 0;
    for (int other = 0; other < start->ctx->size; other++)
        count += iris_same_process(&identities[rank], &identities[other]) &&
                 strcmp(members[rank].device.id, members[other].device.id) == 0;
    return count;
}

static iris_status check_ranks_that_share_a_process(start_up *start)
{
    iris_context *ctx = start->ctx;
    const iris_backend *backend = ctx->driver->backend;
    int most = 1;
    for (int rank = 0; rank < ctx->size && !iris_is_cpu(ctx->driver); rank++) {
        const int count = ranks_on_device_in_process(start, rank);
        most = count > most ? count : most;
    }
    ctx->shared->device_is_shared_in_a_process = most > 1;
    if (most == 1)
        return IRIS_OK;
    /* Each rank needs a queue for its own stream, beside that of the default stream. */
    const char *chosen = getenv(backend->queues_variable);
    const long queues = chosen && *chosen ? strtol(chosen, NULL, 10) : backend->default_queues;
    if (most > queues && !backend->queues_overlap_work)
        return iris_fail(
            IRIS_ERR_UNSUPPORTED,
            "%d ranks in one process share a GPU and its %ld hardware queues, so one's "
            "kernel would wait for another's that is queued behind it; set %s=%d",
            most, queues, backend->queues_variable, most + 1);
    if (most >= queues && ctx->rank == 0)
        iris_log(&ctx->logger, IRIS_LOG_WARN,
                 "%d ranks in one process share a GPU and its %ld hardware queues, so a waiting "
                 "kernel can hold up the work that it waits for; set %s=%d",
                 most, queues, backend->queues_variable, most + 1);
    return IRIS_OK;
}

static iris_status create_slot(start_up *start)
{
    iris_context *ctx = start->ctx;
    iris_driver *host;
    IRIS_TRY(iris_driver_load(IRIS_BACKEND_CPU, &ctx->logger, &host));
    const iris_status status = iris_window_create(&ctx->shared->slots, &start->bootstrap, host,
                                                  ctx->shared->teams.slots_end);
    iris_driver_release(host);
    IRIS_TRY(status);
    return iris_watchdog_prepare((iris_comm_slot *)(void *)ctx->shared->slots.own->segment.base);
}

/* The teams' too, since pinning memory or freeing it later could wait for their kernels. */
static iris_status create_status_pages(iris_context *ctx)
{
    void *host, *device;
    IRIS_TRY(ctx->driver->backend->allocate_pinned(
        ctx->driver, (1 + IRIS_MAX_TEAMS) * sizeof(iris_padded_page), &host, &device));
    ctx->shared->pages = host;
    ctx->shared->pages_for_kernels = device;
    return IRIS_OK;
}

static iris_status create_memory(start_up *start)
{
    iris_context *ctx = start->ctx;
    IRIS_TRY(check_ranks_that_share_a_process(start));
    IRIS_TRY(check_links(ctx));
    IRIS_TRY(create_status_pages(ctx));
    ctx->workspace =
        iris_plan_workspace(&ctx->layout, iris_is_cpu(ctx->driver), iris_blocks_of_all(ctx), 0);
    iris_plan_teams(ctx);
    IRIS_TRY(create_slot(start));
    iris_heap *heap = &ctx->shared->heap;
    const size_t spare = ctx->shared->teams.workspaces_bytes;
    IRIS_TRY(iris_heap_create(heap, &start->bootstrap, ctx->driver,
                              spare + iris_round_up(ctx->workspace.end, IRIS_LARGE_PAGE), spare,
                              ctx->settings.heap_size, ctx->settings.check));
    ctx->workspace.start = heap->base - heap->lead + spare;
    if (iris_is_cpu(ctx->driver))
        iris_topology_place(start->topology, &start->placement.cpus, heap->base - heap->lead,
                            heap->lead + heap->size);
    return IRIS_OK;
}

static iris_status begin_comm(iris_context *ctx)
{
    IRIS_TRY(iris_open_comm(ctx, 0, iris_bulk_room(ctx->size, false)));
    IRIS_TRY(iris_timeline_start(ctx));
    IRIS_TRY(iris_prepare_kernels(ctx, 0));
    return iris_watchdog_start(&ctx->shared->watchdog, &ctx->comm, ctx->status_page, &ctx->logger);
}

static iris_status run_steps(start_up *start, iris_status status)
{
    iris_context *ctx = start->ctx;
    iris_bootstrap *bootstrap = &start->bootstrap;
    iris_member member;
    IRIS_TRY(iris_bootstrap_agree(bootstrap, status));
    IRIS_TRY(choose_place(start));
    IRIS_TRY(iris_bootstrap_gather(bootstrap, open_device(start, &member), &member, sizeof member,
                                   (void **)&ctx->shared->members));
    IRIS_TRY(iris_window_connect(&ctx->shared->slots, bootstrap, create_memory(start)));
    IRIS_TRY(iris_window_connect(&ctx->shared->heap.window, bootstrap, IRIS_OK));
    IRIS_TRY(ctx->layout.domains > 1 ? iris_start_proxy(ctx, bootstrap, begin_comm(ctx))
                                     : iris_bootstrap_agree(bootstrap, begin_comm(ctx)));
    iris_log(&ctx->logger, IRIS_LOG_INFO,
             "%s backend on %s (%s, %d processors, NUMA node %d), heap of %s",
             ctx->driver->backend->name, member.device.name, member.device.id,
             member.device.processors, member.numa_node, IRIS_SIZE(ctx->shared->heap.size));
    for (const int *peer = ctx->layout.members; peer < ctx->layout.members + ctx->layout.size;
         peer++)
        iris_log(&ctx->logger, IRIS_LOG_DEBUG, "the heap of rank %d is at %p", *peer,
                 (void *)iris_heap_base_of(&ctx->shared->heap, *peer));
    return IRIS_OK;
}

/* Every rank unmaps its peers before any frees its heap. */
static iris_status unwind(start_up *start, iris_status status)
{
    iris_first_error cause = {0};
    iris_error_keep(&cause, status);
    if (start->ctx)
        iris_window_close_imports(&start->ctx->shared->heap.window);
    const bool all_unmapped = iris_bootstrap_agree(&start->bootstrap, IRIS_OK) == IRIS_OK;
    if (start->ctx)
        iris_context_release(start->ctx, all_unmapped);
    return iris_error_restore(&cause);
}

static iris_status start_context(start_up *start, const iris_options *options, iris_logger *logger,
                                 iris_context **out)
{
    iris_first_error local = {0};
    iris_error_keep(&local, iris_options_resolve(options, &start->settings));
    if (!out)
        iris_error_keep(&local, iris_fail(IRIS_ERR_ARGUMENT, "out is NULL"));
    logger->level = start->settings.log;
    start->bootstrap.timeout = start->settings.timeout;
    IRIS_TRY(iris_bootstrap_start(&start->bootstrap));

    struct {
        iris_context ctx;
        iris_resources shared;
    } *both = calloc(1, sizeof *both);
    if (!both)
        return unwind(start, iris_bootstrap_agree(&start->bootstrap, iris_fail_no_memory()));
    iris_context *ctx = start->ctx = both->shared.root = &both->ctx;
    ctx->shared = &both->shared;
    pthread_mutex_init(&ctx->messages.lock, NULL);
    pthread_mutex_init(&ctx->shared->message_progress.lock, NULL);
    pthread_mutex_init(&ctx->shared->teams.lock, NULL);
    pthread_mutex_init(&ctx->shared->teams.creating, NULL);
    ctx->rank = start->bootstrap.rank;
    ctx->size = start->bootstrap.size;
    ctx->settings = start->settings;
    ctx->forks = iris_forks;
    ctx->logger = *logger;
    const iris_status status = run_steps(start, iris_error_restore(&local));
    if (status != IRIS_OK || !out)
        return unwind(start, status);
    *out = ctx;
    return IRIS_OK;
}

iris_status iris_init(int rank, int num_ranks, iris_all_gather_fn all_gather, void *user,
                      const iris_options *options, iris_context **out)
{
    if (rank < 0 || rank >= num_ranks)
        return iris_report(NULL, __func__,
                           iris_fail(IRIS_ERR_ARGUMENT,
                                     "there is no rank %d of %d; with MPI, call MPI_Init first and "
                                     "pass an intra-communicator",
                                     rank, num_ranks));
    if (num_ranks > IRIS_MAX_RANKS)
        return iris_report(NULL, __func__,
                           iris_fail(IRIS_ERR_UNSUPPORTED,
                                     "%d ranks are more than the %d of a context; split the job",
                                     num_ranks, IRIS_MAX_RANKS));
    if (!all_gather && num_ranks > 1)
        return iris_report(
            NULL, __func__,
            iris_fail(IRIS_ERR_ARGUMENT, "all_gather is NULL, with %d ranks", num_ranks));

    iris_reserve_standard_fds();
    iris_logger logger = {IRIS_LOG_WARN, rank};
    start_up start = {.bootstrap = {rank, num_ranks, all_gather, user}};
    const iris_status status = start_context(&start, options, &logger, out);
    iris_topology_free(start.topology);
    iris_bootstrap_end(&start.bootstrap);
    return status == IRIS_OK ? IRIS_OK : iris_report_as(&logger, &start.settings, __func__, status);
}
