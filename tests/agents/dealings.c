/* What parties do with each other besides transfers, in whichever process they are. */
#include "party.h"

#include <dirent.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct parcel {
    size_t bytes;
    unsigned char data[];
} parcel;

typedef struct dealing {
    char peer[IRIS_NAME_BYTES], text[64];
    iris_agent_event_kind kind;
    iris_status status;
} dealing;

/* Gives the size, and the metadata too if there is room. */
static void pack_metadata(party *self, void *data)
{
    parcel *out = data;
    void *metadata;
    size_t bytes;
    OK(iris_agent_get_metadata(self->agent, NULL, 0, IRIS_FORMAT_BINARY, &metadata, &bytes));
    if (bytes <= out->bytes)
        memcpy(out->data, metadata, bytes);
    out->bytes = bytes;
    iris_release_result(metadata);
}

static parcel *fetch_parcel(party *who)
{
    for (size_t room = 4 * KIB;;) {
        parcel *packed = calloc(1, sizeof *packed + room);
        CHECK(packed);
        packed->bytes = room;
        ask(who, pack_metadata, packed, sizeof *packed + room);
        if (packed->bytes <= room)
            return packed;
        room = packed->bytes;
        free(packed);
    }
}

blob metadata_of(party *who)
{
    parcel *packed = fetch_parcel(who);
    const blob copy = {malloc(packed->bytes), packed->bytes};
    CHECK(copy.data);
    memcpy(copy.data, packed->data, copy.bytes);
    free(packed);
    return copy;
}

static void add_peer(party *self, void *data)
{
    const parcel *packed = data;
    OK(iris_agent_add_peer(self->agent, packed->data, packed->bytes, NULL));
}

void introduce(party *learner, party *subject)
{
    parcel *packed = fetch_parcel(subject);
    tell(learner, add_peer, packed, sizeof *packed + packed->bytes);
    free(packed);
}

static iris_status deal(party *who, task *what, const party *peer, iris_agent_event_kind kind,
                        const char *text)
{
    dealing plan = {.kind = kind};
    memcpy(plan.peer, peer->name, sizeof plan.peer);
    snprintf(plan.text, sizeof plan.text, "%s", text);
    ask(who, what, &plan, sizeof plan);
    return plan.status;
}

static void remove_peer(party *self, void *data)
{
    OK(iris_agent_remove_peer(self->agent, ((dealing *)data)->peer));
}

void forget(party *who, const party *peer)
{
    deal(who, remove_peer, peer, IRIS_NOTIFICATION, "");
}

static void check_peer(party *self, void *data)
{
    dealing *plan = data;
    plan->status = iris_agent_check_peer(self->agent, plan->peer);
}

iris_status peer_status(party *who, const party *peer)
{
    return deal(who, check_peer, peer, IRIS_NOTIFICATION, "");
}

static void get_port(party *self, void *data)
{
    *(int *)data = iris_agent_port(self->agent);
}

int port_of(party *who)
{
    int port = 0;
    ask(who, get_port, &port, sizeof port);
    return port;
}

static void send_text(party *self, void *data)
{
    const dealing *plan = data;
    OK(iris_agent_notify(self->agent, plan->peer, plan->text, strlen(plan->text), PATIENCE));
}

void notify(party *sender, const party *receiver, const char *text)
{
    deal(sender, send_text, receiver, IRIS_NOTIFICATION, text);
}

static _Noreturn void fail_on_event(const party *self, const iris_agent_event *event)
{
    fprintf(stderr, "'%s' got the event %#x from '%s', with %zu bytes '%.*s'\n", self->name,
            event->kind, event->peer, event->bytes, event->bytes < 64 ? (int)event->bytes : 64,
            event->bytes ? (const char *)event->data : "");
    fail_at(__FILE__, __LINE__, "the event is the expected one");
}

static void take_event(party *self, void *data)
{
    const dealing *wanted = data;
    iris_agent_event *event = NULL;
    const iris_status status = iris_agent_next_event(self->agent, PATIENCE, &event);
    const bool right = status == IRIS_OK && event->kind == wanted->kind &&
                       strcmp(event->peer, wanted->peer) == 0 &&
                       event->bytes == strlen(wanted->text) &&
                       (!event->bytes || memcmp(event->data, wanted->text, event->bytes) == 0);
    if (!right) {
        fprintf(stderr, "'%s' expected the event %#x from '%s', with '%s'\n", self->name,
                wanted->kind, wanted->peer, wanted->text);
        OK(status);
        fail_on_event(self, event);
    }
    iris_release_result(event);
}

void expect_event(party *who, iris_agent_event_kind kind, const party *peer)
{
    deal(who, take_event, peer, kind, "");
}

void expect_notification(party *who, const party *sender, const char *text)
{
    deal(who, take_event, sender, IRIS_NOTIFICATION, text);
}

static void take_nothing(party *self, void *data)
{
    iris_agent_event *event;
    (void)data;
    const iris_status status = iris_agent_next_event(self->agent, A_MOMENT, &event);
    if (status == IRIS_OK)
        fail_on_event(self, event);
    CHECK(status == IRIS_PENDING);
}

void expect_no_event(party *who)
{
    tell(who, take_nothing, NULL, 0);
}

static void take_events(party *self, void *data)
{
    for (int i = 0; i < *(int *)data; i++) {
        iris_agent_event *event;
        OK(iris_agent_next_event(self->agent, PATIENCE, &event));
        iris_release_result(event);
    }
}

void discard_events(party *who, int count)
{
    tell(who, take_events, &count, sizeof count);
}

int find_own_fd(bool (*passes)(int fd, void *user), void *user)
{
    int found = -1;
    DIR *folder = opendir("/proc/self/fd");
    CHECK(folder);
    for (const struct dirent *entry; found < 0 && (entry = readdir(folder));) {
        const int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && passes(fd, user))
            found = fd;
    }
    closedir(folder);
    return found;
}

bool is_agents_name(const struct sockaddr_un *address)
{
    static const char prefix[] = "\0iris-agent-";
    return address->sun_family == AF_UNIX &&
           memcmp(address->sun_path, prefix, sizeof prefix - 1) == 0;
}

bool is_readable(int fd, double timeout)
{
    struct pollfd watched = {.fd = fd, .events = POLLIN};
    const int ready = poll(&watched, 1, (int)(timeout * 1000));
    CHECK(ready >= 0 && !(watched.revents & POLLNVAL));
    return ready > 0;
}

bool log_says(const char *text)
{
    static char written[1 << 16];
    const ssize_t bytes = pread(STDERR_FILENO, written, sizeof written - 1, 0);
    CHECK(bytes >= 0);
    written[bytes] = '\0';
    return strstr(written, text) != NULL;
}
