"""The context's calls on tensors: straight to the library, unless autograd or a tracer watches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import _get_tracing_state
from torch.autograd.graph import increment_version
from torch.fx._symbolic_trace import is_fx_symbolic_tracing
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from . import _dense, _kinds
from ._errors import UnsupportedError


def is_traced() -> bool:
    if torch.compiler.is_compiling() or is_in_torch_dispatch_mode() or _get_tracing_state():
        return True
    if is_fx_symbolic_tracing():
        raise UnsupportedError("symbolic_trace() would drop Iris's calls; use make_fx()")
    return False


def refuse_tracers(what: str) -> None:
    """For a call that no graph can hold. The compiler ends its graph there."""
    if not torch.compiler.is_dynamo_compiling() and is_traced():
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        if get_proxy_mode() or _get_tracing_state():
            raise UnsupportedError(what)


def _is_parameter(tensor: Any) -> bool:
    """Any leaf, or a view of one. Overwriting it is an update, as an optimizer's is."""
    whole = tensor if tensor._base is None else tensor._base
    if not (tensor.requires_grad and whole.is_leaf):
        return False
    # A reentrant checkpoint makes leaves of its inputs during the backward pass.
    return (
        isinstance(whole, torch.nn.Parameter)
        or torch.compiler.is_compiling()
        or torch._C._current_graph_task_id() < 0
    )


def has_gradient(tensor: Any) -> bool:
    return isinstance(tensor, torch.Tensor) and tensor.requires_grad and torch.is_grad_enabled()


def _assign(out: Any, result: Any) -> None:
    with torch.set_grad_enabled(torch.is_grad_enabled() and not _is_parameter(out)):
        out.copy_(result)


def _note_change(out: Any) -> None:
    """So that autograd refuses to use what it had saved of the old values."""
    if isinstance(out, torch.Tensor):
        increment_version(out)


def collective(
    shmem: Any,
    kind: int,
    out: Any,
    tensor: Any,
    reduction: _kinds.Reduction,
    root: int,
    out_sizes: Sequence[int] | None,
    sizes: Sequence[int] | None,
) -> Any:
    gets_none = kind in (_kinds.GATHER, _kinds.REDUCE) and root != shmem.cur_rank
    source = out if tensor is None else tensor
    is_recorded = has_gradient(source) or has_gradient(out)
    if is_recorded and isinstance(out, torch.Tensor) and _is_parameter(out):
        is_recorded = False
    is_watched = is_traced() or (is_recorded and _dense.is_dense(source))
    has_tensors = isinstance(source, torch.Tensor) and (gets_none or isinstance(out, torch.Tensor))
    if not (is_watched and has_tensors):
        stream = shmem._next_stream()
        _dense.collective(
            shmem._context, kind, out, tensor, reduction, root, stream, out_sizes, sizes
        )
        _note_change(None if gets_none else out)
        return out

    from ._operators import COLLECTIVES

    if torch.compiler.is_dynamo_compiling():
        from ._compiler import keep_order

        keep_order()
    if reduction.factor is not None:
        source = (source * reduction.factor).to(source.dtype)
    shape, dtype = ((0,), source.dtype) if out is None else (out.shape, out.dtype)
    result = COLLECTIVES[kind](
        source, shape, dtype, shmem._name, reduction.code, root, out_sizes, sizes
    )
    # Every rank takes part in the backward pass, so one without a result gets a link to it too.
    if out is None:
        return result if is_recorded else None
    if not gets_none:
        _assign(out, result)
    elif is_recorded:
        _assign(out, torch.where(result.new_zeros((), dtype=torch.bool), result, out.clone()))
    return out


def _as_operator(call: Callable[..., None], *arguments: Any) -> bool:
    """For calls that order accesses to shared memory. If False, the call has been made instead."""
    if torch.compiler.is_dynamo_compiling():
        from ._compiler import call_between_graphs, stays_in_graph

        if stays_in_graph():
            return True
        call_between_graphs(call, *arguments)
        return False
    if is_traced() and not any(map(_is_other_array, arguments)):
        return True
    call(*arguments)
    return False


def outside_graphs(call: Callable[[], Any]) -> Any:
    """For a call that returns a number, which a tracer would take for a constant."""
    if torch.compiler.is_dynamo_compiling():
        from ._compiler import call_between_graphs

        return call_between_graphs(call)
    refuse_tracers("an atomic from the host cannot be traced; make it in a kernel")
    return call()


def _is_other_array(value: object) -> bool:
    return not isinstance(value, torch.Tensor | int) and hasattr(value, "__dlpack__")


def write(shmem: Any, remote: Any, local: Any, rank: int) -> None:
    def call(remote: Any, local: Any) -> None:
        shmem._move(remote, _dense.packed(local), rank, True)

    if _as_operator(call, remote, local):
        from . import _operators

        _operators.write(remote.detach(), local.detach(), shmem._name, rank)


def read(shmem: Any, local: Any, remote: Any, rank: int) -> None:
    def call(local: Any, remote: Any) -> None:
        room = _dense.room_for(local)
        shmem._move(remote, room, rank, False)
        _dense.fill(local, room)
        _note_change(local)

    if _as_operator(call, local, remote):
        from . import _operators

        _assign(local, _operators.read(local.detach(), remote.detach(), shmem._name, rank))


def signal(shmem: Any, flag: Any, value: int, how: int, rank: int) -> None:
    if _as_operator(shmem._signal, flag, value, how, rank):
        from . import _operators

        _operators.signal(flag, shmem._name, value, how, rank)


def barrier(shmem: Any, on_host: bool) -> None:
    if _as_operator(shmem._meet, on_host):
        from . import _operators

        _operators.barrier(shmem._name, on_host)


def send(shmem: Any, tensor: Any, rank: int, tag: int) -> None:
    def call(tensor: Any) -> None:
        shmem.isend(tensor, rank, tag).wait()

    if _as_operator(call, tensor):
        from . import _operators

        _operators.send(tensor.detach(), shmem._name, rank, tag)


def recv(shmem: Any, tensor: Any, rank: int | None, tag: int | None) -> None:
    def call(tensor: Any) -> None:
        shmem.irecv(tensor, rank, tag).wait()
        _note_change(tensor)

    if _as_operator(call, tensor):
        from . import _operators

        _assign(tensor, _operators.recv(tensor.detach(), shmem._name, rank, tag))
