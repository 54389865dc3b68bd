"""What `import iris` gives under iris-run: iris_shmem, with AMD's ways where the two differ."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
import torch

import iris_shmem

from .. import _lazy, ccl, hip, ops
from ..ccl import config as ccl_config
from ..ccl import utils as ccl_utils
from ..device import context, tiles, tracing, utils
from . import logs
from .logs import logger as logger
from .logs import set_logger_level as set_logger_level

# AMD's modules, by their names below `iris`.
SUBMODULES = {
    "ccl": ccl,
    "ccl.config": ccl_config,
    "ccl.utils": ccl_utils,
    "device": iris_shmem.device,
    "mem.triton.types": tiles,
    "host.logging.logging": logs,
    "host.platform.hip": hip,
    "host.tracing.events": tracing,
    "ops": ops,
    **dict.fromkeys(("device.utils", "mem.utils"), utils),
    **dict.fromkeys(("device.triton.context", "mem.triton.context"), context),
    **dict.fromkeys(("ops.config", "ops.workspace"), ops.config),
    **{f"ops.{name}": ops for name in vars(ops.Namespace) if "matmul" in name},
}


class Iris(iris_shmem.Iris):
    _logger: logging.Logger = logger

    def __init__(
        self, heap_size: int | None = None, allocator_type: str = "torch", **options: Any
    ) -> None:
        super().__init__(heap_size, allocator_type=allocator_type, **options)

    def _check_placement(self, torch: Any, device: Any, layout: Any, pin_memory: bool) -> None:
        super()._check_placement(torch, device, layout, False)

    def broadcast(self, value: Any = None, source_rank: int = 0, *, src: int | None = None) -> Any:
        """Numbers, alone or in a tensor, a list or a tuple, come as a NumPy array."""
        result = super().broadcast(value, source_rank, src=src)
        if isinstance(result, bool) or not isinstance(result, _NUMERIC):
            return result
        try:
            return torch.as_tensor(result).cpu().numpy()
        except (TypeError, ValueError, RuntimeError):  # NumPy has no form for it
            return result


_NUMERIC = (int, float, list, tuple, np.number, torch.Tensor)
iris = Iris

_PUBLIC = [*vars(iris_shmem), *_lazy.MODULE_OF_NAME, "__version__"]
for _name in _PUBLIC:
    if _name not in globals() and (_name == "__version__" or not _name.startswith("_")):
        globals()[_name] = getattr(iris_shmem, _name)
