"""Naming the memory of a transfer. The extension reads these classes directly."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from ._agent_layout import Layout
from ._errors import ArgumentError

MemoryKind = Literal["host", "device", "vmm_device", "vmm_host", "file"]

# A sequence, an array or a tensor of integers; where a size or a start is asked for, also one.
Integers = Any

# Blocks, a Region, a tensor or an array, or a list of those; in a transfer also a View or a dict.
Memory = Any


class Blocks(NamedTuple):
    """Blocks of `nbytes` at each `start`: an address, or an offset into the named `region`.

    With a `count`, each start begins a run of that many blocks, `stride` bytes apart.
    """

    start: Integers
    nbytes: Integers
    region: str | None = None
    count: int = 1  # type: ignore[assignment]
    stride: int = 0


class OwnedBlocks(Blocks):
    """Blocks of a Region. Both sides of a transfer may have a region of that name."""

    _owner: str


@dataclass(frozen=True)
class Region:
    """Registered memory, of this agent or of a peer. `region[a:b]` is a range of its bytes.

    One that was made from a tensor or an array has its `layout`.
    """

    name: str | None
    address: int
    nbytes: int
    kind: MemoryKind
    gpu: int | None
    read_only: bool
    layout: Layout | None = field(default=None, compare=False, kw_only=True)
    _owner: str | None = field(default=None, repr=False, compare=False, kw_only=True)

    def _cut(self, start: Integers, nbytes: Integers, count: int = 1, stride: int = 0) -> Blocks:
        blocks = tuple.__new__(OwnedBlocks, (start, nbytes, self.name, count, stride))
        if self._owner is not None:
            blocks._owner = self._owner
        return blocks

    @property
    def _whole(self) -> Blocks:
        return self._cut(self._origin, self.nbytes)

    @property
    def _origin(self) -> int:
        return 0 if self.name else self.address

    def __getitem__(self, span: slice) -> Blocks:
        if not isinstance(span, slice) or span.step not in (None, 1):
            raise TypeError("a region takes a slice of bytes without a step, such as [8:16]")
        start = 0 if span.start is None else operator.index(span.start)
        stop = self.nbytes if span.stop is None else operator.index(span.stop)
        if not 0 <= start <= stop <= self.nbytes:
            raise ArgumentError(f"[{start}:{stop}] is not within a region of {self.nbytes} bytes")
        return self._cut(self._origin + start, stop - start)

    @property
    def view(self) -> View:
        """Its elements, to be indexed like its tensor: `region.view[:, :768]`."""
        if not self.layout:
            raise ArgumentError(f"the region {self.name!r} was not made from a tensor or an array")
        return View(self, self.layout)

    def blocks(self, offsets: Integers, nbytes: Integers) -> Blocks:
        """A block of `nbytes` at each offset."""
        if self.name:
            return self._cut(offsets, nbytes)
        # The library would let an address stray into a neighbouring region.
        starts, sizes = _as_array(offsets), _as_array(nbytes)
        strays = (starts < 0) | (sizes < 0) | (starts > self.nbytes - sizes)
        if strays.any():
            raise ArgumentError(
                f"block {strays.argmax()} is not within a region of {self.nbytes} bytes"
            )
        return self._cut(starts.astype(np.uint64) + np.uint64(self.address), sizes)

    def pages(self, nbytes: int) -> Blocks:
        """The whole region, cut into blocks of `nbytes`."""
        if nbytes <= 0 or self.nbytes % nbytes:
            raise ArgumentError(f"{self.nbytes} bytes are not a whole number of pages of {nbytes}")
        return self._cut(self._origin, nbytes, self.nbytes // operator.index(nbytes), nbytes)


@dataclass(frozen=True)
class View:
    """Some of a region's elements."""

    region: Region
    layout: Layout

    def __getitem__(self, key: object) -> View:
        return View(self.region, self.layout.select(key))

    # Otherwise Python would iterate by index.
    __iter__ = None


def _as_array(integers: Integers) -> np.ndarray[Any, np.dtype[np.int64]]:
    array = np.asarray(integers.cpu() if hasattr(integers, "cpu") else integers)
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"expected integers, not an array of {array.dtype}")
    return array.astype(np.int64, copy=False)


class Rows:
    """Aligned uint64 rows of (address, bytes, device), or with (stride, count) behind those."""

    __slots__ = ("_columns", "_table")

    def __init__(self, table: Any, columns: int) -> None:
        self._table = table
        self._columns = columns
