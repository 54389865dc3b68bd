/* Files as regions. */
#include "agent/memory/registration.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

static iris_status check_file(int fd, bool *read_only)
{
    struct stat facts;
    const int flags = fcntl(fd, F_GETFL);
    if (flags < 0 || flags & O_PATH || fstat(fd, &facts) != 0)
        return iris_fail(IRIS_ERR_ARGUMENT, "descriptor %d is not an open file", fd);
    if (!S_ISREG(facts.st_mode) && !S_ISBLK(facts.st_mode))
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "descriptor %d is neither a regular file nor a block device", fd);
    if (flags & O_APPEND)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "descriptor %d appends, whatever the offset; open it without O_APPEND",
                         fd);
    *read_only = (flags & O_ACCMODE) == O_RDONLY;
    return IRIS_OK;
}

static iris_status register_file(iris_agent *agent, int fd, uint64_t offset, size_t bytes,
                                 const char *name, void **address)
{
    iris_region model = {.gpu = -1, .kind = IRIS_MEMORY_FILE, .name = name, .file_offset = offset};
    IRIS_NEED(agent);
    IRIS_NEED(address);
    if (name)
        IRIS_TRY(iris_check_name(name));
    if (bytes > IRIS_MAX_FILE_REGION_BYTES || offset > INT64_MAX - bytes)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "%s at offset %" PRIu64 " are more than a region of a file can be, "
                         "which is %s; register it in parts",
                         IRIS_SIZE(bytes), offset, IRIS_SIZE(IRIS_MAX_FILE_REGION_BYTES));
    IRIS_TRY(check_file(fd, &model.read_only));
    iris_reserve_standard_fds();
    if ((model.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return iris_fail_errno(errno, "duplicating the file's descriptor");
    const iris_status status = iris_register_at_new_address(agent, &model, bytes);
    if (status == IRIS_OK)
        *address = (void *)(uintptr_t)model.span.start;
    else
        close(model.fd);
    return status;
}

iris_status iris_agent_register_file(iris_agent *agent, int fd, uint64_t offset, size_t bytes,
                                     const char *name, void **address)
{
    return iris_agent_report(agent, __func__,
                             register_file(agent, fd, offset, bytes, name, address));
}
