/* How some ranks meet without the others, and before they have a communicator. Each sends a note to
 * the lowest of them, which combines the notes and answers. A rank has an inbox for every other. */
#pragma once

#include "heap/comm/comm.h"
#include "heap/layout.h"

#define IRIS_TEAM_WORDS (IRIS_MAX_TEAMS / 64)

typedef struct iris_note {
    uint64_t number; /* grows with each of a rank's; an answer repeats it */
    uint32_t is_answer;
    uint32_t status;                /* IRIS_PENDING withdraws the note before */
    uint64_t culprit;               /* the rank that the status is about */
    uint64_t subject;               /* what the ranks must agree on */
    uint64_t tag;                   /* all get the lowest rank's */
    uint64_t bits[IRIS_TEAM_WORDS]; /* all get those that every rank has set */
} iris_note;

/* A later note replaces an earlier one. The first word is 0 while it does. */
typedef struct iris_inbox {
    _Alignas(128) atomic_uint_fast64_t words[sizeof(iris_note) / 8];
    uint64_t answered; /* the last number that its owner is done with */
} iris_inbox;

typedef struct iris_rendezvous {
    const iris_comm *comm;
    size_t inboxes_at; /* from the start of a rank's slot: [rank][is_answer] */
    uint64_t notes;
    double timeout;                                              /* of the next meeting */
    void (*send)(void *server, int rank, const iris_note *note); /* to another domain */
} iris_rendezvous;

static inline size_t iris_inboxes_bytes(int ranks)
{
    return 2 * (size_t)ranks * sizeof(iris_inbox);
}

/* Puts a note into the inbox of a mapped rank. */
void iris_rendezvous_deliver(const iris_rendezvous *self, int from, int to, const iris_note *note);

/* Made by `ranks`, one call at a time on each. `note` brings this rank's subject, tag and bits, and
 * takes the outcome. It fails on all if one passes a failure, or if their subjects differ. */
iris_status iris_rendezvous_meet(iris_rendezvous *self, const int *ranks, int count,
                                 iris_status status, iris_note *note);
