#include "marker_kernel.h"

#include <iris/kernel.h>

IRIS_KERNEL(iris_marker_kernel, iris_marker_args, args)
{
    const uint64_t now = iris_trace_begin(args->dev);
    const int begins = args->kind == IRIS_MARKER_BEGIN;
    if (args->kind == IRIS_MARKER_SAMPLE)
        args->dev.trace_->sample = now;
    else
        iris_trace_record_(&args->dev, begins ? now : 0, begins ? 0 : now, args->track, args->name);
}
