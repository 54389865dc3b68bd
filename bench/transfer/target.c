/* The target process. It sleeps on its socket while transfers are timed. */
#include "transfer.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define METADATA_ROOM 32768

iris_agent *transfer_agent_create(const char *name)
{
    iris_agent *agent;
    transfer_must(iris_agent_create(name, NULL, &agent));
    return agent;
}

static void serve(int socket)
{
    iris_agent *agent = transfer_agent_create("target");
    transfer_buffer buffer = {agent};
    size_t *order = NULL;
    for (target_order next; recv(socket, &next, sizeof next, 0) == sizeof next;) {
        if (next.task == TARGET_ALLOCATE) {
            transfer_buffer_destroy(&buffer);
            free(order);
            buffer = transfer_buffer_create(agent, next.memory,
                                            next.shape.blocks * next.shape.block_bytes);
            order = transfer_shuffle(next.shape.blocks, TARGET_SEED);
        } else {
            (next.task == TARGET_FILL ? transfer_buffer_fill : transfer_buffer_check)(
                &buffer, next.shape, order, next.round);
        }
        void *metadata;
        size_t bytes;
        transfer_must(
            iris_agent_get_metadata(agent, NULL, 0, IRIS_FORMAT_BINARY, &metadata, &bytes));
        send(socket, metadata, bytes, MSG_NOSIGNAL);
        iris_release_result(metadata);
    }
    transfer_buffer_destroy(&buffer);
    free(order);
    transfer_must(iris_agent_destroy(agent));
}

transfer_target transfer_target_start(void)
{
    int ends[2];
    pid_t process;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0 || (process = fork()) < 0)
        transfer_die("cannot start the target: %s", strerror(errno));
    close(ends[process != 0]);
    if (process != 0)
        return (transfer_target){process, ends[0]};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    serve(ends[1]);
    exit(EXIT_SUCCESS);
}

void transfer_target_order(const transfer_target *target, iris_agent *agent, target_order order)
{
    char metadata[METADATA_ROOM];
    send(target->socket, &order, sizeof order, MSG_NOSIGNAL);
    const ssize_t bytes = recv(target->socket, metadata, sizeof metadata, 0);
    if (bytes <= 0)
        transfer_die("the target has ended");
    if (order.task == TARGET_ALLOCATE)
        transfer_must(iris_agent_add_peer(agent, metadata, (size_t)bytes, NULL));
}

void transfer_target_stop(const transfer_target *target)
{
    int how;
    close(target->socket);
    if (waitpid(target->process, &how, 0) < 0 || how != 0)
        transfer_die("the target did not end well");
}
