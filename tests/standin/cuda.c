/* A stand-in for libcuda. The header's macros give each definition its versioned name, and the
 * older names are absent, so a backend that asks for the wrong version fails to load. */
#include "cuda_calls.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HANDLE_BIAS 100 /* a CUdevice is not an ordinal */
#define STACK_DEPTH 4

struct CUctx_st {
    _Atomic CUdevice device;
    atomic_int references;
    atomic_int loading; /* while a kernel loads lazily, every other call waits */
};

/* That each priority has queues of its own is known of HIP, and assumed here. */
const struct sim_vendor sim_vendor = {"CUDA_DEVICE_MAX_CONNECTIONS", 8, -5, 0, true};

static struct CUctx_st contexts[SIM_MAX_GPUS];
static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local int depth;

static int gpu_of(CUdevice device)
{
    return sim_gpu(device - HANDLE_BIAS);
}

int current(void)
{
    RULE(depth > 0 && stack[depth - 1]->references > 0, "a context must be current");
    while (stack[depth - 1]->loading)
        usleep(100);
    return gpu_of(stack[depth - 1]->device);
}

CUcontext context_of(int gpu)
{
    return &contexts[gpu];
}

static void check_image(const void *image)
{
    RULE(sim_emulates() || *(const uint32_t *)image == 0xba55ed50,
         "the image must be a fat binary");
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

CUresult cuInit(unsigned flags)
{
    RULE(flags == 0, "the flags must be 0");
    return FALLIBLE(sim_start("CUDA_VISIBLE_DEVICES"));
}

CUresult cuDriverGetVersion(int *version)
{
    return FALLIBLE(SET(version, sim_setting("STANDIN_CUDA_VERSION", CUDA_VERSION)));
}

/* NVIDIA's runtime asks for this first, and then for tables that are not documented. */
CUresult cuGetProcAddress(const char *symbol, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status)
{
    (void)symbol, (void)function, (void)version, (void)flags, (void)status;
    RULE(!sim_emulates(), "a program with <<<launches>>> is linked with nvcc -cudart shared");
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
    return RESULT(SET(name, sim_error_name((int)code)));
}

CUresult cuDeviceGetCount(int *count)
{
    return FALLIBLE(SET(count, sim_gpu_count()));
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    sim_gpu(ordinal);
    return FALLIBLE(SET(device, ordinal + HANDLE_BIAS));
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device)
{
    gpu_of(device);
    return FALLIBLE(sim_name(name, room));
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    memset(uuid, 0xc0 + gpu_of(device), sizeof *uuid);
    return FALLIBLE(SIM_OK);
}

CUresult cuDeviceGetPCIBusId(char *text, int room, CUdevice device)
{
    return FALLIBLE(sim_pci(text, room, gpu_of(device)));
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    gpu_of(device);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        return FALLIBLE(SET(value, sim_processors()));
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
        return FALLIBLE(SET(value, 1 << 20));
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
        return FALLIBLE(SET(value, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE));
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        return FALLIBLE(SET(value, 9));
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

static atomic_int flushes;

int standin_flushes(void)
{
    return flushes;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope)
{
    (void)scope;
    RULE(target == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX, "there is one target");
    flushes++;
    return IN_CONTEXT(SIM_OK);
}

CUresult cuDeviceCanAccessPeer(int *answer, CUdevice from, CUdevice to)
{
    return FALLIBLE(sim_link_query(answer, from - HANDLE_BIAS, to - HANDLE_BIAS, false));
}

CUresult cuDeviceGetP2PAttribute(int *answer, CUdevice_P2PAttribute attribute, CUdevice from,
                                 CUdevice to)
{
    RULE(attribute == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED,
         "the stand-in knows one attribute");
    return FALLIBLE(sim_link_query(answer, from - HANDLE_BIAS, to - HANDLE_BIAS, true));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    if (sim_call_fails())
        return RESULT(SIM_INJECTED);
    *context = &contexts[gpu_of(device)];
    (*context)->device = device;
    (*context)->references++;
    sim_count_objects(1);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    RULE(contexts[gpu_of(device)].references-- > 0,
         "a context is released only as often as it was retained");
    sim_count_objects(-1);
    return CUDA_SUCCESS;
}

/* Of all that a reset destroys, the stand-in has only this. */
CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    gpu_of(device);
    sim_lose_pinned();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    return FALLIBLE(SET(context, depth ? stack[depth - 1] : NULL));
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    return FALLIBLE(SET(device, contexts[current()].device));
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    RULE(context->references > 0 && depth < STACK_DEPTH,
         "a live context is pushed, and popped again");
    return FALLIBLE(SET(&stack[depth++], context));
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    current();
    return RESULT(SET(context, stack[--depth]));
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    RULE(flags == 0 && peer->references > 0, "the flags must be 0 and the peer's context alive");
    return IN_CONTEXT(sim_enable_peer(current(), gpu_of(peer->device)));
}

CUresult cuCtxSynchronize(void)
{
    return IN_CONTEXT(sim_device_sync(current()));
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return IN_CONTEXT(sim_copy(current(), to, from, bytes, (sim_stream *)stream));
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream)
{
    return IN_CONTEXT(sim_fill(current(), to, byte, bytes, (sim_stream *)stream));
}

CUresult cuCtxGetStreamPriorityRange(int *lowest, int *highest)
{
    *lowest = sim_vendor.lowest_priority;
    return IN_CONTEXT(SET(highest, sim_vendor.highest_priority));
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    return IN_CONTEXT(sim_stream_create(current(), flags == CU_STREAM_NON_BLOCKING, priority,
                                        (sim_stream **)stream));
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuStreamAddCallback(CUstream stream, CUstreamCallback callback, void *argument,
                             unsigned flags)
{
    RULE(flags == 0, "the flags must be 0");
    return IN_CONTEXT(sim_add_callback(current(), (sim_stream *)stream,
                                       (sim_callback *)(void (*)(void))callback, argument));
}

CUresult cuStreamDestroy(CUstream stream)
{
    return RELEASING(sim_stream_destroy((sim_stream *)stream));
}

CUresult cuStreamQuery(CUstream stream)
{
    return IN_CONTEXT(sim_stream_query(current(), (sim_stream *)stream));
}

CUresult cuStreamSynchronize(CUstream stream)
{
    sim_await_stream(current(), (sim_stream *)stream);
    return cuStreamQuery(stream);
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    return IN_CONTEXT(
        sim_event_create(current(), !(flags & CU_EVENT_DISABLE_TIMING), (sim_event **)event));
}

CUresult cuEventDestroy(CUevent event)
{
    return RELEASING(sim_event_destroy((sim_event *)event));
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    return IN_CONTEXT(sim_event_record(current(), (sim_event *)event, (sim_stream *)stream));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    RULE(flags == 0, "the stand-in has only plain waits");
    return IN_CONTEXT(sim_event_await(current(), (sim_event *)event, (sim_stream *)stream));
}

CUresult cuEventQuery(CUevent event)
{
    return IN_CONTEXT(sim_event_query((sim_event *)event));
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end)
{
    return IN_CONTEXT(sim_event_elapsed(milliseconds, (sim_event *)start, (sim_event *)end));
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    return RESULT(sim_exchange_capture_mode((int *)mode));
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    return IN_CONTEXT(sim_begin_capture((sim_stream *)stream, (int)mode));
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    return RELEASING(sim_end_capture((sim_stream *)stream, (sim_graph **)graph));
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    return IN_CONTEXT(sim_is_capturing((sim_stream *)stream, (int *)status));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *runnable, CUgraph graph, unsigned long long flags)
{
    RULE(flags == 0, "the stand-in knows no flags");
    sim_await_device(current()); /* it allocates and uploads, which may wait */
    return IN_CONTEXT(sim_graph_copy((sim_graph *)graph, (sim_graph **)runnable));
}

CUresult cuGraphLaunch(CUgraphExec runnable, CUstream stream)
{
    return IN_CONTEXT(sim_graph_launch(current(), (sim_graph *)runnable, (sim_stream *)stream));
}

CUresult cuGraphDestroy(CUgraph graph)
{
    return RELEASING(sim_graph_destroy((sim_graph *)graph));
}

CUresult cuGraphExecDestroy(CUgraphExec runnable)
{
    return RELEASING(sim_graph_destroy((sim_graph *)runnable));
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    check_image(image);
    return IN_CONTEXT(sim_module_load(current(), image, 32, (sim_module **)module));
}

CUresult cuModuleUnload(CUmodule module)
{
    return RELEASING(sim_module_unload((sim_module *)module));
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    const char *loading = getenv("CUDA_MODULE_LOADING");
    const int gpu = current();
    if (!loading || strcmp(loading, "EAGER") != 0) {
        contexts[gpu].loading++;
        sim_await_device(gpu);
        contexts[gpu].loading--;
    }
    return IN_CONTEXT(sim_module_function((sim_module *)module, name, (sim_function **)function));
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes)
{
    (void)function, (void)shared_bytes;
    return IN_CONTEXT(sim_occupancy(blocks, threads));
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra)
{
    const unsigned shape[] = {grid_x, grid_y, grid_z, block_x, block_y, block_z};
    RULE(parameters && !extra, "arguments are passed in one way");
    return IN_CONTEXT(sim_launch(current(), (sim_function *)function, shape, shared_bytes,
                                 (sim_stream *)stream, parameters));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
