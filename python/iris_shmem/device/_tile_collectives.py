"""Collectives on one tile, which are methods of the device context.

`locks` has an integer on the heap for each tile, counted along the rows. A rank sets its own to 1
once its tile is in `src_view`. Waits for them give up at the deadline, as iris_shmem.wait() does.
"""

import triton
import triton.language as tl

from .._triton import translate
from .._triton_signals import _wait_at, signal
from .._triton_table import _admit
from ._records import Record


@triton.jit
def _number_of(tile: Record, view: Record) -> tl.tensor:
    return tile.pid_m * tl.cdiv(view.N, tile.block_n) + tile.pid_n


@triton.jit
def _await_lock(self: Record, lock: tl.tensor, value: tl.constexpr, rank: tl.tensor) -> tl.tensor:
    holds = _admit(lock, self.rank, rank, self.heap_bases, None)
    if holds:
        theirs = translate(lock, self.rank, rank, self.heap_bases)
        holds = _wait_at(theirs, lock, value, self.heap_bases, "eq")
    return holds


@triton.jit
def _widened(values: tl.tensor) -> tl.tensor:
    if values.dtype.is_fp16() or values.dtype.is_bf16():
        return values.to(tl.float32)
    else:
        return values


@triton.jit
def _sum(self: Record, tile: Record, src_view: Record, locks: tl.tensor) -> tl.tensor:
    """In the order of the ranks, so that all get the same bits."""
    pointers, exist = src_view.tile_ptr(tile)
    total = _widened(tl.zeros(pointers.shape, pointers.dtype.element_ty))
    for rank in range(self.world_size):
        if locks is None:
            total += _widened(self.load(pointers, rank, exist, 0))
        elif rank == self.rank:
            total += _widened(tile.data).to(total.dtype)
        elif _await_lock(self, locks + _number_of(tile, src_view), 1, rank):
            total += _widened(self.load(pointers, rank, exist, 0))
    return total


@triton.jit
def _store_here(tile: Record, dst_view: Record, values: tl.tensor) -> None:
    pointers, exist = dst_view.tile_ptr(tile)
    tl.store(pointers, values, exist)


@triton.jit
def _store_everywhere(
    self: Record, pointers: tl.tensor, values: tl.tensor, exist: tl.tensor
) -> None:
    for step in range(self.world_size):
        self.store(pointers, values, (step + self.rank + 1) % self.world_size, exist)


@triton.jit
def all_reduce_atomic(self: Record, tile: Record, dst_view: Record) -> None:
    """Adds the tile to every rank's `dst_view`, which starts as zeros."""
    pointers, exist = dst_view.tile_ptr(tile)
    for step in range(self.world_size):
        rank = (step + self.rank + 1) % self.world_size
        self.atomic_add(pointers, tile.data, rank, exist, "relaxed")


@triton.jit
def all_reduce_spinlock(self: Record, tile: Record, dst_view: Record, locks: tl.tensor) -> None:
    """The same without atomics on the data. Here a lock starts as 0, and is 1 while it is held."""
    pointers, exist = dst_view.tile_ptr(tile)
    lock = locks + _number_of(tile, dst_view)
    for step in range(self.world_size):
        rank = (step + self.rank) % self.world_size
        is_trying = _await_lock(self, lock, 0, rank)
        while is_trying:
            if self.atomic_cas(lock, 0, 1, rank) == 0:
                total = _widened(self.load(pointers, rank, exist, 0)) + _widened(tile.data)
                self.store(pointers, total, rank, exist)
                signal(lock, 0, self.rank, rank, self.heap_bases)
                is_trying = tl.full((), 0, tl.int1)
            else:
                is_trying = _await_lock(self, lock, 0, rank)


@triton.jit
def all_reduce_one_shot(
    self: Record, tile: Record, src_view: Record, dst_view: Record, locks: tl.tensor
) -> None:
    """Every rank sums the tile itself."""
    _store_here(tile, dst_view, _sum(self, tile, src_view, locks))


@triton.jit
def all_reduce_ring(self: Record, tile: Record, src_view: Record, dst_view: Record) -> None:
    """The same without locks, so all ranks' `src_view` must be ready before the kernel."""
    _store_here(tile, dst_view, _sum(self, tile, src_view, None))


@triton.jit
def all_reduce_two_shot(
    self: Record, tile: Record, src_view: Record, dst_view: Record, locks: tl.tensor
) -> None:
    """The ranks take the tiles in turn, and each stores its sums on all."""
    if _number_of(tile, dst_view) % self.world_size == self.rank:
        pointers, exist = dst_view.tile_ptr(tile)
        _store_everywhere(self, pointers, _sum(self, tile, src_view, locks), exist)


@triton.jit
def reduce_scatter(
    self: Record, tile: Record, src_view: Record, dst_view: Record, locks: tl.tensor
) -> None:
    """Each rank sums an equal run of the tiles, and the last also the rest."""
    each = dst_view.number_of_tiles(tile.block_m, tile.block_n) // self.world_size
    place = _number_of(tile, dst_view) - each * self.rank
    if (place >= 0) & ((place < each) | (self.rank == self.world_size - 1)):
        _store_here(tile, dst_view, _sum(self, tile, src_view, locks))


@triton.jit
def all_gather(self: Record, tile: Record, dst_view: Record, dim: tl.constexpr) -> None:
    """Stores the tile on every rank, in this rank's part along that dimension."""
    tl.static_assert(dim == 0 or dim == 1, "dim must be 0 or 1")
    height = dst_view.M // (self.world_size if dim == 0 else 1)
    width = dst_view.N // (self.world_size if dim == 1 else 1)
    top, left = height * self.rank * (1 - dim), width * self.rank * dim
    pointers, exist = dst_view.offset_tile_ptr(tile, top, left, tile.layout(height, width)[2])
    _store_everywhere(self, pointers, tile.data, exist)


@triton.jit
def gather(self: Record, tile: Record, src_view: Record, source_rank: tl.tensor) -> tl.tensor:
    """That rank's tile, with zeros past the edge."""
    pointers, exist = src_view.tile_ptr(tile)
    return self.load(pointers, source_rank, exist, 0)


@triton.jit
def all_to_all(
    self: Record, tile: Record, src_view: Record, dst_view: Record, N_per_rank: tl.tensor
) -> None:
    """Fills a tile of `dst_view`, whose r-th run of columns is this rank's run on rank r."""
    pointers, exist = dst_view.tile_ptr(tile)
    senders = tile.indices()[1][None, :] // N_per_rank
    left = tile.pid_n * tile.block_n
    last = tl.minimum((left + tile.block_n - 1) // N_per_rank, self.world_size - 1)
    for rank in range(left // N_per_rank, last + 1):
        shift = -(rank - self.rank) * N_per_rank
        sources, come = src_view.offset_tile_ptr(tile, 0, shift, exist & (senders == rank))
        tl.store(pointers, self.load(sources, rank, come, 0), come)
