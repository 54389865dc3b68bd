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
    IRIS_FAULT_BROKEN_ = 10,
    IRIS_FAULT_BLOCK_ = 11,   /* `seen` bytes of those wanted lie in one block */
    IRIS_FAULT_COUNTS_ = 12,  /* of an uneven collective; the peer is -1 if others disagree */
    IRIS_FAULT_MESSAGE_ = 13, /* its sender and its receiver disagree */
    IRIS_FAULT_ROUTING_ = 14  /* a dispatch or a combine has failed on all ranks */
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

/* A long wait shows its rank, or -1 if that is unknown, in one of so many places. */
#define IRIS_AWAITED_ 16
#define IRIS_AWAITS_(rank) ((rank) + 2)

/* Host memory that kernels reach. They only load and store here: not every bus carries atomics.
 * A fault waits for the host while faults_written differs from faults_read. */
typedef struct iris_status_page_ {
    uint32_t faults_read;
    uint32_t faults_written;
    iris_fault_ fault;
    /* The host keeps the time, because the GPUs' own timers differ and some are missing. */
    uint64_t clock;
    uint32_t rank_is_gone;
    uint32_t stalled;          /* a wait has timed out, so the others need not each take as long */
    uint32_t transfer_failed;  /* from a request's failure until the host has reported it */
    uint32_t proxy_is_stuck;   /* for good: the proxy thread has missed its deadline */
    uint64_t proxy_busy_since; /* the clock plus one when that thread began its work, or 0 */
    /* What a kernel was last refused, in a form that costs it one store. */
    uint64_t refused_address;       /* its complement, or 0 */
    int32_t refused_peer;           /* or this rank */
    uint32_t open_messages;         /* 0 unless some are open and no kernel is moving them on */
    uint64_t old;                   /* the result of iris_host_atomic() */
    uint64_t failed_ticket;         /* the highest of the context's that has, plus one */
    uint32_t patience;              /* the milliseconds after which a wait is long */
    int32_t awaited[IRIS_AWAITED_]; /* the host clears them at each tick */
} iris_status_page_;

/* iris_device.block_room_ has an entry for each granule of the heap: the bytes from its start to
 * the end of its block, at most IRIS_FAR_END_, or 0 if it is in no block. */
#define IRIS_GRANULE_ 256
#define IRIS_FAR_END_ ((uint32_t)1 << 31)

/* One word with one writer, in a cache line of its own. */
typedef struct __attribute__((aligned(64))) iris_flag_ {
    uint64_t value;
} iris_flag_;

/* Enough for a barrier among 4096 hosts. */
#define IRIS_BARRIER_STAGES_ 12

/* Device memory in front of each heap. Each team has one too, and a status page. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is fixed */
typedef struct iris_control_ {
    iris_vec16 sink;         /* takes the atomics that are refused */
    uint32_t faults_claimed; /* elects the one thread that writes a fault */
    uint32_t barrier_failure;
    uint64_t fence_token; /* stands in for fences under the race check */
    uint64_t barriers;
    iris_flag_ arrived[IRIS_MAX_MAPPED];
    uint64_t tickets;   /* of the FIFO, handed out so far */
    uint64_t to_settle; /* the tickets up to the program's last */
    /* For the first rank of each host: whom it signals at each stage of a barrier, and who it. */
    uint32_t stages;
    int32_t signalled[IRIS_BARRIER_STAGES_], signallers[IRIS_BARRIER_STAGES_];
    uint64_t hosts_arrived[IRIS_BARRIER_STAGES_];
    uint64_t settled;                 /* the tickets below this are known to have arrived */
    uint32_t tasks_claimed;           /* elects the one thread or block that does each task */
    uint64_t ranges_reserved, ranges; /* of the trace ring, so far */
} iris_control_;

#define IRIS_FIFO_SLOTS_ 128
#define IRIS_SLOT_BYTES_ 16384

/* A get and a put together copy from `peer` to `local` on `second_peer`. */
enum iris_work_kind_ {
    IRIS_WORK_PUT_ = 1,
    IRIS_WORK_GET_ = 2,
    IRIS_WORK_FILL_ = 4,   /* with the byte in `value` */
    IRIS_WORK_DIRECT_ = 8, /* the data is at `local`, not in the slot */
    /* The library's own: ordered only with others to the same peer, and nobody waits for it. */
    IRIS_WORK_PAIRWISE_ = 16,
    IRIS_WORK_DEFERRED_ = 32, /* the kernel waits for it only in iris_quiet() */
    /* With a get. The operand is `value`, and what a cas expects is `signal`. */
    IRIS_WORK_ATOMIC_ = 64,
    IRIS_WORK_RELEASE_ = 128, /* the atomic follows earlier requests to every rank */
    /* Where a host call's `local` is, if neither in the heap nor in host memory. */
    IRIS_WORK_ON_GPU_ = 1 << 16,
    IRIS_WORK_ON_OTHER_GPU_ = 1 << 17
};

/* An atomic's `kind` has its iris_rmw_ in the byte that starts here. */
#define IRIS_WORK_OP_SHIFT_ 8

/* In the FIFO, the bits of `peer` from here up number the team, or are 0 for none. */
#define IRIS_TEAM_SHIFT_ 16

/* Work for a rank that is not mapped. Addresses are counted from the heap's base, and wrap. */
typedef struct iris_work_request_ {
    uint32_t kind;
    int32_t peer;
    uint64_t remote, row_bytes, rows, remote_stride;
    uint64_t local;
    uint64_t signal, value;
    uint32_t signal_op; /* 0: no signal follows */
    int32_t second_peer;
} iris_work_request_;

/* Each word holds the ticket plus one, once that has happened. */
typedef struct __attribute__((aligned(128))) iris_fifo_slot_ {
    iris_work_request_ work;
    uint64_t posted;
    uint64_t done;  /* well or badly */
    uint64_t taken; /* the kernel has copied a get's data out of the slot */
    uint64_t old;   /* an atomic's result */
} iris_fifo_slot_;

#define IRIS_TASKS_ 64
#define IRIS_TASK_BYTES_ 16384

enum iris_task_kind_ {
    IRIS_TASK_COPY_IN_,  /* from pinned memory, `value` bytes from the queue */
    IRIS_TASK_COPY_OUT_, /* to there */
    IRIS_TASK_SET_,
    IRIS_TASK_ADD_,
    IRIS_TASK_CAS_ /* which expects `old` */
};

/* Work on a GPU's memory, which the proxy leaves for a kernel. */
typedef struct __attribute__((aligned(64))) iris_task_ {
    int64_t offset; /* from the heap's base */
    uint64_t value, old;
    uint32_t kind, bytes, is_done;
} iris_task_;

/* Threads that wait may take the tasks below `offered`, which is at most `posted`. The counts wrap.
 */
typedef struct iris_task_queue_ {
    uint32_t posted, offered;
    iris_task_ tasks[IRIS_TASKS_];
} iris_task_queue_;

/* Host memory, like the status page. A ticket's slot is free once the one a lap before has retired.
 */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is fixed */
typedef struct iris_fifo_ {
    uint64_t retired;
    uint64_t awaited; /* a hint that someone waits for this many to retire */
    void *server;
    iris_fifo_slot_ requests[IRIS_FIFO_SLOTS_];
    char data[IRIS_FIFO_SLOTS_][IRIS_SLOT_BYTES_];
    iris_task_queue_ tasks;
} iris_fifo_;

#define IRIS_RANGES_ 65536

/* A track is a stream, or a block above the 10 bits of a thread. */
#define IRIS_STREAM_TRACK_ (1U << 30)
#define IRIS_BLOCK_TRACK_ (1U << 29)
#define IRIS_TRACKED_BLOCKS_ (1U << 19)

/* The times are the device's. One is 0 if another entry has it. */
typedef struct iris_range_ {
    uint64_t posted; /* the ticket plus one */
    uint64_t begin, end;
    uint32_t track, unused;
    char name[32];
} iris_range_;

/* Host memory, in which kernels leave the ranges that they mark. */
typedef struct iris_trace_ring_ {
    uint64_t taken;
    uint64_t (*clock)(void); /* for a CPU */
    uint64_t sample;
    uint32_t has_overflowed;
    __attribute__((aligned(64))) iris_range_ ranges[IRIS_RANGES_];
} iris_trace_ring_;

#endif
