"""-DIRIS_CHECK builds everywhere, and without it nothing of the checks remains."""

import checks
import pytest
from kernels import FORMS, Batch
from toolchains import GCC, GXX, only

# Each call, and the accesses that its statement asks for.
CALLS = {
    "iris_load": ("out[i] = iris_load(dev, p + i, peer)", 2),
    "iris_store": ("iris_store(dev, p + i, v, peer)", 1),
    "iris_store_streaming": ("iris_store_streaming(dev, p + i, v, peer)", 1),
    "iris_translate": ("iris_translate(dev, p, peer)[i] = v", 1),
    "iris_atomic_load": ("out[i] = iris_atomic_load(dev, p + i, peer)", 2),
    "iris_atomic_store": ("iris_atomic_store(dev, p + i, v, peer)", 1),
    "iris_atomic_add": ("iris_atomic_add(dev, p + i, v, peer)", 1),
    "iris_atomic_cas": ("iris_atomic_cas(dev, p + i, w, v, peer)", 1),
}

batch = Batch()
KERNELS = {(call, form): batch.add(CALLS[call][0], form=form) for call in CALLS for form in FORMS}
ON_THE_CPU = f"""
#include <iris/device.h>
void calls(iris_device dev, int *p, int *out, int v, int w, int peer, int i)
{{
    {"; ".join(statement for statement, _ in CALLS.values())};
}}
"""


def unchecked(code, accesses):
    assert len(code.accesses) == accesses
    assert not [line for line in code.lines if line.startswith(("bra", "s_cbranch", "trap"))]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("call", CALLS)
def test_only_a_checked_kernel_checks(target, call, form):
    name, accesses = KERNELS[call, form], CALLS[call][1]
    unchecked(batch.code(target, name), accesses)
    checks.fails(unchecked, batch.code(target, name, "-DIRIS_CHECK"), accesses)


@only(GCC, GXX)
@pytest.mark.parametrize("flags", [(), ("-DIRIS_CHECK",)], ids=["unchecked", "checked"])
def test_only_a_checked_cpu_build_names_the_source(target, flags):
    """The slash tells __FILE__ from the assembler's own note of the file."""
    assert ("/kernels.cu" in target.assembly(ON_THE_CPU, *flags)) == bool(flags)
