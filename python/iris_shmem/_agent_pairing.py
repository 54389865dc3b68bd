"""From two sides that hold tensors to blocks whose bytes pair up, element with element."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from . import _core
from ._agent_blocks import Blocks, Memory, OwnedBlocks, Region, View
from ._agent_layout import Layout, layout_of, row_major_strides
from ._errors import ArgumentError

# Each block takes about 90 bytes in the library, so many tiny ones would outweigh their data.
_TINY_BLOCK_BYTES, _MOST_TINY_BLOCKS = 64, 1 << 20
_UNTYPED = frozenset({Blocks, OwnedBlocks})

Dimensions = list[tuple[int, int]]  # sizes and strides, outermost first


class _Elements(NamedTuple):
    """`address` is that of the first element. An array of this process has no region."""

    address: int
    layout: Layout
    region: Region | None

    def dimensions(self) -> Dimensions:
        pairs = zip(self.layout.shape, self.layout.strides, strict=True)
        return [pair for pair in pairs if pair[0] != 1]

    def blocks(self, dimensions: Dimensions | None = None) -> Blocks:
        """In the order of those dimensions, or else in row-major order."""
        outer = _merge(self.dimensions() if dimensions is None else dimensions)
        nbytes = self.layout.itemsize if self.layout.nbytes else 0
        if outer and outer[-1][1] == nbytes:
            nbytes *= outer.pop()[0]
        pieces = math.prod(size for size, _ in outer)
        if nbytes < _TINY_BLOCK_BYTES and pieces > _MOST_TINY_BLOCKS:
            raise ArgumentError(
                f"{self.layout} would move in {pieces} pieces of {nbytes} bytes; give both sides "
                "the same innermost dimension, for example with contiguous()"
            )
        count, stride = outer.pop() if nbytes and outer and outer[-1][1] >= 0 else (1, 0)
        region = self.region
        start: Memory = self.address - (region.address - region._origin if region else 0)
        for size, step in outer if nbytes else []:
            start = np.add.outer(start, np.arange(size) * step)
        if not nbytes:
            start = 0
        if region:
            return region._cut(start, nbytes, count, stride)
        return Blocks(start, nbytes, None, count, stride)


def _merge(dimensions: Dimensions) -> Dimensions:
    merged: Dimensions = []
    for size, stride in dimensions:
        if merged and merged[-1][1] == size * stride:
            size *= merged.pop()[0]
        merged.append((size, stride))
    return merged


def _check_destination(elements: _Elements, dimensions: Dimensions) -> None:
    extent = elements.layout.itemsize
    for stride, size in sorted((abs(stride), size) for size, stride in dimensions):
        if stride < extent and elements.layout.nbytes:
            raise ArgumentError(f"the destination, {elements.layout}, has elements that overlap")
        extent += stride * (size - 1)


def _fail_unlike(local: object, remote: object) -> ArgumentError:
    return ArgumentError(
        f"the local side is {local} and the remote one {remote}; convert one, or to copy raw "
        "bytes view it as uint8 or pass region[:]"
    )


def _in_order(item: Memory, elements: _Elements | None, is_destination: bool) -> Memory:
    if not elements:
        return item
    if is_destination:
        _check_destination(elements, elements.dimensions())
    return elements.blocks()


def _as_bytes(item: Memory, elements: _Elements | None, is_destination: bool) -> Memory:
    """Beside memory without a type, a region is all its bytes, whatever its strides."""
    return item if isinstance(item, Region) else _in_order(item, elements, is_destination)


def _pair_alike(source: _Elements, destination: _Elements) -> tuple[Blocks, Blocks]:
    """Follows the destination's strides, so that two tensors with one order move in one block."""
    both = zip(source.dimensions(), destination.dimensions(), strict=True)
    kept = sorted((p for p in both if p[0][1] or p[1][1]), key=lambda pair: -abs(pair[1][1]))
    sources, destinations = [pair[0] for pair in kept], [pair[1] for pair in kept]
    _check_destination(destination, destinations)
    return source.blocks(sources), destination.blocks(destinations)


def _is_one_block(item: Memory, elements: _Elements | None) -> bool:
    """Whether the extension, which reads it as its bytes, would have its elements in order."""
    if not elements:
        return True
    _, itemsize, shape, strides, _ = elements.layout
    return strides == row_major_strides(shape, itemsize) and type(item) is not View


def _count_bytes(item: Memory) -> int:
    if isinstance(item, Blocks):
        sizes = np.broadcast_to(np.ravel(item.nbytes), np.size(item.start))
        return int(sizes.sum()) * item.count
    return item.nbytes if isinstance(item, Region) else _core.span_of(item)[1]


class Pairing:
    """For one transfer. `check_current` refuses a Region whose layout has since changed."""

    def __init__(self, writes: bool, check_current: Callable[[Region], None]) -> None:
        self._writes = writes
        self._check_current = check_current

    def _elements_of(self, item: Memory) -> _Elements | None:
        if isinstance(item, (Region, View)):
            region, layout = item.region if isinstance(item, View) else item, item.layout
            self._check_current(region)
            return layout and _Elements(region.address + layout.offset, layout, region)
        if not hasattr(item, "dtype"):
            return None
        address, nbytes = _core.span_of(item, strided=True)
        layout = layout_of(item, nbytes)
        return layout and _Elements(address + layout.offset, layout, None)

    def _pair(
        self, local: Memory, here: _Elements | None, remote: Memory, there: _Elements | None
    ) -> tuple[Memory, Memory]:
        is_alike = not here or not there or here.layout[:3] == there.layout[:3]
        if is_alike and _is_one_block(local, here) and _is_one_block(remote, there):
            return local, remote
        types = {each and each.layout.dtype for each in (here, there)}
        if not here or not there or (len(types) > 1 and "uint8" in types):
            return _as_bytes(local, here, not self._writes), _as_bytes(remote, there, self._writes)
        grids = [[size for size, _ in each.dimensions()] for each in (here, there)]
        if len(types) == 1 and grids[0] == grids[1]:
            return _pair_alike(here, there) if self._writes else _pair_alike(there, here)[::-1]
        is_flat = min(map(len, grids)) <= 1
        if len(types) > 1 or not is_flat or here.layout.nbytes != there.layout.nbytes:
            raise _fail_unlike(here.layout, there.layout)
        return _in_order(local, here, not self._writes), _in_order(remote, there, self._writes)

    def items(self, local: Memory, remote: Memory) -> tuple[Memory, Memory]:
        return self._pair(local, self._elements_of(local), remote, self._elements_of(remote))

    def _joined(self, local: Sequence[Memory], remote: Sequence[Memory]) -> tuple[Memory, Memory]:
        """Sides of different lengths: each is its items, joined along their first dimension."""
        sides = [[(item, self._elements_of(item)) for item in side] for side in (local, remote)]
        typed = [
            [each.layout for _, each in side if each and each.layout.dtype != "uint8"]
            for side in sides
        ]
        layouts = typed[0] + typed[1] if all(typed) else []
        rows = {layout.shape[1:] for layout in layouts if len(layout.shape) > 1}
        if len({layout.dtype for layout in layouts}) > 1 or len(rows) > 1:
            raise _fail_unlike(*(" + ".join(map(str, side[:4])) for side in typed))
        convert = _in_order if layouts else _as_bytes
        return (
            [convert(*pair, not self._writes) for pair in sides[0]],
            [convert(*pair, self._writes) for pair in sides[1]],
        )

    def _named(
        self, local: Mapping[str, Memory], remote: Mapping[str, Memory]
    ) -> tuple[Memory, Memory]:
        if unmatched := sorted(local.keys() ^ remote.keys(), key=str):
            raise ArgumentError(f"only one side has these names: {unmatched!r:.400}")
        pairs = []
        sources: dict[object, tuple[str, object]] = {}  # of each destination
        for name in local:
            try:
                here, there = self._elements_of(local[name]), self._elements_of(remote[name])
                pair = self._pair(local[name], here, remote[name], there)
                sizes = [_count_bytes(side) for side in pair]
                if sizes[0] != sizes[1]:
                    raise ArgumentError(f"it has {sizes[0]} bytes here and {sizes[1]} there")
            except (ArgumentError, TypeError) as error:
                raise type(error)(f"{name!r}: {error}") from None
            if here and there and sizes[0]:
                source, destination = (here, there) if self._writes else (there, here)
                first, its_source = sources.setdefault(destination[:2], (name, source[:2]))
                if its_source != source[:2]:
                    raise ArgumentError(
                        f"{first!r} and {name!r} are tied at the destination but not at the "
                        "source; leave one of them out"
                    )
                if first != name:
                    continue
            pairs.append(pair)
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def sides(self, local: Memory, remote: Memory) -> tuple[Memory, Memory]:
        if hasattr(local, "dtype") and isinstance(remote, (Blocks, Region)):
            return self.items(local, remote)
        if isinstance(local, Mapping) != isinstance(remote, Mapping):
            raise TypeError("if one side is a dict, the other must be one too")
        if isinstance(local, Mapping):
            return self._named(local, remote)
        here, there = _as_list(local), _as_list(remote)
        if _UNTYPED.issuperset(map(type, here)) and _UNTYPED.issuperset(map(type, there)):
            return local, remote
        if len(here) != len(there):
            return self._joined(here, there)
        pairs = list(map(self.items, here, there))
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _as_list(side: Memory) -> Sequence[Memory]:
    return side if isinstance(side, list | tuple) and not isinstance(side, Blocks) else [side]
