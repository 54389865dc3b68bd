/* Agents in two network namespaces of one machine, which share a folder. */
#include "site.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The path is the same in every process of the scenario, and too long for a socket's name. */
static iris_agent_options with_folder(const char *network)
{
    static char path[200];
    iris_agent_options options = with_network(network, network ? KEY : NULL);
    snprintf(path, sizeof path, "/tmp/iris-shared-%0120d", (int)getpid());
    mkdir(path, 0700);
    options.folder = path;
    return options;
}

static void name_folder(party *self, void *data)
{
    (void)self;
    CHECK(setenv("IRIS_AGENT_FOLDER", data, 1) == 0);
}

/* It learns of the folder from the environment. */
static party *start_beside(const char *name, const char *folder)
{
    party *who = process_on(2);
    tell(who, name_folder, (void *)folder, strlen(folder) + 1);
    start_agent(who, name, with_network(NULL, NULL));
    tell(who, name_folder, "", 1);
    who->is_abroad = false;
    return who;
}

/* Makes each socket an hour old, and counts them. */
static int age_sockets(const char *folder)
{
    const struct timespec then = {time(NULL) - 3600}, times[] = {then, then};
    DIR *entries = opendir(folder);
    int count = 0;
    CHECK(entries);
    for (const struct dirent *entry; (entry = readdir(entries));)
        count += entry->d_name[0] != '.' && !utimensat(dirfd(entries), entry->d_name, times, 0);
    closedir(entries);
    return count;
}

void containers_that_share_a_folder_map_each_others_memory(void)
{
    const iris_agent_options options = with_folder(NULL);
    party *here = start_with(HERE, "here", options), *there = start_beside("there", options.folder);
    buffer *near = new_buffer(here, AGENT_DEVICE, 5000, NULL),
           *mapped = new_buffer(there, AGENT_DEVICE, 5000, NULL),
           *staged = new_buffer(there, FROM_MALLOC, 5000, NULL);
    introduce(here, there);
    introduce(there, here);
    exchange(near, mapped);
    exchange(near, staged);
    exchange(mapped, near);

    /* The next agent to start removes the socket of a killed one, and no other. */
    const blob stale = metadata_of(there);
    kill_party(there);
    expect_event(here, IRIS_PEER_DIED, there);
    FAILS(iris_agent_add_peer(here->agent, stale.data, stale.bytes, NULL), IRIS_ERR_PEER, "ended");
    free(stale.data);
    CHECK(age_sockets(options.folder) == 2);
    party *next = start_beside("next", options.folder);
    CHECK(age_sockets(options.folder) == 2);
    introduce(next, here);
    notify(next, here, "still there");
    expect_notification(here, next, "still there");
    leave(next);
    leave(here);
    CHECK(rmdir(options.folder) == 0);
}

void a_container_that_lacks_the_folder_is_named(void)
{
    iris_agent_options options = with_folder(INTERFACE);
    party *here = start_with(HERE, "here", options), *alone = start(HERE, "alone"),
          *there = start_on(2, "there", with_network(INTERFACE, KEY));
    const blob metadata = metadata_of(there);
    CHECK(iris_agent_add_peer(alone->agent, metadata.data, metadata.bytes, NULL) != IRIS_OK);
    SAYS("IRIS_AGENT_FOLDER");
    free(metadata.data);
    buffer *near = new_buffer(here, FROM_MALLOC, 500, NULL),
           *far = new_buffer(there, AGENT_HOST, 500, NULL);
    introduce(here, there);
    exchange(near, far);
    CHECK(log_says("its transfers take the network"));
    leave(here);
    CHECK(rmdir(options.folder) == 0);
    FAILS(create_agent("lost", &options, &(iris_agent *){NULL}), IRIS_ERR_SYSTEM, "shared folder");
}
