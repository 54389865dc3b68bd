"""Raw host memory for examples and tests."""

import ctypes
import mmap

from .._core import span_of

__all__ = ["ba_buf", "free_passthru", "malloc_passthru", "verify_transfer"]

_blocks: dict[int, mmap.mmap] = {}


def malloc_passthru(size: int) -> int:
    """The address of page-aligned memory."""
    block = mmap.mmap(-1, size or 1, flags=mmap.MAP_PRIVATE)
    address, _ = span_of(block)
    _blocks[address] = block
    return address


def free_passthru(address: int) -> None:
    if address and address not in _blocks:
        raise ValueError(f"{address:#x} is not from malloc_passthru, or was freed already")
    if address:
        _blocks.pop(address).close()


def ba_buf(address: int, size: int) -> None:
    """Fills memory with the byte 0xba."""
    ctypes.memset(address, 0xBA, size)


def verify_transfer(first: int, second: int, size: int) -> None:
    if ctypes.string_at(first, size) != ctypes.string_at(second, size):
        raise RuntimeError(f"the {size} bytes at {first:#x} and at {second:#x} differ")
