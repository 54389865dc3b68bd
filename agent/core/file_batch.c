#include "agent/core/file_batch.h"

#include "lib/system.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

/* Cancelling and deregistering wait for one batch, and the disk rests between two. */
#define BATCH_BYTES ((size_t)64 << 20)
#define BATCH_PIECES 16384

/* A disk needs several requests at once. A further thread is worth waking for this much work. */
#define LANES 4
#define LANE_BYTES ((size_t)2 << 20)
#define LANE_PIECES 128

#define STAGE_BYTES ((size_t)4 << 20)
#define STAGE_ALIGNMENT 4096 /* for O_DIRECT */

/* GPU memory passes through two of these: the GPU copies one while the disk has the other. */
typedef struct stage {
    char *room;
    iris_gpu_batch *copies[IRIS_MAX_DEVICES];
    size_t first, end; /* of the pieces */
} stage;

/* A thread, and its share of the pieces. */
typedef struct lane {
    iris_file_batch *batch;
    iris_driver_thread thread;
    iris_job job;
    size_t first, end;
    iris_first_error failure;
} lane;

struct iris_file_batch {
    iris_gpus *gpus;
    bool writes;
    int device;
    const char *noun;
    lane lanes[LANES];
    size_t lane_count;
    stage stages[2];
    size_t count, bytes;
    iris_file_piece pieces[BATCH_PIECES];
};

static iris_status fail_piece(const iris_file_batch *batch, const iris_file_piece *piece,
                              uint64_t offset, int code)
{
    if (code)
        iris_error_set_errno(code, batch->writes ? "writing the file" : "reading the file");
    else
        iris_error_set("the file ends before byte %" PRIu64, offset);
    if (code == EINVAL)
        iris_error_append("; with O_DIRECT, addresses, offsets and sizes must be aligned");
    iris_error_prefix("%s %u: ", batch->noun, piece->index);
    return code ? IRIS_ERR_SYSTEM : IRIS_ERR_NOT_FOUND;
}

/* The calls for one buffer cost less. */
static ssize_t call_system(bool writes, int fd, const struct iovec *vectors, int count,
                           off_t offset)
{
    if (count > 1)
        return (writes ? pwritev : preadv)(fd, vectors, count, offset);
    return writes ? pwrite(fd, vectors->iov_base, vectors->iov_len, offset)
                  : pread(fd, vectors->iov_base, vectors->iov_len, offset);
}

/* Pieces that follow each other in one file, with their memory in `vectors`. */
static iris_status move_run(const iris_file_batch *batch, const iris_file_piece *piece,
                            struct iovec *vectors, int count)
{
    for (uint64_t offset = piece->offset; count;) {
        const ssize_t moved = call_system(batch->writes, piece->fd, vectors, count, (off_t)offset);
        if (moved < 0 && errno == EINTR)
            continue;
        if (moved <= 0)
            return fail_piece(batch, piece, offset, moved ? errno : batch->writes ? ENOSPC : 0);
        offset += (uint64_t)moved;
        size_t left = (size_t)moved;
        for (; count && left >= vectors->iov_len; count--, piece++)
            left -= vectors++->iov_len;
        if (count)
            *vectors = (struct iovec){(char *)vectors->iov_base + left, vectors->iov_len - left};
    }
    return IRIS_OK;
}

static bool follows(const iris_file_piece *piece)
{
    return piece->fd == piece[-1].fd && piece->offset == piece[-1].offset + piece[-1].bytes;
}

/* Unless `staged` is NULL, it has the pieces' bytes, one after another. */
static iris_status move_pieces(const iris_file_batch *batch, size_t first, size_t end, char *staged)
{
    struct iovec vectors[IOV_MAX];
    for (int count; first < end; first += (size_t)count) {
        const iris_file_piece *run = &batch->pieces[first];
        count = 0;
        do {
            vectors[count] = (struct iovec){staged ? staged : run[count].memory, run[count].bytes};
            staged = staged ? staged + run[count].bytes : NULL;
        } while (first + (size_t)++count < end && count < IOV_MAX && follows(&run[count]));
        IRIS_TRY(move_run(batch, run, vectors, count));
    }
    return IRIS_OK;
}

static iris_status prepare_stage(const iris_file_batch *batch, stage *self)
{
    iris_driver *driver;
    if (!self->room && !(self->room = aligned_alloc(STAGE_ALIGNMENT, STAGE_BYTES)))
        return iris_fail_no_memory();
    if (self->copies[batch->device])
        return IRIS_OK;
    IRIS_TRY(iris_gpus_open(batch->gpus, batch->device, &driver));
    return iris_gpu_batch_create(driver, &self->copies[batch->device]);
}

/* Gives the stage the pieces from `first` on that fit, and lists their copies. */
static void plan_stage(const iris_file_batch *batch, stage *self, size_t first)
{
    iris_gpu_batch *copies = self->copies[batch->device];
    char *at = self->room;
    for (self->first = self->end = first; self->end < batch->count; self->end++) {
        const iris_file_piece *piece = &batch->pieces[self->end];
        if (piece->bytes > STAGE_BYTES - (size_t)(at - self->room) ||
            !(batch->writes
                  ? iris_gpu_batch_add(copies, at, piece->memory, piece->bytes, IRIS_TO_HOST)
                  : iris_gpu_batch_add(copies, piece->memory, at, piece->bytes, IRIS_FROM_HOST)))
            break;
        at += piece->bytes;
    }
}

/* As with any copy that a GPU has been given, the transfer stays pending until this ends. */
static iris_status await_copies(iris_gpu_batch *copies)
{
    iris_status status;
    for (iris_wait wait = {.wait_policy.crowded = true};
         (status = iris_gpu_batch_test(copies)) == IRIS_PENDING;)
        iris_wait_more(&wait);
    return status;
}

/* While the GPU copies one stage, the file has the other: the one before for a write, and the one
 * after for a read. */
static iris_status move_through_stages(iris_file_batch *batch)
{
    stage *ahead = &batch->stages[0], *behind = &batch->stages[1];
    IRIS_TRY(prepare_stage(batch, ahead));
    IRIS_TRY(prepare_stage(batch, behind));
    iris_first_error outcome = {0};
    behind->first = behind->end = 0;
    do {
        plan_stage(batch, ahead, behind->end);
        const stage *on_gpu = batch->writes ? ahead : behind,
                    *in_file = batch->writes ? behind : ahead;
        iris_gpu_batch *copies = on_gpu->first < on_gpu->end ? on_gpu->copies[batch->device] : NULL;
        if (copies)
            iris_gpu_batch_start(copies, &(uint64_t){0});
        iris_error_keep(&outcome, move_pieces(batch, in_file->first, in_file->end, in_file->room));
        if (copies)
            iris_error_keep(&outcome, await_copies(copies));
        stage *vacant = behind;
        behind = ahead;
        ahead = vacant;
    } while (outcome.status == IRIS_OK && behind->first < behind->end);
    iris_gpu_batch_clear(behind->copies[batch->device]);
    return iris_error_restore(&outcome);
}

static void run(void *argument)
{
    lane *self = argument;
    iris_file_batch *batch = self->batch;
    iris_error_keep(&self->failure, batch->device < 0
                                        ? move_pieces(batch, self->first, self->end, NULL)
                                        : move_through_stages(batch));
}

static void wake(void *progress)
{
    iris_progress_wake(progress, 0);
}

iris_status iris_file_batch_create(iris_gpus *gpus, iris_progress *progress, iris_file_batch **out)
{
    iris_file_batch *batch = calloc(1, sizeof *batch);
    if (!batch)
        return iris_fail_no_memory();
    batch->gpus = gpus;
    for (lane *each = batch->lanes; each < batch->lanes + LANES; each++) {
        each->batch = batch;
        iris_driver_thread_start(&each->thread, wake, progress);
    }
    *out = batch;
    return IRIS_OK;
}

void iris_file_batch_destroy(iris_file_batch *batch)
{
    if (!batch)
        return;
    for (lane *each = batch->lanes; each < batch->lanes + LANES; each++)
        iris_driver_thread_end(&each->thread);
    for (stage *each = batch->stages; each < batch->stages + 2; each++) {
        for (int device = 0; device < IRIS_MAX_DEVICES; device++)
            if (each->copies[device])
                iris_gpu_batch_destroy_on(&batch->gpus->cleaner, each->copies[device]);
        free(each->room);
    }
    free(batch);
}

void iris_file_batch_begin(iris_file_batch *batch, bool writes, int device, const char *noun)
{
    batch->writes = writes;
    batch->device = device;
    batch->noun = noun;
    batch->count = batch->bytes = 0;
}

/* A piece is cut only at multiples of a stage, which keeps it aligned for O_DIRECT. */
size_t iris_file_batch_add(iris_file_batch *batch, iris_file_piece piece)
{
    if (batch->count == BATCH_PIECES || batch->bytes >= BATCH_BYTES)
        return 0;
    piece.bytes = iris_min(piece.bytes, STAGE_BYTES);
    batch->pieces[batch->count++] = piece;
    batch->bytes += piece.bytes;
    return piece.bytes;
}

/* Linux lets only one write at a time into a file's cache. */
static bool writes_one_cached_file(const iris_file_batch *batch)
{
    const int fd = batch->pieces[0].fd;
    return batch->writes && fd == batch->pieces[batch->count - 1].fd &&
           !(fcntl(fd, F_GETFL) & O_DIRECT);
}

static size_t count_lanes(const iris_file_batch *batch)
{
    const size_t worthwhile = 1 + batch->bytes / LANE_BYTES + batch->count / LANE_PIECES;
    const size_t lanes = iris_min(iris_min(worthwhile, batch->count), LANES);
    return lanes > 1 && (batch->device >= 0 || writes_one_cached_file(batch)) ? 1 : lanes;
}

void iris_file_batch_start(iris_file_batch *batch)
{
    batch->lane_count = count_lanes(batch);
    for (size_t i = 0; i < batch->lane_count; i++) {
        lane *each = &batch->lanes[i];
        each->first = batch->count * i / batch->lane_count;
        each->end = batch->count * (i + 1) / batch->lane_count;
        each->failure.status = IRIS_OK;
        each->job = (iris_job){run, each};
        iris_driver_thread_push(&each->thread, &each->job);
    }
}

iris_status iris_file_batch_test(const iris_file_batch *batch)
{
    for (size_t i = 0; i < batch->lane_count; i++)
        if (!iris_driver_thread_is_idle(&batch->lanes[i].thread))
            return IRIS_PENDING;
    for (size_t i = 0; i < batch->lane_count; i++)
        IRIS_TRY(iris_error_restore(&batch->lanes[i].failure));
    return IRIS_OK;
}
