// What the device does with no library: plain accesses and its own copies, within one process.
#include "one_sided.h"

#include <thread>

constexpr const char *BARE = "bare CUDA", *ONE_COPY = "cudaMemcpyAsync";

struct Device {
    ptrdiff_t to_far_words; // from this rank's

    __device__ __forceinline__ void store(uint64_t *to, uint64_t value, int) const
    {
        *to = value;
    }
    __device__ __forceinline__ uint64_t fetch_add(uint64_t *to, uint64_t value, int) const
    {
        return atomicAdd_system((unsigned long long *)to + to_far_words, (unsigned long long)value);
    }
};

static void copy(const Rank &rank, char *to, const char *from, size_t bytes)
{
    CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, rank.stream));
}

static void measure_kv_copies(const Rank &rank)
{
    const Shuffle shuffle(rank);
    for (const char *work : {KV_CONTIGUOUS, KV_SHUFFLED})
        measure_kv_cache(rank, work, "one contiguous copy", SAMPLES, nullptr,
                         [&] { copy(rank, rank.target, rank.source, KV_BYTES); });

    std::vector<void *> targets, sources;
    for (size_t i = 0; i < KV_BLOCKS; i++) {
        targets.push_back(rank.target + shuffle.to[i] * KV_BLOCK);
        sources.push_back(rank.source + shuffle.from[i] * KV_BLOCK);
    }
    measure_kv_cache(rank, KV_SHUFFLED, "one copy call a block", 1, shuffle.origins, [&] {
        for (size_t i = 0; i < KV_BLOCKS; i++)
            copy(rank, (char *)targets[i], (char *)sources[i], KV_BLOCK);
    });
#if CUDART_VERSION >= 13000
    const std::vector<size_t> sizes(KV_BLOCKS, KV_BLOCK);
    cudaMemcpyAttributes attributes = {};
    attributes.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    size_t first = 0;
    measure_kv_cache(rank, KV_SHUFFLED, "cudaMemcpyBatchAsync", 1, shuffle.origins, [&] {
        CUDA(cudaMemcpyBatchAsync(targets.data(), sources.data(), sizes.data(), KV_BLOCKS,
                                  &attributes, &first, 1, rank.stream));
    });
#endif
}

static void rank_main(int index, int gpu)
{
    static uint64_t *far_words;
    Rank rank(index, gpu);
    if (gpus == 2)
        CUDA(cudaDeviceEnablePeerAccess(1 - gpu, 0));
    allocate_buffers(rank, plain_gpu_memory);
    if (index == 1)
        far_words = rank.words;
    rank.meet();
    rank.target = board->target;
    if (part == "kv-cache") {
        measure_kv_copies(rank);
        return;
    }
    const auto write = [&](char *to, const char *from, size_t bytes) {
        copy(rank, to, from, bytes);
    };
    const Device device = {far_words - rank.words};
    measure_stores(rank, BARE, device);
    measure_fetch_add(rank, BARE, device);
    measure_write(rank, LARGE_PUTS, ONE_COPY, LARGE, write);
    measure_writes(rank, ONE_COPY, write);
}

int main(int argc, char **argv)
{
    start(argc, argv);
    std::thread other(rank_main, 1, 1 % gpus);
    rank_main(0, 0);
    other.join();
}
