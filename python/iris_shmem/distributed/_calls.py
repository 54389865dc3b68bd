"""torch.distributed's forms of the collectives, as jobs for a context."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from .. import _dense, _kinds
from .._core import Context
from .._errors import ArgumentError
from .._kinds import NO_REDUCTION, Reduction
from ._communicator import Job

LIST_TAG = 2**31 - 1
_MOST_BYTES_TO_JOIN = 256 << 10  # beyond it, a call for each rank costs less than the copies
_PEERS_AT_ONCE = 8


def _overlap(one: Tensor, other: Tensor) -> bool:
    if one.is_contiguous() and other.is_contiguous():
        return bool(-other.nbytes < other.data_ptr() - one.data_ptr() < one.nbytes)
    return bool(one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr())


def _apart(tensor: Tensor, outs: Iterable[Tensor]) -> Tensor:
    """Or a copy of it, if a result could overwrite it before it is read."""
    is_at_risk = _dense.is_dense(tensor) and any(
        _dense.is_dense(out) and _overlap(tensor, out) for out in outs
    )
    return tensor.detach().clone() if is_at_risk else tensor


def _is_piece(piece: Tensor, whole: Tensor, index: int = 0) -> bool:
    """The library works in place if a rank's own piece already lies where it belongs."""
    return bool(piece.data_ptr() == whole.data_ptr() + index * piece.nbytes)


def single(
    kind: int, out: Tensor, tensor: Tensor, reduction: Reduction = NO_REDUCTION, root: int = 0
) -> Job:
    def job(context: Context, stream: int) -> None:
        _dense.collective(context, kind, out, tensor, reduction, root, stream, flat=True)

    return job


def pieces(
    kind: int, out: Tensor, tensor: Tensor, reduction: Reduction = NO_REDUCTION, root: int = 0
) -> Job:
    """One side has a piece for each rank, and the other is this rank's."""
    piece, whole = (out, tensor) if kind == _kinds.REDUCE_SCATTER else (tensor, out)

    def job(context: Context, stream: int) -> None:
        source = tensor if _is_piece(piece, whole, context.rank) else _apart(tensor, [out])
        _dense.collective(context, kind, out, source, reduction, root, stream, flat=True)

    return job


def in_turn(jobs: Sequence[Job]) -> Job:
    def job(context: Context, stream: int) -> None:
        for each in jobs:
            each(context, stream)

    return job


def _elements(tensor: Tensor, rows: Sequence[int], ranks: int) -> list[int]:
    length = tensor.shape[0] if tensor.ndim else 1
    if not rows and length % ranks == 0:
        rows = [length // ranks] * ranks
    if len(rows) != ranks or sum(rows) != length or min(rows) < 0:
        raise ArgumentError(
            f"the split sizes {list(rows)} do not divide {length} rows among {ranks} ranks"
        )
    row = math.prod(tensor.shape[1:])
    return [count * row for count in rows]


def all_to_all(
    out: Tensor, tensor: Tensor, out_rows: Sequence[int], rows: Sequence[int], ranks: int
) -> Job:
    """Always the uneven form: a rank with equal pieces cannot know that all ranks have them."""
    out_sizes, sizes = _elements(out, out_rows, ranks), _elements(tensor, rows, ranks)

    def job(context: Context, stream: int) -> None:
        source = _apart(tensor, [out])
        _dense.collective(
            context,
            _kinds.ALL_TO_ALL,
            out,
            source,
            NO_REDUCTION,
            0,
            stream,
            out_sizes,
            sizes,
            flat=True,
        )

    return job


def check_list(pieces: Sequence[Tensor], own: Tensor, rank: int, ranks: int) -> None:
    if len(pieces) != ranks:
        raise ArgumentError(f"the list has {len(pieces)} tensors, and the group {ranks} ranks")
    for piece in pieces:
        if piece.dtype != own.dtype:
            raise ArgumentError(f"the list holds {piece.dtype} and the tensor {own.dtype}")
    if pieces[rank].numel() != own.numel():
        raise ArgumentError(
            f"this rank's place in the list has {pieces[rank].numel()} elements, and its tensor "
            f"{own.numel()}"
        )


def _is_worth_joining(pieces: Sequence[Tensor]) -> bool:
    return len(pieces) > 2 and max(piece.nbytes for piece in pieces) <= _MOST_BYTES_TO_JOIN


def _sizes_if_uneven(pieces: Sequence[Tensor]) -> list[int] | None:
    sizes = [piece.numel() for piece in pieces]
    return sizes if min(sizes) < max(sizes) else None


def all_gather_list(outs: Sequence[Tensor], tensor: Tensor, rank: int) -> Job:
    def broadcasts(context: Context, stream: int) -> None:
        others = [*outs[:rank], *outs[rank + 1 :]]
        own = _apart(tensor, others if _is_piece(tensor, outs[rank]) else outs)
        for root, out in enumerate(outs):
            single(_kinds.BROADCAST, out, own if root == rank else out, root=root)(context, stream)

    def joined(context: Context, stream: int) -> None:
        counts = [out.numel() for out in outs]
        whole, sizes = tensor.new_empty(sum(counts)), _sizes_if_uneven(outs)
        _dense.collective(
            context, _kinds.ALL_GATHER, whole, tensor, NO_REDUCTION, 0, stream, sizes, flat=True
        )
        for out, piece in zip(outs, whole.split_with_sizes(counts), strict=True):
            _dense.fill(out, piece.view(out.shape))

    return joined if _is_worth_joining(outs) else broadcasts


def reduce_scatter_list(out: Tensor, tensors: Sequence[Tensor], reduction: Reduction) -> Job:
    def reductions(context: Context, stream: int) -> None:
        sources = [
            tensor if root == context.rank and _is_piece(tensor, out) else _apart(tensor, [out])
            for root, tensor in enumerate(tensors)
        ]
        for root, source in enumerate(sources):
            single(_kinds.REDUCE, out, source, reduction, root)(context, stream)

    def joined(context: Context, stream: int) -> None:
        whole = torch.cat([tensor.detach().reshape(-1) for tensor in tensors])
        sizes = _sizes_if_uneven(tensors)
        _dense.collective(
            context, _kinds.REDUCE_SCATTER, out, whole, reduction, 0, stream, None, sizes, flat=True
        )

    return joined if _is_worth_joining(tensors) else reductions


def exchange(kind: int, root: int, outs: dict[int, Tensor], tensors: dict[int, Tensor]) -> Job:
    """Lists as messages, by rank, so that nothing is joined. An empty collective of that kind goes
    first, and finds ranks that are in another call."""

    def job(context: Context, stream: int) -> None:
        rank, ranks = context.rank, context.size
        nothing = next(iter((outs or tensors).values())).new_empty(0)
        context.collective(kind, nothing, nothing, 0, root, stream)
        early = [out for peer, out in outs.items() if peer != rank]  # its own is written last
        sources = {peer: _dense.packed(_apart(tensor, early)) for peer, tensor in tensors.items()}
        rooms = {peer: _dense.room_for(out) for peer, out in outs.items() if peer != rank}
        sending = _kinds.SEND if stream else _kinds.SYNCHRONOUS_SEND
        for first in range(1, ranks, _PEERS_AT_ONCE):
            numbers = []
            for distance in range(first, min(first + _PEERS_AT_ONCE, ranks)):
                for how, side, peer in (
                    (_kinds.RECEIVE, rooms, (rank - distance) % ranks),
                    (sending, sources, (rank + distance) % ranks),
                ):
                    if peer in side:
                        numbers.append(
                            context.start_message(how, side[peer], None, peer, LIST_TAG, stream)
                        )
            _wait_for_all(context, numbers)
        for peer, room in rooms.items():
            _dense.fill(outs[peer], room)
        if rank in outs and rank in tensors:
            own = _apart(sources[rank].detach(), [outs[rank]])
            _dense.fill(outs[rank], own.view(outs[rank].shape))
        if stream:  # the next call's messages wait for these, even in another stream
            context.collective(kind, nothing, nothing, 0, root, stream)

    return job


def _wait_for_all(context: Context, numbers: Sequence[int]) -> None:
    if numbers:
        try:
            context.wait_message(numbers[0])
        finally:
            _wait_for_all(context, numbers[1:])


def all_reduce_sparse(tensor: Tensor, reduction: Reduction) -> Job:
    """Every rank gathers all entries, and adds them up in the order of the ranks."""
    if reduction != _kinds.to_reduction("sum") or tensor.layout is not torch.sparse_coo:
        raise ArgumentError("a sparse all-reduce takes the sum of tensors in COO layout")

    def job(context: Context, stream: int) -> None:
        def gather(rows: Tensor, counts: list[int]) -> Tensor:
            whole = rows.new_empty(sum(counts), *rows.shape[1:])
            context.collective(
                _kinds.ALL_GATHER, whole, rows.contiguous(), 0, 0, stream, counts, None
            )
            return whole

        own = tensor.detach().coalesce()
        header = own.indices().new_tensor([[own._nnz(), hash((*own.shape, own.sparse_dim()))]])
        counts, forms = gather(header, [1] * context.size).t().tolist()
        if len(set(forms)) > 1:
            raise ArgumentError("the ranks' sparse tensors differ in shape")
        indices, values = gather(own.indices().t(), counts).t(), gather(own.values(), counts)
        total = torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False)
        with torch.no_grad():
            tensor.copy_(total.coalesce())

    return job
