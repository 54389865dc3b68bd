"""Times NIXL's Python calls on iris_shmem.nixl and on NIXL's own wheel, in turns in one run.

Each library has a target in a process of its own, with ordinary NumPy memory. The data is checked
after every round. No listener is opened, and UCX is kept to the loopback device.
"""

import argparse
import importlib
import itertools
import multiprocessing
import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCKS, BLOCK_BYTES = 100_000, 256
LONG_LIST = 6_400_000
SECONDS = 60


class Side:
    def __init__(self, package: str, name: str) -> None:
        api = importlib.import_module(package + "._api")
        # NIXL's progress thread spins, so only the target has one.
        self.agent = api.nixl_agent(name, api.nixl_agent_config(name == "target"))
        self.data = np.zeros((BLOCKS, BLOCK_BYTES // 8), np.uint64)
        self.base = self.data.ctypes.data
        self.agent.register_memory([(self.base, self.data.nbytes, 0, "")], "DRAM")


def pattern() -> NDArray[np.uint64]:
    return np.arange(1, 1 + BLOCKS * BLOCK_BYTES // 8, dtype=np.uint64).reshape(BLOCKS, -1)


def serve(package: str, pipe: Connection) -> None:
    side = Side(package, "target")
    side.data[:] = pattern()
    pipe.send((side.agent.get_agent_metadata(), side.base))
    pipe.recv()


def rows(base: int, indices: NDArray[Any], nbytes: int = BLOCK_BYTES) -> NDArray[np.uint64]:
    table = np.zeros((len(indices), 3), np.uint64)
    table[:, 0], table[:, 1] = base + indices * nbytes, nbytes
    return table


def time_calls(repeats: int, call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call(*arguments)
    return (time.perf_counter() - start) / repeats


def time_posts(agent: Any, handle: object, repeats: int) -> tuple[float, float]:
    """The seconds in the call that posts, and those until the transfer is done."""
    posting, start = 0.0, time.perf_counter()
    for _ in range(repeats):
        before = time.perf_counter()
        state = agent.transfer(handle)
        posting += time.perf_counter() - before
        while state != "DONE":
            state = agent.check_xfer_state(handle)
            if time.perf_counter() - before > SECONDS:
                raise TimeoutError("a transfer did not end")
    return posting / repeats, (time.perf_counter() - start) / repeats


def one_round(side: Side, remote_base: int, tensors: list[Any]) -> Iterator[tuple[str, float]]:
    agent, order = side.agent, np.random.default_rng(0).permutation(BLOCKS)
    local, remote = rows(side.base, np.arange(BLOCKS)), rows(remote_base, np.arange(BLOCKS))
    shuffled = remote[order]
    tuples = [tuple(row) for row in shuffled.tolist()]
    build, prep, make = agent.get_xfer_descs, agent.prep_xfer_dlist, agent.make_prepped_xfer
    yield "get_xfer_descs, 1 tuple", time_calls(2000, build, tuples[:1], "DRAM")
    yield "get_xfer_descs, 100,000 tuples", time_calls(2, build, tuples, "DRAM")
    yield "get_xfer_descs, array of 1", time_calls(2000, build, shuffled[:1], "DRAM")
    yield "get_xfer_descs, array of 100,000", time_calls(10, build, shuffled, "DRAM")
    if tensors:
        yield "get_xfer_descs, 1,000 tensors", time_calls(2, build, tensors)
    yield "prep_xfer_dlist, 1", time_calls(2000, prep, "target", shuffled[:1], "DRAM")
    yield "prep_xfer_dlist, 100,000 shuffled", time_calls(3, prep, "target", shuffled, "DRAM")
    long_list = rows(remote_base, np.arange(LONG_LIST), 4)
    yield "prep_xfer_dlist, 6,400,000 in order", time_calls(1, prep, "target", long_list, "DRAM")
    runs = np.array([(remote_base, 4, 0, 4, LONG_LIST)], np.uint64)
    yield "prep_xfer_dlist, a run of 6,400,000", time_calls(1, prep, "target", runs, "DRAM")
    here, there = prep("", local, "DRAM"), prep("target", remote, "DRAM")
    for count, repeats in ((1, 1000), (1000, 10), (BLOCKS, 1)):
        mine, theirs = np.arange(count, dtype=np.int32), order[:count].astype(np.int32)
        picks = ("READ", here, mine, there, theirs)
        yield f"make_prepped_xfer, {count:,} int32", time_calls(3 * repeats, make, *picks)
        lists = ("READ", here, mine.tolist(), there, theirs.tolist())
        yield f"make_prepped_xfer, list of {count:,}", time_calls(3 * repeats, make, *lists)
        sides = ("READ", build(local[:count], "DRAM"), build(shuffled[:count], "DRAM"), "target")
        yield f"initialize_xfer, {count:,}", time_calls(3 * repeats, agent.initialize_xfer, *sides)
        side.data[:] = 0
        posting, whole = time_posts(agent, make(*picks), repeats)
        if not np.array_equal(side.data[:count], pattern()[theirs]):
            raise RuntimeError("the data is wrong")
        yield f"transfer, {count:,}: the call", posting
        yield f"transfer, {count:,}: until done", whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tensors", action="store_true", help="also time lists of tensors")
    parser.add_argument("--alone", action="store_true", help="without NIXL's wheel")
    options = parser.parse_args()
    os.environ.update(UCX_NET_DEVICES="lo", NIXL_LOG_LEVEL="ERROR")
    tensors = list(importlib.import_module("torch").zeros(1000, 8)) if options.tensors else []
    packages = ["iris_shmem.nixl"] + ["nixl"] * (not options.alone)
    times: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _, package in itertools.product(range(options.rounds), packages):
        pipe, other_end = multiprocessing.Pipe()
        target = multiprocessing.get_context("spawn").Process(
            target=serve, args=(package, other_end), daemon=True
        )
        target.start()
        other_end.close()
        side = Side(package, "initiator")
        metadata, remote_base = pipe.recv()
        side.agent.add_remote_agent(metadata)
        for work, seconds in one_round(side, remote_base, tensors):
            times[work][package].append(seconds)
        del side
        pipe.send(None)
        target.join(SECONDS)
    print(f"{'median, in microseconds':40}", *(f"{package:>16}" for package in packages))
    for work, samples in times.items():
        medians = [1e6 * statistics.median(samples[package]) for package in packages]
        ratios = [f"{median / medians[0]:8.2f}x" for median in medians[1:]]
        print(f"{work:40}", *(f"{median:16.2f}" for median in medians), *ratios)


if __name__ == "__main__":
    main()
    # NIXL's wheel can crash while the interpreter ends.
    sys.stdout.flush()
    os._exit(0)
