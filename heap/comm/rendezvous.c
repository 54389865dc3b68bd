#include "heap/comm/rendezvous.h"

#include "lib/sanitizer.h"

#include <string.h>

#define WORDS (sizeof(iris_note) / 8)
/* The lowest rank names whoever is missing, so the others wait this much longer for it. */
#define ANSWER_GRACE 1.0

static iris_inbox *inbox_of(const iris_rendezvous *self, int owner, int from, bool is_answer)
{
    char *start = (char *)self->comm->slots[owner] + self->inboxes_at;
    return (iris_inbox *)(void *)start + 2 * from + is_answer;
}

void iris_rendezvous_deliver(const iris_rendezvous *self, int from, int to, const iris_note *note)
{
    iris_inbox *box = inbox_of(self, to, from, note->is_answer);
    uint64_t words[WORDS];
    memcpy(words, note, sizeof words);
    iris_race_release(box);
    atomic_store(&box->words[0], 0);
    for (size_t i = WORDS; i-- > 0;)
        atomic_store(&box->words[i], words[i]);
}

/* Whether a whole note was there. */
static bool read_note(const iris_rendezvous *self, int from, bool is_answer, iris_note *out)
{
    iris_inbox *box = inbox_of(self, self->comm->rank, from, is_answer);
    uint64_t words[WORDS];
    for (size_t i = 0; i < WORDS; i++)
        words[i] = atomic_load(&box->words[i]);
    memcpy(out, words, sizeof words);
    iris_race_acquire(box);
    return out->number > box->answered && out->number == atomic_load(&box->words[0]) &&
           out->status != IRIS_PENDING && (!is_answer || out->number == self->notes);
}

static void send_note(const iris_rendezvous *self, int to, const iris_note *note)
{
    if (self->comm->slots[to])
        iris_rendezvous_deliver(self, self->comm->rank, to, note);
    else
        self->send(self->comm->server, to, note);
}

/* Waits for the first of `count` ranks. The others are still to come. */
static iris_status await_note(const iris_rendezvous *self, const int *ranks, int count,
                              bool is_answer, iris_wait *wait, iris_note *out)
{
    const iris_comm *comm = self->comm;
    const int from = ranks[0];
    for (iris_status status = IRIS_OK; !read_note(self, from, is_answer, out);) {
        IRIS_TRY(status);
        if (!iris_wait_more(wait))
            status = IRIS_ERR_TIMEOUT;
        if (iris_comm_presence(comm, from) != IRIS_PRESENT ||
            iris_comm_presence(comm, comm->rank) != IRIS_PRESENT)
            status = IRIS_ERR_PEER;
        for (int i = 0; i < count && wait->waited.seconds * 1e3 > comm->status_page->patience; i++)
            if (ranks[i] != comm->rank && !read_note(self, ranks[i], is_answer, out))
                iris_note_wait(comm, wait->waited.seconds, ranks[i]);
        if (comm->serve)
            comm->serve(comm->server);
    }
    return IRIS_OK;
}

static void blame(iris_note *outcome, uint32_t status, int rank)
{
    if (outcome->status == IRIS_OK && status != IRIS_OK) {
        outcome->status = status;
        outcome->culprit = (uint64_t)rank;
    }
}

static void lead(const iris_rendezvous *self, const int *ranks, int count, iris_note *outcome)
{
    const int own = self->comm->rank;
    iris_wait wait = {.wait_policy = self->comm->wait_policy};
    wait.wait_policy.timeout = self->timeout;
    iris_note theirs;
    for (const int *rank = ranks; rank < ranks + count; rank++) {
        const iris_status status =
            *rank == own
                ? IRIS_PENDING
                : await_note(self, rank, (int)(ranks + count - rank), false, &wait, &theirs);
        if (status == IRIS_OK) {
            blame(outcome, theirs.subject == outcome->subject ? theirs.status : IRIS_ERR_MISMATCH,
                  *rank);
            for (int i = 0; i < IRIS_TEAM_WORDS; i++)
                outcome->bits[i] &= theirs.bits[i];
        } else if (*rank != own) {
            blame(outcome, status, *rank);
        }
    }
    outcome->is_answer = true;
    for (const int *rank = ranks; rank < ranks + count; rank++) {
        if (*rank == own || !read_note(self, *rank, false, &theirs))
            continue;
        outcome->number = inbox_of(self, own, *rank, false)->answered = theirs.number;
        send_note(self, *rank, outcome);
    }
}

static void follow(iris_rendezvous *self, int leader, iris_note *note)
{
    iris_wait wait = {.wait_policy = self->comm->wait_policy};
    wait.wait_policy.timeout = self->timeout != 0 ? self->timeout + ANSWER_GRACE : 0;
    note->number = ++self->notes;
    send_note(self, leader, note);
    const uint64_t subject = note->subject;
    const iris_status status = await_note(self, &leader, 1, true, &wait, note);
    if (status == IRIS_OK) {
        blame(note, note->subject == subject ? IRIS_OK : IRIS_ERR_MISMATCH, self->comm->rank);
        return;
    }
    send_note(self, leader, &(iris_note){++self->notes, .status = IRIS_PENDING});
    *note = (iris_note){.status = status, .culprit = (uint64_t)leader};
}

static iris_status explain(const iris_rendezvous *self, const iris_note *outcome, int leader)
{
    const iris_comm *comm = self->comm;
    const int culprit = (int)(outcome->culprit % (uint64_t)comm->size);
    switch (outcome->status) {
    case IRIS_OK:
        return IRIS_OK;
    case IRIS_ERR_MISMATCH:
        return iris_fail(IRIS_ERR_MISMATCH,
                         "ranks %d and %d list different members, or in another order; ranks that "
                         "share teams must create them alike, and in one order",
                         leader, culprit);
    case IRIS_ERR_TIMEOUT:
        return iris_fail(IRIS_ERR_TIMEOUT,
                         "gave up waiting for rank %d (IRIS_TIMEOUT is %g s); every member must "
                         "make the call",
                         culprit, self->timeout);
    case IRIS_ERR_PEER:
        return iris_fail_gone(culprit, iris_comm_presence(comm, culprit));
    default:
        return iris_fail(outcome->status, "it failed on rank %d, whose own error says why",
                         culprit);
    }
}

iris_status iris_rendezvous_meet(iris_rendezvous *self, const int *ranks, int count,
                                 iris_status status, iris_note *note)
{
    iris_first_error own = {0};
    iris_error_keep(&own, status);
    int leader = self->comm->rank;
    for (int i = 0; i < count; i++)
        leader = ranks[i] < leader ? ranks[i] : leader;
    note->is_answer = false;
    note->status = status;
    note->culprit = (uint64_t)self->comm->rank;
    if (leader == self->comm->rank)
        lead(self, ranks, count, note);
    else
        follow(self, leader, note);
    return status != IRIS_OK ? iris_error_restore(&own) : explain(self, note, leader);
}
