"""Descriptor lists from the forms that NIXL's calls take."""

from __future__ import annotations

import sys
import weakref
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .._agent_blocks import Rows
from .._core import span_of
from .._errors import ArgumentError
from ._errors import nixlInvalidParamError, nixlNotFoundError
from ._lists import check_table, nixl_mem_t, nixlRegDList, nixlXferDList
from .logging import get_logger

List = TypeVar("List", nixlXferDList, nixlRegDList)

_UNSERVED = (nixl_mem_t.BLK_SEG, nixl_mem_t.OBJ_SEG)

MEMORY_TYPES = {
    "DRAM": nixl_mem_t.DRAM_SEG,
    "VRAM": nixl_mem_t.VRAM_SEG,
    "FILE": nixl_mem_t.FILE_SEG,
    "BLOCK": nixl_mem_t.BLK_SEG,
    "OBJ": nixl_mem_t.OBJ_SEG,
    "cpu": nixl_mem_t.DRAM_SEG,
    "cuda": nixl_mem_t.VRAM_SEG,
}


def make_list(kind: type[List], descs: Any, mem_type: str | None) -> List | None:
    """As in NIXL, malformed input is logged and gives None."""
    if isinstance(descs, np.ndarray):
        is_well_formed = descs.ndim == 2 and descs.shape[1] == 3
    elif isinstance(descs, kind):
        return descs
    elif isinstance(descs, (list, tuple)) and (not descs or isinstance(descs[0], tuple)):
        is_well_formed = not descs or len(descs[0]) == kind._FIELDS
    else:
        return _from_tensors(kind, descs)
    if mem_type is None:
        _complain("descriptors that are not tensors need a mem_type")
    elif not is_well_formed:
        _complain(f"a {kind.__name__} takes tuples of {kind._FIELDS}, or an N x 3 array")
    else:
        return kind(MEMORY_TYPES[mem_type], descs)
    return None


def check_list(descs: object, kind: type[nixlXferDList | nixlRegDList]) -> None:
    if not isinstance(descs, kind):
        raise TypeError(f"expected a {kind.__name__} or well-formed descriptors, not {descs!r:.80}")
    if descs._type in _UNSERVED:
        raise _no_storage(descs._type)


def rows_in_place(array: NDArray[Any], mem_type: str | None) -> Rows:
    """An array of millions of descriptors is read where it is."""
    if mem_type is None:
        raise ValueError("an array of descriptors needs a mem_type")
    if MEMORY_TYPES[mem_type] in _UNSERVED:
        raise _no_storage(MEMORY_TYPES[mem_type])
    check_table(array, array.shape[1])
    return Rows(
        array if array.flags.c_contiguous and array.flags.aligned else array.copy(), array.shape[1]
    )


def _no_storage(memory: nixl_mem_t) -> Exception:
    return nixlNotFoundError(f"there is no backend for {memory.name}, only for DRAM, VRAM and FILE")


def _complain(text: str) -> None:
    get_logger("api").error(text)


def _from_tensors(kind: type[List], descs: Any) -> List | None:
    tensor_class = getattr(sys.modules.get("torch"), "Tensor", ())
    tensors: Any = descs if isinstance(descs, (list, tuple)) else [descs]
    if not isinstance(tensors[0], tensor_class):
        _complain(f"a {kind.__name__} cannot be made from a {type(descs).__name__} like this")
        return None
    device = tensors[0].device
    gpu = device.index or 0
    rows = []
    for tensor in tensors:
        if tensor.device != device or not tensor.is_contiguous():
            _complain("the tensors of a list must be contiguous, and on one device")
            return None
        try:
            address, nbytes = span_of(tensor)
        except ArgumentError as error:
            raise nixlInvalidParamError(str(error)) from None
        rows.append((address, nbytes, gpu))
    memory = nixl_mem_t.DRAM_SEG if device.type == "cpu" else nixl_mem_t.VRAM_SEG
    if kind is nixlXferDList:
        return kind(memory, rows)
    made = kind(memory, np.array(rows, np.uint64))
    if isinstance(made, nixlRegDList):
        made._storages = {
            row[:2]: weakref.ref(tensor.untyped_storage())
            for row, tensor in zip(rows, tensors, strict=True)
        }
    return made
