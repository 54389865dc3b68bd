"""Signals release, waits acquire and give up, and fences do both, all at system scope."""

import re
from dataclasses import replace

import checks
import ordering
import pytest
from kernels import Batch
from ordering import EARLIER, LATER, WAIT, Atomic, between_marks, trace
from toolchains import GFX90A, GFX942, only

SIGNALS = {
    "SET": Atomic("store", "uint64_t", "release", "system"),
    "ADD": Atomic("add", "uint64_t", "release", "system"),
}
ACQUIRE = Atomic("load", "uint64_t", "acquire", "system")
POLL = replace(ACQUIRE, order="relaxed")
CLOCK_OFFSET = 264

PROLOGUE = f"""
static_assert(offsetof(iris_status_page_, clock) == {CLOCK_OFFSET}, "CLOCK_OFFSET is out of date");
IRIS_FUNCTION void device_fence()
{{
#if IRIS_TARGET_CUDA
    asm volatile("fence.sc.gpu;" ::: "memory");
#else
    __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
#endif
}}
"""
batch = Batch(PROLOGUE, all_mapped=True)


def add(statement, form="plain"):
    return batch.add(statement, "uint64_t", form)


def weakened(atomic):
    return [replace(atomic, order="relaxed"), replace(atomic, scope="device")]


def holds(atomic):
    order, scope = f"IRIS_{atomic.order.upper()}", f"IRIS_SCOPE_{atomic.scope.upper()}"
    return f"iris_atomic_load_explicit(dev, p + i, peer, {order}, {scope}) >= v"


def spin(atomic):
    return f"mark[i] = 1; while (!({holds(POLL)} && {holds(atomic)})) {{}} ((short *)out)[i] = 2"


SIGNAL = {
    op: add(between_marks(f"iris_signal(dev, p + i, v, IRIS_SIGNAL_{op}, peer)", False))
    for op in SIGNALS
}
WEAK_SIGNALS = {op: [add(weak.statement()) for weak in weakened(SIGNALS[op])] for op in SIGNALS}

TEST = add(between_marks("iris_test(dev, p + i, IRIS_CMP_GE, v)"))
WEAK_TESTS = [add(between_marks(f"({holds(POLL)} && {holds(weak)})")) for weak in weakened(ACQUIRE)]
WAITS = {
    form: add(between_marks("iris_wait_until(dev, p + i, IRIS_CMP_GE, v)"), form)
    for form in ("plain", "portable")
}
WEAK_WAITS = [add(spin(weak)) for weak in weakened(ACQUIRE)]
ENDLESS_WAIT = add(spin(ACQUIRE))
WAIT_WITHOUT_CLOCK = add(
    "while (!iris_test(dev, p + i, IRIS_CMP_GE, v) && !iris_load32_("
    "&dev.status_page_->rank_is_gone, IRIS_RELAXED, IRIS_SCOPE_SYSTEM)) continue"
)

FENCES = {call: add(between_marks(f"{call}(dev)", False)) for call in ("iris_fence", "iris_quiet")}
WEAK_FENCES = [
    add(between_marks(call, False)) for call in ("device_fence()", "iris_streaming_fence()")
]


def signals(code, target, op):
    # With no use for the old value, AMD does not ask for it.
    found, expected = trace(code), ordering.steps(target, SIGNALS[op])
    if op == "ADD":
        found, expected = (
            [re.sub(r"^(global_atomic\w+) (glc|sc0)", r"\1", step) for step in steps]
            for steps in (found, expected)
        )
    ordering.matches(found, expected)


@pytest.mark.parametrize("op", SIGNALS)
def test_a_signal_releases(target, op):
    signals(batch.code(target, SIGNAL[op]), target, op)
    checks.lean(batch.code(target, SIGNAL[op]))
    for weak in WEAK_SIGNALS[op]:
        checks.fails(signals, batch.code(target, weak), target, op)


def only_polls_and_acquires(code, target):
    ordering.matches(trace(code), ordering.steps(target, ACQUIRE), ordering.steps(target, POLL))


def test_a_test_acquires(target):
    only_polls_and_acquires(batch.code(target, TEST), target)
    checks.lean(batch.code(target, TEST))
    for weak in WEAK_TESTS:
        checks.fails(only_polls_and_acquires, batch.code(target, weak), target)


def acquires_a_signal(code, target):
    """The width tells the signal from the counter that a report of a fault acquires."""
    found = " | ".join(trace(code))
    *own, later = ordering.steps(target, ACQUIRE)
    _, acquire, rest = found.partition(" | ".join(own))
    assert acquire and later in rest, found


@pytest.mark.parametrize("form", WAITS)
def test_a_wait_acquires(target, form):
    acquires_a_signal(batch.code(target, WAITS[form]), target)
    checks.lean(batch.code(target, WAITS[form]))


def test_a_weaker_wait_is_caught(target):
    acquires_a_signal(batch.code(target, ENDLESS_WAIT), target)
    for weak in WEAK_WAITS:
        checks.fails(acquires_a_signal, batch.code(target, weak), target)


def reads_of_the_clock(code):
    """Known by their offset, which AMD has in the load and PTX adds beforehand."""
    addresses = set()
    for line in code.lines:
        opcode, *operands = re.split(r"[\s,;\[\]]+", line)
        if opcode == "add.s64" and operands[2] == str(CLOCK_OFFSET):
            addresses.add(operands[0])
        elif opcode.startswith("cvta") and operands[1] in addresses:
            addresses.add(operands[0])
        elif opcode.startswith(("ld.", "global_load")) and (
            operands[1] in addresses or f"offset:{CLOCK_OFFSET}" in operands
        ):
            yield line


def watches_the_clock(code, target):
    """The loop reads the clock past the caches, and then compares."""
    looping = checks.in_loops(code)
    reads = [line for line in reads_of_the_clock(code) if line in looping]
    assert trace(replace(code, lines=tuple(reads))) == ordering.steps(target, POLL)
    after = code.lines[code.lines.index(reads[0]) :]
    assert any(re.search(r"(setp\.|v_cmp_)[lg][te].u64", line) for line in after if line in looping)


@pytest.mark.parametrize("form", WAITS)
def test_a_wait_has_a_deadline(target, form):
    watches_the_clock(batch.code(target, WAITS[form]), target)


def test_a_wait_without_a_deadline_is_caught(target):
    for weak in (ENDLESS_WAIT, WAIT_WITHOUT_CLOCK):
        checks.fails(watches_the_clock, batch.code(target, weak), target)


def fences_the_system(found, target):
    own = ["fence.sc.sys"]
    if target.amd:
        key = target.arch, "system"
        own = ordering.AMD_RELEASE[key] + ordering.AMD_ACQUIRE[key][1:]
    ordering.contains(found, [EARLIER, *own, LATER])


@pytest.mark.parametrize("call", FENCES)
def test_fences_order_the_system(target, call):
    fences_the_system(trace(batch.code(target, FENCES[call])), target)
    checks.lean(batch.code(target, FENCES[call]))


def test_a_weaker_fence_is_caught(target):
    for weak in WEAK_FENCES:
        checks.fails(fences_the_system, trace(batch.code(target, weak)), target)


@only(GFX90A, GFX942)
def test_a_fence_that_does_not_wait_is_caught(target):
    found = trace(batch.code(target, FENCES["iris_fence"]))
    checks.fails(fences_the_system, [step for step in found if step != WAIT], target)
