"""Dispatch and combine as PyTorch's operators. Each is the other's gradient.

A receive takes the operands of its send again, unread, so that gradients reach them.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from . import _kinds, _moe_calls
from ._errors import ArgumentError
from ._operators import COLLECTIVES, define_fused, nothing


def _named(moe: str) -> _moe_calls.Calls:
    if moe not in _moe_calls.by_name:
        raise ArgumentError(f"the graph uses {moe!r}, which is gone; keep the result of moe()")
    return _moe_calls.by_name[moe]


def run_dispatch(
    x: Tensor, ids: Tensor, moe: str, fp8: bool, needs_gradient: bool, zeroed: bool, is_sent: bool
) -> tuple[Tensor, ...]:
    kind = _moe_calls.DISPATCH_RECEIVE if is_sent else _moe_calls.DISPATCH
    return _named(moe).dispatch(kind, x, ids, fp8, needs_gradient, zeroed)


def run_dispatch_send(x: Tensor, ids: Tensor, moe: str, fp8: bool, needs_gradient: bool) -> None:
    _named(moe).dispatch(_moe_calls.DISPATCH_SEND, x, ids, fp8, needs_gradient, False)


def run_combine(*arguments: Any) -> Any:
    *tensors, moe, is_sent, _ = arguments
    kind = _moe_calls.COMBINE_RECEIVE if is_sent else _moe_calls.COMBINE
    return _named(moe).combine(kind, *tensors)


def run_combine_send(*arguments: Any) -> None:
    *tensors, moe = arguments
    _named(moe).combine(_moe_calls.COMBINE_SEND, *tensors)


def run_send_weights(weights: Tensor, routes: Tensor, ids: Tensor, moe: str) -> None:
    _named(moe).combine(_moe_calls.SEND_WEIGHTS, None, weights, None, routes, ids)


def _fake_dispatch(x: Tensor, ids: Tensor, moe: str, fp8: bool, *_: object) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(shape, dtype=dtype) for shape, dtype in _named(moe).layouts(fp8))


def _fake_combine(*arguments: Any) -> Any:
    rows, *_, ids, _, _, _ = arguments
    return rows.new_empty(ids.shape[0], rows.shape[-1])


def _keep_dispatch(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.moe = inputs[2]
    ctx.save_for_backward(inputs[1], output[3])


def _dispatch_backward(ctx: Any, of_rows: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    ids, routes = ctx.saved_tensors
    is_repeat = (ids[:, :, None] == ids[:, None, :]).tril(-1).any(-1)  # those share a row
    of_x = combine(of_rows, (~is_repeat).float(), None, routes, ids, ctx.moe, False, None)
    return of_x, *[None] * 6


def _keep_combine(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, weights, ahead, routes, ids, ctx.moe, _, link = inputs
    ctx.link_shape = None if link is None else link.shape
    ctx.is_ahead = ahead is not None
    ctx.save_for_backward(rows, ahead if ctx.is_ahead else weights, routes, ids)


def _combine_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    rows, weights, routes, ids = ctx.saved_tensors
    calls = _named(ctx.moe)
    every = (calls.team.num_ranks, calls.max_tokens, calls.top_k)

    def collective(kind: int, tensor: Tensor, shape: tuple[int, ...], op: int) -> Tensor:
        return COLLECTIVES[kind](tensor, shape, tensor.dtype, calls.team._name, op, 0, None, None)

    # A handle ends with the row here of every rank's every choice. Row 0 of these stands for none.
    row_of = routes[-every[0] * every[1] * every[2] :].view(every).long() + 1
    arrived = dispatch(grad, ids, ctx.moe, False, False, True, False)[0]
    padded = torch.nn.functional.pad(weights.float(), (0, 0, 0, every[1] - ids.shape[0]))
    all_weights = collective(_kinds.ALL_GATHER, padded, every, 0)
    by_row = all_weights.new_zeros(rows.shape[0] * rows.shape[1] + 1)
    by_row = by_row.index_put((row_of,), all_weights, accumulate=True)[1:]
    of_rows = (arrived * by_row.view(*rows.shape[:2], 1)).to(rows.dtype)

    dots = torch.nn.functional.pad((arrived.float() * rows).sum(-1).flatten(), (1, 0))
    of_weights = collective(_kinds.REDUCE_SCATTER, dots[row_of], every[1:], _kinds.SUM)
    pair = of_weights[: ids.shape[0]].to(weights.dtype), None
    of_link = None if ctx.link_shape is None else padded.new_zeros(ctx.link_shape)
    return of_rows, *(pair[::-1] if ctx.is_ahead else pair), None, None, None, None, of_link


_TOKENS = "Tensor x, Tensor expert_ids, str moe, bool fp8, bool needs_gradient"
_HANDLE = "Tensor routes, Tensor expert_ids, str moe"
_ROWS = f"Tensor rows, Tensor? weights, Tensor? weights_ahead, {_HANDLE}"

dispatch = define_fused(
    f"moe_dispatch({_TOKENS}, bool zeroed, bool is_sent) -> (Tensor, Tensor, Tensor, Tensor)",
    run_dispatch,
    _fake_dispatch,
    (_dispatch_backward, _keep_dispatch),
)
combine = define_fused(
    f"moe_combine({_ROWS}, bool is_sent, Tensor? link) -> Tensor",
    run_combine,
    _fake_combine,
    (_combine_backward, _keep_combine),
)
dispatch_send = define_fused(f"moe_dispatch_send({_TOKENS}) -> ()", run_dispatch_send, nothing)
combine_send = define_fused(f"moe_combine_send({_ROWS}) -> ()", run_combine_send, nothing)
send_weights = define_fused(
    f"moe_send_weights(Tensor weights, {_HANDLE}) -> ()", run_send_weights, nothing
)
