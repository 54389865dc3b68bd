"""Wrong calls do not compile. Each has a control that differs only in the mistake."""

import re

import pytest
from toolchains import GCC, GFX90A, GXX, SM_90, only

compilers = only(GCC, GXX, SM_90, GFX90A)

NO_SUCH_TYPE = r"not compatible with any association|cannot load or store this type"
NO_OVERLOAD = r"not compatible with any association|no matching|no instance of|invalid conversion"
LOAD = "iris_atomic_load_explicit(dev, ints, 1, {}, IRIS_SCOPE_SYSTEM)"
STORE = "iris_atomic_store_explicit(dev, ints, 1, 1, {}, IRIS_SCOPE_SYSTEM)"

# A call, what makes it right, what makes it wrong, and what the compiler must say.
MISTAKES = {
    "load_of_a_struct": ("iris_load(dev, {}, 1)", "ints", "pairs", NO_SUCH_TYPE),
    "atomic_on_a_short": ("iris_atomic_add(dev, {}, 1, 1)", "ints", "shorts", NO_OVERLOAD),
    "store_through_const": ("iris_store(dev, {}, 1, 1)", "ints", "fixed", NO_SUCH_TYPE),
    "atomic_through_const": ("iris_atomic_store(dev, {}, 1, 1)", "ints", "fixed", NO_OVERLOAD),
    "and_on_a_float": ("iris_atomic_and(dev, {}, 1, 1)", "ints", "floats", NO_OVERLOAD),
    "or_on_a_float": ("iris_atomic_or(dev, {}, 1, 1)", "ints", "floats", NO_OVERLOAD),
    "xor_on_a_float": ("iris_atomic_xor(dev, {}, 1, 1)", "ints", "floats", NO_OVERLOAD),
    "cas_on_a_float": ("iris_atomic_cas(dev, {}, 0, 1, 1)", "ints", "floats", NO_OVERLOAD),
    "load_release": (LOAD, "IRIS_ACQUIRE", "IRIS_RELEASE", "a load cannot release"),
    "load_acq_rel": (LOAD, "IRIS_SEQ_CST", "IRIS_ACQ_REL", "a load cannot release"),
    "store_acquire": (STORE, "IRIS_RELEASE", "IRIS_ACQUIRE", "a store cannot acquire"),
    "store_acq_rel": (STORE, "IRIS_SEQ_CST", "IRIS_ACQ_REL", "a store cannot acquire"),
    "order_and_scope_swapped": (
        "iris_atomic_add_explicit(dev, ints, 1, 1, {})",
        "IRIS_RELAXED, IRIS_SCOPE_DEVICE",
        "IRIS_SCOPE_DEVICE, IRIS_RELAXED",
        "the order must be an iris_order",
    ),
}

# In C an enumerator is an int, so these are found only when the kernel runs.
WRONG_KINDS = {
    "iris_signal_op": ("iris_signal(dev, flags, 1, {}, 1)", "IRIS_SIGNAL_ADD", "IRIS_SUM"),
    "iris_cmp": ("iris_wait_until(dev, flags, {}, 1)", "IRIS_CMP_EQ", "IRIS_SIGNAL_SET"),
    "iris_group": ("iris_put(dev, ints, fixed, 4, 1, {})", "IRIS_BLOCK", "IRIS_SCOPE_BLOCK"),
}

FUNCTION = """
#include <iris/device.h>
struct pair {{ int a, b; }};
#if !IRIS_TARGET_CPU
__attribute__((global))
#endif
void use(iris_device dev, int *ints, const int *fixed, short *shorts, float *floats,
         struct pair *pairs, uint64_t *flags)
{{
    {};
}}
"""


@compilers
def test_the_controls_compile(target):
    controls = [
        call.format(right) for call, right, *_ in [*MISTAKES.values(), *WRONG_KINDS.values()]
    ]
    target.assembly(FUNCTION.format("; ".join(controls)))


@compilers
@pytest.mark.parametrize("mistake", MISTAKES)
def test_the_mistake_is_refused(target, mistake):
    call, _, wrong, complaint = MISTAKES[mistake]
    result = target.attempt(FUNCTION.format(call.format(wrong)))
    assert not result.ok
    # Compilers also quote the source, where every complaint can be found.
    assert re.search(rf"error: .*({complaint})", result.messages), result.messages


@only(GXX, SM_90, GFX90A)
@pytest.mark.parametrize("kind", WRONG_KINDS)
def test_a_constant_of_the_wrong_kind_is_refused(target, kind):
    call, _, wrong = WRONG_KINDS[kind]
    result = target.attempt(FUNCTION.format(call.format(wrong)))
    assert not result.ok
    complaint = rf"(cannot convert|incompatible with|no known conversion).*\b{kind}\b"
    assert re.search(complaint, result.messages), result.messages
