"""What a Triton kernel can read of its GPU."""

import triton
import triton.language as tl

from .._triton_signals import _compiled_for
from .._triton_trace import _clock


@triton.jit
def read_realtime() -> tl.tensor:
    """A clock that ticks at hip.get_wall_clock_rate()."""
    return _clock()


@triton.jit
def _read_register(code: tl.constexpr, constraint: tl.constexpr) -> tl.tensor:
    return tl.inline_asm_elementwise(code, constraint, [], tl.int32, False, 1)


@triton.jit
def get_xcc_id() -> tl.tensor:
    """The program's chiplet, on a GPU that has them, and otherwise 0."""
    if _compiled_for("gfx94") or _compiled_for("gfx95"):
        return _read_register("s_getreg_b32 $0, hwreg(HW_REG_XCC_ID, 0, 4)", "=s")
    else:
        return tl.full((), 0, tl.int32)
