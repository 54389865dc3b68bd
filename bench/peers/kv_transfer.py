"""Moves a KV cache between ordinary PyTorch tensors in two processes, for scripts/compare.

Iris runs the same code as each peer. Each transfer carries new data, and every byte is checked.
The time is from choosing the blocks until the initiator knows that they have arrived.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

BLOCK_BYTES = 4096
BLOCKS_AT_A_TIME = 100  # checked while they stay in the cache
SECONDS = 60
WRONG_DATA = 3  # the exit status

Indices = NDArray[np.int32]
Move = Callable[[], None]


class Cache:
    def __init__(self, blocks: int) -> None:
        self.tensor = torch.zeros(blocks, BLOCK_BYTES // 2, dtype=torch.bfloat16)
        self.address: int = self.tensor.data_ptr()
        self.words = self.tensor.view(torch.int64).numpy()
        self.columns = np.arange(BLOCK_BYTES // 8) * 0x0123_4567_89AB_CDEF

    def keys(self, seed: int) -> NDArray[np.int64]:
        return np.random.default_rng(seed).integers(1 << 63, size=(len(self.words), 1))

    def fill(self, seed: int) -> None:
        np.bitwise_xor(self.keys(seed), self.columns, out=self.words)

    def holds(self, seed: int, sources: Indices) -> bool:
        """Whether each block i is block sources[i] of a cache that was filled from `seed`."""
        keys = self.keys(seed)[sources]
        parts = (slice(at, at + BLOCKS_AT_A_TIME) for at in range(0, len(keys), BLOCKS_AT_A_TIME))
        return all(np.array_equal(self.words[part], keys[part] ^ self.columns) for part in parts)


class Nixl:
    def __init__(self, name: str, cache: Cache, options: argparse.Namespace) -> None:
        api = importlib.import_module(options.library + "._api")
        # NIXL's progress thread spins, so it runs only where it has work.
        has_thread = name == "target" and not options.idle_target
        config = api.nixl_agent_config(enable_prog_thread=has_thread, backends=[])
        self.agent, self.cache = api.nixl_agent(name, config), cache
        self.agent.create_backend("UCX", dict(pair.split("=", 1) for pair in options.backend))
        self.agent.register_memory(cache.tensor)
        self.card = self.agent.get_agent_metadata()
        self.lists: dict[int, tuple[object, object]] = {}

    def connect(self, card: bytes, address: int) -> None:
        self.agent.add_remote_agent(card)
        self.remote_address = address

    def prepare(self, agent: str, address: int, nbytes: int) -> object:
        starts = np.arange(address, address + self.cache.words.nbytes, nbytes)
        rows = np.stack([starts, np.full_like(starts, nbytes), np.zeros_like(starts)], axis=1)
        return self.agent.prep_xfer_dlist(agent, rows, "DRAM")

    def plan(self, operation: str, local: Indices, remote: Indices, nbytes: int) -> Move:
        if nbytes not in self.lists:
            self.lists[nbytes] = (
                self.prepare("", self.cache.address, nbytes),
                self.prepare("target", self.remote_address, nbytes),
            )
        here, there = self.lists[nbytes]

        def move() -> None:
            handle = self.agent.make_prepped_xfer(operation, here, local, there, remote)
            state = self.agent.transfer(handle)
            while state != "DONE":
                state = self.agent.check_xfer_state(handle)
            self.agent.release_xfer_handle(handle)

        return move


class Mooncake:
    BATCH = 1000  # blocks in a call; neither 128 nor a whole transfer is faster

    def __init__(self, name: str, cache: Cache, options: argparse.Namespace) -> None:
        self.engine = importlib.import_module(options.library + ".engine").TransferEngine()
        self.cache = cache
        self.check(self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", "tcp", ""))
        self.check(self.engine.register_memory(cache.address, cache.words.nbytes))
        self.card = f"127.0.0.1:{self.engine.get_rpc_port()}".encode()

    @staticmethod
    def check(status: int) -> None:
        if status != 0:
            raise RuntimeError(f"Mooncake gave the status {status}")

    def connect(self, card: bytes, address: int) -> None:
        self.target, self.remote_address = card.decode(), address

    def plan(self, operation: str, local: Indices, remote: Indices, nbytes: int) -> Move:
        """It has no prepared lists, so the addresses are worked out before the clock starts."""
        call = getattr(self.engine, "batch_transfer_sync_" + operation.lower())
        here = (self.cache.address + local.astype(np.int64) * nbytes).tolist()
        there = (self.remote_address + remote.astype(np.int64) * nbytes).tolist()
        parts = [slice(at, at + self.BATCH) for at in range(0, len(here), self.BATCH)]
        batches = [(here[part], there[part], [nbytes] * len(here[part])) for part in parts]

        def move() -> None:
            for batch in batches:
                self.check(call(self.target, *batch))

        return move


def start(name: str, options: argparse.Namespace) -> Nixl | Mooncake:
    kind = Mooncake if options.library.endswith("mooncake") else Nixl
    return kind(name, Cache(options.blocks), options)


def serve(pipe: Connection, other_end: Connection, options: argparse.Namespace) -> None:
    other_end.close()
    side = start("target", options)
    pipe.send((side.card, side.cache.address))
    while request := pipe.recv():
        method, *arguments = request
        pipe.send(getattr(side.cache, method)(*arguments))
    os._exit(0)


class TargetCache:
    def __init__(self, pipe: Connection) -> None:
        self.pipe = pipe

    def ask(self, *request: object) -> Any:
        self.pipe.send(request)
        return self.pipe.recv()

    def fill(self, seed: int) -> None:
        self.ask("fill", seed)

    def holds(self, seed: int, sources: Indices) -> bool:
        return bool(self.ask("holds", seed, sources))


def time_transfer(
    side: Nixl | Mooncake, target: TargetCache, operation: str, shuffled: bool, pieces: int
) -> float:
    blocks, random = len(side.cache.words), np.random.default_rng()
    sources = np.arange(blocks, dtype=np.int32)
    if shuffled:
        local, remote = random.permutation(sources), random.permutation(sources)
        move = side.plan(operation, local, remote, BLOCK_BYTES)
        origins, places = (local, remote) if operation == "WRITE" else (remote, local)
        sources[places] = origins
    else:
        order = np.arange(pieces - 1, -1, -1, dtype=np.int32)  # or NIXL would join them again
        move = side.plan(operation, order, order, side.cache.words.nbytes // pieces)
    caches: tuple[Cache | TargetCache, ...] = (side.cache, target)
    source, destination = caches if operation == "WRITE" else caches[::-1]
    seed = int(random.integers(1 << 63))
    source.fill(seed)
    began = time.perf_counter()
    move()
    seconds = time.perf_counter() - began
    if not destination.holds(seed, sources):
        print(f"a {operation} left wrong bytes", file=sys.stderr)
        sys.exit(WRONG_DATA)
    return seconds


def measure(pipe: Connection, options: argparse.Namespace) -> Iterator[tuple[str, float]]:
    side, target = start("initiator", options), TargetCache(pipe)
    side.connect(*pipe.recv())
    few = np.arange(min(options.blocks, 2000), dtype=np.int32)[::-1].copy()
    for operation in ("WRITE", "READ"):
        side.plan(operation, few, few, BLOCK_BYTES)()  # connections are made on first use
    for shuffled in (False, True):
        for operation in ("WRITE", "READ"):
            work = (side, target, operation, shuffled, options.pieces)
            seconds = statistics.median(time_transfer(*work) for _ in range(options.repeats))
            layout = f"{options.blocks:,} shuffled blocks" if shuffled else "contiguous"
            calls = ", in Mooncake's calls" * isinstance(side, Mooncake)
            yield f"{operation.capitalize()}, {layout}{calls}", side.cache.words.nbytes / seconds


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "library", choices=["iris_shmem.nixl", "nixl", "iris_shmem.mooncake", "mooncake"]
    )
    parser.add_argument("--contender", help="the name in the results")
    parser.add_argument("--blocks", type=int, default=100_000, help="of 4 KiB")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--pieces", type=int, default=1, help="of a contiguous cache, for threads")
    parser.add_argument("--backend", nargs="*", default=[], help="NAME=VALUE, for NIXL's UCX")
    parser.add_argument("--idle-target", action="store_true", help="without a progress thread")
    options = parser.parse_args(arguments)
    if min(options.blocks, options.repeats, options.pieces) < 1 or options.blocks % options.pieces:
        parser.error("the counts must be above 0, and --pieces must divide --blocks")
    torch.set_num_threads(1)
    pipe, other_end = multiprocessing.Pipe()
    # No library has been loaded or thread started yet, and the target need not import PyTorch.
    target = multiprocessing.get_context("fork").Process(
        target=serve, args=(other_end, pipe, options), daemon=True
    )
    target.start()
    other_end.close()
    contender = options.contender or options.library
    for work, rate in measure(pipe, options):
        row = {"work": work, "contender": contender, "value": rate / 2**30, "unit": "GiB/s"}
        print(json.dumps(row), flush=True)
    pipe.send(None)
    target.join(SECONDS)


if __name__ == "__main__":
    main(sys.argv[1:])
    os._exit(0)  # NIXL's wheel can crash while the interpreter ends
