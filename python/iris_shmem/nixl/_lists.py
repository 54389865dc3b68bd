"""NIXL's descriptor lists, and their form as bytes."""

from __future__ import annotations

import enum
import operator
import struct
from collections.abc import Callable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from .._agent_blocks import Rows
from .._agent_pinning import pin
from .._core import pack_rows
from .._errors import ArgumentError, Error
from ._errors import nixlMismatchError, nixlNotFoundError

_ROW = struct.Struct("=3Q")
_HEADER = struct.Struct("<8s?BQ")
_MAGIC = b"irisdl\x00\x01"


class nixl_mem_t(enum.IntEnum):
    DRAM_SEG = 0
    VRAM_SEG = 1
    BLK_SEG = 2
    OBJ_SEG = 3
    FILE_SEG = 4


def check_table(array: NDArray[Any], columns: int) -> None:
    if array.ndim != 2 or array.shape[1] != columns:
        raise ValueError(f"the descriptors have the shape {array.shape}, not N x {columns}")
    if array.dtype != np.uint64 and array.dtype != np.int64:
        raise ValueError(f"the descriptors are of {array.dtype}, not int64 or uint64")


def _pack(descs: Any, fields: int) -> bytearray:
    try:
        return pack_rows(descs, fields)
    except Error as error:
        raise TypeError(str(error)) from None


def _as_bytes(meta: str | bytes) -> bytes:
    return meta.encode() if isinstance(meta, str) else bytes(memoryview(meta))


class _List(Rows):
    """Has no __len__, so that even an empty list is true."""

    __slots__ = ("_type",)
    _FIELDS = 3

    def __init__(self, type: nixl_mem_t, descs: Any = 0) -> None:
        self._type = type
        self._columns = 3
        if isinstance(descs, np.ndarray):
            check_table(descs, 3)
            self._table = descs.copy()
        elif isinstance(descs, (list, tuple)):
            self._table = _pack(descs, self._FIELDS)
        else:
            self._table = bytearray(operator.index(descs) * _ROW.size)

    def _bytes(self) -> bytearray:
        """NumPy copies a large table fastest, but only a bytearray can grow."""
        if not isinstance(self._table, bytearray):
            self._table = bytearray(self._table.tobytes())
        return self._table

    def _offset(self, index: SupportsIndex) -> int:
        if not 0 <= operator.index(index) < self.descCount():
            raise IndexError(f"there is no descriptor {index} in a list of {self.descCount()}")
        return operator.index(index) * _ROW.size

    def getType(self) -> nixl_mem_t:
        return self._type

    def descCount(self) -> int:
        return memoryview(self._table).nbytes // _ROW.size

    def isEmpty(self) -> bool:
        return not self.descCount()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        return self._type == other._type and self._bytes() == other._bytes()

    def __getitem__(self, index: SupportsIndex) -> tuple[Any, ...]:
        return _ROW.unpack_from(self._table, self._offset(index))

    def __setitem__(self, index: SupportsIndex, desc: tuple[Any, ...]) -> None:
        start = self._offset(index)
        self._bytes()[start : start + _ROW.size] = _pack([desc], self._FIELDS)

    def append(self, desc: tuple[Any, ...]) -> None:
        self._bytes().extend(_pack([desc], self._FIELDS))

    def addDesc(self, desc: tuple[Any, ...]) -> None:
        self.append(desc)

    def index(self, desc: tuple[Any, ...]) -> int:
        rows = np.frombuffer(self._table, np.uint64).reshape(-1, 3)
        matches = (rows == np.array(desc[:3], np.uint64)).all(axis=1)
        if not matches.any():
            raise nixlNotFoundError(f"{desc} is not in the list")
        return int(matches.argmax())

    def remDesc(self, index: SupportsIndex) -> None:
        start = self._offset(index)
        del self._bytes()[start : start + _ROW.size]

    def clear(self) -> None:
        self._table = bytearray()

    def print(self) -> None:
        print(self, *(self[index] for index in range(self.descCount())), sep="\n")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.descCount()} in {self._type.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return deserialize, (serialize(self),)


class nixlXferDList(_List):
    """Descriptors (address, length, device) for transfers."""

    __slots__ = ()


class nixlRegDList(_List):
    """Descriptors (address, length, device, meta) for registration."""

    __slots__ = ("_metas", "_storages")
    _FIELDS = 4

    def __init__(self, type: nixl_mem_t, descs: Any = 0) -> None:
        super().__init__(type, descs)
        # Weak references to the memory of tensors, by address and length.
        self._storages: dict[tuple[int, int], Callable[[], object]] = {}
        if isinstance(descs, (list, tuple)):
            self._metas = [_as_bytes(desc[3]) for desc in descs]
        else:
            self._metas = [b""] * self.descCount()

    def __getitem__(self, index: SupportsIndex) -> tuple[Any, ...]:
        return (*super().__getitem__(index), self._metas[index])

    def __setitem__(self, index: SupportsIndex, desc: tuple[Any, ...]) -> None:
        meta = _as_bytes(desc[3])
        super().__setitem__(index, desc)
        self._metas[index] = meta

    def append(self, desc: tuple[Any, ...]) -> None:
        meta = _as_bytes(desc[3])
        super().append(desc)
        self._metas.append(meta)

    def remDesc(self, index: SupportsIndex) -> None:
        super().remDesc(index)
        del self._metas[index]

    def clear(self) -> None:
        super().clear()
        self._metas.clear()

    def trim(self) -> nixlXferDList:
        trimmed = nixlXferDList(self._type)
        trimmed._table = self._bytes().copy()
        return trimmed

    def _pin(self, address: int, nbytes: int) -> object:
        """What keeps a descriptor's memory in place, if it was made from a tensor."""
        storage: Any = self._storages.get((address, nbytes), lambda: None)()
        if storage is None or not nbytes:
            return None
        if not 0 <= address - storage.data_ptr() <= storage.nbytes() - nbytes:
            raise ArgumentError("its tensor has moved since the list was made")
        return pin(storage)


def serialize(descs: _List) -> bytes:
    """A header, the rows, and for a registration list the lengths and bytes of its metas."""
    if not isinstance(descs, _List):
        raise TypeError(f"only descriptor lists can be serialized, not a {type(descs).__name__}")
    is_registration = isinstance(descs, nixlRegDList)
    metas = descs._metas if isinstance(descs, nixlRegDList) else []
    header = _HEADER.pack(_MAGIC, is_registration, descs._type, descs.descCount())
    lengths = struct.pack(f"<{len(metas)}Q", *map(len, metas))
    return b"".join([header, descs._table, lengths, *metas])


def deserialize(data: bytes) -> nixlXferDList | nixlRegDList:
    view = memoryview(data).cast("B")
    if len(view) < _HEADER.size or view[: len(_MAGIC)] != _MAGIC:
        raise nixlMismatchError(
            "these are not descriptors from this library's get_serialized_descs; "
            "both ends must use it, and nothing is unpickled"
        )
    _, is_registration, memory, count = _HEADER.unpack_from(view)
    rows_end = _HEADER.size + count * _ROW.size
    end = rows_end + 8 * count * is_registration
    metas = []
    if end <= len(view):
        for (length,) in struct.iter_unpack("<Q", view[rows_end:end]):
            metas.append(bytes(view[end : end + length]))
            end += length
    if end != len(view) or memory >= len(nixl_mem_t):
        raise nixlMismatchError("the serialized descriptors are cut short or damaged")
    descs = (nixlRegDList if is_registration else nixlXferDList)(nixl_mem_t(memory))
    descs._table = bytearray(view[_HEADER.size : rows_end])
    if isinstance(descs, nixlRegDList):
        descs._metas = metas
    return descs
