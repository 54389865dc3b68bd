// Three kernels that are compiled and counted, never run. nvshmem.cu has the same three.
#include <iris/device.h>

extern "C" __global__ void store(iris_device dev, uint64_t *to, uint64_t value, int peer)
{
    iris_store(dev, to + threadIdx.x, value, peer);
}

// NVSHMEM's atomics order nothing, so neither does this one.
extern "C" __global__ void fetch_add(iris_device dev, uint64_t *to, uint64_t *old, uint64_t value,
                                     int peer)
{
    old[threadIdx.x] = iris_atomic_add_explicit(dev, to + threadIdx.x, value, peer, IRIS_RELAXED,
                                                IRIS_SCOPE_SYSTEM);
}

extern "C" __global__ void put_signal(iris_device dev, void *to, const void *from, size_t bytes,
                                      uint64_t *signal, uint64_t value, int peer)
{
    iris_put_signal(dev, to, from, bytes, signal, value, IRIS_SIGNAL_SET, peer, IRIS_BLOCK);
}
