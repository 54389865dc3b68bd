#pragma once

#include <iris/device/shared_state.h>

typedef struct iris_task_args {
    iris_task_queue_ *queue;
    uint32_t *claimed;
    char *heap;
    uint32_t end;
} iris_task_args;

#ifndef __cplusplus
/* Does the proxy's tasks below `end`. A block needs shared memory for one int. */
extern const iris_kernel iris_task_kernel;
#endif
