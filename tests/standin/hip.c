/* A stand-in for libamdhip64, with the constants and the faults of a version from 5.2 on. */
#include "hip_calls.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ARCHITECTURE_OFFSET 396
#define BUNDLE_INDEX_BYTES 4096

const struct sim_vendor sim_vendor = {"GPU_MAX_HW_QUEUES", 4, -1, 1, false};

static _Thread_local int current_ordinal;
static _Thread_local hipError_t last_error;

int version(void)
{
    const char *text = getenv("STANDIN_HIP_VERSION");
    char *end;
    const int major = (int)strtol(text ? text : "7.15", &end, 10);
    return VERSION(major, *end == '.' ? (int)strtol(end + 1, NULL, 10) : 2);
}

int major_version(void)
{
    return version() / VERSION(1, 0);
}

static const char *architecture(void)
{
    const char *name = getenv("STANDIN_AMD_ARCH");
    return name ? name : "gfx90a";
}

/* From version 7, a success no longer clears the last error. */
hipError_t remember(int code)
{
    if (code != SIM_NOT_READY && (code != SIM_OK || major_version() < 7))
        last_error = (hipError_t)code;
    return (hipError_t)code;
}

int current(void)
{
    return sim_gpu(current_ordinal);
}

static void check_image(const void *image)
{
    if (major_version() > 5 && memcmp(image, "CCOB", 4) == 0)
        return;
    RULE(memcmp(image, "__CLANG_OFFLOAD_BUNDLE__", 24) == 0, "the image must be a bundle");
    RULE(major_version() > 5 ||
             memmem(image, BUNDLE_INDEX_BYTES, architecture(), strlen(architecture())),
         "version 5 aborts unless the image has code for every GPU");
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

const char *hipGetErrorName(hipError_t code)
{
    return sim_error_name((int)code);
}

hipError_t hipRuntimeGetVersion(int *answer)
{
    return FALLIBLE(SET(answer, version() + 21153));
}

hipError_t hipPeekAtLastError(void)
{
    return last_error;
}

hipError_t hipGetLastError(void)
{
    const hipError_t code = last_error;
    last_error = hipSuccess;
    return code;
}

hipError_t hipGetDeviceCount(int *count)
{
    const int code = sim_start("HIP_VISIBLE_DEVICES");
    return FALLIBLE(code == SIM_OK ? SET(count, sim_gpu_count()) : code);
}

hipError_t hipDeviceGet(hipDevice_t *device, int ordinal)
{
    sim_gpu(ordinal);
    return FALLIBLE(SET(device, ordinal));
}

hipError_t hipDeviceGetName(char *name, int room, hipDevice_t device)
{
    sim_gpu(device);
    return FALLIBLE(sim_name(name, room));
}

hipError_t hipDeviceGetUuid(hipUUID *uuid, hipDevice_t device)
{
    sim_gpu(device);
    *uuid = (hipUUID){"XX"}; /* the placeholder of GPUs that have none */
    return FALLIBLE(SIM_OK);
}

hipError_t hipDeviceGetPCIBusId(char *text, int room, int device)
{
    return FALLIBLE(sim_pci(text, room, sim_gpu(device)));
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device)
{
    sim_gpu(device);
    RULE(major_version() == 5, "the layout of the properties changes in version 6");
    sprintf((char *)properties + ARCHITECTURE_OFFSET, "%s:sramecc+:xnack-", architecture());
    return FALLIBLE(SIM_OK);
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device)
{
    sim_gpu(device);
    switch (attribute) {
    case hipDeviceAttributeMultiprocessorCount:
        return FALLIBLE(SET(value, sim_processors()));
    case hipDeviceAttributeL2CacheSize:
        return FALLIBLE(SET(value, 1 << 20));
    case hipDeviceAttributeFineGrainSupport:
        return FALLIBLE(SET(value, sim_setting("STANDIN_FINE_GRAIN", 1)));
    default:
        return RESULT(SIM_INVALID_VALUE);
    }
}

hipError_t hipDeviceCanAccessPeer(int *answer, int from, int to)
{
    return FALLIBLE(sim_link_query(answer, from, to, false));
}

hipError_t hipDeviceGetP2PAttribute(int *answer, hipDeviceP2PAttr attribute, int from, int to)
{
    RULE(attribute == hipDevP2PAttrNativeAtomicSupported, "the stand-in knows one attribute");
    return FALLIBLE(sim_link_query(answer, from, to, true));
}

hipError_t hipGetDevice(int *device)
{
    return FALLIBLE(SET(device, current_ordinal));
}

hipError_t hipSetDevice(int device)
{
    sim_gpu(device);
    return RESULT(SET(&current_ordinal, device));
}

hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags)
{
    RULE(flags == 0, "the flags must be 0");
    return FALLIBLE(sim_enable_peer(current(), sim_gpu(peer)));
}

hipError_t hipDeviceSynchronize(void)
{
    return FALLIBLE(sim_device_sync(current()));
}

hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind,
                          hipStream_t stream)
{
    RULE(kind == hipMemcpyDefault, "the stand-in works out the direction itself");
    return FALLIBLE(
        sim_copy(current(), (uintptr_t)to, (uintptr_t)from, bytes, (sim_stream *)stream));
}

hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char byte, size_t bytes, hipStream_t stream)
{
    return FALLIBLE(sim_fill(current(), (uintptr_t)to, byte, bytes, (sim_stream *)stream));
}

hipError_t hipDeviceGetStreamPriorityRange(int *lowest, int *highest)
{
    *lowest = sim_vendor.lowest_priority;
    return FALLIBLE(SET(highest, sim_vendor.highest_priority));
}

hipError_t hipStreamCreateWithPriority(hipStream_t *stream, unsigned flags, int priority)
{
    return FALLIBLE(sim_stream_create(current(), flags == hipStreamNonBlocking, priority,
                                      (sim_stream **)stream));
}

hipError_t hipStreamAddCallback(hipStream_t stream, hipStreamCallback_t callback, void *argument,
                                unsigned flags)
{
    RULE(flags == 0, "the flags must be 0");
    return FALLIBLE(sim_add_callback(current(), (sim_stream *)stream,
                                     (sim_callback *)(void (*)(void))callback, argument));
}

hipError_t hipStreamDestroy(hipStream_t stream)
{
    return RESULT(sim_stream_destroy((sim_stream *)stream));
}

hipError_t hipStreamQuery(hipStream_t stream)
{
    return FALLIBLE(sim_stream_query(current(), (sim_stream *)stream));
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags)
{
    return FALLIBLE(
        sim_event_create(current(), !(flags & hipEventDisableTiming), (sim_event **)event));
}

hipError_t hipEventDestroy(hipEvent_t event)
{
    return RESULT(sim_event_destroy((sim_event *)event));
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream)
{
    return FALLIBLE(sim_event_record(current(), (sim_event *)event, (sim_stream *)stream));
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags)
{
    RULE(flags == 0, "the stand-in has only plain waits");
    return FALLIBLE(sim_event_await(current(), (sim_event *)event, (sim_stream *)stream));
}

hipError_t hipEventQuery(hipEvent_t event)
{
    return FALLIBLE(sim_event_query((sim_event *)event));
}

hipError_t hipEventElapsedTime(float *milliseconds, hipEvent_t start, hipEvent_t end)
{
    return FALLIBLE(sim_event_elapsed(milliseconds, (sim_event *)start, (sim_event *)end));
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode)
{
    return RESULT(sim_exchange_capture_mode((int *)mode));
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode)
{
    return FALLIBLE(sim_begin_capture((sim_stream *)stream, (int)mode));
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph)
{
    return RESULT(sim_end_capture((sim_stream *)stream, (sim_graph **)graph));
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status)
{
    return FALLIBLE(sim_is_capturing((sim_stream *)stream, (int *)status));
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *runnable, hipGraph_t graph,
                                        unsigned long long flags)
{
    RULE(flags == 0, "the stand-in knows no flags");
    return FALLIBLE(sim_graph_copy((sim_graph *)graph, (sim_graph **)runnable));
}

hipError_t hipGraphLaunch(hipGraphExec_t runnable, hipStream_t stream)
{
    return FALLIBLE(sim_graph_launch(current(), (sim_graph *)runnable, (sim_stream *)stream));
}

hipError_t hipGraphDestroy(hipGraph_t graph)
{
    return RESULT(sim_graph_destroy((sim_graph *)graph));
}

hipError_t hipGraphExecDestroy(hipGraphExec_t runnable)
{
    return RESULT(sim_graph_destroy((sim_graph *)runnable));
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image)
{
    check_image(image);
    return FALLIBLE(sim_module_load(current(), image, 64, (sim_module **)module));
}

hipError_t hipModuleUnload(hipModule_t module)
{
    return RESULT(sim_module_unload((sim_module *)module));
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name)
{
    return FALLIBLE(sim_module_function((sim_module *)module, name, (sim_function **)function));
}

hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, hipFunction_t function,
                                                              int threads, size_t shared_bytes)
{
    (void)function, (void)shared_bytes;
    return FALLIBLE(sim_occupancy(blocks, threads));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared_bytes, hipStream_t stream,
                                 void **parameters, void **extra)
{
    const unsigned shape[] = {grid_x, grid_y, grid_z, block_x, block_y, block_z};
    RULE(parameters && !extra, "arguments are passed in one way");
    return FALLIBLE(sim_launch(current(), (sim_function *)function, shape, shared_bytes,
                               (sim_stream *)stream, parameters));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
