/* The symmetric heap, and moving bytes from the host. On a GPU backend the heap is device memory:
 * host code reaches it, its own rank's too, only through these calls. */
#ifndef IRIS_HOST_MEMORY_H
#define IRIS_HOST_MEMORY_H

#include <iris/host/stream.h>

/* Collective. A zeroed block at the same offset in every heap, aligned to 256 bytes, which every
 * peer may write at once. Zero bytes give NULL. If the ranks ask for different sizes, or memory is
 * short, all get an error and the context stays usable. After an iris_free(), it first completes
 * the rank's earlier work. */
IRIS_API iris_status iris_alloc(iris_context *ctx, size_t bytes, void **out);

/* Says that this rank has no more use for a block, in any heap, beyond work already enqueued. It
 * never waits for peers or devices, so any thread may call it at any time. The block is reused once
 * every rank has freed it. NULL is accepted. */
IRIS_API iris_status iris_free(iris_context *ctx, void *block);

/* Copy between `local`, any host or device memory, and the peer's copy of `remote`, an address in
 * this rank's heap. Ranges that overlap are refused, unless they are the same. These calls reach
 * every rank, mapped or not, and a write is complete once it is visible there. */
IRIS_API iris_status iris_write(iris_context *ctx, void *remote, const void *local, size_t bytes,
                                int peer, iris_stream stream);
IRIS_API iris_status iris_read(iris_context *ctx, void *local, const void *remote, size_t bytes,
                               int peer, iris_stream stream);

/* Sets the bytes of the peer's copy of `remote`, with the device's own memset. */
IRIS_API iris_status iris_memset(iris_context *ctx, void *remote, int byte, size_t bytes, int peer,
                                 iris_stream stream);

/* iris_write(), then iris_signal() as in <iris/device.h>. With zero bytes it only signals. */
IRIS_API iris_status iris_write_signal(iris_context *ctx, void *remote, const void *local,
                                       size_t bytes, uint64_t *signal, uint64_t value,
                                       iris_signal_op op, int peer, iris_stream stream);

/* Holds the stream, or the caller, until a signal in this rank's heap meets the condition. If the
 * wait gives up, the stream goes on and the next call fails. */
IRIS_API iris_status iris_wait_signal(iris_context *ctx, const uint64_t *signal, iris_cmp cmp,
                                      uint64_t value, iris_stream stream);

/* As in <iris/device.h>. Integers wrap, so an add also subtracts. Floats have no cas, and, or or
 * xor. */
typedef enum iris_atomic_op {
    IRIS_ATOMIC_LOAD = 0xd00,
    IRIS_ATOMIC_STORE,
    IRIS_ATOMIC_XCHG,
    IRIS_ATOMIC_CAS,
    IRIS_ATOMIC_ADD,
    IRIS_ATOMIC_AND,
    IRIS_ATOMIC_OR,
    IRIS_ATOMIC_XOR,
    IRIS_ATOMIC_MIN,
    IRIS_ATOMIC_MAX
} iris_atomic_op;

/* One atomic on the peer's copy of `remote`, which acquires and releases at system scope, and is
 * complete on return. It reaches every rank, and is atomic against all kernels. The type has 32 or
 * 64 bits, and the next three point to one such element in host memory. A load needs no `value`,
 * and only a cas `expected`. `old` gets what was there before, unless it is NULL or this is a
 * store. */
IRIS_API iris_status iris_host_atomic(iris_context *ctx, iris_atomic_op op, iris_dtype type,
                                      void *remote, const void *value, const void *expected,
                                      void *old, int peer);

/* Fills `bases`, which has room for `count` >= iris_num_ranks() entries, with the address of each
 * rank's heap as this rank sees it. For kernels in other languages: the peer's copy of `ptr` is at
 * ptr - bases[rank] + bases[peer]. The entry of a rank that is not mapped faults. */
IRIS_API iris_status iris_get_heap_bases(const iris_context *ctx, uint64_t *bases, size_t count);

#endif
