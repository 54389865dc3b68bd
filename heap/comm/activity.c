#include "heap/comm/activity.h"

#include "heap/comm/order.h"
#include "heap/layout.h"

#include <string.h>

#define WORDS (sizeof(iris_activity) / 8)

void iris_activity_show(iris_shown_activity *shown, const iris_activity *activity)
{
    uint64_t words[WORDS];
    memcpy(words, activity, sizeof words);
    for (size_t i = WORDS; i-- > 0;)
        atomic_store_explicit(&shown->words[i], words[i], memory_order_relaxed);
}

static iris_activity read_shown(const iris_shown_activity *shown)
{
    uint64_t words[WORDS];
    iris_activity activity;
    for (size_t i = 0; i < WORDS; i++)
        words[i] = atomic_load_explicit(&shown->words[i], memory_order_relaxed);
    memcpy(&activity, words, sizeof words);
    activity.call[sizeof activity.call - 1] = '\0';
    return activity;
}

iris_activity iris_activity_of(const iris_comm *comm, int rank)
{
    if (!comm->slots[rank])
        return read_shown(&comm->inquiry->answers[rank]);
    const iris_comm *root = comm->root ? comm->root : comm;
    iris_activity activity = read_shown(&root->slots[iris_root_rank(comm, rank)]->activity);
    const uint64_t even =
                       atomic_load_explicit(iris_arrival_word(comm, rank, 0), memory_order_relaxed),
                   odd =
                       atomic_load_explicit(iris_arrival_word(comm, rank, 1), memory_order_relaxed);
    activity.collectives = 1 + (even > odd ? even : odd) +
                           iris_position_count(atomic_load_explicit(&comm->slots[rank]->enqueued,
                                                                    memory_order_relaxed));
    return activity;
}

void iris_activities_ask(const iris_comm *comm)
{
    if (!comm->inquiry)
        return;
    for (int rank = 0; rank < comm->size; rank++)
        iris_activity_show(&comm->inquiry->answers[rank], &(iris_activity){0});
    atomic_store(&comm->inquiry->is_due, true);
}

bool iris_activities_are_known(const iris_comm *comm)
{
    for (int rank = 0; rank < comm->size; rank++)
        if (!iris_activity_of(comm, rank).collectives)
            return false;
    return true;
}

/* Besides the ranks that waits have named, the rank's collectives wait for all that are behind. */
static bool is_awaited(const iris_comm *comm, int rank, const int32_t *awaited)
{
    const uint64_t theirs = iris_activity_of(comm, rank).collectives;
    bool is_named = false;
    for (int i = 0; i < IRIS_AWAITED_; i++)
        is_named |= awaited[i] == IRIS_AWAITS_(rank) || awaited[i] == IRIS_AWAITS_(-1) ||
                    (awaited[i] == IRIS_AWAITS_(comm->rank) && !theirs);
    return rank != comm->rank &&
           (is_named || (theirs && theirs < iris_activity_of(comm, comm->rank).collectives));
}

static bool are_alike(const iris_activity *a, const iris_activity *b)
{
    return !a->collectives == !b->collectives && a->is_in_call == b->is_in_call &&
           strcmp(a->call, b->call) == 0;
}

/* Names the ranks from `first` on that do the same as it, and takes them off the list. */
static void name_group(const iris_comm *comm, bool *listed, int first)
{
    const iris_activity doing = iris_activity_of(comm, first);
    int count = 0;
    for (int rank = first; rank < comm->size; rank++) {
        int last = rank - 1;
        for (iris_activity next; last + 1 < comm->size && listed[last + 1];
             listed[++last] = false) {
            next = iris_activity_of(comm, last + 1);
            if (last >= first &&
                (!are_alike(&doing, &next) || (last >= rank && iris_root_rank(comm, last + 1) !=
                                                                   iris_root_rank(comm, last) + 1)))
                break;
        }
        if (last < rank)
            continue;
        iris_error_append("%s %d", count ? "," : "rank", iris_root_rank(comm, rank));
        if (last > rank)
            iris_error_append(" to %d", iris_root_rank(comm, last));
        count += last - rank + 1;
        rank = last;
    }
    iris_error_append(", which %s ", count > 1 ? "are" : "is");
    if (!doing.collectives)
        iris_error_append("on a host that does not answer");
    else if (doing.is_in_call)
        iris_error_append("in %s", doing.call);
    else
        iris_error_append("in no call since %s", doing.call);
}

void iris_warn_of_wait(const iris_comm *comm, const iris_logger *logger, const char *call,
                       const int32_t *awaited)
{
    bool listed[IRIS_MAX_RANKS] = {0}, is_for_any = false;
    for (int i = 0; i < IRIS_AWAITED_; i++)
        is_for_any |= awaited[i] == IRIS_AWAITS_(-1);
    for (int rank = 0; rank < comm->size; rank++)
        listed[rank] = is_awaited(comm, rank, awaited);
    iris_error_set("%s%s has waited %g s", call ? call : "a kernel", comm->root ? " of a team" : "",
                   comm->status_page->patience / 1e3);
    const char *joint = is_for_any ? " for a signal or message, which may come from " : " for ";
    for (int rank = 0; rank < comm->size; rank++) {
        if (!listed[rank])
            continue;
        iris_error_append("%s", joint);
        name_group(comm, listed, rank);
        joint = is_for_any ? "; or " : "; and for ";
    }
    iris_log(logger, IRIS_LOG_WARN, "%s", iris_error_text());
}
