"""Bulk copies keep several wide loads in flight, and a signal follows all of a block's stores."""

import re
from dataclasses import replace

import checks
import ordering
import pytest
from kernels import FORMS, Batch
from ordering import WAIT, default_form
from toolchains import GFX90A, GFX942, SM_90, only

GROUPS = ["IRIS_THREAD", "IRIS_WARP", "IRIS_BLOCK"]
CALLS = {"put": "iris_put(dev, p, out, v, peer, {})", "get": "iris_get(dev, out, p, v, peer, {})"}
BARRIER = "block barrier"
RELEASE = default_form("store", "uint64_t")

batch = Batch()


def add(statement, form="plain"):
    return batch.add(statement, "uint64_t", form)


COPIES = {
    (call, group, form): add(CALLS[call].format(group), form)
    for call in CALLS
    for group in GROUPS
    for form in (FORMS if group == "IRIS_BLOCK" else ["plain"])
}
ONE_AT_A_TIME = batch.add(
    '_Pragma("unroll 1") for (size_t k = i; k < v.low; k += 256) '
    "iris_store(dev, p + k, out[k], peer)",
    "iris_vec16",
)
NARROW = add("iris_copy_words_((char *)p, (const char *)out, v, 128, i, iris_block_size())")
THROUGH_AN_ARRAY = add(
    "T held[512]; iris_get(dev, held, p, v, peer, IRIS_THREAD); out[i] = held[w]"
)

mapped = Batch(all_mapped=True)


def add_mapped(statement, form="plain"):
    return mapped.add(statement, "uint64_t", form)


PUT_SIGNAL = "iris_put_signal(dev, p, out, v, p + w, 1, IRIS_SIGNAL_SET, peer, {})"
BY_A_BLOCK = {form: add_mapped(PUT_SIGNAL.format("IRIS_BLOCK"), form) for form in FORMS}
WEAK_PUT_SIGNALS = [
    add_mapped(PUT_SIGNAL.format("IRIS_WARP")),
    add_mapped("""iris_sync(IRIS_BLOCK);
           iris_copy_lanes_((char *)p, (const char *)out, v, i, iris_block_size());
           if (i == 0) iris_signal(dev, p + w, 1, IRIS_SIGNAL_SET, peer)"""),
    add_mapped("""iris_put(dev, p, out, v, peer, IRIS_BLOCK);
           if (i == 0)
               iris_atomic_store_explicit(dev, p + w, 1, peer, IRIS_RELEASE, IRIS_SCOPE_DEVICE)"""),
]


@pytest.mark.parametrize(("call", "group", "form"), COPIES)
def test_a_copy_keeps_four_vectors_in_flight(target, call, group, form):
    code = batch.code(target, COPIES[call, group, form])
    checks.moves_vectors(code, in_flight=4)
    checks.lean(code)


@only(SM_90)
def test_a_copy_leaves_room_for_every_warp(target):
    """A multiprocessor has 32 registers for each thread that it can hold."""
    counts = {key: batch.code(target, name).registers for key, name in COPIES.items()}
    assert {key: count for key, count in counts.items() if not 16 < count <= 32} == {}


def test_a_slower_copy_is_caught(target):
    checks.moves_vectors(batch.code(target, ONE_AT_A_TIME), 1)
    checks.fails(checks.moves_vectors, batch.code(target, ONE_AT_A_TIME), 2)
    checks.fails(checks.moves_vectors, batch.code(target, NARROW), 1)
    checks.fails(checks.no_local_memory, batch.code(target, THROUGH_AN_ARRAY))


def run_on(lines, at):
    """The lines from `at` on, if every loop ends. nvcc may put a loop behind the kernel's end."""
    jumps = set()
    while at < len(lines) and lines[at] != "ret;":
        yield lines[at]
        if lines[at].startswith("bra.uni") and at not in jumps:
            jumps.add(at)
            at = lines.index(lines[at].split()[1].replace(";", ":"))
        at += 1


def after_the_data(code):
    """What follows the last store of data. The signal is the only store of eight bytes."""
    data = {access.line for access in code.having("store") if access.bytes != 8}

    def last_store(lines):
        return max(at for at, line in enumerate(lines) if line in data)

    path = list(run_on(code.lines, last_store(code.lines)))
    found = []
    for line in path[last_store(path) + 1 :]:
        is_barrier = re.match(r"(bar|barrier)(\.cta)?\.sync|s_barrier", line)
        found += [BARRIER] if is_barrier else ordering.trace(replace(code, lines=(line,)))
    return found


def meets_then_releases(found, target):
    """On AMD a release waits only for its own wavefront, so each waits before the barrier."""
    release = ordering.steps(target, RELEASE)[1:]
    ordering.matches(found, [WAIT] * target.amd + [BARRIER, *release])


@pytest.mark.parametrize("form", FORMS)
def test_a_block_meets_before_it_signals(target, form):
    code = mapped.code(target, BY_A_BLOCK[form])
    meets_then_releases(after_the_data(code), target)
    checks.lean(code)


def test_an_early_or_weak_signal_is_caught(target):
    for weak in WEAK_PUT_SIGNALS:
        checks.fails(meets_then_releases, after_the_data(mapped.code(target, weak)), target)


@only(GFX90A, GFX942)
def test_a_barrier_that_does_not_wait_is_caught(target):
    found = after_the_data(mapped.code(target, BY_A_BLOCK["plain"]))
    checks.fails(meets_then_releases, found[found.index(BARRIER) :], target)
