"""Collectives on the current stream, and broadcasting a Python value.

Operands are tensors, or contiguous arrays or Buffers, on the rank's device, on the heap or not.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from . import _kinds, _values
from ._errors import ArgumentError
from ._rank import Rank, tensor_calls

_Array = TypeVar("_Array")

# A broadcast starts with one message of this size: the length, a flag, and what fits of the value.
_FIRST_MESSAGE_BYTES, _LENGTH_BYTES, _HEADER_BYTES = 256, 8, 9


class Collectives(Rank):
    def all_reduce(self, tensor: _Array, op: Any = "sum", *, out: _Array | None = None) -> _Array:
        """In place, or into `out`. `op` is a ReduceOp of PyTorch, or its name in lower case."""
        return self._collective(_kinds.ALL_REDUCE, tensor if out is None else out, tensor, op)

    def reduce(
        self, tensor: _Array, root: int = 0, op: Any = "sum", *, out: _Array | None = None
    ) -> _Array:
        """all_reduce(), but only `root` gets the result."""
        return self._collective(_kinds.REDUCE, tensor if out is None else out, tensor, op, root)

    def scan(self, tensor: _Array, op: Any = "sum", *, out: _Array | None = None) -> _Array:
        """all_reduce() over the ranks from 0 up to this one."""
        return self._collective(_kinds.SCAN, tensor if out is None else out, tensor, op)

    def reduce_scatter(
        self, out: _Array, tensor: object, op: Any = "sum", *, sizes: Sequence[int] | None = None
    ) -> _Array:
        """`out` becomes the reduction of this rank's piece of every rank's `tensor`.

        Here and below, `sizes` gives each rank's piece in rows. Otherwise the pieces are equal.
        """
        return self._collective(_kinds.REDUCE_SCATTER, out, tensor, op, sizes=sizes)

    def all_gather(
        self, out: _Array, tensor: object, *, sizes: Sequence[int] | None = None
    ) -> _Array:
        """Piece r of `out` becomes the `tensor` of rank r."""
        return self._collective(_kinds.ALL_GATHER, out, tensor, out_sizes=sizes)

    def all_to_all(
        self,
        out: _Array,
        tensor: object,
        out_sizes: Sequence[int] | None = None,
        sizes: Sequence[int] | None = None,
    ) -> _Array:
        """Piece r of `out` becomes this rank's piece of the `tensor` of rank r."""
        return self._collective(_kinds.ALL_TO_ALL, out, tensor, out_sizes=out_sizes, sizes=sizes)

    def gather(self, out: _Array, tensor: object, root: int = 0) -> _Array:
        """all_gather(), but the other ranks than `root` may pass None as `out`."""
        return self._collective(_kinds.GATHER, out, tensor, root=root)

    def scatter(self, out: _Array, tensor: object, root: int = 0) -> _Array:
        """`out` becomes this rank's piece of the `tensor` of `root`. The others may pass None."""
        return self._collective(_kinds.SCATTER, out, tensor, root=root)

    def broadcast_(self, tensor: _Array, source_rank: int = 0) -> _Array:
        """Overwrites `tensor` with that of `source_rank`."""
        return self._collective(_kinds.BROADCAST, tensor, tensor, root=source_rank)

    def stream_barrier(self) -> None:
        """Later work in the current stream starts once every rank's stream has come this far."""
        if calls := tensor_calls():
            calls.barrier(self, False)
        else:
            self._meet(False)

    def broadcast(self, value: Any = None, source_rank: int = 0, *, src: int | None = None) -> Any:
        """The `value` of `source_rank`, or `src`, on every rank: plain data, arrays and tensors."""
        source_rank = source_rank if src is None else src
        first, data, failure = bytearray(_FIRST_MESSAGE_BYTES), bytearray(), None
        room = _FIRST_MESSAGE_BYTES - _HEADER_BYTES
        if self.cur_rank == source_rank:
            try:
                data = _values.encode(value)
            except Exception as error:
                data, failure = _values.encode(str(error)), error
            first[:_LENGTH_BYTES] = len(data).to_bytes(_LENGTH_BYTES, "little")
            first[_LENGTH_BYTES] = failure is not None
            first[_HEADER_BYTES : _HEADER_BYTES + len(data)] = data[:room]
        self._context.host_broadcast(first, source_rank)
        length = int.from_bytes(first[:_LENGTH_BYTES], "little")
        if length <= room:
            data = first[_HEADER_BYTES : _HEADER_BYTES + length]
        else:
            data = data or bytearray(length)
            self._context.host_broadcast(data, source_rank)
        result = _values.decode(data, self.device)
        if first[_LENGTH_BYTES]:
            raise ArgumentError(f"on rank {source_rank}: {result}") from failure
        return result

    def _collective(
        self,
        kind: int,
        out: _Array,
        tensor: object,
        op: Any = None,
        root: int = 0,
        out_sizes: Sequence[int] | None = None,
        sizes: Sequence[int] | None = None,
    ) -> _Array:
        try:
            reduction = _kinds.to_reduction(op) if kind in _kinds.REDUCING else _kinds.NO_REDUCTION
        except ArgumentError:
            _kinds.refuse(self._context, self._next_stream())
            raise
        if calls := tensor_calls():
            out = calls.collective(self, kind, out, tensor, reduction, root, out_sizes, sizes)
        else:
            stream = self._next_stream()
            self._context.collective(
                kind, out, tensor, reduction.code, root, stream, out_sizes, sizes
            )
        return out
