"""Stores, loads, atomics, signals and writes in a peer's heap."""

import re
from functools import partial

from .plan import IRIS, Figure, Goal, Group, Run
from .workshop import Workshop

BARE = "bare loop"


def read_matrices(work: str, output: str) -> list[Figure]:
    """The cells from rank 0 to rank 1: Iris's matrix is printed first, and then the baseline's."""
    cells = re.findall(r"^GPU 00  -> +\S+ +(\S+)", output, re.MULTILINE)
    return [Figure(work, name, float(cells[i]), "GiB/s") for i, name in enumerate((IRIS, BARE))]


def runs(shop: Workshop) -> list[Run]:
    return [
        Run(
            IRIS,
            [shop.iris / "bench" / name, *"-r 2 -d -z 512M -n 7 --baseline".split()],
            setup=partial(shop.build, f"bench/{name}"),
            read=partial(read_matrices, name),
        )
        for name in ("store_bench", "load_bench")
    ]


GROUP = Group(
    "heap",
    "Access to a peer's heap",
    runs,
    [
        Goal("store_bench", [BARE], 0.9, chart="Stores from a kernel"),
        Goal("load_bench", [BARE], 0.9, chart="Loads from a kernel"),
    ],
)
