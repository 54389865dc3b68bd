#include "lib/trace.h"

#include "lib/thread.h"
#include "lib/trace_file.h"
#include "lib/wait.h"

#include <iris/device/shared_state.h>

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define INTERVAL 0.05
#define MOST_EVENTS ((size_t)1 << 18) /* that wait to be written */
#define FIRST_AGENT_PROCESS 10000     /* above every rank */
/* Viewers read microseconds as doubles, so times count from late 2023 and not from 1970. */
#define ORIGIN_SECONDS 1700000000

struct iris_trace {
    iris_trace *next;
    pid_t opener;
    iris_trace_file file;
    const iris_logger *logger;
    iris_trace_collector *collect;
    void *owner;
    char title[320];
    pthread_t thread;

    /* The thread's. */
    int process;
    uint64_t to_wall_clock, overlapping;
    void *tracks; /* that have their names, for tsearch() */
    bool has_warned;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t closed;
    iris_trace_event *events;
    size_t count, room;
    bool is_closing, has_lost_events;
};

/* So that a process which exits with a context open keeps the end of its timeline. */
static pthread_mutex_t open_traces_lock = PTHREAD_MUTEX_INITIALIZER;
static iris_trace *open_traces;

static uint64_t nanoseconds_on(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t iris_trace_clock(void)
{
    return nanoseconds_on(CLOCK_MONOTONIC);
}

void iris_trace_add(iris_trace *trace, const iris_trace_event *event)
{
    static _Thread_local pid_t thread;
    if (!thread)
        thread = gettid();
    pthread_mutex_lock(&trace->lock);
    if (trace->count == trace->room && trace->room < MOST_EVENTS) {
        const size_t room = trace->room ? 2 * trace->room : 256;
        iris_trace_event *larger = reallocarray(trace->events, room, sizeof *event);
        trace->events = larger ? larger : trace->events;
        trace->room = larger ? room : trace->room;
    }
    if (trace->count < trace->room) {
        trace->events[trace->count] = *event;
        trace->events[trace->count++].track = event->track ? event->track : (uint32_t)thread;
    } else {
        trace->has_lost_events = true;
    }
    pthread_mutex_unlock(&trace->lock);
}

/* The bytes of the UTF-8 character at the start of a text, or 0 if it is malformed. */
static size_t character_bytes(const unsigned char *text)
{
    const size_t bytes = *text < 0x80 ? 1 : *text < 0xe0 ? 2 : *text < 0xf0 ? 3 : 4;
    for (size_t i = 1; i < bytes; i++)
        if ((text[i] & 0xc0) != 0x80)
            return 0;
    const unsigned start = (unsigned)text[0] << 8 | text[1];
    return bytes == 1 || (start >= 0xc280 && start < 0xe000) ||
                   (start >= 0xe0a0 && start < 0xeda0) || (start >= 0xee80 && start < 0xf000) ||
                   (start >= 0xf090 && start < 0xf490)
               ? bytes
               : 0;
}

static void print_string(FILE *out, const char *text)
{
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        const size_t bytes = character_bytes(at);
        if (!bytes || *at < ' ' || *at == '"' || *at == '\\')
            fprintf(out, "\\u%04x", bytes ? *at : 0xfffd);
        else
            fwrite(at, 1, bytes, out);
        at += bytes ? bytes : 1;
    }
    fputc('"', out);
}

static void print_name(const iris_trace *trace, FILE *out, const char *of, uint32_t track,
                       const char *name)
{
    fprintf(out, ",\n{\"ph\":\"M\",\"pid\":%d,\"tid\":%u,\"name\":\"%s_name\",\"args\":{\"name\":",
            trace->process, track, of);
    print_string(out, name);
    fputs("}}", out);
}

static int by_address(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void name_track(iris_trace *trace, FILE *out, uint32_t track)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the number is the key */
    const void *key = (void *)(uintptr_t)track;
    char name[48] = "host";
    if (tfind(key, &trace->tracks, by_address) || !tsearch(key, &trace->tracks, by_address))
        return;
    if (track & IRIS_STREAM_TRACK_)
        strcpy(name, "stream");
    else if (track & IRIS_BLOCK_TRACK_)
        snprintf(name, sizeof name, track % 1024 ? "block %u, thread %u" : "block %u",
                 track / 1024 % IRIS_TRACKED_BLOCKS_, track % 1024);
    print_name(trace, out, "thread", track, name);
}

/* In whole numbers, because printf follows the program's locale for a decimal point. */
static void print_time(FILE *out, const char *key, uint64_t nanoseconds)
{
    fprintf(out, ",\"%s\":%" PRIu64 ".%03u", key, nanoseconds / 1000,
            (unsigned)(nanoseconds % 1000));
}

static void print_event(const iris_trace *trace, FILE *out, const iris_trace_event *event,
                        char phase)
{
    const bool is_end = phase == 'E' || phase == 'e';
    fprintf(out, ",\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%u,\"name\":", phase, trace->process,
            event->track);
    print_string(out, event->name);
    print_time(out, "ts", (is_end ? event->end : event->begin) + trace->to_wall_clock);
    if (phase == 'X')
        print_time(out, "dur", event->end > event->begin ? event->end - event->begin : 0);
    if (event->overlaps)
        fprintf(out, ",\"cat\":\"transfer\",\"id2\":{\"local\":\"%" PRIu64 "\"}",
                trace->overlapping);
    if (event->peer >= 0)
        fprintf(out, ",\"args\":{\"bytes\":%" PRIu64 ",\"peer\":%d}", event->bytes, event->peer);
    else if (event->bytes)
        fprintf(out, ",\"args\":{\"bytes\":%" PRIu64 "}", event->bytes);
    fputc('}', out);
}

static iris_status write_events(iris_trace *trace, const iris_trace_event *events, size_t count)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&text, &bytes);
    if (!out)
        return iris_fail_no_memory();
    if (!trace->tracks)
        print_name(trace, out, "process", 0, trace->title);
    for (const iris_trace_event *event = events; event < events + count; event++) {
        name_track(trace, out, event->track);
        trace->overlapping += event->overlaps;
        if (event->overlaps)
            print_event(trace, out, event, 'b');
        print_event(trace, out, event,
                    (char)(event->overlaps ? 'e'
                           : !event->end   ? 'B'
                           : !event->begin ? 'E'
                                           : 'X'));
    }
    const iris_status status = fclose(out) == 0 ? iris_trace_file_append(&trace->file, text, bytes)
                                                : iris_fail_no_memory();
    free(text);
    return status;
}

static void flush(iris_trace *trace)
{
    bool has_lost = trace->collect && trace->collect(trace->owner, trace);
    pthread_mutex_lock(&trace->lock);
    iris_trace_event *events = trace->events;
    const size_t count = trace->count;
    has_lost |= trace->has_lost_events;
    trace->events = NULL;
    trace->count = trace->room = 0;
    pthread_mutex_unlock(&trace->lock);
    const iris_status status = count ? write_events(trace, events, count) : IRIS_OK;
    free(events);
    if ((status != IRIS_OK || has_lost) && !trace->has_warned) {
        trace->has_warned = true;
        iris_log(trace->logger, IRIS_LOG_WARN, "the trace lacks some events: %s",
                 status != IRIS_OK ? iris_error_text()
                                   : "they came faster than they could be written");
    }
}

static void *run(void *argument)
{
    iris_trace *trace = argument;
    /* Viewers take 0 for the system's own. */
    trace->process =
        trace->logger->rank < 0 ? FIRST_AGENT_PROCESS + gettid() : trace->logger->rank + 1;
    for (bool is_last = false; !is_last; flush(trace)) {
        pthread_mutex_lock(&trace->lock);
        if (!trace->is_closing)
            iris_condition_wait(&trace->closed, &trace->lock, iris_now() + INTERVAL);
        is_last = trace->is_closing;
        pthread_mutex_unlock(&trace->lock);
    }
    return NULL;
}

static void keep_key(void *key)
{
    (void)key;
}

static void release(iris_trace *trace)
{
    iris_trace_file_close(&trace->file);
    tdestroy(trace->tracks, keep_key);
    pthread_cond_destroy(&trace->closed);
    pthread_mutex_destroy(&trace->lock);
    free(trace->events);
    free(trace);
}

iris_status iris_trace_open(const char *path, const char *title, const iris_logger *logger,
                            iris_trace_collector *collect, void *owner, iris_trace **out)
{
    iris_trace *trace = malloc(sizeof *trace);
    if (!trace)
        return iris_fail_no_memory();
    *trace = (iris_trace){NULL, getpid(), {-1}, logger, collect, owner};
    snprintf(trace->title, sizeof trace->title, "%s", title);
    trace->to_wall_clock =
        nanoseconds_on(CLOCK_REALTIME) - iris_trace_clock() - (uint64_t)ORIGIN_SECONDS * 1000000000;
    pthread_mutex_init(&trace->lock, NULL);
    iris_condition_init(&trace->closed);
    iris_status status = iris_trace_file_open(path, &trace->file);
    if (status == IRIS_OK)
        status = iris_thread_start("iris-trace", NULL, run, trace, &trace->thread);
    if (status != IRIS_OK) {
        iris_error_prefix("IRIS_TRACE is '%.200s': ", path);
        release(trace);
        return status;
    }
    pthread_mutex_lock(&open_traces_lock);
    trace->next = open_traces;
    *out = open_traces = trace;
    pthread_mutex_unlock(&open_traces_lock);
    return IRIS_OK;
}

/* A forked child has none of its parent's threads. */
static void stop(iris_trace *trace)
{
    if (trace->opener != getpid())
        return;
    pthread_mutex_lock(&trace->lock);
    const bool was_running = !trace->is_closing;
    trace->is_closing = true;
    pthread_cond_signal(&trace->closed);
    pthread_mutex_unlock(&trace->lock);
    if (was_running)
        pthread_join(trace->thread, NULL);
}

void iris_trace_close(iris_trace *trace)
{
    if (!trace)
        return;
    pthread_mutex_lock(&open_traces_lock);
    iris_trace **link = &open_traces;
    while (*link != trace)
        link = &(*link)->next;
    *link = trace->next;
    pthread_mutex_unlock(&open_traces_lock);
    stop(trace);
    release(trace);
}

__attribute__((destructor)) static void flush_at_exit(void)
{
    if (pthread_mutex_trylock(&open_traces_lock) != 0)
        return;
    for (iris_trace *trace = open_traces; trace; trace = trace->next)
        stop(trace);
    pthread_mutex_unlock(&open_traces_lock);
}
