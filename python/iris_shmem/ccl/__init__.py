"""shmem.ccl of AMD's Iris, with its layouts, over the library's collectives.

Tensors need not be on the heap, `group` may be any part of the ranks, and `op` any reduction.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .. import _kinds
from .._collectives import Collectives
from .._errors import ArgumentError
from .config import Config
from .utils import ReduceOp

__all__ = ["Config", "ReduceOp"]


@dataclasses.dataclass
class Workspace:
    """The library has its own buffers, so this holds only how many tiles it was prepared for."""

    tiles: int
    prepared: bool = True


def _grid(tensor: Tensor, config: Config) -> tuple[int, int]:
    if tensor.ndim != 2:
        raise ArgumentError(f"a tensor has the shape {list(tensor.shape)}; expected a matrix")
    return -(-tensor.shape[0] // config.block_size_m), -(-tensor.shape[1] // config.block_size_n)


def _count_tiles(tensor: Tensor, config: Config) -> int:
    rows, columns = _grid(torch.atleast_2d(tensor).flatten(1), config)
    return rows * columns


def _padded(tensor: Tensor, config: Config) -> tuple[Tensor, Tensor]:
    """A copy in whole tiles, and a view of it by a tile's row and column."""
    height, width = config.block_size_m, config.block_size_n
    rows, columns = _grid(tensor, config)
    whole = tensor.new_zeros(rows * height, columns * width)
    whole[: tensor.shape[0], : tensor.shape[1]] = tensor
    return whole, whole.view(rows, height, columns, width).transpose(1, 2)


def _tiles_by_rank(tensor: Tensor, config: Config, ranks: int) -> list[Tensor]:
    """Each rank's tiles, as rows and columns. They count down bands of `swizzle_size` rows."""
    rows, columns = _grid(tensor, config)
    number = torch.arange(rows * columns, device=tensor.device)
    band = max(config.swizzle_size * columns, 1)
    top, within = number // band * config.swizzle_size, number % band
    height = (rows - top).clamp(max=config.swizzle_size)
    places = torch.stack([top + within % height, within // height])
    if config.all_reduce_distribution == 0:
        return [places[:, rank::ranks] for rank in range(ranks)]
    each = -(-rows * columns // ranks)
    return [places[:, rank * each : (rank + 1) * each] for rank in range(ranks)]


@contextlib.contextmanager
def _failing_together(team: Collectives) -> Iterator[None]:
    try:
        yield
    except Exception:
        _kinds.refuse(team._context, team._next_stream())
        raise


def _check_shape(output: Tensor, expected: tuple[int, ...]) -> None:
    if output.shape != expected:
        raise ArgumentError(
            f"the output has the shape {list(output.shape)}; expected {list(expected)}"
        )


class Namespace:
    """Without `async_op`, a call also waits for the current stream."""

    def __init__(self, shmem: Collectives) -> None:
        self._shmem = shmem

    def _finish(self, team: Collectives, async_op: bool) -> None:
        if not async_op:
            team.synchronize()  # a rank that has refused the call does not come to the barrier
            team.barrier()

    def all_reduce_preamble(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        config: Config | None = None,
        workspace: Workspace | None = None,
    ) -> Workspace:
        workspace = workspace or Workspace(0)
        workspace.tiles, workspace.prepared = _count_tiles(input_tensor, config or Config()), True
        return workspace

    def all_reduce(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        op: Any = None,
        group: Any = None,
        async_op: bool = False,
        config: Config | None = None,
        workspace: Workspace | None = None,
    ) -> Workspace:
        team, config = self._shmem._team_of(group), config or Config()
        with _failing_together(team):
            tiles = _count_tiles(input_tensor, config)
            words = {"spinlock": "Lock", "ring": "Flags"}.get(config.all_reduce_variant)
            if words and workspace and workspace.prepared and workspace.tiles < tiles:
                raise ArgumentError(
                    f"{words} array too small: the workspace was prepared for {workspace.tiles} "
                    f"tiles, and this call has {tiles}"
                )
        team.all_reduce(input_tensor, "sum" if op is None else op, out=output_tensor)
        self._finish(team, async_op)
        return workspace or Workspace(tiles, False)

    def all_gather(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        group: Any = None,
        async_op: bool = False,
        config: Config | None = None,
    ) -> None:
        """The ranks' inputs follow each other along the rows."""
        team = self._shmem._team_of(group)
        team.all_gather(output_tensor, input_tensor)
        self._finish(team, async_op)

    def all_to_all(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        group: Any = None,
        async_op: bool = False,
        config: Config | None = None,
    ) -> None:
        """A rank's piece is a run of columns."""
        team = self._shmem._team_of(group)
        with _failing_together(team):
            _check_shape(output_tensor, input_tensor.shape)
            if input_tensor.ndim != 2 or input_tensor.shape[1] % team.num_ranks:
                raise ArgumentError(
                    f"the input has the shape {list(input_tensor.shape)}; expected a matrix whose "
                    f"columns divide among {team.num_ranks} ranks"
                )
            pieces = (team.num_ranks, input_tensor.shape[1] // team.num_ranks)
            sides = [
                side.unflatten(1, pieces).movedim(1, 0) for side in (output_tensor, input_tensor)
            ]
        team.all_to_all(sides[0], sides[1])
        self._finish(team, async_op)

    def reduce_scatter(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        op: Any = None,
        group: Any = None,
        async_op: bool = False,
        config: Config | None = None,
    ) -> None:
        """The output has the input's shape. This rank's tiles are reduced, and the others stay."""
        team, config = self._shmem._team_of(group), config or Config()
        with _failing_together(team):
            _check_shape(output_tensor, input_tensor.shape)
            places = _tiles_by_rank(input_tensor, config, team.num_ranks)
            packed = _padded(input_tensor, config)[1][tuple(torch.cat(places, 1))]
            whole, tiles = _padded(output_tensor, config)
        sizes = [each.shape[1] for each in places]
        own = output_tensor.new_empty(sizes[team.cur_rank], *packed.shape[1:])
        team.reduce_scatter(own, packed, "sum" if op is None else op, sizes=sizes)
        tiles[tuple(places[team.cur_rank])] = own
        output_tensor.copy_(whole[: output_tensor.shape[0], : output_tensor.shape[1]])
        self._finish(team, async_op)
