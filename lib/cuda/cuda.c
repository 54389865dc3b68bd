/* The CUDA backend. It works in each device's primary context, as the runtime API does. */
#include "lib/cuda/calls.h"

#include "lib/gpu/state.inl"
#include "lib/system.h"

#include <unistd.h>

#define OLDEST_DRIVER 12000

static const char *vendor_error_name(gpu_driver *gpu, CUresult code)
{
    const char *name = NULL;
    return gpu->api.error_name(code, &name) == CUDA_SUCCESS && name ? name : "an unknown error";
}

static const char *vendor_cure(CUresult code)
{
    switch (code) {
    case CUDA_ERROR_NOT_INITIALIZED:
        return "CUDA does not survive a fork, so start the ranks before using the GPU";
    case CUDA_ERROR_NO_DEVICE:
        return "check CUDA_VISIBLE_DEVICES and, in a container, --gpus";
    case CUDA_ERROR_STUB_LIBRARY:
        return "take the toolkit's stubs folder out of LD_LIBRARY_PATH";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
        return "the kernel module and libcuda differ; reboot after a driver upgrade";
    case CUDA_ERROR_SYSTEM_NOT_READY:
        return "start nvidia-fabricmanager";
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
        return "the GPU is in exclusive mode; give each rank its own, or start MPS";
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_INVALID_IMAGE:
        return "build for this GPU's architecture, with an nvcc no newer than the driver";
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
        return "a kernel used a bad peer or pointer; build it with -DIRIS_CHECK to find where";
    case CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED:
        return GPU_CAPTURE_CURE;
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
        return "use fewer threads in a block";
    default:
        return NULL;
    }
}

static void vendor_forget_error(gpu_driver *gpu)
{
    (void)gpu; /* the driver API keeps no last error */
}

static iris_status find_current_device(gpu_driver *gpu)
{
    CUcontext context = NULL;
    CUdevice current, candidate;
    gpu->base.preferred_device = -1;
    IRIS_TRY(GPU_CALL(gpu, current_context, &context));
    /* A context can stay current after its last user has released it. */
    if (!context || gpu->api.current_device(&current) != CUDA_SUCCESS)
        return IRIS_OK;
    for (int device = 0; device < gpu->base.device_count; device++) {
        IRIS_TRY(GPU_CALL(gpu, device_get, &candidate, device));
        if (candidate == current)
            gpu->base.preferred_device = device;
    }
    return IRIS_OK;
}

static iris_status vendor_load(gpu_driver *gpu)
{
    void *library = iris_dl_open((const char *[]){GPU_LIBRARY, NULL}, 0);
    if (!library)
        return iris_fail(IRIS_ERR_UNSUPPORTED,
                         "%s; install the NVIDIA driver or, in a container, pass --gpus",
                         dlerror());
    IRIS_TRY(gpu_resolve(gpu, library));

    const CUresult code = gpu->api.init(0);
    const iris_status status = gpu_check(gpu, gpu_symbols.init, code);
    if (code == CUDA_ERROR_NO_DEVICE || code == CUDA_ERROR_STUB_LIBRARY)
        return IRIS_ERR_UNSUPPORTED;
    IRIS_TRY(status);

    int version = 0;
    IRIS_TRY(GPU_CALL(gpu, driver_version, &version));
    snprintf(gpu->base.version, sizeof gpu->base.version, "%d.%d", version / 1000,
             version % 1000 / 10);
    if (version < OLDEST_DRIVER)
        return iris_fail(IRIS_ERR_DRIVER, "the driver is for CUDA %s; " GPU_UPGRADE,
                         gpu->base.version);
    IRIS_TRY(GPU_CALL(gpu, device_count, &gpu->base.device_count));
    if (gpu->base.device_count == 0)
        return iris_fail(IRIS_ERR_UNSUPPORTED, "the driver sees no GPU; %s",
                         vendor_cure(CUDA_ERROR_NO_DEVICE));
    return find_current_device(gpu);
}

/* The UUID, written as nvidia-smi does. It tells MIG instances apart, unlike the PCI address. */
static iris_status vendor_identify(gpu_driver *gpu, int device, iris_device_facts *facts)
{
    CUuuid uuid;
    IRIS_TRY(GPU_CALL(gpu, device_uuid, &uuid, gpu->handles[device]));
    char *end = stpcpy(facts->id, "GPU");
    for (int i = 0; i < 16; i++)
        end += sprintf(end, "%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "",
                       (unsigned char)uuid.bytes[i]);
    return IRIS_OK;
}

static iris_status vendor_open(gpu_driver *gpu, int device)
{
    int major = 0;
    IRIS_TRY(GPU_CALL(gpu, device_attribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                      gpu->handles[device]));
    if (major < 7)
        return iris_fail(IRIS_ERR_UNSUPPORTED,
                         "the %s is older than sm_70; choose another GPU, or IRIS_BACKEND=cpu",
                         gpu->base.devices[device].name);
    IRIS_TRY(GPU_CALL(gpu, device_attribute, &gpu->vendor.write_ordering,
                      CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, gpu->handles[device]));
    return GPU_CALL(gpu, retain_context, &gpu->vendor.context, gpu->handles[device]);
}

static void vendor_close(gpu_driver *gpu)
{
    GPU_QUIETLY(gpu, release_context, gpu->handles[gpu->base.device]);
}

static iris_status vendor_enter(gpu_driver *gpu, CUcontext *saved)
{
    *saved = NULL; /* the driver's own stack remembers */
    return GPU_CALL(gpu, push_context, gpu->vendor.context);
}

static void vendor_leave(gpu_driver *gpu, CUcontext saved)
{
    GPU_QUIETLY(gpu, pop_context, &saved);
}

static iris_status flush_remote_writes(iris_driver *driver)
{
    gpu_driver *gpu = gpu_of(driver);
    if (gpu->vendor.write_ordering >= CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER)
        return IRIS_OK;
    GPU_RETURN_ON_DEVICE(gpu, GPU_CALL(gpu, flush_writes,
                                       CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                       CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES));
}

static const char *vendor_sharing_obstacle(gpu_driver *gpu, int device)
{
    (void)gpu, (void)device;
    return NULL;
}

static CUresult vendor_enable_peer(gpu_driver *gpu, const gpu_driver *owner)
{
    return gpu->api.enable_peer(owner->vendor.context, 0);
}

static iris_status vendor_allocate(gpu_driver *gpu, size_t bytes, CUdeviceptr *out)
{
    return GPU_CALL(gpu, allocate, out, bytes);
}

/* The driver counts the opens of one handle. */
static iris_status vendor_open_handle(gpu_driver *gpu, CUipcMemHandle handle, CUdeviceptr *out)
{
    return GPU_CALL(gpu, ipc_open, out, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static void vendor_close_handle(gpu_driver *gpu, CUdeviceptr address)
{
    GPU_QUIETLY(gpu, ipc_close, address);
}

static iris_status vendor_check_capture(gpu_driver *gpu)
{
    (void)gpu;
    return IRIS_OK;
}

/* The query fails unless the current context's kernels can use the pointer. */
static bool vendor_can_reach(gpu_driver *gpu, const void *pointer)
{
    CUdeviceptr address = 0;
    return gpu->api.pointer_attribute(&address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                      address_of(pointer)) == CUDA_SUCCESS &&
           address == address_of(pointer);
}

static bool vendor_is_pageable(gpu_driver *gpu, const void *pointer)
{
    unsigned type;
    return gpu->api.pointer_attribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                      address_of(pointer)) == CUDA_ERROR_INVALID_VALUE;
}

/* The pages are the library's own. Its threads go on writing them after a cudaDeviceReset(), which
 * frees whatever the driver allocated. */
static iris_status vendor_allocate_pinned(gpu_driver *gpu, size_t bytes, void **out)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), size = iris_round_up(bytes, page);
    if (!(*out = aligned_alloc(page, size)))
        return iris_fail_no_memory();
    const iris_status status = GPU_CALL(gpu, host_register, *out, size,
                                        CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (status != IRIS_OK)
        free(*out);
    return status;
}

static void vendor_release_pinned(gpu_driver *gpu, void *memory)
{
    GPU_QUIETLY(gpu, host_unregister, memory);
    free(memory);
}

static iris_status vendor_check_image(gpu_driver *gpu, const void *image)
{
    (void)gpu, (void)image;
    return IRIS_OK;
}

static iris_status vendor_copy(gpu_driver *gpu, void *to, const void *from, size_t bytes,
                               CUstream stream)
{
    return GPU_CALL(gpu, memcpy, address_of(to), address_of(from), bytes, stream);
}

/* The driver refuses cleanly what it cannot do. */
static iris_status vendor_check_virtual(gpu_driver *gpu, bool on_host)
{
    (void)gpu, (void)on_host;
    return IRIS_OK;
}

static bool vendor_knows_fabric(gpu_driver *gpu)
{
    (void)gpu;
    return true;
}

static void *vendor_descriptor_argument(gpu_driver *gpu, int *fd)
{
    (void)gpu;
    return (void *)(uintptr_t)*fd;
}

#include "lib/cuda/locate.inl"
#include "lib/gpu/table.inl"
