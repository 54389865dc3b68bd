/* Two processes that meet at a listener. The target describes the rows of its matrix in a
 * notification. The initiator reads twelve of them through prepared lists, writes half of each of
 * the other four, and posts the reads again with new notifications. */
#include "agent_example.h"

#define ADDRESS "127.0.0.1"
#define ROWS 16
#define ROW ((size_t)128)
#define READS 4 /* read r takes the rows r, r + 4 and r + 8, and stores them in reverse */

enum {
    TARGET = 1,
    INITIATOR
};

static const char *const read_texts[2][READS] = {
    {"read 0", "read 1", "read 2", "read 3"},
    {"read 0 again", "read 1 again", "read 2 again", "read 3 again"}};

static unsigned char on_host[ROWS * ROW];

/* The matrix is in GPU memory, if the backend has any. */
static int create_matrix(iris_agent *agent, unsigned owner, void **matrix)
{
    TRY(iris_agent_alloc(agent, IRIS_MEMORY_DEVICE, -1, sizeof on_host, NULL, matrix));
    fill(on_host, sizeof on_host, owner);
    TRY(iris_agent_copy(agent, *matrix, on_host, sizeof on_host));
    return 0;
}

/* Where the written half of one of the last four rows starts. */
static size_t written_half(size_t row)
{
    return row * ROW + (row % 3 ? ROW / 2 : 0);
}

static int await_kind(iris_agent *agent, iris_agent_event_kind kind)
{
    iris_agent_event *event;
    TRY(iris_agent_next_event(agent, TIMEOUT, &event));
    REQUIRE(event->kind == kind && strcmp(event->peer, "initiator") == 0);
    iris_release_result(event);
    return 0;
}

static int target(int socket)
{
    iris_agent_options options = IRIS_AGENT_OPTIONS_INIT;
    options.listen_address = ADDRESS; /* and any free port */
    iris_agent *agent;
    void *matrix, *layout;
    size_t bytes;
    TRY(iris_agent_create("target", &options, &agent));
    REQUIRE(create_matrix(agent, TARGET, &matrix) == 0);
    const int port = iris_agent_port(agent);
    REQUIRE(write(socket, &port, sizeof port) == sizeof port);

    const iris_descriptor rows = {(uintptr_t)matrix, ROW, NULL, ROWS, ROW};
    REQUIRE(await_kind(agent, IRIS_PEER_ADDED) == 0);
    TRY(iris_descriptors_serialize(&rows, 1, IRIS_FORMAT_BINARY, &layout, &bytes));
    TRY(iris_agent_notify(agent, "initiator", layout, bytes, TIMEOUT));
    iris_release_result(layout);

    for (size_t r = 0; r < READS; r++)
        REQUIRE(await_text(agent, read_texts[0][r]) == 0);
    REQUIRE(await_text(agent, "write") == 0 && await_text(agent, "write") == 0);
    for (size_t r = 0; r < READS; r++)
        REQUIRE(await_text(agent, read_texts[1][r]) == 0);
    REQUIRE(await_kind(agent, IRIS_PEER_REMOVED) == 0);

    TRY(iris_agent_copy(agent, on_host, matrix, sizeof on_host));
    for (size_t at = 0; at < sizeof on_host; at += ROW / 2) {
        const int written = at / ROW >= 12 && at == written_half(at / ROW);
        REQUIRE(came_from(on_host + at, ROW / 2, written ? INITIATOR : TARGET, at));
    }
    TRY(iris_agent_destroy(agent));
    return 0;
}

static int run_reads(iris_transfer *const *reads, const char *const *texts)
{
    for (size_t r = 0; r < READS; r++)
        TRY(iris_transfer_post(reads[r], texts[r], strlen(texts[r])));
    for (size_t r = 0; r < READS; r++)
        TRY(iris_transfer_wait(reads[r], TIMEOUT));
    return 0;
}

/* Blocks that are chosen at the last moment need no lists. */
static int run_writes(iris_agent *agent, uint64_t own_matrix, uint64_t other_matrix)
{
    iris_transfer *writes[2];
    for (size_t w = 0; w < 2; w++) {
        iris_descriptor local[2], remote[2];
        for (size_t i = 0; i < 2; i++) {
            local[i] = (iris_descriptor){own_matrix + written_half(12 + 2 * w + i), ROW / 2};
            remote[i] = (iris_descriptor){other_matrix + written_half(12 + 2 * w + i), ROW / 2};
        }
        TRY(iris_transfer_create(agent, "target", IRIS_WRITE, local, 2, remote, 2, &writes[w]));
        TRY(iris_transfer_post(writes[w], "write", 5));
    }
    for (size_t w = 0; w < 2; w++) {
        TRY(iris_transfer_wait(writes[w], TIMEOUT));
        TRY(iris_transfer_destroy(writes[w]));
    }
    return 0;
}

static int move_rows(iris_agent *agent, const iris_descriptor *own, const iris_descriptor *other)
{
    iris_list *local, *remote;
    iris_transfer *reads[READS];
    TRY(iris_list_prepare(agent, NULL, own, 1, &local));
    TRY(iris_list_prepare(agent, "target", other, 1, &remote));
    for (size_t r = 0; r < READS; r++) {
        const size_t to[] = {r, r + 4, r + 8}, from[] = {r + 8, r + 4, r};
        TRY(iris_transfer_select(IRIS_READ, local, to, remote, from, 3, &reads[r]));
    }
    if (run_reads(reads, read_texts[0]) || run_writes(agent, own->address, other->address) ||
        run_reads(reads, read_texts[1]))
        return 1;
    for (size_t r = 0; r < READS; r++)
        TRY(iris_transfer_destroy(reads[r]));
    iris_list_destroy(local);
    iris_list_destroy(remote);
    return 0;
}

static int initiator(int socket)
{
    iris_agent *agent;
    void *matrix;
    int port;
    TRY(iris_agent_create("initiator", NULL, &agent));
    REQUIRE(create_matrix(agent, INITIATOR, &matrix) == 0);
    REQUIRE(read(socket, &port, sizeof port) == sizeof port);
    TRY(iris_agent_send_metadata(agent, ADDRESS, port, NULL, 0, TIMEOUT));
    TRY(iris_agent_fetch_metadata(agent, ADDRESS, port, TIMEOUT, NULL));

    const iris_descriptor own_rows = {(uintptr_t)matrix, ROW, NULL, ROWS, ROW};
    iris_descriptor *other_rows;
    iris_agent_event *layout;
    size_t count;
    TRY(iris_agent_next_event(agent, TIMEOUT, &layout));
    TRY(iris_descriptors_deserialize(layout->data, layout->bytes, &other_rows, &count));
    REQUIRE(count == 1 && move_rows(agent, &own_rows, other_rows) == 0);
    iris_release_result(other_rows);
    iris_release_result(layout);

    TRY(iris_agent_copy(agent, on_host, matrix, sizeof on_host));
    for (size_t row = 0; row < ROWS; row++) {
        const size_t source = row < 4 ? row + 8 : row >= 8 && row < 12 ? row - 8 : row;
        REQUIRE(came_from(on_host + row * ROW, ROW, row < 12 ? TARGET : INITIATOR, source * ROW));
    }
    TRY(iris_agent_invalidate_metadata(agent, ADDRESS, port, TIMEOUT));
    TRY(iris_agent_remove_peer(agent, "target"));
    TRY(iris_agent_destroy(agent));
    return 0;
}

int main(void)
{
    return run_as_processes(target, initiator);
}
