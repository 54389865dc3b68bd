"""Checks of the fused operations' tensors."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch

from . import _dense
from ._core import constants, span_of
from ._errors import ArgumentError
from ._tensor_calls import has_gradient, is_traced

ROW_TYPES = {
    getattr(torch, name): constants[f"IRIS_{name.upper()}"]
    for name in ("float32", "float16", "bfloat16")
}


def check(
    name: str,
    tensor: Any,
    shape: Sequence[int] | None,
    dtypes: Collection[torch.dtype],
    device: str,
) -> None:
    """In `shape`, -1 is any size."""
    if not _dense.is_dense(tensor):
        raise ArgumentError(f"{name} is a {type(tensor).__name__}; expected a dense tensor")
    if tensor.dtype not in dtypes:
        raise ArgumentError(
            f"{name} holds {tensor.dtype}; expected {' or '.join(map(str, dtypes))}"
        )
    if str(tensor.device) != device:
        raise ArgumentError(f"{name} is on {tensor.device}, and this rank on {device}")
    if shape is not None and (
        tensor.ndim != len(shape)
        or any(wanted not in (-1, size) for wanted, size in zip(shape, tensor.shape, strict=True))
    ):
        expected = ", ".join("any" if size < 0 else str(size) for size in shape)
        raise ArgumentError(f"{name} has the shape {list(tensor.shape)}; expected [{expected}]")
    if not tensor.is_neg():
        span_of(tensor, strided=True)  # refuses a storage that is gone


def checked(name: str, tensor: Any, *expected: Any) -> torch.Tensor:
    """The tensor, contiguous, once it has passed check()."""
    check(name, tensor, *expected)
    packed: torch.Tensor = _dense.packed(tensor)
    return packed


def is_watched(*tensors: Any) -> bool:
    """Whether autograd or a tracer must see the call. If an operand is no tensor, it fails unseen."""
    if torch.compiler.is_dynamo_compiling():
        from ._compiler import keep_order

        return bool(keep_order())
    return (is_traced() or any(map(has_gradient, tensors))) and all(
        tensor is None or isinstance(tensor, torch.Tensor) for tensor in tensors
    )
