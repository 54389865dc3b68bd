"""Kernels on the device context, which the tests both run and compile."""

import iris_shmem as iris
import triton
import triton.language as tl
from iris_shmem.device.utils import get_xcc_id, read_realtime

TILE_CALLS = ("atomic", "spinlock", "one_shot", "two_shot", "ring", "reduce_scatter")
TILE_CALLS += ("all_gather_0", "all_gather_1", "gather", "all_to_all")


@triton.jit
def on_tiles(
    source,
    target,
    locks,
    context,
    M,
    N,
    RANK: tl.constexpr,
    RANKS: tl.constexpr,
    CALL: tl.constexpr,
):
    ctx = iris.DeviceContext.initialize(context, RANK, RANKS)
    src = iris.make_tensor_view(source, M, N, N, 1)
    height, width = M * (RANKS if CALL == "all_gather_0" else 1), N
    if CALL == "all_gather_1":
        width = N * RANKS
    dst = iris.make_tensor_view(target, height, width, width, 1)
    for number in range(tl.program_id(0), src.number_of_tiles(4, 8), tl.num_programs(0)):
        place = iris.TileView(number // tl.cdiv(N, 8), number % tl.cdiv(N, 8), 4, 8)
        pointers, exist = src.tile_ptr(place)
        tile = iris.Tile(place.pid_m, place.pid_n, 4, 8, tl.load(pointers, exist, 0))
        if CALL == "atomic":
            ctx.all_reduce_atomic(tile, dst)
        elif CALL == "spinlock":
            ctx.all_reduce_spinlock(tile, dst, locks)
        elif CALL == "ring":
            ctx.all_reduce_ring(tile, src, dst)
        elif CALL == "all_gather_0" or CALL == "all_gather_1":
            ctx.all_gather(tile, dst, 0 if CALL == "all_gather_0" else 1)
        elif CALL == "gather":
            tl.store(dst.tile_ptr(place)[0], ctx.gather(place, src, RANKS - 1), exist)
        elif CALL == "all_to_all":
            ctx.all_to_all(place, src, dst, N // RANKS)
        else:
            ctx.atomic_xchg(locks + number, 1, RANK)
            if CALL == "one_shot":
                ctx.all_reduce_one_shot(tile, src, dst, locks)
            elif CALL == "two_shot":
                ctx.all_reduce_two_shot(tile, src, dst, locks)
            else:
                ctx.reduce_scatter(tile, src, dst, locks)


@triton.jit
def every_method(cells, times, context, RANK: tl.constexpr, RANKS: tl.constexpr):
    """Changes the next rank's first nine cells, and moves them on from there."""
    ctx = iris.DeviceContext.initialize(context, RANK, RANKS, tracing=True)
    peer, at = (RANK + 1) % RANKS, tl.arange(0, 16)
    tl.store(times, read_realtime() + get_xcc_id())
    ctx.atomic_add(cells, 5, peer)
    ctx.atomic_sub(cells + 1, 5, peer)
    ctx.atomic_xchg(cells + 2, 5, peer)
    ctx.atomic_and(cells + 3, 5, peer)
    ctx.atomic_or(cells + 4, 5, peer)
    ctx.atomic_xor(cells + 5, 5, peer)
    ctx.atomic_min(cells + 6, 5, peer)
    ctx.atomic_max(cells + 7, 5, peer)
    ctx.atomic_cas(cells + 8, 12, RANK, peer)
    event = ctx.tracing.record_event_start(iris.TraceEvent().get, peer, cells + at, 1, 2, at < 9)
    ctx.get(cells + at, cells + 16 + at, peer, at < 9)
    ctx.tracing.record_event_end(event)
    ctx.put(cells + 16 + at, cells + 32 + at, peer, at < 9)
    ctx.copy(cells + at, cells + 48 + at, peer, RANK, at < 9)
    ctx.store(cells + 64 + at, ctx.load(cells + at, peer), peer, at < 9)
    tl.store(times + 1, read_realtime())
