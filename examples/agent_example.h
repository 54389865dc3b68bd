/* What the examples of transfer agents share. */
#ifndef AGENT_EXAMPLE_H
#define AGENT_EXAMPLE_H

#include "example.h"

#include <iris/agent.h>

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMEOUT 60.0 /* seconds */

#define REQUIRE(condition)                                                          \
    do {                                                                            \
        if (!(condition)) {                                                         \
            fprintf(stderr, "%s:%d: untrue: %s\n", __FILE__, __LINE__, #condition); \
            return 1;                                                               \
        }                                                                           \
    } while (0)

/* Test data, which differs with the position and with the owner. */
static inline unsigned char pattern(size_t position, unsigned owner)
{
    return (unsigned char)((position + ((uint64_t)owner << 40) + 1) * 0x9e3779b97f4a7c15U >> 56);
}

static inline void fill(unsigned char *data, size_t bytes, unsigned owner)
{
    for (size_t i = 0; i < bytes; i++)
        data[i] = pattern(i, owner);
}

/* Whether `data` is what `owner` had from `position` on. */
static inline int came_from(const unsigned char *data, size_t bytes, unsigned owner,
                            size_t position)
{
    for (size_t i = 0; i < bytes; i++)
        if (data[i] != pattern(position + i, owner))
            return 0;
    return 1;
}

/* Waits for the next event, which must be a notification with this text. */
static inline int await_text(iris_agent *agent, const char *text)
{
    iris_agent_event *event;
    TRY(iris_agent_next_event(agent, TIMEOUT, &event));
    REQUIRE(event->kind == IRIS_NOTIFICATION && event->bytes == strlen(text) &&
            memcmp(event->data, text, event->bytes) == 0);
    iris_release_result(event);
    return 0;
}

/* Runs two functions as two processes, joined by a socket. A GPU runtime does not survive fork, so
 * this comes before any agent. */
static inline int run_as_processes(int (*target)(int socket), int (*initiator)(int socket))
{
    int ends[2], how;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    const pid_t child = fork();
    REQUIRE(child >= 0);
    close(ends[child ? 0 : 1]);
    if (child == 0)
        exit(target(ends[0]));
    const int failed = initiator(ends[1]);
    if (failed)
        kill(child, SIGKILL);
    REQUIRE(waitpid(child, &how, 0) == child && !failed && how == 0);
    puts("The result is right.");
    return 0;
}

#endif
