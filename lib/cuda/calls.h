/* The CUDA driver's side of lib/gpu/state.inl. Each symbol is paired with the typedef of exactly
 * that version, so the list means the same under the headers and drivers of CUDA 12 and 13. */
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

/* clang-format off */
#define GPU_CALLS(X) \
    X(init, cuInit, PFN_cuInit_v2000) \
    X(driver_version, cuDriverGetVersion, PFN_cuDriverGetVersion_v2020) \
    X(error_name, cuGetErrorName, PFN_cuGetErrorName_v6000) \
    X(device_count, cuDeviceGetCount, PFN_cuDeviceGetCount_v2000) \
    X(device_get, cuDeviceGet, PFN_cuDeviceGet_v2000) \
    X(device_name, cuDeviceGetName, PFN_cuDeviceGetName_v2000) \
    X(device_uuid, cuDeviceGetUuid_v2, PFN_cuDeviceGetUuid_v11040) \
    X(device_pci, cuDeviceGetPCIBusId, PFN_cuDeviceGetPCIBusId_v4010) \
    X(device_attribute, cuDeviceGetAttribute, PFN_cuDeviceGetAttribute_v2000) \
    X(can_access_peer, cuDeviceCanAccessPeer, PFN_cuDeviceCanAccessPeer_v4000) \
    X(peer_attribute, cuDeviceGetP2PAttribute, PFN_cuDeviceGetP2PAttribute_v8000) \
    X(retain_context, cuDevicePrimaryCtxRetain, PFN_cuDevicePrimaryCtxRetain_v7000) \
    X(release_context, cuDevicePrimaryCtxRelease_v2, PFN_cuDevicePrimaryCtxRelease_v11000) \
    X(current_context, cuCtxGetCurrent, PFN_cuCtxGetCurrent_v4000) \
    X(current_device, cuCtxGetDevice, PFN_cuCtxGetDevice_v2000) \
    X(push_context, cuCtxPushCurrent_v2, PFN_cuCtxPushCurrent_v4000) \
    X(pop_context, cuCtxPopCurrent_v2, PFN_cuCtxPopCurrent_v4000) \
    X(enable_peer, cuCtxEnablePeerAccess, PFN_cuCtxEnablePeerAccess_v4000) \
    X(device_sync, cuCtxSynchronize, PFN_cuCtxSynchronize_v2000) \
    X(flush_writes, cuFlushGPUDirectRDMAWrites, PFN_cuFlushGPUDirectRDMAWrites_v11030) \
    X(memory_info, cuMemGetInfo_v2, PFN_cuMemGetInfo_v3020) \
    X(allocate, cuMemAlloc_v2, PFN_cuMemAlloc_v3020) \
    X(free, cuMemFree_v2, PFN_cuMemFree_v3020) \
    X(host_register, cuMemHostRegister_v2, PFN_cuMemHostRegister_v6050) \
    X(host_device_pointer, cuMemHostGetDevicePointer_v2, PFN_cuMemHostGetDevicePointer_v3020) \
    X(host_unregister, cuMemHostUnregister, PFN_cuMemHostUnregister_v4000) \
    X(ipc_export, cuIpcGetMemHandle, PFN_cuIpcGetMemHandle_v4010) \
    X(ipc_open, cuIpcOpenMemHandle_v2, PFN_cuIpcOpenMemHandle_v11000) \
    X(ipc_close, cuIpcCloseMemHandle, PFN_cuIpcCloseMemHandle_v4010) \
    X(memcpy, cuMemcpyAsync, PFN_cuMemcpyAsync_v4000) \
    X(memset, cuMemsetD8Async, PFN_cuMemsetD8Async_v3020) \
    X(priority_range, cuCtxGetStreamPriorityRange, PFN_cuCtxGetStreamPriorityRange_v5050) \
    X(stream_create, cuStreamCreateWithPriority, PFN_cuStreamCreateWithPriority_v5050) \
    X(add_callback, cuStreamAddCallback, PFN_cuStreamAddCallback_v5000) \
    X(stream_destroy, cuStreamDestroy_v2, PFN_cuStreamDestroy_v4000) \
    X(stream_query, cuStreamQuery, PFN_cuStreamQuery_v2000) \
    X(stream_await_event, cuStreamWaitEvent, PFN_cuStreamWaitEvent_v3020) \
    X(event_create, cuEventCreate, PFN_cuEventCreate_v2000) \
    X(event_destroy, cuEventDestroy_v2, PFN_cuEventDestroy_v4000) \
    X(event_record, cuEventRecord, PFN_cuEventRecord_v2000) \
    X(event_query, cuEventQuery, PFN_cuEventQuery_v2000) \
    X(event_elapsed, cuEventElapsedTime, PFN_cuEventElapsedTime_v2000) \
    X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, PFN_cuThreadExchangeStreamCaptureMode_v10010) \
    X(is_capturing, cuStreamIsCapturing, PFN_cuStreamIsCapturing_v10000) \
    X(begin_capture, cuStreamBeginCapture_v2, PFN_cuStreamBeginCapture_v10010) \
    X(end_capture, cuStreamEndCapture, PFN_cuStreamEndCapture_v10000) \
    X(graph_instantiate, cuGraphInstantiateWithFlags, PFN_cuGraphInstantiateWithFlags_v11040) \
    X(graph_launch, cuGraphLaunch, PFN_cuGraphLaunch_v10000) \
    X(graph_destroy, cuGraphDestroy, PFN_cuGraphDestroy_v10000) \
    X(runnable_graph_destroy, cuGraphExecDestroy, PFN_cuGraphExecDestroy_v10000) \
    X(pointer_attribute, cuPointerGetAttribute, PFN_cuPointerGetAttribute_v4000) \
    X(pointer_attributes, cuPointerGetAttributes, PFN_cuPointerGetAttributes_v7000) \
    X(module_load, cuModuleLoadData, PFN_cuModuleLoadData_v2000) \
    X(module_unload, cuModuleUnload, PFN_cuModuleUnload_v2000) \
    X(module_function, cuModuleGetFunction, PFN_cuModuleGetFunction_v2000) \
    X(occupancy, cuOccupancyMaxActiveBlocksPerMultiprocessor, PFN_cuOccupancyMaxActiveBlocksPerMultiprocessor_v6050) \
    X(launch, cuLaunchKernel, PFN_cuLaunchKernel_v4000)

#define GPU_VIRTUAL_CALLS(X) \
    X(reserve, cuMemAddressReserve, PFN_cuMemAddressReserve_v10020) \
    X(unreserve, cuMemAddressFree, PFN_cuMemAddressFree_v10020) \
    X(granularity, cuMemGetAllocationGranularity, PFN_cuMemGetAllocationGranularity_v10020) \
    X(chunk_create, cuMemCreate, PFN_cuMemCreate_v10020) \
    X(chunk_retain, cuMemRetainAllocationHandle, PFN_cuMemRetainAllocationHandle_v11000) \
    X(chunk_release, cuMemRelease, PFN_cuMemRelease_v10020) \
    X(chunk_properties, cuMemGetAllocationPropertiesFromHandle, PFN_cuMemGetAllocationPropertiesFromHandle_v10020) \
    X(chunk_export, cuMemExportToShareableHandle, PFN_cuMemExportToShareableHandle_v10020) \
    X(chunk_import, cuMemImportFromShareableHandle, PFN_cuMemImportFromShareableHandle_v10020) \
    X(map, cuMemMap, PFN_cuMemMap_v10020) \
    X(unmap, cuMemUnmap, PFN_cuMemUnmap_v10020) \
    X(set_access, cuMemSetAccess, PFN_cuMemSetAccess_v10020) \
    X(get_access, cuMemGetAccess, PFN_cuMemGetAccess_v10020)
/* clang-format on */

typedef CUresult gpu_result;
typedef CUdeviceptr gpu_address;
typedef CUipcMemHandle gpu_ipc_handle;
typedef CUstream gpu_stream;
typedef CUevent gpu_event;
typedef CUmodule gpu_module;
typedef CUfunction gpu_function;
typedef CUstreamCaptureMode gpu_capture_mode;
typedef CUstreamCaptureStatus gpu_capture_status;
typedef CUgraph gpu_graph;
typedef CUgraphExec gpu_runnable_graph;
typedef CUcontext gpu_saved;
typedef CUmemGenericAllocationHandle gpu_chunk;
typedef CUmemAllocationProp gpu_chunk_properties;
typedef CUmemLocation gpu_location;
typedef CUmemAccessDesc gpu_access;

typedef struct gpu_vendor_state {
    CUcontext context;
    int write_ordering; /* a CUGPUDirectRDMAWritesOrdering */
} gpu_vendor_state;

#define GPU_TABLE iris_cuda_backend
#define GPU_BACKEND "cuda"
#define GPU_COMPILER "nvcc"
#define GPU_LIBRARY "libcuda.so.1"
#define GPU_STARTS_ON_DEVICE_0 false
#define GPU_DEFAULT_QUEUES 8
#define GPU_QUEUES_VARIABLE "CUDA_DEVICE_MAX_CONNECTIONS"
#define GPU_QUEUES_OVERLAP_WORK true
#define GPU_FLUSH_REMOTE_WRITES flush_remote_writes
#define GPU_IMAGE cuda_image_
#define GPU_UPGRADE "install a driver for CUDA 12 or later"
#define GPU_IMPORT_CURE \
    "ranks in different containers need --ipc=host, --pid=host and each other's GPUs"
#define GPU_PLAIN_ALLOCATOR "cudaMalloc"

#define GPU_SUCCESS CUDA_SUCCESS
#define GPU_NOT_READY CUDA_ERROR_NOT_READY
#define GPU_OUT_OF_MEMORY CUDA_ERROR_OUT_OF_MEMORY
#define GPU_INVALID_VALUE CUDA_ERROR_INVALID_VALUE
#define GPU_NOT_SUPPORTED CUDA_ERROR_NOT_SUPPORTED
#define GPU_PEER_ALREADY_ENABLED CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
#define GPU_ATTRIBUTE_PROCESSORS CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
#define GPU_ATTRIBUTE_L2_SIZE CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
#define GPU_PEER_ATOMICS CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED
#define GPU_STREAM_NON_BLOCKING CU_STREAM_NON_BLOCKING
#define GPU_EVENT_DEFAULT CU_EVENT_DEFAULT
#define GPU_EVENT_DISABLE_TIMING CU_EVENT_DISABLE_TIMING
#define GPU_CAPTURE_RELAXED CU_STREAM_CAPTURE_MODE_RELAXED
#define GPU_NOT_CAPTURING CU_STREAM_CAPTURE_STATUS_NONE
#define GPU_MAX_GRID_THREADS ((uint64_t)INT32_MAX * 1024)
