#include "lib/trace_file.h"

#include "lib/wait.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#define SECONDS_FOR_A_TURN 10.0

/* Every writer shares a lock on the first byte for as long as it lives. They take turns at the
 * second. */
enum locked_byte {
    PRESENCE,
    TURN
};

static const char ending[] = "\n]\n";
#define ENDING_BYTES ((off_t)sizeof ending - 1)

static bool lock(int fd, enum locked_byte byte, short kind)
{
    return fcntl(fd, F_OFD_SETLK, &(struct flock){kind, SEEK_SET, byte, 1}) == 0;
}

static iris_status take_turn(int fd)
{
    for (iris_wait wait = {.wait_policy = {SECONDS_FOR_A_TURN, true}}; !lock(fd, TURN, F_WRLCK);) {
        if (errno != EAGAIN && errno != EACCES)
            return iris_fail_errno(errno, "locking the file");
        if (!iris_wait_more(&wait))
            return iris_fail(IRIS_ERR_TIMEOUT, "another process has kept the file locked for %g s",
                             SECONDS_FOR_A_TURN);
    }
    return IRIS_OK;
}

static iris_status join_writers(int fd, bool may_empty)
{
    IRIS_TRY(take_turn(fd));
    const bool has_failed = (may_empty && lock(fd, PRESENCE, F_WRLCK) && ftruncate(fd, 0) != 0) ||
                            !lock(fd, PRESENCE, F_RDLCK);
    const iris_status status = has_failed ? iris_fail_errno(errno, "emptying the file") : IRIS_OK;
    lock(fd, TURN, F_UNLCK);
    return status;
}

iris_status iris_trace_file_open(const char *path, iris_trace_file *out)
{
    static atomic_bool has_opened;
    struct stat facts;
    if (iris_has_control_characters(path))
        return iris_fail(IRIS_ERR_ARGUMENT, "the path has a control character");
    if ((out->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666)) < 0 ||
        fstat(out->fd, &facts) != 0)
        return iris_fail_errno(errno, "opening the file");
    if (!S_ISREG(facts.st_mode))
        return iris_fail(IRIS_ERR_ARGUMENT, "a trace needs an ordinary file");
    return join_writers(out->fd, !atomic_exchange(&has_opened, true));
}

static bool write_at(int fd, const char *text, size_t bytes, off_t at)
{
    for (ssize_t written; bytes; bytes -= (size_t)written, text += written, at += written)
        if ((written = pwrite(fd, text, bytes, at)) <= 0)
            return false;
    return true;
}

iris_status iris_trace_file_append(const iris_trace_file *file, const char *text, size_t bytes)
{
    const int fd = file->fd;
    IRIS_TRY(take_turn(fd));
    const off_t size = lseek(fd, 0, SEEK_END), at = size > ENDING_BYTES ? size - ENDING_BYTES : 0;
    iris_status status = IRIS_OK;
    if (!write_at(fd, text, bytes, at) || (!at && !write_at(fd, "[", 1, 0)) ||
        !write_at(fd, ending, ENDING_BYTES, at + (off_t)bytes)) {
        status = iris_fail_errno(errno, "writing the file");
        if (ftruncate(fd, size) == 0 && at)
            write_at(fd, ending, ENDING_BYTES, at);
    }
    lock(fd, TURN, F_UNLCK);
    return status;
}

void iris_trace_file_close(const iris_trace_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
}
