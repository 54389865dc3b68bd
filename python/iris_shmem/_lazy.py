"""Imports Triton, which is optional and slow to load, when a kernel first needs it."""

import importlib
from typing import Any

_ATOMICS = ("add", "and", "cas", "max", "min", "or", "sub", "xchg", "xor")
_MODULE_OF_CALL = {
    **dict.fromkeys(("copy", "get", "load", "put", "store", "translate"), "_triton"),
    **{f"atomic_{operation}": "_triton" for operation in _ATOMICS},
    **dict.fromkeys(("signal", "wait"), "_triton_signals"),
    **dict.fromkeys(("trace_begin", "trace_end"), "_triton_trace"),
}


def triton_call(name: str) -> Any:
    if name not in _MODULE_OF_CALL:
        raise AttributeError(f"module 'iris_shmem' has no attribute {name!r}")
    try:
        module = importlib.import_module(f"iris_shmem.{_MODULE_OF_CALL[name]}")
    except ModuleNotFoundError as error:
        raise ImportError(f"iris_shmem.{name} needs Triton 3.6 or later: {error}") from error
    return getattr(module, name)
