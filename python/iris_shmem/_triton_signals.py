"""Signal and wait for Triton kernels. They follow <iris/device/wait.h>, and share its status page."""

from typing import Any

import triton
import triton.language as tl

from ._triton import translate
from ._triton_table import _CONTROL, _OWN_BASE, _TIMEOUT, _STATUS_PAGE, _admit, _at, _constant

_INTERPRETED = triton.knobs.runtime.interpret

_CLOCK, _RANK_IS_GONE, _STALLED, _FAULTS_READ, _FAULTS_WRITTEN = (
    _constant(f"status_page.{name}")
    for name in ("clock", "rank_is_gone", "stalled", "faults_read", "faults_written")
)
_KIND, _LINE, _PEER, _DETAIL, _OFFSET, _WANTED, _SEEN = (
    _constant(f"status_page.fault.{name}")
    for name in ("kind", "line", "peer", "detail", "offset", "wanted", "seen")
)
_PATIENCE, _AWAITS_ANY = _constant("status_page.patience"), _constant("status_page.awaits_any")
_ANY_RANK = _constant("IRIS_AWAITS_(-1)")
_FAULTS_CLAIMED = _constant("control.faults_claimed")
_TIMED_OUT, _ABANDONED = _constant("IRIS_FAULT_TIMEOUT_"), _constant("IRIS_FAULT_ABANDONED_")
_EQ, _NE, _GT, _GE, _LT, _LE = (
    _constant(f"IRIS_CMP_{name}") for name in ("EQ", "NE", "GT", "GE", "LT", "LE")
)

_POLLS_PER_LOOK = tl.constexpr(4 if _INTERPRETED else 512)  # the status page is far from a GPU
_MOST_THREADS = tl.constexpr(1024)
_HAS_ATOMIC_STORE = tl.constexpr(hasattr(tl, "atomic_store"))
# Triton 3.6 cannot take a bare string as a default.
_DEFAULT_OP, _DEFAULT_CMP = tl.constexpr("set"), tl.constexpr("ge")


@tl.core.builtin
def _compiled_for(family: tl.constexpr, _semantic: Any = None) -> tl.constexpr:
    return tl.constexpr(str(_semantic.builder.options.arch).startswith(family.value))


if _INTERPRETED:
    _compiled_for = lambda family: False  # noqa: E731, F811


@triton.jit
def signal(
    pointer: tl.tensor,
    value: tl.tensor,
    from_rank: tl.tensor,
    to_rank: tl.tensor,
    heap_bases: tl.tensor,
    op: tl.constexpr = _DEFAULT_OP,
) -> None:
    """Sets or adds to ("add") one integer of `to_rank`, after this program's earlier accesses."""
    tl.static_assert(op == "set" or op == "add", 'op must be "set" or "add"')
    _check_signal(pointer)
    remote = translate(pointer, from_rank, to_rank, heap_bases)
    admitted = _admit(pointer, from_rank, to_rank, heap_bases, None)
    if _compiled_for("gfx9"):  # its barrier does not wait for a wavefront's stores
        tl.inline_asm_elementwise("s_waitcnt vmcnt(0)", "=v,~{memory}", [], tl.int32, False, 1)
    tl.debug_barrier()
    if op == "add":
        tl.atomic_add(remote, value, mask=admitted, sem="release", scope="sys")
    elif _HAS_ATOMIC_STORE:
        tl.atomic_store(remote, value, mask=admitted, sem="release", scope="sys")
    else:
        tl.atomic_xchg(remote, value, mask=admitted, sem="release", scope="sys")


@triton.jit
def wait(
    pointer: tl.tensor, value: tl.tensor, heap_bases: tl.tensor, cmp: tl.constexpr = _DEFAULT_CMP
) -> tl.tensor:
    """Waits until one integer of this rank compares so with `value`, and returns whether it did.

    It gives up at the deadline, or when a rank is gone. The host's next call then raises.
    """
    return _wait_at(pointer, pointer, value, heap_bases, cmp)


@triton.jit
def _wait_at(
    pointer: tl.tensor, own: tl.tensor, value: tl.tensor, heap_bases: tl.tensor, cmp: tl.constexpr
) -> tl.tensor:
    """`pointer` may be a peer's copy of `own`."""
    _check_signal(pointer)
    wanted = tl.cast(value, pointer.dtype.element_ty)
    # One thread makes a scalar atomic for all, so the program's threads loop alike.
    seen = tl.atomic_add(pointer, 0, sem="acquire", scope="sys")
    if not _holds(seen, wanted, cmp):
        seen, outcome = _poll(pointer, wanted, heap_bases, cmp)
        if not _holds(seen, wanted, cmp):
            _report(outcome, own, wanted, seen, heap_bases, cmp)
    tl.debug_barrier()
    return _holds(seen, wanted, cmp)


@triton.jit
def _check_signal(pointer: tl.tensor) -> None:
    tl.static_assert(len(pointer.shape) == 0, "a signal is one pointer, not a block of them")
    tl.static_assert(pointer.dtype.element_ty.is_int(), "a signal is an integer")


@triton.jit
def _holds(seen: tl.tensor, wanted: tl.tensor, cmp: tl.constexpr) -> tl.tensor:
    if cmp == "eq":
        return seen == wanted
    elif cmp == "ne":
        return seen != wanted
    elif cmp == "gt":
        return seen > wanted
    elif cmp == "ge":
        return seen >= wanted
    elif cmp == "lt":
        return seen < wanted
    else:
        tl.static_assert(cmp == "le", 'cmp must be "eq", "ne", "gt", "ge", "lt" or "le"')
        return seen <= wanted


@triton.jit
def _peek(address: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """A word that the host changes, the same for all threads. Not every bus carries atomics."""
    lanes = tl.arange(0, _MOST_THREADS)
    if _compiled_for("gfx"):
        word = tl.load(_at(address, dtype) + lanes, lanes == 0, 0, cache_modifier=".cv")
    else:
        word = tl.load(_at(address, dtype) + lanes, lanes == 0, 0, volatile=True)
    return tl.sum(word)


@triton.jit
def _poll(
    pointer: tl.tensor, wanted: tl.tensor, heap_bases: tl.tensor, cmp: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Gives the last value, acquired, and the kind of fault that ended the wait, if any."""
    page, timeout = tl.load(heap_bases + _STATUS_PAGE), tl.load(heap_bases + _TIMEOUT)
    began = tl.full((), 0, tl.int64)
    outcome, polls = tl.full((), 0, tl.int32), tl.full((), 0, tl.int32)
    seen = tl.atomic_add(pointer, 0, sem="relaxed", scope="sys")
    while ~_holds(seen, wanted, cmp) & (outcome == 0):
        polls = (polls + 1) % _POLLS_PER_LOOK
        if polls == 0:
            now = _peek(page + _CLOCK, tl.int64) + 1
            began = tl.where(began == 0, now, began)
            is_long = now - began > _peek(page + _PATIENCE, tl.uint32).to(tl.int64)
            tl.store(_at(page + _AWAITS_ANY, tl.int32), _ANY_RANK, is_long)
            is_stalled = _peek(page + _STALLED, tl.int32) != 0
            late = (timeout != 0) & ((now - began >= timeout) | is_stalled)
            outcome = tl.where(late, _TIMED_OUT, outcome)
            outcome = tl.where(_peek(page + _RANK_IS_GONE, tl.int32) != 0, _ABANDONED, outcome)
        # This comes after the outcome, for a signal that was sent just before a death.
        seen = tl.atomic_add(pointer, 0, sem="relaxed", scope="sys")
    latest = tl.atomic_add(pointer, 0, sem="acquire", scope="sys")
    return tl.where(_holds(seen, wanted, cmp), seen, latest), outcome


@triton.jit
def _report(
    kind: tl.tensor,
    pointer: tl.tensor,
    wanted: tl.tensor,
    seen: tl.tensor,
    heap_bases: tl.tensor,
    cmp: tl.constexpr,
) -> None:
    """Leaves a record for the host, unless an earlier one is still unread."""
    page = tl.load(heap_bases + _STATUS_PAGE)
    claims = _at(tl.load(heap_bases + _CONTROL) + _FAULTS_CLAIMED, tl.int32)
    tl.store(_at(page + _STALLED, tl.int32), 1, kind == _TIMED_OUT)
    read = _peek(page + _FAULTS_READ, tl.int32)
    if tl.atomic_cas(claims, read, read + 1, sem="acq_rel", scope="sys") == read:
        code = _EQ * (cmp == "eq") + _NE * (cmp == "ne") + _GT * (cmp == "gt")
        code += _GE * (cmp == "ge") + _LT * (cmp == "lt") + _LE * (cmp == "le")
        offset = pointer.to(tl.int64) - tl.load(heap_bases + _OWN_BASE)
        tl.store(_at(page + _KIND, tl.int32), kind)
        tl.store(_at(page + _LINE, tl.int32), 0)
        tl.store(_at(page + _PEER, tl.int32), -1)
        tl.store(_at(page + _DETAIL, tl.int32), code)
        tl.store(_at(page + _OFFSET, tl.int64), offset)
        tl.store(_at(page + _WANTED, tl.int64), wanted)
        tl.store(_at(page + _SEEN, tl.int64), seen)
        tl.atomic_xchg(claims, read + 1, sem="acq_rel", scope="sys")  # Triton has no bare fence
        tl.store(_at(page + _FAULTS_WRITTEN, tl.int32), read + 1)
