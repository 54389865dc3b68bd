"""The all-reduce with an RMS norm: the call, its operator and its gradient."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import _kinds, _operators
from ._errors import ArgumentError
from ._rows import ROW_TYPES, checked, is_watched


def all_reduce_rms_norm(
    shmem: Any, x: Tensor, residual: Tensor | None, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    eps = float(eps) if hasattr(eps, "__float__") else eps
    call = operator if isinstance(eps, float) and is_watched(x, residual, weight) else _run
    normed, summed = call(x, residual, weight, eps, shmem._name)
    return normed, summed


def _fake(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(x.shape)


def _run(
    x: Tensor, residual: Tensor | None, weight: Tensor, eps: float, context: str
) -> tuple[Tensor, Tensor]:
    shmem = _operators.context_named(context)
    stream = shmem._next_stream()
    try:
        x = checked("x", x, None, ROW_TYPES, shmem.device)
        if x.ndim == 0:
            raise ArgumentError("x has no dimension to norm along")
        if residual is not None:
            residual = checked("residual", residual, x.shape, [x.dtype], shmem.device)
        weight = checked("weight", weight, x.shape[-1:], [x.dtype], shmem.device)
        if not isinstance(eps, float):
            raise ArgumentError(f"eps is {eps!r:.80}; expected a number")
        results = _fake(x)
    except Exception:
        _kinds.refuse(shmem._context, stream)
        raise
    shmem._context.all_reduce_rms_norm(
        (*results, x, residual, weight),
        x.shape[:-1].numel(),
        x.shape[-1],
        ROW_TYPES[x.dtype],
        eps,
        stream,
    )
    return results


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.has_residual, ctx.eps, ctx.context = inputs[1] is not None, *inputs[3:]
    ctx.save_for_backward(output[1], inputs[2])


def _backward(ctx: Any, of_normed: Tensor, of_summed: Tensor) -> tuple[Tensor | None, ...]:
    """Of the sum of all ranks' losses."""
    dtype = of_normed.dtype
    summed, weight = (tensor.float() for tensor in ctx.saved_tensors)
    factor = torch.rsqrt(summed.square().mean(-1, keepdim=True) + ctx.eps)
    unit, scaled = summed * factor, of_normed * weight
    own = (of_summed + factor * (scaled - unit * (scaled * unit).mean(-1, keepdim=True))).to(dtype)
    all_reduce = _operators.COLLECTIVES[_kinds.ALL_REDUCE]
    return (
        all_reduce(own, own.shape, dtype, ctx.context, _kinds.SUM, 0, None, None),
        own if ctx.has_residual else None,
        (of_normed * unit).sum_to_size(weight.shape).to(dtype),
        None,
        None,
    )


operator = _operators.define_fused(
    "all_reduce_rms_norm(Tensor x, Tensor? residual, Tensor weight, float eps, str context)"
    " -> (Tensor, Tensor)",
    _run,
    _fake,
    (_backward, _keep),
)
