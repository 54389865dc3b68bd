"""AMD's options for collectives."""

from __future__ import annotations

import dataclasses

from .._errors import ArgumentError

VARIANTS = ("atomic", "ring", "two_shot", "one_shot", "spinlock")


def check_fields(config: object, positive: str, **choices: tuple[object, ...]) -> None:
    for name in positive.split():
        value = getattr(config, name)
        if isinstance(value, bool) or not isinstance(value, int) or value < 1:
            raise ArgumentError(f"{name} is {value!r}; expected a positive integer")
    for name, allowed in choices.items():
        if getattr(config, name) not in allowed:
            raise ArgumentError(f"{name} is {getattr(config, name)!r}; expected one of {allowed}")


@dataclasses.dataclass
class Config:
    """The tiles, their swizzle and the distribution decide what reduce_scatter() gives a rank.

    The rest tunes AMD's kernels. It has no effect, since the library chooses by the size.
    """

    block_size_m: int = 32
    block_size_n: int = 64
    swizzle_size: int = 4
    comm_sms: int = 64
    num_xcds: int | None = None
    chunk_size: int | None = None
    use_gluon: bool = False
    all_gather_variant: str = "persistent"
    all_reduce_variant: str = "two_shot"
    all_reduce_distribution: int = 1
    all_reduce_num_rings: int = 1
    all_reduce_ring_slice_n: int | None = None
    reduce_scatter_variant: str = "two_shot"
    num_stages: int = 1
    num_warps: int = 4
    threads_per_warp: int = 64
    waves_per_eu: int = 0

    def __post_init__(self) -> None:
        check_fields(
            self,
            "block_size_m block_size_n swizzle_size comm_sms",
            all_gather_variant=("persistent", "partitioned"),
            all_reduce_variant=VARIANTS,
            all_reduce_distribution=(0, 1),
            reduce_scatter_variant=("two_shot",),
        )
