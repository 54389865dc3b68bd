"""Hands requests' pages of a KV cache from a prefill process to a decode process.

Prefill says which of its pages hold a request. Decode reads them into free pages of its own, in
one transfer for all layers, whose notification lets prefill use its pages again.

With --device cuda, or --device cpu, the caches are PyTorch tensors; otherwise NumPy arrays.
"""

import argparse
import json
import multiprocessing
from typing import Any

import iris_shmem
import numpy as np
from numpy.typing import NDArray

LAYERS, PAGES, PAGE_VALUES = 4, 64, 2 * 16 * 64  # keys and values of 16 tokens
PAGE_BYTES = 4 * PAGE_VALUES
REQUESTS = 12
SECONDS = 60


def make_cache(agent: iris_shmem.Agent, device: str | None) -> list[Any]:
    """Any tensor can be registered, but host memory from the agent is the fastest."""
    if device:
        import torch

        cache = [torch.zeros(PAGES, PAGE_VALUES, device=device) for _ in range(LAYERS)]
    else:
        cache = [agent.array((PAGES, PAGE_VALUES), np.float32) for _ in range(LAYERS)]
    for layer, pages in enumerate(cache):
        agent.register(pages, f"layer {layer}")
    return cache


def all_pages(side: iris_shmem.Agent | iris_shmem.Peer) -> iris_shmem.BlockList:
    return side.prepare([side.region(f"layer {i}").pages(PAGE_BYTES) for i in range(LAYERS)])


def in_every_layer(pages: list[int]) -> NDArray[np.int64]:
    return np.add.outer(PAGES * np.arange(LAYERS), pages)


def content(request: int, layer: int, page_count: int, like: Any) -> Any:
    values = np.arange(page_count * PAGE_VALUES, dtype=np.float32).reshape(page_count, -1)
    values += 100_000 * (request * LAYERS + layer)
    return values if isinstance(like, np.ndarray) else like.new_tensor(values)


def next_message(agent: iris_shmem.Agent) -> Any:
    while event := agent.next_event(SECONDS):
        if event.kind == "notification":
            return json.loads(event.data)
        if event.kind in ("left", "died"):
            raise ConnectionError(f"{event.peer} {event.kind}")
    raise TimeoutError("no message came")


def prefill(port: int, device: str | None) -> None:
    with iris_shmem.Agent("prefill") as agent:
        cache = make_cache(agent, device)
        agent.send_metadata(("127.0.0.1", port))
        decoder = agent.fetch_metadata(("127.0.0.1", port))
        free = np.random.default_rng(1).permutation(PAGES).tolist()
        for request in range(REQUESTS):
            page_count = 5 + request
            while len(free) < page_count:
                free += next_message(agent)
            pages, free = free[:page_count], free[page_count:]
            for layer, values in enumerate(cache):
                values[pages] = content(request, layer, page_count, values)
            # An empty write notifies once the GPU's stream has filled the pages.
            decoder.write([], [], notify=json.dumps([request, pages]))
        while len(free) < PAGES:
            free += next_message(agent)


def decode(agent: iris_shmem.Agent, cache: list[Any]) -> None:
    message = next_message(agent)
    peer = agent.peer("prefill")
    mine, theirs = all_pages(agent), all_pages(peer)
    for _ in range(REQUESTS):
        request, their_pages = message
        pages = np.random.default_rng(request).permutation(PAGES)[: len(their_pages)].tolist()
        future = peer.read(
            mine[in_every_layer(pages)],
            theirs[in_every_layer(their_pages)],
            notify=json.dumps(their_pages),
        )
        future.wait(SECONDS)
        for layer, values in enumerate(cache):
            assert (values[pages] == content(request, layer, len(pages), values)).all()
        print(f"request {request}: {future.info.nbytes} bytes, {'+'.join(future.info.paths)}")
        if request < REQUESTS - 1:
            message = next_message(agent)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    device = parser.parse_args().device
    with iris_shmem.Agent("decode", listen=("127.0.0.1", 0)) as agent:
        cache = make_cache(agent, device)
        other = multiprocessing.get_context("spawn").Process(
            target=prefill, args=(agent.port, device), daemon=True
        )
        other.start()
        decode(agent, cache)
        other.join(SECONDS)
    raise SystemExit(other.exitcode != 0)
