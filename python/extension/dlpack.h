/* The binary interface of DLPack 1.0, and its capsules. */
#pragma once

#include "extension.h"

enum dlpack_device {
    DLPACK_CPU = 1,
    DLPACK_CUDA = 2,
    DLPACK_CUDA_HOST = 3,
    DLPACK_ROCM = 10,
    DLPACK_ROCM_HOST = 11,
    DLPACK_CUDA_MANAGED = 13
};

enum dlpack_code {
    DLPACK_INT = 0,
    DLPACK_UINT = 1,
    DLPACK_FLOAT = 2,
    DLPACK_BFLOAT = 4,
    DLPACK_COMPLEX = 5,
    DLPACK_BOOL = 6,
    DLPACK_E4M3FN = 10,
    DLPACK_E5M2 = 12
};

typedef struct dlpack_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL for row-major order */
    uint64_t byte_offset;
} dlpack_tensor;

/* A capsule of `tensor`, whose consumer holds a reference to `owner`. The shape and the strides
 * must live as long as the owner. */
PyObject *iris_py_export_dlpack(PyObject *owner, const dlpack_tensor *tensor, bool versioned);

/* Asks an object for a capsule, which keeps *tensor and its memory valid. */
PyObject *iris_py_import_dlpack(PyObject *object, const dlpack_tensor **tensor, bool *read_only);
