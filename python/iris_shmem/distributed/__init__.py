"""Iris as a backend of torch.distributed. The manual is docs/pytorch.md."""

import torch.distributed as dist

from .._errors import UnsupportedError


def register() -> None:
    """PyTorch calls this, through the package's entry point, when "iris" is first asked for."""
    if not hasattr(dist, "BackendBase"):
        raise UnsupportedError("the backend 'iris' needs PyTorch 2.16 or later")
    from ._backend import create

    dist.Backend.register_backend("iris", create, extended_api=True, devices=["cpu", "cuda"])
