#include "lib/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22 /* Linux 5.14 */
#define MADV_POPULATE_WRITE 23
#endif

/* In a /proc of another namespace, a number means another process. */
static bool proc_is_ours(void)
{
    char target[24] = "";
    return readlink("/proc/self", target, sizeof target - 1) > 0 &&
           strtol(target, NULL, 10) == getpid();
}

static bool thread_is_stopped(DIR *threads, const char *id)
{
    char path[300], line[128] = "";
    snprintf(path, sizeof path, "%s/stat", id);
    const int fd = openat(dirfd(threads), path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    const bool has_line = read(fd, line, sizeof line - 1) > 0;
    close(fd);
    const char *after_name = has_line ? strrchr(line, ')') : NULL;
    return after_name && after_name[1] && after_name[2] && strchr("TtZ", after_name[2]);
}

bool iris_process_is_stopped(pid_t process)
{
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/task", (int)process);
    DIR *threads = process > 0 && proc_is_ours() ? opendir(path) : NULL;
    if (!threads)
        return false;
    bool stopped = true;
    for (const struct dirent *entry; stopped && (entry = readdir(threads));)
        stopped = entry->d_name[0] == '.' || thread_is_stopped(threads, entry->d_name);
    closedir(threads);
    return stopped;
}

int iris_process_watch(pid_t process)
{
    return (int)syscall(SYS_pidfd_open, process, 0);
}

static bool both_ends_allow(char *first, char *last, int access)
{
    return madvise(first, 1, access) == 0 && (last == first || madvise(last, 1, access) == 0);
}

iris_status iris_probe_memory(const void *address, size_t bytes, bool *read_only)
{
    const uintptr_t page_mask = (uintptr_t)sysconf(_SC_PAGESIZE) - 1;
    char *first = (char *)((uintptr_t)address & ~page_mask);
    char *last = (char *)(((uintptr_t)address + bytes - 1) & ~page_mask);
    *read_only = false;
    if (msync(first, (size_t)(last - first) + 1, MS_ASYNC) != 0 && errno == ENOMEM)
        return iris_fail(IRIS_ERR_ARGUMENT, "%s at %p are not all mapped in this process",
                         IRIS_SIZE(bytes), address);
    /* A kernel that lacks the advice refuses it even for no bytes. */
    if (both_ends_allow(first, last, MADV_POPULATE_WRITE) ||
        madvise(first, 0, MADV_POPULATE_READ) != 0)
        return IRIS_OK;
    *read_only = true;
    if (both_ends_allow(first, last, MADV_POPULATE_READ))
        return IRIS_OK;
    return iris_fail(IRIS_ERR_ARGUMENT,
                     "the CPU cannot read %s at %p; GPU memory needs the agent to have that GPU's "
                     "backend",
                     IRIS_SIZE(bytes), address);
}
