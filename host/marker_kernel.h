/* The kernel that notes when a stream reaches it, for a trace. */
#pragma once

#include <iris/device/types.h>

enum iris_marker_kind {
    IRIS_MARKER_BEGIN,
    IRIS_MARKER_END,
    IRIS_MARKER_SAMPLE /* leaves the device's time in the ring's `sample` */
};

typedef struct iris_marker_args {
    iris_device dev;
    uint32_t kind, track;
    char name[32];
} iris_marker_args;

#ifndef __cplusplus
extern const iris_kernel iris_marker_kernel;
#endif
