"""Classes whose objects live in Triton kernels."""

import functools
from typing import Any

import triton.language as tl

from .._triton_signals import _INTERPRETED

Record = tl.core.base_value  # in annotations, where Triton takes only its own names


def record(cls: Any) -> Any:
    """Gives a class a constructor that takes its fields in order, and makes it known to Triton."""
    fields = dict(cls.__annotations__)

    def initialise(self: Any, *values: Any) -> None:
        for (name, kind), value in zip(fields.items(), values, strict=True):
            is_constant = kind is tl.constexpr and not _INTERPRETED
            setattr(self, name, tl.constexpr(value) if is_constant else value)

    initialise.__triton_builtin__ = True  # type: ignore[attr-defined]
    cls.__init__ = initialise
    if not _INTERPRETED:
        return tl.core._aggregate(cls)
    # The interpreter runs kernels as Python, but does not bind their methods.
    for name, member in list(vars(cls).items()):
        if hasattr(member, "rewrite"):
            setattr(cls, name, functools.partialmethod(member))
    return cls
