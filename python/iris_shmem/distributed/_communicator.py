"""A group's context on one device, with the order of its calls, its errors and its end."""

from __future__ import annotations

import collections
import contextlib
import multiprocessing.util
import os
import queue
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Union

import torch
import torch.distributed as dist

from .. import _core, _dense
from .._errors import ArgumentError, Error
from .._kinds import ANY, RECEIVE, SYNCHRONOUS_SEND
from .._log import logger
from ._work import HostWork, MessageWork

Job = Callable[[_core.Context, int], None]  # takes a context and a stream
# A context that a communicator is the first team of, or the communicator that is.
Owner = Union[_core.Context, "Communicator"]

_WATCH_SECONDS = 0.5
# Of open sends whose work the program has let go of.
_MOST_DROPPED, _MOST_DROPPED_BYTES = 512, 16 << 20

_live: set[Communicator] = set()
os.register_at_fork(after_in_child=_live.clear)


def is_failing() -> bool:
    error = sys.exc_info()[1]
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


def _close_all() -> None:
    for communicator in list(_live):
        if is_failing():
            communicator.abort("the process failed")
        communicator.close()
    for communicator in list(_live):
        communicator.thread.join()


class Communicator:
    """Its thread closes it in the end, so that destroying a group need not wait for the peers."""

    def __init__(self, context: _core.Context, store: Any, label: str, owner: Owner) -> None:
        self.context = context
        self.root: Communicator = owner if isinstance(owner, Communicator) else self
        self._owned = None if isinstance(owner, Communicator) else owner
        self._store, self._label = store, label
        self._teams: weakref.WeakSet[Communicator] = weakref.WeakSet()
        self._open: dict[int, Callable[[], object]] = {}  # how to end each open message
        self._dropped: collections.deque[tuple[int, int]] = collections.deque()  # and its bytes
        self._wake: queue.SimpleQueue[bool] = queue.SimpleQueue()  # True: close
        self._failure = ""
        self.is_closing = False
        if self.root is not self:
            self.root._teams.add(self)
        if not _live:  # unlike atexit, this also runs in a child of multiprocessing
            multiprocessing.util.Finalize(None, _close_all, exitpriority=0)
        _live.add(self)
        self.thread = threading.Thread(target=self._serve, name="iris-group", daemon=True)
        self.thread.start()

    def run(self, job: Job, results: Sequence[torch.Tensor], is_async: bool) -> Any:
        """Runs a collective after the earlier ones. The work is None unless `is_async`."""
        raise NotImplementedError

    def message(self, tensor: torch.Tensor, is_send: bool, peer: int, tag: int) -> Any:
        raise NotImplementedError

    def flush(self) -> None:
        """Returns when the collectives so far are complete."""
        raise NotImplementedError

    def abort(self, why: str = "the group was aborted") -> None:
        self._failure = self._failure or why
        self.is_closing = True
        self.context.close(False)
        self._wake.put(True)

    def close(self) -> None:
        if self.is_closing:
            return
        try:
            self._end_dropped()
            self.flush()
        except dist.DistBackendError as error:
            logger.warning("[Iris] work was lost when a group was destroyed: %s", error)
            self.abort(str(error.__cause__))
        finally:
            with contextlib.suppress(dist.DistError):
                self._store.set(f"closed/{self.context.rank}", "")
            self.is_closing = True
            self._wake.put(True)

    def set_timeout(self, seconds: float) -> None:
        for context in filter(None, [self.context, self._owned]):
            context.set_timeout(seconds)

    def has_teams(self) -> bool:
        return any(not team.is_closing for team in self._teams)

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Error as error:
            if isinstance(error, ArgumentError) and not self._failure:
                raise
            raise dist.DistBackendError(f"{self._label}: {self._failure or error}") from error

    def _start(self, kind: int, tensor: Any, origin: Any, peer: int, tag: int, stream: int) -> int:
        if len(self._dropped) > _MOST_DROPPED:
            self._end_dropped(_MOST_DROPPED)
        if self._dropped and sum(size for _, size in self._dropped.copy()) > _MOST_DROPPED_BYTES:
            self._release_dropped()
        start = self.context.start_message
        return int(self._call(start, kind, tensor, origin, peer, tag, stream))

    def _track(self, work: Any, number: int, end: Callable[[], object], is_send: bool) -> Any:
        """A send whose work is dropped still has to be waited for, to free its place."""
        self._open[number] = end
        if is_send:
            weakref.finalize(work, self._note_drop, number, work.result()[0].nbytes).atexit = False
        return work

    def _note_drop(self, number: int, size: int) -> None:
        if number in self._open:
            self._dropped.append((number, size))

    def _end_dropped(self, kept: int = 0) -> None:
        with contextlib.suppress(IndexError):  # another thread has taken the last
            while len(self._dropped) > kept:
                self._end_message(self._dropped.popleft()[0])

    def _release_dropped(self) -> None:
        """Lets go of their tensors, without making the caller wait for a receiver."""
        self._end_dropped()

    def _end_message(self, number: int) -> Any:
        return self._open.pop(number, lambda: None)()

    def _step(self, is_idle: bool) -> None:
        """The thread's part, when it is woken and now and then."""

    def _serve(self) -> None:
        while True:
            try:
                if self._wake.get(timeout=_WATCH_SECONDS):
                    break
                self._step(False)
            except queue.Empty:
                self._step(True)
        self._step(False)
        # The peers may still need this rank's memory, and any rank's leaving ends their waits. If
        # they fail or never come, their own calls say so.
        is_whole = not self._failure
        try:
            self.context.close(True)
        except Error:
            is_whole = False
        for team in list(self._teams):
            team.thread.join()
        if self._owned:
            with contextlib.suppress(Error):
                self._owned.close(is_whole)
        _live.discard(self)


class CpuCommunicator(Communicator):
    """Collectives queue up. The thread runs them, or whoever needs their result first."""

    def __init__(self, context: _core.Context, store: Any, label: str, owner: Owner) -> None:
        self._queue: collections.deque[tuple[Job, HostWork]] = collections.deque()
        self._turn = threading.Lock()
        self._awaited: dict[int, int] = {}  # the peer of each message that a thread waits for
        self._suspects: set[int] = set()
        self._releaser: threading.Thread | None = None
        super().__init__(context, store, label, owner)

    def run(self, job: Job, results: Sequence[torch.Tensor], is_async: bool) -> Any:
        if not is_async and not self._queue:
            with self._turn:
                return self._call(job, self.context, 0)
        work = HostWork(results, self._drive)
        self._queue.append((job, work))
        if not is_async:
            work.wait()
            return None
        # A future's callback may wait for the work that it starts.
        if self.is_closing or threading.current_thread() is self.thread:
            self._drive(work)
        else:
            self._wake.put(False)
        return work

    def _drive(self, until: HostWork | None = None) -> None:
        while self._queue and not (until and until.is_done):
            with self._turn:
                if not self._queue or (until and until.is_done):
                    return
                job, work = self._queue.popleft()
                error = None
                try:
                    self._call(job, self.context, 0)
                except BaseException as failure:
                    error = failure
                work.finish(error)
            work.run_callbacks()
            if error and not isinstance(error, Exception):
                raise error

    def flush(self) -> None:
        self.run(lambda context, stream: None, [], False)

    def close(self) -> None:
        if self._releaser:
            self._releaser.join()
        super().close()

    def message(self, tensor: torch.Tensor, is_send: bool, peer: int, tag: int) -> Any:
        """As with gloo, a send ends only once it is received, so its rank may then exit."""
        room = _dense.packed(tensor) if is_send else _dense.room_for(tensor)
        origin = tensor.new_empty(2, dtype=torch.int32) if peer == ANY else None
        number = self._start(SYNCHRONOUS_SEND if is_send else RECEIVE, room, origin, peer, tag, 0)

        def end() -> int:
            self._awaited[number] = peer
            try:
                self._call(self.context.wait_message, number)
            finally:
                del self._awaited[number]
            if not is_send:
                _dense.fill(tensor, room)
            return peer if origin is None else int(origin[0])

        work = MessageWork([tensor], lambda: self._end_message(number))
        return self._track(work, number, end, is_send)

    def _release_dropped(self) -> None:
        def release() -> None:
            try:
                self._end_dropped()
            except (dist.DistBackendError, ArgumentError) as error:
                self.abort(f"a send that nobody waited for failed: {error.__cause__ or error}")

        if not (self._releaser and self._releaser.is_alive()):
            self._releaser = threading.Thread(target=release, name="iris-message", daemon=True)
            self._releaser.start()

    def _step(self, is_idle: bool) -> None:
        self._drive()
        if is_idle:
            with contextlib.suppress(dist.DistError):
                self._watch_messages()

    def _watch_messages(self) -> None:
        """A rank that closes waits for the others, so nothing else would end a wait for it."""
        suspects, self._suspects = self._suspects, set()
        others = [rank for rank in range(self.context.size) if rank != self.context.rank]
        for number, peer in list(self._awaited.items()):
            if self._store.check(
                [f"closed/{rank}" for rank in (others if peer == ANY else [peer])]
            ):
                self._suspects.add(number)
                if number in suspects:
                    who = "every other rank" if peer == ANY else f"rank {peer}"
                    self.abort(f"{who} has destroyed the group or exited, without this message")
