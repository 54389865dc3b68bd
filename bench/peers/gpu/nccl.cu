// NCCL, on two GPUs. It has no signal and no barrier: the smallest message and sum stand for them.
#include <nccl.h>

#include "waiting.h"

constexpr const char *NAME = "NCCL";

static void require(ncclResult_t result, const char *call)
{
    if (result != ncclSuccess)
        fail(std::string(call) + ": " + ncclGetErrorString(result));
}
#define NCCL(call) require(call, #call)

// Rank 0 sends a word, and rank 1 sends it back into the next one.
static void measure_messages(const Rank &rank, ncclComm_t comm)
{
    const uint64_t value = 0x1234567;
    uint64_t *const word = rank.words + SIGNAL;
    if (rank.index == 0)
        CUDA(cudaMemcpyAsync(word, &value, sizeof value, cudaMemcpyHostToDevice, rank.stream));
    const double time = microseconds_each(rank, CALLS, [&] {
        if (rank.index == 0)
            NCCL(ncclSend(word, 1, ncclUint64, 1, comm, rank.stream));
        NCCL(ncclRecv(word + 1, 1, ncclUint64, 1 - rank.index, comm, rank.stream));
        if (rank.index == 1)
            NCCL(ncclSend(word + 1, 1, ncclUint64, 0, comm, rank.stream));
    });
    require_word(rank, SIGNAL_ONE_WAY, SIGNAL + 1, value);
    report(rank, SIGNAL_ONE_WAY, NAME, time / 2, "us");
}

static void rank_main(int index, int gpu)
{
    Rank rank(index, gpu);
    ncclUniqueId *const id = (ncclUniqueId *)board->note;
    if (index == 0)
        NCCL(ncclGetUniqueId(id));
    rank.meet();
    ncclComm_t comm;
    NCCL(ncclCommInitRank(&comm, 2, *id, index));
    // Registered memory from its own allocator is what NCCL moves without staging.
    allocate_buffers(rank, [&](size_t bytes) {
        void *memory, *handle;
        NCCL(ncclMemAlloc(&memory, bytes));
        NCCL(ncclCommRegister(comm, memory, bytes, &handle));
        return memory;
    });
    const auto sum = [&](float *to, const float *from, size_t count) {
        NCCL(ncclAllReduce(from, to, count, ncclFloat, ncclSum, comm, rank.stream));
    };
    float *const zero = (float *)(rank.words + COUNTER);
    measure_messages(rank, comm);
    measure_barrier(rank, NAME, [&] { sum(zero, zero, 1); });
    measure_all_reduce(rank, NAME, sum);
    begin_shutdown(rank);
    NCCL(ncclCommDestroy(comm));
}

int main(int argc, char **argv)
{
    start(argc, argv);
    return run_processes(rank_main);
}
