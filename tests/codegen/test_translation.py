"""Reaching a peer costs arithmetic on the kernel's arguments, and nothing else.

The peer is the same in every lane. Where it differs, AMD has to read the table with a vector load.
"""

import checks
import pytest
from kernels import FORMS, Batch
from toolchains import SM_90, only

# Each statement, and the loads that it asks for.
USES = {
    "store": ("iris_store(dev, p + i, v, peer)", 0),
    "streaming": ("iris_store_streaming(dev, p + i, v, peer)", 0),
    "load": ("out[i] = iris_load(dev, p + i, peer)", 1),
    "translate": ("iris_translate(dev, p, peer)[i] = v", 0),
    "atomic": (
        "if (!iris_is_remote_(&dev, peer)) "
        "iris_atomic_add_explicit(dev, p + i, v, peer, IRIS_RELAXED, IRIS_SCOPE_SYSTEM)",
        0,
    ),
    "neighbour": ("iris_store(dev, p + i, v, (dev.rank + 1) % dev.num_ranks)", 0),
    "all_peers": ("for (int r = 0; r < dev.num_ranks; r++) iris_store(dev, p + i, v, r)", 0),
    "helper": ("forward(dev, p + i, v, peer)", 0),
}

batch = Batch("""
IRIS_FUNCTION void forward(const iris_device &dev, int *p, int v, int peer)
{
    iris_store(dev, p, v, peer);
}
__device__ __attribute__((noinline)) int *far_away(int *p, int peer) { return p + peer; }
""")
KERNELS = {(use, form): batch.add(USES[use][0], form=form) for use in USES for form in FORMS}
TABLE_IN_MEMORY = batch.add("*(T *)((char *)(p + i) + ((int64_t *)out)[peer]) = v")
CALL = batch.add("*far_away(p + i, peer) = v")
TABLE_ON_STACK = batch.add("""
    volatile int64_t table[200];
    for (int r = 0; r < dev.num_ranks; r++) table[r] = r * w;
    p[table[peer]] = v""")
ANY_SPACE = batch.add("""
    __shared__ T near[64];
    uintptr_t address = (uintptr_t)(i & w ? p : near);
    *(T *)(address ^ peer) = v""")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("use", USES)
def test_translation_is_only_arithmetic(target, use, form):
    code = batch.code(target, KERNELS[use, form])
    checks.loads(code, USES[use][1])
    checks.lean(code)


def test_a_table_behind_a_pointer_is_caught(target):
    checks.fails(checks.loads, batch.code(target, TABLE_IN_MEMORY), 0)


def test_a_call_is_caught(target):
    checks.fails(checks.no_call, batch.code(target, CALL))


def test_a_table_on_the_stack_is_caught(target):
    code = batch.code(target, TABLE_ON_STACK)
    assert code.stack_bytes > 0
    checks.fails(checks.no_local_memory, code)


def test_a_generic_store_is_caught(target):
    checks.fails(checks.stays_global, batch.code(target, ANY_SPACE))


ACCESSES = ["store", "load"]
unchecked = Batch(all_mapped=True)
BARE = {use: unchecked.add(USES[use][0]) for use in ACCESSES}


@only(SM_90)
@pytest.mark.parametrize("use", ACCESSES)
def test_checking_the_peer_costs_a_test_and_one_store_that_is_skipped(target, use):
    bare, code = unchecked.code(target, BARE[use]), batch.code(target, KERNELS[use, "plain"])
    assert len(code.accesses) == len(bare.accesses) + 1
    assert sum(line.startswith("setp") for line in code.lines) == 1
    assert code.registers <= bare.registers + 4  # the record's address, the peer, a load's zero
