"""A mixture of experts, as a program sees it. docs/fused.md has the manual."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _moe_operators as operators
from ._moe_calls import Calls
from ._rank import Rank
from ._rows import is_watched


class Handle(NamedTuple):
    """The way back for the rows of one dispatch."""

    routes: Tensor
    expert_ids: Tensor
    # Empty. It leads the backward pass to the dispatch even on a rank that uses none of its rows.
    link: Tensor | None
    weights: Tensor | None = None  # that have gone ahead


# It goes on to the call, which refuses it together with the other ranks.
_NO_HANDLE = ("no handle", None, None, None)


class SentDispatch(NamedTuple):
    x: Tensor
    expert_ids: Tensor
    fp8: bool


class SentCombine(NamedTuple):
    rows: Tensor
    weights: Tensor | None
    handle: Handle


class Moe:
    """Experts are dealt to the ranks in consecutive runs. The calls are collectives."""

    experts: range
    """This rank's."""

    def __init__(self, root: Rank, team: Rank, *options: Any) -> None:
        self._calls = Calls(root, team, *options)
        self._name, self.experts = self._calls.name, self._calls.experts
        self._weights_ahead: Tensor | None = None

    def dispatch(
        self, x: Tensor, expert_ids: Tensor, *, fp8: bool = False
    ) -> tuple[Any, Tensor, Handle]:
        """Sends each token of `x` to its `top_k` experts. An id of -1 is none.

        Gives `rows`, `counts` and a handle. `rows` is [local experts, max_tokens * ranks, hidden],
        of which `counts` are filled. The rest is zeros, or anything if gradients are off. With
        `fp8`, `rows` is a pair: float8_e4m3fn, and a scale for every 128 elements.
        """
        return self._dispatch(x, expert_ids, bool(fp8), False)

    def dispatch_send(self, x: Tensor, expert_ids: Tensor, *, fp8: bool = False) -> SentDispatch:
        """The first half of dispatch(), which waits for no peer."""
        call = operators.dispatch_send if is_watched(x, expert_ids) else operators.run_dispatch_send
        call(x, expert_ids, self._name, bool(fp8), _needs_gradient(x))
        return SentDispatch(_kept(x) if _needs_gradient(x) else x, _kept(expert_ids), bool(fp8))

    def dispatch_receive(self, sent: SentDispatch) -> tuple[Any, Tensor, Handle]:
        return self._dispatch(*sent, True)

    def combine(self, rows: Tensor, weights: Tensor | None, handle: Handle) -> Tensor:
        """Token t becomes the sum over k of `weights[t, k]` times its row from expert k."""
        return self._combine(rows, weights, handle, False)

    def send_weights(self, weights: Tensor, handle: Handle) -> Handle:
        """Saves the next combine a trip. It then takes None as `weights`, and the handle from here."""
        routes, ids, link, _ = _parts_of(handle)
        call = operators.send_weights if is_watched(weights, routes) else operators.run_send_weights
        call(weights, routes, ids, self._name)
        self._weights_ahead = _kept(weights)
        return Handle(routes, ids, link, self._weights_ahead)

    def combine_send(self, rows: Tensor, weights: Tensor | None, handle: Handle) -> SentCombine:
        """The first half of combine(), which waits only for the peers' weights."""
        routes, ids, _, ahead = self._spend(handle)
        is_seen = is_watched(rows, weights, routes)
        call = operators.combine_send if is_seen else operators.run_combine_send
        call(rows, weights, ahead, routes, ids, self._name)
        is_needed = any(_needs_gradient(each) for each in (rows, weights, ahead))
        return SentCombine(_kept(rows) if is_needed else rows, _kept(weights), handle)

    def combine_receive(self, sent: SentCombine) -> Tensor:
        return self._combine(*sent, True)

    def _dispatch(
        self, x: Tensor, ids: Tensor, fp8: bool, is_sent: bool
    ) -> tuple[Any, Tensor, Handle]:
        call = operators.dispatch if is_watched(x, ids) else operators.run_dispatch
        rows, scales, counts, routes = call(
            x, ids, self._name, fp8, _needs_gradient(x), torch.is_grad_enabled(), is_sent
        )
        handle = Handle(routes, _kept(ids), None if fp8 else scales)
        return (rows, scales) if fp8 else rows, counts, handle

    def _combine(
        self, rows: Tensor, weights: Tensor | None, handle: Handle, is_sent: bool
    ) -> Tensor:
        routes, ids, link, ahead = _parts_of(handle) if is_sent else self._spend(handle)
        is_seen = is_watched(rows, weights, ahead, routes, link)
        call = operators.combine if is_seen else operators.run_combine
        return call(rows, weights, ahead, routes, ids, self._name, is_sent, link)

    def _spend(self, handle: Any) -> tuple[Any, ...]:
        """Weights that have gone ahead serve the next combine, and only that."""
        parts = _parts_of(handle)
        ahead, self._weights_ahead = self._weights_ahead, None
        return parts if parts[3] is ahead else _NO_HANDLE


def _needs_gradient(x: Any) -> bool:
    return torch.is_grad_enabled() and getattr(x, "requires_grad", False)


def _kept(tensor: Any) -> Any:
    """For the backward pass, since the program may reuse its own."""
    return tensor.clone() if tensor is not None and torch.is_grad_enabled() else tensor


def _parts_of(handle: Any) -> tuple[Any, ...]:
    return handle if isinstance(handle, Handle) else _NO_HANDLE
