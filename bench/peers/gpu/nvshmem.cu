// NVSHMEM, started from a unique id. Processes that share a GPU may only do the one-sided part.
#include <nvshmem.h>
#include <nvshmemx.h>

#include "one_sided.h"
#include "waiting.h"

constexpr const char *NAME = "NVSHMEM";

static void require(int status, const char *call)
{
    if (status != 0)
        fail(std::string(call) + " returned " + std::to_string(status));
}

struct Device {
    __device__ __forceinline__ void store(uint64_t *to, uint64_t value, int peer) const
    {
        nvshmem_uint64_p(to, value, peer);
    }
    __device__ __forceinline__ uint64_t fetch_add(uint64_t *to, uint64_t value, int peer) const
    {
        return nvshmem_uint64_atomic_fetch_add(to, value, peer);
    }
    __device__ __forceinline__ void put(char *to, const char *from, size_t bytes, int peer) const
    {
        nvshmemx_putmem_block(to, from, bytes, peer);
    }
    __device__ __forceinline__ void put_signal(char *to, const char *from, size_t bytes,
                                               uint64_t *word, uint64_t value, int peer) const
    {
        nvshmemx_putmem_signal_block(to, from, bytes, word, value, NVSHMEM_SIGNAL_SET, peer);
    }
    // With the fence, it follows earlier writes as Iris's signal does.
    __device__ __forceinline__ void signal(uint64_t *word, uint64_t value, int peer) const
    {
        nvshmem_fence();
        nvshmemx_signal_op(word, value, NVSHMEM_SIGNAL_SET, peer);
    }
    __device__ __forceinline__ bool wait(uint64_t *word, uint64_t value) const
    {
        return nvshmem_signal_wait_until(word, NVSHMEM_CMP_GE, value) >= value;
    }
};

static void join(const Rank &rank)
{
    nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
    nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
    if (rank.index == 0) {
        require(nvshmemx_get_uniqueid(&id), "nvshmemx_get_uniqueid");
        *(nvshmemx_uniqueid_t *)board->note = id;
    }
    rank.meet();
    id = *(nvshmemx_uniqueid_t *)board->note;
    require(nvshmemx_set_attr_uniqueid_args(rank.index, 2, &id, &attributes),
            "nvshmemx_set_attr_uniqueid_args");
    require(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes), "nvshmemx_init_attr");
}

static void rank_main(int index, int gpu)
{
    Rank rank(index, gpu);
    join(rank);
    allocate_buffers(rank, [](size_t bytes) { return nvshmem_malloc(bytes); });
    const Device device = {};
    if (part == "one-sided") {
        measure_stores(rank, NAME, device);
        measure_fetch_add(rank, NAME, device);
        measure_puts(rank, NAME, device);
        measure_writes(rank, NAME, [&](char *to, const char *from, size_t bytes) {
            nvshmemx_putmem_on_stream(to, from, bytes, 1, rank.stream);
        });
    } else {
        measure_signal(rank, NAME, device);
        measure_barrier(rank, NAME, [&] { nvshmemx_barrier_all_on_stream(rank.stream); });
        measure_all_reduce(rank, NAME, [&](float *to, const float *from, size_t count) {
            require(nvshmemx_float_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, to, from, count,
                                                        rank.stream),
                    "nvshmemx_float_sum_reduce_on_stream");
        });
    }
    begin_shutdown(rank);
    nvshmem_finalize();
}

int main(int argc, char **argv)
{
    start(argc, argv);
    return run_processes(rank_main);
}
