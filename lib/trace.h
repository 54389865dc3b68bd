/* The timeline of IRIS_TRACE: a JSON array of trace events, which any number of ranks and agents
 * add to. Each has a thread that does so every 50 ms, and leaves the file whole each time. */
#pragma once

#include "lib/log.h"

#include <stdint.h>

typedef struct iris_trace iris_trace;

typedef struct iris_trace_event {
    char name[64];
    uint64_t begin, end; /* by iris_trace_clock(); one is 0 if another event has it */
    uint64_t bytes;
    /* 0: the calling thread. Or one of the device's, as in <iris/device/shared_state.h>. */
    uint32_t track;
    int peer;      /* or -1 */
    bool overlaps; /* with others of its track, without nesting */
} iris_trace_event;

/* Adds the events that wait elsewhere. It returns whether some of those were lost. */
typedef bool iris_trace_collector(void *owner, iris_trace *trace);

/* Nanoseconds on the monotonic clock. */
uint64_t iris_trace_clock(void);

/* The first writer of a run empties the file. `collect` may be NULL. The logger outlives it. */
iris_status iris_trace_open(const char *path, const char *title, const iris_logger *logger,
                            iris_trace_collector *collect, void *owner, iris_trace **out);

void iris_trace_add(iris_trace *trace, const iris_trace_event *event);

/* Writes what is left. NULL is accepted. */
void iris_trace_close(iris_trace *trace);
