/* A GPU driver's life, and the backend's table. */
#pragma once

#include "lib/gpu/graph.inl"
#include "lib/gpu/launch.inl"
#include "lib/gpu/memory.inl"
#include "lib/gpu/sharing.inl"

static iris_status describe(gpu_driver *gpu, int device)
{
    iris_device_facts *facts = &gpu->base.devices[device];
    int cache_size = 0;
    IRIS_TRY(GPU_CALL(gpu, device_get, &gpu->handles[device], device));
    const int handle = gpu->handles[device];
    IRIS_TRY(GPU_CALL(gpu, device_name, facts->name, (int)sizeof facts->name - 1, handle));
    IRIS_TRY(GPU_CALL(gpu, device_pci, facts->pci, (int)sizeof facts->pci - 1, handle));
    IRIS_TRY(GPU_CALL(gpu, device_attribute, &facts->processors, GPU_ATTRIBUTE_PROCESSORS, handle));
    IRIS_TRY(GPU_CALL(gpu, device_attribute, &cache_size, GPU_ATTRIBUTE_L2_SIZE, handle));
    facts->cache_size = (uint64_t)cache_size;
    return vendor_identify(gpu, device, facts);
}

static iris_status load(iris_driver **out)
{
    gpu_driver *gpu = calloc(1, sizeof *gpu);
    if (!gpu)
        return iris_fail_no_memory();
    iris_status status = vendor_load(gpu);
    if (gpu->base.device_count > IRIS_MAX_DEVICES)
        gpu->base.device_count = IRIS_MAX_DEVICES;
    for (int device = 0; status == IRIS_OK && device < gpu->base.device_count; device++)
        status = describe(gpu, device);
    if (status != IRIS_OK) {
        free(gpu);
        return status;
    }
    pthread_mutex_init(&gpu->streams_lock, NULL);
    pthread_mutex_init(&gpu->kernels_lock, NULL);
    pthread_mutex_init(&gpu->bounce_lock, NULL);
    *out = &gpu->base;
    return IRIS_OK;
}

static iris_status link_devices(iris_driver *driver, int from, const char *to_id, iris_link *out)
{
    gpu_driver *gpu = gpu_of(driver);
    int to = 0, access = 0, atomics = 0;
    while (to < driver->device_count && strcmp(driver->devices[to].id, to_id) != 0)
        to++;
    /* The vendors' queries fail for a device and itself. */
    if (to == from) {
        *out = (iris_link){IRIS_LINK_YES, IRIS_LINK_YES, NULL};
        return IRIS_OK;
    }
    const char *obstacle = vendor_sharing_obstacle(gpu, from);
    if (obstacle) {
        *out = (iris_link){IRIS_LINK_NO, IRIS_LINK_NO, obstacle};
        return IRIS_OK;
    }
    if (to == driver->device_count) {
        *out = (iris_link){IRIS_LINK_UNKNOWN, IRIS_LINK_UNKNOWN, NULL};
        return IRIS_OK;
    }
    IRIS_TRY(GPU_CALL(gpu, can_access_peer, &access, gpu->handles[from], gpu->handles[to]));
    if (access)
        IRIS_TRY(GPU_CALL(gpu, peer_attribute, &atomics, GPU_PEER_ATOMICS, gpu->handles[from],
                          gpu->handles[to]));
    *out =
        (iris_link){access ? IRIS_LINK_YES : IRIS_LINK_NO, atomics ? IRIS_LINK_YES : IRIS_LINK_NO,
                    access ? NULL
                           : "choose GPUs with peer access (iris_info lists the pairs), and check "
                             "the IOMMU and ACS settings"};
    return IRIS_OK;
}

static iris_status open_device(iris_driver *driver, const iris_placement *placement)
{
    IRIS_TRY(vendor_open(gpu_of(driver), placement->device));
    driver->device = placement->device;
    gpu_of(driver)->device_sharers = placement->device_sharers;
    return IRIS_OK;
}

static void unload(iris_driver *driver)
{
    gpu_driver *gpu = gpu_of(driver);
    gpu_visit visit;
    const bool entered = driver->device >= 0 && gpu_enter_quietly(gpu, &visit);
    for (private_stream *own = gpu->idle_streams, *next; own; own = next) {
        next = own->next;
        destroy_private_stream(gpu, own);
    }
    for (loaded_kernel *entry = atomic_load(&gpu->kernels), *next; entry; entry = next) {
        next = entry->next;
        if (entry->owns_module)
            GPU_QUIETLY(gpu, module_unload, entry->module);
        free(entry);
    }
    if (gpu->bounce[0].bytes)
        vendor_release_pinned(gpu, gpu->bounce[0].bytes);
    if (entered)
        gpu_leave(gpu, visit);
    if (driver->device >= 0)
        vendor_close(gpu);
    pthread_mutex_destroy(&gpu->bounce_lock);
    pthread_mutex_destroy(&gpu->kernels_lock);
    pthread_mutex_destroy(&gpu->streams_lock);
    free(gpu);
}

static iris_status with_device(iris_driver *driver, iris_status (*work)(void *), void *argument)
{
    GPU_RETURN_ON_DEVICE(gpu_of(driver), work(argument));
}

const iris_backend GPU_TABLE = {
    .name = GPU_BACKEND,
    .default_threads = 256,
    .starts_on_device_0 = GPU_STARTS_ON_DEVICE_0,
    .default_queues = GPU_DEFAULT_QUEUES,
    .queues_overlap_work = GPU_QUEUES_OVERLAP_WORK,
    .queues_variable = GPU_QUEUES_VARIABLE,
    .load = load,
    .link = link_devices,
    .open = open_device,
    .unload = unload,
    .with_device = with_device,
    .flush_remote_writes = GPU_FLUSH_REMOTE_WRITES,
    .free_memory = free_memory,
    .allocate = allocate,
    .release = release,
    .prepare = prepare,
    .export_segment = export_segment,
    .import_segment = import_segment,
    .close_import = close_import,
    .reach = reach,
    .allocate_pinned = allocate_pinned,
    .release_pinned = release_pinned,
    .locate = locate,
    .export_allocation = export_allocation,
    .reserve_range = reserve_range,
    .release_range = release_range,
    .map_chunk = map_chunk,
    .unmap_chunk = unmap_chunk,
    .allocate_virtual = allocate_virtual,
    .release_virtual = release_virtual,
    .check_reachable = check_reachable,
    .prepare_copies = prepare_copies,
    .copy = copy,
    .fill = fill,
    .occupancy = occupancy,
    .launch = launch,
    .create_stream = create_stream,
    .create_program_stream = create_program_stream,
    .create_waiting_stream = create_waiting_stream,
    .destroy_stream = destroy_stream,
    .sync_stream = sync_stream,
    .sync_device = sync_device,
    .is_capturing = is_capturing,
    .begin_capture = begin_capture,
    .end_capture = end_capture,
    .launch_graph = launch_graph,
    .destroy_graph = destroy_graph,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record_event = record_event,
    .mark_stream = mark_stream,
    .await_event = follow_event,
    .test_event = test_event,
    .test_stream = test_stream,
    .elapsed = elapsed,
};
