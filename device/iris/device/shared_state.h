/* Private: the memory through which kernels and the library talk. Compiled kernels depend on these
 * layouts, so fields are only ever added at the end. */
#ifndef IRIS_DEVICE_SHARED_STATE_H
#define IRIS_DEVICE_SHARED_STATE_H

#include <iris/device/types.h>

enum iris_fault_kind_ {
    IRIS_FAULT_PEER_ = 1,
    IRIS_FAULT_RANGE_ = 2,
    IRIS_FAULT_ALIGNMENT_ = 3,
    IRIS_FAULT_GROUP_ = 4,
    IRIS_FAULT_SIGNAL_OP_ = 5,
    IRIS_FAULT_CMP_ = 6,
    IRIS_FAULT_TIMEOUT_ = 7,
    IRIS_FAULT_ABANDONED_ = 8, /* a wait gave up because a rank is gone */
    IRIS_FAULT_MISMATCH_ = 9,
    IRIS_FAULT_BROKEN_ = 10
};

typedef struct iris_fault_ {
    uint32_t kind;
    int32_t line;
    int32_t peer;
    uint32_t detail; /* of a wait: the comparison */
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
    /* The host keeps the time, because the GPUs' own timers differ and some are missing. */
    uint64_t clock;
    uint32_t rank_is_gone;
    uint32_t stalled; /* a wait has timed out, so the others need not each take as long */
} iris_watch_;

/* One word with one writer, in a cache line of its own. */
typedef struct __attribute__((aligned(64))) iris_flag_ {
    uint64_t value;
} iris_flag_;

/* Device memory in front of each heap. */
typedef struct iris_control_ {
    iris_vec16 sink;         /* a checked build sends refused accesses here */
    uint32_t faults_claimed; /* elects the one thread that writes a fault */
    uint32_t barrier_failure;
    uint64_t fence_token; /* stands in for fences under the race check */
    uint64_t barriers;
    iris_flag_ arrived[IRIS_MAX_MAPPED];
} iris_control_;

#endif
