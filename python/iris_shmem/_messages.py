"""Sends and receives with tags, on the current stream."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from . import _core
from ._errors import ArgumentError
from ._rank import Rank

_Array = TypeVar("_Array")
_ANY = -1


class Message:
    """A send or a receive that has been started. Its tensor is the library's until wait()."""

    __module__ = "iris_shmem"

    def __init__(self, context: _core.Context, number: int, origin: Any) -> None:
        self._context, self._number, self._origin = context, number, origin

    def wait(self) -> None:
        """Holds the stream that it was started in, or on a CPU the caller, until it is complete."""
        number, self._number = self._number, 0
        if number:
            self._context.wait_message(number)

    @property
    def origin(self) -> tuple[int, int]:
        """The sender and the tag, after wait(). For a wildcard on a GPU, it waits for the stream."""
        if self._number:
            raise ArgumentError("the message is still open; call wait() first")
        return int(self._origin[0]), int(self._origin[1])


class Messages(Rank):
    def isend(self, tensor: object, rank: int, tag: int = 0) -> Message:
        """Starts a send. Sends and receives may be started and waited for in any order."""
        number = self._context.start_message(True, tensor, None, rank, tag, self._stream())
        return Message(self._context, number, (self.cur_rank, tag))

    def irecv(self, tensor: object, rank: int | None = None, tag: int | None = 0) -> Message:
        """Starts a receive into `tensor`, of the sender's size and type. None is any rank or tag."""
        if _ANY in (rank, tag):
            raise ArgumentError("the rank or the tag is -1; None stands for any")
        found = None
        if rank is None or tag is None:
            found = np.empty(2, np.int32) if self._gpu < 0 else self._origin_on_gpu()
        wanted = _ANY if rank is None else rank, _ANY if tag is None else tag
        number = self._context.start_message(False, tensor, found, *wanted, self._stream())
        return Message(self._context, number, wanted if found is None else found)

    def send(self, tensor: object, rank: int, tag: int = 0) -> None:
        """It may wait for the receive, so two ranks must not both send first in this way."""
        self.isend(tensor, rank, tag).wait()

    def recv(self, tensor: _Array, rank: int | None = None, tag: int | None = 0) -> _Array:
        self.irecv(tensor, rank, tag).wait()
        return tensor

    def _origin_on_gpu(self) -> Any:
        torch = self._torch()
        return torch.empty(2, dtype=torch.int32, device=self.device)
