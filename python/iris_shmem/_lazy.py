"""Imports what needs Triton or PyTorch, which are optional and slow to load, on its first use."""

import importlib
from typing import Any

_ATOMICS = ("add", "and", "cas", "max", "min", "or", "sub", "xchg", "xor")
MODULE_OF_NAME = {
    **dict.fromkeys(("copy", "get", "load", "put", "store", "translate"), "_triton"),
    **{f"atomic_{operation}": "_triton" for operation in _ATOMICS},
    **dict.fromkeys(("signal", "wait"), "_triton_signals"),
    **dict.fromkeys(("trace_begin", "trace_end"), "_triton_trace"),
    **dict.fromkeys(("Context", "DeviceContext"), "device.context"),
    **dict.fromkeys(("AllReduceConfig", "TensorView", "Tile", "TileView"), "device.tiles"),
    "make_tensor_view": "device.tiles",
    "TraceEvent": "device.tracing",
    **{module: module for module in ("ccl", "hip", "ops", "tensor_creation")},
}


def load(name: str) -> Any:
    if name not in MODULE_OF_NAME:
        raise AttributeError(f"module 'iris_shmem' has no attribute {name!r}")
    try:
        module = importlib.import_module(f"iris_shmem.{MODULE_OF_NAME[name]}")
    except ModuleNotFoundError as error:
        needed = "PyTorch" if error.name == "torch" else "Triton 3.6 or later"
        raise ImportError(f"iris_shmem.{name} needs {needed}: {error}") from error
    return module if name == MODULE_OF_NAME[name] else getattr(module, name)
