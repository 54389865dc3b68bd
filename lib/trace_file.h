/* A file with one JSON array, to which several processes append under a lock. */
#pragma once

#include "lib/error.h"

#include <stdio.h>

typedef struct iris_trace_file {
    int fd; /* or -1 */
} iris_trace_file;

/* It empties the file, unless another writer has it open or this process had it before. */
iris_status iris_trace_file_open(const char *path, iris_trace_file *out);

/* Each element of `text` has a comma in front. If this fails, the file stays as it was. */
iris_status iris_trace_file_append(const iris_trace_file *file, const char *text, size_t bytes);

void iris_trace_file_close(const iris_trace_file *file);
