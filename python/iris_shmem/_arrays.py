"""Arrays and tensors over a Buffer. Each keeps the Buffer's memory alive."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._core import Buffer
from ._errors import ArgumentError

if TYPE_CHECKING:
    import torch

Shape = SupportsIndex | Iterable[SupportsIndex]


def to_shape(size: Shape) -> tuple[int, ...]:
    sizes = size if isinstance(size, Iterable) and getattr(size, "ndim", True) else [size]
    shape = tuple(map(operator.index, sizes))  # type: ignore[arg-type]
    if any(length < 0 for length in shape):
        raise ArgumentError(f"the shape {shape} has a negative size")
    return shape


def check_shareable(dtype: np.dtype[Any]) -> None:
    if dtype.hasobject:
        raise ArgumentError("Python objects cannot be shared; choose a dtype of plain data")


def to_numpy(
    buffer: Buffer,
    shape: Sequence[int],
    dtype: DTypeLike,
    strides: Sequence[int] | None = None,
    offset: int = 0,
) -> NDArray[Any]:
    """The strides and the offset are in bytes."""
    check_shareable(np.dtype(dtype))
    return np.ndarray(shape, dtype, cast(memoryview, buffer), offset, strides)


def to_torch(
    buffer: Buffer, shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int] = ()
) -> torch.Tensor:
    """The strides are in elements. The tensor is no view, so autograd treats it as any other."""
    import torch

    tensor = torch.empty(0, dtype=dtype, device=buffer.device)
    if not buffer.nbytes:
        return tensor.new_empty(shape)
    # A capsule, unlike the Buffer itself, makes PyTorch touch no stream.
    storage = torch.from_dlpack(buffer.__dlpack__()).untyped_storage()
    return tensor.set_(storage, 0, shape, strides)
