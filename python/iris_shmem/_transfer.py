"""Transfers, which are futures that can be posted again, and the lists that they are made from."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._agent_blocks import Integers
from ._agent_life import interruptibly
from ._errors import Error, StillRunningError

Notification = bytes | bytearray | memoryview | str

# "current" for PyTorch's current stream, None for no stream, or a stream or its handle.
After = Any

_PATHS = ("mapped", "gpu", "staged", "network", "file")


class TransferInfo(NamedTuple):
    """The fields from `paths` on are about the last post."""

    nbytes: int
    blocks: int
    pieces: int
    paths: frozenset[str]
    fell_back: bool
    gpu_calls: int
    posted_at: float
    post_seconds: float
    seconds: float


class BlockList:
    """Blocks that were checked once. `blocks[indices]` picks some of them for a transfer."""

    __slots__ = ("_handle", "_indices", "_peer")

    def __init__(self, handle: object, peer: str | None, indices: Integers = None) -> None:
        self._handle = handle
        self._peer = peer
        self._indices = indices

    def __len__(self) -> int:
        if self._indices is None:
            return _core.list_size(self._handle)
        shape = getattr(self._indices, "shape", None)
        return len(self._indices) if shape is None else int(math.prod(shape))

    def __getitem__(self, indices: Integers | slice) -> BlockList:
        if self._indices is not None:
            raise TypeError("these blocks are picked already; index the whole list")
        if isinstance(indices, slice):
            indices = np.arange(*indices.indices(len(self)))
        elif not hasattr(indices, "__len__"):
            indices = (indices,)
        return BlockList(self._handle, self._peer, indices)

    # Otherwise Python would iterate by index, without end.
    __iter__ = None


class Transfer:
    """A read, a write or a batch. One that is dropped while it runs goes on to its end."""

    __slots__ = ("_find_stream", "_handle")

    def __init__(self, handle: _core.Transfer, find_stream: Callable[[], int | None]) -> None:
        self._handle = handle
        self._find_stream = find_stream

    def post(self, notify: Notification | None = None, *, after: After = "current") -> Transfer:
        """Starts it, once the work in the stream is complete. `notify` follows the data."""
        if isinstance(after, str) and after == "current":
            after = self._find_stream()
        elif after is not None:
            after = getattr(after, "cuda_stream", after)
        self._handle.post(notify, after)
        return self

    def wait(self, timeout: float | None = None) -> None:
        """Raises the transfer's error, or StillRunningError if it goes on after `timeout`."""
        if not self._handle.wait(timeout):
            raise StillRunningError(f"the transfer is still running after {timeout} s")

    def done(self) -> bool:
        """Whether it has succeeded. It never waits, and raises the error of one that failed."""
        return self._handle.wait(0)

    def request_done(self, index: int) -> bool:
        """The same for one request of a batch."""
        return self._handle.test_request(index)

    def cancel(self) -> None:
        """On return, no further byte lands. It ends as CancelledError, unless it was done first."""
        if is_running(self._handle):
            interruptibly(self._handle.cancel)

    def fileno(self) -> int:
        """A descriptor that is readable from the end of one post to the start of the next."""
        return self._handle.fileno()

    @property
    def info(self) -> TransferInfo:
        fields = self._handle.info()
        paths = frozenset(path for bit, path in enumerate(_PATHS) if fields[3] >> bit & 1)
        return TransferInfo(fields[0], fields[1], fields[2], paths, *fields[4:])

    def __await__(self) -> Generator[Any, None, None]:
        import asyncio

        loop = asyncio.get_running_loop()
        while not self.done():
            ended = asyncio.Event()
            # A loop has one reader for each descriptor, and several tasks may be waiting.
            descriptor = os.dup(self.fileno())
            try:
                loop.add_reader(descriptor, ended.set)
                yield from ended.wait().__await__()
            finally:
                loop.remove_reader(descriptor)
                os.close(descriptor)

    def __enter__(self) -> Transfer:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """Waits for it, or after an exception cancels it."""
        try:
            if kind is None:
                self.wait()
        finally:
            self.cancel()


def is_running(handle: _core.Transfer) -> bool:
    try:
        return not handle.wait(0)
    except Error:
        return False
