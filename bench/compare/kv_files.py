"""A KV cache that is stored in a file and loaded again, beside plain pwrite and pread."""

from functools import partial

from .plan import IRIS, Goal, Group, Run
from .workshop import Workshop


def runs(shop: Workshop) -> list[Run]:
    program = "bench/kv_files"
    return [Run(IRIS, [shop.iris / program, shop.folder], partial(shop.build, program))]


GOALS = [
    Goal(f"{direction}, blocks of {size} KiB", ["plain calls"], 0.9)
    for size in (4, 64, 1024)
    for direction in ("Write", "Read")
]
GROUP = Group("kv_files", "A KV cache in a file", runs, GOALS)
