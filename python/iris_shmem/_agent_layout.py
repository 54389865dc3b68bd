"""Where the elements of a tensor lie in its memory, and how a region's label says so."""

from __future__ import annotations

import functools
import json
import math
import operator
from typing import Any, NamedTuple

from ._errors import ArgumentError


class Layout(NamedTuple):
    """`strides` and `offset` are in bytes. The offset is that of the first element."""

    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"

    @property
    def nbytes(self) -> int:
        """Of its elements, without the gaps between them."""
        return math.prod(self.shape) * self.itemsize

    def reaches(self) -> list[int]:
        """For each dimension, the bytes from its first element to its last."""
        return [(n - 1) * step for n, step in zip(self.shape, self.strides, strict=True)]

    def select(self, key: object) -> Layout:
        """As NumPy's indexing with integers, slices and one `...`."""
        keys: list[Any] = list(key) if isinstance(key, tuple) else [key]
        at = next((i for i, each in enumerate(keys) if each is ...), len(keys))
        left_out = len(self.shape) - len(keys) + (at < len(keys))
        if left_out < 0:
            raise ArgumentError(f"{self} has fewer dimensions than the index {key!r}")
        keys[at : at + 1] = [slice(None)] * left_out
        shape, strides, offset = [], [], self.offset
        for each, size, stride in zip(keys, self.shape, self.strides, strict=True):
            if isinstance(each, slice):
                picked = range(size)[each]
                shape.append(len(picked))
                strides.append(stride * picked.step)
                offset += stride * picked.start
            elif isinstance(each, bool) or not hasattr(each, "__index__"):
                raise TypeError(f"a view takes integers and slices, not {each!r:.80}")
            elif -size <= (index := operator.index(each)) < size:
                offset += stride * (index % size)
            else:
                raise ArgumentError(f"the index {index} is beyond a dimension of {self}")
        return Layout(self.dtype, self.itemsize, tuple(shape), tuple(strides), offset)


@functools.lru_cache(256)
def _name_of(dtype: Any) -> str:
    return str(dtype.str if getattr(dtype, "names", None) else dtype).removeprefix("torch.")


@functools.lru_cache(4096)
def row_major_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(math.prod(shape[i + 1 :]) * itemsize for i in range(len(shape)))


def layout_of(array: Any, nbytes: int) -> Layout | None:
    """Of an array whose memory spans `nbytes`. None for bytes without a type."""
    dtype, shape = getattr(array, "dtype", None), getattr(array, "shape", None)
    if dtype is None or shape is None:
        return None
    shape = tuple(shape)
    itemsize = getattr(dtype, "itemsize", None) or nbytes // (math.prod(shape) or 1)
    if hasattr(array, "stride"):
        strides = tuple([step * itemsize for step in array.stride()])
    else:
        strides = tuple(getattr(array, "strides", None) or row_major_strides(shape, itemsize))
    layout = Layout(_name_of(dtype), itemsize, shape, strides)
    if not nbytes or (layout.nbytes == nbytes and strides == row_major_strides(shape, itemsize)):
        return layout
    reaches = layout.reaches()
    if sum(map(abs, reaches)) + itemsize != nbytes:  # Its attributes mean something else.
        return None
    return layout._replace(offset=-sum(min(reach, 0) for reach in reaches))


def to_label(layout: Layout | None) -> str | None:
    return layout and json.dumps(layout._asdict(), separators=(",", ":"))


@functools.lru_cache(4096)
def from_label(label: str, nbytes: int) -> Layout | None:
    """None for any other text, since a C program may label its regions as it likes."""
    try:
        fields = json.loads(label or "0")
        layout = Layout(
            str(fields["dtype"]),
            operator.index(fields["itemsize"]),
            tuple(map(operator.index, fields["shape"])),
            tuple(map(operator.index, fields["strides"])),
            operator.index(fields["offset"]),
        )
        reaches = layout.reaches()
    except (KeyError, RecursionError, TypeError, ValueError):
        return None
    lowest = layout.offset + sum(min(reach, 0) for reach in reaches)
    end = layout.offset + sum(max(reach, 0) for reach in reaches) + layout.itemsize
    is_sound = min((layout.itemsize, *layout.shape)) >= 0
    return layout if is_sound and (not layout.nbytes or (lowest >= 0 and end <= nbytes)) else None
