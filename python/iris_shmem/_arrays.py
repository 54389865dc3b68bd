"""Arrays and tensors over a Buffer. Each keeps the Buffer's memory alive."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._core import Buffer
from ._errors import ArgumentError

if TYPE_CHECKING:
    import torch

Shape = SupportsIndex | Iterable[SupportsIndex]


def _is_bool(value: object) -> bool:
    return isinstance(value, bool) or str(getattr(value, "dtype", "")).endswith("bool")


def to_shape(size: Shape) -> tuple[int, ...]:
    is_several = isinstance(size, Iterable) and getattr(size, "ndim", True)
    sizes: list[Any] = list(size) if is_several else [size]  # type: ignore[arg-type]
    if isinstance(size, Set | Mapping | bytes | str) or any(map(_is_bool, sizes)):
        raise ArgumentError(f"the shape is {size!r:.80}; expected an integer or a sequence of them")
    shape = tuple(map(operator.index, sizes))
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


def _refuse_move() -> NoReturn:
    raise ArgumentError(
        "sharing this tensor with another process would move it out of the memory that peers "
        "write; share a clone()"
    )


def is_shared(tensor: torch.Tensor) -> bool:
    """Whether to_torch() made its storage, so that peers may reach it."""
    return vars(tensor.untyped_storage()).get("_share_fd_cpu_") is _refuse_move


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
    # PyTorch refuses to resize the storage, but these two would swap its memory for a copy.
    vars(storage).update(_share_fd_cpu_=_refuse_move, _share_filename_cpu_=_refuse_move)
    return tensor.set_(storage, 0, shape, strides)
