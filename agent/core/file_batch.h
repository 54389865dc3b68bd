/* Copies between files and memory, in batches. Threads of the batch's own make them, since a disk
 * can take any time. One thread uses a batch at a time. */
#pragma once

#include "agent/core/gpus.h"
#include "lib/progress.h"

typedef struct iris_file_batch iris_file_batch;

typedef struct iris_file_piece {
    char *memory;
    size_t bytes;
    uint64_t offset;
    int fd;
    uint32_t index; /* for errors */
} iris_file_piece;

/* The end of each batch wakes that progress thread. */
iris_status iris_file_batch_create(iris_gpus *gpus, iris_progress *progress, iris_file_batch **out);

/* For the progress thread. It waits for a batch that is running. NULL is accepted. */
void iris_file_batch_destroy(iris_file_batch *batch);

/* Empties the batch. Its pieces will all go one way, and have their memory on that GPU, or with -1
 * on the host. `noun` is what errors call an index. */
void iris_file_batch_begin(iris_file_batch *batch, bool writes, int device, const char *noun);

/* Adds as much of a piece as fits, and returns how many bytes that is. */
size_t iris_file_batch_add(iris_file_batch *batch, iris_file_piece piece);

void iris_file_batch_start(iris_file_batch *batch);

/* IRIS_PENDING while the batch runs, and then its outcome. */
iris_status iris_file_batch_test(const iris_file_batch *batch);
