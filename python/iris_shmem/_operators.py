"""The context's calls as PyTorch's operators, torch.ops.iris.

They change no tensor that PyTorch can see, and their ordered effect keeps them in a graph and in
their order. A context travels by its name.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._library.effects import EffectType

from . import _dense, _kinds
from ._errors import ArgumentError
from ._rank import contexts

if TYPE_CHECKING:
    from torch import Tensor

    Sizes = Sequence[int] | None

_library = torch.library.Library("iris", "DEF")


def _define(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    name = _library.define(schema, alias_analysis="CONSERVATIVE")  # or torch.jit drops it
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"iris::{name}", fake, lib=_library)
    _library._register_effectful_op(f"iris::{name}", EffectType.ORDERED)
    return torch.fx.node.has_side_effect(getattr(torch.ops.iris, name).default)


FUSED: set[Any] = set()


def define_fused(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    gradient: tuple[Callable[..., Any], Callable[..., None]] | None = None,
) -> Any:
    """`gradient` is the backward function, and the one that keeps what it needs."""
    operator = _define(schema, run, fake)
    if gradient:
        backward, keep = gradient
        torch.library.register_autograd(operator, backward, setup_context=keep, lib=_library)
    FUSED.add(operator)
    return operator


def context_named(name: str) -> Any:
    if name not in contexts:
        raise ArgumentError(f"the graph was traced with the context {name!r}, which is gone")
    return contexts[name]


def nothing(*_: object) -> None:
    pass


def _like(tensor: Tensor, *_: object) -> Tensor:
    return tensor.new_empty(tensor.shape)


def _define_collective(name: str, kind: int) -> Any:
    """A rank that gets no result gets zeros, and one that gives no input passes any tensor."""

    def fake(tensor: Tensor, shape: Sequence[int], dtype: torch.dtype, *_: object) -> Tensor:
        return tensor.new_empty(shape, dtype=dtype)

    def run(
        tensor: Tensor,
        shape: Sequence[int],
        dtype: torch.dtype,
        context: str,
        op: int,
        root: int,
        out_sizes: Sizes,
        sizes: Sizes,
    ) -> Tensor:
        shmem, out = context_named(context), fake(tensor, shape, dtype)
        reduction, stream = _kinds.Reduction(op), shmem._next_stream()
        _dense.collective(
            shmem._context, kind, out, tensor, reduction, root, stream, out_sizes, sizes
        )
        gets_none = kind in (_kinds.GATHER, _kinds.REDUCE) and root != shmem.cur_rank
        return out.zero_() if gets_none else out

    def keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.shape, ctx.arguments = inputs[0].shape, inputs[3:]
        if inputs[4] not in (0, _kinds.SUM, _kinds.AVG):
            ctx.save_for_backward(inputs[0].clone())  # the result may replace it

    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _gradient(kind, grad, ctx.shape, ctx.saved_tensors, *ctx.arguments), *[None] * 7

    operator = _define(
        f"{name}(Tensor tensor, SymInt[] shape, ScalarType dtype, str context, int op, int root, "
        "SymInt[]? out_sizes, SymInt[]? sizes) -> Tensor",
        run,
        fake,
    )
    torch.library.register_autograd(operator, backward, setup_context=keep, lib=_library)
    return operator


_NAMES = "all_reduce reduce scan reduce_scatter all_gather all_to_all gather scatter broadcast"
COLLECTIVES = {
    kind: _define_collective(name, kind)
    for name in _NAMES.split()
    for kind in [getattr(_kinds, name.upper())]
}

# The call that carries gradients back, with sums for its reduction.
_ADJOINTS = {
    _kinds.ALL_REDUCE: _kinds.ALL_REDUCE,
    _kinds.ALL_TO_ALL: _kinds.ALL_TO_ALL,
    _kinds.ALL_GATHER: _kinds.REDUCE_SCATTER,
    _kinds.REDUCE_SCATTER: _kinds.ALL_GATHER,
    _kinds.BROADCAST: _kinds.REDUCE,
    _kinds.REDUCE: _kinds.BROADCAST,
    _kinds.GATHER: _kinds.SCATTER,
    _kinds.SCATTER: _kinds.GATHER,
}


def _slope(inputs: Tensor, rank: int, op: int) -> Tensor:
    """Of a reduction of `inputs`, by one rank's. Ranks that tie share it, as in torch.amax()."""
    if op == _kinds.PRODUCT:
        return torch.cat([inputs[:rank], inputs[rank + 1 :]]).prod(0)
    wins = inputs == (inputs.amax(0) if op == _kinds.MAX else inputs.amin(0))
    return wins[rank].to(inputs.dtype) / wins.sum(0)


def _gradient(
    kind: int,
    grad: Tensor,
    shape: Sequence[int],
    saved: Sequence[Tensor],
    context: str,
    op: int,
    root: int,
    out_sizes: Sizes,
    sizes: Sizes,
) -> Tensor:
    """Of the sum of all ranks' losses."""
    shmem = context_named(context)
    rank, ranks = shmem.cur_rank, shmem.num_ranks

    def stack(own: Tensor) -> Tensor:
        gather = COLLECTIVES[_kinds.ALL_GATHER]
        return gather(own, (ranks, *own.shape), own.dtype, context, 0, 0, None, None)

    inputs = stack(saved[0]) if saved else None
    if kind == _kinds.SCAN:
        later = stack(grad)[rank:]
        if inputs is not None:
            slopes = [_slope(inputs[: last + 1], rank, op) for last in range(rank, ranks)]
            later = later * torch.stack(slopes)
        return later.sum(0).view(shape)
    adjoint = _ADJOINTS[kind]
    if kind == _kinds.REDUCE and rank != root:
        grad = grad.new_zeros(shape)
    summing = _kinds.SUM if adjoint in _kinds.REDUCING else 0
    total = COLLECTIVES[adjoint](grad, shape, grad.dtype, context, summing, root, sizes, out_sizes)
    if inputs is not None:
        return total * _slope(inputs, rank, op)
    return total / ranks if op == _kinds.AVG else total


def _write(remote: Tensor, local: Tensor, context: str, rank: int) -> None:
    context_named(context)._move(remote, _dense.packed(local), rank, True)


def _read(local: Tensor, remote: Tensor, context: str, rank: int) -> Tensor:
    out = _like(local)
    context_named(context)._move(remote, out, rank, False)
    return out


def _signal(flag: Tensor, context: str, value: int, how: int, rank: int) -> None:
    context_named(context)._signal(flag, value, how, rank)


def _barrier(context: str, on_host: bool) -> None:
    context_named(context)._meet(on_host)


def _send(tensor: Tensor, context: str, rank: int, tag: int) -> None:
    context_named(context).isend(tensor, rank, tag).wait()


def _recv(like: Tensor, context: str, rank: int | None, tag: int | None) -> Tensor:
    out = _like(like)
    context_named(context).irecv(out, rank, tag).wait()
    return out


def _load(shared: Tensor) -> Tensor:
    return _like(shared).copy_(shared)


def _store(shared: Tensor, old: Tensor, new: Tensor) -> None:
    """Only the elements that have changed, since peers may be writing the others."""
    before, after = (side.contiguous().view(-1).view(torch.uint8) for side in (old, new))
    changed = (before != after).view(*new.shape, new.element_size()).any(-1)
    shared.data.index_put_((changed,), new[changed])


write = _define("write(Tensor remote, Tensor local, str context, int rank) -> ()", _write, nothing)
read = _define("read(Tensor like, Tensor remote, str context, int rank) -> Tensor", _read, _like)
signal = _define(
    "signal(Tensor flag, str context, SymInt value, int how, int rank) -> ()", _signal, nothing
)
barrier = _define("barrier(str context, bool on_host) -> ()", _barrier, nothing)
send = _define("send(Tensor tensor, str context, int rank, int tag) -> ()", _send, nothing)
recv = _define("recv(Tensor like, str context, int? rank, int? tag) -> Tensor", _recv, _like)
load = _define("load(Tensor shared) -> Tensor", _load, _like)
store = _define("store(Tensor shared, Tensor old, Tensor new) -> ()", _store, nothing)
torch.library.register_autograd(load, lambda ctx, grad: grad, lib=_library)
