/* What messages offer to the rest of the host API. */
#pragma once

#include "host/message/protocol.h"
#include "lib/backend.h"
#include "lib/progress.h"

#include <iris/iris.h>

/* What the host keeps of a message from its start to the call that waits for it. */
typedef struct iris_started {
    uint64_t id; /* 0: the entry is spare */
    iris_stream stream;
    uint32_t next_spare;
} iris_started;

typedef struct iris_messages {
    iris_message_plan plan;
    atomic_uint_fast64_t ids;
    pthread_mutex_t lock; /* guards the next four */
    iris_started *started;
    uint32_t spare, count;
    uint64_t largest;    /* of those started since there were none */
    uint32_t last_shown; /* for the progress thread */
} iris_messages;

/* The root's thread, which moves messages on while the program does something else. It starts with
 * the first that is not waited for at once. */
typedef struct iris_message_progress {
    pthread_mutex_t lock; /* held while it works on any context */
    atomic_bool has_started;
    iris_progress thread;
    void *stream;
    double active_at;
} iris_message_progress;

void iris_plan_messages(iris_context *ctx);
iris_launch_shape iris_message_shape(const iris_context *ctx, uint32_t blocks);

/* Starts the posts of a batch, and completes them. */
iris_status iris_run_batch(iris_context *ctx, iris_message_batch *batch, iris_stream stream);

/* Launches the kernel, or on a CPU without a stream runs it. */
iris_status iris_launch_batch(iris_context *ctx, const iris_message_batch *batch, uint32_t blocks,
                              iris_stream stream);

iris_status iris_start_message_progress(iris_context *root);
void iris_stop_message_progress(iris_context *root);
