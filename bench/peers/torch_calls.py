"""Times torch.distributed's calls on the backend "iris" and on gloo, in turns, on two ranks.

It prints a line of JSON for each figure, and ends with status 3 if a result is wrong.
"""

import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))
import train

SIZES = {"8 B": 8, "64 KiB": 64 << 10, "1 MiB": 1 << 20, "64 MiB": 64 << 20}
TURN_SECONDS = 0.06  # after a turn of gloo, the ranks share a core for some milliseconds
WRONG_DATA = 3
Call = Callable[..., object]  # takes group=


def pass_there_and_back(tensor: Any, out: Any, rank: int, group: Any) -> None:
    if rank == 0:
        dist.send(tensor, 1, group)
    dist.recv(out, 1 - rank, group)
    if rank == 1:
        dist.send(tensor, 0, group)


def calls(rank: int, count: int) -> Iterator[tuple[str, Call, Any, Any, Any]]:
    """Each with its output, what that starts as, and what it should become."""
    inputs = [(torch.arange(count) % 251 + 1000 * peer).float() for peer in range(2)]
    own, total, out = inputs[rank], inputs[0] + inputs[1], torch.empty(count)
    half, halves, part = own.chunk(2)[0], list(own.chunk(2)), out.chunk(2)[0]
    outs, on_root = list(out.chunk(2)), rank == 0
    joined = torch.cat([each.chunk(2)[0] for each in inputs])
    swapped = torch.cat([each.chunk(2)[rank] for each in inputs])
    summed, scattered = total.chunk(2)[rank], inputs[0].chunk(2)[rank]
    yield "All-reduce", partial(dist.all_reduce, out), out, own, total
    yield "Broadcast", partial(dist.broadcast, out, 0), out, own, inputs[0]
    yield "Reduce", partial(dist.reduce, out, 0), out, own, total if on_root else None
    yield "All-gather", partial(dist.all_gather_single, out, half), out, 0, joined
    yield "All-gather into a list", partial(dist.all_gather, outs, half), out, 0, joined
    yield "Reduce-scatter", partial(dist.reduce_scatter_single, part, own), part, 0, summed
    yield "Reduce-scatter of a list", partial(dist.reduce_scatter, part, halves), part, 0, summed
    yield "All-to-all", partial(dist.all_to_all_single, out, own), out, 0, swapped
    yield "All-to-all of lists", partial(dist.all_to_all, outs, halves), out, 0, swapped
    gather = partial(dist.gather, half, outs if on_root else None, 0)
    yield "Gather", gather, out, 0, joined if on_root else None
    yield "Scatter", partial(dist.scatter, part, halves if on_root else None, 0), part, 0, scattered
    yield "Send and receive", partial(pass_there_and_back, own, out, rank), out, 0, inputs[1 - rank]


def report(work: str, contenders: dict[str, Callable[[], object]], unit: str) -> None:
    """The median of three turns each, on the slower rank. A turn before those warms up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(4):
        for name, call in contenders.items():
            repeats = math.ceil(TURN_SECONDS / min(times[name], default=TURN_SECONDS / 2))
            dist.barrier()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            seconds = torch.tensor((time.perf_counter() - start) / repeats)
            dist.all_reduce(seconds, dist.ReduceOp.MAX)
            times[name].append(seconds.item())
    for name in contenders if dist.get_rank() == 0 else []:
        value = statistics.median(times[name][1:]) * {"ms": 1e3, "us": 1e6}[unit]
        print(json.dumps({"work": work, "contender": name, "value": value, "unit": unit}))


def expect(is_right: bool, what: str) -> None:
    if not is_right:
        print(f"wrong data from {what}", file=sys.stderr, flush=True)
        os._exit(WRONG_DATA)


def measure(rank: int, store: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("iris", f"file://{store}", rank=rank, world_size=2)
    groups = {"Iris": dist.group.WORLD, "gloo": dist.new_group(backend="gloo")}
    report("Barrier", {name: partial(dist.barrier, group) for name, group in groups.items()}, "us")
    for size, nbytes in SIZES.items():
        for work, call, out, start, expected in calls(rank, nbytes // 4):
            for name, group in groups.items():
                out[:] = start
                call(group=group)
                expect(expected is None or torch.equal(out, expected), f"{name}: {work} of {size}")
            contenders: Any = {name: partial(call, group=group) for name, group in groups.items()}
            report(f"{work}, {size}", contenders, "ms" if nbytes > 1 << 20 else "us")
    for way, work in (("ddp", "A step of DDP"), ("fsdp", "A step of FSDP2")):
        meshes = {name: DeviceMesh.from_group(group, "cpu") for name, group in groups.items()}
        trainers: Any = {name: train.prepare(way, mesh) for name, mesh in meshes.items()}
        losses = [[trainer() for _ in range(3)][-1] for trainer in trainers.values()]
        expect(abs(losses[0] - losses[1]) < 1e-4, work)
        report(work, trainers, "ms")
    dist.destroy_process_group()


def run_on_two_ranks(measure: Callable[[int, str], None]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        try:
            torch.multiprocessing.start_processes(
                measure, (f"{folder}/store",), 2, start_method="fork"
            )
        except torch.multiprocessing.ProcessExitedException as error:
            sys.exit(error.exit_code)


if __name__ == "__main__":
    run_on_two_ranks(measure)
