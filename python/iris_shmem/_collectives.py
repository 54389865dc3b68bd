"""Collectives on the current stream, and broadcasting a Python value.

Operands are contiguous tensors, arrays or Buffers on the rank's device, on the heap or not.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any, TypeVar

from . import _values
from ._core import constants
from ._errors import ArgumentError
from ._rank import Rank, look_up

_Array = TypeVar("_Array")

_OPS = {
    **{name: constants[f"IRIS_{name.upper()}"] for name in ("sum", "min", "max", "avg", "product")},
    **{f"b{name}": constants[f"IRIS_BIT_{name.upper()}"] for name in ("and", "or", "xor")},
}
_STREAM_BARRIER = constants["STREAM_BARRIER"]
_BROADCAST = constants["BROADCAST"]
_ALL_GATHER = constants["ALL_GATHER"]
_ALL_TO_ALL = constants["ALL_TO_ALL"]
_REDUCE_SCATTER = constants["REDUCE_SCATTER"]
_ALL_REDUCE = constants["ALL_REDUCE"]
_GATHER = constants["GATHER"]
_SCATTER = constants["SCATTER"]
_REDUCE = constants["REDUCE"]
_SCAN = constants["SCAN"]
_REFUSAL = constants["REFUSAL"]

# A broadcast starts with one message of this size: the length, a flag, and what fits of the value.
_FIRST_MESSAGE_BYTES, _LENGTH_BYTES, _HEADER_BYTES = 256, 8, 9


class Collectives(Rank):
    def all_reduce(self, tensor: _Array, op: Any = "sum", *, out: _Array | None = None) -> _Array:
        """In place, or into `out`. `op` is a ReduceOp of PyTorch, or its name in lower case."""
        result = tensor if out is None else out
        self._context.collective(_ALL_REDUCE, result, tensor, self._op(op), 0, self._next_stream())
        return result

    def reduce(
        self, tensor: _Array, root: int = 0, op: Any = "sum", *, out: _Array | None = None
    ) -> _Array:
        """all_reduce(), but only `root` gets the result."""
        result = tensor if out is None else out
        self._context.collective(_REDUCE, result, tensor, self._op(op), root, self._next_stream())
        return result

    def scan(self, tensor: _Array, op: Any = "sum", *, out: _Array | None = None) -> _Array:
        """all_reduce() over the ranks from 0 up to this one."""
        result = tensor if out is None else out
        self._context.collective(_SCAN, result, tensor, self._op(op), 0, self._next_stream())
        return result

    def reduce_scatter(
        self, out: _Array, tensor: object, op: Any = "sum", *, sizes: Sequence[int] | None = None
    ) -> _Array:
        """`out` becomes the reduction of this rank's piece of every rank's `tensor`.

        Here and below, `sizes` gives each rank's piece in rows. Otherwise the pieces are equal.
        """
        code, stream = self._op(op), self._next_stream()
        self._context.collective(_REDUCE_SCATTER, out, tensor, code, 0, stream, None, sizes)
        return out

    def all_gather(
        self, out: _Array, tensor: object, *, sizes: Sequence[int] | None = None
    ) -> _Array:
        """Piece r of `out` becomes the `tensor` of rank r."""
        self._context.collective(_ALL_GATHER, out, tensor, 0, 0, self._next_stream(), sizes, None)
        return out

    def all_to_all(
        self,
        out: _Array,
        tensor: object,
        out_sizes: Sequence[int] | None = None,
        sizes: Sequence[int] | None = None,
    ) -> _Array:
        """Piece r of `out` becomes this rank's piece of the `tensor` of rank r."""
        stream = self._next_stream()
        self._context.collective(_ALL_TO_ALL, out, tensor, 0, 0, stream, out_sizes, sizes)
        return out

    def gather(self, out: _Array, tensor: object, root: int = 0) -> _Array:
        """all_gather(), but the other ranks than `root` may pass None as `out`."""
        self._context.collective(_GATHER, out, tensor, 0, root, self._next_stream())
        return out

    def scatter(self, out: _Array, tensor: object, root: int = 0) -> _Array:
        """`out` becomes this rank's piece of the `tensor` of `root`. The others may pass None."""
        self._context.collective(_SCATTER, out, tensor, 0, root, self._next_stream())
        return out

    def broadcast_(self, tensor: _Array, source_rank: int = 0) -> _Array:
        """Overwrites `tensor` with that of `source_rank`."""
        self._context.collective(_BROADCAST, tensor, tensor, 0, source_rank, self._next_stream())
        return tensor

    def stream_barrier(self) -> None:
        """Later work in the current stream starts once every rank's stream has come this far."""
        self._context.collective(_STREAM_BARRIER, None, None, 0, 0, self._next_stream())

    def broadcast(self, value: Any = None, source_rank: int = 0) -> Any:
        """The `value` of `source_rank`, on every rank: plain data, arrays and tensors."""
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

    def _op(self, op: Any) -> int:
        if op.__class__ is str and op in _OPS:
            return _OPS[op]
        name = getattr(getattr(op, "op", op), "name", None)
        try:
            return look_up(_OPS, "op", name.lower() if isinstance(name, str) else op)
        except ArgumentError:
            try:
                self._context.collective(_REFUSAL, None, None, 0, 0, self._next_stream())
            except ArgumentError:
                pass  # a refusal always fails, on the other ranks too
            raise

    def _next_stream(self) -> int:
        """The current stream, which barrier() then waits for too."""
        if self._gpu < 0:
            return 0
        stream = self._stream()
        if stream and not sys.modules["torch"].cuda.is_current_stream_capturing():
            self._collective_stream = stream
        return stream
