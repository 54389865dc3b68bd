/* Private: how the proxy reaches its own GPU's memory. A driver may block every call until running
 * kernels have ended, and those may be waiting for the proxy. So it leaves tasks in host memory. A
 * kernel that is launched for them does them, or else any thread that waits. */
#ifndef IRIS_DEVICE_TASKS_H
#define IRIS_DEVICE_TASKS_H

#include <iris/device/copy_lanes.h>
#include <iris/device/translate.h>

/* On a CPU a call costs nothing beside the network, and inlining costs much time to compile. */
#if IRIS_TARGET_CPU
#define IRIS_SLOW_FUNCTION_ static __attribute__((noinline, unused))
#else
#define IRIS_SLOW_FUNCTION_ IRIS_FUNCTION
#endif

/* The slot of the next task below `*limit`, or -1 if there is none or another thread was faster.
 */
IRIS_FUNCTION int iris_claim_task_(uint32_t *claimed, const uint32_t *limit)
{
    const uint32_t next = iris_load32_(claimed, IRIS_RELAXED, IRIS_SCOPE_DEVICE);
    if ((int32_t)(iris_load32_(limit, IRIS_RELAXED, IRIS_SCOPE_SYSTEM) - next) <= 0 ||
        iris_cas32_(claimed, next, next + 1, IRIS_RELAXED, IRIS_SCOPE_DEVICE) != next)
        return -1;
    (void)iris_load32_(limit, IRIS_ACQUIRE, IRIS_SCOPE_SYSTEM);
    return (int)(next % IRIS_TASKS_);
}

IRIS_FUNCTION void iris_finish_task_(iris_task_ *task)
{
    iris_store32_(&task->is_done, 1, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
}

/* By one thread. This is in every wait, so it is written for few registers and not for speed. */
IRIS_FUNCTION void iris_do_task_(iris_task_queue_ *queue, int slot, char *heap)
{
    iris_task_ *task = &queue->tasks[slot];
    char *at = heap + task->offset;
    const uint64_t value = task->value;
    const uint32_t kind = task->kind;
    uint32_t bytes = task->bytes;
    if (kind <= IRIS_TASK_COPY_OUT_) {
        char *to = kind == IRIS_TASK_COPY_IN_ ? at : (char *)queue + (int64_t)value;
        const char *from = kind == IRIS_TASK_COPY_IN_ ? (char *)queue + (int64_t)value : at;
        if (((uint32_t)(uintptr_t)to | (uint32_t)(uintptr_t)from) % 8 == 0) {
            IRIS_NO_UNROLL_
            for (; bytes >= 8; bytes -= 8, to += 8, from += 8) {
                *(iris_word64_ *)(void *)to = *(const iris_word64_ *)(const void *)from;
            }
        }
        IRIS_NO_UNROLL_
        for (; bytes; bytes--)
            *to++ = *from++;
    } else if (kind == IRIS_TASK_SET_) {
        iris_store64_(at, value, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
    } else if (kind == IRIS_TASK_ADD_) {
        task->old =
            bytes == 8
                ? iris_rmw64_(IRIS_RMW_ADD_, at, value, IRIS_ACQ_REL, IRIS_SCOPE_SYSTEM)
                : iris_rmw32_(IRIS_RMW_ADD_, at, (uint32_t)value, IRIS_ACQ_REL, IRIS_SCOPE_SYSTEM);
    } else {
        task->old = bytes == 8 ? iris_cas64_(at, task->old, value, IRIS_ACQ_REL, IRIS_SCOPE_SYSTEM)
                               : iris_cas32_(at, (uint32_t)task->old, (uint32_t)value, IRIS_ACQ_REL,
                                             IRIS_SCOPE_SYSTEM);
    }
    iris_finish_task_(task);
}

IRIS_SLOW_FUNCTION_ int iris_do_offered_task_(iris_task_queue_ *queue, uint32_t *claimed,
                                              char *heap)
{
    const int slot = iris_claim_task_(claimed, &queue->offered);
    if (slot >= 0)
        iris_do_task_(queue, slot, heap);
    return slot >= 0;
}

/* For a thread that waits, in a context that has a FIFO. Returns whether it has done a task. */
IRIS_FUNCTION int iris_help_proxy_(const iris_device *dev)
{
    return (!IRIS_TARGET_CPU || !dev->serve_) &&
           iris_do_offered_task_(&dev->fifo_->tasks, &dev->root_control_->tasks_claimed,
                                 dev->heap_);
}

#endif
