// The kernels of iris.cu, with NVSHMEM's calls.
#include <nvshmem.h>
#include <nvshmemx.h>

extern "C" __global__ void store(uint64_t *to, uint64_t value, int peer)
{
    nvshmem_uint64_p(to + threadIdx.x, value, peer);
}

extern "C" __global__ void fetch_add(uint64_t *to, uint64_t *old, uint64_t value, int peer)
{
    old[threadIdx.x] = nvshmem_uint64_atomic_fetch_add(to + threadIdx.x, value, peer);
}

extern "C" __global__ void put_signal(void *to, const void *from, size_t bytes, uint64_t *signal,
                                      uint64_t value, int peer)
{
    nvshmemx_putmem_signal_block(to, from, bytes, signal, value, NVSHMEM_SIGNAL_SET, peer);
}
