"""NIXL's POSIX backend. A descriptor of a file is (offset, length, device)."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._agent_blocks import Rows
from .._errors import ArgumentError, NotFoundError, SystemCallError
from ._lists import nixlRegDList

_WHOLE_FILE = (1 << 41) - 1  # what a length of 0 means: the most that a region holds
_ACCESS = {b"ro": os.O_RDONLY, b"rw": os.O_RDWR}
_FLAGS = {
    b"create": os.O_CREAT,
    b"direct": os.O_DIRECT,
    b"noatime": os.O_NOATIME,
    b"sync": os.O_SYNC,
}


class _Part(NamedTuple):
    offset: int
    nbytes: int
    address: int
    file: tuple[int, int]  # its device and inode


def _split_meta(meta: bytes) -> tuple[bytes | None, int]:
    """A meta such as "rw,create:PATH" names the file. Otherwise the device is its descriptor."""
    modes, _, path = meta.partition(b":")
    access, *words = modes.split(b",")
    if access not in _ACCESS or not path:
        return None, 0
    if unknown := [word for word in words if word not in _FLAGS]:
        raise ArgumentError(f"{unknown[0]!r} is no way to open a file, in {meta!r}")
    return path, _ACCESS[access] | sum({_FLAGS[word] for word in words})


@contextlib.contextmanager
def _opened(device: int, path: bytes | None, flags: int) -> Iterator[int]:
    if path is None:
        yield device if device < 1 << 31 else -1
        return
    try:
        descriptor = os.open(path, flags | os.O_NONBLOCK, 0o644)
    except OSError as error:
        raise SystemCallError(str(error)) from None
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Files:
    """Knows the address that the agent has given to each registered part of a file."""

    def __init__(self, agent: _core.Agent) -> None:
        self._agent = agent
        self._lock = threading.Lock()
        self._parts: dict[int, list[_Part]] = {}  # by device

    def register(self, offset: int, length: int, device: int, meta: bytes) -> None:
        path, flags = _split_meta(meta)
        nbytes = length or _WHOLE_FILE
        with self._lock, _opened(device, path, flags) as descriptor:
            address = self._agent.register_file(descriptor, offset, nbytes, None)
            facts = os.fstat(descriptor)
            part = _Part(offset, nbytes, address, (facts.st_dev, facts.st_ino))
            parts = self._parts.setdefault(device, [])
            # A descriptor that was closed while registered gives its number to the next file.
            if parts and parts[0].file != part.file:
                self._agent.deregister(address, nbytes, None)
                raise ArgumentError(f"another file is still registered as device {device}")
            parts.append(part)

    def deregister(self, offset: int, length: int, device: int) -> None:
        with self._lock:
            parts = self._parts.get(device, [])
            wanted = (offset, length or _WHOLE_FILE)
            part = next((each for each in parts if each[:2] == wanted), None)
            if not part:
                raise NotFoundError(f"{length} bytes at {offset} of {device} are not registered")
            self._agent.deregister(part.address, part.nbytes, None)
            parts.remove(part)
            if not parts:
                del self._parts[device]

    def _table(self, devices: list[int]) -> NDArray[np.uint64]:
        """Rows of (device, offset, end, address) in order, without parts that lie within others."""
        rows: list[tuple[int, int, int, int]] = []
        with self._lock:
            for device in devices:
                for offset, nbytes, address, _ in sorted(self._parts.get(device, [])):
                    if not rows or rows[-1][0] != device or offset + nbytes > rows[-1][2]:
                        rows.append((device, offset, offset + nbytes, address))
        return np.array(rows or [(0, 0, 0, 0)], np.uint64)

    def to_addresses(self, descs: Rows) -> Rows:
        """The same rows, or runs, with addresses in place of their offsets."""
        rows = np.frombuffer(descs._table, np.uint64).reshape(-1, descs._columns).copy()
        offsets, lengths, devices = rows.T[:3]
        table = self._table(np.unique(devices).tolist())
        places = _last_at_or_before(table, devices, offsets) if len(table) > 1 else 0
        device, start, end, address = table[places].T
        strays = (device != devices) | (offsets < start) | (offsets > end)
        strays |= lengths > end - offsets
        if strays.any():
            raise NotFoundError(f"descriptor {strays.argmax()} is in no registered part of a file")
        offsets += address - start
        return Rows(rows, descs._columns)


def _last_at_or_before(table: NDArray[Any], devices: NDArray[Any], offsets: NDArray[Any]) -> Any:
    """For each descriptor, the table's last row that does not start behind it."""
    order = np.lexsort((np.r_[table[:, 1], offsets], np.r_[table[:, 0], devices]))
    places = np.empty_like(order)
    places[order] = np.maximum.accumulate(np.where(order < len(table), order, 0))
    return places[len(table) :]


def query(descs: nixlRegDList) -> list[dict[str, str] | None]:
    """For each meta, what is known of the file of that name."""
    answers: list[dict[str, str] | None] = []
    for path in descs._metas:
        try:
            facts = os.stat(path)
        except (OSError, ValueError):
            answers.append(None)
            continue
        numbers = {"size": facts.st_size, "mode": facts.st_mode, "mtime": int(facts.st_mtime)}
        answers.append({name: str(number) for name, number in numbers.items()})
    return answers
