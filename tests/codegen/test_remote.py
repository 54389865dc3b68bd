"""Requests for ranks that are not mapped are ordered at system scope, and cost little room."""

import checks
import ordering
import pytest
from kernels import Batch
from ordering import Atomic, trace
from toolchains import GFX90A, GFX942, SM_90, only

RELEASE = Atomic("store", "uint64_t", "release", "system")
ACQUIRE = Atomic("load", "uint64_t", "acquire", "system")
REMOTE = "if (!iris_is_remote_(&dev, peer)) return; "
LOCAL = "if (iris_is_remote_(&dev, peer)) return; "
SIGNAL = "iris_signal(dev, p, v, IRIS_SIGNAL_SET, peer)"

batch = Batch()


def add(statement):
    return batch.add(statement, "uint64_t")


REQUESTS = {
    "signal": add(REMOTE + SIGNAL),
    "put": add(REMOTE + "iris_put(dev, p, out, v, peer, IRIS_BLOCK)"),
    "get": add(REMOTE + "iris_get(dev, out, p, v, peer, IRIS_WARP)"),
    "atomic": add(REMOTE + "*out = iris_atomic_add(dev, p, v, peer)"),
    "put_signal": add(
        REMOTE + "iris_put_signal(dev, p, out, v, p + w, 1, IRIS_SIGNAL_SET, peer, IRIS_BLOCK)"
    ),
}
SETTLING = {
    "signal": add(LOCAL + SIGNAL),
    "release": add(LOCAL + "iris_atomic_store(dev, p, v, peer)"),
    "quiet": add("iris_quiet(dev)"),
}
UNSETTLED = add(
    LOCAL + "iris_atomic_store_explicit(dev, p, v, peer, IRIS_RELEASE, IRIS_SCOPE_DEVICE)"
)
WEAK_REQUEST = add(
    "iris_store64_(&dev.fifo_->requests[v].posted, w, IRIS_RELEASE, IRIS_SCOPE_DEVICE)"
)
FETCH_ADDS = [
    add("*out = iris_atomic_add(dev, p, v, peer)"),
    add("*out = iris_atomic_add_explicit(dev, p, v, peer, IRIS_RELAXED, IRIS_SCOPE_SYSTEM)"),
]
WHOLE_CALLS = [add("*out = iris_sync_ranks(dev, IRIS_BLOCK)"), add(SIGNAL)]


def has(code, target, atomic):
    """The steps of the atomic in a row, whatever waits lie between."""

    def firm(steps):
        marks = ordering.EARLIER, ordering.LATER, ordering.WAIT
        return " | ".join(step for step in steps if step not in marks)

    assert firm(ordering.steps(target, atomic)) in firm(trace(code))


@pytest.mark.parametrize("call", REQUESTS)
def test_a_request_is_released_and_its_answer_acquired(target, call):
    code = batch.code(target, REQUESTS[call])
    has(code, target, RELEASE)
    has(code, target, ACQUIRE)
    checks.lean(code)


@pytest.mark.parametrize("call", SETTLING)
def test_earlier_requests_are_awaited(target, call):
    has(batch.code(target, SETTLING[call]), target, ACQUIRE)
    checks.lean(batch.code(target, SETTLING[call]))


def test_weaker_requests_are_caught(target):
    checks.fails(has, batch.code(target, WEAK_REQUEST), target, RELEASE)
    checks.fails(has, batch.code(target, UNSETTLED), target, ACQUIRE)


def test_calls_with_both_paths_are_lean(target):
    for name in WHOLE_CALLS:
        checks.lean(batch.code(target, name))


@only(SM_90)
def test_a_fetch_add_that_reaches_every_rank_takes_few_registers(target):
    for name in FETCH_ADDS:
        assert 0 < batch.code(target, name).registers <= 24


@only(GFX90A, GFX942)
def test_the_lanes_of_a_wavefront_take_turns(target):
    """The loop picks the lowest lane that has not had its turn."""
    checks.repeats(batch.code(target, REQUESTS["signal"]), r"s_ff1_i32|v_ffbl_b32")
    checks.fails(checks.repeats, batch.code(target, UNSETTLED), r"s_ff1_i32|v_ffbl_b32")
