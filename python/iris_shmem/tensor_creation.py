"""The check of a constructor's `device`, which AMD's Iris offers under this name."""

from __future__ import annotations

from typing import Any


def is_valid_device(device: Any, iris_device: Any) -> bool:
    import torch

    own = torch.device(iris_device)
    wanted = own if device is None else torch.device(device)
    return wanted.type == own.type and wanted.index in (None, own.index or 0)
