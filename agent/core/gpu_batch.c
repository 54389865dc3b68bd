#include "agent/core/gpu_batch.h"

#include "lib/system.h"

#include <stdlib.h>
#include <string.h>

#define KIBIBYTE ((size_t)1 << 10)
#define MEBIBYTE ((size_t)1 << 20)

#define FIRST_PIECES 16
#define MOST_PIECES ((size_t)1 << 18)
#define MOST_BOUNCE_BYTES (16 * MEBIBYTE)
#define LEAST_PINNED_BYTES (64 * KIBIBYTE)
#define VECTOR_BYTES 16

/* A copy call takes the host microseconds, in which a link moves about a MiB. A few calls are worth
 * that for leaving the GPU's processors free, and many only if each keeps the link busy longer. */
#define FEW_PIECES 8
#define LARGE_AMONG_FEW (256 * KIBIBYTE)
#define LARGE_AMONG_MANY (4 * MEBIBYTE)

/* Long pieces are cut into tiles, which grow when there would be too many. */
#define LEAST_TILE_SHIFT 14
#define MOST_CUTS ((size_t)1 << 16)
/* These keep 1.5 MB in flight, which fills a link, and leave most of the GPU to the program. */
#define MOST_BLOCKS 96
#define PIECES_PER_SLICE ((size_t)1 << 14)

typedef struct piece {
    char *to;
    const char *from;
    size_t bytes;
    enum iris_host_end host_end;
    uint32_t bounce_offset;
} piece;

typedef struct pinned_block {
    char *host, *device;
    size_t size;
    struct pinned_block *outgrown;
} pinned_block;

typedef struct totals {
    size_t count, sliced;
    size_t bounce_bytes;
    bool started;
} totals;

struct iris_gpu_batch {
    iris_driver *driver;
    void *stream;
    piece *pieces;
    size_t room;
    pinned_block *pinned; /* the bounce buffer, and behind it the list of tiles */
    pinned_block *slices;
    totals totals;
    iris_first_error failure;         /* of the batch */
    iris_driver_thread driver_thread; /* a copy call with pageable memory waits for the GPU */
    iris_job job;
};

iris_status iris_gpu_batch_load(iris_driver *driver)
{
    const iris_launch_shape shape = {1, IRIS_GATHER_THREADS,
                                     IRIS_GATHER_MOST_TILES_PER_BLOCK * sizeof(iris_gather_tile)};
    uint32_t filling, resident;
    return driver->backend->occupancy(driver, &iris_gather_kernel, shape, &filling, &resident);
}

iris_status iris_gpu_batch_create(iris_driver *driver, iris_gpu_batch **out)
{
    iris_gpu_batch *batch = malloc(sizeof *batch);
    if (!batch)
        return iris_fail_no_memory();
    *batch = (iris_gpu_batch){.driver = iris_driver_retain(driver),
                              .pieces = malloc(FIRST_PIECES * sizeof(piece)),
                              .room = FIRST_PIECES};
    iris_driver_thread_start(&batch->driver_thread, NULL, NULL);
    iris_status status = batch->pieces ? iris_gpu_batch_load(driver) : iris_fail_no_memory();
    if (status == IRIS_OK)
        status = driver->backend->create_stream(driver, &batch->stream);
    if (status == IRIS_OK)
        *out = batch;
    else
        iris_gpu_batch_destroy(batch);
    return status;
}

static void release_blocks(iris_driver *driver, pinned_block *block)
{
    for (pinned_block *next; block; block = next) {
        next = block->outgrown;
        driver->backend->release_pinned(driver, block->host);
        free(block);
    }
}

void iris_gpu_batch_destroy(iris_gpu_batch *batch)
{
    if (!batch)
        return;
    iris_driver *driver = batch->driver;
    iris_driver_thread_end(&batch->driver_thread);
    const iris_first_error before = iris_error_save();
    if (batch->stream)
        driver->backend->destroy_stream(driver, batch->stream);
    iris_error_restore(&before);
    release_blocks(driver, batch->pinned);
    release_blocks(driver, batch->slices);
    iris_driver_release(driver);
    free(batch->pieces);
    free(batch);
}

static void destroy_aside(void *batch)
{
    iris_gpu_batch_destroy(batch);
}

void iris_gpu_batch_destroy_on(iris_driver_thread *queue, iris_gpu_batch *batch)
{
    batch->job = (iris_job){destroy_aside, batch};
    iris_driver_thread_push(queue, &batch->job);
}

static bool make_room_for_a_piece(iris_gpu_batch *batch)
{
    if (batch->totals.count < batch->room)
        return true;
    piece *wider =
        batch->room < MOST_PIECES ? realloc(batch->pieces, 2 * batch->room * sizeof *wider) : NULL;
    if (!wider)
        return false;
    batch->pieces = wider;
    batch->room *= 2;
    return true;
}

/* The runtime pipelines a large piece with a host end through buffers of its own. */
static bool is_bounced(size_t bytes, enum iris_host_end host_end)
{
    return host_end != IRIS_NO_HOST_END && bytes < LARGE_AMONG_FEW;
}

bool iris_gpu_batch_add(iris_gpu_batch *batch, void *to, const void *from, size_t bytes,
                        enum iris_host_end host_end)
{
    totals *next = &batch->totals;
    if (bytes == 0)
        return true;
    /* Its place in the bounce buffer is aligned as its other end is, so vectors fit both. */
    size_t offset = 0, bounce_bytes = next->bounce_bytes;
    if (is_bounced(bytes, host_end)) {
        const uintptr_t on_gpu = (uintptr_t)(host_end == IRIS_TO_HOST ? from : to);
        offset = bounce_bytes + (on_gpu - bounce_bytes) % VECTOR_BYTES;
        bounce_bytes = offset + bytes;
    }
    if (bounce_bytes > MOST_BOUNCE_BYTES || !make_room_for_a_piece(batch))
        return false;
    batch->pieces[next->count++] = (piece){to, from, bytes, host_end, (uint32_t)offset};
    next->bounce_bytes = bounce_bytes;
    return true;
}

void iris_gpu_batch_clear(iris_gpu_batch *batch)
{
    batch->totals = (totals){0};
    batch->failure.status = IRIS_OK;
}

static bool is_gathered(const totals *whole, const piece *one)
{
    const bool among_many = whole->count > FEW_PIECES && one->host_end == IRIS_NO_HOST_END;
    return whole->count > 1 && one->bytes < (among_many ? LARGE_AMONG_MANY : LARGE_AMONG_FEW);
}

/* Freeing pinned memory waits for the whole device, so what is outgrown stays until the batch is
 * destroyed. Sizes are powers of two, which makes all of that smaller than the block in use. */
static iris_status make_pinned_room(iris_driver *driver, pinned_block **in_use, size_t bytes)
{
    if (*in_use && (*in_use)->size >= bytes)
        return IRIS_OK;
    size_t size = LEAST_PINNED_BYTES;
    while (size < bytes)
        size *= 2;
    pinned_block *block = malloc(sizeof *block);
    if (!block)
        return iris_fail_no_memory();
    void *host, *device;
    const iris_status status = driver->backend->allocate_pinned(driver, size, &host, &device);
    if (status != IRIS_OK) {
        free(block);
        return status;
    }
    *block = (pinned_block){host, device, size, *in_use};
    *in_use = block;
    return IRIS_OK;
}

static size_t list_offset(const totals *whole)
{
    return iris_round_up(whole->bounce_bytes, 256);
}

/* The piece as the GPU copies it. A host source is put into the bounce buffer, which is at
 * `buffer`. */
static piece bounce(const iris_gpu_batch *batch, piece one, char *buffer)
{
    if (!is_bounced(one.bytes, one.host_end))
        return one;
    if (one.host_end == IRIS_TO_HOST) {
        one.to = buffer + one.bounce_offset;
    } else {
        memcpy(batch->pinned->host + one.bounce_offset, one.from, one.bytes);
        one.from = buffer + one.bounce_offset;
    }
    return one;
}

/* Returns the number of tiles. */
static uint32_t write_tiles(iris_gpu_batch *batch, size_t tile_bytes)
{
    const totals whole = batch->totals;
    const pinned_block pinned = *batch->pinned;
    const char *origin = pinned.device + list_offset(&whole);
    iris_gather_tile *tiles = (iris_gather_tile *)(void *)(pinned.host + list_offset(&whole));
    uint32_t count = 0;
    for (const piece *each = batch->pieces; each < batch->pieces + whole.count; each++) {
        if (!is_gathered(&whole, each))
            continue;
        const piece one = bounce(batch, *each, pinned.device);
        for (size_t done = 0; done < each->bytes; done += tile_bytes) {
            const size_t left = each->bytes - done;
            tiles[count++] = iris_gather_tile_of(origin, one.to + done, one.from + done,
                                                 left < tile_bytes ? left : tile_bytes);
        }
    }
    return count;
}

static iris_status launch_tiles(iris_gpu_batch *batch, const char *list, uint32_t count)
{
    const uint32_t even = count / MOST_BLOCKS + 1;
    const uint32_t each =
        even < IRIS_GATHER_MOST_TILES_PER_BLOCK ? even : IRIS_GATHER_MOST_TILES_PER_BLOCK;
    const iris_gather_args args = {(iris_gather_tile *)(void *)list, count, each};
    const iris_launch_shape shape = {(uint32_t)iris_min((count + each - 1) / each, MOST_BLOCKS),
                                     IRIS_GATHER_THREADS,
                                     each * (uint32_t)sizeof(iris_gather_tile)};
    return batch->driver->backend->launch(batch->driver, &iris_gather_kernel, shape, &args,
                                          batch->stream);
}

/* For `pieces` pieces of `bytes` bytes in all. */
static iris_status launch_gather(iris_gpu_batch *batch, size_t pieces, size_t bytes)
{
    unsigned tile_shift = LEAST_TILE_SHIFT;
    while (bytes >> tile_shift > MOST_CUTS)
        tile_shift++;
    const size_t most_tiles = pieces + (bytes >> tile_shift);
    const size_t list = list_offset(&batch->totals);
    IRIS_TRY(make_pinned_room(batch->driver, &batch->pinned,
                              list + most_tiles * sizeof(iris_gather_tile)));
    return launch_tiles(batch, batch->pinned->device + list,
                        write_tiles(batch, (size_t)1 << tile_shift));
}

static iris_status next_slice(iris_gpu_batch *batch, iris_slice *slice, size_t pieces,
                              uint64_t *calls)
{
    const iris_slice full = *slice;
    *slice = (iris_slice){0};
    if (full.next != full.first) {
        batch->totals.started = true;
        batch->totals.sliced += (size_t)(full.next - full.first);
        IRIS_TRY(launch_tiles(batch, full.origin, (uint32_t)(full.next - full.first)));
        ++*calls;
    }
    const size_t used = batch->totals.sliced;
    const size_t coming = pieces < MOST_PIECES - used ? pieces : MOST_PIECES - used;
    if (coming == 0)
        return IRIS_OK;
    IRIS_TRY(make_pinned_room(batch->driver, &batch->slices, (used + coming) * sizeof *full.first));
    iris_gather_tile *first = (iris_gather_tile *)(void *)batch->slices->host + used;
    *slice =
        (iris_slice){first, first, first + (coming < PIECES_PER_SLICE ? coming : PIECES_PER_SLICE),
                     batch->slices->device + used * sizeof *first};
    return IRIS_OK;
}

void iris_gpu_batch_next_slice(iris_gpu_batch *batch, iris_slice *slice, size_t pieces,
                               uint64_t *calls)
{
    iris_error_keep(&batch->failure, next_slice(batch, slice, pieces, calls));
}

static iris_status call_copies(iris_gpu_batch *batch)
{
    iris_driver *driver = batch->driver;
    const totals *whole = &batch->totals;
    for (const piece *each = batch->pieces; each < batch->pieces + whole->count; each++) {
        if (is_gathered(whole, each))
            continue;
        const piece one = batch->pinned ? bounce(batch, *each, batch->pinned->host) : *each;
        IRIS_TRY(driver->backend->copy(driver, one.to, one.from, one.bytes, batch->stream));
    }
    return IRIS_OK;
}

static void call_copies_aside(void *batch)
{
    iris_error_keep(&((iris_gpu_batch *)batch)->failure, call_copies(batch));
}

static iris_status enqueue_batch(iris_gpu_batch *batch, uint64_t *calls)
{
    const totals whole = batch->totals;
    size_t gathered = 0, gathered_bytes = 0;
    bool may_wait = false;
    for (const piece *each = batch->pieces; each < batch->pieces + whole.count; each++) {
        if (is_gathered(&whole, each)) {
            gathered++;
            gathered_bytes += each->bytes;
        } else {
            may_wait |= each->host_end != IRIS_NO_HOST_END && each->bytes >= LARGE_AMONG_FEW;
        }
    }
    if (gathered)
        IRIS_TRY(launch_gather(batch, gathered, gathered_bytes));
    else if (whole.bounce_bytes)
        IRIS_TRY(make_pinned_room(batch->driver, &batch->pinned, whole.bounce_bytes));
    *calls += (gathered != 0) + whole.count - gathered;
    if (!may_wait)
        return gathered < whole.count ? call_copies(batch) : IRIS_OK;
    batch->job = (iris_job){call_copies_aside, batch};
    iris_driver_thread_push(&batch->driver_thread, &batch->job);
    return IRIS_OK;
}

iris_status iris_gpu_batch_start(iris_gpu_batch *batch, uint64_t *calls)
{
    batch->totals.started |= batch->totals.count > 0;
    /* Once the batch is with the driver thread, so is `failure`. */
    const iris_status status = batch->failure.status == IRIS_OK
                                   ? enqueue_batch(batch, calls)
                                   : iris_error_restore(&batch->failure);
    if (status != IRIS_OK)
        iris_error_keep(&batch->failure, status);
    return status;
}

static void empty_bounce_buffer(const iris_gpu_batch *batch)
{
    const totals *whole = &batch->totals;
    for (const piece *each = batch->pieces; each < batch->pieces + whole->count; each++)
        if (each->host_end == IRIS_TO_HOST && is_bounced(each->bytes, each->host_end))
            memcpy(each->to, batch->pinned->host + each->bounce_offset, each->bytes);
}

iris_status iris_gpu_batch_test(iris_gpu_batch *batch)
{
    iris_driver *driver = batch->driver;
    if (!iris_driver_thread_is_idle(&batch->driver_thread))
        return IRIS_PENDING;
    const iris_status progress =
        batch->totals.started ? driver->backend->test_stream(driver, batch->stream) : IRIS_OK;
    if (progress == IRIS_PENDING)
        return progress;
    iris_error_keep(&batch->failure, progress);
    /* A query can fail for reasons that leave the work running. */
    if (progress != IRIS_OK)
        driver->backend->sync_stream(driver, batch->stream);
    const iris_status status = iris_error_restore(&batch->failure);
    if (status == IRIS_OK && batch->totals.bounce_bytes)
        empty_bounce_buffer(batch);
    iris_gpu_batch_clear(batch);
    return status;
}
