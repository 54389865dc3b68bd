"""Ranges that Triton kernels mark for IRIS_TRACE. They follow <iris/device/trace.h>."""

import time

import triton
import triton.language as tl

from ._triton_signals import _INTERPRETED, _compiled_for, _peek
from ._triton_table import _ROOT_CONTROL, _TRACE, _at, _constant

_RESERVED, _TICKETS = _constant("control.ranges_reserved"), _constant("control.ranges")
_TAKEN, _OVERFLOWED, _RANGES = (
    _constant(f"ring.{name}") for name in ("taken", "has_overflowed", "ranges")
)
_POSTED, _BEGIN, _END, _TRACK, _NAME, _RANGE_BYTES = (
    _constant(f"range.{name}") for name in ("posted", "begin", "end", "track", "name", "size")
)
_ROOM, _BLOCK_TRACK, _TRACKED_BLOCKS = (
    _constant(f"IRIS_{name}_") for name in ("RANGES", "BLOCK_TRACK", "TRACKED_BLOCKS")
)


@triton.jit
def _read_clock(code: tl.constexpr, constraint: tl.constexpr) -> tl.tensor:
    return tl.inline_asm_elementwise(code, constraint, [], tl.int64, False, 1)


@triton.jit
def _clock() -> tl.tensor:
    """Ticks at a constant rate: nanoseconds, except on AMD GPUs."""
    if _compiled_for("gfx9"):
        return _read_clock("s_memrealtime $0\ns_waitcnt lgkmcnt(0)", "=s")
    elif _compiled_for("gfx"):
        return _read_clock("s_sendmsg_rtn_b64 $0, 0x83\ns_waitcnt lgkmcnt(0)", "=s")
    else:
        return _read_clock("mov.u64 $0, %globaltimer;", "=l")


if _INTERPRETED:
    _clock = lambda: tl.full((), time.monotonic_ns(), tl.int64)  # noqa: E731, F811


@triton.constexpr_function
def _word_of(name: str, index: int) -> int:
    return int.from_bytes(name.encode()[8 * index : 8 * index + 8], "little", signed=False)


@triton.jit
def trace_begin(heap_bases: tl.tensor) -> tl.tensor:
    """A time for trace_end()."""
    began = tl.full((), 0, tl.int64)
    if tl.load(heap_bases + _TRACE) != 0:
        began = _clock()
    return began


@triton.jit
def trace_end(began: tl.tensor, name: tl.constexpr, heap_bases: tl.tensor) -> None:
    """Adds this program's range since `began` to the timeline, under 31 bytes of `name`."""
    ring = tl.load(heap_bases + _TRACE)
    if ring != 0:
        ended, control = _clock(), tl.load(heap_bases + _ROOT_CONTROL)
        reserved = _at(control + _RESERVED, tl.int64)
        if tl.atomic_add(reserved, 1, sem="relaxed") >= _peek(ring + _TAKEN, tl.int64) + _ROOM:
            tl.atomic_add(reserved, -1, sem="relaxed")
            tl.store(_at(ring + _OVERFLOWED, tl.int32), 1)
        else:
            ticket = tl.atomic_add(_at(control + _TICKETS, tl.int64), 1, scope="sys")
            entry = ring + _RANGES + ticket % _ROOM * _RANGE_BYTES
            layer = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)
            program = (layer * tl.num_programs(0) + tl.program_id(0)) % _TRACKED_BLOCKS
            tl.store(_at(entry + _BEGIN, tl.int64), began)
            tl.store(_at(entry + _END, tl.int64), ended)
            tl.store(_at(entry + _TRACK, tl.int32), program * 1024 + _BLOCK_TRACK)
            for i in tl.static_range(4):
                word = tl.full((), _word_of(name, i), tl.uint64)
                tl.store(_at(entry + _NAME, tl.uint64) + i, word)
            tl.atomic_add(reserved, 0, scope="sys")  # Triton has no bare fence
            tl.store(_at(entry + _POSTED, tl.int64), ticket + 1)
