/* Notifications: their contents, their order, and that none is lost. */
#include "buffer.h"

#include <stdlib.h>
#include <unistd.h>

static void send_numbered(iris_agent *agent, const char *peer, size_t bytes, int number,
                          double timeout, iris_status *status)
{
    unsigned char *data = new_data(bytes, 1, number);
    if (bytes > 2)
        data[bytes / 2] = 0;
    *status = iris_agent_notify(agent, peer, data, bytes, timeout);
    free(data);
}

static void take_numbered(iris_agent *agent, size_t bytes, int number)
{
    iris_agent_event *event;
    unsigned char *data = new_data(bytes, 1, number);
    if (bytes > 2)
        data[bytes / 2] = 0;
    OK(iris_agent_next_event(agent, PATIENCE, &event));
    CHECK(event->kind == IRIS_NOTIFICATION && event->bytes == bytes);
    CHECK(!bytes || memcmp(event->data, data, bytes) == 0);
    iris_release_result(event);
    free(data);
}

static size_t size_of_number(int number)
{
    static const size_t odd[] = {4095, 4096, 65537, MIB - 1, 3, MIB + 1, 0};
    if (number < 300)
        return (size_t)number;
    if (number < 300 + (int)COUNT_OF(odd))
        return odd[number - 300];
    return small_run ? 2 * MIB : IRIS_MAX_NOTIFICATION_BYTES;
}

#define SIZES 308

static void send_all_sizes(party *self, void *data)
{
    for (int number = 0; number < SIZES; number++) {
        send_numbered(self->agent, "receiver", size_of_number(number), number, PATIENCE, data);
        OK(*(iris_status *)data);
    }
}

void notifications_are_binary_and_of_any_size(void)
{
    party *receiver = start(HERE, "receiver"), *sender = start(APART, "sender");
    iris_status status = IRIS_OK;
    introduce(sender, receiver);
    begin(sender, send_all_sizes, &status, sizeof status);
    for (int number = 0; number < SIZES; number++)
        take_numbered(receiver->agent, size_of_number(number), number);
    finish(sender, &status, sizeof status);
    expect_no_event(receiver);
}

static void keep_order(const pair *p)
{
    static const char *const texts[] = {"large", "empty", "one byte", "read", "", "large again"};
    const size_t large = p->near->bytes / 2 - 100;
    buffer *other =
        new_buffer(p->target, p->far->source == FROM_MALLOC ? AGENT_HOST : FROM_MALLOC, 100, NULL);
    introduce(p->initiator, p->target);
    const span spans[] = {{IRIS_WRITE, p->near, 0, p->far, 0, large},
                          {IRIS_WRITE, p->near, 0, p->far, 0, 0},
                          {IRIS_WRITE, p->near, 0, other, 0, 1},
                          {IRIS_READ, p->near, large, other, 1, 99},
                          {IRIS_WRITE, p->near, 0, p->far, large, 1},
                          {IRIS_READ, p->near, large + 100, p->far, large + 100, large}};
    iris_transfer *transfers[COUNT_OF(spans)];
    for (size_t i = 0; i < COUNT_OF(spans); i++) {
        if (i == 1)
            OK(iris_transfer_create(p->initiator->agent, "target", IRIS_WRITE, NULL, 0, NULL, 0,
                                    &transfers[i]));
        else
            transfers[i] = new_transfer(spans[i]);
        expect_moved(spans[i]);
    }
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT_OF(spans); i++)
            post(transfers[i], texts[i]);
        notify(p->initiator, p->target, "alone");
        for (size_t i = 0; i < COUNT_OF(spans); i++) {
            expect_notification(p->target, p->initiator, texts[i]);
            OK(iris_transfer_wait(transfers[i], PATIENCE));
        }
        expect_notification(p->target, p->initiator, "alone");
    }
    verify(p->near);
    verify(p->far);
    verify(other);
    for (size_t i = 0; i < COUNT_OF(spans); i++)
        OK(iris_transfer_destroy(transfers[i]));
}

void notifications_keep_the_order_of_posting_across_paths(void)
{
    on_every_path(keep_order, BULK);
}

typedef struct lookout {
    const unsigned char *last_byte;
    unsigned char wanted;
} lookout;

/* Looks the moment that the notification is there, which verify() is too slow for. */
static void look_when_notified(party *self, void *data)
{
    const lookout *plan = data;
    iris_agent_event *event;
    OK(iris_agent_next_event(self->agent, PATIENCE, &event));
    CHECK(!plan->last_byte || *plan->last_byte == plan->wanted);
    CHECK(event->kind == IRIS_NOTIFICATION);
    iris_release_result(event);
}

static void notify_after_data(const pair *p)
{
    for (int round = 0; round < (small_run ? 4 : 12); round++) {
        const span sent = {IRIS_WRITE, p->near, 0, p->far, 0, round % 2 ? 1 : p->near->bytes};
        iris_transfer *transfer = new_transfer(sent);
        refill(p->near);
        expect_moved(sent);
        lookout plan = {is_on_gpu(p->far) ? NULL : p->far->at + sent.bytes - 1,
                        p->far->expected[sent.bytes - 1]};
        begin(p->target, look_when_notified, &plan, sizeof plan);
        post(transfer, round % 4 < 2 ? "attached" : NULL);
        if (round % 4 >= 2)
            notify(p->initiator, p->target, "behind it");
        /* The sender does not poll: it sleeps here. */
        finish(p->target, &plan, sizeof plan);
        verify(p->far);
        OK(iris_transfer_wait(transfer, PATIENCE));
        OK(iris_transfer_destroy(transfer));
    }
}

void all_data_is_there_when_notified_though_the_sender_never_polls(void)
{
    on_every_path(notify_after_data, BULK);
}

#define FLOOD_BYTES ((size_t)20000)

static void drain(party *self, void *data)
{
    for (int number = 0; number < *(int *)data; number++)
        take_numbered(self->agent, FLOOD_BYTES, number);
}

void a_flood_waits_for_room_and_loses_nothing(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_MALLOC, 100);
    party *bystander = start(HERE, "bystander");
    iris_agent *agent = p.initiator->agent;
    introduce(bystander, p.target);
    int sent = 0;
    for (iris_status status = IRIS_OK; status == IRIS_OK; sent += status == IRIS_OK) {
        const bool must_fit = (size_t)sent * FLOOD_BYTES < 2 * MIB;
        send_numbered(agent, "target", FLOOD_BYTES, sent, must_fit ? PATIENCE : 0.1, &status);
        CHECK(status == IRIS_OK || (status == IRIS_ERR_TIMEOUT && !must_fit));
        CHECK((size_t)sent * FLOOD_BYTES < 8 * MIB);
    }
    /* Another sender has room of its own. A staged transfer ends after all before it arrived. */
    exchange(p.near, p.far);
    notify(bystander, p.target, "unhindered");
    exchange(new_buffer(bystander, FROM_MALLOC, 100, NULL), p.far);

    /* More than there can be room for, wherever the flood has ended. */
    iris_transfer *held, *behind = new_transfer(whole_span(IRIS_WRITE, p.near, p.far));
    unsigned char *large = calloc(8, MIB);
    CHECK(large);
    OK(iris_transfer_create(agent, "target", IRIS_WRITE, NULL, 0, NULL, 0, &held));
    OK(iris_transfer_post(held, large, 8 * MIB));
    free(large);
    post(behind, "behind");
    CHECK(iris_transfer_wait(behind, A_MOMENT) == IRIS_PENDING);

    tell(p.target, drain, &sent, sizeof sent);
    expect_notification(p.target, bystander, "unhindered");
    discard_events(p.target, 1);
    expect_notification(p.target, p.initiator, "behind");
    OK(iris_transfer_wait(held, PATIENCE));
    OK(iris_transfer_wait(behind, PATIENCE));
    expect_no_event(p.target);
    OK(iris_transfer_destroy(held));
    OK(iris_transfer_destroy(behind));
}

static int tiny_flood(void)
{
    return small_run ? 3000 : 50000;
}

static void send_counters(party *self, void *data)
{
    (void)data;
    for (int i = 0; i < tiny_flood(); i++)
        OK(iris_agent_notify(self->agent, "receiver", &i, sizeof i, PATIENCE));
}

void each_senders_notifications_stay_in_order_at_a_slow_receiver(void)
{
    party *receiver = start(HERE, "receiver"), *senders[] = {start(APART, "0"), start(APART, "1")};
    int next[2] = {0, 0};
    for (size_t s = 0; s < 2; s++) {
        introduce(senders[s], receiver);
        begin(senders[s], send_counters, NULL, 0);
    }
    for (int taken = 0; taken < 2 * tiny_flood(); taken++) {
        iris_agent_event *event;
        if (taken % tiny_flood() == 1)
            pause_for(5 * A_MOMENT);
        OK(iris_agent_next_event(receiver->agent, PATIENCE, &event));
        int *wanted = &next[event->peer[0] == '1'];
        CHECK(event->bytes == sizeof *wanted && memcmp(event->data, wanted, sizeof *wanted) == 0);
        ++*wanted;
        iris_release_result(event);
    }
    for (size_t s = 0; s < 2; s++)
        finish(senders[s], NULL, 0);
    expect_no_event(receiver);
}

static void notify_and_exit(party *self, void *data)
{
    iris_status status;
    send_numbered(self->agent, "receiver", *(size_t *)data, 0, PATIENCE, &status);
    _exit(status == IRIS_OK ? EXIT_SUCCESS : EXIT_FAILURE);
}

void a_notification_arrives_after_its_sender_has_exited(void)
{
    party *receiver = start(HERE, "receiver");
    for (size_t bytes = 3; bytes <= 3 * MIB; bytes *= KIB) {
        party *sender = start(APART, "sender");
        introduce(sender, receiver);
        begin(sender, notify_and_exit, &bytes, sizeof bytes);
        await_exit(sender);
        take_numbered(receiver->agent, bytes, 0);
        expect_event(receiver, IRIS_PEER_DIED, sender);
    }
}

static void exit_when_notified(party *self, void *data)
{
    look_when_notified(self, data);
    _exit(EXIT_SUCCESS);
}

void a_transfer_is_done_though_its_target_exits_on_the_notification(void)
{
    party *initiator = start(HERE, "initiator");
    buffer *near = new_buffer(initiator, FROM_MALLOC, 100000, NULL);
    for (int round = 0; round < 4; round++) {
        party *target = start(APART, "target");
        buffer *far = new_buffer(target, round & 1 ? AGENT_HOST : FROM_MALLOC, near->bytes, NULL);
        const span all = whole_span(round & 2 ? IRIS_READ : IRIS_WRITE, near, far);
        lookout plan = {NULL};
        introduce(initiator, target);
        iris_transfer *transfer = new_transfer(all);
        begin(target, exit_when_notified, &plan, sizeof plan);
        post(transfer, "goodbye");
        await_exit(target);
        expect_event(initiator, IRIS_PEER_DIED, target);
        OK(iris_transfer_test(transfer));
        expect_moved(all);
        verify(near);
        OK(iris_transfer_destroy(transfer));
    }
}

void the_event_descriptor_is_readable_while_there_are_events(void)
{
    party *receiver = start(HERE, "receiver"), *sender = start(APART, "sender");
    const int fd = iris_agent_event_fd(receiver->agent);
    iris_agent_event *event = NULL;
    introduce(sender, receiver);
    for (int round = 0; round < 3; round++) {
        CHECK(!is_readable(fd, 0));
        CHECK(iris_agent_next_event(receiver->agent, 0, &event) == IRIS_PENDING && !event);
        notify(sender, receiver, "one");
        notify(sender, receiver, "two");
        CHECK(is_readable(fd, PATIENCE) && is_readable(fd, 0));
        expect_notification(receiver, sender, "one");
        CHECK(is_readable(fd, PATIENCE));
        expect_notification(receiver, sender, "two");
    }
    kill_party(sender);
    CHECK(is_readable(fd, PATIENCE));
    OK(iris_agent_next_event(receiver->agent, 0, &event));
    /* An event outlives its agent. */
    leave(receiver);
    CHECK(event->kind == IRIS_PEER_DIED && strcmp(event->peer, "sender") == 0);
    iris_release_result(event);
}
