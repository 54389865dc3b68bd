#include "lib/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22 /* Linux 5.14 */
#define MADV_POPULATE_WRITE 23
#endif

/* Linux 6.11's PROCMAP_QUERY. */
typedef struct mapping_query {
    uint64_t size, options, address, start, end, flags, rest[7];
} mapping_query;
#define QUERY_MAPPING _IOWR('f', 17, mapping_query)
#define MAPPING_IS_READABLE 1
#define MAPPING_IS_WRITABLE 2

/* Up to here, faulting pages in is cheaper than reading the list of mappings. */
#define FEW_PAGES_BYTES ((size_t)256 << 10)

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

enum permission {
    UNREADABLE,
    READABLE,
    WRITABLE
};

static enum permission lesser(enum permission a, enum permission b)
{
    return a < b ? a : b;
}

static enum permission permission_of(bool readable, bool writable)
{
    return writable ? WRITABLE : readable ? READABLE : UNREADABLE;
}

/* This also finds device memory and the end of a file, which a mapping's flags do not show. A
 * kernel that lacks the advice refuses it even for no bytes. */
static enum permission fault_in(uintptr_t start, size_t bytes)
{
    void *pages = (void *)start;
    if (madvise(pages, bytes, MADV_POPULATE_WRITE) == 0 ||
        madvise(pages, 0, MADV_POPULATE_READ) != 0)
        return WRITABLE;
    return permission_of(madvise(pages, bytes, MADV_POPULATE_READ) == 0, false);
}

/* These two return whether they got to the end of the range. */
static bool query_mappings(FILE *maps, uintptr_t at, uintptr_t end, enum permission *least)
{
    while (at < end) {
        mapping_query query = {.size = sizeof query, .address = at};
        if (ioctl(fileno(maps), QUERY_MAPPING, &query) != 0)
            return false;
        *least = lesser(*least, permission_of(query.flags & MAPPING_IS_READABLE,
                                              query.flags & MAPPING_IS_WRITABLE));
        at = query.end;
    }
    return true;
}

static bool read_mappings(FILE *maps, uintptr_t at, uintptr_t end, enum permission *least)
{
    char *line = NULL, *rest;
    for (size_t room = 0; at < end && getline(&line, &room, maps) > 0;) {
        const uintptr_t from = strtoull(line, &rest, 16), to = strtoull(rest + 1, &rest, 16);
        if (from > at)
            break;
        if (to <= at)
            continue;
        *least = lesser(*least, permission_of(rest[1] == 'r', rest[2] == 'w'));
        at = to;
    }
    free(line);
    return at >= end;
}

/* The file is opened each time: in a forked child, a kept one would describe the parent. */
static enum permission look_up(uintptr_t start, uintptr_t end)
{
    enum permission least = WRITABLE;
    FILE *maps = fopen("/proc/thread-self/maps", "re");
    const bool is_known =
        maps && (query_mappings(maps, start, end, &least) ||
                 (end - start > FEW_PAGES_BYTES && read_mappings(maps, start, end, &least)));
    if (maps)
        fclose(maps);
    return is_known ? least : fault_in(start, end - start);
}

iris_status iris_probe_memory(const void *address, size_t bytes, bool *read_only)
{
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    const uintptr_t first = (uintptr_t)address & -page;
    const uintptr_t last = ((uintptr_t)address + bytes - 1) & -page;
    if (msync((void *)first, last - first + 1, MS_ASYNC) != 0 && errno == ENOMEM)
        return iris_fail(IRIS_ERR_ARGUMENT, "%s at %p are not all mapped in this process",
                         IRIS_SIZE(bytes), address);
    enum permission least = fault_in(first, 1);
    if (last != first)
        least = lesser(least, fault_in(last, 1));
    if (last - first > page && least != UNREADABLE)
        least = lesser(least, look_up(first + page, last));
    *read_only = least != WRITABLE;
    if (least != UNREADABLE)
        return IRIS_OK;
    return iris_fail(IRIS_ERR_ARGUMENT,
                     "the CPU cannot read %s at %p; GPU memory needs the agent to have that GPU's "
                     "backend",
                     IRIS_SIZE(bytes), address);
}
