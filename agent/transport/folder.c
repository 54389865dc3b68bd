#include "agent/transport/folder.h"

#include "lib/os/socket.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* A younger socket may be one that is bound and about to listen. */
#define STALE_SECONDS 60
#define INCARNATION_DIGITS 32

typedef struct socket_path {
    char text[IRIS_UNIX_PATH_BYTES];
} socket_path;

/* Through the descriptor, since the folder's own path may be too long for a socket. */
static socket_path path_in(int folder, const char *name)
{
    socket_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d/%.64s", folder, name);
    return path;
}

/* The boot id keeps machines apart, should the folder be on a network. */
static socket_path path_of(int folder, const iris_agent_id *id)
{
    char name[64];
    snprintf(name, sizeof name, "iris-%.8s-%016" PRIx64 "%016" PRIx64, id->identity.boot_id,
             id->incarnation[0], id->incarnation[1]);
    return path_in(folder, name);
}

iris_status iris_folder_open(const char *path, int *folder)
{
    iris_reserve_standard_fds();
    *folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return *folder >= 0 ? IRIS_OK : iris_fail_errno(errno, "opening it");
}

static bool is_own_socket(const socket_path *path, struct stat *facts)
{
    return lstat(path->text, facts) == 0 && S_ISSOCK(facts->st_mode) && facts->st_uid == geteuid();
}

static void remove_if_stale(const socket_path *path)
{
    struct stat facts;
    int connection;
    if (!is_own_socket(path, &facts) || time(NULL) - facts.st_mtime < STALE_SECONDS)
        return;
    const iris_status status = iris_unix_connect_at(path->text, &connection);
    if (status == IRIS_OK)
        close(connection);
    else if (status == IRIS_ERR_PEER)
        unlink(path->text);
}

static void sweep(int folder, const socket_path *own)
{
    const char *own_name = strrchr(own->text, '/') + 1;
    const size_t length = strlen(own_name);
    const iris_first_error before = iris_error_save();
    DIR *entries = opendir(path_in(folder, ".").text);
    if (!entries)
        return;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        const socket_path path = path_in(folder, entry->d_name);
        if (strlen(entry->d_name) == length &&
            strncmp(entry->d_name, own_name, length - INCARNATION_DIGITS) == 0)
            remove_if_stale(&path);
    }
    closedir(entries);
    iris_error_restore(&before);
}

iris_status iris_folder_listen(int folder, const iris_agent_id *own, int *listener)
{
    const socket_path path = path_of(folder, own);
    sweep(folder, &path);
    return iris_unix_listen_at(path.text, listener);
}

void iris_folder_leave(int folder, const iris_agent_id *own)
{
    unlink(path_of(folder, own).text);
}

bool iris_folder_has(int folder, const iris_agent_id *id)
{
    const socket_path path = path_of(folder, id);
    return is_own_socket(&path, &(struct stat){0});
}

iris_status iris_folder_connect(int folder, const iris_agent_id *id, int *connection)
{
    return iris_unix_connect_at(path_of(folder, id).text, connection);
}
