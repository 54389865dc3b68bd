"""The kernel's side of shmem.tracing."""

from typing import Any

import triton
import triton.language as tl

from .._amd_tracing import EVENTS, FIELDS
from .._triton_table import _at
from .._triton_trace import _clock
from ._records import record

_WORDS, _END = tl.constexpr(len(FIELDS)), tl.constexpr(FIELDS.index("end"))


def _number_events(self: Any) -> None:
    for number, name in enumerate(EVENTS):
        setattr(self, name, tl.constexpr(number))


_number_events.__triton_builtin__ = True  # type: ignore[attr-defined]
TraceEvent = tl.core._aggregate(
    type(
        "TraceEvent",
        (),
        {"__annotations__": dict.fromkeys(EVENTS, tl.constexpr), "__init__": _number_events},
    )
)


@record
class Tracing:
    enabled: tl.constexpr
    entries: tl.tensor  # the room for events, their counter's address, and theirs

    @triton.jit
    def record_event_start(
        self,
        event_id: tl.tensor,
        target_rank: tl.tensor,
        address: tl.tensor,
        pid_m: tl.tensor,
        pid_n: tl.tensor,
        mask: tl.tensor = None,
    ) -> tl.tensor:
        """Gives a handle for record_event_end(). With a `mask`, the event has a size."""
        handle = tl.full((), -1, tl.int64)
        if self.enabled:
            room = tl.load(self.entries)
            if room > 0:
                index = tl.atomic_add(_at(tl.load(self.entries + 1), tl.int64), 1, sem="relaxed")
                handle = tl.where(index < room, index, handle)
            if handle >= 0:
                size = tl.full((), 0, tl.int32)
                if mask is not None:
                    bits: tl.constexpr = address.dtype.element_ty.primitive_bitwidth
                    size = tl.sum(mask.to(tl.int32)) * ((bits + 7) // 8)
                now = _clock()
                fields = (event_id, tl.program_id(0), now, now, pid_m, pid_n, target_rank, size)
                for i in tl.static_range(_WORDS):
                    tl.store(self._event(handle) + i, fields[i])
        return handle

    @triton.jit
    def record_event_end(self, handle: tl.tensor) -> None:
        if self.enabled:
            if handle >= 0:
                tl.store(self._event(handle) + _END, _clock())

    @triton.jit
    def _event(self, handle: tl.tensor) -> tl.tensor:
        return _at(tl.load(self.entries + 2), tl.int64) + handle * _WORDS
