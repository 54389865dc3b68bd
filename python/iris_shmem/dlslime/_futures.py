"""DLSlime's futures. A failure raises, since programs do not look at what wait() returns."""

from __future__ import annotations

import struct
import threading
import time
from collections import deque

from .._agent import Agent
from .._errors import PeerError, StillRunningError, TimeoutError
from .._transfer import Transfer

IMMEDIATE = struct.Struct("<i")

_IMMEDIATE_SECONDS = 600.0
_SLICE_SECONDS = 0.05


class SlimeReadWriteFuture:
    def __init__(self, transfer: Transfer, agent: Agent) -> None:
        self._transfer = transfer
        self._agent = agent  # which would otherwise close with its endpoint

    def wait(self) -> int:
        self._transfer.wait()
        return 0

    def wait_for(self, timeout_seconds: float) -> int | None:
        """None while it is still running."""
        try:
            self._transfer.wait(max(timeout_seconds, 0))
        except StillRunningError:
            return None
        return 0


class Immediates:
    """Hands the values of write_with_imm() to futures, in the order in which those were made."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._lock = threading.Lock()
        self._waiting: deque[SlimeImmRecvFuture] = deque()
        self._gone: str | None = None

    def expect(self) -> SlimeImmRecvFuture:
        self._waiting.append(future := SlimeImmRecvFuture(self))
        return future

    def serve(self, future: SlimeImmRecvFuture) -> None:
        """Takes at most one event."""
        with self._lock:
            if future._value is not None:
                return
            event = self._agent.next_event(_SLICE_SECONDS)
            if event and event.kind == "notification":
                (self._waiting.popleft()._value,) = IMMEDIATE.unpack(event.data)
                self._gone = None
            elif event and event.kind in ("left", "died"):
                self._gone = event.peer
            elif not event and self._gone and not self._agent.peers():
                raise PeerError(f"the endpoint {self._gone!r} is gone")


class SlimeImmRecvFuture:
    def __init__(self, immediates: Immediates) -> None:
        self._immediates = immediates
        self._value: int | None = None

    def wait(self) -> int:
        deadline = time.monotonic() + _IMMEDIATE_SECONDS
        while self._value is None:
            if time.monotonic() > deadline:
                raise TimeoutError(f"no write_with_imm() came within {_IMMEDIATE_SECONDS:g} s")
            self._immediates.serve(self)
        return 0

    def imm_data(self) -> int:
        return self._value or 0
