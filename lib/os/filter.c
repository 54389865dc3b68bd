#include "lib/os/filter.h"

#include "lib/os/socket.h"
#include "lib/sanitizer.h"

#include <dirent.h>
#include <errno.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Where the words of the source address lie, from the start of the IP header. */
#define SOURCE_V4 12
#define SOURCE_V6 8
#define MOST_PER_HOST 10 /* instructions */
#define MILLISECONDS_TO_FILL 20
#define SINK_BACKLOG 1 /* with none, some kernels report a flood */

/* Listeners on one port are numbered in the order in which they came. */
enum {
    KEEP,
    DROP
};

typedef struct program {
    struct sock_filter *code;
    size_t length;
} program;

static void emit(program *out, uint16_t operation, uint32_t value, uint8_t if_so, uint8_t if_not)
{
    out->code[out->length++] = (struct sock_filter){operation, if_so, if_not, value};
}

static void emit_load(program *out, int offset)
{
    emit(out, BPF_LD | BPF_W | BPF_ABS, (uint32_t)(SKF_NET_OFF + offset), 0, 0);
}

static uint32_t word_of(const iris_ip *ip, size_t index)
{
    uint32_t word;
    memcpy(&word, ip->bytes + 4 * index, sizeof word);
    return ntohl(word);
}

/* Hosts that differ only in their last word. A run of neighbours is one range, so a cluster's
 * filter stays short. */
static void emit_last_words(program *out, const iris_ip *hosts, size_t count)
{
    for (size_t first = 0, last; first < count; first = last + 1) {
        for (last = first;
             last + 1 < count && word_of(&hosts[last + 1], 3) == word_of(&hosts[last], 3) + 1;)
            last++;
        if (last == first) {
            emit(out, BPF_JMP | BPF_JEQ, word_of(&hosts[first], 3), 0, 1);
        } else {
            emit(out, BPF_JMP | BPF_JGE, word_of(&hosts[first], 3), 0, 2);
            emit(out, BPF_JMP | BPF_JGT, word_of(&hosts[last], 3), 1, 0);
        }
        emit(out, BPF_RET, KEEP, 0, 0);
    }
}

static void emit_network(program *out, const iris_ip *hosts, size_t count)
{
    if (iris_ip_is_v4(*hosts)) {
        emit_load(out, SOURCE_V4);
        emit_last_words(out, hosts, count);
        return;
    }
    /* A comparison jumps at most 255 instructions, so a mismatch goes through a plain jump. */
    for (size_t word = 0; word < 3; word++) {
        emit_load(out, SOURCE_V6 + 4 * (int)word);
        emit(out, BPF_JMP | BPF_JEQ, word_of(hosts, word), word == 2, (uint8_t)(4 - 2 * word));
    }
    const size_t jump = out->length;
    emit(out, BPF_JMP | BPF_JA, 0, 0, 0);
    emit_load(out, SOURCE_V6 + 12);
    emit_last_words(out, hosts, count);
    out->code[jump].k = (uint32_t)(out->length - jump - 1);
}

iris_status iris_listener_admit(int listener, const iris_ip *hosts, size_t count)
{
    iris_ip own = {{0}};
    program filter = {calloc(MOST_PER_HOST * count + 1, sizeof *filter.code)};
    if (!filter.code)
        return iris_fail_no_memory();
    iris_tcp_bound_to(listener, &own, &(uint16_t){0});
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && memcmp(&hosts[end], &hosts[first], 12) == 0)
            end++;
        if (iris_ip_is_v4(hosts[first]) == iris_ip_is_v4(own))
            emit_network(&filter, hosts + first, end - first);
    }
    emit(&filter, BPF_RET, DROP, 0, 0);
    const struct sock_fprog whole = {(unsigned short)filter.length, filter.code};
    iris_status status = IRIS_OK;
    if (filter.length > BPF_MAXINSNS) {
        status = iris_fail(IRIS_ERR_UNSUPPORTED,
                           "%zu scattered addresses are too many for a socket filter", count);
    } else if (setsockopt(listener, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &whole, sizeof whole) !=
               0) {
        const int code = errno;
        status = iris_fail_errno(code, "attaching a socket filter");
        if (code == ENOMEM)
            iris_error_append("; raise net.core.optmem_max");
    }
    free(filter.code);
    return status;
}

iris_status iris_visit_descriptors(void (*visit)(int fd, void *user), void *user)
{
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return iris_fail_errno(errno, "opening /proc/self/fd");
    /* Most are other threads', which may be closing them. */
    iris_race_look_away(true);
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.')
            visit((int)strtol(entry->d_name, NULL, 10), user);
    iris_race_look_away(false);
    closedir(folder);
    return IRIS_OK;
}

typedef struct bound_listener {
    int fd, sink;
    iris_ip ip;
    uint16_t port;
} bound_listener;

/* Only dissolving a connection discards what it has received, and frees its port at once. */
static void dissolve(int fd)
{
    (void)!connect(fd, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr));
}

static void dissolve_if_accepted(int fd, void *user)
{
    const bound_listener *listener = user;
    iris_ip ip;
    uint16_t port;
    if (fd != listener->fd && fd != listener->sink && iris_tcp_bound_to(fd, &ip, &port) &&
        port == listener->port && iris_same_ip(ip, listener->ip))
        dissolve(fd);
}

static iris_status drop_callers(bound_listener *listener)
{
    for (int fd; (fd = iris_socket_accept(listener->fd)) >= 0; close(fd))
        dissolve(fd);
    return iris_visit_descriptors(dissolve_if_accepted, listener);
}

static iris_status open_sink(const bound_listener *listener, int *sink)
{
    iris_socket_address address;
    const socklen_t length = iris_ip_with_port(listener->ip, listener->port, &address);
    const int on = 1;
    *sink = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*sink < 0 || setsockopt(listener->fd, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on) != 0 ||
        setsockopt(*sink, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on) != 0 ||
        setsockopt(*sink, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(*sink, &address.any, length) != 0 || listen(*sink, SINK_BACKLOG) != 0)
        return iris_fail_errno(errno, "sharing a listener's port");
    return IRIS_OK;
}

/* A connection keeps its place in the queue after it is reset. */
static void fill_sink(const bound_listener *listener)
{
    for (int place = 0; place <= SINK_BACKLOG; place++) {
        const int fd = iris_tcp_dial(listener->ip, listener->port);
        if (fd < 0)
            return;
        poll(&(struct pollfd){fd, POLLOUT, 0}, 1, MILLISECONDS_TO_FILL);
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        close(fd);
    }
}

/* A handshake that has begun is beyond the filter, and has no descriptor yet. The lines start like
 * "0: 0100007F:A0C3 0100007F:9D14 03", with the local port and the state. */
static iris_status check_no_handshake(const bound_listener *listener)
{
    char line[256], port[8], state[8], own_port[8], half_open[8];
    bool found = false;
    FILE *table = fopen(iris_ip_is_v4(listener->ip) ? "/proc/thread-self/net/tcp"
                                                    : "/proc/thread-self/net/tcp6",
                        "re");
    if (!table)
        return iris_fail_errno(errno, "listing the TCP connections");
    snprintf(own_port, sizeof own_port, "%04X", listener->port);
    snprintf(half_open, sizeof half_open, "%02X", TCP_SYN_RECV);
    while (!found && fgets(line, sizeof line, table))
        found = sscanf(line, "%*s %*[0-9A-F]:%7s %*s %7s", port, state) == 2 &&
                strcmp(port, own_port) == 0 && strcmp(state, half_open) == 0;
    fclose(table);
    return found ? iris_fail(IRIS_ERR_SYSTEM,
                             "something called port %d before it could be shut; start again",
                             listener->port)
                 : IRIS_OK;
}

iris_status iris_listener_shut_out(int listener, int *sink)
{
    bound_listener bound = {listener, -1};
    iris_tcp_bound_to(listener, &bound.ip, &bound.port);
    /* A port cannot be shared while it has connections. */
    IRIS_TRY(drop_callers(&bound));
    IRIS_TRY(open_sink(&bound, sink));
    bound.sink = *sink;
    IRIS_TRY(iris_listener_admit(listener, NULL, 0));
    IRIS_TRY(check_no_handshake(&bound));
    fill_sink(&bound);
    return drop_callers(&bound);
}
