#include "host/agent/conversation.h"

#include "host/agent/sockets.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LETTERS "IRSC"
#define READ_BYTES ((size_t)256 << 10)

typedef struct frame_header {
    char letters[4];
    uint32_t kind;
    uint64_t bytes;
} frame_header;

iris_conversation iris_conversation_on(int socket)
{
    return (iris_conversation){.socket = socket, .fd = -1};
}

void iris_conversation_end(iris_conversation *talk)
{
    if (talk->fd >= 0)
        close(talk->fd);
    free(talk->in.data);
    free(talk->out.data);
}

iris_secret iris_conversation_proof(const iris_conversation *talk, const iris_secret *key,
                                    const char *purpose)
{
    return iris_prove(key, purpose, IRIS_BYTES_OF(talk->nonces), (iris_bytes){0});
}

/* A conversation has one frame of each kind, so the kind picks the key and cannot be altered. */
static iris_secret frame_key(const iris_conversation *talk, uint32_t kind)
{
    return iris_prove(talk->key, "frame", IRIS_BYTES_OF(talk->nonces), IRIS_BYTES_OF(kind));
}

iris_status iris_conversation_say(iris_conversation *talk, enum iris_frame_kind kind,
                                  iris_writer *body)
{
    if (talk->key) {
        const iris_secret key = frame_key(talk, kind);
        iris_seal(&key, body);
    }
    const frame_header header = {LETTERS, htole32(kind), htole64(body->bytes)};
    const iris_status status = iris_writer_check(body);
    if (status == IRIS_OK) {
        iris_put_raw(&talk->out, &header, sizeof header);
        iris_put_raw(&talk->out, body->data, body->bytes);
    }
    free(body->data);
    return status == IRIS_OK ? iris_writer_check(&talk->out) : status;
}

static iris_status fail_or_wait(const char *what)
{
    if (errno == EAGAIN || errno == EINTR)
        return IRIS_PENDING;
    const bool hung_up = errno == EPIPE || errno == ECONNRESET;
    iris_error_set_errno(errno, what);
    return hung_up ? IRIS_ERR_PEER : IRIS_ERR_SYSTEM;
}

iris_status iris_conversation_flush(iris_conversation *talk, int fd)
{
    while (talk->sent < talk->out.bytes) {
        const ssize_t sent = iris_send_with_fd(talk->socket, talk->out.data + talk->sent,
                                               talk->out.bytes - talk->sent, talk->sent ? -1 : fd);
        if (sent < 0)
            return fail_or_wait("sending");
        talk->sent += (size_t)sent;
    }
    talk->sent = talk->out.bytes = 0;
    return IRIS_OK;
}

static iris_status read_up_to(iris_conversation *talk, size_t end)
{
    while (talk->in.bytes < end) {
        const size_t wanted = end - talk->in.bytes < READ_BYTES ? end - talk->in.bytes : READ_BYTES;
        void *room = iris_put_room(&talk->in, wanted);
        IRIS_TRY(iris_writer_check(&talk->in));
        int fd = -1;
        const ssize_t received = iris_receive_with_fd(talk->socket, room, wanted, &fd);
        talk->in.bytes -= wanted - (size_t)(received > 0 ? received : 0);
        if (received < 0)
            return fail_or_wait("receiving");
        if (received == 0)
            return iris_fail(IRIS_ERR_PEER, "it closed the connection");
        if (talk->fd == -1)
            talk->fd = fd;
        else if (fd >= 0)
            close(fd);
    }
    return IRIS_OK;
}

iris_status iris_conversation_hear(iris_conversation *talk, size_t most_bytes, uint32_t *kind,
                                   iris_reader *body)
{
    frame_header header;
    if (talk->frame_was_taken)
        talk->in.bytes = 0;
    talk->frame_was_taken = false;
    IRIS_TRY(read_up_to(talk, sizeof header));
    memcpy(&header, talk->in.data, sizeof header);
    const uint64_t bytes = le64toh(header.bytes);
    if (memcmp(header.letters, LETTERS, sizeof header.letters) != 0)
        return iris_fail(IRIS_ERR_MISMATCH, "it is not an Iris agent");
    if (bytes > most_bytes)
        return iris_fail(IRIS_ERR_MISMATCH, "its message of %s exceeds the limit of %s",
                         IRIS_SIZE(bytes), IRIS_SIZE(most_bytes));
    IRIS_TRY(read_up_to(talk, sizeof header + bytes));
    talk->frame_was_taken = true;
    *kind = le32toh(header.kind);
    *body = (iris_reader){talk->in.data + sizeof header, bytes, false};
    if (!talk->key)
        return IRIS_OK;
    const iris_secret key = frame_key(talk, *kind);
    return iris_unseal(&key, body);
}
