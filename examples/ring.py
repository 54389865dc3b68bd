"""Each rank hands a tensor to the next from a Triton kernel, and then all ranks sum theirs.

torchrun --nproc-per-node 2 examples/ring.py    (without a GPU, set TRITON_INTERPRET=1)
"""

import iris_shmem as iris
import torch
import triton
import triton.language as tl

BLOCK, BLOCKS = 1024, 4


@triton.jit
def send(
    data: tl.tensor,
    inbox: tl.tensor,
    arrived: tl.tensor,
    rank: tl.constexpr,
    peer: tl.constexpr,
    heap_bases: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    iris.put(data + at, inbox + at, rank, peer, heap_bases)
    iris.signal(arrived, 1, rank, peer, heap_bases, op="add")


def main() -> None:
    with iris.iris(1 << 24) as shmem:
        rank, ranks = shmem.get_rank(), shmem.get_num_ranks()
        inbox = shmem.zeros(BLOCK * BLOCKS)
        arrived = shmem.zeros(1, dtype=torch.int64)
        data = torch.full_like(inbox, 100 + rank)

        send[(BLOCKS,)](data, inbox, arrived, rank, (rank + 1) % ranks, shmem.heap_bases, BLOCK)
        shmem.wait(arrived, BLOCKS)
        shmem.info(f"received {inbox.mean():.0f}")
        shmem.info(f"the sum is {shmem.all_reduce(inbox).mean():.0f}")


if __name__ == "__main__":
    main()
