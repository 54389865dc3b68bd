"""Matrix multiplications whose tiles cross to other ranks while later tiles are computed.

A matrix travels as a tuple of its pointer and its two strides.
"""

import triton
import triton.language as tl

from .._triton import load, store
from .._triton_signals import _INTERPRETED, signal, wait

_WIDENS = tl.constexpr(_INTERPRETED)  # whose dot takes bfloat16 for integers


@triton.jit
def _span(index: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    return tl.cast(index, tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def _part(
    matrix: tl.tuple, rows: tl.tensor, columns: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tuple:
    """The pointers to those elements, and which of them exist."""
    pointers = matrix[0] + rows[:, None] * matrix[1] + columns[None, :] * matrix[2]
    return pointers, (rows[:, None] < height) & (columns[None, :] < width)


@triton.jit
def _place_of(tile: tl.tensor, N: tl.tensor, BM: tl.constexpr, BN: tl.constexpr) -> tl.tuple:
    return _span(tile // tl.cdiv(N, BN), BM), _span(tile % tl.cdiv(N, BN), BN)


@triton.jit
def _add_product(
    total: tl.tensor,
    a: tl.tuple,
    b: tl.tuple,
    rows: tl.tensor,
    columns: tl.tensor,
    sizes: tl.tuple,
    holder: tl.tuple,
    BK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """`holder` is None, or this rank, the rank whose `a` is meant, and the bases."""
    M, N, K = sizes
    for step in range(tl.cdiv(K, BK)):
        pointers, exist = _part(a, rows, _span(step, BK), M, K)
        if holder is None:
            left = tl.load(pointers, exist, 0)
        else:
            left = load(pointers, holder[0], holder[1], holder[2], exist, 0)
        pointers, exist = _part(b, _span(step, BK), columns, K, N)
        right = tl.load(pointers, exist, 0)
        if _WIDENS:
            left, right = left.to(tl.float32), right.to(tl.float32)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    return total


@triton.jit
def _with_bias(total: tl.tensor, bias: tl.tensor, rows: tl.tensor, M: tl.tensor) -> tl.tensor:
    if bias is not None:
        total += tl.load(bias + rows, rows < M, 0).to(tl.float32)[:, None]
    return total


@triton.jit
def _store_everywhere(
    pointers: tl.tensor,
    tile: tl.tensor,
    exist: tl.tensor,
    rank: tl.tensor,
    ranks: tl.tensor,
    bases: tl.tensor,
) -> None:
    """Each rank starts with another peer, so that all links are busy."""
    for step in range(ranks):
        store(pointers, tile, rank, (rank + 1 + step) % ranks, bases, exist)


@triton.jit(do_not_specialize=["rank"])
def gather_and_multiply(
    c: tl.tuple,
    a: tl.tuple,
    b: tl.tuple,
    bias: tl.tensor,
    sizes: tl.tuple,
    rank: tl.tensor,
    bases: tl.tensor,
    RANKS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """`sizes` are of one rank's product. The peers' parts of `a` are read as they are needed."""
    M, N, K = sizes
    rows, columns = _place_of(tl.program_id(0), N, BM, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(RANKS):
        peer = (tl.program_id(0) + step) % RANKS  # the same on all ranks, and so are the bits
        below = (b[0] + peer.to(tl.int64) * K * b[1], b[1], b[2])
        holder = (rank, peer, bases)
        total = _add_product(total, a, below, rows, columns, sizes, holder, BK, PRECISION)
    pointers, exist = _part(c, rows, columns, M, N)
    tl.store(pointers, _with_bias(total, bias, rows, M).to(c[0].dtype.element_ty), exist)


@triton.jit(do_not_specialize=["rank"])
def multiply_and_gather(
    c: tl.tuple,
    a: tl.tuple,
    b: tl.tuple,
    bias: tl.tensor,
    sizes: tl.tuple,
    rank: tl.tensor,
    bases: tl.tensor,
    RANKS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    M, N, _ = sizes
    rows, columns = _place_of(tl.program_id(0), N, BM, BN)
    total = tl.zeros((BM, BN), tl.float32)
    total = _add_product(total, a, b, rows, columns, sizes, None, BK, PRECISION)
    own = (c[0] + rank.to(tl.int64) * M * c[1], c[1], c[2])
    pointers, exist = _part(own, rows, columns, M, N)
    tile = _with_bias(total, bias, rows, M).to(c[0].dtype.element_ty)
    _store_everywhere(pointers, tile, exist, rank, RANKS, bases)


@triton.jit
def _turn_of(turn: tl.tensor, tiles: tl.tensor, RANKS: tl.constexpr) -> tl.tuple:
    """A tile, its owner, and its place there. Owners have runs of tiles, and the last the rest.

    The turns go round the owners, so that all links are busy.
    """
    each = tiles // RANKS
    is_shared_out = turn < each * RANKS
    owner = tl.where(is_shared_out, turn % RANKS, RANKS - 1)
    tile = tl.where(is_shared_out, owner * each + turn // RANKS, turn)
    return tile, owner, tile - owner * each


@triton.jit
def _slot(
    inbox: tl.tensor,
    place: tl.tensor,
    sender: tl.tensor,
    RANKS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> tl.tensor:
    return inbox + _span(place * RANKS + sender, BM)[:, None] * BN + tl.arange(0, BN)[None, :]


@triton.jit(do_not_specialize=["rank", "tiles", "lag"])
def multiply_and_reduce(
    c: tl.tuple,
    a: tl.tuple,
    b: tl.tuple,
    bias: tl.tensor,
    sizes: tl.tuple,
    rank: tl.tensor,
    bases: tl.tensor,
    inbox: tl.tensor,
    arrived: tl.tensor,
    tiles: tl.tensor,
    lag: tl.tensor,
    SHARES: tl.constexpr,
    RANKS: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program sends one partial tile to its owner. Then it sums the tile of `lag` turns ago, if
    that is this rank's. So it waits only for programs that have started before it."""
    M, N, _ = sizes
    turn = tl.program_id(0)
    if turn < tiles:
        tile, owner, place = _turn_of(turn, tiles, RANKS)
        rows, columns = _place_of(tile, N, BM, BN)
        partial = tl.zeros((BM, BN), tl.float32)
        partial = _add_product(partial, a, b, rows, columns, sizes, None, BK, PRECISION)
        partial = _with_bias(partial, bias, rows, M)
        slot = _slot(inbox, place, rank, RANKS, BM, BN)
        store(slot, partial.to(inbox.dtype.element_ty), rank, owner, bases)
        signal(arrived + tile, 1, rank, owner, bases, "add")
    tile, owner, place = _turn_of(turn - lag, tiles, RANKS)
    if (turn >= lag) & (owner == rank):
        if wait(arrived + tile, RANKS, bases, "eq"):
            tl.store(arrived + tile, 0)
            total = tl.zeros((BM, BN), tl.float32)
            for sender in range(RANKS):
                total += tl.load(_slot(inbox, place, sender, RANKS, BM, BN)).to(tl.float32)
            rows, columns = _place_of(tile, N, BM, BN)
            pointers, exist = _part(c, rows, columns, M, N)
            summed = total.to(c[0].dtype.element_ty)
            if SHARES:
                _store_everywhere(pointers, summed, exist, rank, RANKS, bases)
            else:
                tl.store(pointers, summed, exist)
