#pragma once

#include <iris/device/types.h>

typedef struct iris_atomic_args {
    iris_device dev;
    void *word;
    uint64_t bytes, value, expected;
    int op, peer;
} iris_atomic_args;

#ifndef __cplusplus
/* It leaves the old value on the status page. */
extern const iris_kernel iris_atomic_kernel;
#endif
