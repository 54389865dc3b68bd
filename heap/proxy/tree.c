/* Carries the communicator between domains. Their leaders form a tree in which each part is a run
 * of domains. Reports go up, and the root's aggregate comes down, so one rank decides each round
 * for all. Notices that a rank is gone, has waited long or aborts the round spread
 * along the same tree. */
#include "heap/comm/order.h"
#include "heap/proxy/state.h"
#include "lib/sanitizer.h"

#include <stdlib.h>
#include <string.h>

/* In an aborted round, how long each level of the tree waits for the one below. */
#define SECONDS_PER_LEVEL 0.4
#define NO_WAITER UINT64_MAX

typedef struct aggregate {
    char *start;
    size_t bytes;
    iris_record *last;
} aggregate;

static int leader_of(const iris_comm *comm, int domain)
{
    return iris_root_rank(comm, iris_leader_of(comm->layout, domain));
}

/* A domain's parent has its lowest digit that is not zero cleared. */
static void prepare(iris_tree *tree, iris_proxy *proxy, const iris_comm *comm, uint64_t id,
                    iris_status_page_ *status_page)
{
    const iris_layout *layout = comm->layout;
    const int own = layout->domain;
    *tree = (iris_tree){proxy,
                        comm,
                        id,
                        .active = comm->result && layout->index == 0,
                        .parent = -1,
                        .round = 1,
                        .waiter = NO_WAITER,
                        .status_page = status_page};
    proxy->trees[id % IRIS_TEAM_IDS] = tree;
    for (int span = 1; tree->active && span < layout->domains; span *= IRIS_TREE_RADIX) {
        const int digit = own / span % IRIS_TREE_RADIX;
        if (digit) {
            tree->parent = leader_of(comm, own - digit * span);
            return;
        }
        for (int child = own + span;
             child < own + span * IRIS_TREE_RADIX && child < layout->domains; child += span) {
            const int end = child + span < layout->domains ? child + span : layout->domains;
            tree->children[tree->child_count++] = (iris_child){
                leader_of(comm, child), (uint32_t)(layout->first[end] - layout->first[child])};
        }
        tree->height++;
    }
}

static void drop_reports(iris_tree *tree)
{
    for (int i = 0; i < tree->child_count; i++) {
        free(tree->children[i].report);
        tree->children[i].report = NULL;
    }
}

void iris_trees_prepare(iris_proxy *proxy)
{
    prepare(&proxy->tree, proxy, proxy->parts.comm, 0, proxy->parts.status_page);
}

void iris_trees_release(iris_proxy *proxy)
{
    drop_reports(&proxy->tree);
}

void iris_note_gone(iris_proxy *proxy, int rank, int presence)
{
    iris_tree_result_mark(proxy->parts.comm->result, rank, presence);
    __atomic_store_n(&proxy->parts.status_page->rank_is_gone, 1, __ATOMIC_RELEASE);
}

static void send_to(iris_tree *tree, int rank, enum iris_proxy_message_kind kind, uint64_t value,
                    const aggregate *records)
{
    iris_connection *conn = iris_connection_to(tree->proxy, rank);
    if (!iris_connection_works(conn))
        return;
    /* A copy, because the tree result's is written again whether or not this has been sent. */
    iris_payload payload = {.owned = records ? malloc(records->bytes + 1) : NULL};
    if (payload.owned) {
        payload.data = memcpy(payload.owned, records->start, records->bytes);
        payload.bytes = records->bytes;
    } else if (records) {
        (void)iris_fail_no_memory();
        iris_connection_break(conn);
    }
    const uint64_t detail =
        kind == IRIS_PROXY_WAITING ? tree->waiter : iris_abort_reason(tree->comm);
    iris_connection_send(
        conn,
        (iris_proxy_message){
            .kind = (uint8_t)kind, .offset = tree->id, .signal = detail, .value = value},
        &payload);
}

static void spread(iris_tree *tree, enum iris_proxy_message_kind kind, uint64_t value)
{
    if (tree->parent >= 0)
        send_to(tree, tree->parent, kind, value, NULL);
    for (int i = 0; i < tree->child_count; i++)
        send_to(tree, tree->children[i].rank, kind, value, NULL);
}

/* One loss ends every wait, so only a worse one is passed on: a job that ends sends little. */
static void spread_failures(iris_tree *tree)
{
    int worst = -1;
    tree->departures_seen = atomic_load(&tree->comm->result->departures);
    for (int rank = 0; rank < tree->comm->size; rank++) {
        const int presence = iris_comm_presence(tree->comm, rank);
        if (presence > tree->worst_presence) {
            tree->worst_presence = presence;
            worst = rank;
        }
    }
    if (worst >= 0 && !tree->proxy->leaving)
        spread(tree, IRIS_PROXY_FAILURE, (uint64_t)worst << 8 | (uint64_t)tree->worst_presence);
}

static void abort_round(iris_tree *tree)
{
    if (!tree->active || tree->aborting_since != 0)
        return;
    tree->aborting_since = iris_now();
    spread_failures(tree);
    spread(tree, IRIS_PROXY_ABORT_ROUND, tree->round);
}

static void note_waiter(iris_tree *tree, uint64_t position)
{
    if (iris_position_count(position) >= iris_position_count(tree->waiter))
        return;
    tree->waiter = position;
    spread(tree, IRIS_PROXY_WAITING, tree->round);
}

static void check_order(iris_tree *tree)
{
    const iris_comm *comm = tree->comm;
    for (int i = 0; i < tree->comm->layout->size; i++) {
        const iris_comm_slot *slot = comm->slots[tree->comm->layout->members[i]];
        if (atomic_load(&slot->waiting_round) == tree->round)
            note_waiter(tree, atomic_load(&slot->waiting));
    }
    if (tree->waiter != NO_WAITER)
        iris_find_conflict(comm, tree->round, tree->waiter);
}

static aggregate empty_aggregate(const iris_tree *tree)
{
    return (aggregate){iris_aggregate(tree->comm, tree->round)};
}

static void append(aggregate *records, const iris_call_header *header, uint32_t ranks,
                   const void *bulk, uint32_t bulk_bytes)
{
    iris_record *last = records->last;
    if (last && !last->bulk_bytes && !bulk_bytes &&
        memcmp(&last->header, header, sizeof *header) == 0) {
        last->ranks += ranks;
        return;
    }
    last = records->last = (iris_record *)(void *)(records->start + records->bytes);
    *last = (iris_record){*header, ranks, bulk_bytes};
    if (bulk_bytes)
        memcpy(last + 1, bulk, bulk_bytes);
    records->bytes += iris_record_bytes(last);
}

static void append_absent(aggregate *records, uint32_t ranks)
{
    append(records, &(iris_call_header){IRIS_OPCODE_ABSENT}, ranks, NULL, 0);
}

static void append_all(aggregate *records, const char *from, size_t bytes)
{
    for (size_t at = 0; from && at < bytes;) {
        const iris_record *record = (const iris_record *)(const void *)(from + at);
        append(records, &record->header, record->ranks, record + 1, record->bulk_bytes);
        at += iris_record_bytes(record);
    }
}

static iris_status check_records(const iris_tree *tree, const iris_receive *receive, uint32_t ranks)
{
    size_t at = 0;
    while (ranks && receive->data && receive->bytes - at >= sizeof(iris_record)) {
        const iris_record *record = (const iris_record *)(const void *)(receive->data + at);
        if (record->ranks - 1 >= ranks || iris_record_bytes(record) > receive->bytes - at ||
            record->bulk_bytes > tree->comm->room)
            break;
        ranks -= record->ranks;
        at += iris_record_bytes(record);
    }
    return !ranks && at == receive->bytes
               ? IRIS_OK
               : iris_fail(IRIS_ERR_MISMATCH, "its part of a collective call is malformed");
}

static void publish(iris_tree *tree, const aggregate *records)
{
    for (int i = 0; i < tree->child_count; i++)
        send_to(tree, tree->children[i].rank, IRIS_PROXY_RESULT, tree->round, records);
    for (size_t at = 0; at < records->bytes;) {
        const iris_record *record = (const iris_record *)(const void *)(records->start + at);
        tree->active &= record->header.opcode != IRIS_OPCODE_ABSENT;
        at += iris_record_bytes(record);
    }
    iris_race_release(tree->comm->result);
    atomic_store_explicit(&tree->comm->result->decided, tree->round++, memory_order_release);
    tree->reported = false;
    tree->aborting_since = 0;
    tree->waiter = NO_WAITER;
    drop_reports(tree);
}

static iris_status take_report(iris_tree *tree, iris_receive *receive)
{
    for (int i = 0; i < tree->child_count; i++) {
        iris_child *child = &tree->children[i];
        if (child->rank != receive->conn->rank || child->report)
            continue;
        IRIS_TRY(check_records(tree, receive, child->ranks));
        child->report = receive->data;
        child->report_bytes = receive->bytes;
        receive->data = NULL;
    }
    return IRIS_OK;
}

static iris_status take_result(iris_tree *tree, const iris_receive *receive)
{
    aggregate records = empty_aggregate(tree);
    IRIS_TRY(check_records(tree, receive, (uint32_t)tree->comm->size));
    append_all(&records, receive->data, receive->bytes);
    spread_failures(tree);
    publish(tree, &records);
    return IRIS_OK;
}

static void take_failure(iris_tree *tree, uint64_t gone, int presence)
{
    if (gone >= (uint64_t)tree->comm->size || iris_layout_maps(tree->comm->layout, (int)gone))
        return;
    if (tree->id)
        iris_tree_result_mark(tree->comm->result, (int)gone, presence);
    else
        iris_note_gone(tree->proxy, (int)gone, presence);
}

iris_status iris_tree_receive(iris_receive *receive)
{
    iris_proxy *proxy = receive->conn->proxy;
    const iris_proxy_message *message = &receive->message;
    iris_tree *tree = proxy->trees[message->offset % IRIS_TEAM_IDS];
    /* Word of a loss may come after its team has ended here. */
    if (!tree || tree->id != message->offset || !tree->comm->result)
        return IRIS_OK;
    const bool is_current = tree->active && message->value == tree->round;
    if (message->kind != IRIS_PROXY_WAITING)
        iris_share_conflict(tree->comm, message->signal);
    else if (is_current)
        note_waiter(tree, message->signal);
    if (message->kind == IRIS_PROXY_DISCONNECT)
        iris_note_gone(proxy, receive->conn->rank, IRIS_LEFT);
    else if (message->kind == IRIS_PROXY_FAILURE)
        take_failure(tree, message->value >> 8, (int)(message->value & 0xff));
    else if (message->kind == IRIS_PROXY_ABORT_ROUND && is_current)
        abort_round(tree);
    else if (message->kind == IRIS_PROXY_REPORT && is_current)
        return take_report(tree, receive);
    else if (message->kind == IRIS_PROXY_RESULT && is_current)
        return take_result(tree, receive);
    return IRIS_OK;
}

static const iris_contribution *contribution_if_arrived(const iris_tree *tree, int member)
{
    const uint64_t round = tree->round;
    const iris_contribution *contribution = &tree->comm->slots[member]->contributions[round % 2];
    return atomic_load_explicit(&contribution->round, memory_order_acquire) == round ? contribution
                                                                                     : NULL;
}

static bool is_cut_off(const iris_proxy *proxy, int rank)
{
    return proxy->down || (proxy->connections[rank] && proxy->connections[rank]->closed);
}

static bool is_time_to_report(const iris_tree *tree)
{
    const bool aborting = tree->aborting_since != 0;
    for (int i = 0; i < tree->comm->layout->size && !aborting; i++)
        if (!contribution_if_arrived(tree, tree->comm->layout->members[i]))
            return false;
    for (int i = 0; i < tree->child_count; i++)
        if (!tree->children[i].report &&
            !(aborting && is_cut_off(tree->proxy, tree->children[i].rank)))
            return aborting && iris_now() - tree->aborting_since > SECONDS_PER_LEVEL * tree->height;
    return true;
}

static void report(iris_tree *tree)
{
    aggregate records = empty_aggregate(tree);
    for (int i = 0; i < tree->comm->layout->size; i++) {
        const int member = tree->comm->layout->members[i];
        const iris_contribution *contribution = contribution_if_arrived(tree, member);
        if (!contribution) {
            append_absent(&records, 1);
            continue;
        }
        iris_race_acquire(contribution);
        append(&records, &contribution->header, 1, tree->comm->slots[member]->bulk[tree->round % 2],
               contribution->bulk_bytes);
    }
    for (const iris_child *child = tree->children; child < tree->children + tree->child_count;
         child++)
        if (child->report)
            append_all(&records, child->report, child->report_bytes);
        else
            append_absent(&records, child->ranks);
    tree->reported = true;
    if (tree->parent >= 0)
        send_to(tree, tree->parent, IRIS_PROXY_REPORT, tree->round, &records);
    else
        publish(tree, &records);
}

static void serve(iris_tree *tree, bool ticked)
{
    iris_tree_result *result = tree->comm->result;
    if (!result || tree->comm->layout->index != 0)
        return;
    if (ticked && tree->active)
        check_order(tree);
    if (ticked || atomic_load(&result->departures) != tree->departures_seen)
        spread_failures(tree);
    if (atomic_load(&result->aborting) == tree->round)
        abort_round(tree);
    if (tree->active && !tree->reported && is_time_to_report(tree))
        report(tree);
    if (tree->active && tree->aborting_since != 0 && tree->parent >= 0 &&
        is_cut_off(tree->proxy, tree->parent)) {
        aggregate records = empty_aggregate(tree);
        append_absent(&records, (uint32_t)tree->comm->size);
        publish(tree, &records);
    }
}

void iris_trees_serve(iris_proxy *proxy, bool ticked)
{
    for (iris_tree *tree = &proxy->tree; tree; tree = tree->next)
        serve(tree, ticked);
}

iris_status iris_proxy_add_team(iris_proxy *proxy, iris_comm *comm, uint64_t id,
                                iris_status_page_ *status_page)
{
    iris_tree *tree = malloc(sizeof *tree);
    if (!tree)
        return iris_fail_no_memory();
    comm->serve = proxy->parts.comm->serve;
    comm->server = proxy;
    pthread_mutex_lock(&proxy->lock);
    prepare(tree, proxy, comm, id, status_page);
    if (tree->active) {
        tree->next = proxy->tree.next;
        proxy->tree.next = tree;
    }
    pthread_mutex_unlock(&proxy->lock);
    return IRIS_OK;
}

void iris_proxy_remove_team(iris_proxy *proxy, uint64_t id)
{
    pthread_mutex_lock(&proxy->lock);
    iris_tree *tree = proxy->trees[id % IRIS_TEAM_IDS];
    if (tree) {
        serve(tree, true);
        drop_reports(tree);
        for (iris_tree *each = &proxy->tree; each; each = each->next)
            if (each->next == tree)
                each->next = tree->next;
        proxy->trees[id % IRIS_TEAM_IDS] = NULL;
    }
    pthread_mutex_unlock(&proxy->lock);
    iris_progress_wake(&proxy->progress, 0);
    free(tree);
}
