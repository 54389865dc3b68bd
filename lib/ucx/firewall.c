#include "lib/ucx/firewall.h"

#include "lib/os/filter.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* UCX does not say which sockets are its own. They are the listeners that came with the worker and
 * whose ports are in its address. */
typedef struct search {
    iris_firewall *firewall;
    ino_t *earlier;
    size_t earlier_count;
    const void *address;
    size_t address_bytes;
    iris_status status;
} search;

static pthread_mutex_t creating = PTHREAD_MUTEX_INITIALIZER;

static bool is_listener(int fd, ino_t *inode, uint16_t *port)
{
    int listens = 0;
    struct stat facts;
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
    if (!listens || !iris_tcp_bound_to(fd, &(iris_ip){{0}}, port) || fstat(fd, &facts) != 0)
        return false;
    *inode = facts.st_ino;
    return true;
}

static void note_earlier(int fd, void *user)
{
    search *found = user;
    ino_t inode;
    if (!is_listener(fd, &inode, &(uint16_t){0}))
        return;
    ino_t *more = realloc(found->earlier, (found->earlier_count + 1) * sizeof *more);
    if (more)
        (found->earlier = more)[found->earlier_count++] = inode;
    else
        found->status = iris_fail_no_memory();
}

static void note_if_new(int fd, void *user)
{
    search *found = user;
    ino_t inode;
    uint16_t port;
    if (found->status != IRIS_OK || !is_listener(fd, &inode, &port) ||
        !memmem(found->address, found->address_bytes, &(uint16_t){htons(port)}, sizeof port))
        return;
    for (size_t i = 0; i < found->earlier_count; i++)
        if (found->earlier[i] == inode)
            return;
    if (found->firewall->listener_count == IRIS_MOST_INTERFACES)
        found->status = iris_fail(IRIS_ERR_UNSUPPORTED,
                                  "UCX listens on more than %d interfaces; name some with "
                                  "UCX_NET_DEVICES",
                                  IRIS_MOST_INTERFACES);
    else
        found->firewall->listeners[found->firewall->listener_count++] = fd;
}

static iris_status shut_out(iris_firewall *firewall)
{
    for (size_t i = 0; i < firewall->listener_count; i++) {
        iris_ip ip = {{0}};
        iris_tcp_bound_to(firewall->listeners[i], &ip, &(uint16_t){0});
        if (!iris_ip_is_loopback(ip))
            IRIS_TRY(iris_listener_shut_out(firewall->listeners[i], &firewall->sinks[i]));
    }
    return IRIS_OK;
}

static iris_status find_new_ports(search *found, iris_worker_maker *create, void *user)
{
    IRIS_TRY(iris_visit_descriptors(note_earlier, found));
    IRIS_TRY(found->status);
    IRIS_TRY(create(user, &found->address, &found->address_bytes));
    IRIS_TRY(iris_visit_descriptors(note_if_new, found));
    IRIS_TRY(found->status);
    return shut_out(found->firewall);
}

iris_status iris_firewall_start(iris_firewall *firewall, iris_worker_maker *create, void *user)
{
    search found = {firewall};
    memset(firewall->sinks, -1, sizeof firewall->sinks);
    pthread_mutex_lock(&creating);
    const iris_status status = find_new_ports(&found, create, user);
    pthread_mutex_unlock(&creating);
    free(found.earlier);
    return status;
}

static size_t place_for(const iris_firewall *firewall, const iris_ip *host)
{
    size_t at = 0;
    while (at < firewall->host_count && memcmp(&firewall->hosts[at], host, sizeof *host) < 0)
        at++;
    return at;
}

static void shift(iris_firewall *firewall, size_t to, size_t from)
{
    const size_t count = firewall->host_count - from;
    memmove(firewall->hosts + to, firewall->hosts + from, count * sizeof *firewall->hosts);
    memmove(firewall->admissions + to, firewall->admissions + from,
            count * sizeof *firewall->admissions);
    firewall->host_count = to + count;
}

static iris_status apply(const iris_firewall *firewall)
{
    for (size_t i = 0; i < firewall->listener_count; i++)
        if (firewall->sinks[i] >= 0)
            IRIS_TRY(
                iris_listener_admit(firewall->listeners[i], firewall->hosts, firewall->host_count));
    return IRIS_OK;
}

iris_status iris_firewall_admit(iris_firewall *firewall, const iris_ip *hosts, size_t count)
{
    const size_t before = firewall->host_count, room = before + count + 1;
    iris_ip *more_hosts = realloc(firewall->hosts, room * sizeof *more_hosts);
    if (more_hosts)
        firewall->hosts = more_hosts;
    size_t *more_counts = realloc(firewall->admissions, room * sizeof *more_counts);
    if (more_counts)
        firewall->admissions = more_counts;
    if (!more_hosts || !more_counts)
        return iris_fail_no_memory();
    for (size_t i = 0; i < count; i++) {
        const size_t at = place_for(firewall, &hosts[i]);
        if (at == firewall->host_count || !iris_same_ip(firewall->hosts[at], hosts[i])) {
            shift(firewall, at + 1, at);
            firewall->hosts[at] = hosts[i];
            firewall->admissions[at] = 0;
        }
        firewall->admissions[at]++;
    }
    const iris_status status = firewall->host_count == before ? IRIS_OK : apply(firewall);
    if (status != IRIS_OK)
        iris_firewall_dismiss(firewall, hosts, count);
    return status;
}

void iris_firewall_dismiss(iris_firewall *firewall, const iris_ip *hosts, size_t count)
{
    const size_t before = firewall->host_count;
    for (size_t i = 0; i < count; i++) {
        const size_t at = place_for(firewall, &hosts[i]);
        if (at < firewall->host_count && --firewall->admissions[at] == 0)
            shift(firewall, at, at + 1);
    }
    if (firewall->host_count == before)
        return;
    /* Should this fail, the next change tries again. */
    const iris_first_error earlier = iris_error_save();
    (void)apply(firewall);
    iris_error_restore(&earlier);
}

void iris_firewall_end(iris_firewall *firewall, bool are_ports_closed)
{
    for (size_t i = 0; i < firewall->listener_count && are_ports_closed; i++)
        if (firewall->sinks[i] >= 0)
            close(firewall->sinks[i]);
    free(firewall->hosts);
    free(firewall->admissions);
    *firewall = (iris_firewall){0};
}
