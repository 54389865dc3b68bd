/* The proxy's life, and which thread does its work when. */
#include "heap/proxy/state.h"

#include "heap/comm/order.h"
#include "heap/watchdog.h"
#include "lib/sanitizer.h"

#include <stdlib.h>
#include <string.h>

#define TIME_TO_CONNECT 30.0
/* While callers drive the proxy at least this often, its own thread only naps. */
#define STEADY_DRIVING 30e-6
#define NAP 500e-6
#define SPIN_ON_CPU 100e-6
#define SPIN_ON_GPU 2e-3
#define LONGEST_BLIND_SLEEP 1e-3
#define PASSES_PER_STEP 4

static bool serve_once(iris_proxy *proxy)
{
    const uint64_t sent_before = proxy->messages_sent;
    bool busy = iris_proxy_issue(proxy, false);
    busy |= !proxy->down && iris_worker_progress(&proxy->worker);
    const uint64_t clock = __atomic_load_n(&proxy->parts.status_page->clock, __ATOMIC_RELAXED);
    const bool ticked = clock != proxy->last_tick;
    proxy->last_tick = clock;
    if (ticked) {
        iris_connections_tick(proxy, clock);
        iris_inquiries_send(proxy);
    }
    for (int pass = 0; pass == 0 || (proxy->has_work && pass < PASSES_PER_STEP); pass++) {
        const bool has_work = proxy->has_work;
        proxy->has_work = false;
        iris_connections_serve(proxy, has_work);
        iris_trees_serve(proxy, ticked && pass == 0);
        busy |= has_work;
        if (has_work)
            iris_proxy_issue(proxy, true);
    }
    return busy || proxy->has_work || proxy->messages_sent != sent_before;
}

static iris_status work_on_device(void *proxy)
{
    return serve_once(proxy) ? IRIS_OK : IRIS_PENDING;
}

static bool work_with_device(iris_proxy *proxy)
{
    iris_driver *driver = proxy->parts.driver;
    if (!proxy->ucx_takes_gpu_memory)
        return serve_once(proxy);
    /* UCX uses whichever device is current. If this rank's is lost, requests still have to end. */
    const iris_status status = driver->backend->with_device(driver, work_on_device, proxy);
    return status == IRIS_OK || (status != IRIS_PENDING && serve_once(proxy));
}

/* With the lock held. Returns whether anything happened. The watchdog times the steps on a GPU. */
static bool take_step(iris_proxy *proxy)
{
    iris_status_page_ *status_page = proxy->parts.status_page;
    if (!proxy->on_gpu)
        return serve_once(proxy);
    __atomic_store_n(&status_page->proxy_busy_since,
                     __atomic_load_n(&status_page->clock, __ATOMIC_RELAXED) + 1, __ATOMIC_RELAXED);
    const bool busy = work_with_device(proxy);
    __atomic_store_n(&status_page->proxy_busy_since, 0, __ATOMIC_RELAXED);
    if (iris_proxy_was_stuck(proxy) && !proxy->down)
        atomic_store(&proxy->must_go_down, true);
    return busy;
}

/* A thread that waits anyway saves two hand-overs a message by doing the work itself. */
static void drive(void *argument)
{
    iris_proxy *proxy = argument;
    if (atomic_load_explicit(&proxy->must_go_down, memory_order_relaxed)) {
        iris_progress_wake(&proxy->progress, 0);
        return;
    }
    atomic_fetch_add(&proxy->caller_steps, 1);
    if (pthread_mutex_trylock(&proxy->lock) != 0)
        return;
    const bool busy = take_step(proxy);
    pthread_mutex_unlock(&proxy->lock);
    /* What was started here may need more work after this thread has left. */
    if (busy)
        iris_progress_wake(&proxy->progress, 0);
}

static void drive_from_kernel(iris_fifo_ *fifo)
{
    drive(fifo->server);
}

static void send_note(void *server, int rank, const iris_note *note)
{
    iris_proxy *proxy = server;
    iris_payload payload = {.owned = malloc(sizeof *note), .bytes = sizeof *note};
    if (!payload.owned)
        return; /* the rendezvous ends at its deadline */
    payload.data = memcpy(payload.owned, note, sizeof *note);
    pthread_mutex_lock(&proxy->lock);
    iris_connection *conn = iris_connection_to(proxy, rank);
    if (conn)
        iris_connection_send(conn, (iris_proxy_message){.kind = IRIS_PROXY_NOTE}, &payload);
    else
        free(payload.owned);
    pthread_mutex_unlock(&proxy->lock);
    iris_progress_wake(&proxy->progress, 0);
}

static bool is_driven(iris_proxy *proxy, double now)
{
    const uint64_t steps = atomic_exchange(&proxy->caller_steps, 0);
    const double since = now - proxy->counted_at;
    proxy->counted_at = now;
    return steps > 1 && (double)steps * STEADY_DRIVING > since;
}

/* A GPU cannot wake this thread, so it looks again after a small part of the time it was idle. */
static double time_to_sleep(const iris_proxy *proxy, double idle)
{
    if (proxy->on_gpu)
        return idle / 32 < LONGEST_BLIND_SLEEP ? idle / 32 + 1e-6 : LONGEST_BLIND_SLEEP;
    return proxy->in_ucx || proxy->acks_due != 0 || proxy->retired < atomic_load(&proxy->admitted)
               ? LONGEST_BLIND_SLEEP
               : IRIS_TICK_MILLISECONDS / 1e3;
}

static void step_of_thread(void *owner, iris_step *step)
{
    iris_proxy *proxy = owner;
    if (is_driven(proxy, step->now) || pthread_mutex_trylock(&proxy->lock) != 0) {
        iris_progress_nap(&proxy->progress, NAP);
        return;
    }
    /* Only here, because this thread sleeps on the worker. */
    if (atomic_exchange(&proxy->must_go_down, false))
        iris_connections_close(proxy);
    step->moved = take_step(proxy) || atomic_load(&proxy->must_go_down);
    const bool sleeps =
        step->then_sleep && !step->moved && (proxy->down || iris_worker_arm(&proxy->worker));
    step->due = sleeps ? step->now + time_to_sleep(proxy, step->now - proxy->progress.moved_at) : 0;
    proxy->progress.descriptors[0] = proxy->worker.descriptor;
    pthread_mutex_unlock(&proxy->lock);
    /* Its kernel may have found the lock taken. */
    if (sleeps && iris_proxy_has_request(proxy))
        step->due = 0;
}

static bool is_one_host(const iris_bootstrap *bootstrap)
{
    for (int rank = 1; rank < bootstrap->size; rank++)
        if (!iris_same_host(&bootstrap->identities[0], &bootstrap->identities[rank]))
            return false;
    return true;
}

/* Collective. Ranks of one host need listen to nobody else, unless the user has chosen devices. */
static iris_status choose_network(const iris_driver *driver, iris_bootstrap *bootstrap,
                                  iris_status status, iris_network *out)
{
    const bool stays_here = is_one_host(bootstrap) && !getenv("UCX_NET_DEVICES");
    iris_own_ips own = {0};
    iris_ports ports = {""};
    iris_host_facts facts = {0}, *all;
    if (status == IRIS_OK && !stays_here && (status = iris_ports_find(&ports)) == IRIS_OK &&
        (status = iris_own_ips_list(&own)) == IRIS_OK)
        iris_network_describe(&own, &ports, driver->devices[driver->device].pci, &facts);
    status = iris_bootstrap_gather(bootstrap, status, &facts, sizeof facts, (void **)&all);
    if (status == IRIS_OK) {
        if (stays_here)
            *out = (iris_network){"lo", "lo", AF_UNSPEC, .is_loopback = true};
        else
            iris_network_choose(&own, &ports, all, (size_t)bootstrap->size, out);
        free(all);
    }
    free(own.each);
    return status;
}

static iris_status acquire_resources(iris_proxy *proxy, const iris_bootstrap *bootstrap,
                                     const iris_network *network, iris_device *device)
{
    iris_driver *driver = proxy->parts.driver;
    const iris_worker_style style = {"256K", .zero_copy_from = "49K" /* above IRIS_EAGER_BYTES */};
    void *host, *for_kernels;
    if (!(proxy->connections = calloc((size_t)bootstrap->size, sizeof(iris_connection *))))
        return iris_fail_no_memory();
    IRIS_TRY(iris_worker_create(network, style, &proxy->worker));
    IRIS_TRY(iris_connections_listen(proxy));
    IRIS_TRY(driver->backend->allocate_pinned(driver, sizeof(iris_fifo_), &host, &for_kernels));
    proxy->fifo = host;
    proxy->fifo->server = proxy;
    device->fifo_ = for_kernels;
    device->serve_ = proxy->on_gpu ? NULL : drive_from_kernel;
    iris_trees_prepare(proxy);
    return iris_bounce_prepare(proxy, for_kernels);
}

static iris_status create(const iris_proxy_parts *parts, const iris_bootstrap *bootstrap,
                          const iris_network *network, iris_device *device, iris_proxy **out)
{
    iris_proxy *proxy = *out = calloc(1, sizeof *proxy);
    if (!proxy)
        return iris_fail_no_memory();
    proxy->parts = *parts;
    proxy->layout = bootstrap->layout;
    proxy->rank = bootstrap->rank;
    proxy->downed_by = -1;
    proxy->on_gpu = !iris_is_cpu(parts->driver);
    const double spin = proxy->on_gpu ? SPIN_ON_GPU : SPIN_ON_CPU;
    proxy->progress = (iris_progress){
        step_of_thread, proxy, parts->driver->wait_policy.crowded ? 0 : spin, {-1, -1}};
    pthread_mutex_init(&proxy->lock, NULL);
    parts->comm->serve = drive;
    parts->comm->server = proxy;
    parts->rendezvous->send = send_note;
    return acquire_resources(proxy, bootstrap, network, device);
}

/* An address has its worker's secret, so this is how the ranks come to trust each other. */
static iris_status swap_addresses(iris_proxy *proxy, iris_bootstrap *bootstrap)
{
    const uint64_t bytes = proxy->worker.address_bytes;
    uint64_t *all;
    IRIS_TRY(iris_bootstrap_gather(bootstrap, IRIS_OK, &bytes, sizeof bytes, (void **)&all));
    for (int rank = 0; rank < bootstrap->size; rank++)
        if (all[rank] > proxy->address_room)
            proxy->address_room = all[rank];
    free(all);
    char *padded = calloc(1, proxy->address_room + 1);
    if (padded)
        memcpy(padded, proxy->worker.address, bytes);
    const iris_status status =
        iris_bootstrap_gather(bootstrap, padded ? IRIS_OK : iris_fail_no_memory(), padded,
                              proxy->address_room, (void **)&proxy->addresses);
    free(padded);
    return status;
}

static bool all_have_heard(iris_proxy *proxy)
{
    bool heard = true;
    pthread_mutex_lock(&proxy->lock);
    for (const iris_connection *conn = proxy->first_connection; conn; conn = conn->next)
        heard &= !iris_connection_works(conn) || (conn->acknowledged == conn->sent && !conn->sends);
    pthread_mutex_unlock(&proxy->lock);
    return heard;
}

/* Whether every connection has acknowledged all its messages in time, or has failed. */
static bool await_acks(iris_proxy *proxy, double seconds)
{
    for (iris_wait wait = {.wait_policy = {seconds, true}}; !all_have_heard(proxy); drive(proxy))
        if (!iris_wait_more(&wait))
            return false;
    return true;
}

/* The tree's connections are how a death comes to be noticed. Making them now also shows a network
 * that does not work at start-up, and not in the middle of the job. */
static iris_status connect_to_parent(iris_proxy *proxy)
{
    const int parent = proxy->tree.parent;
    if (parent < 0)
        return IRIS_OK;
    pthread_mutex_lock(&proxy->lock);
    iris_connection *conn = iris_connection_to(proxy, parent);
    if (conn)
        iris_connection_send(conn, (iris_proxy_message){.kind = IRIS_PROXY_HELLO, .urgent = true},
                             NULL);
    pthread_mutex_unlock(&proxy->lock);
    const bool in_time = await_acks(proxy, TIME_TO_CONNECT);
    pthread_mutex_lock(&proxy->lock);
    const bool works = in_time && iris_connection_works(conn);
    pthread_mutex_unlock(&proxy->lock);
    return works ? IRIS_OK
                 : iris_fail(IRIS_ERR_PEER,
                             "rank %d cannot reach rank %d through UCX; check for a firewall, and "
                             "set UCX_NET_DEVICES to an interface that connects the hosts%s",
                             proxy->rank, parent,
                             proxy->worker.context.has_rdma
                                 ? ", or UCX_TLS=tcp if their RDMA adapters do not"
                                 : "");
}

static void start_deadlines(iris_proxy *proxy)
{
    const double timeout = proxy->parts.driver->wait_policy.timeout;
    pthread_mutex_lock(&proxy->lock);
    if (timeout != 0)
        proxy->timeout_ms = timeout * 1e3 > IRIS_LEAST_TIMEOUT_MS ? (uint64_t)(timeout * 1e3)
                                                                  : IRIS_LEAST_TIMEOUT_MS;
    pthread_mutex_unlock(&proxy->lock);
}

iris_status iris_proxy_start(const iris_proxy_parts *parts, iris_bootstrap *bootstrap,
                             iris_status status, iris_device *device, iris_proxy **out)
{
    iris_network network;
    IRIS_TRY(choose_network(parts->driver, bootstrap, status, &network));
    status = iris_bootstrap_agree(bootstrap, create(parts, bootstrap, &network, device, out));
    iris_proxy *proxy = *out;
    if (status != IRIS_OK || !proxy)
        return status;
    IRIS_TRY(swap_addresses(proxy, bootstrap));
    iris_log(parts->logger, IRIS_LOG_INFO, "%d of %d ranks are reached through UCX %s, on %s%s%s",
             bootstrap->size - proxy->layout->size, bootstrap->size, iris_ucx.get_version_string(),
             network.devices[0] ? network.devices : "any device",
             network.is_rdma_only ? " without TCP" : "",
             proxy->ucx_takes_gpu_memory ? "; adapters reach the GPU's heap directly" : "");
    IRIS_TRY(
        iris_bootstrap_agree(bootstrap, iris_progress_start(&proxy->progress, "iris-network")));
    IRIS_TRY(iris_bootstrap_agree(bootstrap, connect_to_parent(proxy)));
    start_deadlines(proxy);
    return IRIS_OK;
}

iris_status iris_proxy_drain(iris_proxy *proxy, bool all)
{
    iris_fifo_ *fifo = proxy->fifo;
    uint64_t posted = 0;
    for (int slot = 0; slot < IRIS_FIFO_SLOTS_; slot++) {
        const uint64_t ticket = __atomic_load_n(&fifo->requests[slot].posted, __ATOMIC_RELAXED);
        posted = ticket > posted ? ticket : posted;
    }
    iris_wait wait = iris_driver_wait(proxy->parts.driver);
    for (uint64_t needed = UINT64_MAX;; drive(proxy)) {
        if (needed == UINT64_MAX && atomic_load(&proxy->admitted) >= posted) {
            needed = all ? posted : atomic_load(&proxy->to_sync);
            __atomic_store_n(&fifo->awaited, needed, __ATOMIC_RELAXED);
        }
        if (__atomic_load_n(&fifo->retired, __ATOMIC_ACQUIRE) >= needed ||
            iris_proxy_was_stuck(proxy))
            break;
        if (!iris_wait_more(&wait))
            return iris_driver_timed_out(proxy->parts.driver);
    }
    iris_race_acquire(&fifo->retired);
    return IRIS_OK;
}

iris_status iris_proxy_failure(iris_proxy *proxy, int team, bool takes)
{
    pthread_mutex_lock(&proxy->lock);
    iris_tree *tree = proxy->trees[team];
    const iris_status status = tree ? iris_error_restore(&tree->failure) : IRIS_OK;
    if (tree && takes) {
        tree->failure.status = IRIS_OK;
        __atomic_store_n(&tree->status_page->transfer_failed, iris_proxy_was_stuck(proxy),
                         __ATOMIC_RELAXED);
    }
    pthread_mutex_unlock(&proxy->lock);
    return status;
}

void iris_proxy_leave(iris_proxy *proxy, double seconds)
{
    const iris_proxy_message goodbye = {.kind = IRIS_PROXY_DISCONNECT,
                                        .urgent = true,
                                        .signal = iris_abort_reason(proxy->parts.comm)};
    pthread_mutex_lock(&proxy->lock);
    iris_trees_serve(proxy, true);
    proxy->leaving = true;
    for (iris_connection *conn = proxy->first_connection; conn; conn = conn->next)
        if (iris_connection_works(conn))
            iris_connection_send(conn, goodbye, NULL);
    pthread_mutex_unlock(&proxy->lock);
    await_acks(proxy, seconds);
    atomic_store(&proxy->must_go_down, true);
    iris_progress_wake(&proxy->progress, 0);
}

void iris_proxy_destroy(iris_proxy *proxy)
{
    iris_driver *driver = proxy->parts.driver;
    iris_progress_destroy(&proxy->progress);
    iris_connections_close(proxy);
    for (iris_connection *conn = proxy->first_connection, *next; conn; conn = next) {
        next = conn->next;
        free(conn);
    }
    iris_trees_release(proxy);
    iris_bounce_release(proxy);
    if (proxy->fifo)
        driver->backend->release_pinned(driver, proxy->fifo);
    pthread_mutex_destroy(&proxy->lock);
    free(proxy->addresses);
    free(proxy->connections);
    free(proxy);
}
