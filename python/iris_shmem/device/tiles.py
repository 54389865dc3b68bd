"""Tiles and matrices in a Triton kernel, as AMD's Iris has them."""

import triton
import triton.language as tl

from ._records import Record, record


@triton.jit
def _indices(tile: Record) -> tl.tuple:
    rows = tile.pid_m * tile.block_m + tl.arange(0, tile.block_m)
    return rows, tile.pid_n * tile.block_n + tl.arange(0, tile.block_n)


@triton.jit
def _layout(tile: Record, M: tl.tensor, N: tl.tensor) -> tl.tuple:
    rows, columns = _indices(tile)
    return rows, columns, (rows[:, None] < M) & (columns[None, :] < N)


@record
class _TileView:
    pid_m: tl.tensor
    pid_n: tl.tensor
    block_m: tl.constexpr
    block_n: tl.constexpr

    indices = _indices
    layout = _layout


@record
class _Tile:
    pid_m: tl.tensor
    pid_n: tl.tensor
    block_m: tl.constexpr
    block_n: tl.constexpr
    data: tl.tensor

    indices = _indices
    layout = _layout


@triton.jit
def TileView(
    pid_m: tl.tensor, pid_n: tl.tensor, block_m: tl.constexpr, block_n: tl.constexpr
) -> Record:
    """The place of a tile."""
    return _TileView(tl.cast(pid_m, tl.int32), tl.cast(pid_n, tl.int32), block_m, block_n)  # type: ignore[call-arg]


@triton.jit
def Tile(
    pid_m: tl.tensor,
    pid_n: tl.tensor,
    block_m: tl.constexpr,
    block_n: tl.constexpr,
    data: tl.tensor,
) -> Record:
    """The same, with its elements."""
    return _Tile(tl.cast(pid_m, tl.int32), tl.cast(pid_n, tl.int32), block_m, block_n, data)  # type: ignore[call-arg]


@record
class TensorView:
    ptr: tl.tensor
    M: tl.tensor
    N: tl.tensor
    stride_m: tl.tensor
    stride_n: tl.tensor

    @triton.jit
    def tile_ptr_from_indices(
        self, rm: tl.tensor, rn: tl.tensor, block_m: tl.constexpr, block_n: tl.constexpr
    ) -> tl.tuple:
        """The pointers to those rows and columns, and which of them exist."""
        pointers = self.ptr + rm[:, None] * self.stride_m + rn[None, :] * self.stride_n
        return pointers, (rm[:, None] < self.M) & (rn[None, :] < self.N)

    @triton.jit
    def tile_ptr(self, tile: Record) -> tl.tuple:
        return self.offset_tile_ptr(tile)

    @triton.jit
    def offset_tile_ptr(
        self,
        tile: Record,
        offset_m: tl.tensor = 0,
        offset_n: tl.tensor = 0,
        src_mask: tl.tensor = None,
    ) -> tl.tuple:
        rows, columns = _indices(tile)
        pointers, exist = self.tile_ptr_from_indices(
            rows + offset_m, columns + offset_n, tile.block_m, tile.block_n
        )
        if src_mask is not None:
            exist &= src_mask
        return pointers, exist

    @triton.jit
    def offset(self, offset_m: tl.tensor = 0, offset_n: tl.tensor = 0) -> Record:
        corner = self.ptr + self.stride_m * offset_m + self.stride_n * offset_n
        return make_tensor_view(corner, self.M, self.N, self.stride_m, self.stride_n)

    @triton.jit
    def number_of_tiles(self, block_m: tl.tensor, block_n: tl.tensor) -> tl.tensor:
        return tl.cdiv(self.M, block_m) * tl.cdiv(self.N, block_n)


@triton.jit
def make_tensor_view(
    ptr: tl.tensor, M: tl.tensor, N: tl.tensor, stride_m: tl.tensor, stride_n: tl.tensor
) -> Record:
    """Strides have 64 bits, so that a matrix may have 2^31 elements or more."""
    sizes = tl.cast(M, tl.int32), tl.cast(N, tl.int32)
    strides = tl.cast(stride_m, tl.int64), tl.cast(stride_n, tl.int64)
    return TensorView(ptr, sizes[0], sizes[1], strides[0], strides[1])  # type: ignore[call-arg]


@record
class AllReduceConfig:
    variant_code: tl.constexpr
    locks_ptr: tl.tensor
