"""The ways to name a file that is to be a region."""

from __future__ import annotations

import contextlib
import fcntl
import os
from collections.abc import Iterator
from typing import IO, Any

from ._errors import ArgumentError

File = str | bytes | os.PathLike[str] | int | IO[Any]


def is_read_only(descriptor: int) -> bool:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


def size_of(descriptor: int) -> int:
    """Only seeking tells that of a block device."""
    if size := os.fstat(descriptor).st_size:
        return size
    with contextlib.suppress(OSError):
        place = os.lseek(descriptor, 0, os.SEEK_CUR)
        size = os.lseek(descriptor, 0, os.SEEK_END)
        os.lseek(descriptor, place, os.SEEK_SET)
    return size


@contextlib.contextmanager
def opened(file: File, read_only: bool, creates: bool) -> Iterator[int]:
    if isinstance(file, str | bytes | os.PathLike):
        flags = os.O_RDONLY if read_only else os.O_RDWR | (os.O_CREAT if creates else 0)
        descriptor = os.open(file, flags | os.O_NONBLOCK, 0o666)  # or a pipe would wait
        try:
            yield descriptor
        finally:
            os.close(descriptor)
        return
    if not isinstance(file, int):
        file.flush()  # or its buffered bytes would land later, over the transfers'
    descriptor = file if isinstance(file, int) else file.fileno()
    if read_only and not is_read_only(descriptor):
        raise ArgumentError("read_only takes a path, or a file that is open only for reading")
    yield descriptor
