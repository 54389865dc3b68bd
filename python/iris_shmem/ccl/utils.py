"""AMD's reductions, and its description of a process group."""

from __future__ import annotations

import enum
from typing import Any

from .._rank import Rank

ReduceOp = enum.IntEnum("ReduceOp", "SUM PRODUCT MIN MAX BAND BOR BXOR", start=0)


def extract_group_info(group: Any, shmem: Rank) -> tuple[int, int, int, int, int]:
    """This rank in the group and in the context, and the group's size, first rank and stride."""
    ranks = shmem._members_of(group)
    stride = ranks[1] - ranks[0] if len(ranks) > 1 else 1
    if ranks != tuple(ranks[0] + stride * index for index in range(len(ranks))):
        raise NotImplementedError(f"the ranks {list(ranks)} have no common stride")
    return ranks.index(shmem.cur_rank), shmem.cur_rank, len(ranks), ranks[0], stride
