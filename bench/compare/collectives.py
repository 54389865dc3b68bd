"""Barriers, collectives and messages beside those of Open MPI and MPICH.

collective_bench times both libraries in turns, in the same processes. The distance between two
cores may change from one run to the next, so only figures of one run are compared.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from .plan import IRIS, KIB, MIB, Figure, Goal, Group, Run, size_text
from .workshop import Workshop, on_two_ranks

MPI = "Open MPI"  # the system's
NEWER = {"Open MPI 5": ("openmpi=5", "ob1"), "MPICH": ("mpich=5", "ch4")}  # package and variant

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
FOR_NEWER = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm", "UCX_TLS": "self,sm"}

AT_ANY_SIZE = {
    "broadcast": "Broadcast, rotating root, worst size",
    "all_gather": "All-gather, worst size",
    "all_to_all": "All-to-all, worst size",
    "reduce_scatter": "Reduce-scatter, worst size",
    "all_reduce": "All-reduce, worst size",
}
IN_OR_OUT = {
    "send": "Send, one way",
    "exchange": "Send and receive at once",
    "all_gather_uneven": "Uneven all-gather",
    "all_to_all_uneven": "Uneven all-to-all",
    "reduce_scatter_uneven": "Uneven reduce-scatter",
}
OUTSIDE = "All-reduce of 64 MiB outside the heap"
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


def pair(
    work: str, peer: str, ours: float, theirs: float, size: int, case: str = ""
) -> list[Figure]:
    scale, unit = (1e-3, "ms") if size >= 16 * MIB else (1, "us")
    times = ((IRIS, ours), (peer, theirs))
    return [Figure(work, name, time * scale, unit, case) for name, time in times]


def at_worst(name: str, outside: bool) -> str:
    return f"{IN_OR_OUT[name]}{', outside the heap' if outside else ''}, worst size"


def works_of(name: str, size: int, mode: str) -> Iterator[tuple[str, str]]:
    """The rows that a measurement counts for, each with its case."""
    fresh = mode == "fresh"
    if name in IN_OR_OUT:
        yield at_worst(name, mode == "outside"), size_text(size)
        return
    if mode == "outside":
        if size == 64 * MIB:
            yield OUTSIDE, ""
        return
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


def read_sweep(peer: str, mode: str, output: str) -> list[Figure]:
    return [
        figure
        for name, size, ours, theirs in table_rows(output)
        for work, case in works_of(name, size, mode)
        for figure in pair(work, peer, ours, theirs, size, case)
    ]


def read_largest(output: str) -> list[Figure]:
    _, size, ours, theirs = list(table_rows(output))[-1]
    return pair(BESIDE_DEFAULTS, MPI, ours, theirs, size)


# Without fresh input, a rotating root would leave each rank's share in its own cache.
MODES = {
    "": ["--collective", ",".join([*BARRIERS, *AT_ANY_SIZE, *IN_OR_OUT])],
    "fresh": ["--collective", ",".join(AT_ANY_SIZE), "--fresh", "--rotate_root"],
    "outside": ["--collective", ",".join([*IN_OR_OUT, "all_reduce"]), "--outside"],
}


def sweeps(peer: str, run: Run) -> list[Run]:
    return [
        replace(run, command=[*run.command, *flags], read=partial(read_sweep, peer, mode))
        for mode, flags in MODES.items()
    ]


def runs(shop: Workshop) -> list[Run]:
    flags = "-d --baseline -n 3 -w 0".split()
    setup = partial(shop.build_for_open_mpi, "bench/collective_bench")
    bench = on_two_ranks(shop.iris / "bench/collective_bench", *flags)
    found = [Run(IRIS, [*bench, "--collective", "all_reduce"], setup, read=read_largest)]
    for variant, settings in SETTINGS.items():
        # Beyond 64 KiB, UCX copies as ob1 does.
        blamed, largest = (MPI, "64K") if variant == "UCX" else (IRIS, "64M")
        command = [*bench, "-z", largest]
        found += sweeps(MPI, Run(blamed, command, setup, KEEP_FREED_MEMORY | settings, variant))
    for peer, (package, variant) in NEWER.items():
        folder = shop.folder / package.partition("=")[0] / "bin"
        command = on_two_ranks(folder / "collective_bench", *flags, launcher=folder / "mpiexec")
        build = cache(partial(shop.build_for_other_mpi, peer, package))
        found += sweeps(peer, Run(peer, command, build, KEEP_FREED_MEMORY | FOR_NEWER, variant))
    return found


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
        goal(OUTSIDE, beside=[MPI, *NEWER]),
        *(
            goal(at_worst(name, outside), beside=[MPI, *NEWER], times=1, strictly=True)
            for outside in (False, True)
            for name in IN_OR_OUT
        ),
        *(
            goal(work, beside=list(NEWER))
            for work in (
                BARRIERS["barrier"],
                *map(all_reduce_of, ALL_REDUCE_GOALS),
                *AT_ANY_SIZE.values(),
            )
        ),
    ],
)
