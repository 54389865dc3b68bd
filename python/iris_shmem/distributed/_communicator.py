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
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from .. import _core, _dense
from .._errors import ArgumentError, Error
from .._kinds import ANY, DEFAULT_STREAM, RECEIVE, SEND, SYNCHRONOUS_SEND
from ._work import HostWork, MessageWork, StreamWork

Job = Callable[[_core.Context, int], None]  # takes a context and a stream

_WATCH_SECONDS = 0.5
_MOST_DROPPED = 512  # open sends whose work the program has let go of

_live: set[Communicator] = set()
os.register_at_fork(after_in_child=_live.clear)


def _is_failing() -> bool:
    error = sys.exc_info()[1]
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


def _close_all() -> None:
    for communicator in list(_live):
        communicator.close()
    for communicator in list(_live):
        communicator.thread.join()


class Communicator:
    """Its thread closes it in the end, so that destroying a group need not wait for the peers."""

    def __init__(
        self, context: _core.Context, store: Any, label: str, root: Communicator | None
    ) -> None:
        self.context, self.root = context, root or self
        self._store, self._label = store, label
        self._teams: weakref.WeakSet[Communicator] = weakref.WeakSet()
        self._open: dict[int, Callable[[], object]] = {}  # how to end each open message
        self._dropped: collections.deque[int] = collections.deque()
        self._wake: queue.SimpleQueue[bool] = queue.SimpleQueue()  # True: close
        self._failure = ""
        self.is_closing = False
        if root:
            root._teams.add(self)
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
        if _is_failing():
            return self.abort("the group was destroyed")
        try:
            while self._dropped:
                self._end_message(self._dropped.popleft())
            self.flush()
        finally:
            with contextlib.suppress(dist.DistError):
                self._store.set(f"closed/{self.context.rank}", "")
            self.is_closing = True
            self._wake.put(True)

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
        while len(self._dropped) > _MOST_DROPPED:
            self._end_message(self._dropped.popleft())
        start = self.context.start_message
        return int(self._call(start, kind, tensor, origin, peer, tag, stream))

    def _track(self, work: Any, number: int, end: Callable[[], object], is_send: bool) -> Any:
        """A send whose work is dropped still has to be waited for, to free its place."""
        self._open[number] = end
        if is_send:
            weakref.finalize(work, self._note_drop, number).atexit = False
        return work

    def _note_drop(self, number: int) -> None:
        if number in self._open:
            self._dropped.append(number)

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
        for team in list(self._teams):
            team.thread.join()
        with contextlib.suppress(Error):
            self.context.close(True)
        _live.discard(self)


class CpuCommunicator(Communicator):
    """Collectives queue up. The thread runs them, or whoever needs their result first."""

    def __init__(
        self, context: _core.Context, store: Any, label: str, root: Communicator | None
    ) -> None:
        self._queue: collections.deque[tuple[Job, HostWork]] = collections.deque()
        self._turn = threading.Lock()
        self._awaited: dict[int, int] = {}  # the peer of each message that a thread waits for
        self._suspects: set[int] = set()
        super().__init__(context, store, label, root)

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

    def message(self, tensor: torch.Tensor, is_send: bool, peer: int, tag: int) -> Any:
        """As with gloo, a send ends only once it is received, so its rank may then exit."""
        room = _dense.packed(tensor) if is_send else _dense.room_for(tensor)
        origin = torch.empty(2, dtype=torch.int32) if peer == ANY else None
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


class GpuCommunicator(Communicator):
    """Calls go into the current stream, and with async_op=True into one of the group's own."""

    def __init__(
        self, context: _core.Context, store: Any, label: str, root: Communicator | None
    ) -> None:
        self.device = torch.device("cuda", context.gpu)
        self._own_stream = torch.cuda.Stream(self.device)
        # Jobs, which keep their operands from being reused, by the event behind each.
        self._held: dict[Any, tuple[Job, bool]] = {}
        super().__init__(context, store, label, root)

    def _check(self) -> None:
        """Later work has used the result of a call that failed in a stream, so the group ends."""
        try:
            self._call(self.context.check_kernels)
        except dist.DistBackendError as error:
            self.abort(str(error.__cause__))
            raise

    def run(self, job: Job, results: Sequence[torch.Tensor], is_async: bool) -> Any:
        self._check()
        current = torch.cuda.current_stream(self.device)
        if not is_async:
            return self._call(job, self.context, current.cuda_stream or DEFAULT_STREAM)
        self._own_stream.wait_stream(current)
        with torch.cuda.stream(self._own_stream):
            self._call(job, self.context, self._own_stream.cuda_stream)
        event = self._own_stream.record_event()
        is_captured = torch.cuda.is_current_stream_capturing()
        for earlier, (_, was_captured) in [] if is_captured else list(self._held.items()):
            if not (was_captured or earlier.query()):
                break
            self._held.pop(earlier, None)
        self._held[event] = job, is_captured
        release = partial(self._held.pop, event, None)
        return StreamWork(results, self._own_stream, lambda: event, self._check, release)

    def flush(self) -> None:
        for stream in (torch.cuda.current_stream(self.device), self._own_stream):
            self._call(self.context.sync, stream.cuda_stream or DEFAULT_STREAM)

    def message(self, tensor: torch.Tensor, is_send: bool, peer: int, tag: int) -> Any:
        self._check()
        stream = torch.cuda.current_stream(self.device)
        room = _dense.packed(tensor) if is_send else _dense.room_for(tensor)
        origin = tensor.new_empty(2, dtype=torch.int32) if peer == ANY else None
        handle = stream.cuda_stream or DEFAULT_STREAM
        number = self._start(SEND if is_send else RECEIVE, room, origin, peer, tag, handle)

        def end() -> Any:
            self._call(self.context.wait_message, number)
            if not is_send:
                with torch.cuda.stream(stream):
                    _dense.fill(tensor, room)
            return stream.record_event()

        work = StreamWork(
            [tensor],
            stream,
            lambda: self._end_message(number),
            self._check,
            source=lambda: peer if origin is None else int(origin[0]),
        )
        return self._track(work, number, end, is_send)
