"""What a call with async_op=True returns."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .._bootstrap import poll

NO_TIMEOUT = timedelta(0)


def _still_running(timeout: timedelta) -> Any:
    seconds = timeout.total_seconds()
    return dist.DistBackendError(f"the wait timed out after {seconds:g} s; the work goes on")


def _is_stack_deep() -> bool:
    """Calls from C count towards the limit too, so it leaves them room."""
    try:
        sys._getframe(sys.getrecursionlimit() // 4)
    except ValueError:
        return False
    return True


class _Work(dist.Work):
    """It has no get_future_result(): PyTorch would call that for every work, at a thread each."""

    def __init__(self, results: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self._results = list(results)

    def result(self) -> list[torch.Tensor]:
        return self._results

    def synchronize(self) -> None:
        self.wait()

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        raise NotImplementedError


class HostWork(_Work):
    """Work that some thread runs. `drive` runs it in the caller, unless another has begun."""

    def __init__(self, results: Sequence[torch.Tensor], drive: Callable[[HostWork], None]) -> None:
        super().__init__(results)
        self._drive = drive
        self._lock = threading.Lock()
        self._running = threading.Lock()  # held until it is done
        self._running.acquire()
        self._futures: list[Any] = []
        self._error: BaseException | None = None
        self.is_done = False

    def finish(self, error: BaseException | None) -> None:
        with self._lock:
            self._error, self.is_done = error, True
        self._running.release()

    def run_callbacks(self) -> None:
        with self._lock:
            futures, self._futures = self._futures, []
        for future in futures:
            future.set_result(None)

    def _outcome(self, *_: object) -> list[torch.Tensor]:
        if self._error:
            raise self._error
        return self._results

    def _move_on(self) -> None:
        """Sees to it that the work ends even if nobody waits."""

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        if timeout:
            self._move_on()
        elif not self.is_done:
            self._drive(self)
        if not self.is_done:
            if not self._running.acquire(timeout=timeout.total_seconds() or -1):
                raise _still_running(timeout)
            self._running.release()
        self._outcome()
        return True

    def is_completed(self) -> bool:
        self._move_on()
        return self.is_done

    def get_future(self) -> Any:
        # Only an exception from a callback marks a future as failed for PyTorch's C++ code too.
        done = torch.futures.Future()
        outcome = done.then(self._outcome)
        with self._lock:
            self._futures.append(done)
        if self.is_completed() and _is_stack_deep():
            # Callbacks that each start the next work would nest without end.
            threading.Timer(0.001, self.run_callbacks).start()
        elif self.is_done:
            self.run_callbacks()
        return outcome


class MessageWork(HostWork):
    """The library moves a message on by itself, and only a wait tells when it is done."""

    def __init__(self, results: Sequence[torch.Tensor], await_end: Callable[[], int]) -> None:
        super().__init__(results, MessageWork._await)
        self._await_end = await_end
        self._unclaimed = threading.Lock()
        self._source = -1

    def _run(self) -> None:
        error = None
        try:
            self._source = self._await_end()
        except BaseException as failure:
            error = failure
        self.finish(error)
        self.run_callbacks()

    def _await(self) -> None:
        if self._unclaimed.acquire(blocking=False):
            self._run()

    def _move_on(self) -> None:
        if self._unclaimed.acquire(blocking=False):
            threading.Thread(target=self._run, name="iris-message", daemon=True).start()

    def source_rank(self) -> int:
        return self._source


class StreamWork(_Work):
    """Work in a GPU's stream. As with NCCL, waiting holds the current stream and not the host.

    `end` enqueues what is left of it, and gives an event behind that. `release` lets go of the
    operands, once the current stream is ordered after it.
    """

    def __init__(
        self,
        results: Sequence[torch.Tensor],
        stream: Any,
        end: Callable[[], Any],
        check: Callable[[], None],
        release: Callable[[], object] = lambda: None,
        source: Callable[[], int] = lambda: -1,
    ) -> None:
        super().__init__(results)
        self._stream, self._end, self._check = stream, end, check
        self._release, self._source = release, source
        self._event: Any = None

    def _last_event(self) -> Any:
        if self._event is None:
            self._event = self._end()
        return self._event

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        torch.cuda.current_stream(self._stream.device).wait_event(self._last_event())
        self._release()
        if timeout and not poll(self._last_event().query, timeout.total_seconds()):
            raise _still_running(timeout)
        self._check()
        return True

    def block_current_stream(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        is_done = bool(self._last_event().query())
        self._check()
        return is_done

    def get_future(self) -> Any:
        self._last_event()
        future = torch.futures.Future(devices=[self._stream.device])
        with torch.cuda.stream(self._stream):
            future.set_result(self._results)
        return future

    def source_rank(self) -> int:
        self._last_event().synchronize()
        self._check()
        return self._source()


class JoinedWork(_Work):
    """Several, as one."""

    def __init__(self, works: Sequence[Any]) -> None:
        super().__init__([tensor for work in works for tensor in work.result()])
        self._works = works

    def wait(self, timeout: timedelta = NO_TIMEOUT) -> bool:
        return all(work.wait(timeout) for work in self._works)

    def is_completed(self) -> bool:
        return all([work.is_completed() for work in self._works])

    def get_future(self) -> Any:
        def outcome(futures: Any) -> list[torch.Tensor]:
            return [tensor for future in futures.value() for tensor in future.wait()]

        if not (self._works and isinstance(self._works[0], StreamWork)):
            futures = [work.get_future() for work in self._works]
            return torch.futures.collect_all(futures).then(outcome)
        stream = self._works[0]._stream
        joined = torch.futures.Future(devices=[stream.device])
        with torch.cuda.stream(stream):
            for work in self._works:
                stream.wait_event(work._last_event())
            joined.set_result(self._results)
        return joined
