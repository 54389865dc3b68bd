/* The simulated GPUs behind both stand-in drivers. Breaking a documented rule aborts the process,
 * where a real driver might let it pass or misbehave. */
#pragma once

#include "standin.h"

#include <iris/device/types.h>

#include <stdbool.h>

#define SIM_MAX_GPUS 8
#define SIM_MEMORY ((size_t)4 << 30)
#define SIM_NUMA_NODES 2
#define SIM_GRANULE ((size_t)2 << 20)
#define SIM_DIRT 0xa5

/* Both vendors use these numbers. */
enum sim_code {
    SIM_OK = 0,
    SIM_INVALID_VALUE = 1,
    SIM_OUT_OF_MEMORY = 2,
    SIM_NOT_INITIALIZED = 3,
    SIM_NO_DEVICE = 100,
    SIM_INVALID_DEVICE = 101,
    SIM_PEER_UNSUPPORTED = 217,
    SIM_NOT_FOUND = 500,
    SIM_NOT_READY = 600,
    SIM_PEER_ALREADY_ENABLED = 704,
    SIM_LAUNCH_FAILED = 719,
    SIM_NOT_PERMITTED = 800,
    SIM_NOT_SUPPORTED = 801,
    SIM_INJECTED = 999
};

#define RULE(condition, text) ((condition) ? (void)0 : sim_violation(__func__, text))
_Noreturn void sim_violation(const char *where, const char *rule);

/* cuda.c or hip.c: where the vendors' drivers differ. */
extern const struct sim_vendor {
    const char *queues_variable;
    int default_queues;
    int highest_priority, lowest_priority; /* lower numbers are higher, and 0 is the default */
    /* Whether work waits only for the start of the work ahead of it in a hardware queue, and not
     * for its end. */
    bool queues_overlap_work;
} sim_vendor;

/* machine.c. A `gpu` is a physical index; sim_gpu() gives it for an ordinal. */
int sim_start(const char *visibility_variable);
int sim_setting(const char *variable, int fallback);
int sim_gpu_count(void);
int sim_gpu(int ordinal);
int sim_ordinal(int gpu); /* -1 if the GPU is hidden */
bool sim_has_access(int from, int to);
bool sim_has_atomics(int from, int to);
int sim_enable_peer(int from, int to);
bool sim_peer_is_enabled(int from, int to);
int sim_name(char *name, int room);
int sim_pci(char *text, int room, int gpu);
int sim_link_query(int *answer, int from_ordinal, int to_ordinal, bool atomics);
bool sim_call_fails(void);
void sim_count_objects(int change);
const char *sim_error_name(int code);

/* memory.c. Device addresses fault on the host; kernels and copies use a second mapping. */
enum sim_kind {
    SIM_UNKNOWN, /* ordinary host memory, or an address that was freed */
    SIM_PINNED,
    SIM_PLAIN,
    SIM_MANAGED,
    SIM_POOL,
    SIM_IMPORTED,
    SIM_RANGE, /* reserved, with nothing mapped at the address */
    SIM_CHUNK
};

typedef struct sim_chunk sim_chunk;

typedef struct sim_pointer {
    enum sim_kind kind;
    int gpu, owner; /* they differ for imported memory */
    bool on_host;
    uintptr_t base, range_base; /* for a chunk, its mapping and its reservation */
    size_t size, range_size;
    uint64_t id, range_id;
    unsigned exportable_as;
} sim_pointer;

sim_pointer sim_describe(uintptr_t address);
/* New device memory is not zero. */
void sim_soil(int fd, size_t bytes);
int sim_allocate(int gpu, enum sim_kind kind, size_t bytes, uintptr_t *out);
bool sim_take_memory(int gpu, size_t bytes);
void sim_return_memory(int gpu, size_t bytes);
uint64_t sim_new_id(void);
/* Makes addresses fault again. */
void sim_forbid(uintptr_t address, size_t bytes);
int sim_reserve(size_t size, size_t alignment, uintptr_t *out);
int sim_unreserve(uintptr_t address, size_t size);
int sim_free(uintptr_t address);
int sim_memory_info(int gpu, size_t *available, size_t *total);
int sim_export(uintptr_t address, void *out);
int sim_import(int gpu, const void *opaque, bool counts_opens, uintptr_t *out);
int sim_close(uintptr_t address);
bool sim_is_device_address(uintptr_t address);
/* Where the simulation reaches a range of any memory, after checking that the GPU may. */
void *sim_reach(int gpu, uintptr_t address, size_t bytes);
uintptr_t sim_alias(uintptr_t address);

/* pinned.c */
int sim_allocate_pinned(size_t bytes, void **out);
int sim_free_pinned(void *memory);
int sim_register(void *memory, size_t bytes);
int sim_unregister(void *memory);
/* What a reset of the device does to the pinned memory that the driver allocated. */
void sim_lose_pinned(void);
sim_pointer sim_describe_pinned(uintptr_t address);

/* virtual.c. Both vendors use these numbers, and from ROCm 6 these layouts. */
enum {
    SIM_HANDLE_DESCRIPTOR = 1,
    SIM_HANDLE_FABRIC = 8,
    SIM_ON_DEVICE = 1,
    SIM_ON_NUMA_NODE = 3,
    SIM_READ_WRITE = 3
};

typedef struct sim_location {
    int type, id;
} sim_location;

typedef struct sim_properties {
    int type;
    unsigned handle_types;
    sim_location location;
} sim_properties;

typedef struct sim_access {
    sim_location location;
    int flags;
} sim_access;

int sim_granularity(size_t *granule, const void *properties);
int sim_chunk_create(size_t size, const void *given, sim_chunk **out);
int sim_chunk_retain(uintptr_t address, sim_chunk **out);
int sim_chunk_release(sim_chunk *chunk);
int sim_chunk_properties(void *out, const sim_chunk *chunk);
int sim_chunk_export(void *out, const sim_chunk *chunk, unsigned type);
int sim_chunk_import_descriptor(int fd, sim_chunk **out);
int sim_chunk_import_fabric(const void *given, sim_chunk **out);
int sim_map(uintptr_t address, size_t size, sim_chunk *chunk);
int sim_unmap(uintptr_t address, size_t size);
int sim_set_access(uintptr_t address, size_t size, const void *grants, size_t count);
int sim_get_access(unsigned long long *flags, const void *given, uintptr_t address);
/* For memory.c, about addresses inside a reserved range. */
void sim_describe_chunk(uintptr_t address, sim_pointer *range);
void sim_check_chunks(int gpu, uintptr_t address, size_t bytes);
bool sim_has_mappings(uintptr_t address, size_t size);

/* stream.c. A NULL stream is the GPU's default stream. */
typedef struct sim_stream sim_stream;
typedef struct sim_event sim_event;
typedef struct sim_graph sim_graph;

/* Enqueued work: run() gets a copy of the whole struct, with what follows it up to `size`. */
typedef struct sim_work {
    size_t size;
    int (*run)(const struct sim_work *work);
} sim_work;

int sim_enqueue(int gpu, sim_stream *stream, const sim_work *work);
int sim_stream_create(int gpu, bool non_blocking, int priority, sim_stream **out);
int sim_stream_destroy(sim_stream *stream);
int sim_stream_query(int gpu, sim_stream *stream);
int sim_device_sync(int gpu);
/* The waits that a driver hides in other calls. */
int sim_await_device(int gpu);
void sim_await_stream(int gpu, sim_stream *stream);
int sim_exchange_capture_mode(int *mode);
int sim_begin_capture(sim_stream *stream, int mode);
int sim_end_capture(sim_stream *stream, sim_graph **out);
int sim_is_capturing(sim_stream *stream, int *status);
int sim_graph_copy(const sim_graph *graph, sim_graph **out);
int sim_graph_launch(int gpu, const sim_graph *graph, sim_stream *stream);
int sim_graph_destroy(sim_graph *graph);
/* For the calls that a graph capture forbids. */
void sim_unsafe_call(const char *where);

/* queues.c */
typedef struct sim_queue sim_queue;
sim_queue *sim_queue_take(int gpu, int priority);
void sim_queue_give_back(sim_queue *queue);
uint64_t sim_queue_issue(sim_queue *queue);
int sim_queue_run(sim_queue *queue, uint64_t ticket, const sim_work *work);

/* work.c */
typedef void sim_callback(sim_stream *stream, int status, void *argument);
int sim_add_callback(int gpu, sim_stream *stream, sim_callback *callback, void *argument);
int sim_copy(int gpu, uintptr_t to, uintptr_t from, size_t bytes, sim_stream *stream);
int sim_fill(int gpu, uintptr_t to, int byte, size_t bytes, sim_stream *stream);
int sim_event_create(int gpu, bool timing, sim_event **out);
int sim_event_destroy(sim_event *event);
int sim_event_record(int gpu, sim_event *event, sim_stream *stream);
int sim_event_await(int gpu, sim_event *event, sim_stream *stream);
int sim_event_query(sim_event *event);
int sim_event_elapsed(float *milliseconds, sim_event *start, sim_event *end);

/* kernel.c */
typedef struct sim_module sim_module;
typedef struct sim_function sim_function;
bool sim_emulates(void);
int sim_processors(void);
int sim_module_load(int gpu, const void *image, int warp_size, sim_module **out);
int sim_module_unload(sim_module *module);
int sim_module_function(sim_module *module, const char *name, sim_function **out);
int sim_occupancy(int *blocks, int threads);
int sim_launch(int gpu, sim_function *function, const unsigned shape[6], unsigned shared_bytes,
               sim_stream *stream, void **parameters);
