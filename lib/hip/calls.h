/* The HIP runtime's side of lib/gpu/state.inl. These calls and constants are the same in ROCm 5, 6
 * and 7, so a build against any of their headers runs on all. hip.c holds what differs. */
#pragma once

#include <hip/hip_runtime_api.h>

/* hipMemAllocationProp as ROCm 6 and 7 lay it out, which the headers of 5.2 do not. */
typedef struct gpu_chunk_properties {
    hipMemAllocationType type;
    hipMemAllocationHandleType requestedHandleTypes;
    hipMemLocation location;
    void *win32HandleMetaData;
    unsigned char flags_and_room_to_grow[40];
} gpu_chunk_properties;

typedef hipMemGenericAllocationHandle_t gpu_chunk;
typedef hipError_t (*hip_granularity_call)(size_t *, const gpu_chunk_properties *,
                                           hipMemAllocationGranularity_flags);
typedef hipError_t (*hip_create_call)(gpu_chunk *, size_t, const gpu_chunk_properties *,
                                      unsigned long long);
typedef hipError_t (*hip_properties_call)(gpu_chunk_properties *, gpu_chunk);

#define HIP_CALL(X, field, symbol) X(field, symbol, __typeof__(&(symbol)))

/* clang-format off */
#define GPU_CALLS(X) \
    HIP_CALL(X, runtime_version, hipRuntimeGetVersion) \
    HIP_CALL(X, error_name, hipGetErrorName) \
    HIP_CALL(X, last_error, hipGetLastError) \
    HIP_CALL(X, peek_at_error, hipPeekAtLastError) \
    HIP_CALL(X, device_count, hipGetDeviceCount) \
    HIP_CALL(X, device_get, hipDeviceGet) \
    HIP_CALL(X, device_name, hipDeviceGetName) \
    HIP_CALL(X, device_uuid, hipDeviceGetUuid) \
    HIP_CALL(X, device_pci, hipDeviceGetPCIBusId) \
    HIP_CALL(X, device_attribute, hipDeviceGetAttribute) \
    HIP_CALL(X, can_access_peer, hipDeviceCanAccessPeer) \
    HIP_CALL(X, peer_attribute, hipDeviceGetP2PAttribute) \
    HIP_CALL(X, current_device, hipGetDevice) \
    HIP_CALL(X, set_device, hipSetDevice) \
    HIP_CALL(X, enable_peer, hipDeviceEnablePeerAccess) \
    HIP_CALL(X, device_sync, hipDeviceSynchronize) \
    HIP_CALL(X, memory_info, hipMemGetInfo) \
    HIP_CALL(X, allocate, hipExtMallocWithFlags) \
    HIP_CALL(X, free, hipFree) \
    HIP_CALL(X, host_allocate, hipHostMalloc) \
    HIP_CALL(X, host_device_pointer, hipHostGetDevicePointer) \
    HIP_CALL(X, host_free, hipHostFree) \
    HIP_CALL(X, ipc_export, hipIpcGetMemHandle) \
    HIP_CALL(X, ipc_open, hipIpcOpenMemHandle) \
    HIP_CALL(X, ipc_close, hipIpcCloseMemHandle) \
    HIP_CALL(X, memcpy, hipMemcpyAsync) \
    HIP_CALL(X, memset, hipMemsetD8Async) \
    HIP_CALL(X, priority_range, hipDeviceGetStreamPriorityRange) \
    HIP_CALL(X, stream_create, hipStreamCreateWithPriority) \
    HIP_CALL(X, add_callback, hipStreamAddCallback) \
    HIP_CALL(X, stream_destroy, hipStreamDestroy) \
    HIP_CALL(X, stream_query, hipStreamQuery) \
    HIP_CALL(X, stream_await_event, hipStreamWaitEvent) \
    HIP_CALL(X, event_create, hipEventCreateWithFlags) \
    HIP_CALL(X, event_destroy, hipEventDestroy) \
    HIP_CALL(X, event_record, hipEventRecord) \
    HIP_CALL(X, event_query, hipEventQuery) \
    HIP_CALL(X, event_elapsed, hipEventElapsedTime) \
    HIP_CALL(X, exchange_capture_mode, hipThreadExchangeStreamCaptureMode) \
    HIP_CALL(X, is_capturing, hipStreamIsCapturing) \
    HIP_CALL(X, begin_capture, hipStreamBeginCapture) \
    HIP_CALL(X, end_capture, hipStreamEndCapture) \
    HIP_CALL(X, graph_instantiate, hipGraphInstantiateWithFlags) \
    HIP_CALL(X, graph_launch, hipGraphLaunch) \
    HIP_CALL(X, graph_destroy, hipGraphDestroy) \
    HIP_CALL(X, runnable_graph_destroy, hipGraphExecDestroy) \
    HIP_CALL(X, pointer_attributes, hipPointerGetAttributes) \
    HIP_CALL(X, pointer_attribute, hipPointerGetAttribute) \
    HIP_CALL(X, address_range, hipMemGetAddressRange) \
    HIP_CALL(X, module_load, hipModuleLoadData) \
    HIP_CALL(X, module_unload, hipModuleUnload) \
    HIP_CALL(X, module_function, hipModuleGetFunction) \
    HIP_CALL(X, occupancy, hipModuleOccupancyMaxActiveBlocksPerMultiprocessor) \
    HIP_CALL(X, launch, hipModuleLaunchKernel)

#define GPU_VIRTUAL_CALLS(X) \
    HIP_CALL(X, reserve, hipMemAddressReserve) \
    HIP_CALL(X, unreserve, hipMemAddressFree) \
    X(granularity, hipMemGetAllocationGranularity, hip_granularity_call) \
    X(chunk_create, hipMemCreate, hip_create_call) \
    HIP_CALL(X, chunk_retain, hipMemRetainAllocationHandle) \
    HIP_CALL(X, chunk_release, hipMemRelease) \
    X(chunk_properties, hipMemGetAllocationPropertiesFromHandle, hip_properties_call) \
    HIP_CALL(X, chunk_export, hipMemExportToShareableHandle) \
    HIP_CALL(X, chunk_import, hipMemImportFromShareableHandle) \
    HIP_CALL(X, map, hipMemMap) \
    HIP_CALL(X, unmap, hipMemUnmap) \
    HIP_CALL(X, set_access, hipMemSetAccess) \
    HIP_CALL(X, get_access, hipMemGetAccess)
/* clang-format on */

typedef hipError_t gpu_result;
typedef void *gpu_address;
typedef hipIpcMemHandle_t gpu_ipc_handle;
typedef hipStream_t gpu_stream;
typedef hipEvent_t gpu_event;
typedef hipModule_t gpu_module;
typedef hipFunction_t gpu_function;
typedef hipStreamCaptureMode gpu_capture_mode;
typedef hipStreamCaptureStatus gpu_capture_status;
typedef hipGraph_t gpu_graph;
typedef hipGraphExec_t gpu_runnable_graph;
typedef int gpu_saved;
typedef hipMemLocation gpu_location;
typedef hipMemAccessDesc gpu_access;

typedef struct gpu_vendor_state {
    int runtime_version;
    hipError_t (*properties_of_rocm_5)(void *properties, int device);
} gpu_vendor_state;

#define GPU_TABLE iris_hip_backend
#define GPU_BACKEND "hip"
#define GPU_COMPILER "hipcc"
#define GPU_LIBRARY "libamdhip64"
#define GPU_STARTS_ON_DEVICE_0 true
#define GPU_DEFAULT_QUEUES 4
#define GPU_QUEUES_VARIABLE "GPU_MAX_HW_QUEUES"
#define GPU_QUEUES_OVERLAP_WORK false
#define GPU_FLUSH_REMOTE_WRITES NULL /* HIP has no such call */
#define GPU_IMAGE hip_image_
#define GPU_UPGRADE "install ROCm 5.2 or later"
#define GPU_IMPORT_CURE                                                                       \
    "all ranks need the same HSA_ENABLE_IPC_MODE_LEGACY (try 0, then 1) and, in containers, " \
    "--ipc=host and --pid=host"
#define GPU_PLAIN_ALLOCATOR "hipMalloc"

#define GPU_SUCCESS hipSuccess
#define GPU_NOT_READY hipErrorNotReady
#define GPU_OUT_OF_MEMORY hipErrorOutOfMemory
#define GPU_INVALID_VALUE hipErrorInvalidValue
#define GPU_NOT_SUPPORTED hipErrorNotSupported
#define GPU_PEER_ALREADY_ENABLED hipErrorPeerAccessAlreadyEnabled
#define GPU_ATTRIBUTE_PROCESSORS hipDeviceAttributeMultiprocessorCount
#define GPU_ATTRIBUTE_L2_SIZE hipDeviceAttributeL2CacheSize
#define GPU_PEER_ATOMICS hipDevP2PAttrNativeAtomicSupported
#define GPU_STREAM_NON_BLOCKING hipStreamNonBlocking
#define GPU_EVENT_DEFAULT hipEventDefault
#define GPU_EVENT_DISABLE_TIMING hipEventDisableTiming
#define GPU_CAPTURE_RELAXED hipStreamCaptureModeRelaxed
#define GPU_NOT_CAPTURING hipStreamCaptureStatusNone
#define GPU_MAX_GRID_THREADS UINT32_MAX
