/* What every backend offers. Callers validate arguments first, and backends fail with a cause. */
#pragma once

#include "lib/settings.h"
#include "lib/wait.h"

#include <sched.h>
#include <stdatomic.h>

#define IRIS_MAX_DEVICES 64
#define IRIS_MAX_THREADS 1024
#define IRIS_MAX_SHARED_BYTES 49152
#define IRIS_MAX_ARGS_BYTES 4096

typedef struct iris_device_facts {
    char name[96];
    char id[48]; /* a GPU's UUID */
    char pci[16];
    uint64_t cache_size;
    int processors;
} iris_device_facts;

/* A backend that is loaded and, once opened, tied to one device. Backends extend it. */
typedef struct iris_driver {
    const struct iris_backend *backend;
    atomic_int references;
    /* Streams that may have work or a failure. Only backends without sync_device count them. */
    atomic_int unsettled_streams;
    iris_wait_policy wait_policy;
    char version[32];
    int device_count;
    int preferred_device; /* the one that the calling thread already uses, or -1 */
    int device;           /* -1 until opened */
    iris_device_facts devices[IRIS_MAX_DEVICES];
} iris_driver;

/* How a rank uses the machine. */
typedef struct iris_placement {
    int device;
    int device_sharers; /* ranks on that device, this one included */
    cpu_set_t cpus;
    bool crowded; /* more ranks want these CPUs than there are */
    int cpu_threads;
    int cpu_warp_size;
} iris_placement;

/* Memory that other processes can map. */
typedef struct iris_segment {
    char *base;
    size_t size;
    int fd;           /* -1 unless the memory travels as a descriptor */
    size_t committed; /* the CPU backend backs the segment up to here */
} iris_segment;

/* What another process needs to map a segment. */
typedef struct iris_handle {
    unsigned char bytes[64];
    uint64_t size;
    int fd; /* -1, or it has to be passed over a socket */
} iris_handle;

/* How other processes can map an allocation. */
enum iris_sharing {
    IRIS_SHARING_NONE,
    IRIS_SHARING_MEMFD,
    IRIS_SHARING_IPC, /* importers must close it before it is freed */
    IRIS_SHARING_VMM
};

/* An allocation that anyone in this process made or, in virtual memory, one mapped chunk. */
typedef struct iris_allocation {
    char *base;
    size_t size; /* 0: ordinary or pinned host memory */
    uint64_t id; /* differs from that of any earlier allocation at this address */
    int device;  /* a GPU that reaches it, its own if it has one; -1: only the CPU copies it */
    bool in_host_memory; /* yet the CPU may lack access, unless allocate_virtual() made it */
    enum iris_sharing sharing;
    const char *obstacle; /* why GPU memory cannot be shared, with the cure */
} iris_allocation;

enum iris_link_state {
    IRIS_LINK_NO,
    IRIS_LINK_YES,
    IRIS_LINK_UNKNOWN
};

typedef struct iris_link {
    enum iris_link_state access, atomics;
    const char *cure; /* if there is no access */
} iris_link;

typedef struct iris_launch_shape {
    uint32_t blocks, threads, shared_bytes;
} iris_launch_shape;

/* Calls with a stream enqueue. With NULL, they follow the default stream and complete. */
typedef struct iris_backend {
    const char *name;
    uint32_t default_threads;
    bool starts_on_device_0; /* so a thread that chose device 0 looks like one that chose none */
    /* Beyond this many of one priority in a process, streams share hardware queues, unless the
     * variable adds some. Work in a queue waits for what is ahead of it to start, or else to end.
     */
    int default_queues;
    const char *queues_variable;
    bool queues_overlap_work;

    /* Finds the runtime and lists its devices, without starting any. */
    iris_status (*load)(iris_driver **out);
    /* Between two loaded devices; `to_id` may be one that this process cannot see. */
    iris_status (*link)(iris_driver *driver, int from, const char *to_id, iris_link *out);
    iris_status (*open)(iris_driver *driver, const iris_placement *placement);
    void (*unload)(iris_driver *driver);

    /* Optional. Calls `work` with the device current, for another library's sake. */
    iris_status (*with_device)(iris_driver *driver, iris_status (*work)(void *), void *argument);

    /* Optional. Makes what RDMA adapters have written to the device visible to running kernels. */
    iris_status (*flush_remote_writes)(iris_driver *driver);

    iris_status (*free_memory)(iris_driver *driver, uint64_t *bytes);
    iris_status (*allocate)(iris_driver *driver, size_t bytes, iris_segment *out);
    void (*release)(iris_driver *driver, iris_segment *segment);
    /* Optional. Whether `sharers` ranks of this host can each use a segment up to `end`. */
    iris_status (*can_back)(const iris_segment *segment, size_t end, int sharers);
    /* Leaves a range backed and zero. */
    iris_status (*prepare)(iris_driver *driver, iris_segment *segment, size_t offset, size_t bytes);
    iris_status (*export_segment)(iris_driver *driver, const iris_segment *segment,
                                  iris_handle *out);
    iris_status (*import_segment)(iris_driver *driver, const iris_handle *handle, char **base);
    void (*close_import)(iris_driver *driver, char *base, size_t size);
    /* Optional. Reaches the segments of another driver in this process, at their own addresses. */
    iris_status (*reach)(iris_driver *driver, const iris_driver *owner);
    /* Zeroed host memory, and the address under which kernels reach it. */
    iris_status (*allocate_pinned)(iris_driver *driver, size_t bytes, void **host, void **device);
    void (*release_pinned)(iris_driver *driver, void *host);

    /* Memory of any origin, for agents. Only GPU backends have these. */

    /* What holds a byte. It needs no open device, and starts none. */
    iris_status (*locate)(iris_driver *driver, const void *pointer, iris_allocation *out);
    /* On the allocation's device. The caller closes the handle's descriptor, if it has one.
     * import_segment() opens an IPC handle, and map_chunk() that of a chunk. */
    iris_status (*export_allocation)(iris_driver *driver, const iris_allocation *allocation,
                                     iris_handle *out);
    iris_status (*reserve_range)(iris_driver *driver, size_t size, char **base);
    void (*release_range)(iris_driver *driver, char *base, size_t size);
    /* Maps a chunk into a reserved range, for the driver's device to read and write. */
    iris_status (*map_chunk)(iris_driver *driver, const iris_handle *handle, char *at);
    void (*unmap_chunk)(iris_driver *driver, char *at, size_t size);
    /* One exportable chunk, not zeroed: on the device if `numa_node` is -1, else on that node,
     * where the CPU reaches it too. */
    iris_status (*allocate_virtual)(iris_driver *driver, size_t bytes, int numa_node,
                                    iris_segment *out);
    void (*release_virtual)(iris_driver *driver, iris_segment *segment);

    /* Optional. Fails unless kernels can reach the memory. */
    iris_status (*check_reachable)(iris_driver *driver, const void *pointer);
    /* Optional. From then on, a copy with pageable memory does not wait for its stream's earlier
     * work. It pins memory, which later could itself wait for that work. */
    iris_status (*prepare_copies)(iris_driver *driver);
    iris_status (*copy)(iris_driver *driver, void *to, const void *from, size_t bytes,
                        void *stream);
    iris_status (*fill)(iris_driver *driver, void *to, int byte, size_t bytes, void *stream);
    /* Loads the kernel, and says how many blocks fill the device and how many can be resident. */
    iris_status (*occupancy)(iris_driver *driver, const iris_kernel *kernel,
                             iris_launch_shape shape, uint32_t *filling, uint32_t *resident);
    iris_status (*launch)(iris_driver *driver, const iris_kernel *kernel, iris_launch_shape shape,
                          const void *args, void *stream);

    /* For the library's work that never waits. It gets past any kernel that does. */
    iris_status (*create_stream)(iris_driver *driver, void **out);
    /* Optional, where the program's streams differ from those. */
    iris_status (*create_program_stream)(iris_driver *driver, void **out);
    /* On GPUs, for the library's work that waits for work in a stream of the first kind. */
    iris_status (*create_waiting_stream)(iris_driver *driver, void **out);
    iris_status (*destroy_stream)(iris_driver *driver, void *stream);
    iris_status (*sync_stream)(iris_driver *driver, void *stream);
    /* Optional, for backends that take streams which they did not create: completes those too. */
    iris_status (*sync_device)(iris_driver *driver);
    iris_status (*is_capturing)(iris_driver *driver, void *stream, bool *capturing);
    iris_status (*begin_capture)(iris_driver *driver, void *stream);
    iris_status (*end_capture)(iris_driver *driver, void *stream, void **graph);
    iris_status (*launch_graph)(iris_driver *driver, void *graph, void *stream);
    iris_status (*destroy_graph)(iris_driver *driver, void *graph);
    iris_status (*create_event)(iris_driver *driver, void **out);
    iris_status (*destroy_event)(iris_driver *driver, void *event);
    iris_status (*record_event)(iris_driver *driver, void *event, void *stream);
    /* Records without waiting, on the default stream too. It creates the event if that is NULL. The
     * event may be destroyed at any time. */
    iris_status (*mark_stream)(iris_driver *driver, void *stream, void **event);
    /* Holds the stream, or else the caller, until the records so far are reached. */
    iris_status (*await_event)(iris_driver *driver, void *event, void *stream);
    /* IRIS_PENDING until the stream has reached the event. */
    iris_status (*test_event)(iris_driver *driver, void *event);
    /* Only GPU backends have it. IRIS_PENDING while the stream has work. */
    iris_status (*test_stream)(iris_driver *driver, void *stream);
    iris_status (*elapsed)(iris_driver *driver, void *start, void *end, double *seconds);
} iris_backend;

extern const iris_backend iris_cpu_backend, iris_cuda_backend, iris_hip_backend;

static inline bool iris_is_cpu(const iris_driver *driver)
{
    return driver->backend == &iris_cpu_backend;
}

const char *iris_backend_name(enum iris_backend_choice choice);

/* Loads the chosen backend. For IRIS_BACKEND_AUTO that is the first that works, and a warning gives
 * the reasons if that is the CPU on a machine with a GPU. */
iris_status iris_driver_load(enum iris_backend_choice choice, const iris_logger *logger,
                             iris_driver **out);

iris_driver *iris_driver_retain(iris_driver *driver);
void iris_driver_release(iris_driver *driver);

/* A wait for the device outlasts the waits inside its kernels, whose errors say more. */
iris_wait iris_driver_wait(const iris_driver *driver);
iris_status iris_driver_timed_out(const iris_driver *driver);
