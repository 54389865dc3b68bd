"""What only a GPU shows: streams, graphs, and tensors from each of PyTorch's allocators."""

import os

import pytest
from ranks import gpu_only, on_ranks

torch = pytest.importorskip("torch")

pytestmark = gpu_only

SLOW_CYCLES = 100_000_000


@on_ranks()
def test_tensors_of_pytorchs_allocator_are_operands(shmem):
    """scripts/gpu-check runs this with expandable segments too, which come in 20 MiB chunks."""
    rank, count = shmem.cur_rank, 12 << 20
    positions = torch.arange(count, dtype=torch.int32, device="cuda")
    mine = positions + rank
    expandable = "expandable_segments:True" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    if shmem.backend == "cuda":
        assert any(part["is_expandable"] for part in torch.cuda.memory_snapshot()) == expandable
    assert torch.equal(shmem.all_reduce(mine.clone()), 2 * positions + 1)
    inbox, part = shmem.zeros(count // 2, dtype=torch.int32), slice(3, 3 + count // 2)
    shmem.write(inbox, mine[part], 1 - rank)
    shmem.barrier()
    assert torch.equal(inbox, positions[part] + 1 - rank)


@on_ranks()
def test_a_collective_follows_the_current_streams_work(shmem):
    tensor = shmem.zeros(1000)
    for round, stream in enumerate([torch.cuda.Stream(), torch.cuda.default_stream()] * 2):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(SLOW_CYCLES)
            tensor.fill_(round + shmem.cur_rank)
            assert shmem.all_reduce(tensor).unique().tolist() == [2 * round + 1]


@on_ranks()
def test_a_graph_replays_a_collective_with_new_data(shmem):
    tensor, graph = shmem.zeros(1000), torch.cuda.CUDAGraph()
    shmem.all_reduce(tensor)
    with torch.cuda.graph(graph):
        shmem.all_reduce(tensor)
    for round in range(20):
        tensor.fill_(round + shmem.cur_rank)
        graph.replay()
        assert tensor.unique().tolist() == [2 * round + 1]
