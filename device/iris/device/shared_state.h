/* Private: the memory through which kernels and the library talk. Compiled kernels depend on these
 * layouts, so fields are only ever added at the end. */
#ifndef IRIS_DEVICE_SHARED_STATE_H
#define IRIS_DEVICE_SHARED_STATE_H

#include <iris/device/types.h>

enum iris_fault_kind_ {
    IRIS_FAULT_PEER_ = 1,
    IRIS_FAULT_RANGE_ = 2,
    IRIS_FAULT_ALIGNMENT_ = 3
};

typedef struct iris_fault_ {
    uint32_t kind;
    int32_t line;
    int32_t peer;
    uint32_t detail;
    uint64_t offset; /* from the heap's base */
    uint64_t wanted;
    uint64_t seen;
    char call[40];
    char file[176];
} iris_fault_;

/* Host memory that kernels reach. They only load and store here: not every bus carries atomics.
 * A fault waits for the host while faults_written differs from faults_read. */
typedef struct iris_watch_ {
    uint32_t faults_read;
    uint32_t faults_written;
    iris_fault_ fault;
} iris_watch_;

/* Device memory in front of each heap. */
typedef struct iris_control_ {
    iris_vec16 sink;         /* a checked build sends refused accesses here */
    uint32_t faults_claimed; /* elects the one thread that writes a fault */
} iris_control_;

#endif
