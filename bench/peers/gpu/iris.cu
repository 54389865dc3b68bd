// Iris on GPUs: the heap, and transfer agents.
#include <iris/agent.h>
#include <iris/device.h>
#include <iris/iris.h>

#include "one_sided.h"
#include "waiting.h"

#include <cstring>

constexpr const char *NAME = "Iris";

static void require(iris_status status)
{
    if (status != IRIS_OK)
        fail(iris_last_error());
}

struct Device {
    iris_device dev;

    __device__ __forceinline__ void store(uint64_t *to, uint64_t value, int peer) const
    {
        iris_store(dev, to, value, peer);
    }
    // Relaxed, as the other contenders' are.
    __device__ __forceinline__ uint64_t fetch_add(uint64_t *to, uint64_t value, int peer) const
    {
        return iris_atomic_add_explicit(dev, to, value, peer, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    }
    __device__ __forceinline__ void put(char *to, const char *from, size_t bytes, int peer) const
    {
        iris_put(dev, to, from, bytes, peer, IRIS_BLOCK);
    }
    __device__ __forceinline__ void put_signal(char *to, const char *from, size_t bytes,
                                               uint64_t *word, uint64_t value, int peer) const
    {
        iris_put_signal(dev, to, from, bytes, word, value, IRIS_SIGNAL_SET, peer, IRIS_BLOCK);
    }
    __device__ __forceinline__ void signal(uint64_t *word, uint64_t value, int peer) const
    {
        iris_signal(dev, word, value, IRIS_SIGNAL_SET, peer);
    }
    __device__ __forceinline__ bool wait(uint64_t *word, uint64_t value) const
    {
        return iris_wait_until(dev, word, IRIS_CMP_GE, value) == IRIS_OK;
    }
};

static int use_heap(iris_context *ctx, void *)
{
    iris_rank_info info = IRIS_RANK_INFO_INIT;
    require(iris_get_rank_info(ctx, iris_rank(ctx), &info));
    Rank rank(iris_rank(ctx), info.gpu);
    allocate_buffers(rank, [&](size_t bytes) {
        void *block;
        require(iris_alloc(ctx, bytes, &block));
        return block;
    });
    const Device device = {iris_get_device(ctx)};
    if (part == "one-sided") {
        measure_stores(rank, NAME, device);
        measure_fetch_add(rank, NAME, device);
        measure_puts(rank, NAME, device);
        measure_writes(rank, NAME, [&](char *to, const char *from, size_t bytes) {
            require(iris_write(ctx, to, from, bytes, 1, rank.stream));
        });
    } else {
        measure_signal(rank, NAME, device);
        measure_barrier(rank, NAME, [&] { require(iris_stream_barrier(ctx, rank.stream)); });
        measure_all_reduce(rank, NAME, [&](float *to, const float *from, size_t count) {
            require(iris_all_reduce(ctx, to, from, count, IRIS_FLOAT32, IRIS_SUM, rank.stream));
        });
    }
    require(iris_stream_sync(ctx, rank.stream));
    rank.meet();
    return 0;
}

static void publish_metadata(iris_agent *agent)
{
    void *metadata;
    require(iris_agent_get_metadata(agent, nullptr, 0, IRIS_FORMAT_BINARY, &metadata,
                                    &board->note_bytes));
    if (board->note_bytes > sizeof board->note)
        fail("the metadata is too long");
    std::memcpy(board->note, metadata, board->note_bytes);
    iris_release_result(metadata);
}

static iris_list *list_blocks(iris_agent *agent, const char *peer, const char *cache)
{
    const iris_descriptor blocks = {(uintptr_t)cache, KV_BLOCK, nullptr, KV_BLOCKS, KV_BLOCK};
    iris_list *list;
    require(iris_list_prepare(agent, peer, &blocks, 1, &list));
    return list;
}

// The memory is cudaMalloc's, as that of ordinary tensors is.
static void use_agents(int index, int gpu)
{
    Rank rank(index, gpu);
    allocate_buffers(rank, plain_gpu_memory);
    const Shuffle shuffle(rank);
    iris_agent_options options = IRIS_AGENT_OPTIONS_INIT;
    options.backend = "cuda";
    options.gpu = IRIS_GPU(gpu);
    iris_agent *agent;
    require(iris_agent_create(index ? "decode" : "prefill", &options, &agent));
    require(iris_agent_register(agent, index ? rank.target : rank.source, KV_BYTES, nullptr));
    if (index == 1)
        publish_metadata(agent);
    rank.meet();

    iris_list *local = nullptr, *remote = nullptr;
    if (index == 0) {
        require(iris_agent_add_peer(agent, board->note, board->note_bytes, nullptr));
        local = list_blocks(agent, nullptr, rank.source);
        remote = list_blocks(agent, "decode", board->target);
    }
    for (const bool shuffled : {false, true}) {
        iris_transfer *transfer = nullptr;
        if (index == 0)
            require(iris_transfer_select(
                IRIS_WRITE, local, shuffled ? shuffle.from.data() : nullptr, remote,
                shuffled ? shuffle.to.data() : nullptr, KV_BLOCKS, &transfer));
        measure_kv_cache(rank, shuffled ? KV_SHUFFLED : KV_CONTIGUOUS, NAME, SAMPLES,
                         shuffled ? shuffle.origins : nullptr, [&] {
                             require(iris_transfer_post(transfer, nullptr, 0));
                             if (const iris_status status = iris_transfer_wait(transfer, 5))
                                 fail(status == IRIS_PENDING ? "the transfer took over 5 s"
                                                             : iris_last_error());
                         });
        require(iris_transfer_destroy(transfer));
    }
    iris_list_destroy(local);
    iris_list_destroy(remote);
    // The importer lets go of the memory before its owner ends.
    for (int turn = 0; turn < 2; turn++) {
        if (index == turn)
            require(iris_agent_destroy(agent));
        rank.meet();
    }
}

int main(int argc, char **argv)
{
    start(argc, argv);
    if (part == "kv-cache")
        return run_processes(use_agents);
    iris_options options = IRIS_OPTIONS_INIT;
    options.backend = "cuda";
    // Threads, unlike processes, run side by side on one GPU.
    const iris_run_mode mode =
        part == "waiting" && gpus == 1 ? IRIS_RUN_THREADS : IRIS_RUN_PROCESSES;
    if (iris_run(2, mode, &options, use_heap, nullptr) != IRIS_OK && !board->failure)
        fail(iris_last_error());
    return board->failure;
}
