"""shmem.tracing of AMD's Iris: events that kernels record in a tensor, and the host exports."""

from __future__ import annotations

import json
import os
import weakref
from pathlib import Path
from typing import Any

import torch

from . import hip
from ._errors import ArgumentError

_ATOMICS = [f"atomic_{op}" for op in "add sub cas xchg xor and or min max".split()]
EVENTS = ("load", "store", "get", "put", "copy", *_ATOMICS)
FIELDS = ("event", "program", "begin", "end", "pid_m", "pid_n", "target_rank", "payload_size")


class Tracing:
    def __init__(self, shmem: Any) -> None:
        self._shmem = weakref.proxy(shmem)
        self.enabled, self.max_events = False, 0

    def enable(self, max_events: int = 1_000_000) -> None:
        """From here on, kernels with `tracing=True` record up to so many events."""
        context = self._shmem.get_device_context()
        self._shmem.synchronize()  # a kernel may still be writing the old tensors
        self._events = context.new_zeros(max_events, len(FIELDS))
        self.trace_counter = context.new_zeros(1)
        entries = [max_events, self.trace_counter.data_ptr(), self._events.data_ptr()]
        context[-3:] = torch.tensor(entries)
        self.enabled, self.max_events = True, max_events

    def reset(self) -> None:
        self._check_enabled()
        self.trace_counter.zero_()

    def export(self, filename: str | os.PathLike[str] = "trace.json", merge: bool = False) -> Any:
        """Writes this rank's events for Perfetto, with `_rank` and its number in the file's name.

        With `merge` it is collective, and rank 0 also writes all ranks' to `filename` itself.
        """
        self._check_enabled()
        shmem, path = self._shmem, Path(filename)
        count = int(self.trace_counter)
        if count > self.max_events:
            shmem.warning(f"the trace lacks {count - self.max_events} events; raise max_events")
        events = self._for_perfetto(self._events[:count].tolist())
        trace = _write(path.with_stem(f"{path.stem}_rank{shmem.cur_rank}"), events)
        if not merge:
            return trace
        every = [shmem.broadcast(json.dumps(events), rank) for rank in range(shmem.num_ranks)]
        if shmem.cur_rank != 0:
            return {}
        return _write(path, [event for text in every for event in json.loads(text)])

    def _check_enabled(self) -> None:
        if not self.enabled:
            raise ArgumentError("tracing is off; call tracing.enable() first")

    def _for_perfetto(self, rows: list[list[int]]) -> list[dict[str, Any]]:
        """GPUs have no common clock, so each rank's times count from its first event."""
        rank, tick = self._shmem.cur_rank, 1000 / hip.get_wall_clock_rate(self._shmem.gpu_id)
        first = min((row[FIELDS.index("begin")] for row in rows), default=0)
        title = {"ph": "M", "pid": rank, "name": "process_name", "args": {"name": f"rank {rank}"}}
        return [title] + [
            {
                "ph": "X",
                "pid": rank,
                "tid": program,
                "name": EVENTS[event] if 0 <= event < len(EVENTS) else f"event {event}",
                "ts": (begin - first) * tick,
                "dur": (end - begin) * tick,
                "args": dict(zip(FIELDS[4:], details, strict=True)),
            }
            for event, program, begin, end, *details in rows
        ]


def _write(path: Path, events: list[dict[str, Any]]) -> dict[str, Any]:
    trace = {"traceEvents": events, "displayTimeUnit": "ns"}
    path.write_text(json.dumps(trace))
    return trace
