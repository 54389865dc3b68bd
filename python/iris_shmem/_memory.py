"""The heap without PyTorch, peers' copies, and copies and signals from the host."""

from __future__ import annotations

import math
import struct
import sys
import zlib
from collections.abc import Callable
from typing import Any, Literal, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._arrays import Shape, check_shareable, to_numpy, to_shape, to_torch
from ._core import Buffer, constants, span_of
from ._errors import ArgumentError, MismatchError, OutOfMemoryError, UnsupportedError
from ._rank import Rank, look_up, tensor_calls

_Array = TypeVar("_Array")

_FORM_BYTES = 200

SIGNAL_OPS = {name: constants[f"IRIS_SIGNAL_{name.upper()}"] for name in ("set", "add")}
COMPARISONS = {
    name: constants[f"IRIS_CMP_{name.upper()}"] for name in ("eq", "ne", "gt", "ge", "lt", "le")
}
_ATOMIC_OPS = {
    name: constants[f"IRIS_ATOMIC_{name.upper()}"]
    for name in ("add", "and", "or", "xor", "min", "max", "xchg", "cas", "load")
}
_ATOMIC_FORMATS = dict(int32="i", uint32="I", int64="q", uint64="Q", float32="f", float64="d")


def count_bytes(shape: tuple[int, ...], item_bytes: int) -> int:
    size = math.prod(shape) * item_bytes
    if size > sys.maxsize:
        raise OutOfMemoryError(f"the shape {shape} is larger than any heap")
    return size


class Memory(Rank):
    def array(self, shape: Shape, dtype: DTypeLike = float) -> NDArray[Any]:
        """Collective. A NumPy array of zeros on the heap, which the cpu backend alone can offer."""
        with self._failing_together():
            if self._gpu >= 0:
                raise UnsupportedError(
                    f"NumPy cannot address a heap on {self.device}; use buffer() with read() and "
                    "write(), or pass backend='cpu' to iris()"
                )
            sizes, item = to_shape(shape), np.dtype(dtype)
            check_shareable(item)
            size = count_bytes(sizes, item.itemsize)
        return self._allocate(size, f"{sizes} of {item}", lambda raw: to_numpy(raw, sizes, item))

    def buffer(self, shape: Shape, dtype: DTypeLike = "uint8") -> Buffer:
        """Collective. Zeros on the heap, for any library's from_dlpack(). "bfloat16" works too."""
        with self._failing_together():
            sizes = to_shape(shape)
            name, item_bytes = _describe_for_dlpack(dtype)
            size = count_bytes(sizes, item_bytes)
        return self._allocate(size, f"{sizes} of {name}", lambda raw: raw.view(sizes, name))

    def is_symmetric(self, tensor: object) -> bool:
        """Whether a tensor, an array or a Buffer lies in this rank's heap. An empty one does."""
        return self._context.holds(tensor)

    def peer_view(self, tensor: _Array, rank: int) -> _Array:
        """That rank's copy of a tensor, array or Buffer of the heap, or of any view of one."""
        local: Any = tensor
        torch = sys.modules.get("torch")
        theirs = self._context.peer_buffer(local, rank)
        if isinstance(local, Buffer):
            return cast(_Array, theirs.view(local.shape, local.dtype))
        if isinstance(local, np.ndarray):
            first = local.ctypes.data - span_of(local, strided=True)[0]
            return cast(_Array, to_numpy(theirs, local.shape, local.dtype, local.strides, first))
        if torch and isinstance(local, torch.Tensor):
            return cast(_Array, to_torch(theirs, local.shape, local.dtype, local.stride()))
        raise TypeError(f"expected a tensor, a NumPy array or a Buffer, not {type(local).__name__}")

    def write(self, remote: object, local: object, rank: int) -> None:
        """Copies `local`, any memory, into that rank's copy of `remote`, on the current stream.

        The two have one type and shape, unless either is plain bytes.
        """
        if calls := tensor_calls():
            calls.write(self, remote, local, rank)
        else:
            self._move(remote, local, rank, True)

    def read(self, local: object, remote: object, rank: int) -> None:
        """The reverse of write(). With `local` in host memory, both are complete on return."""
        if calls := tensor_calls():
            calls.read(self, local, remote, rank)
        else:
            self._move(remote, local, rank, False)

    def signal(
        self, flag: object, value: int, rank: int, op: Literal["set", "add"] = "set"
    ) -> None:
        """Changes that rank's copy of one int64 of the heap, after the current stream's work."""
        self._signal_or_wait(flag, value, look_up(SIGNAL_OPS, "op", op), rank)

    def wait(
        self, flag: object, value: int, cmp: Literal["eq", "ne", "gt", "ge", "lt", "le"] = "ge"
    ) -> None:
        """Holds the current stream until this rank's `flag`, unsigned, compares so with `value`."""
        self._signal_or_wait(flag, value, look_up(COMPARISONS, "cmp", cmp), self.cur_rank)

    def atomic(
        self, remote: Any, value: float, rank: int, op: str = "add", expected: float | None = None
    ) -> int | float:
        """Changes that rank's copy of one element of the heap, and returns what was there.

        `op` is "add", "and", "or", "xor", "min", "max" or "xchg", or "cas" with `expected`, or
        "load", which ignores `value`. It follows the current stream's work, and waits.
        """
        code = look_up(_ATOMIC_OPS, "op", op)
        if (op == "cas") == (expected is None):
            raise ArgumentError('`expected` goes with op="cas", and only with that')
        name = str(getattr(remote, "dtype", type(remote).__name__)).removeprefix("torch.")
        if name not in _ATOMIC_FORMATS:
            raise ArgumentError(f"remote is {name}; atomics take {', '.join(_ATOMIC_FORMATS)}")
        element = struct.Struct(_ATOMIC_FORMATS[name])

        def call() -> int | float:
            try:
                operands = element.pack(value), element.pack(expected or 0)
            except (struct.error, OverflowError) as error:
                raise ArgumentError(f"an operand does not fit {name}: {error}") from None
            old = self._context.atomic(remote, code, *operands, rank, self._stream())
            return cast(float, element.unpack(old)[0])

        calls = tensor_calls()
        return cast(float, calls.outside_graphs(call)) if calls else call()

    def _signal_or_wait(self, flag: object, value: int, how: int, rank: int) -> None:
        if calls := tensor_calls():
            calls.signal(self, flag, value, how, rank)
        else:
            self._signal(flag, value, how, rank)

    def _signal(self, flag: object, value: int, how: int, rank: int) -> None:
        self._context.signal(flag, value, how, rank, self._stream())

    def _move(self, remote: object, local: object, rank: int, outward: bool) -> None:
        self._context.move(remote, local, rank, outward, self._stream())

    def _allocate(
        self,
        size: int,
        form: str,
        adopt: Callable[[Buffer], _Array],
        fill: Callable[[_Array], object] | None = None,
    ) -> _Array:
        """`form` gives the shape, type and layout. A peer's copy is taken to have this rank's."""
        raw = self._context.allocate(size)
        checksum = zlib.crc32(form.encode()).to_bytes(4, "little")
        notes = self._context.host_all_gather(checksum + bytes([fill is not None]))
        sums = [notes[at : at + 4] for at in range(0, len(notes), 5)]
        if odd := next((rank for rank, theirs in enumerate(sums) if theirs != sums[0]), 0):
            del raw
            forms = self._context.host_all_gather(form.encode()[:_FORM_BYTES].ljust(_FORM_BYTES))
            first, other = (
                forms[rank * _FORM_BYTES :][:_FORM_BYTES].decode(errors="replace").rstrip()
                for rank in (0, odd)
            )
            raise MismatchError(f"rank 0 asked for {first} and rank {odd} for {other}")
        if not any(notes[4::5]):
            return adopt(raw)
        with self._failing_together():
            result = adopt(raw)
            if fill:
                fill(result)
        self._meet(True)  # or a fill might erase what a faster peer writes
        return result


def _describe_for_dlpack(dtype: DTypeLike) -> tuple[str, int]:
    if isinstance(dtype, str) and dtype == "bfloat16":
        return dtype, 2
    item = np.dtype(dtype)
    if item.kind not in "biufc" or item.char in "gG" or not item.isnative:
        raise ArgumentError(f"DLPack has no type for {item}")
    return item.name, item.itemsize
