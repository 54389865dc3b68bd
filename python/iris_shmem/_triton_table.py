"""What Triton kernels find around the heap bases, and the checks that they make with it."""

import os

import triton
import triton.language as tl

from ._core import constants


def _constant(name: str, origin: int = 0) -> tl.constexpr:
    return tl.constexpr(constants[name] - origin)


# Entries in front of the heap bases.
_STATUS_PAGE, _CONTROL, _TIMEOUT, _OWN_BASE, _HEAP_SIZE, _BLOCK_ROOM = (
    _constant(f"TABLE_{name}", constants["TABLE_BASES"])
    for name in ("STATUS_PAGE", "CONTROL", "TIMEOUT", "OWN_BASE", "HEAP_SIZE", "BLOCK_ROOM")
)
_TRACE, _ROOT_CONTROL = (
    _constant(f"TABLE_{name}", constants["TABLE_BASES"]) for name in ("TRACE", "ROOT_CONTROL")
)
_NO_RANK, _GRANULE = _constant("IRIS_MAX_RANKS"), _constant("IRIS_GRANULE_")
_REFUSED_PEER, _REFUSED_ADDRESS = (
    _constant(f"status_page.refused_{name}") for name in ("peer", "address")
)
_CHECKED = tl.constexpr(os.environ.get("IRIS_CHECK", "").strip() == "1")


@triton.jit
def _at(address: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    return address.to(tl.pointer_type(dtype))


@triton.jit
def _base_of(rank: tl.tensor, heap_bases: tl.tensor) -> tl.tensor:
    """It is odd if the rank is not mapped or does not exist."""
    index = tl.minimum(tl.cast(tl.cast(rank, tl.int64), tl.uint64), _NO_RANK)
    return tl.load(heap_bases + index.to(tl.int32)).to(tl.int64)


@triton.jit
def _largest(values: tl.tensor) -> tl.tensor:
    if len(values.shape) > 0:
        values = tl.max(values)
    return values


@triton.jit
def _tell_host(
    field: tl.constexpr,
    value: tl.tensor,
    refused: tl.tensor,
    mask: tl.tensor,
    heap_bases: tl.tensor,
) -> None:
    """Only a refusal reads in front of the bases, so a copy of them serves a correct kernel."""
    if mask is not None:
        refused &= tl.cast(mask, tl.int1)
    if _largest(refused.to(tl.int32)) != 0:
        least: tl.constexpr = -(2 ** (value.dtype.primitive_bitwidth - 1))
        word = _at(tl.load(heap_bases + _STATUS_PAGE) + field, value.dtype)
        tl.store(word, _largest(tl.where(refused, value, least)))


@triton.jit
def _admit(
    pointer: tl.tensor, own: tl.tensor, peer: tl.tensor, heap_bases: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """The mask without the accesses that must not be made. The host's next call names one."""
    own_base, peer_base = _base_of(own, heap_bases), _base_of(peer, heap_bases)
    unmapped = (own_base | peer_base) & 1
    # Triton's interpreter cannot broadcast the result of a comparison, so this comes first.
    admitted = tl.broadcast(unmapped, pointer)[0] == 0
    culprit = tl.where((peer_base & 1) == 0, tl.cast(own, tl.int64), tl.cast(peer, tl.int64))
    culprit = tl.minimum(tl.maximum(culprit, -(2**31)), 2**31 - 1).to(tl.int32)
    if len(unmapped.shape) > 0:
        _tell_host(_REFUSED_PEER, culprit, ~admitted, mask, heap_bases)
    elif unmapped != 0:
        _tell_host(_REFUSED_PEER, culprit, ~admitted, mask, heap_bases)
    if mask is not None:
        admitted &= tl.cast(mask, tl.int1)
    if _CHECKED:
        address = pointer.to(tl.int64)
        fits = _is_in_a_block(address - own_base, pointer, heap_bases)
        _tell_host(_REFUSED_ADDRESS, ~address, ~fits, admitted, heap_bases)
        admitted &= fits
    return admitted


@triton.jit
def _is_in_a_block(offset: tl.tensor, pointer: tl.tensor, heap_bases: tl.tensor) -> tl.tensor:
    item_bytes: tl.constexpr = (pointer.dtype.element_ty.primitive_bitwidth + 7) // 8
    in_heap = (offset >= 0) & (offset < tl.load(heap_bases + _HEAP_SIZE))
    # The table is 0 in a context from before IRIS_CHECK was set.
    table, _ = tl.broadcast(tl.load(heap_bases + _BLOCK_ROOM), offset)
    room = tl.load(_at(table, tl.uint32) + offset // _GRANULE, in_heap & (table != 0), _GRANULE)
    return in_heap & (offset % _GRANULE + item_bytes <= room.to(tl.int64))
