"""The library's numbers for collectives, messages and reductions."""

import contextlib
from typing import Any, NamedTuple

from ._core import Context, constants
from ._errors import ArgumentError

STREAM_BARRIER = constants["STREAM_BARRIER"]
BROADCAST = constants["BROADCAST"]
ALL_GATHER = constants["ALL_GATHER"]
ALL_TO_ALL = constants["ALL_TO_ALL"]
GATHER = constants["GATHER"]
SCATTER = constants["SCATTER"]
REDUCE_SCATTER = constants["REDUCE_SCATTER"]
ALL_REDUCE = constants["ALL_REDUCE"]
REDUCE = constants["REDUCE"]
SCAN = constants["SCAN"]
REDUCING = (ALL_REDUCE, REDUCE_SCATTER, REDUCE, SCAN)

RECEIVE = constants["RECEIVE"]
SEND = constants["SEND"]
SYNCHRONOUS_SEND = constants["SYNCHRONOUS_SEND"]
ANY = -1

# To the library, stream 0 means "complete on return", and this is the default stream.
DEFAULT_STREAM = 1

SUM, AVG, PRODUCT, MAX = (constants[f"IRIS_{name}"] for name in ("SUM", "AVG", "PRODUCT", "MAX"))


class Reduction(NamedTuple):
    code: int
    factor: Any = None  # of PREMUL_SUM


NO_REDUCTION = Reduction(0)
_REDUCTIONS = {
    **{name: Reduction(constants[f"IRIS_{name.upper()}"]) for name in ("sum", "avg", "product")},
    **{name: Reduction(constants[f"IRIS_{name.upper()}"]) for name in ("min", "max")},
    **{
        f"b{name}": Reduction(constants[f"IRIS_BIT_{name.upper()}"])
        for name in ("and", "or", "xor")
    },
}


def to_reduction(op: Any) -> Reduction:
    """`op` is a ReduceOp of PyTorch, or its name in lower case."""
    name = op if isinstance(op, str) else str(getattr(getattr(op, "op", op), "name", "")).lower()
    if name in _REDUCTIONS:
        return _REDUCTIONS[name]
    if name == "premul_sum" and hasattr(op, "factor"):
        return Reduction(SUM, op.factor)
    raise ArgumentError(f"op is {op!r}; expected one of {list(_REDUCTIONS)}")


def refuse(context: Context, stream: int) -> None:
    """Takes this rank's turn in a collective with bad arguments, so that it fails on all ranks."""
    with contextlib.suppress(ArgumentError):
        context.collective(constants["REFUSAL"], None, None, 0, 0, stream)
