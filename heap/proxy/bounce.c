/* How the proxy reaches memory. It has tasks copy between a GPU and pinned buffers. */
#include "heap/proxy/state.h"
#include "lib/sanitizer.h"

#include <iris/device/target.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define POOLS_BYTES (2 * IRIS_BOUNCE_BUFFERS * IRIS_BOUNCE_BYTES)
#define PINNED_BYTES (POOLS_BYTES + IRIS_EAGER_BYTES)

iris_status iris_gpu_flush(iris_proxy *proxy)
{
    iris_driver *driver = proxy->parts.driver;
    if (proxy->must_flush && driver->backend->flush_remote_writes)
        IRIS_TRY(driver->backend->flush_remote_writes(driver));
    proxy->must_flush = false;
    return IRIS_OK;
}

/* Now, so that UCX need not ask the driver about the heap later. */
static iris_status pin_heap(void *argument)
{
    iris_proxy *proxy = argument;
    const iris_heap *heap = proxy->parts.heap;
    iris_ucx_context *context = &proxy->worker.context;
    IRIS_TRY(iris_ucx_pin(context, heap->base - heap->lead, heap->lead + heap->size,
                          proxy->gpu_memory_type, &context->pinned));
    proxy->must_flush = true;
    return iris_gpu_flush(proxy);
}

static void try_gpudirect(iris_proxy *proxy)
{
    iris_driver *driver = proxy->parts.driver;
    const iris_first_error before = iris_error_save();
    proxy->gpu_memory_type =
        strcmp(driver->backend->name, "cuda") == 0 ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_ROCM;
    proxy->ucx_takes_gpu_memory = driver->backend->with_device(driver, pin_heap, proxy) == IRIS_OK;
    proxy->must_flush = false;
    if (!proxy->ucx_takes_gpu_memory && proxy->rank == 0)
        iris_log(proxy->parts.logger, IRIS_LOG_WARN,
                 "data for other hosts is copied through pinned buffers: %s", iris_error_text());
    iris_error_restore(&before);
}

iris_status iris_bounce_prepare(iris_proxy *proxy, const iris_fifo_ *fifo_for_kernels)
{
    iris_driver *driver = proxy->parts.driver;
    void *host, *device;
    if (!proxy->on_gpu)
        return IRIS_OK;
    try_gpudirect(proxy);
    IRIS_TRY(iris_tasks_start(proxy));
    /* All of it now: allocating pinned memory later could wait for a kernel that waits for us. */
    IRIS_TRY(driver->backend->allocate_pinned(driver, PINNED_BYTES, &host, &device));
    proxy->pinned = host;
    proxy->queue_to_pinned = (uintptr_t)device - (uintptr_t)&fifo_for_kernels->tasks;
    proxy->scratch = proxy->pinned + POOLS_BYTES;
    for (size_t i = 0; i < POOLS_BYTES / IRIS_BOUNCE_BYTES; i++)
        iris_buffer_give_back(i % 2 ? &proxy->own_buffers : &proxy->serving_buffers,
                              proxy->pinned + i * IRIS_BOUNCE_BYTES);
    return IRIS_OK;
}

void iris_bounce_release(iris_proxy *proxy)
{
    iris_driver *driver = proxy->parts.driver;
    iris_tasks_end(proxy);
    if (proxy->other_gpu_stream)
        driver->backend->destroy_stream(driver, proxy->other_gpu_stream);
    if (proxy->pinned)
        driver->backend->release_pinned(driver, proxy->pinned);
}

char *iris_bounce_take(iris_bounce_pool *pool)
{
    return pool->count ? pool->spare[--pool->count] : NULL;
}

void iris_buffer_give_back(iris_bounce_pool *pool, void *buffer)
{
    if (!pool)
        free(buffer);
    else if (buffer)
        pool->spare[pool->count++] = buffer;
}

iris_status iris_area_in_heap(const iris_proxy *proxy, uint64_t offset, uint64_t row_bytes,
                              uint64_t rows, uint64_t stride, iris_area *out)
{
    const iris_heap *heap = proxy->parts.heap;
    const uint64_t start = offset + heap->lead, room = heap->lead + heap->size;
    uint64_t extent, bytes;
    /* Every row costs time, so a peer must not be able to name empty ones without end. */
    if (rows == 0 || (rows > 1 && row_bytes == 0) ||
        __builtin_mul_overflow(rows, row_bytes, &bytes) ||
        __builtin_mul_overflow(rows - 1, stride, &extent) ||
        __builtin_add_overflow(extent, row_bytes, &extent) || start > room || extent > room - start)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "the range at heap offset %" PRId64 " is not within the heap of %s",
                         (int64_t)offset, IRIS_SIZE(heap->size));
    *out = (iris_area){heap->base - heap->lead + start,
                       row_bytes,
                       rows,
                       stride,
                       proxy->on_gpu,
                       proxy->on_gpu && !proxy->ucx_takes_gpu_memory};
    return IRIS_OK;
}

iris_status iris_area_anywhere(const iris_proxy *proxy, char *start, size_t bytes, uint32_t kind,
                               iris_area *out)
{
    const iris_heap *heap = proxy->parts.heap;
    const uint64_t offset = (uintptr_t)start - (uintptr_t)heap->base;
    if (offset + heap->lead < heap->lead + heap->size)
        return iris_area_in_heap(proxy, offset, bytes, 1, 0, out);
    /* UCX would call the driver to pin it. */
    const bool on_gpu = kind & (IRIS_WORK_ON_GPU_ | IRIS_WORK_ON_OTHER_GPU_);
    *out = (iris_area){start, bytes, 1, 0, on_gpu, on_gpu, kind & IRIS_WORK_ON_OTHER_GPU_};
    return IRIS_OK;
}

/* Only the driver can do this. */
static iris_status copy_with_other_gpu(iris_proxy *proxy, void *to, const void *from, size_t bytes)
{
    iris_driver *driver = proxy->parts.driver;
    iris_first_error outcome = {0};
    if (!proxy->other_gpu_stream)
        IRIS_TRY(driver->backend->create_stream(driver, &proxy->other_gpu_stream));
    iris_error_keep(&outcome,
                    driver->backend->copy(driver, to, from, bytes, proxy->other_gpu_stream));
    iris_error_keep(&outcome, driver->backend->sync_stream(driver, proxy->other_gpu_stream));
    if (iris_proxy_was_stuck(proxy))
        iris_error_keep(&outcome, iris_fail(IRIS_ERR_TIMEOUT, "the GPU's driver took too long"));
    return iris_error_restore(&outcome);
}

/* With `repeats`, every task copies the same pinned bytes. */
static iris_status add_copies(iris_proxy *proxy, const char *there, const char *pinned,
                              size_t bytes, bool inward, bool repeats)
{
    for (size_t at = 0; at < bytes; at += IRIS_TASK_BYTES_) {
        const iris_task_ task = {
            (int64_t)((uintptr_t)there + at - (uintptr_t)proxy->parts.heap->base),
            proxy->queue_to_pinned + (size_t)(pinned - proxy->pinned) + (repeats ? 0 : at),
            .kind = inward ? IRIS_TASK_COPY_IN_ : IRIS_TASK_COPY_OUT_,
            .bytes = (uint32_t)iris_min(bytes - at, IRIS_TASK_BYTES_)};
        IRIS_TRY(iris_tasks_add(proxy, &task));
    }
    return IRIS_OK;
}

/* For a GPU, `packed` is pinned. */
static iris_status copy_rows(iris_proxy *proxy, const iris_area *area, char *packed, bool inward)
{
    for (size_t row = 0; row < area->rows; row++) {
        char *there = area->start + row * area->stride, *here = packed + row * area->row_bytes;
        if (area->on_other_gpu)
            IRIS_TRY(copy_with_other_gpu(proxy, inward ? there : here, inward ? here : there,
                                         area->row_bytes));
        else if (area->on_gpu)
            IRIS_TRY(add_copies(proxy, there, here, area->row_bytes, inward, false));
        else
            memcpy(inward ? there : here, inward ? here : there, area->row_bytes);
    }
    return area->on_gpu && !area->on_other_gpu ? iris_tasks_run(proxy) : IRIS_OK;
}

static iris_status pack_into(iris_proxy *proxy, const iris_area *area, char *buffer, bool is_pinned)
{
    if (!buffer)
        return iris_fail_no_memory();
    if (is_pinned || !area->on_gpu)
        return copy_rows(proxy, area, buffer, false);
    IRIS_TRY(copy_rows(proxy, area, proxy->scratch, false));
    memcpy(buffer, proxy->scratch, iris_area_bytes(area));
    return IRIS_OK;
}

iris_status iris_area_pack(iris_proxy *proxy, const iris_area *area, iris_bounce_pool *pool,
                           iris_payload *out)
{
    const size_t bytes = iris_area_bytes(area);
    const bool is_bounced = iris_area_needs_bounce(area);
    if (area->rows == 1 &&
        (!area->on_gpu || (bytes >= IRIS_RDMA_FETCH_FROM && !area->is_bounced))) {
        *out = (iris_payload){area->start, bytes, area->on_gpu};
        return IRIS_OK;
    }
    if (bytes > (is_bounced ? IRIS_BOUNCE_BYTES : IRIS_EAGER_BYTES))
        return iris_fail(IRIS_ERR_ARGUMENT, "%s are too many for one message", IRIS_SIZE(bytes));
    char *buffer = is_bounced ? iris_bounce_take(pool) : malloc(bytes + 1);
    const iris_status status = pack_into(proxy, area, buffer, is_bounced);
    if (status == IRIS_OK)
        *out = (iris_payload){buffer, bytes, false, buffer, is_bounced ? pool : NULL};
    else
        iris_buffer_give_back(is_bounced ? pool : NULL, buffer);
    return status;
}

iris_status iris_area_write(iris_proxy *proxy, const iris_area *area, const char *packed)
{
    const size_t bytes = iris_area_bytes(area);
    if (area->on_gpu && bytes <= IRIS_EAGER_BYTES)
        packed = memcpy(proxy->scratch, packed, bytes);
    if (area->on_gpu && (uintptr_t)packed - (uintptr_t)proxy->pinned >= PINNED_BYTES)
        return iris_fail(IRIS_ERR_MISMATCH, "%s are too many for one message", IRIS_SIZE(bytes));
    return copy_rows(proxy, area, (char *)packed, true);
}

iris_status iris_area_fill(iris_proxy *proxy, const iris_area *area, int byte)
{
    if (!area->on_gpu) {
        memset(area->start, byte, area->row_bytes);
        return IRIS_OK;
    }
    memset(proxy->scratch, byte, IRIS_TASK_BYTES_);
    IRIS_TRY(add_copies(proxy, area->start, proxy->scratch, area->row_bytes, true, true));
    return iris_tasks_run(proxy);
}

iris_status iris_word_signal(iris_proxy *proxy, uint64_t *word, uint64_t value, int op)
{
    if (proxy->on_gpu)
        return iris_task_on_word(proxy, op == IRIS_SIGNAL_ADD ? IRIS_TASK_ADD_ : IRIS_TASK_SET_,
                                 word, sizeof *word, value, &(uint64_t){0});
    iris_race_release(word);
    if (op == IRIS_SIGNAL_ADD)
        __atomic_fetch_add(word, value, __ATOMIC_RELEASE);
    else
        __atomic_store_n(word, value, __ATOMIC_RELEASE);
    return IRIS_OK;
}
