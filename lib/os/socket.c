#include "lib/os/socket.h"

#include "lib/system.h"
#include "lib/wait.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_TYPE (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)

static iris_status open_socket(int family, int *out)
{
    iris_reserve_standard_fds();
    *out = socket(family, SOCKET_TYPE, 0);
    return *out >= 0 ? IRIS_OK : iris_fail_errno(errno, "creating a socket");
}

static iris_status keep_if(iris_status status, int fd, int *out)
{
    if (status == IRIS_OK)
        *out = fd;
    else
        close(fd);
    return status;
}

static socklen_t unix_name(const char *kind, const uint64_t id[2], struct sockaddr_un *out)
{
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length = snprintf(out->sun_path + 1, sizeof out->sun_path - 1,
                                "iris-%s-%016" PRIx64 "%016" PRIx64, kind, id[0], id[1]);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static struct sockaddr_un unix_path(const char *path)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path, sizeof name.sun_path, "%s", path);
    return name;
}

static iris_status listen_by_name(struct sockaddr_un name, socklen_t length, int *listener)
{
    int fd;
    IRIS_TRY(open_socket(AF_UNIX, &fd));
    const bool listens = bind(fd, (struct sockaddr *)&name, length) == 0 && !listen(fd, SOMAXCONN);
    return keep_if(listens ? IRIS_OK : iris_fail_errno(errno, "listening on a Unix socket"), fd,
                   listener);
}

iris_status iris_unix_listen(const char *kind, const uint64_t id[2], int *listener)
{
    struct sockaddr_un name;
    const socklen_t length = unix_name(kind, id, &name);
    return listen_by_name(name, length, listener);
}

iris_status iris_unix_listen_at(const char *path, int *listener)
{
    return listen_by_name(unix_path(path), sizeof(struct sockaddr_un), listener);
}

iris_status iris_unix_identify(int connection, pid_t *process)
{
    struct ucred other;
    socklen_t size = sizeof other;
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &other, &size) != 0)
        return iris_fail_errno(errno, "asking who is at a socket");
    if (other.uid != geteuid())
        return iris_fail(IRIS_ERR_UNSUPPORTED,
                         "it runs as user %u; peers on one host must be the same user",
                         (unsigned)other.uid);
    *process = other.pid;
    return IRIS_OK;
}

static iris_status connect_by_name(struct sockaddr_un name, socklen_t length, int *connection)
{
    int fd;
    IRIS_TRY(open_socket(AF_UNIX, &fd));
    iris_status status;
    if (connect(fd, (struct sockaddr *)&name, length) == 0)
        status = iris_unix_identify(fd, &(pid_t){0});
    else if (errno == ECONNREFUSED || errno == ENOENT)
        status = iris_fail(IRIS_ERR_PEER, "it has ended");
    else if (errno == EAGAIN)
        status = iris_fail(IRIS_ERR_TIMEOUT, "it accepts no connections; is it stopped?");
    else
        status = iris_fail_errno(errno, "connecting to its Unix socket");
    return keep_if(status, fd, connection);
}

iris_status iris_unix_connect(const char *kind, const uint64_t id[2], int *connection)
{
    struct sockaddr_un name;
    const socklen_t length = unix_name(kind, id, &name);
    return connect_by_name(name, length, connection);
}

iris_status iris_unix_connect_at(const char *path, int *connection)
{
    return connect_by_name(unix_path(path), sizeof(struct sockaddr_un), connection);
}

typedef union control_data {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} control_data;

ssize_t iris_send_with_fd(int connection, const void *data, size_t bytes, int fd)
{
    control_data control;
    memset(&control, 0, sizeof control);
    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof fd);
    const struct msghdr message = {.msg_iov = &(struct iovec){(void *)data, bytes},
                                   .msg_iovlen = 1,
                                   .msg_control = fd >= 0 ? &control : NULL,
                                   .msg_controllen = fd >= 0 ? sizeof control : 0};
    return sendmsg(connection, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

ssize_t iris_receive_with_fd(int connection, void *data, size_t bytes, int *fd)
{
    control_data control = {{0}};
    /* Room for exactly one descriptor: the kernel closes any others. */
    struct msghdr message = {.msg_iov = &(struct iovec){data, bytes},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof *fd)};
    iris_reserve_standard_fds();
    const ssize_t received = recvmsg(connection, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
    if (received <= 0)
        return received;
    if (control.header.cmsg_type == SCM_RIGHTS && control.header.cmsg_len == CMSG_LEN(sizeof *fd))
        memcpy(fd, control.bytes + CMSG_LEN(0), sizeof *fd);
    else if (message.msg_flags & MSG_CTRUNC)
        *fd = IRIS_FD_LOST;
    return received;
}

int iris_socket_accept(int listener)
{
    iris_reserve_standard_fds();
    return accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
}

static iris_status look_up(const char *address, int port, struct addrinfo **out)
{
    char service[16];
    if (port < 0 || port > 65535)
        return iris_fail(IRIS_ERR_ARGUMENT, "port %d is not between 0 and 65535", port);
    if (iris_has_control_characters(address))
        return iris_fail(IRIS_ERR_ARGUMENT, "the address '%.200s' has a control character",
                         address);
    iris_reserve_standard_fds();
    snprintf(service, sizeof service, "%d", port);
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    const int code = getaddrinfo(address, service, &wanted, out);
    if (code == EAI_SYSTEM)
        return iris_fail_errno(errno, "looking up an address");
    return code == 0 ? IRIS_OK
                     : iris_fail(IRIS_ERR_ARGUMENT, "'%.200s' is not an address: %s", address,
                                 gai_strerror(code));
}

static iris_status bind_to(const struct addrinfo *place, int *port, int *listener)
{
    struct sockaddr_in6 bound = {0}; /* the port lies where it does in sockaddr_in */
    socklen_t length = sizeof bound;
    int fd;
    IRIS_TRY(open_socket(place->ai_family, &fd));
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, place->ai_addr, place->ai_addrlen) != 0 ||
        getsockname(fd, (struct sockaddr *)&bound, &length) != 0) {
        const int code = errno;
        iris_error_set_errno(code, "binding");
        if (code == EADDRINUSE)
            iris_error_append("; choose another port, or 0 for any");
        close(fd);
        return code == EADDRINUSE ? IRIS_ERR_BUSY : IRIS_ERR_SYSTEM;
    }
    *port = ntohs(bound.sin6_port);
    *listener = fd;
    return IRIS_OK;
}

/* A port that is taken is an error even if another of the name's addresses has it free. */
iris_status iris_tcp_bind(const char *address, int *port, int *listener, bool *is_loopback)
{
    struct addrinfo *places;
    IRIS_TRY(look_up(address, *port, &places));
    iris_status status = IRIS_ERR_SYSTEM;
    for (const struct addrinfo *place = places; place && status == IRIS_ERR_SYSTEM;
         place = place->ai_next) {
        status = bind_to(place, port, listener);
        *is_loopback = iris_ip_is_loopback(iris_ip_of(place->ai_addr));
    }
    freeaddrinfo(places);
    return status == IRIS_ERR_BUSY ? IRIS_ERR_SYSTEM : status;
}

iris_status iris_socket_await(int connection, short events, double deadline)
{
    struct pollfd wanted = {connection, events, 0};
    for (double left; (left = deadline - iris_now()) > 0;)
        if (poll(&wanted, 1, left < 1000 ? (int)(left * 1e3) + 1 : 1000000) > 0)
            return IRIS_OK;
    return iris_fail(IRIS_ERR_TIMEOUT, "it did not answer in time");
}

static iris_status connect_to(const struct addrinfo *place, double deadline, int *connection)
{
    int fd;
    IRIS_TRY(open_socket(place->ai_family, &fd));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    iris_status status = IRIS_OK;
    int code = connect(fd, place->ai_addr, place->ai_addrlen) == 0 ? 0 : errno;
    if (code == EINPROGRESS && (status = iris_socket_await(fd, POLLOUT, deadline)) == IRIS_OK)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof code});
    if (status == IRIS_OK && code != 0) {
        iris_error_set_errno(code, "connecting");
        status = IRIS_ERR_PEER;
    }
    return keep_if(status, fd, connection);
}

iris_status iris_tcp_connect(const char *address, int port, double deadline, int *connection)
{
    struct addrinfo *places;
    IRIS_TRY(look_up(address, port, &places));
    iris_status status = IRIS_ERR_PEER;
    for (const struct addrinfo *place = places; place && status != IRIS_OK; place = place->ai_next)
        status = connect_to(place, deadline, connection);
    freeaddrinfo(places);
    return status;
}

static int keep_fd_if(bool works, int fd)
{
    const int code = errno;
    if (!works && fd >= 0)
        close(fd);
    errno = code;
    return works ? fd : -1;
}

int iris_tcp_listen(iris_ip ip, uint16_t port)
{
    iris_socket_address address;
    const socklen_t length = iris_ip_with_port(ip, port, &address);
    iris_reserve_standard_fds();
    const int fd = socket(address.any.sa_family, SOCKET_TYPE, 0);
    if (fd >= 0 && port)
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return keep_fd_if(fd >= 0 && !bind(fd, &address.any, length) && !listen(fd, SOMAXCONN), fd);
}

void iris_tcp_keep_alive(int connection)
{
    setsockopt(connection, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    setsockopt(connection, IPPROTO_TCP, TCP_KEEPIDLE, &(int){60}, sizeof(int));
    setsockopt(connection, IPPROTO_TCP, TCP_KEEPINTVL, &(int){10}, sizeof(int));
    setsockopt(connection, IPPROTO_TCP, TCP_KEEPCNT, &(int){6}, sizeof(int));
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

int iris_tcp_dial(iris_ip ip, uint16_t port)
{
    iris_socket_address address;
    const socklen_t length = iris_ip_with_port(ip, port, &address);
    iris_reserve_standard_fds();
    const int fd = socket(address.any.sa_family, SOCKET_TYPE, 0);
    if (fd >= 0)
        iris_tcp_keep_alive(fd);
    return keep_fd_if(fd >= 0 && (!connect(fd, &address.any, length) || errno == EINPROGRESS), fd);
}

iris_status iris_watch_fd(int poller, int fd, uint32_t events, atomic_bool *flag)
{
    struct epoll_event wanted = {events | EPOLLET, {.ptr = (void *)flag}};
    return epoll_ctl(poller, EPOLL_CTL_ADD, fd, &wanted) == 0
               ? IRIS_OK
               : iris_fail_errno(errno, "watching a descriptor");
}

void iris_close_watched(int poller, int fd)
{
    if (fd < 0)
        return;
    epoll_ctl(poller, EPOLL_CTL_DEL, fd, NULL);
    shutdown(fd, SHUT_RDWR);
    close(fd);
}
