"""The device context of AMD's Iris: the Triton calls as methods, which know the rank and the bases."""

from typing import Any

import triton
import triton.language as tl

from .. import _triton as calls
from .._triton_table import _at
from . import _tile_collectives as tiles
from ._records import record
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
    ) -> Any:
        """From shmem.get_device_context()."""
        ours = context_tensor + 2 + world_size
        return Context(rank, world_size, _at(tl.load(ours), tl.int64), Tracing(tracing, ours + 1))

    @triton.jit
    def load(
        self,
        pointer: Any,
        from_rank: Any,
        mask: Any = None,
        other: Any = None,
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
        pointer: Any,
        value: Any,
        to_rank: Any,
        mask: Any = None,
        cache_modifier: tl.constexpr = None,
        hint: tl.constexpr = None,
    ) -> None:
        calls.store(pointer, value, self.rank, to_rank, self.heap_bases, mask, hint, cache_modifier)

    @triton.jit
    def get(
        self,
        from_ptr: Any,
        to_ptr: Any,
        from_rank: Any,
        mask: Any = None,
        other: Any = None,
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
        from_ptr: Any,
        to_ptr: Any,
        to_rank: Any,
        mask: Any = None,
        other: Any = None,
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
        src_ptr: Any,
        dst_ptr: Any,
        from_rank: Any,
        to_rank: Any,
        mask: Any = None,
        other: Any = None,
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
        pointer: Any,
        cmp: Any,
        val: Any,
        to_rank: Any,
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
        pointer: Any,
        val: Any,
        to_rank: Any,
        mask: Any = None,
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
        pointer: Any,
        val: Any,
        to_rank: Any,
        mask: Any = None,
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
        pointer: Any,
        val: Any,
        to_rank: Any,
        mask: Any = None,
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
        pointer: Any,
        val: Any,
        to_rank: Any,
        mask: Any = None,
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
        pointer: Any,
        val: Any,
        to_rank: Any,
        mask: Any = None,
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
        pointer: Any,
        val: Any,
        to_rank: Any,
        mask: Any = None,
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
        pointer: Any,
        val: Any,
        to_rank: Any,
        mask: Any = None,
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
        pointer: Any,
        val: Any,
        to_rank: Any,
        mask: Any = None,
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
