"""The device context of AMD's Iris: the Triton calls as methods, which know the rank and the bases."""

import triton
import triton.language as tl

from .. import _triton as calls
from .._triton_table import _at
from . import _tile_collectives as tiles
from ._records import Record, record
from .tracing import Tracing


@record
class Context:
    rank: tl.constexpr
    world_size: tl.constexpr
    heap_bases: tl.tensor
    tracing: Tracing

    @staticmethod
    @triton.jit
    def initialize(
        context_tensor: tl.tensor,
        rank: tl.constexpr,
        world_size: tl.constexpr,
        tracing: tl.constexpr = False,
    ) -> Record:
        """From shmem.get_device_context()."""
        ours = context_tensor + 2 + world_size
        return Context(rank, world_size, _at(tl.load(ours), tl.int64), Tracing(tracing, ours + 1))  # type: ignore[call-arg]

    @triton.jit
    def load(
        self,
        pointer: tl.tensor,
        from_rank: tl.tensor,
        mask: tl.tensor = None,
        other: tl.tensor = None,
        cache_modifier: tl.constexpr = None,
        volatile: tl.constexpr = False,
        hint: tl.constexpr = None,
    ) -> tl.tensor:
        return calls.load(
            pointer,
            self.rank,
            from_rank,
            self.heap_bases,
            mask,
            other,
            cache_modifier,
            volatile,
            hint,
        )

    @triton.jit
    def store(
        self,
        pointer: tl.tensor,
        value: tl.tensor,
        to_rank: tl.tensor,
        mask: tl.tensor = None,
        cache_modifier: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> None:
        calls.store(pointer, value, self.rank, to_rank, self.heap_bases, mask, hint, cache_modifier)

    @triton.jit
    def get(
        self,
        from_ptr: tl.tensor,
        to_ptr: tl.tensor,
        from_rank: tl.tensor,
        mask: tl.tensor = None,
        other: tl.tensor = None,
        load_cache_modifier: tl.constexpr = None,
        store_cache_modifier: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> None:
        calls.get(
            from_ptr,
            to_ptr,
            self.rank,
            from_rank,
            self.heap_bases,
            mask,
            other,
            load_cache_modifier,
            store_cache_modifier,
            hint,
        )

    @triton.jit
    def put(
        self,
        from_ptr: tl.tensor,
        to_ptr: tl.tensor,
        to_rank: tl.tensor,
        mask: tl.tensor = None,
        other: tl.tensor = None,
        load_cache_modifier: tl.constexpr = None,
        store_cache_modifier: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> None:
        calls.put(
            from_ptr,
            to_ptr,
            self.rank,
            to_rank,
            self.heap_bases,
            mask,
            other,
            load_cache_modifier,
            store_cache_modifier,
            hint,
        )

    @triton.jit
    def copy(
        self,
        src_ptr: tl.tensor,
        dst_ptr: tl.tensor,
        from_rank: tl.tensor,
        to_rank: tl.tensor,
        mask: tl.tensor = None,
        other: tl.tensor = None,
        load_cache_modifier: tl.constexpr = None,
        store_cache_modifier: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> None:
        calls.copy(
            src_ptr,
            dst_ptr,
            from_rank,
            to_rank,
            self.rank,
            self.heap_bases,
            mask,
            other,
            load_cache_modifier,
            store_cache_modifier,
            hint,
        )

    @triton.jit
    def atomic_cas(
        self,
        pointer: tl.tensor,
        cmp: tl.tensor,
        val: tl.tensor,
        to_rank: tl.tensor,
        sem: tl.constexpr = None,
        scope: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> tl.tensor:
        return calls.atomic_cas(
            pointer, cmp, val, self.rank, to_rank, self.heap_bases, sem, scope, hint
        )

    @triton.jit
    def atomic_add(
        self,
        pointer: tl.tensor,
        val: tl.tensor,
        to_rank: tl.tensor,
        mask: tl.tensor = None,
        sem: tl.constexpr = None,
        scope: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> tl.tensor:
        return calls.atomic_add(
            pointer, val, self.rank, to_rank, self.heap_bases, mask, sem, scope, hint
        )

    @triton.jit
    def atomic_sub(
        self,
        pointer: tl.tensor,
        val: tl.tensor,
        to_rank: tl.tensor,
        mask: tl.tensor = None,
        sem: tl.constexpr = None,
        scope: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> tl.tensor:
        return calls.atomic_sub(
            pointer, val, self.rank, to_rank, self.heap_bases, mask, sem, scope, hint
        )

    @triton.jit
    def atomic_xchg(
        self,
        pointer: tl.tensor,
        val: tl.tensor,
        to_rank: tl.tensor,
        mask: tl.tensor = None,
        sem: tl.constexpr = None,
        scope: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> tl.tensor:
        return calls.atomic_xchg(
            pointer, val, self.rank, to_rank, self.heap_bases, mask, sem, scope, hint
        )

    @triton.jit
    def atomic_and(
        self,
        pointer: tl.tensor,
        val: tl.tensor,
        to_rank: tl.tensor,
        mask: tl.tensor = None,
        sem: tl.constexpr = None,
        scope: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> tl.tensor:
        return calls.atomic_and(
            pointer, val, self.rank, to_rank, self.heap_bases, mask, sem, scope, hint
        )

    @triton.jit
    def atomic_or(
        self,
        pointer: tl.tensor,
        val: tl.tensor,
        to_rank: tl.tensor,
        mask: tl.tensor = None,
        sem: tl.constexpr = None,
        scope: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> tl.tensor:
        return calls.atomic_or(
            pointer, val, self.rank, to_rank, self.heap_bases, mask, sem, scope, hint
        )

    @triton.jit
    def atomic_xor(
        self,
        pointer: tl.tensor,
        val: tl.tensor,
        to_rank: tl.tensor,
        mask: tl.tensor = None,
        sem: tl.constexpr = None,
        scope: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> tl.tensor:
        return calls.atomic_xor(
            pointer, val, self.rank, to_rank, self.heap_bases, mask, sem, scope, hint
        )

    @triton.jit
    def atomic_min(
        self,
        pointer: tl.tensor,
        val: tl.tensor,
        to_rank: tl.tensor,
        mask: tl.tensor = None,
        sem: tl.constexpr = None,
        scope: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> tl.tensor:
        return calls.atomic_min(
            pointer, val, self.rank, to_rank, self.heap_bases, mask, sem, scope, hint
        )

    @triton.jit
    def atomic_max(
        self,
        pointer: tl.tensor,
        val: tl.tensor,
        to_rank: tl.tensor,
        mask: tl.tensor = None,
        sem: tl.constexpr = None,
        scope: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> tl.tensor:
        return calls.atomic_max(
            pointer, val, self.rank, to_rank, self.heap_bases, mask, sem, scope, hint
        )

    all_reduce_atomic = tiles.all_reduce_atomic
    all_reduce_spinlock = tiles.all_reduce_spinlock
    all_reduce_one_shot = tiles.all_reduce_one_shot
    all_reduce_two_shot = tiles.all_reduce_two_shot
    all_reduce_ring = tiles.all_reduce_ring
    reduce_scatter = tiles.reduce_scatter
    all_gather = tiles.all_gather
    gather = tiles.gather
    all_to_all = tiles.all_to_all


DeviceContext = Context
