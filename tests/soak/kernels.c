/* Each runs as one block. */
#include "job.h"

#include <iris/kernel.h>

IRIS_KERNEL(put_kernel, move_args, args)
{
    const shape *s = &args->shape;
    unsigned char *to = args->to + s->to;
    const unsigned char *from = args->from + s->from;
    if (args->way == BY_ELEMENT) {
        for (size_t row = 0; row < s->rows; row++)
            for (size_t i = iris_global_index(); i < s->row_bytes; i += iris_global_size())
                iris_store(args->dev, &to[row * s->to_stride + i], from[row * s->from_stride + i],
                           args->peer);
        iris_sync(IRIS_BLOCK);
    } else if (s->rows > 1) {
        iris_put_2d(args->dev, to, s->to_stride, from, s->from_stride, s->row_bytes, s->rows,
                    args->peer, IRIS_BLOCK);
    } else if (args->signal) {
        iris_put_signal(args->dev, to, from, s->row_bytes, args->signal, 1, IRIS_SIGNAL_ADD,
                        args->peer, IRIS_BLOCK);
        return;
    } else {
        iris_put(args->dev, to, from, s->row_bytes, args->peer, IRIS_BLOCK);
    }
    if (args->signal && iris_thread_index() == 0)
        iris_signal(args->dev, args->signal, 1, IRIS_SIGNAL_ADD, args->peer);
}

IRIS_KERNEL(get_kernel, move_args, args)
{
    const shape *s = &args->shape;
    unsigned char *to = args->to + s->to;
    const unsigned char *from = args->from + s->from;
    if (args->way == BY_ELEMENT)
        for (size_t row = 0; row < s->rows; row++)
            for (size_t i = iris_global_index(); i < s->row_bytes; i += iris_global_size())
                to[row * s->to_stride + i] =
                    iris_load(args->dev, &from[row * s->from_stride + i], args->peer);
    else if (s->rows > 1)
        iris_get_2d(args->dev, to, s->to_stride, from, s->from_stride, s->row_bytes, s->rows,
                    args->peer, IRIS_BLOCK);
    else if (args->way == BY_HEAP_COPY)
        iris_copy(args->dev, to, args->dev.rank, from, args->peer, s->row_bytes, IRIS_BLOCK);
    else
        iris_get(args->dev, to, from, s->row_bytes, args->peer, IRIS_BLOCK);
}

/* The sum grows by the value in all, however many threads there are. */
IRIS_KERNEL(atomics_kernel, atomics_args, args)
{
    words *w = args->words;
    iris_atomic_add(args->dev, &w->sum, args->value, args->peer);
    iris_atomic_max(args->dev, &w->largest, args->value, args->peer);
    if (iris_thread_index() != 0) {
        iris_atomic_sub(args->dev, &w->sum, args->value, args->peer);
        return;
    }
    iris_atomic_xor(args->dev, &w->mixture, args->value, args->peer);
    uint64_t *own = &w->swapped[args->dev.rank];
    iris_atomic_xchg(args->dev, own, ~args->value, args->peer);
    iris_atomic_cas(args->dev, own, ~args->value, args->value, args->peer);
}

IRIS_KERNEL(wait_kernel, wait_args, args)
{
    if (args->signal)
        iris_wait_until(args->dev, args->signal, IRIS_CMP_GE, args->value);
    else
        iris_sync_ranks(args->dev, IRIS_BLOCK);
}
