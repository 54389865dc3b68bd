/* Unix and TCP sockets. None of them blocks. */
#pragma once

#include "lib/os/ip.h"

#include <stdatomic.h>
#include <sys/types.h>

/* The name is abstract, so it leaves no file and ends with its listener. Connecting fails with
 * IRIS_ERR_PEER once that is gone. */
iris_status iris_unix_listen(const char *kind, const uint64_t id[2], int *listener);
iris_status iris_unix_connect(const char *kind, const uint64_t id[2], int *connection);

/* The same for a socket that is a file. Listening makes it, and the caller removes it. */
#define IRIS_UNIX_PATH_BYTES 108
iris_status iris_unix_listen_at(const char *path, int *listener);
iris_status iris_unix_connect_at(const char *path, int *connection);

/* As send() and recv(), with at most one descriptor. The one received is left alone if none came,
 * and is IRIS_FD_LOST if this process had no room for it. */
#define IRIS_FD_LOST (-2)
ssize_t iris_send_with_fd(int connection, const void *data, size_t bytes, int fd);
ssize_t iris_receive_with_fd(int connection, void *data, size_t bytes, int *fd);

/* As accept(). */
int iris_socket_accept(int listener);

/* Fails unless the other end is this user's. Its process is 0 if this namespace cannot see it. */
iris_status iris_unix_identify(int connection, pid_t *process);

/* A socket that is bound but does not listen yet. Port 0 is replaced by the one chosen. */
iris_status iris_tcp_bind(const char *address, int *port, int *listener, bool *is_loopback);
iris_status iris_tcp_connect(const char *address, int port, double deadline, int *connection);

/* These give a descriptor, or -1 and errno. Port 0 is any. A connection is kept alive, and may not
 * stand yet. */
int iris_tcp_listen(iris_ip ip, uint16_t port);
int iris_tcp_dial(iris_ip ip, uint16_t port);

/* An idle connection then fails once the other host has been silent for two minutes. */
void iris_tcp_keep_alive(int connection);

/* Waits for poll() events until a time of iris_now(). */
iris_status iris_socket_await(int connection, short events, double deadline);

/* Adds the descriptor to an epoll set, edge-triggered, with `flag` as its data. */
iris_status iris_watch_fd(int poller, int fd, uint32_t events, atomic_bool *flag);

/* Closes a descriptor that may be watched, and that a forked child may share. -1 is accepted. */
void iris_close_watched(int poller, int fd);
