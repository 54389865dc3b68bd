/* The types that host code and kernels share. Their layout is the same on every target. */
#ifndef IRIS_DEVICE_TYPES_H
#define IRIS_DEVICE_TYPES_H

#include <stddef.h>
#include <stdint.h>

/* Later releases may add errors. */
typedef enum iris_status {
    IRIS_OK = 0,
    IRIS_ERR_ARGUMENT = 1,    /* a bad argument, option or environment variable */
    IRIS_ERR_MEMORY = 2,      /* the heap, the device or the host is full */
    IRIS_ERR_MISMATCH = 3,    /* the ranks disagree on a collective call or a setting */
    IRIS_ERR_TIMEOUT = 4,     /* a wait reached its deadline */
    IRIS_ERR_PEER = 5,        /* a peer died or left */
    IRIS_ERR_UNSUPPORTED = 6, /* this build or this machine cannot do it */
    IRIS_ERR_SYSTEM = 7,      /* the operating system or a callback failed */
    IRIS_ERR_DRIVER = 8,      /* the GPU driver failed */
    /* Only transfer agents give these three. */
    IRIS_ERR_NOT_FOUND = 9, /* no such peer or region, or the memory is not registered */
    IRIS_ERR_CANCELLED = 10,
    IRIS_ERR_BUSY = 11, /* the transfer is running */
    IRIS_PENDING = 12   /* no failure: what was asked for has not happened yet */
} iris_status;

/* Each kind of constant has its own range, so that one kind never passes for another. */
typedef enum iris_order {
    IRIS_RELAXED = 0x100,
    IRIS_ACQUIRE = 0x101,
    IRIS_RELEASE = 0x102,
    IRIS_ACQ_REL = 0x103,
    IRIS_SEQ_CST = 0x104
} iris_order;

/* Who an atomic is atomic and ordered for. Two ranks always need IRIS_SCOPE_SYSTEM. */
typedef enum iris_scope {
    IRIS_SCOPE_BLOCK = 0x200,
    IRIS_SCOPE_DEVICE = 0x201,
    IRIS_SCOPE_SYSTEM = 0x202
} iris_scope;

/* The threads that make a call together. All of them call it, with the same arguments. */
typedef enum iris_group {
    IRIS_THREAD = 0x300,
    IRIS_WARP = 0x301,
    IRIS_BLOCK = 0x302
} iris_group;

typedef enum iris_signal_op {
    IRIS_SIGNAL_SET = 0x400,
    IRIS_SIGNAL_ADD = 0x401
} iris_signal_op;

/* The signal is on the left: IRIS_CMP_GE holds once signal >= value. Signals are unsigned. */
typedef enum iris_cmp {
    IRIS_CMP_EQ = 0x500,
    IRIS_CMP_NE = 0x501,
    IRIS_CMP_GT = 0x502,
    IRIS_CMP_GE = 0x503,
    IRIS_CMP_LT = 0x504,
    IRIS_CMP_LE = 0x505
} iris_cmp;

typedef enum iris_dtype {
    IRIS_INT32 = 0x600,
    IRIS_INT64 = 0x601,
    IRIS_FLOAT16 = 0x602,
    IRIS_BFLOAT16 = 0x603,
    IRIS_FLOAT32 = 0x604,
    IRIS_FLOAT64 = 0x605,
    IRIS_UINT8 = 0x606,
    IRIS_INT8 = 0x607,
    IRIS_BOOL = 0x608, /* a byte that holds 0 or 1 */
    IRIS_INT16 = 0x609,
    IRIS_UINT16 = 0x60a,
    IRIS_UINT32 = 0x60b,
    IRIS_UINT64 = 0x60c,
    IRIS_FLOAT8_E4M3 = 0x60d, /* without infinities, as PyTorch's float8_e4m3fn */
    IRIS_FLOAT8_E5M2 = 0x60e
} iris_dtype;

typedef enum iris_op {
    IRIS_SUM = 0x700,
    IRIS_MIN = 0x701,
    IRIS_MAX = 0x702,
    IRIS_AVG = 0x703,
    IRIS_PRODUCT = 0x704,
    IRIS_BIT_AND = 0x705,
    IRIS_BIT_OR = 0x706,
    IRIS_BIT_XOR = 0x707
} iris_op;

typedef struct iris_fp16 {
    uint16_t bits;
} iris_fp16;

typedef struct iris_bf16 {
    uint16_t bits;
} iris_bf16;

typedef struct iris_e4m3 {
    uint8_t bits;
} iris_e4m3;

typedef struct iris_e5m2 {
    uint8_t bits;
} iris_e5m2;

/* Sixteen bytes that move in one instruction. They may overlay data of any type. */
typedef struct __attribute__((aligned(16), may_alias)) iris_vec16 {
    uint64_t low, high;
} iris_vec16;

/* The most ranks whose heaps one rank maps, its own included. */
#define IRIS_MAX_MAPPED 72

/* A kernel's view of a context. Pass it by value; it is valid until iris_finalize(). */
typedef struct iris_device {
    /* Each peer's heap base less this rank's. Unused entries, and always the last, are odd and lead
     * into a range that faults. It comes first because IRIS_VIEW_ finds the struct through it. */
    int64_t deltas_[IRIS_MAX_MAPPED + 1];
    int32_t rank;
    int32_t num_ranks;
    int32_t first_mapped_;
    uint32_t spins_; /* polls of a CPU wait before it gives up its core */
    char *heap_;
    uint64_t heap_size_;
    struct iris_control_ *control_;
    struct iris_status_page_ *status_page_;
    uint64_t timeout_; /* in milliseconds of the status page's clock; 0: none */
    void (*idle_)(uint64_t polls);
    struct iris_fifo_ *fifo_; /* NULL if every rank is mapped */
    /* On the CPU backend, a thread that would wait for the proxy thread does its work. */
    void (*serve_)(struct iris_fifo_ *fifo);
    int32_t mapped_span_; /* from the first mapped rank to the last; not all between need be */
    uint32_t team_bits_;  /* what a work request adds to its peer: see shared_state.h */
    const uint32_t *block_room_; /* see shared_state.h; NULL unless kernels check pointers */
    /* The FIFO is the rank's, so a team finds its state in the context that iris_init() made. */
    struct iris_control_ *root_control_;
    struct iris_status_page_ *root_status_page_;
    struct iris_trace_ring_ *trace_; /* NULL without IRIS_TRACE */
} iris_device;

/* Where a thread of a CPU kernel stands. The library fills it in. */
typedef struct iris_lane_ {
    uint32_t thread, block_size, block, grid_size, warp_size;
    uint32_t polls;
    void *shared;
    /* Lets other lanes run: until the group has arrived or, for IRIS_THREAD, for one turn. */
    void (*suspend)(void *owner, iris_group group);
    void *owner;
} iris_lane_;

/* A kernel from IRIS_KERNEL in <iris/kernel.h>. */
typedef struct iris_kernel {
    uint32_t layout_; /* IRIS_KERNEL_LAYOUT_ of the headers that it was compiled with */
    uint32_t args_size_;
    const char *name_;
    /* Runs one lane of each block from lane->block up to end_block. */
    void (*run_on_cpu_)(const void *args, const iris_lane_ *lane, uint32_t end_block);
    const void *cuda_image_;
    const void *hip_image_;
} iris_kernel;

/* Programs compile these structs in, and those of shared_state.h. A change to them
 * needs the next layout here, and the next soname. */
#define IRIS_KERNEL_LAYOUT_ 1

#ifdef __cplusplus
#define IRIS_STATIC_ASSERT_ static_assert
#else
#define IRIS_STATIC_ASSERT_ _Static_assert
#endif
IRIS_STATIC_ASSERT_(sizeof(iris_device) == 704 && sizeof(iris_kernel) == 40 &&
                        sizeof(iris_status) == 4,
                    "Iris needs a 64-bit target, and enums of the size of int");

#endif
