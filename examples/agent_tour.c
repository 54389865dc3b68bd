/* A tour of transfer agents, with two of them in one process: registering, metadata, serialized
 * descriptors, a transfer that is posted twice, a notification alone, and prepared lists. */
#include "agent_example.h"

#define BLOCK ((size_t)256)

enum {
    TARGET = 1,
    INITIATOR
};

typedef struct side {
    iris_agent *agent;
    unsigned char *memory;
    iris_descriptor blocks[2];
} side;

static int set_up(side *self, const char *name, unsigned owner)
{
    TRY(iris_agent_create(name, NULL, &self->agent));
    REQUIRE(self->memory = malloc(2 * BLOCK));
    fill(self->memory, 2 * BLOCK, owner);
    for (size_t i = 0; i < 2; i++) {
        TRY(iris_agent_register(self->agent, self->memory + i * BLOCK, BLOCK, i ? "b" : "a"));
        self->blocks[i] = (iris_descriptor){(uintptr_t)self->memory + i * BLOCK, BLOCK};
    }
    return 0;
}

static int tear_down(side *self)
{
    TRY(iris_agent_deregister(self->agent, self->memory, BLOCK, "a"));
    TRY(iris_agent_deregister(self->agent, self->memory + BLOCK, BLOCK, "b"));
    TRY(iris_agent_destroy(self->agent));
    free(self->memory);
    return 0;
}

/* Only the initiator needs the other's metadata. */
static int introduce(const side *initiator, const side *target)
{
    char name[IRIS_NAME_BYTES];
    void *metadata;
    size_t bytes;
    TRY(iris_agent_get_metadata(target->agent, NULL, 0, IRIS_FORMAT_BINARY, &metadata, &bytes));
    TRY(iris_agent_add_peer(initiator->agent, metadata, bytes, name));
    iris_release_result(metadata);
    printf("Added '%s', on the %s backend.\n", name, iris_agent_backend(initiator->agent));
    return 0;
}

static int read_twice(const side *initiator, const side *target)
{
    iris_transfer *transfer;
    TRY(iris_transfer_create(initiator->agent, "target", IRIS_READ, initiator->blocks, 2,
                             target->blocks, 2, &transfer));
    for (unsigned round = 0; round < 2; round++) {
        fill(target->memory, 2 * BLOCK, TARGET + 10 * round);
        TRY(iris_transfer_post(transfer, "read", 4));
        iris_status status;
        while ((status = iris_transfer_test(transfer)) == IRIS_PENDING)
            continue; /* a server would do other work */
        TRY(status);
        REQUIRE(await_text(target->agent, "read") == 0);
        REQUIRE(came_from(initiator->memory, 2 * BLOCK, TARGET + 10 * round, 0));
    }
    TRY(iris_transfer_destroy(transfer));
    return 0;
}

/* A notification is any bytes: here, serialized descriptors. */
static int send_descriptors(const side *initiator, const side *target)
{
    iris_agent_event *event;
    iris_descriptor *received;
    void *data;
    size_t bytes, count;
    TRY(iris_descriptors_serialize(target->blocks, 2, IRIS_FORMAT_BINARY, &data, &bytes));
    TRY(iris_agent_notify(initiator->agent, "target", data, bytes, TIMEOUT));
    iris_release_result(data);

    TRY(iris_agent_next_event(target->agent, TIMEOUT, &event));
    REQUIRE(event->kind == IRIS_NOTIFICATION && strcmp(event->peer, "initiator") == 0);
    TRY(iris_descriptors_deserialize(event->data, event->bytes, &received, &count));
    REQUIRE(count == 2 && received[1].address == target->blocks[1].address);
    iris_release_result(received);
    iris_release_result(event);
    return 0;
}

/* Lists are checked once; transfers then pick their entries by index. */
static int write_crosswise(const side *initiator, const side *target)
{
    const size_t straight[] = {0, 1}, crossed[] = {1, 0};
    iris_list *local, *remote;
    iris_transfer *transfer;
    fill(initiator->memory, 2 * BLOCK, INITIATOR);
    TRY(iris_list_prepare(initiator->agent, NULL, initiator->blocks, 2, &local));
    TRY(iris_list_prepare(initiator->agent, "target", target->blocks, 2, &remote));
    TRY(iris_transfer_select(IRIS_WRITE, local, straight, remote, crossed, 2, &transfer));
    TRY(iris_transfer_post(transfer, "written", 7));
    REQUIRE(await_text(target->agent, "written") == 0);
    REQUIRE(came_from(target->memory, BLOCK, INITIATOR, BLOCK));
    REQUIRE(came_from(target->memory + BLOCK, BLOCK, INITIATOR, 0));
    TRY(iris_transfer_wait(transfer, TIMEOUT));
    TRY(iris_transfer_destroy(transfer));
    iris_list_destroy(local);
    iris_list_destroy(remote);
    return 0;
}

int main(void)
{
    static side target, initiator;
    if (set_up(&target, "target", TARGET) || set_up(&initiator, "initiator", INITIATOR) ||
        introduce(&initiator, &target) || read_twice(&initiator, &target) ||
        send_descriptors(&initiator, &target) || write_crosswise(&initiator, &target))
        return 1;
    TRY(iris_agent_remove_peer(initiator.agent, "target"));
    if (tear_down(&initiator) || tear_down(&target))
        return 1;
    puts("The result is right.");
    return 0;
}
