"""Barriers and collectives beside Open MPI's.

collective_bench times both libraries in turns, in the same processes. The distance between two
cores may change from one run to the next, so only figures of one run are compared.
"""

import re
from collections.abc import Iterator
from functools import partial

from .plan import IRIS, KIB, MIB, Figure, Goal, Group, Run, size_text
from .workshop import Workshop, on_two_ranks

MPI = "Open MPI"

# Otherwise each of Open MPI's large reductions maps and faults in a new buffer.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
# Each of these is the fastest for some sizes. Forcing an algorithm of coll/tuned never was.
SETTINGS = {
    "coll/tuned": {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl_vader_eager_limit": "32768"},
    "coll/sm": {"OMPI_MCA_pml": "ob1", "OMPI_MCA_coll_sm_priority": "100"},
    "UCX": {
        "OMPI_MCA_pml": "ucx",
        "OMPI_MCA_pml_ucx_tls": "any",
        "OMPI_MCA_pml_ucx_devices": "any",
        "UCX_TLS": "self,sm",
    },
}

AT_ANY_SIZE = {
    "broadcast": "Broadcast, rotating root, worst size",
    "all_gather": "All-gather, worst size",
    "all_to_all": "All-to-all, worst size",
    "reduce_scatter": "Reduce-scatter, worst size",
    "all_reduce": "All-reduce, worst size",
}
BARRIERS = {"barrier": "Barrier", "stream_barrier": "`iris_stream_barrier`"}
FIXED_ROOT = "Broadcast, fixed root, worst size"
BESIDE_DEFAULTS = "All-reduce of 64 MiB, Open MPI untuned"
ALL_REDUCE_GOALS = {8: 1.8, 64 * KIB: 4.0, 64 * MIB: 5.0}
LARGE_COPIES = {
    "broadcast": "Broadcast of 64 MiB",
    "all_gather": "All-gather of 64 MiB",
    "all_to_all": "All-to-all of 64 MiB",
}


def all_reduce_of(size: int, fresh: bool = False) -> str:
    return f"All-reduce of {size_text(size)}{', fresh input' if fresh else ''}"


def table_rows(output: str) -> Iterator[tuple[str, int, float, float]]:
    """The collective, its bytes, and the microseconds of Iris and of MPI."""
    for name, size, ours, theirs in re.findall(
        r"^(\w+) +(\d+) +(\S+) +\S+ +\S+ +(\S+) +\S+$", output, re.MULTILINE
    ):
        yield name, int(size), float(ours), float(theirs)


def pair(work: str, ours: float, theirs: float, size: int, case: str = "") -> list[Figure]:
    scale, unit = (1e-3, "ms") if size >= 16 * MIB else (1, "us")
    return [
        Figure(work, name, time * scale, unit, case) for name, time in ((IRIS, ours), (MPI, theirs))
    ]


def works_of(name: str, size: int, fresh: bool) -> Iterator[tuple[str, str]]:
    """The rows that a measurement counts for, each with its case."""
    if name in BARRIERS:
        if not fresh:
            yield BARRIERS[name], ""
        return
    work = FIXED_ROOT if name == "broadcast" and not fresh else AT_ANY_SIZE[name]
    yield work, size_text(size) + (", fresh" if fresh else "")
    if name == "all_reduce" and size in ALL_REDUCE_GOALS:
        yield all_reduce_of(size, fresh), ""
    if name in LARGE_COPIES and size == 64 * MIB and not fresh:
        yield LARGE_COPIES[name], ""


def read_sweep(fresh: bool, output: str) -> list[Figure]:
    return [
        figure
        for name, size, ours, theirs in table_rows(output)
        for work, case in works_of(name, size, fresh)
        for figure in pair(work, ours, theirs, size, case)
    ]


def read_largest(output: str) -> list[Figure]:
    _, size, ours, theirs = list(table_rows(output))[-1]
    return pair(BESIDE_DEFAULTS, ours, theirs, size)


def runs(shop: Workshop) -> list[Run]:
    setup = partial(shop.build_for_open_mpi, "bench/collective_bench")
    bench = on_two_ranks(shop.iris / "bench/collective_bench", *"-d --baseline -n 3 -w 0".split())
    # Without fresh input, a rotating root would leave each rank's share in its own cache.
    sweeps = [
        Run(
            MPI if variant == "UCX" else IRIS,
            [
                *bench,
                *("-z", "64K" if variant == "UCX" else "64M"),  # beyond, it copies as ob1 does
                *(["--fresh", "--rotate_root"] if fresh else []),
            ],
            setup,
            {**KEEP_FREED_MEMORY, **settings},
            variant,
            partial(read_sweep, fresh),
        )
        for variant, settings in SETTINGS.items()
        for fresh in (False, True)
    ]
    return [*sweeps, Run(IRIS, [*bench, "--collective", "all_reduce"], setup, read=read_largest)]


goal = partial(Goal, beside=[MPI], every_case=True)
GROUP = Group(
    "collectives",
    "Collectives",
    runs,
    [
        goal(BARRIERS["barrier"], times=1.6, chart="Barrier"),
        *(
            goal(all_reduce_of(size), times=times, chart=all_reduce_of(size))
            for size, times in ALL_REDUCE_GOALS.items()
        ),
        goal(BESIDE_DEFAULTS),
        *(goal(all_reduce_of(size, fresh=True)) for size in ALL_REDUCE_GOALS),
        *(
            goal(work, times=1, strictly=True)
            for work in (BARRIERS["stream_barrier"], *AT_ANY_SIZE.values())
        ),
        goal(FIXED_ROOT),
        *map(goal, LARGE_COPIES.values()),
    ],
)
