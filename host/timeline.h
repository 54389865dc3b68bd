/* A rank's part in the timeline of IRIS_TRACE, and which call it is in. */
#pragma once

#include "lib/trace.h"

#include <iris/device/shared_state.h>
#include <iris/iris.h>

/* All zero is one that is off. */
typedef struct iris_timeline {
    iris_trace *trace;
    iris_trace_ring_ *ring;
    uint64_t device_time, host_time, nanoseconds_per_tick; /* the first two are one moment */
} iris_timeline;

/* A public call that may wait, or moves data. */
typedef struct iris_call {
    iris_context *ctx;
    const char *name;
    iris_stream stream;
    uint64_t bytes;
    int peer;
    const char *work; /* the name of what it enqueues, or NULL */
    uint64_t began;   /* 0 unless it is traced */
    bool is_marked;   /* in its stream */
} iris_call;

/* For a root, before its kernels are prepared. It does nothing without IRIS_TRACE. */
iris_status iris_timeline_start(iris_context *root);

/* Once no kernel runs. */
void iris_timeline_end(iris_context *root);

void iris_timeline_enter(iris_call *call);
void iris_timeline_exit(const iris_call *call);
