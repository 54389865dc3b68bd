#include "agent/core/key.h"

#include "lib/dl.h"
#include "lib/os/socket.h"
#include "lib/proof.h"
#include "lib/wait.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define SHORTEST_KEY 16
#define LONGEST_KEY 1024
#define PIPE_SECONDS 30.0

#ifdef IRIS_HAVE_SODIUM

#include <pthread.h>
#include <sodium.h>

#define SODIUM_CALLS(CALL)               \
    CALL(crypto_generichash_final)       \
    CALL(crypto_generichash_init)        \
    CALL(crypto_generichash_update)      \
    CALL(crypto_secretbox_detached)      \
    CALL(crypto_secretbox_open_detached) \
    CALL(sodium_init)                    \
    CALL(sodium_memcmp)
#define FIELD(name) __typeof__(name) *name;

static struct {
    SODIUM_CALLS(FIELD)
} sodium;
static bool is_loaded;

static const unsigned char only_nonce[crypto_secretbox_NONCEBYTES];

static void load(void)
{
    static const char *const names[] = {"libsodium.so.26", "libsodium.so.23", "libsodium.so",
                                        IRIS_BESIDE_PACKAGE("nacl/_sodium.abi3.so"), NULL};
    void *library = iris_dl_open(names, 0);
#define FIND(name) iris_dl_find(library, #name, &sodium.name) &&
    is_loaded = library && SODIUM_CALLS(FIND) sodium.sodium_init() >= 0;
}

iris_status iris_crypto_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return is_loaded ? IRIS_OK
                     : iris_fail(IRIS_ERR_UNSUPPORTED,
                                 "libsodium cannot be loaded; " IRIS_SODIUM_CURE IRIS_OR_THE_EXTRA);
}

iris_secret iris_prove(const iris_secret *key, const char *purpose, iris_bytes first,
                       iris_bytes second)
{
    const iris_bytes parts[] = {{purpose, strlen(purpose) + 1}, first, second};
    crypto_generichash_state state;
    iris_secret proof;
    sodium.crypto_generichash_init(&state, key->bytes, sizeof key->bytes, sizeof proof.bytes);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (parts[i].count)
            sodium.crypto_generichash_update(&state, parts[i].data, parts[i].count);
    sodium.crypto_generichash_final(&state, proof.bytes, sizeof proof.bytes);
    explicit_bzero(&state, sizeof state);
    return proof;
}

bool iris_secrets_match(const iris_secret *a, const iris_secret *b)
{
    return sodium.sodium_memcmp(a, b, sizeof *a) == 0;
}

void iris_seal(const iris_secret *key, iris_writer *message)
{
    const size_t bytes = message->bytes;
    unsigned char *tag = iris_put_room(message, crypto_secretbox_MACBYTES);
    if (tag)
        sodium.crypto_secretbox_detached(message->data, tag, message->data, bytes, only_nonce,
                                         key->bytes);
}

iris_status iris_unseal(const iris_secret *key, iris_reader *message)
{
    unsigned char *data = (unsigned char *)message->data;
    const size_t bytes = message->left - crypto_secretbox_MACBYTES;
    if (message->left < crypto_secretbox_MACBYTES ||
        sodium.crypto_secretbox_open_detached(data, data, data + bytes, bytes, only_nonce,
                                              key->bytes) != 0)
        return iris_fail(IRIS_ERR_MISMATCH, "its message was altered on the way");
    message->left = bytes;
    return IRIS_OK;
}

#endif

iris_status iris_secret_random(iris_secret *out)
{
    return iris_random(out, sizeof *out);
}

static bool is_utf16(const char *text, size_t bytes)
{
    return bytes >= 4 && ((memcmp(text, "\xff\xfe", 2) == 0 && !text[3]) ||
                          (memcmp(text, "\xfe\xff", 2) == 0 && !text[2]));
}

/* What an editor puts around a key is no part of it: a byte order mark, and white space. */
static iris_status digest(const char *text, size_t bytes, iris_secret *out)
{
    const bool is_too_long = bytes > LONGEST_KEY;
    if (is_utf16(text, bytes))
        return iris_fail(IRIS_ERR_ARGUMENT, "it has UTF-16's byte order mark; save it as UTF-8");
    if (bytes >= 3 && memcmp(text, IRIS_BYTE_ORDER_MARK, 3) == 0) {
        text += 3;
        bytes -= 3;
    }
    for (; bytes && isspace((unsigned char)*text); bytes--)
        text++;
    while (bytes && isspace((unsigned char)text[bytes - 1]))
        bytes--;
    if (bytes < SHORTEST_KEY || is_too_long)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "the key must have %d to %d bytes; make one with 'openssl rand -hex 32'",
                         SHORTEST_KEY, LONGEST_KEY);
    IRIS_TRY(iris_crypto_load());
    *out =
        iris_prove(&(iris_secret){{0}}, "shared key", (iris_bytes){0}, (iris_bytes){text, bytes});
    return IRIS_OK;
}

/* A pipe's writer may be slow, and may write in pieces. */
static iris_status read_to_end(int fd, double seconds, char *text, size_t room, size_t *bytes)
{
    const double deadline = iris_now() + seconds;
    const bool is_pipe = lseek(fd, 0, SEEK_CUR) < 0;
    for (ssize_t count = -1; count != 0 && *bytes < room;) {
        if (is_pipe && iris_socket_await(fd, POLLIN, deadline) != IRIS_OK)
            return iris_fail(IRIS_ERR_TIMEOUT, "it is a pipe whose writer did not finish in %g s",
                             seconds);
        count = read(fd, text + *bytes, room - *bytes);
        if (count < 0 && errno != EAGAIN && errno != EINTR)
            return iris_fail_errno(errno, "reading it");
        *bytes += count > 0 ? (size_t)count : 0;
    }
    if (is_pipe && *bytes == 0)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "it is an empty pipe, and only one agent can read a pipe; use a regular "
                         "file, or the key option");
    return IRIS_OK;
}

static iris_status read_file(const char *path, double seconds, char *text, size_t room,
                             size_t *bytes)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) {
        iris_error_set_errno(errno, "opening it");
        if (iris_has_control_characters(path))
            iris_error_append("; its name has a control character, such as \\r");
        return IRIS_ERR_SYSTEM;
    }
    const iris_status status = read_to_end(fd, seconds, text, room, bytes);
    close(fd);
    return status;
}

iris_status iris_key_read(const char *text, const char *path, double timeout, iris_secret *out)
{
    char content[LONGEST_KEY + 1];
    size_t bytes = 0;
    if (text)
        return digest(text, strnlen(text, sizeof content), out);
    const double seconds = timeout > 0 && timeout < PIPE_SECONDS ? timeout : PIPE_SECONDS;
    iris_status status = read_file(path, seconds, content, sizeof content, &bytes);
    if (status == IRIS_OK)
        status = digest(content, bytes, out);
    explicit_bzero(content, sizeof content);
    /* The path is left out, in case the key itself was put in its place. */
    if (status != IRIS_OK)
        iris_error_prefix("the file that IRIS_AGENT_KEY_FILE names: ");
    return status;
}
