"""Checking a fused multiplication's operands, and launching it between two barriers."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import weakref
from typing import Any

import torch
from torch import Tensor

from .. import _kinds
from .._errors import ArgumentError, Error, MismatchError, UnsupportedError
from .._rows import ROW_TYPES, check
from .._tensor_calls import has_gradient
from . import _kernels
from .config import FusedConfig, FusedWorkspace

_DESCRIPTION_BYTES = 200
_workspaces: weakref.WeakKeyDictionary[Any, FusedWorkspace] = weakref.WeakKeyDictionary()


@dataclasses.dataclass
class Call:
    operation: str
    shmem: Any
    c: Tensor
    a: Tensor
    b: Tensor
    bias: Tensor | None
    config: FusedConfig
    async_op: bool = False

    def __post_init__(self) -> None:
        """Afterwards the peers' operands are ready, and their outputs are free."""
        shmem = self.shmem
        is_in_stream = self.async_op and shmem.device != "cpu"
        try:
            self._check()
        except Exception:
            if is_in_stream:  # the peers go on to both of their barriers
                _kinds.refuse(shmem._context, shmem._next_stream())
                _kinds.refuse(shmem._context, shmem._next_stream())
            else:
                with contextlib.suppress(Error):
                    self._agree("bad arguments, which its own error names")
            raise
        self.sizes = (len(self.a), self.b.shape[1], self.a.shape[1])
        self.tile = (self.config.block_size_m, self.config.block_size_n)
        self.tiles = math.prod(-(-self.sizes[i] // self.tile[i]) for i in (0, 1))
        if is_in_stream:
            shmem.stream_barrier()
        else:
            shared = self.sizes if self.operation == "all_gather_matmul" else self.sizes[:2]
            self._agree(f"{self.operation} of {shared} in tiles of {self.tile} of {self.a.dtype}")

    def _agree(self, own: str) -> None:
        self.shmem.synchronize()
        every = self.shmem._context.host_all_gather(own.encode().ljust(_DESCRIPTION_BYTES))
        for rank in range(self.shmem.num_ranks):
            theirs = every[rank * _DESCRIPTION_BYTES :][:_DESCRIPTION_BYTES].decode().rstrip()
            if theirs != own:
                raise MismatchError(f"this rank has {own}, but rank {rank} has {theirs}")

    def _check(self) -> None:
        shmem, ranks = self.shmem, self.shmem.num_ranks
        self.config.validate()
        if not all(map(shmem.is_mapped, range(ranks))):
            raise UnsupportedError(
                f"{self.operation} needs all ranks on one host; use torch.matmul and a collective"
            )
        check("A", self.a, (-1, -1), ROW_TYPES, shmem.device)
        (rows, inner), like = self.a.shape, ([self.a.dtype], shmem.device)
        gathers_a = self.operation == "all_gather_matmul"
        gathers_c = self.operation == "matmul_all_gather"
        check("B", self.b, (inner * ranks if gathers_a else inner, -1), *like)
        check("the output", self.c, (rows * ranks if gathers_c else rows, self.b.shape[1]), *like)
        if self.bias is not None:
            check("bias", self.bias, (rows,), ROW_TYPES, shmem.device)
        name, shared = ("A", self.a) if gathers_a else ("the output", self.c)
        if self.operation != "matmul_reduce_scatter" and not shmem.is_symmetric(shared):
            raise ArgumentError(f"peers reach {name}, so it must be on the heap")
        if any(map(has_gradient, (self.c, self.a, self.b, self.bias))):
            raise ArgumentError(f"{self.operation} has no gradient; call it under no_grad()")

    def prepare(self, given: FusedWorkspace | None) -> FusedWorkspace:
        """Without a workspace of the program's, the context keeps one, which grows."""
        shmem, space = self.shmem, given or _workspaces.setdefault(self.shmem, FusedWorkspace())
        ranks, locks = shmem.num_ranks, 0 if space.locks is None else len(space.locks)
        if given and space.prepared and space.shape == self.sizes and locks < self.tiles:
            raise ArgumentError(
                f"Lock array too small: the workspace was prepared for {locks} tiles, and this "
                f"call has {self.tiles}"
            )
        slots = ranks * (self.tiles // ranks + self.tiles % ranks)
        room = slots * math.prod(self.tile) * self.a.element_size()
        if space.locks is None or locks < self.tiles:
            space.locks = shmem.zeros(self.tiles, dtype=torch.int32)
        if space.aux_buffer is None or len(space.aux_buffer) < room:
            space.aux_buffer = None  # so that its place can be used again
            space.aux_buffer = shmem.empty(room, dtype=torch.uint8)
        space.operation, space.shape, space.prepared = self.operation, self.sizes, True
        return space

    def launch(self, kernel: Any, programs: int, *others: Any) -> None:
        shmem = self.shmem
        if self.tiles:
            kernel[(programs,)](
                *((matrix, *matrix.stride()) for matrix in (self.c, self.a, self.b)),
                None if self.bias is None else self.bias.contiguous(),
                self.sizes,
                shmem.cur_rank,
                shmem.get_heap_bases(),
                *others,
                shmem.num_ranks,
                *self.tile,
                self.config.block_size_k,
                None if self.config.allow_tf32 else "ieee",
                num_warps=8 if math.prod(self.tile) >= 128 * 128 else 4,
                num_stages=2,
            )
        torch.autograd.graph.increment_version(self.c)
        shmem.stream_barrier()
        if not self.async_op:
            shmem.synchronize()

    def reduce(self, workspace: FusedWorkspace | None) -> FusedWorkspace:
        space: Any = self.prepare(workspace)
        lag = min(self.shmem.get_cu_count(), self.tiles)  # by then, a tile has mostly arrived
        inbox, shares = space.aux_buffer.view(self.a.dtype), self.operation == "matmul_all_reduce"
        others = (inbox, space.locks, self.tiles, lag, shares)
        self.launch(_kernels.multiply_and_reduce, self.tiles + lag, *others)
        space.prepared = False
        return space  # type: ignore[no-any-return]
