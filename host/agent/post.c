/* Posting transfers, and waiting for them.
 *
 * A thread that waits would only take a core from the agent's thread, so it takes the turns itself,
 * as the peer's helper, and the agent's thread stands back. That is not so for another host. */
#include "host/agent/transfer.h"
#include "lib/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define POST_BYTES ((size_t)256 << 10) /* moved before a post returns */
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

/* Holds the peer's lock, and leaves the rest to the agent's thread. */
static void take_last_turn(iris_peer *peer, size_t budget)
{
    iris_turn turn = iris_turn_at(iris_now(), true);
    turn.budget = budget;
    if (!peer->is_remote)
        take_turn(peer, &turn);
    if (peer->channel)
        iris_attend(peer->agent, peer->is_remote || iris_peer_has_ended(peer) ? 0 : turn.due);
}

static iris_status keep_notification(iris_transfer *transfer, const void *data, size_t bytes)
{
    if (bytes > IRIS_MAX_NOTIFICATION_BYTES)
        return iris_fail(IRIS_ERR_ARGUMENT, "the notification has %s, and the most is %s",
                         IRIS_SIZE(bytes), IRIS_SIZE(IRIS_MAX_NOTIFICATION_BYTES));
    if (bytes && !data)
        return iris_fail(IRIS_ERR_ARGUMENT, "the notification is NULL, with %zu bytes", bytes);
    if (bytes > transfer->notification_room) {
        char *larger = realloc(transfer->notification, bytes);
        if (!larger)
            return iris_fail_no_memory();
        transfer->notification = larger;
        transfer->notification_room = bytes;
    }
    if (bytes)
        memcpy(transfer->notification, data, bytes);
    return IRIS_OK;
}

int iris_transfer_gpu(const iris_transfer *transfer)
{
    if (!transfer || strcmp(iris_agent_backend(transfer->peer->agent), "cpu") == 0)
        return -1;
    iris_agent *agent = transfer->peer->agent;
    int gpu = -1;
    pthread_rwlock_rdlock(&agent->tables);
    for (size_t i = 0; i < transfer->piece_count && gpu < 0; i++) {
        const iris_region *region =
            iris_regions_at(&agent->memory.regions, transfer->pieces[i].local_slot);
        gpu = region ? region->gpu : -1;
    }
    pthread_rwlock_unlock(&agent->tables);
    return gpu < 0 ? iris_gpus_home(&agent->gpus) : gpu;
}

static iris_status mark_stream(const iris_transfer *transfer, iris_stream stream, iris_post *post)
{
    iris_gpus *gpus = &transfer->peer->agent->gpus;
    iris_driver *driver = gpus->loaded;
    bool capturing = false;
    if (iris_has_gpus(gpus))
        IRIS_TRY(iris_gpus_open(gpus, iris_transfer_gpu(transfer), &driver));
    if (stream)
        IRIS_TRY(driver->backend->is_capturing(driver, stream, &capturing));
    if (capturing)
        return iris_fail(IRIS_ERR_ARGUMENT, "stream %p is capturing, and a graph holds no transfer",
                         stream);
    post->event_driver = driver;
    return driver->backend->mark_stream(driver, stream, &post->event);
}

/* Holds the peer's lock. */
static iris_status begin(iris_transfer *transfer, const iris_stream *stream, const void *data,
                         iris_post post)
{
    if (transfer->result == IRIS_PENDING)
        return iris_fail(IRIS_ERR_BUSY, "the transfer is still running; wait for it, or cancel it");
    IRIS_TRY(keep_notification(transfer, data, post.notification_bytes));
    if (transfer->peer->is_remote)
        iris_remote_revive(transfer->peer);
    const bool has_ended = iris_peer_has_ended(transfer->peer);
    if (stream && !has_ended)
        IRIS_TRY(mark_stream(transfer, *stream, &post));
    free(transfer->post.failure.text);
    transfer->post = post;
    transfer->result = IRIS_PENDING;
    if (transfer->fd >= 0)
        eventfd_read(transfer->fd, &(eventfd_t){0});
    iris_transfer_enqueue(transfer);
    if (!has_ended)
        return IRIS_OK;
    const iris_status status = iris_peer_fail_ended(transfer->peer);
    iris_transfer_fail(transfer, status);
    return status;
}

/* Waking the agent's thread costs more than a small transfer. If the program is in the habit of
 * waiting, and only a wait can see the end, that thread's next look is soon enough. */
static void take_first_turn(iris_transfer *transfer, double now)
{
    iris_peer *peer = transfer->peer;
    if (transfer->post.notifies || transfer->fd >= 0 || now - peer->helped_at > IRIS_HELP_SECONDS) {
        take_last_turn(peer, POST_BYTES);
        return;
    }
    iris_turn turn = iris_turn_at(now, false);
    turn.budget = POST_BYTES;
    take_turn(peer, &turn);
    iris_turn_due(&turn, now + IRIS_HELP_SECONDS);
    iris_attend(peer->agent, turn.due);
}

static iris_status post(iris_transfer *transfer, const iris_stream *stream, const void *data,
                        size_t bytes)
{
    IRIS_NEED(transfer);
    iris_peer *peer = transfer->peer;
    const double now = iris_now();
    iris_peer_lock(peer);
    const iris_status status =
        begin(transfer, stream, data,
              (iris_post){.notifies = data != NULL, .notification_bytes = bytes, .posted_at = now});
    if (status == IRIS_OK) {
        take_first_turn(transfer, now);
        transfer->post.post_seconds =
            transfer->result == IRIS_PENDING ? iris_now() - now : transfer->post.seconds;
    }
    pthread_mutex_unlock(&peer->lock);
    return status;
}

static iris_status report(const iris_transfer *transfer, const char *call, iris_status status)
{
    return iris_agent_report(transfer ? transfer->peer->agent : NULL, call, status);
}

iris_status iris_transfer_post(iris_transfer *transfer, const void *notification, size_t bytes)
{
    return report(transfer, __func__, post(transfer, NULL, notification, bytes));
}

iris_status iris_transfer_post_after(iris_transfer *transfer, const void *notification,
                                     size_t bytes, iris_stream stream)
{
    return report(transfer, __func__, post(transfer, &stream, notification, bytes));
}

/* Holds the peer's lock. A batch's refusals count unless `of_the_rest`. */
static iris_status tell_outcome(const iris_transfer *transfer, bool of_the_rest)
{
    if (transfer->result == IRIS_PENDING)
        return IRIS_PENDING;
    if (transfer->post.posted_at == 0)
        return iris_fail(IRIS_ERR_ARGUMENT, "the transfer has not been posted");
    IRIS_TRY(iris_verdict_tell(&transfer->post.failure));
    for (size_t i = 0; !of_the_rest && transfer->refused_count; i++)
        IRIS_TRY(iris_verdict_tell(&transfer->requests[i]));
    return IRIS_OK;
}

static iris_status outcome(iris_transfer *transfer)
{
    const iris_status result = transfer->result;
    if (result == IRIS_OK || result == IRIS_PENDING)
        return result;
    iris_peer_lock(transfer->peer);
    const iris_status status = tell_outcome(transfer, false);
    pthread_mutex_unlock(&transfer->peer->lock);
    return status;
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

/* Only a tight loop of tests helps: the agent's thread must not stand back for an occasional one.
 */
static void help_if_polled(iris_transfer *transfer)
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

static void await_end(iris_transfer *transfer, double deadline)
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
        take_last_turn(peer, IRIS_TURN_BYTES);
    }
    while (transfer->result == IRIS_PENDING &&
           iris_condition_wait(&peer->changed, &peer->lock, deadline))
        continue;
    pthread_mutex_unlock(&peer->lock);
}

static iris_status wait_for(iris_transfer *transfer, double timeout)
{
    double deadline;
    IRIS_NEED(transfer);
    if (timeout == 0) {
        help_if_polled(transfer);
    } else {
        IRIS_TRY(iris_deadline_after(timeout, &deadline));
        await_end(transfer, deadline);
    }
    return outcome(transfer);
}

iris_status iris_transfer_test(iris_transfer *transfer)
{
    return report(transfer, __func__, wait_for(transfer, 0));
}

iris_status iris_transfer_wait(iris_transfer *transfer, double timeout)
{
    return report(transfer, __func__, wait_for(transfer, timeout));
}

static iris_status test_request(iris_transfer *batch, size_t index)
{
    IRIS_NEED(batch);
    if (index >= batch->request_count)
        return iris_fail(IRIS_ERR_ARGUMENT, "there is no request %zu in a batch of %zu", index,
                         batch->request_count);
    help_if_polled(batch);
    iris_peer_lock(batch->peer);
    iris_status status = iris_verdict_tell(&batch->requests[index]);
    if (status == IRIS_OK)
        status = tell_outcome(batch, true);
    pthread_mutex_unlock(&batch->peer->lock);
    return status;
}

iris_status iris_transfer_test_request(iris_transfer *batch, size_t index)
{
    return report(batch, __func__, test_request(batch, index));
}

static iris_status get_fd(iris_transfer *transfer, int *fd)
{
    IRIS_NEED(transfer);
    IRIS_NEED(fd);
    iris_peer_lock(transfer->peer);
    const bool has_ended = transfer->post.posted_at != 0 && transfer->result != IRIS_PENDING;
    if (transfer->fd < 0)
        transfer->fd = eventfd(has_ended, EFD_CLOEXEC | EFD_NONBLOCK);
    const int own = transfer->fd, code = errno;
    pthread_mutex_unlock(&transfer->peer->lock);
    if (own < 0)
        return iris_fail_errno(code, "creating the transfer's descriptor");
    *fd = own;
    return IRIS_OK;
}

iris_status iris_transfer_get_fd(iris_transfer *transfer, int *fd)
{
    return report(transfer, __func__, get_fd(transfer, fd));
}

static iris_status cancel(iris_transfer *transfer)
{
    IRIS_NEED(transfer);
    iris_peer *peer = transfer->peer;
    if (transfer->result != IRIS_PENDING)
        return IRIS_OK;
    const iris_first_error before = iris_error_save();
    iris_peer_lock(peer);
    if (transfer->result == IRIS_PENDING && transfer->post.step != IRIS_STEP_NOTIFIED) {
        iris_transfer_fail(transfer, iris_fail(IRIS_ERR_CANCELLED, "the transfer was cancelled"));
        take_last_turn(peer, POST_BYTES);
    }
    pthread_mutex_unlock(&peer->lock);
    iris_error_restore(&before);
    await_end(transfer, iris_agent_deadline(peer->agent, iris_now()));
    if (transfer->result != IRIS_PENDING)
        return IRIS_OK;
    return iris_fail(IRIS_ERR_TIMEOUT,
                     "after %g s, '%s' or the GPU is still in the middle of a copy, which may yet "
                     "land",
                     peer->agent->settings.timeout, peer->card.name);
}

iris_status iris_transfer_cancel(iris_transfer *transfer)
{
    return report(transfer, __func__, cancel(transfer));
}

static void free_or_orphan(iris_transfer *transfer)
{
    iris_peer *peer = iris_peer_ref(transfer->peer);
    iris_peer_lock(peer);
    transfer->is_orphan = transfer->result == IRIS_PENDING;
    if (!transfer->is_orphan)
        iris_transfer_free(transfer);
    pthread_mutex_unlock(&peer->lock);
    iris_peer_unref(peer);
}

iris_status iris_transfer_destroy(iris_transfer *transfer)
{
    if (!transfer)
        return IRIS_OK;
    const iris_status status = report(transfer, __func__, cancel(transfer));
    free_or_orphan(transfer);
    return status;
}

static iris_status get_info(iris_transfer *transfer, iris_transfer_info *info)
{
    IRIS_NEED(transfer);
    IRIS_NEED(info);
    if (info->size < sizeof info->size || info->size > 4096)
        return iris_fail(IRIS_ERR_ARGUMENT, "info.size is %zu; start from IRIS_TRANSFER_INFO_INIT",
                         info->size);
    iris_peer_lock(transfer->peer);
    const iris_post *last = &transfer->post;
    const iris_transfer_info known = {.size = info->size,
                                      .bytes = transfer->bytes,
                                      .blocks = transfer->block_count,
                                      .pieces = transfer->piece_count,
                                      .paths = last->paths,
                                      .fell_back = last->fell_back,
                                      .gpu_calls = last->gpu_calls,
                                      .posted_at = last->posted_at,
                                      .post_seconds = last->post_seconds,
                                      .seconds = last->seconds};
    pthread_mutex_unlock(&transfer->peer->lock);
    memcpy(info, &known, known.size < sizeof known ? known.size : sizeof known);
    return IRIS_OK;
}

iris_status iris_transfer_get_info(iris_transfer *transfer, iris_transfer_info *info)
{
    return report(transfer, __func__, get_info(transfer, info));
}

static iris_status see_through(iris_transfer *transfer, double deadline)
{
    await_end(transfer, deadline);
    IRIS_TRY(cancel(transfer));
    if (transfer->result != IRIS_ERR_CANCELLED || iris_peer_has_ended(transfer->peer))
        return outcome(transfer);
    return iris_fail(IRIS_ERR_TIMEOUT,
                     "the notification was not sent: '%s' takes no events, or earlier transfers to "
                     "it are still running",
                     transfer->peer->card.name);
}

static iris_status notify(iris_agent *agent, const char *peer, const void *data, size_t bytes,
                          double timeout)
{
    iris_transfer *transfer;
    double deadline;
    IRIS_TRY(iris_deadline_after(timeout, &deadline));
    IRIS_TRY(iris_transfer_create_empty(agent, peer, &transfer));
    iris_status status = post(transfer, NULL, data || bytes ? data : "", bytes);
    if (status == IRIS_OK)
        status = see_through(transfer, deadline);
    free_or_orphan(transfer);
    return status;
}

iris_status iris_agent_notify(iris_agent *agent, const char *peer, const void *data, size_t bytes,
                              double timeout)
{
    return iris_agent_report(agent, __func__, notify(agent, peer, data, bytes, timeout));
}
