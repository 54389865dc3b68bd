/* Two processes swap their metadata as JSON, over a socket of their own. One then reads from the
 * other by the name of a region and an offset, without ever seeing an address. */
#include "agent_example.h"

#define BYTES ((size_t)16)

enum {
    TARGET = 1,
    INITIATOR
};

/* The text form needs no escaping, so a line of JSON takes it as it is. */
static int swap_metadata(iris_agent *agent, int socket)
{
    static const char key[] = "\"metadata\": \"";
    void *text;
    size_t bytes;
    TRY(iris_agent_get_metadata(agent, NULL, 0, IRIS_FORMAT_TEXT, &text, &bytes));
    REQUIRE(dprintf(socket, "{\"role\": \"%s\", %s%s\"}\n", iris_agent_name(agent), key,
                    (const char *)text) > 0);
    iris_release_result(text);

    char line[8192] = "";
    for (size_t length = 0; length == 0 || line[length - 1] != '\n'; length++)
        REQUIRE(length + 1 < sizeof line && read(socket, line + length, 1) == 1);
    const char *value = strstr(line, key);
    REQUIRE(value);
    value += strlen(key);
    TRY(iris_agent_add_peer(agent, value, strcspn(value, "\""), NULL));
    return 0;
}

static int join(const char *name, unsigned owner, int socket, iris_agent **agent, void **buffer)
{
    unsigned char data[BYTES];
    fill(data, BYTES, owner);
    TRY(iris_agent_create(name, NULL, agent));
    TRY(iris_agent_alloc(*agent, IRIS_MEMORY_DEVICE, -1, BYTES, "buffer", buffer));
    TRY(iris_agent_copy(*agent, *buffer, data, BYTES));
    return swap_metadata(*agent, socket);
}

static int target(int socket)
{
    iris_agent *agent;
    void *buffer;
    REQUIRE(join("target", TARGET, socket, &agent, &buffer) == 0);
    REQUIRE(await_text(agent, "done") == 0);
    TRY(iris_agent_destroy(agent));
    return 0;
}

static int initiator(int socket)
{
    iris_agent *agent;
    void *buffer;
    REQUIRE(join("initiator", INITIATOR, socket, &agent, &buffer) == 0);

    /* The first half of the target's buffer goes into the second half of this one. */
    const iris_descriptor local = {.region = "buffer", .address = BYTES / 2, .bytes = BYTES / 2},
                          remote = {.region = "buffer", .address = 0, .bytes = BYTES / 2};
    iris_transfer *transfer;
    TRY(iris_transfer_create(agent, "target", IRIS_READ, &local, 1, &remote, 1, &transfer));
    TRY(iris_transfer_post(transfer, "done", 4));
    TRY(iris_transfer_wait(transfer, TIMEOUT));
    TRY(iris_transfer_destroy(transfer));

    unsigned char found[BYTES] = {0};
    TRY(iris_agent_copy(agent, found, buffer, BYTES));
    REQUIRE(came_from(found, BYTES / 2, INITIATOR, 0));
    REQUIRE(came_from(found + BYTES / 2, BYTES / 2, TARGET, 0));
    TRY(iris_agent_destroy(agent));
    return 0;
}

int main(void)
{
    return run_as_processes(target, initiator);
}
