#include "agent/transport/ucx/direct.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A write's lease has to outlast those ahead of it, and a post that fails waits for them all. */
#define MOST_LENT_BYTES (4 * IRIS_MOST_DIRECT_BYTES)
#define UNPIN_GRACE 1.0 /* the first lease: after it, a target no longer uses the key */
#define POLL_SECONDS 5e-3

/* A region that is registered with the adapters. It is listed until it is unpinned, and can be
 * found by its generation until it is retired. */
typedef struct iris_pinning {
    uint64_t generation;
    iris_net_worker *worker;
    struct iris_pinning *next;
    uint32_t slot;
    int gpu;
    ucp_mem_h memory; /* NULL once it is unpinned */
    void *key;
    size_t key_bytes;
    size_t loans, live_loans, moves;
    double retired_at;
} iris_pinning;

/* The target's work on one request. */
typedef struct iris_move {
    struct iris_move *next, **place;
    iris_net_endpoint *endpoint;
    iris_direct *direct; /* NULL once its channel is closed */
    ucp_rkey_h key;
    size_t pending;
    ucs_status_t outcome;
    uint32_t count;
    iris_pinning *pinnings[];
} iris_move;

/* UCX works on whichever GPU is current. */
static iris_status on_device(iris_agent *agent, int gpu, iris_status (*work)(void *),
                             void *argument)
{
    iris_driver *driver = gpu < 0 ? NULL : agent->gpus.opened[gpu];
    return driver ? driver->backend->with_device(driver, work, argument) : work(argument);
}

static ucs_memory_type_t memory_type_of(const iris_agent *agent, int gpu)
{
    return gpu < 0                                  ? UCS_MEMORY_TYPE_HOST
           : strcmp(agent->id.backend, "cuda") == 0 ? UCS_MEMORY_TYPE_CUDA
                                                    : UCS_MEMORY_TYPE_ROCM;
}

static iris_status map_memory(void *argument)
{
    iris_pinning *pinning = argument;
    const iris_net_worker *worker = pinning->worker;
    const iris_interval *span = &worker->agent->memory.regions.slots[pinning->slot]->span;
    IRIS_TRY(iris_ucx_pin(&worker->ucx.context, (void *)(uintptr_t)span->start,
                          span->end - span->start, memory_type_of(worker->agent, pinning->gpu),
                          &pinning->memory));
    IRIS_TRY(iris_check_ucx(iris_ucx.rkey_pack(worker->ucx.context.handle, pinning->memory,
                                               &pinning->key, &pinning->key_bytes),
                            "packing its key"));
    return pinning->key_bytes <= IRIS_MOST_KEY_BYTES
               ? IRIS_OK
               : iris_fail(IRIS_ERR_UNSUPPORTED, "its key is too long; name fewer adapters");
}

static iris_status unmap_memory(void *argument)
{
    iris_pinning *pinning = argument;
    if (pinning->key)
        iris_ucx.rkey_buffer_release(pinning->key);
    if (pinning->memory)
        iris_ucx.mem_unmap(pinning->worker->ucx.context.handle, pinning->memory);
    pinning->key = pinning->memory = NULL;
    return IRIS_OK;
}

/* The key has to become worthless even if the GPU is lost. */
static void unpin(iris_pinning *pinning)
{
    if (on_device(pinning->worker->agent, pinning->gpu, unmap_memory, pinning) != IRIS_OK)
        unmap_memory(pinning);
    if (!pinning->loans)
        free(pinning);
}

/* Holds the tables. A deregistration of the region then waits until it is unpinned. */
static iris_status pin(iris_net_worker *worker, iris_region *region, iris_pinning **out)
{
    iris_agent *agent = worker->agent;
    iris_pinning *const *found = tfind(&region->generation, &worker->pinned, iris_compare_keys);
    if (found) {
        *out = *found;
        return IRIS_OK;
    }
    /* UCX pins only pages that can be written. */
    region->refuses_direct |= region->read_only && !region->is_protected;
    if (!iris_may_be_direct(region))
        return iris_fail(IRIS_ERR_UNSUPPORTED, "the region cannot be pinned");
    iris_pinning *pinning = malloc(sizeof *pinning);
    if (!pinning)
        return iris_fail(IRIS_ERR_UNSUPPORTED, "the host is out of memory");
    *pinning =
        (iris_pinning){region->generation, worker, worker->pinnings, region->slot, region->gpu};
    iris_status status = on_device(agent, region->gpu, map_memory, pinning);
    if (status == IRIS_OK && !tsearch(pinning, &worker->pinned, iris_compare_keys))
        status = iris_fail_no_memory();
    if (status != IRIS_OK) {
        iris_agent_log(agent, IRIS_LOG_WARN,
                       "the region at %p is copied on its way to other hosts: %s",
                       (void *)(uintptr_t)region->span.start, iris_error_text());
        region->refuses_direct = true;
        unpin(pinning);
        return IRIS_ERR_UNSUPPORTED;
    }
    if (!worker->pinnings)
        worker->reviewed_epoch = atomic_load(&agent->memory.generations[0]);
    if (!agent->zero_copy_epoch)
        agent->zero_copy_epoch = worker->reviewed_epoch;
    *out = worker->pinnings = pinning;
    return IRIS_OK;
}

/* Later requests pin the region anew. */
static void retire(iris_pinning *pinning)
{
    if (pinning->retired_at != 0)
        return;
    pinning->retired_at = iris_now();
    pinning->worker->has_retired_pinnings = true;
    tdelete(pinning, &pinning->worker->pinned, iris_compare_keys);
}

static void give_up_moves(iris_net_worker *worker, const iris_pinning *pinning)
{
    for (const iris_move *move = worker->moves; move; move = move->next)
        for (uint32_t i = 0; i < move->count; i++)
            if (move->pinnings[i] == pinning)
                iris_net_endpoint_give_up(move->endpoint);
}

uint64_t iris_pinnings_review(iris_net_worker *worker, iris_step *round)
{
    const _Atomic uint64_t *generations = worker->agent->memory.generations;
    const uint64_t epoch = atomic_load(&generations[0]);
    bool holds_deregistered = false;
    if (epoch == worker->reviewed_epoch && !worker->has_retired_pinnings)
        return worker->pinnings ? epoch : 0;
    worker->has_retired_pinnings = false;
    for (iris_pinning **place = &worker->pinnings, *pinning; (pinning = *place);) {
        const bool is_gone = atomic_load(&generations[pinning->slot]) != pinning->generation;
        if (is_gone)
            retire(pinning);
        const bool is_retired = pinning->retired_at != 0;
        const bool is_overdue = is_retired && round->now >= pinning->retired_at + UNPIN_GRACE;
        if (is_retired && !pinning->moves && (is_overdue || !pinning->live_loans)) {
            *place = pinning->next;
            unpin(pinning);
            round->moved = true;
            continue;
        }
        if (is_overdue)
            give_up_moves(worker, pinning);
        if (is_retired)
            iris_step_due(round, round->now + POLL_SECONDS);
        worker->has_retired_pinnings |= is_retired;
        holds_deregistered |= is_gone;
        place = &pinning->next;
    }
    if (!holds_deregistered)
        worker->reviewed_epoch = epoch;
    return worker->pinnings ? worker->reviewed_epoch : 0;
}

iris_status iris_direct_offer(iris_net_worker *worker, iris_direct *direct, iris_region *region,
                              iris_bytes *key)
{
    if (direct->lent - direct->returned == IRIS_MOST_LOANS || direct->lent_bytes >= MOST_LENT_BYTES)
        return IRIS_PENDING;
    IRIS_TRY(pin(worker, region, &direct->offered));
    *key = (iris_bytes){direct->offered->key, direct->offered->key_bytes};
    return IRIS_OK;
}

void iris_direct_note_request(iris_direct *direct, const iris_message *request)
{
    iris_loan *loan = &direct->loans[direct->lent++ % IRIS_MOST_LOANS];
    *loan = (iris_loan){direct->offered, request->ticket};
    for (uint32_t i = 0; i < request->parts; i++)
        loan->bytes += iris_parts_of(request)[i].bytes;
    direct->lent_bytes += loan->bytes;
    loan->pinning->loans++;
    loan->pinning->live_loans++;
}

static void make_void(iris_loan *loan)
{
    loan->pinning->live_loans -= !loan->is_void;
    loan->is_void = true;
}

static void let_go(iris_loan *loan)
{
    iris_pinning *pinning = loan->pinning;
    if (!pinning)
        return;
    make_void(loan);
    loan->pinning = NULL;
    if (--pinning->loans == 0 && !pinning->memory)
        free(pinning);
}

void iris_direct_note_reply(iris_direct *direct)
{
    if (direct->returned == direct->lent)
        return;
    iris_loan *loan = &direct->loans[direct->returned++ % IRIS_MOST_LOANS];
    direct->lent_bytes -= loan->bytes;
    let_go(loan);
}

bool iris_direct_fence(iris_direct *direct, uint64_t ticket, bool is_due)
{
    bool is_fenced = true;
    for (uint64_t number = direct->returned; number < direct->lent; number++) {
        iris_loan *loan = &direct->loans[number % IRIS_MOST_LOANS];
        if (loan->ticket != ticket || !loan->pinning)
            continue;
        if (!loan->pinning->memory) {
            let_go(loan);
            continue;
        }
        if (is_due) {
            make_void(loan);
            retire(loan->pinning);
        }
        is_fenced = false;
    }
    return is_fenced;
}

static void release_move(iris_move *move)
{
    for (uint32_t i = 0; i < move->count; i++)
        move->pinnings[i]->moves--;
    if (move->key)
        iris_ucx.rkey_destroy(move->key);
    if ((*move->place = move->next))
        move->next->place = move->place;
    move->endpoint->moves--;
}

static void end_operation(iris_move *move, ucs_status_t outcome)
{
    iris_step *round = move->endpoint->worker->round;
    if (move->outcome == UCS_OK)
        move->outcome = outcome;
    if (--move->pending)
        return;
    if (round)
        round->moved = true;
    release_move(move);
    if (!move->direct)
        free(move);
}

static void on_moved(void *request, ucs_status_t outcome, void *move)
{
    end_operation(move, outcome);
    iris_ucx.request_free(request);
}

static void track(iris_move *move, ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request))
        move->pending++;
    else if (move->outcome == UCS_OK)
        move->outcome = UCS_PTR_STATUS(request);
}

typedef struct move_plan {
    iris_move *move;
    const iris_message *request;
} move_plan;

/* A write of the initiator's is a get here. A put is complete only once it has been flushed. */
static iris_status post_operations(void *argument)
{
    const iris_message *request = ((const move_plan *)argument)->request;
    iris_move *move = ((const move_plan *)argument)->move;
    ucp_ep_h endpoint = move->endpoint->ucx.ucx;
    const char *addresses = iris_payload_of(request);
    /* UCX reads a key without knowing its size. */
    char key[IRIS_MOST_KEY_BYTES] = {0};
    memcpy(key, addresses + request->parts * sizeof(uint64_t),
           request->payload_bytes - request->parts * sizeof(uint64_t));
    ucp_rkey_h unpacked;
    if ((move->outcome = iris_ucx.ep_rkey_unpack(endpoint, key, &unpacked)) != UCS_OK)
        return IRIS_OK;
    move->key = unpacked;
    ucp_request_param_t how = {.op_attr_mask =
                                   UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                   UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                               .cb.send = on_moved,
                               .user_data = move};
    for (uint32_t i = 0; i < request->parts && move->outcome == UCS_OK; i++) {
        const iris_part part = iris_parts_of(request)[i];
        void *own = (void *)(uintptr_t)part.address;
        uint64_t theirs;
        memcpy(&theirs, addresses + i * sizeof theirs, sizeof theirs);
        how.memh = move->pinnings[i]->memory;
        how.memory_type = memory_type_of(move->endpoint->worker->agent, move->pinnings[i]->gpu);
        track(move, request->type == IRIS_MESSAGE_WRITE
                        ? iris_ucx.get_nbx(endpoint, own, part.bytes, theirs, move->key, &how)
                        : iris_ucx.put_nbx(endpoint, own, part.bytes, theirs, move->key, &how));
    }
    how.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    if (request->type == IRIS_MESSAGE_READ)
        track(move, iris_ucx.ep_flush_nbx(endpoint, &how));
    return IRIS_OK;
}

iris_status iris_direct_start(iris_net_endpoint *endpoint, iris_direct *direct,
                              const iris_message *request, uint64_t *refused_part)
{
    iris_net_worker *worker = endpoint->worker;
    iris_move *move = malloc(sizeof *move + request->parts * sizeof(iris_pinning *));
    if (!move)
        return iris_fail_no_memory();
    *move = (iris_move){worker->moves, &worker->moves, endpoint, direct, .pending = 1};
    int gpu = -1;
    for (*refused_part = 0; *refused_part < request->parts; ++*refused_part) {
        iris_region *region =
            worker->agent->memory.regions.slots[iris_parts_of(request)[*refused_part].slot];
        if (pin(worker, region, &move->pinnings[*refused_part]) != IRIS_OK) {
            free(move);
            return IRIS_ERR_UNSUPPORTED;
        }
        gpu = gpu < 0 ? region->gpu : gpu;
    }
    *refused_part = 0;
    /* Pinning can take long. */
    if (iris_now() >= request->time) {
        free(move);
        return iris_fail_too_late();
    }
    for (; move->count < request->parts; move->count++)
        move->pinnings[move->count]->moves++;
    if (move->next)
        move->next->place = &move->next;
    direct->move = worker->moves = move;
    endpoint->moves++;
    const iris_status status =
        on_device(worker->agent, gpu, post_operations, &(move_plan){move, request});
    end_operation(move, status == IRIS_OK ? UCS_OK : UCS_ERR_NO_DEVICE);
    return IRIS_OK;
}

iris_status iris_direct_test(iris_direct *direct)
{
    if (direct->move->pending)
        return IRIS_PENDING;
    const ucs_status_t outcome = direct->move->outcome;
    free(direct->move);
    direct->move = NULL;
    /* Either the connection is lost, or UCX has no way to move this memory without a copy. */
    return iris_check_ucx(outcome, "RDMA") == IRIS_OK ? IRIS_OK : IRIS_ERR_UNSUPPORTED;
}

void iris_direct_end(iris_direct *direct)
{
    for (; direct->returned < direct->lent; iris_direct_note_reply(direct)) {
        iris_pinning *pinning = direct->loans[direct->returned % IRIS_MOST_LOANS].pinning;
        if (pinning)
            retire(pinning);
    }
    if (direct->move && direct->move->pending)
        direct->move->direct = NULL;
    else
        free(direct->move);
    direct->move = NULL;
}

void iris_pinnings_end(iris_net_worker *worker)
{
    /* Were UCX still at work on them, it would use what is freed here. */
    for (iris_pinning *pinning = worker->pinnings, *next; pinning; pinning = next) {
        next = pinning->next;
        retire(pinning);
        if (!pinning->moves)
            unpin(pinning);
    }
    worker->pinnings = NULL;
}
