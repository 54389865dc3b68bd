#include "agent/transport/shm.h"

#include "agent/core/framing.h"
#include "agent/transport/folder.h"
#include "agent/transport/gate.h"
#include "lib/copy/policy.h"
#include "lib/cpu/memfd.h"
#include "lib/os/process.h"
#include "lib/os/socket.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#define RING_BYTES ((size_t)1 << 20)
#define MOST_FDS 4
#define WRAP 0 /* in place of a message's size: the next one is at the ring's start */

/* Each end writes its own, except that the other clears `arming` when it rings the doorbell. In
 * each ring, the reader's `consumed` <= the writer's `written` <= `consumed` + RING_BYTES. */
typedef struct shared_end {
    _Alignas(128) _Atomic uint64_t written;
    _Atomic int cpu;                         /* that wrote last */
    _Alignas(128) _Atomic uint64_t consumed; /* of the other end's ring */
    _Alignas(128) _Atomic uint64_t access;
    _Alignas(128) _Atomic uint32_t arming;
    _Atomic uint32_t reason;
} shared_end;

typedef struct shared {
    shared_end ends[2];
    _Alignas(128) _Atomic uint64_t gates[IRIS_GATE_WORDS];
    _Alignas(4096) char rings[2][RING_BYTES];
} shared;

typedef struct ring {
    iris_channel base;
    shared *memory;
    shared_end *own, *other;
    char *out, *in;
    uint64_t written, seen_consumed, reserved_at;
    uint64_t consumed, seen_written;
    size_t peeked_bytes;
    enum iris_arming arming;
    int poller, socket, process_fd;
    atomic_bool socket_is_ready, process_has_ended;
    bool broken;
    int fds[MOST_FDS];
    int fd_count;
    iris_ring_tuner tuner;
} ring;

static ring *ring_of(iris_channel *channel)
{
    return (ring *)channel;
}

static size_t record_bytes(size_t message_bytes)
{
    return (message_bytes + 63) / 64 * 64;
}

static void wake_other(ring *self, enum iris_arming least)
{
    if (atomic_load(&self->other->arming) >= least && atomic_exchange(&self->other->arming, 0))
        iris_send_with_fd(self->socket, "", 1, -1);
}

static iris_message *reserve(iris_channel *channel, size_t bytes)
{
    ring *self = ring_of(channel);
    const size_t to_end = RING_BYTES - self->written % RING_BYTES;
    self->reserved_at = self->written + (record_bytes(bytes) > to_end ? to_end : 0);
    const uint64_t end = self->reserved_at + record_bytes(bytes);
    if (end - self->seen_consumed > RING_BYTES) {
        self->seen_consumed = atomic_load(&self->other->consumed);
        iris_channel_acquires(channel);
    }
    if (end - self->seen_consumed > RING_BYTES)
        return NULL;
    return (iris_message *)(void *)(self->out + self->reserved_at % RING_BYTES);
}

static void send_message(iris_channel *channel, iris_message *message)
{
    ring *self = ring_of(channel);
    if (self->reserved_at != self->written)
        ((iris_message *)(void *)(self->out + self->written % RING_BYTES))->bytes = WRAP;
    self->written = self->reserved_at + record_bytes(message->bytes);
    iris_channel_releases(channel);
    atomic_store_explicit(&self->own->cpu, sched_getcpu(), memory_order_relaxed);
    atomic_store(&self->own->written, self->written);
    wake_other(self, IRIS_ARM_FOR_MESSAGE);
}

static const iris_message *peek(iris_channel *channel)
{
    ring *self = ring_of(channel);
    if (self->consumed == self->seen_written) {
        self->seen_written = atomic_load(&self->other->written);
        channel->sender_cpu = atomic_load_explicit(&self->other->cpu, memory_order_relaxed);
    }
    if (self->consumed == self->seen_written)
        return NULL;
    iris_channel_acquires(channel);
    const size_t at = self->consumed % RING_BYTES;
    const bool wraps = ((const iris_message *)(void *)(self->in + at))->bytes == WRAP;
    const iris_message *message = (void *)(self->in + (wraps ? 0 : at));
    const size_t bytes = record_bytes(message->bytes);
    self->peeked_bytes = bytes + (wraps ? RING_BYTES - at : 0);
    if (iris_message_is_sound(message) && (wraps || bytes <= RING_BYTES - at) &&
        self->peeked_bytes <= self->seen_written - self->consumed &&
        self->seen_written - self->consumed <= RING_BYTES)
        return message;
    self->broken = true;
    return NULL;
}

static void consume(iris_channel *channel)
{
    ring *self = ring_of(channel);
    iris_channel_releases(channel);
    atomic_store(&self->own->consumed, self->consumed += self->peeked_bytes);
    wake_other(self, IRIS_ARM_FOR_MESSAGE_OR_ROOM);
}

/* Ringing the doorbell disarms this end. So whoever drains the socket arms it again, and then looks
 * at the rings. */
static void drain_socket(ring *self)
{
    for (ssize_t received = 1; received > 0;) {
        char doorbells[64];
        int fd = -1;
        received = iris_receive_with_fd(self->socket, doorbells, sizeof doorbells, &fd);
        self->broken |= received == 0 || (received < 0 && errno != EAGAIN && errno != EINTR);
        if (fd != -1 && self->fd_count < MOST_FDS)
            self->fds[self->fd_count++] = fd;
        else if (fd >= 0)
            close(fd);
    }
    atomic_store(&self->own->arming, self->arming);
}

static void arm(iris_channel *channel, enum iris_arming arming)
{
    ring *self = ring_of(channel);
    self->arming = arming;
    if (atomic_load(&self->socket_is_ready) && atomic_exchange(&self->socket_is_ready, false))
        drain_socket(self);
    else if (atomic_load(&self->own->arming) != arming)
        atomic_store(&self->own->arming, arming);
}

/* A forked child keeps a dead process's sockets open, so the process is watched too. */
static enum iris_close_reason close_reason(iris_channel *channel, bool ask_now)
{
    ring *self = ring_of(channel);
    struct pollfd signs[] = {{self->socket, POLLRDHUP, 0}, {self->process_fd, POLLIN, 0}};
    if (ask_now && !channel->in_process && poll(signs, 2, 0) > 0)
        self->broken = true;
    self->broken |= atomic_load(&self->process_has_ended);
    const uint32_t reason = atomic_load(&self->other->reason);
    if (reason)
        iris_channel_acquires(channel);
    if (reason == IRIS_CLOSED_DETACHED || reason == IRIS_CLOSED_LEFT)
        return (enum iris_close_reason)reason;
    return self->broken ? IRIS_CLOSED_DIED : IRIS_STILL_OPEN;
}

static void close_ring(iris_channel *channel, enum iris_close_reason reason)
{
    ring *self = ring_of(channel);
    iris_channel_releases(channel);
    atomic_store(&self->own->reason, reason);
    iris_close_watched(self->poller, self->socket);
    iris_close_watched(self->poller, self->process_fd);
    for (int i = 0; i < self->fd_count; i++)
        if (self->fds[i] >= 0)
            close(self->fds[i]);
    iris_memfd_close_import(NULL, (char *)self->memory, sizeof(shared));
    free(self);
}

static iris_status send_fd(iris_channel *channel, int fd)
{
    return iris_send_with_fd(ring_of(channel)->socket, "", 1, fd) == 1
               ? IRIS_OK
               : iris_fail_errno(errno, "sending a descriptor");
}

static iris_status take_fd(iris_channel *channel, int *fd)
{
    ring *self = ring_of(channel);
    drain_socket(self);
    if (self->fd_count == 0)
        return iris_fail(IRIS_ERR_PEER, "a descriptor that it announced did not come");
    const int first = self->fds[0];
    for (int i = 1; i < self->fd_count; i++)
        self->fds[i - 1] = self->fds[i];
    self->fd_count--;
    if (first < 0)
        return iris_fail_errno(EMFILE, "receiving a descriptor");
    *fd = first;
    return IRIS_OK;
}

static bool streams(iris_channel *channel, const iris_message *request, size_t bytes)
{
    const bool more = request->flags & IRIS_FLAG_MORE;
    return iris_ring_tuner_streams(&ring_of(channel)->tuner, bytes, more, more ? iris_now() : 0);
}

static const iris_channel_ops ring_ops = {.path = IRIS_PATH_STAGED,
                                          .silence = "it may be stopped",
                                          .reserve = reserve,
                                          .send = send_message,
                                          .peek = peek,
                                          .consume = consume,
                                          .arm = arm,
                                          .close_reason = close_reason,
                                          .close = close_ring,
                                          .stamp = iris_gate_stamp,
                                          .is_fenced = iris_gate_is_fenced,
                                          .revoke = iris_gate_revoke,
                                          .send_fd = send_fd,
                                          .take_fd = take_fd,
                                          .streams = streams};

/* Where the kernel gives no way to watch the process, the socket has to do. */
static iris_status watch_process(ring *self)
{
    IRIS_TRY(iris_unix_identify(self->socket, &self->base.process));
    if (self->base.in_process)
        return IRIS_OK;
    self->process_fd = iris_process_watch(self->base.process, self->socket);
    if (self->process_fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM))
        return iris_fail_errno(errno, "watching the peer's process");
    self->broken = self->process_fd < 0 && errno == ESRCH;
    return IRIS_OK;
}

static iris_status open_end(int poller, int socket, int memory_fd, bool in_process, int side,
                            ring **out)
{
    char *base;
    IRIS_TRY(
        iris_memfd_import(NULL, &(iris_handle){.size = sizeof(shared), .fd = memory_fd}, &base));
    shared *memory = (void *)base;
    ring *self = malloc(sizeof *self);
    if (!self) {
        iris_memfd_close_import(NULL, base, sizeof(shared));
        return iris_fail_no_memory();
    }
    *self = (ring){
        .base = {.ops = &ring_ops,
                 .in_process = in_process,
                 .gates = memory->gates,
                 .own_access = &memory->ends[side].access,
                 .other_access = &memory->ends[!side].access},
        .memory = memory,
        .own = &memory->ends[side],
        .other = &memory->ends[!side],
        .out = memory->rings[side],
        .in = memory->rings[!side],
        .poller = poller,
        .socket = socket,
        .process_fd = -1,
    };
    const iris_status status = watch_process(self);
    if (status == IRIS_OK) {
        *out = self;
        return IRIS_OK;
    }
    self->socket = -1;
    close_ring(&self->base, IRIS_CLOSED_DETACHED);
    return status;
}

/* From here on the progress thread may write into the end, so a failure only breaks it. */
static iris_channel *start_watching(ring *self)
{
    iris_channel_releases(&self->base);
    if (iris_watch_fd(self->poller, self->socket, EPOLLIN, &self->socket_is_ready) != IRIS_OK ||
        (self->process_fd >= 0 && iris_watch_fd(self->poller, self->process_fd, EPOLLIN,
                                                &self->process_has_ended) != IRIS_OK))
        self->broken = true;
    return &self->base;
}

iris_status iris_shm_accept(int poller, int socket, int memory_fd, bool in_process,
                            iris_channel **out)
{
    ring *self;
    IRIS_TRY(open_end(poller, socket, memory_fd, in_process, 1, &self));
    *out = start_watching(self);
    return IRIS_OK;
}

static iris_status say_hello(const ring *self, const iris_agent_id *own, int memory_fd)
{
    if (self->broken)
        return iris_fail(IRIS_ERR_PEER, "its process has ended; get the peer's new metadata");
    iris_frame_stream stream = iris_frame_stream_on(self->socket, NULL);
    iris_writer body = {0};
    iris_put_agent_id(&body, own);
    iris_status status = iris_frame_queue(&stream, IRIS_FRAME_CONNECT, &body);
    if (status == IRIS_OK && (status = iris_frame_flush(&stream, memory_fd)) == IRIS_PENDING)
        status = iris_fail_errno(ENOBUFS, "sending");
    iris_frame_stream_end(&stream);
    return status;
}

iris_status iris_shm_connect(int poller, int folder, const iris_agent_id *own,
                             const iris_agent_id *target, iris_channel **out)
{
    iris_segment memory;
    ring *self = NULL;
    int socket = -1;
    iris_reserve_standard_fds();
    IRIS_TRY(iris_memfd_allocate(NULL, sizeof(shared), &memory));
    iris_status status = iris_same_host(&own->identity, &target->identity)
                             ? iris_unix_connect(IRIS_AGENT_SOCKET, target->incarnation, &socket)
                             : iris_folder_connect(folder, target, &socket);
    if (status == IRIS_ERR_PEER)
        iris_error_set("that incarnation has ended; get the peer's new metadata");
    if (status == IRIS_OK)
        status = open_end(poller, socket, memory.fd,
                          iris_same_process(&own->identity, &target->identity), 0, &self);
    if (status == IRIS_OK)
        status = say_hello(self, own, memory.fd);
    iris_memfd_release(NULL, &memory);
    if (status == IRIS_OK)
        *out = start_watching(self);
    else if (self)
        close_ring(&self->base, IRIS_CLOSED_DETACHED);
    else if (socket >= 0)
        close(socket);
    return status;
}
