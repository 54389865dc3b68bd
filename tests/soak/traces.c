/* What an episode's processes leave on the machine, the killed ones included. */
#include "soak.h"

#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *const folders[] = {"/dev/shm", "/var/tmp", "/tmp"};
static bool is_isolated;
static pid_t processes[4096];
static size_t process_count;

static void raise_loopback(void)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    const int fd = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(fd >= 0 && ioctl(fd, SIOCSIFFLAGS, &request) == 0);
    close(fd);
}

/* With ports and folders of its own, nothing else is mistaken for a trace or for a dead peer. */
void isolate_episode(void)
{
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
    if (unshare(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWIPC) != 0)
        return;
    raise_loopback();
    is_isolated = mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) == 0;
    for (size_t i = 0; i < COUNT_OF(folders) && is_isolated; i++)
        is_isolated = mount("none", folders[i], "tmpfs", 0, NULL) == 0;
    CHECK(!is_isolated || (chdir("/tmp") == 0 && unsetenv("TMPDIR") == 0));
}

void note_process(pid_t pid)
{
    processes[process_count++ % COUNT_OF(processes)] = pid;
}

static void check_for_segments(void)
{
    char line[512];
    FILE *list = fopen("/proc/sysvipc/shm", "r");
    while (list && fgets(line, sizeof line, list)) {
        char *field = line;
        long creator = 0;
        for (int column = 0; column < 5; column++)
            creator = strtol(field, &field, 10);
        for (size_t i = 0; i < COUNT_OF(processes) && creator; i++)
            if (processes[i] == creator)
                complain("left behind: the System V segment %s", line);
    }
    if (list)
        fclose(list);
}

void check_for_traces(void)
{
    if (waitpid(-1, NULL, WNOHANG) >= 0)
        complain("left behind: a process that a rank had started");
    check_for_segments();
    for (size_t i = 0; i < COUNT_OF(folders) && is_isolated; i++)
        if (count_entries(folders[i]) > 2)
            complain("left behind: a file in %s", folders[i]);
}

/* Its lines are like "[time] [host:pid:thread] file UCX  ERROR text", with the pid padded. */
bool ucx_has_complained(pid_t pid)
{
    char line[1024], mark[32];
    bool found = false;
    FILE *log = fopen("/proc/self/fd/2", "r");
    CHECK(log);
    snprintf(mark, sizeof mark, ":%-5d:", pid);
    while (!found && fgets(line, sizeof line, log))
        found = strstr(line, mark) && (strstr(line, " ERROR ") || strstr(line, " Fatal: "));
    fclose(log);
    return found;
}
