"""Tensors of any layout as the library's operands, which are contiguous and real."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ._core import Context
from ._errors import ArgumentError
from ._kinds import AVG, BROADCAST, GATHER, REDUCE, REDUCING, SCATTER, SUM, Reduction, refuse

_DENSE_TYPES = (torch.Tensor, torch.nn.Parameter)


def is_dense(value: Any) -> bool:
    is_plain = type(value) in _DENSE_TYPES or (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )
    return is_plain and value.layout is torch.strided and not value.is_quantized


def _needs_copy(value: Any) -> bool:
    """What is not dense goes to the library as it is, which says what is wrong with it."""
    if not is_dense(value) or (value.is_contiguous() and not (value.is_conj() or value.is_neg())):
        return False
    reach = sum((size - 1) * step for size, step in zip(value.shape, value.stride(), strict=True))
    end = (value.storage_offset() + reach + 1) * value.element_size()
    if value.numel() and end > value.untyped_storage().nbytes():
        raise ArgumentError("a tensor is larger than its storage, which has been resized or freed")
    return True


def packed(tensor: Any) -> Any:
    if _needs_copy(tensor):
        return tensor.detach().resolve_conj().resolve_neg().contiguous()
    return tensor


def room_for(tensor: Any) -> Any:
    """Where the library can put a result, for fill()."""
    return tensor.new_empty(tensor.shape) if _needs_copy(tensor) else tensor


def fill(tensor: Any, room: Any) -> None:
    """Unseen by autograd, as the library's own stores are, and in any thread."""
    if room is not tensor:
        with torch.inference_mode():
            tensor.data.copy_(room)


def _as_real(value: Any, reduction: Reduction) -> Any:
    if not (is_dense(value) and value.is_complex()):
        return value
    if reduction.code not in (SUM, AVG):
        raise ArgumentError("complex numbers have only a sum and an average")
    return torch.view_as_real(value)


def _scaled(tensor: Any, factor: Any) -> Any:
    if not (is_dense(tensor) and (tensor.is_floating_point() or tensor.is_complex())):
        raise ArgumentError("PREMUL_SUM takes a tensor of floats")
    return (tensor.detach() * factor).to(tensor.dtype).view(tensor.shape)


def collective(
    context: Context,
    kind: int,
    out: Any,
    tensor: Any,
    reduction: Reduction,
    root: int,
    stream: int,
    out_sizes: Sequence[int] | None = None,
    sizes: Sequence[int] | None = None,
    *,
    flat: bool = False,
) -> None:
    """Context.collective(). With `flat`, shapes do not matter and sizes count elements."""
    try:
        is_root = root == context.rank
        out = None if kind in (GATHER, REDUCE) and not is_root else out
        src: Any = None if kind == SCATTER and not is_root else packed(tensor)
        dst = room = src if out is tensor else room_for(out)
        if reduction.factor is not None:
            src = _scaled(src, reduction.factor)
        if flat and dst is not src:
            dst, src = (side if side is None else side.view(-1) for side in (dst, src))
        if kind in REDUCING and is_dense(src) and src.is_complex():
            dst, src = _as_real(dst, reduction), _as_real(src, reduction)
    except Exception:
        refuse(context, stream)
        raise
    context.collective(kind, dst, src, reduction.code, root, stream, out_sizes, sizes)
    if not (kind == BROADCAST and is_root and out is tensor):
        fill(out, room)
