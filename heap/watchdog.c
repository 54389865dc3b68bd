#include "heap/watchdog.h"

#include "heap/comm/activity.h"
#include "lib/thread.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define PROXY_GRACE 0.5 /* seconds beyond the timeout */
#define MILLISECONDS_TO_ANSWER 1000
#define MILLISECONDS_BETWEEN_WAITS 500

iris_status iris_watchdog_prepare(iris_comm_slot *slot)
{
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    const int code = pthread_mutex_init(&slot->life, &kind);
    pthread_mutexattr_destroy(&kind);
    return code == 0 ? IRIS_OK : iris_fail_errno(code, "creating a robust mutex");
}

static void check_peer(iris_comm_slot *slot)
{
    if (atomic_load(&slot->presence) != IRIS_PRESENT || !atomic_load(&slot->watched))
        return;
    const int code = pthread_mutex_trylock(&slot->life);
    if (code == EOWNERDEAD)
        iris_comm_slot_mark(slot, IRIS_DIED);
    if (code == EOWNERDEAD || code == 0)
        pthread_mutex_unlock(&slot->life);
}

static void check_peers(const iris_watchdog *watchdog)
{
    const iris_comm *comm = watchdog->root.comm;
    for (int peer = 0; peer < comm->size; peer++)
        if (comm->slots[peer] && peer != comm->rank)
            check_peer(comm->slots[peer]);
    for (const iris_watched *each = &watchdog->root; each; each = each->next)
        if (iris_comm_has_lost_a_rank(each->comm))
            __atomic_store_n(&each->status_page->rank_is_gone, 1, __ATOMIC_RELEASE);
}

/* A GPU's driver can block the proxy thread until kernels end that wait for that thread. */
static void check_proxy(const iris_watchdog *watchdog, uint64_t clock)
{
    iris_status_page_ *status_page = watchdog->root.status_page;
    const double timeout = watchdog->timeout;
    const uint64_t turn = __atomic_load_n(&status_page->proxy_busy_since, __ATOMIC_RELAXED);
    if (timeout == 0 || !turn || (double)clock < (double)turn + 1e3 * (timeout + PROXY_GRACE))
        return;
    for (const iris_watched *each = &watchdog->root; each; each = each->next)
        __atomic_store_n(&each->status_page->transfer_failed, 1, __ATOMIC_RELAXED);
    __atomic_store_n(&status_page->proxy_is_stuck, 1, __ATOMIC_RELEASE);
}

/* A kernel that polls a rank which it cannot reach never ends, so no call would report that. */
static void check_refusal(const iris_watchdog *watchdog, iris_watched *each)
{
    const int peer = __atomic_load_n(&each->status_page->refused_peer, __ATOMIC_RELAXED);
    each->refusal_ticks = peer == each->comm->rank ? 0 : each->refusal_ticks + 1;
    if (each->refusal_ticks == 2000 / IRIS_TICK_MILLISECONDS)
        iris_log(watchdog->logger, IRIS_LOG_WARN,
                 "a kernel was given peer %d, which is not mapped or does not exist, and "
                 "the host has not made a call since",
                 peer);
}

static void show_call(const iris_watchdog *watchdog)
{
    const char *call = NULL,
               *last = atomic_load_explicit(&watchdog->last_call, memory_order_relaxed);
    for (const iris_watched *each = &watchdog->root; each && !call; each = each->next)
        call = atomic_load_explicit(&each->call, memory_order_relaxed);
    iris_activity activity = {.is_in_call = call != NULL};
    snprintf(activity.call, sizeof activity.call, "%s", call ? call : last ? last : "iris_init");
    iris_activity_show(&watchdog->root.comm->slots[watchdog->root.comm->rank]->activity, &activity);
}

/* A long wait shows itself again and again, so a pause means that the next is another. */
static void check_waits(const iris_watchdog *watchdog, iris_watched *each, uint64_t now)
{
    if (each->first_seen && now - each->last_seen > MILLISECONDS_BETWEEN_WAITS) {
        each->first_seen = each->has_warned = false;
        memset(each->awaited, 0, sizeof each->awaited);
    }
    for (int i = 0; i < IRIS_AWAITED_; i++) {
        int32_t *shown = &each->status_page->awaited[i];
        if (!__atomic_load_n(shown, __ATOMIC_RELAXED))
            continue;
        each->awaited[i] = __atomic_exchange_n(shown, 0, __ATOMIC_RELAXED);
        each->last_seen = now;
    }
    if (each->last_seen != now || each->has_warned)
        return;
    if (!each->first_seen) {
        each->first_seen = now;
        iris_activities_ask(each->comm);
    } else if (iris_activities_are_known(each->comm) ||
               now - each->first_seen > MILLISECONDS_TO_ANSWER) {
        each->has_warned = true;
        iris_warn_of_wait(each->comm, watchdog->logger,
                          atomic_load_explicit(&each->call, memory_order_relaxed), each->awaited);
    }
}

static void *watchdog_main(void *argument)
{
    iris_watchdog *watchdog = argument;
    const iris_comm *comm = watchdog->root.comm;
    iris_comm_slot *own = comm->slots[comm->rank];
    pthread_mutex_lock(&own->life);
    atomic_store(&own->watched, true);

    pthread_mutex_lock(&watchdog->lock);
    watchdog->running = true;
    pthread_cond_signal(&watchdog->changed);
    for (iris_stopwatch ran = {iris_now()}; !watchdog->stopping;) {
        check_peers(watchdog);
        show_call(watchdog);
        iris_condition_wait(&watchdog->changed, &watchdog->lock,
                            ran.read_at + IRIS_TICK_MILLISECONDS / 1e3);
        const uint64_t clock = (uint64_t)(iris_stopwatch_read(&ran, iris_now()) * 1e3);
        for (iris_watched *each = &watchdog->root; each; each = each->next) {
            __atomic_store_n(&each->status_page->clock, clock, __ATOMIC_RELAXED);
            check_refusal(watchdog, each);
            check_waits(watchdog, each, clock + 1);
        }
        check_proxy(watchdog, clock);
    }
    pthread_mutex_unlock(&watchdog->lock);
    pthread_mutex_unlock(&own->life);
    return NULL;
}

static void destroy_locks(iris_watchdog *watchdog)
{
    pthread_cond_destroy(&watchdog->changed);
    pthread_mutex_destroy(&watchdog->lock);
}

iris_status iris_watchdog_start(iris_watchdog *watchdog, const iris_comm *comm,
                                iris_status_page_ *status_page, const iris_logger *logger)
{
    watchdog->logger = logger;
    watchdog->timeout = comm->wait_policy.timeout;
    watchdog->root = (iris_watched){comm, status_page};
    pthread_mutex_init(&watchdog->lock, NULL);
    iris_condition_init(&watchdog->changed);
    const iris_status status =
        iris_thread_start("iris-watchdog", NULL, watchdog_main, watchdog, &watchdog->thread);
    if (status != IRIS_OK) {
        destroy_locks(watchdog);
        return status;
    }
    pthread_mutex_lock(&watchdog->lock);
    while (!watchdog->running)
        pthread_cond_wait(&watchdog->changed, &watchdog->lock);
    pthread_mutex_unlock(&watchdog->lock);
    return IRIS_OK;
}

void iris_watchdog_stop(iris_watchdog *watchdog)
{
    if (!watchdog->running)
        return;
    pthread_mutex_lock(&watchdog->lock);
    watchdog->stopping = true;
    pthread_cond_signal(&watchdog->changed);
    pthread_mutex_unlock(&watchdog->lock);
    pthread_join(watchdog->thread, NULL);
    destroy_locks(watchdog);
    watchdog->running = false;
}

void iris_watchdog_add(iris_watchdog *watchdog, iris_watched *team)
{
    pthread_mutex_lock(&watchdog->lock);
    team->status_page->clock = watchdog->root.status_page->clock;
    team->next = watchdog->root.next;
    watchdog->root.next = team;
    pthread_mutex_unlock(&watchdog->lock);
}

void iris_watchdog_remove(iris_watchdog *watchdog, const iris_watched *team)
{
    pthread_mutex_lock(&watchdog->lock);
    for (iris_watched *each = &watchdog->root; each; each = each->next)
        if (each->next == team)
            each->next = team->next;
    pthread_mutex_unlock(&watchdog->lock);
}
