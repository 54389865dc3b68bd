/* A server and a client, as two threads. The client looks the server's buffer up in its metadata,
 * writes to it in one batch and reads it back in another: first between plain device allocations,
 * then from VMM memory on the device to VMM memory on the host. */
#include "agent_example.h"

#include <pthread.h>

#define ADDRESS "127.0.0.1"
#define BYTES ((size_t)4 << 20)
#define REQUESTS 4
#define CLIENT 1

typedef struct meeting {
    iris_agent *server;
    int failed;
} meeting;

/* The server's agent needs no help to serve; this thread only waits until the client is done. */
static void *serve(void *argument)
{
    meeting *shared = argument;
    shared->failed = await_text(shared->server, "done");
    return NULL;
}

static int run_batch(iris_agent *client, iris_direction direction, uint64_t local, uint64_t remote)
{
    const size_t each = BYTES / REQUESTS;
    iris_request requests[REQUESTS];
    for (size_t i = 0; i < REQUESTS; i++)
        requests[i] =
            (iris_request){direction, {local + i * each, each}, {remote + i * each, each}};
    iris_transfer *batch;
    TRY(iris_transfer_create_batch(client, "server", requests, REQUESTS, &batch));
    TRY(iris_transfer_post(batch, NULL, 0));
    /* The batch fails if any request does, and the requests then say which. */
    const iris_status status = iris_transfer_wait(batch, TIMEOUT);
    for (size_t i = 0; i < REQUESTS; i++)
        TRY(iris_transfer_test_request(batch, i));
    TRY(status);
    TRY(iris_transfer_destroy(batch));
    return 0;
}

static int use_server(iris_agent *client, unsigned char *buffer, int port)
{
    static unsigned char on_host[BYTES];
    iris_region_info *regions;
    size_t count;
    TRY(iris_agent_fetch_metadata(client, ADDRESS, port, TIMEOUT, NULL));
    TRY(iris_agent_list_regions(client, "server", &regions, &count));
    REQUIRE(count == 1 && regions[0].bytes >= BYTES);
    const uint64_t remote = regions[0].address;
    iris_release_result(regions);

    fill(on_host, BYTES, CLIENT);
    TRY(iris_agent_copy(client, buffer, on_host, BYTES));
    if (run_batch(client, IRIS_WRITE, (uintptr_t)buffer, remote) ||
        run_batch(client, IRIS_READ, (uintptr_t)buffer + BYTES, remote))
        return 1;
    TRY(iris_agent_copy(client, on_host, buffer + BYTES, BYTES));
    REQUIRE(came_from(on_host, BYTES, CLIENT, 0));
    TRY(iris_agent_notify(client, "server", "done", 4, TIMEOUT));
    return 0;
}

static int run(const char *title, iris_memory_kind client_kind, iris_memory_kind server_kind)
{
    static meeting shared;
    iris_agent_options listening = IRIS_AGENT_OPTIONS_INIT;
    listening.listen_address = ADDRESS;
    iris_agent *client;
    void *client_buffer = NULL, *server_buffer;
    TRY(iris_agent_create("server", &listening, &shared.server));
    TRY(iris_agent_create("client", NULL, &client));
    iris_status status =
        iris_agent_alloc(shared.server, server_kind, -1, 2 * BYTES, NULL, &server_buffer);
    if (status == IRIS_OK)
        status = iris_agent_alloc(client, client_kind, -1, 2 * BYTES, NULL, &client_buffer);

    if (status == IRIS_ERR_UNSUPPORTED) {
        printf("%s: not on this backend (%s)\n", title, iris_last_error());
    } else {
        pthread_t server;
        TRY(status);
        REQUIRE(pthread_create(&server, NULL, serve, &shared) == 0);
        REQUIRE(use_server(client, client_buffer, iris_agent_port(shared.server)) == 0);
        REQUIRE(pthread_join(server, NULL) == 0 && !shared.failed);
        printf("%s: written and read back\n", title);
    }
    /* An agent frees what it has allocated. */
    TRY(iris_agent_destroy(client));
    TRY(iris_agent_destroy(shared.server));
    return 0;
}

int main(void)
{
    if (run("Device to device", IRIS_MEMORY_DEVICE, IRIS_MEMORY_DEVICE) ||
        run("VMM device to VMM host", IRIS_MEMORY_VMM_DEVICE, IRIS_MEMORY_VMM_HOST))
        return 1;
    puts("The result is right.");
    return 0;
}
