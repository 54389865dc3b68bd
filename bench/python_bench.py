"""Times calls of iris_shmem beside torch.distributed with gloo, on the cpu backend.

usage: torchrun --nproc-per-node 2 --master-addr 127.0.0.1 bench/python_bench.py
"""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial

import iris_shmem
import torch
import torch.distributed as dist

ROUNDS = 5


def microseconds(call: Callable[[], object], repeats: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return 1e6 * (time.perf_counter() - start) / repeats


def report(work: str, repeats: int, *calls: Callable[[], object]) -> None:
    rounds = [[microseconds(call, repeats) for call in calls] for _ in range(ROUNDS)]
    if dist.get_rank() == 0:
        print(f"{work:36}", *(f"{statistics.median(times):12.2f}" for times in zip(*rounds)))


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo")
    with iris_shmem.iris(64 << 20, backend="cpu") as shmem:
        if shmem.cur_rank == 0:
            print(f"{'median, in microseconds':36} {'Iris':>12} {'gloo':>12}")
        report("barrier", 500, shmem.barrier, dist.barrier)
        for work, count, repeats in (("8 B", 2, 500), ("1 MiB on the heap", 1 << 18, 50)):
            tensor = shmem.empty(count)
            # A maximum can be repeated in place, and keeps the same result.
            calls = [
                partial(all_reduce, tensor, dist.ReduceOp.MAX)
                for all_reduce in (shmem.all_reduce, dist.all_reduce)
            ]
            for call in calls:
                tensor.fill_(shmem.cur_rank)
                call()
                if not torch.all(tensor == shmem.num_ranks - 1):
                    raise RuntimeError("the result is wrong")
            report(f"all_reduce of {work}", repeats, *calls)
        report("zeros(16), allocated and freed", 500, partial(shmem.zeros, 16))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
