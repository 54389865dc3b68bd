/* The program's threads take turns at a peer's transfers.
 *
 * A thread that waits would only take a core from the agent's thread, so it takes the turns itself,
 * as the peer's helper, and the agent's thread stands back. That is not so for another host. */
#include "host/agent/transfer.h"
#include "lib/thread.h"

#include <string.h>

#define IDLE_HELP_SECONDS 200e-6

/* Holds the peer's lock. Whatever a turn runs into belongs to a transfer, not to this call. */
static void take_turn(iris_peer *peer, iris_turn *turn)
{
    char before[IRIS_ERROR_BYTES];
    stpcpy(before, iris_error_text());
    iris_peer_advance(peer, turn);
    if (strcmp(before, iris_error_text()) != 0)
        iris_error_set("%s", before);
}

void iris_help_last_turn(iris_peer *peer, size_t budget)
{
    iris_turn turn = iris_turn_at(iris_now(), true);
    turn.budget = budget;
    if (!peer->is_remote)
        take_turn(peer, &turn);
    if (peer->channel)
        iris_attend(peer->agent, peer->is_remote || iris_peer_has_ended(peer) ? 0 : turn.due);
}

/* Waking the agent's thread costs more than a small transfer. If the program is in the habit of
 * waiting, and only a wait can see the end, that thread's next look is soon enough. */
void iris_help_first_turn(iris_transfer *transfer, double now)
{
    iris_peer *peer = transfer->peer;
    if (transfer->post.notifies || transfer->fd >= 0 || now - peer->helped_at > IRIS_HELP_SECONDS) {
        iris_help_last_turn(peer, IRIS_POST_BYTES);
        return;
    }
    iris_turn turn = iris_turn_at(now, false);
    turn.budget = IRIS_POST_BYTES;
    take_turn(peer, &turn);
    iris_turn_due(&turn, now + IRIS_HELP_SECONDS);
    iris_attend(peer->agent, turn.due);
}

/* Takes turns until the transfer ends, the deadline comes, or nothing moves for a while. */
static void help(iris_transfer *transfer, double deadline)
{
    iris_peer *peer = transfer->peer;
    double now = iris_now(), moved_at = now;
    do {
        iris_turn turn = iris_turn_at(now, false);
        if (iris_peer_try_lock(peer)) {
            take_turn(peer, &turn);
            pthread_mutex_unlock(&peer->lock);
        }
        if (!turn.moved)
            sched_yield();
        now = iris_now();
        moved_at = turn.moved ? now : moved_at;
    } while (transfer->result == IRIS_PENDING && now < deadline &&
             now - moved_at < IDLE_HELP_SECONDS);
    peer->helped_at = now;
}

static bool become_helper(iris_peer *peer)
{
    return !peer->is_remote && !atomic_exchange(&peer->has_helper, true);
}

/* A peer that has no channel any more may have outlived its agent's thread. */
static void stop_helping(iris_peer *peer)
{
    peer->has_helper = false;
    iris_peer_lock(peer);
    if (peer->channel)
        iris_attend(peer->agent,
                    iris_peer_has_ended(peer) ? 0 : peer->helped_at + IRIS_HELP_SECONDS);
    pthread_mutex_unlock(&peer->lock);
}

/* The agent's thread must not stand back for an occasional test. */
void iris_help_if_polled(iris_transfer *transfer)
{
    if (transfer->result != IRIS_PENDING)
        return;
    const bool is_tight = iris_now() - transfer->tested_at < IRIS_POLL_SECONDS;
    if (is_tight && become_helper(transfer->peer)) {
        help(transfer, 0);
        stop_helping(transfer->peer);
    } else if (is_tight) {
        sched_yield();
    }
    transfer->tested_at = iris_now();
}

void iris_help_await_end(iris_transfer *transfer, double deadline)
{
    iris_peer *peer = transfer->peer;
    if (transfer->result != IRIS_PENDING)
        return;
    const bool helps = become_helper(peer);
    if (helps) {
        help(transfer, deadline);
        stop_helping(peer);
    }
    if (transfer->result != IRIS_PENDING)
        return;
    iris_peer_lock(peer);
    if (helps) {
        peer->helped_at = 0;
        iris_help_last_turn(peer, IRIS_TURN_BYTES);
    }
    while (transfer->result == IRIS_PENDING &&
           iris_condition_wait(&peer->changed, &peer->lock, deadline))
        continue;
    pthread_mutex_unlock(&peer->lock);
}
