"""The options and the buffers of the fused multiplications."""

from __future__ import annotations

import dataclasses

import torch

from .._errors import ArgumentError
from ..ccl.config import VARIANTS, check_fields


@dataclasses.dataclass
class FusedConfig:
    """The sizes of a tile and `allow_tf32` take effect. The rest tunes AMD's kernels."""

    block_size_m: int = 256
    block_size_n: int = 64
    block_size_k: int = 64
    group_size_m: int = 1
    num_sms: int | None = None
    num_xcds: int = 1
    chunk_size: int = 1
    cache_modifier_a: str = ".ca"
    cache_modifier_b: str = ".ca"
    allow_tf32: bool = True
    all_reduce_variant: str = "two_shot"
    all_reduce_num_rings: int = 1

    def validate(self, world_size: int | None = None) -> None:
        names = "block_size_m block_size_n block_size_k"
        check_fields(self, names, all_reduce_variant=VARIANTS)
        for name in names.split():
            size = getattr(self, name)
            if size < 16 or size & size - 1:
                raise ArgumentError(f"{name} is {size}; expected a power of two, from 16")


@dataclasses.dataclass
class FusedWorkspace:
    """Where partial tiles arrive, and a counter for each tile."""

    operation: str = ""
    shape: tuple[int, ...] = ()
    aux_buffer: torch.Tensor | None = None
    locks: torch.Tensor | None = None
    prepared: bool = False

    def reset(self) -> None:
        self.prepared = False

    def clear(self) -> None:
        self.aux_buffer, self.locks, self.prepared = None, None, False
