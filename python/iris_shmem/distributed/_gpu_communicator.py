"""A group's context on a GPU, with NCCL's rules for streams."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from .. import _core, _dense
from .._kinds import ANY, DEFAULT_STREAM, RECEIVE, SEND
from ._communicator import Communicator, Job, Owner, is_failing
from ._work import StreamWork


class GpuCommunicator(Communicator):
    """Calls go into the current stream, and with async_op=True into one of the group's own."""

    def __init__(self, context: _core.Context, store: Any, label: str, owner: Owner) -> None:
        self.device = torch.device("cuda", context.gpu)
        self._own_stream = torch.cuda.Stream(self.device)
        # By peer and direction, so that waiting for one message holds up no other.
        self._message_streams: dict[tuple[int, bool], Any] = {}
        # Jobs, which keep their operands from being reused, by the event behind each.
        self._held: dict[Any, tuple[Job, bool]] = {}
        super().__init__(context, store, label, owner)

    def check(self) -> None:
        """Later work has used the result of a call that failed in a stream, so the group ends."""
        try:
            self._call(self.context.check_kernels)
        except dist.DistBackendError as error:
            self.abort(str(error.__cause__))
            raise

    def streams(self) -> list[Any]:
        """Those that may hold its collectives."""
        return [torch.cuda.current_stream(self.device), self._own_stream]

    def run(self, job: Job, results: Sequence[torch.Tensor], is_async: bool) -> Any:
        self.check()
        current = torch.cuda.current_stream(self.device)
        is_captured = torch.cuda.is_current_stream_capturing()
        if not is_async:
            # The library orders its kernels, but not the copies around them.
            for last, (_, was_captured) in list(self._held.items())[-1:]:
                if not (was_captured or is_captured):
                    current.wait_event(last)
            return self._call(job, self.context, current.cuda_stream or DEFAULT_STREAM)
        self._own_stream.wait_stream(current)
        with torch.cuda.stream(self._own_stream):
            self._call(job, self.context, self._own_stream.cuda_stream)
        event = self._own_stream.record_event()
        for earlier, (_, was_captured) in [] if is_captured else list(self._held.items()):
            if not (was_captured or earlier.query()):
                break
            self._held.pop(earlier, None)
        self._held[event] = job, is_captured
        release = partial(self._held.pop, event, None)
        return StreamWork(results, self._own_stream, lambda: event, self.check, release)

    def flush(self) -> None:
        for stream in [*self.streams(), *self._message_streams.values()]:
            self._call(self.context.sync, stream.cuda_stream or DEFAULT_STREAM)

    def close(self) -> None:
        """It waits for the peers, whose kernels may be waiting for a rank that has failed."""
        if is_failing() and not self.is_closing:
            self.abort("the group was destroyed")
        super().close()

    def message(self, tensor: torch.Tensor, is_send: bool, peer: int, tag: int) -> Any:
        self.check()
        room = _dense.packed(tensor) if is_send else _dense.room_for(tensor)
        origin = tensor.new_empty(2, dtype=torch.int32) if peer == ANY else None
        if (peer, is_send) not in self._message_streams:
            self._message_streams[peer, is_send] = torch.cuda.Stream(self.device)
        stream = self._message_streams[peer, is_send]
        stream.wait_stream(torch.cuda.current_stream(self.device))
        kind = SEND if is_send else RECEIVE
        number = self._start(kind, room, origin, peer, tag, stream.cuda_stream)
        for used in (tensor, room, origin):
            if used is not None:
                used.record_stream(stream)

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
            self.check,
            source=lambda: peer if origin is None else int(origin[0]),
        )
        return self._track(work, number, end, is_send)
