#include "task_kernel.h"

#include <iris/kernel.h>

/* The proxy takes back what it has posted if it gives up. */
IRIS_FUNCTION int next_task(const iris_task_args *args)
{
    for (;;) {
        const uint32_t next = iris_load32_(args->claimed, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
        if ((int32_t)(args->end - next) <= 0)
            return -1;
        const int slot = iris_claim_task_(args->claimed, &args->queue->posted);
        if (slot >= 0 ||
            (int32_t)(iris_load32_(&args->queue->posted, IRIS_RELAXED, IRIS_SCOPE_SYSTEM) - next) <=
                0)
            return slot;
    }
}

/* Finishes the copy that the block has made, if any, and does tasks until one is a copy again. */
IRIS_FUNCTION int next_copy(const iris_task_args *args, int slot)
{
    if (slot >= 0)
        iris_finish_task_(&args->queue->tasks[slot]);
    while ((slot = next_task(args)) >= 0 && args->queue->tasks[slot].kind > IRIS_TASK_COPY_OUT_)
        iris_do_task_(args->queue, slot, args->heap);
    return slot;
}

/* The first thread has one branch in the loop. AMD's compiler would join one at its end to one at
 * its start, and let the rest of the wavefront go round without that thread. */
IRIS_KERNEL(iris_task_kernel, iris_task_args, args)
{
    int *shared = (int *)iris_shared_memory();
    const uint32_t lane = iris_group_index(IRIS_BLOCK);
    for (int slot = -1;;) {
        if (lane == 0)
            *shared = next_copy(args, slot);
        iris_sync(IRIS_BLOCK);
        if ((slot = *shared) < 0)
            return;
        const iris_task_ *task = &args->queue->tasks[slot];
        const int inward = task->kind == IRIS_TASK_COPY_IN_;
        char *at = args->heap + task->offset, *pinned = (char *)args->queue + (int64_t)task->value;
        iris_copy_lanes_(inward ? at : pinned, inward ? pinned : at, task->bytes, lane,
                         iris_group_size(IRIS_BLOCK));
        iris_sync(IRIS_BLOCK);
    }
}
