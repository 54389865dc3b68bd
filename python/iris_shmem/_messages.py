"""Sends and receives with tags, on the current stream."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from . import _core
from ._errors import ArgumentError
from ._kinds import ANY, RECEIVE, SEND
from ._rank import Rank, tensor_calls

_Array = TypeVar("_Array")


class Message:
    """A send or a receive that has been started. Its tensor is the library's until wait()."""

    __module__ = "iris_shmem"

    def __init__(
        self,
        context: _core.Context,
        number: int,
        origin: Any,
        finish: Callable[[], None] | None = None,
    ) -> None:
        self._context, self._number, self._origin, self._finish = context, number, origin, finish

    def wait(self) -> None:
        """Holds the stream that it was started in, or on a CPU the caller, until it is complete."""
        number, self._number = self._number, 0
        if number:
            self._context.wait_message(number)
            if self._finish:
                self._finish()

    @property
    def origin(self) -> tuple[int, int]:
        """The sender and the tag, after wait(). For a wildcard on a GPU, it waits for the stream."""
        if self._number:
            raise ArgumentError("the message is still open; call wait() first")
        return int(self._origin[0]), int(self._origin[1])


class Messages(Rank):
    def isend(self, tensor: object, rank: int, tag: int = 0) -> Message:
        """Starts a send. Sends and receives may be started and waited for in any order."""
        if calls := tensor_calls():
            from ._dense import packed

            calls.refuse_tracers("isend() cannot be traced; use send()")
            tensor = packed(tensor)
        number = self._context.start_message(SEND, tensor, None, rank, tag, self._stream())
        return Message(self._context, number, (self.cur_rank, tag))

    def irecv(self, tensor: object, rank: int | None = None, tag: int | None = 0) -> Message:
        """Starts a receive into `tensor`, of the sender's size and type. None is any rank or tag."""
        if ANY in (rank, tag):
            raise ArgumentError("the rank or the tag is -1; None stands for any")
        found = None
        if rank is None or tag is None:
            found = np.empty(2, np.int32) if self._gpu < 0 else self._origin_on_gpu()
        wanted = ANY if rank is None else rank, ANY if tag is None else tag
        room, finish = tensor, None
        if calls := tensor_calls():
            from ._dense import fill, room_for

            calls.refuse_tracers("irecv() cannot be traced; use recv()")
            room = room_for(tensor)
            finish = partial(fill, tensor, room)
        number = self._context.start_message(RECEIVE, room, found, *wanted, self._stream())
        return Message(self._context, number, wanted if found is None else found, finish)

    def send(self, tensor: object, rank: int, tag: int = 0) -> None:
        """It may wait for the receive, so two ranks must not both send first in this way."""
        if calls := tensor_calls():
            calls.send(self, tensor, rank, tag)
        else:
            self.isend(tensor, rank, tag).wait()

    def recv(self, tensor: _Array, rank: int | None = None, tag: int | None = 0) -> _Array:
        if calls := tensor_calls():
            calls.recv(self, tensor, rank, tag)
        else:
            self.irecv(tensor, rank, tag).wait()
        return tensor

    def _origin_on_gpu(self) -> Any:
        torch = self._torch()
        return torch.empty(2, dtype=torch.int32, device=self.device)
