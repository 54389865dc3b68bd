/* Bad arguments. Each must give an error, leave the outputs alone and the agent in working order.
 */
#include "buffer.h"

#include <math.h>
#include <stdlib.h>

#define REFUSED(call) CHECK((call) == IRIS_ERR_ARGUMENT)

static const char *too_long_a_name(void)
{
    static char name[IRIS_NAME_BYTES + 1];
    return memset(name, 'n', IRIS_NAME_BYTES);
}

void bad_options_of_an_agent_are_refused(void)
{
    iris_agent *agent = NULL;
    REFUSED(create_agent(NULL, NULL, &agent));
    REFUSED(create_agent("", NULL, &agent));
    REFUSED(create_agent(too_long_a_name(), NULL, &agent));
    REFUSED(create_agent("agent", NULL, NULL));
    const size_t size = sizeof(iris_agent_options);
    const iris_agent_options bad[] = {
        {0},
        {size, .timeout = NAN},
        {size, .backend = "tpu"},
        {size, .log = "loud"},
        {size, .gpu = -5},
        {size, .gpu = 1},
        {size, .listen_port = -1, .listen_address = "127.0.0.1"},
        {size, .listen_port = 65536, .listen_address = "127.0.0.1"},
    };
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        REFUSED(create_agent("agent", &bad[i], &agent));
    struct {
        iris_agent_options known;
        uint64_t later;
    } newer = {{sizeof newer}, 1};
    CHECK(create_agent("agent", &newer.known, &agent) != IRIS_OK && !agent);
    newer.later = 0;
    OK(create_agent("agent", &newer.known, &agent));
    OK(iris_agent_destroy(agent));
}

void null_handles_are_refused_or_ignored(void)
{
    const iris_descriptor none = {0};
    iris_transfer_info info = IRIS_TRANSFER_INFO_INIT;
    iris_region_info region, *regions;
    iris_agent_event *event;
    iris_transfer *transfer;
    iris_list *list;
    void *data;
    size_t count;
    int fd;
    OK(iris_agent_destroy(NULL));
    OK(iris_transfer_destroy(NULL));
    iris_list_destroy(NULL);
    iris_release_result(NULL);
    CHECK(!iris_agent_name(NULL) && !iris_agent_backend(NULL) && iris_list_size(NULL) == 0);
    CHECK(iris_agent_port(NULL) == -1 && iris_agent_event_fd(NULL) == -1);
    CHECK(iris_transfer_gpu(NULL) == -1);
    REFUSED(iris_agent_register(NULL, &fd, 1, NULL));
    REFUSED(iris_agent_deregister(NULL, &fd, 1, NULL));
    REFUSED(iris_agent_alloc(NULL, IRIS_MEMORY_HOST, -1, 1, NULL, &data));
    REFUSED(iris_agent_free(NULL, &fd));
    REFUSED(iris_agent_list_regions(NULL, NULL, &regions, &count));
    REFUSED(iris_agent_find_region(NULL, NULL, "name", &region));
    REFUSED(iris_agent_get_metadata(NULL, NULL, 0, IRIS_FORMAT_TEXT, &data, &count));
    REFUSED(iris_agent_add_peer(NULL, "x", 1, NULL));
    REFUSED(iris_agent_remove_peer(NULL, "peer"));
    REFUSED(iris_agent_check_peer(NULL, "peer"));
    REFUSED(iris_agent_notify(NULL, "peer", "x", 1, 0));
    REFUSED(iris_agent_next_event(NULL, 0, &event));
    REFUSED(iris_list_prepare(NULL, NULL, &none, 1, &list));
    REFUSED(iris_transfer_create(NULL, "peer", IRIS_READ, &none, 1, &none, 1, &transfer));
    REFUSED(iris_transfer_create_batch(NULL, "peer", NULL, 0, &transfer));
    REFUSED(iris_transfer_select(IRIS_READ, NULL, NULL, NULL, NULL, 0, &transfer));
    REFUSED(iris_transfer_post(NULL, NULL, 0));
    REFUSED(iris_transfer_post_after(NULL, NULL, 0, NULL));
    REFUSED(iris_transfer_test(NULL));
    REFUSED(iris_transfer_wait(NULL, 0));
    REFUSED(iris_transfer_test_request(NULL, 0));
    REFUSED(iris_transfer_get_fd(NULL, &fd));
    REFUSED(iris_transfer_cancel(NULL));
    REFUSED(iris_transfer_get_info(NULL, &info));
}

void bad_arguments_about_memory_are_refused(void)
{
    party *owner = start(HERE, "owner");
    iris_agent *agent = owner->agent;
    buffer *block = new_buffer(owner, AGENT_HOST, 100, "block"),
           *plain = new_buffer(owner, FROM_MALLOC, 100, NULL);
    iris_region_info region, *regions = NULL;
    void *out = NULL;
    size_t count;
    REFUSED(iris_agent_register(agent, plain->at, 1, too_long_a_name()));
    REFUSED(iris_agent_alloc(agent, (iris_memory_kind)IRIS_WRITE, -1, 1, NULL, &out));
    REFUSED(iris_agent_alloc(agent, IRIS_MEMORY_HOST, -2, 1, NULL, &out));
    REFUSED(iris_agent_alloc(agent, IRIS_MEMORY_HOST, 100000, 1, NULL, &out));
    REFUSED(iris_agent_alloc(agent, IRIS_MEMORY_HOST, -1, 1, NULL, NULL));
    if (has_gpu())
        REFUSED(iris_agent_alloc(agent, IRIS_MEMORY_DEVICE, 1000, 1, NULL, &out));
    for (iris_memory_kind kind = IRIS_MEMORY_HOST; kind <= IRIS_MEMORY_DEVICE; kind++) {
        CHECK(iris_agent_alloc(agent, kind, -1, (size_t)1 << 50, "vast", &out) == IRIS_ERR_MEMORY);
        CHECK(iris_agent_alloc(agent, kind, -1, SIZE_MAX, "vast", &out) == IRIS_ERR_MEMORY);
    }
    CHECK(iris_agent_find_region(agent, NULL, "vast", &region) == IRIS_ERR_NOT_FOUND);
    OK(iris_agent_free(agent, NULL));
    CHECK(iris_agent_free(agent, block->at + 1) != IRIS_OK);
    CHECK(iris_agent_free(agent, plain->at) != IRIS_OK);
    REFUSED(iris_agent_list_regions(agent, NULL, NULL, &count));
    REFUSED(iris_agent_list_regions(agent, NULL, &regions, NULL));
    REFUSED(iris_agent_find_region(agent, NULL, NULL, &region));
    REFUSED(iris_agent_find_region(agent, NULL, "block", NULL));
    FAILS(iris_agent_list_regions(agent, "nobody", &regions, &count), IRIS_ERR_NOT_FOUND, "nobody");
    CHECK(!out && !regions);
    exchange(plain, block);
}

void bad_arguments_about_metadata_and_events_are_refused(void)
{
    party *self = start_with(HERE, "self", with_listener());
    iris_agent *agent = self->agent;
    const iris_descriptor named = {0, 1, too_long_a_name()};
    const int port = port_of(self);
    iris_descriptor *descriptors = NULL;
    iris_agent_event *event = NULL;
    void *data = NULL;
    size_t bytes;
    REFUSED(iris_agent_get_metadata(agent, NULL, 0, (iris_format)IRIS_READ, &data, &bytes));
    REFUSED(iris_agent_get_metadata(agent, NULL, 0, IRIS_FORMAT_TEXT, NULL, &bytes));
    REFUSED(iris_agent_get_metadata(agent, NULL, 0, IRIS_FORMAT_TEXT, &data, NULL));
    REFUSED(iris_descriptors_serialize(NULL, 1, IRIS_FORMAT_TEXT, &data, &bytes));
    REFUSED(iris_descriptors_serialize(NULL, 0, (iris_format)0, &data, &bytes));
    REFUSED(iris_descriptors_serialize(&named, 1, IRIS_FORMAT_BINARY, &data, &bytes));
    REFUSED(iris_descriptors_deserialize(NULL, 9, &descriptors, &bytes));
    REFUSED(iris_agent_add_peer(agent, NULL, 9, NULL));
    REFUSED(iris_agent_remove_peer(agent, NULL));
    REFUSED(iris_agent_check_peer(agent, NULL));
    REFUSED(iris_agent_fetch_metadata(NULL, "127.0.0.1", port, PATIENCE, NULL));
    REFUSED(iris_agent_fetch_metadata(agent, NULL, port, PATIENCE, NULL));
    REFUSED(iris_agent_fetch_metadata(agent, "127.0.0.1", port + 65536, PATIENCE, NULL));
    REFUSED(iris_agent_send_metadata(agent, "127.0.0.1", port, NULL, 0, NAN));
    REFUSED(iris_agent_invalidate_metadata(agent, "127.0.0.1", port - 65536, PATIENCE));
    REFUSED(iris_agent_notify(agent, NULL, "x", 1, PATIENCE));
    REFUSED(iris_agent_notify(agent, "self", NULL, 1, PATIENCE));
    REFUSED(iris_agent_notify(agent, "self", "x", IRIS_MAX_NOTIFICATION_BYTES + 1, PATIENCE));
    REFUSED(iris_agent_notify(agent, "self", "x", 1, NAN));
    REFUSED(iris_agent_next_event(agent, 0, NULL));
    REFUSED(iris_agent_next_event(agent, NAN, &event));
    CHECK(!data && !descriptors && !event);
    OK(iris_agent_notify(agent, "self", NULL, 0, PATIENCE));
    expect_notification(self, self, "");
}

static void refuse_selections(const pair *p, const iris_descriptor *near,
                              const iris_descriptor *far)
{
    party *other = start(HERE, "other");
    const iris_descriptor uneven[] = {part(p->far, 0, 10), part(p->far, 10, 9)},
                          too_many = {0, 1, "far", UINT64_C(1) << 32, 0};
    iris_list *local, *remote, *unequal, *foreign, *none = NULL;
    iris_transfer *transfer = NULL;
    introduce(other, p->target);
    OK(iris_list_prepare(p->initiator->agent, NULL, near, 1, &local));
    OK(iris_list_prepare(p->initiator->agent, "target", far, 1, &remote));
    OK(iris_list_prepare(p->initiator->agent, "target", uneven, 2, &unequal));
    OK(iris_list_prepare(other->agent, "target", far, 1, &foreign));
    REFUSED(iris_list_prepare(p->initiator->agent, "target", &too_many, 1, &none));
    REFUSED(iris_list_prepare(p->initiator->agent, NULL, NULL, 1, &none));
    REFUSED(iris_list_prepare(p->initiator->agent, NULL, near, 1, NULL));
    REFUSED(iris_transfer_select(IRIS_READ, remote, NULL, local, NULL, 1, &transfer));
    REFUSED(iris_transfer_select(IRIS_READ, local, NULL, foreign, NULL, 1, &transfer));
    REFUSED(iris_transfer_select(IRIS_READ, local, NULL, unequal, NULL, 2, &transfer));
    REFUSED(iris_transfer_select(IRIS_READ, local, NULL, remote, NULL, 11, &transfer));
    REFUSED(iris_transfer_select((iris_direction)0, local, NULL, remote, NULL, 1, &transfer));
    REFUSED(iris_transfer_select(IRIS_READ, local, NULL, remote, NULL, 1, NULL));
    const size_t past[] = {10, (size_t)1 << 32, SIZE_MAX};
    for (size_t i = 0; i < COUNT_OF(past); i++) {
        REFUSED(iris_transfer_select(IRIS_READ, local, &past[i], remote, NULL, 1, &transfer));
        REFUSED(iris_transfer_select(IRIS_READ, local, NULL, remote, &past[i], 1, &transfer));
    }
    CHECK(!transfer && !none);
    iris_list_destroy(local);
    iris_list_destroy(remote);
    iris_list_destroy(unequal);
    iris_list_destroy(foreign);
}

void bad_arguments_about_transfers_are_refused(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_MALLOC, 100);
    iris_agent *agent = p.initiator->agent;
    const iris_descriptor near = {0, 10, "near", 10, 10}, far = {0, 10, "far", 10, 10},
                          fewer = {0, 10, "far", 9, 10}, shorter = {0, 9, "far", 10, 10};
    iris_transfer *transfer = NULL;
    REFUSED(iris_transfer_create(agent, NULL, IRIS_READ, &near, 1, &far, 1, &transfer));
    REFUSED(iris_transfer_create(agent, "target", (iris_direction)IRIS_FORMAT_TEXT, &near, 1, &far,
                                 1, &transfer));
    REFUSED(iris_transfer_create(agent, "target", IRIS_READ, NULL, 1, &far, 1, &transfer));
    REFUSED(iris_transfer_create(agent, "target", IRIS_READ, &near, 1, NULL, 1, &transfer));
    REFUSED(iris_transfer_create(agent, "target", IRIS_READ, &near, 1, &fewer, 1, &transfer));
    REFUSED(iris_transfer_create(agent, "target", IRIS_READ, &near, 1, &shorter, 1, &transfer));
    REFUSED(iris_transfer_create(agent, "target", IRIS_READ, &near, 1, &far, 0, &transfer));
    REFUSED(iris_transfer_create(agent, "target", IRIS_READ, &near, 1, &far, 1, NULL));
    REFUSED(iris_transfer_create_batch(agent, "target", NULL, 1, &transfer));
    CHECK(!transfer);
    refuse_selections(&p, &near, &far);

    OK(iris_transfer_create(agent, "target", IRIS_READ, &near, 1, &far, 1, &transfer));
    REFUSED(iris_transfer_test(transfer));
    REFUSED(iris_transfer_wait(transfer, IRIS_NO_TIMEOUT));
    OK(iris_transfer_cancel(transfer));
    REFUSED(iris_transfer_post(transfer, "x", IRIS_MAX_NOTIFICATION_BYTES + 1));
    OK(outcome_of(transfer, NULL));
    REFUSED(iris_transfer_wait(transfer, NAN));
    REFUSED(iris_transfer_test_request(transfer, 0));
    REFUSED(iris_transfer_get_fd(transfer, NULL));
    REFUSED(iris_transfer_get_info(transfer, NULL));
    REFUSED(iris_transfer_get_info(transfer, &(iris_transfer_info){0}));
    OK(iris_transfer_destroy(transfer));
    expect_moved(whole_span(IRIS_READ, p.near, p.far));
    verify(p.near);
}

void runs_that_could_be_misread_are_refused(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_MALLOC, 64);
    iris_agent *agent = p.initiator->agent;
    const iris_descriptor one = {0, 8, "far"}, none = {0, 8, "near", 0, 16},
                          four = {0, 8, "near", 4, 8}, stacked = {0, 8, "far", 4, 0};
    iris_transfer *transfer;
    iris_list *list;
    void *data;
    size_t bytes;
    FAILS(iris_transfer_create(agent, "target", IRIS_WRITE, &none, 1, &one, 1, &transfer),
          IRIS_ERR_ARGUMENT, "count of 0");
    FAILS(iris_list_prepare(agent, NULL, &none, 1, &list), IRIS_ERR_ARGUMENT, "count of 0");
    FAILS(iris_descriptors_serialize(&none, 1, IRIS_FORMAT_TEXT, &data, &bytes), IRIS_ERR_ARGUMENT,
          "count of 0");
    FAILS(iris_agent_get_metadata(agent, &none, 1, IRIS_FORMAT_TEXT, &data, &bytes),
          IRIS_ERR_ARGUMENT, "count of 0");
    FAILS(iris_transfer_create(agent, "target", IRIS_WRITE, &four, 1, &stacked, 1, &transfer),
          IRIS_ERR_ARGUMENT, "blocks overlap");

    const iris_request requests[] = {
        {IRIS_WRITE, none, one}, {IRIS_WRITE, four, stacked}, {IRIS_READ, four, stacked}};
    OK(iris_transfer_create_batch(agent, "target", requests, 3, &transfer));
    CHECK(outcome_of(transfer, NULL) == IRIS_ERR_ARGUMENT);
    FAILS(iris_transfer_test_request(transfer, 0), IRIS_ERR_ARGUMENT, "count of 0");
    FAILS(iris_transfer_test_request(transfer, 1), IRIS_ERR_ARGUMENT, "blocks overlap");
    for (size_t i = 0; i < 4; i++)
        expect_moved((span){IRIS_READ, p.near, 8 * i, p.far, 0, 8});
    verify(p.near);
    verify(p.far);
    OK(iris_transfer_destroy(transfer));
}

void overlapping_sides_are_refused(void)
{
    party *self = start(HERE, "self"), *neighbour = start(HERE, "neighbour");
    buffer *memory = new_buffer(self, FROM_MALLOC, 64, NULL);
    OK(iris_agent_register(neighbour->agent, memory->at, 64, NULL));
    introduce(self, neighbour);
    const iris_descriptor from[] = {part(memory, 32, 8), part(memory, 0, 8)},
                          between[] = {part(memory, 8, 8), part(memory, 40, 8)},
                          crossed[] = {part(memory, 8, 8), part(memory, 39, 8)};
    iris_transfer *transfer;
    for (int i = 0; i < 4; i++)
        FAILS(iris_transfer_create(self->agent, i / 2 ? "self" : "neighbour",
                                   i % 2 ? IRIS_READ : IRIS_WRITE, from, 2, crossed, 2, &transfer),
              IRIS_ERR_ARGUMENT, "overlaps a source");
    OK(iris_transfer_create(self->agent, "self", IRIS_WRITE, from, 2, between, 2, &transfer));
    OK(iris_transfer_destroy(transfer));

    const iris_request requests[] = {{IRIS_WRITE, from[0], crossed[0]},
                                     {IRIS_READ, crossed[1], from[1]}};
    OK(iris_transfer_create_batch(self->agent, "self", requests, 2, &transfer));
    FAILS(outcome_of(transfer, NULL), IRIS_ERR_ARGUMENT, "request 1: its destination overlaps");
    expect_moved((span){IRIS_WRITE, memory, 32, memory, 8, 8});
    verify(memory);
    OK(iris_transfer_destroy(transfer));
    leave(neighbour);
}

void a_control_character_is_named_in_the_error(void)
{
    iris_agent *agent = start(HERE, "agent")->agent, *other;
    iris_agent_options options = with_listener();
    options.listen_address = "127.0.0.1\r";
    FAILS(create_agent("a", &options, &other), IRIS_ERR_ARGUMENT, "'127.0.0.1\\r' has a control");
    FAILS(iris_agent_fetch_metadata(agent, "\xef\xbb\xbf::1", 1, 1, NULL), IRIS_ERR_ARGUMENT,
          "'\\ufeff::1' has a control");
    FAILS(iris_agent_check_peer(agent, "\033[2Jpeer\n"), IRIS_ERR_NOT_FOUND, "'\\x1b[2Jpeer\\n'");
}
