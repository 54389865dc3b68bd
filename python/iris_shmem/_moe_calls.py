"""Dispatch and combine on real tensors: checking them, and making room for the results."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import mmap
import operator
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._core import constants
from ._errors import ArgumentError, Error
from ._rank import Rank
from ._rows import ROW_TYPES, checked

DISPATCH, DISPATCH_SEND, DISPATCH_RECEIVE, COMBINE, COMBINE_SEND, COMBINE_RECEIVE, SEND_WEIGHTS = (
    constants[name]
    for name in (
        *("DISPATCH", "DISPATCH_SEND", "DISPATCH_RECEIVE"),
        *("COMBINE", "COMBINE_SEND", "COMBINE_RECEIVE", "SEND_WEIGHTS"),
    )
)
_FP8_GROUP = constants["IRIS_FP8_GROUP"]
_ID_TYPES = (torch.int64, torch.int32)
_TOO_MANY = -1  # tokens, which the library refuses together with the other ranks

by_name: weakref.WeakValueDictionary[str, Calls] = weakref.WeakValueDictionary()
_serials = itertools.count()


def _to_size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or abs(value) >= 1 << 63:
        raise ArgumentError(f"{name} is {value!r:.80}; expected a positive integer")
    return operator.index(value)


class Calls:
    def __init__(self, root: Rank, team: Rank, *options: Any) -> None:
        *given, self.dtype = options
        try:
            names = ("num_experts", "top_k", "hidden", "max_tokens")
            sizes = [_to_size(*pair) for pair in zip(names, given, strict=True)]
            if not isinstance(self.dtype, torch.dtype) or self.dtype not in ROW_TYPES:
                raise ArgumentError(f"dtype is {self.dtype!r}; expected one of {list(ROW_TYPES)}")
            if not isinstance(team, Rank) or team.closed:
                raise ArgumentError(f"team is {team!r:.80}; expected an open team of this context")
        except Exception:
            with contextlib.suppress(Error):
                root._context.experts(root._context, 0, 0, 0, 0, 0)
            raise
        self._native, first, count, handle_bytes = root._context.experts(
            team._context, *sizes, ROW_TYPES[self.dtype]
        )
        self.team, self.experts = team, range(first, first + count)
        _, self.top_k, self.hidden, self.max_tokens = sizes
        self.shape = (count, self.max_tokens * team.num_ranks, self.hidden)
        self._route_words = handle_bytes // 4
        self._spare: collections.deque[mmap.mmap] = collections.deque(maxlen=2)
        # PyTorch caches compiled graphs by this, so it has all that shapes depend on.
        self.name = f"experts {next(_serials)} {sizes} {self.dtype} of {team._name}"
        by_name[self.name] = self

    def layouts(self, fp8: bool) -> list[tuple[tuple[int, ...], torch.dtype]]:
        """Of a dispatch's rows, scales, counts and routes."""
        return [
            (self.shape, torch.float8_e4m3fn if fp8 else self.dtype),
            ((*self.shape[:2], self.hidden // _FP8_GROUP * fp8), torch.float32),
            (self.shape[:1], torch.int32),
            ((self._route_words,), torch.int32),
        ]

    def _new_rows(self, dtype: torch.dtype, is_zeroed: bool) -> Tensor:
        """Few rows are filled. On a CPU, only those get pages, which later calls use again."""
        size = math.prod(self.shape) * self.dtype.itemsize
        if self.team.device != "cpu" or size < 1 << 17:
            make = torch.zeros if is_zeroed else torch.empty
            return make(self.shape, dtype=dtype, device=self.team.device)
        is_new = is_zeroed or not self._spare
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE) if is_new else self._spare.pop()
        array = np.frombuffer(pages, np.uint8)
        if not is_zeroed:
            weakref.finalize(array, self._spare.append, pages)
        storage = torch.from_numpy(array).untyped_storage()
        return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, self.shape)

    @contextlib.contextmanager
    def _failing_together(self, kind: int) -> Iterator[None]:
        try:
            yield
        except Exception:
            with contextlib.suppress(Error):
                self._native.call(kind, (), _TOO_MANY, False, self.team._next_stream())
            raise

    def dispatch(
        self, kind: int, x: Any, ids: Any, fp8: bool, needs_gradient: bool, is_zeroed: bool
    ) -> tuple[Tensor, ...]:
        device, results = self.team.device, []
        with self._failing_together(kind):
            if kind == DISPATCH_RECEIVE:
                x = ids = None
            else:
                x = checked("x", x, (-1, self.hidden), [self.dtype], device)
                ids = checked("expert_ids", ids, (len(x), self.top_k), _ID_TYPES, device).long()
                if fp8 and needs_gradient:
                    raise ArgumentError("no gradient passes through FP8; dispatch x.detach()")
            if kind != DISPATCH_SEND:
                (_, dtype), (scales, _), *others = self.layouts(fp8)
                make = torch.zeros if is_zeroed else torch.empty
                results = [
                    self._new_rows(dtype, is_zeroed),
                    make(scales, dtype=torch.float32, device=device),
                    *(torch.empty(shape, dtype=dtype, device=device) for shape, dtype in others),
                ]
        count = 0 if x is None else len(x)
        self._native.call(kind, (x, ids, *results), count, fp8, self.team._next_stream())
        return tuple(results)

    def combine(self, kind: int, rows: Any, weights: Any, ahead: Any, routes: Any, ids: Any) -> Any:
        device, result = self.team.device, None
        with self._failing_together(kind):
            if ids is None:
                raise ArgumentError(
                    "expected the handle of send_weights(), if that was called since the last "
                    "combine, and otherwise that of dispatch()"
                )
            routes = checked("the handle", routes, (self._route_words,), [torch.int32], device)
            if kind in (COMBINE, COMBINE_SEND):
                rows = checked("rows", rows, self.shape, [self.dtype], device)
            if kind == COMBINE_RECEIVE:
                rows = weights = None
            elif ahead is None:
                shape = (len(ids), self.top_k)
                weights = checked("weights", weights, shape, ROW_TYPES, device).float()
            elif weights is not None:
                raise ArgumentError("this handle's weights have gone ahead, so pass None")
            if kind in (COMBINE, COMBINE_RECEIVE):
                result = torch.empty(len(ids), self.hidden, dtype=self.dtype, device=device)
        stream = self.team._next_stream()
        self._native.call(kind, (rows, weights, routes, result), len(ids), False, stream)
        return result
