"""Stores, loads, atomics, signals and writes in a peer's heap. The work is in peers/heap_work.h."""

import re
import sys
from dataclasses import replace
from functools import partial

from .plan import IRIS, KIB, MIB, Figure, Goal, Group, Run, json_lines, size_text
from .verdicts import cost
from .workshop import Workshop, on_two_ranks

BARE, MPI, SHMEM, UCX = "bare loop", "Open MPI", "OpenSHMEM", "ucx_perftest"
SIGNAL = "Signal, one way"
WRITE_SIZES = (64 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB)

SHARED_MEMORY = {"UCX_TLS": "self,sm", "OMPI_MCA_pml": "ob1", "OMPI_MCA_mpi_param_check": "0"}
# Debian's settings leave osc ucx out, and it declines shared memory unless told otherwise.
OSC_UCX = {"OMPI_MCA_osc_ucx_tls": "any", "OMPI_MCA_osc_ucx_devices": "any"}
# With Open MPI's memory hooks, its OpenSHMEM crashes on exit.
SHMEM_SETTINGS = {"SHMEM_SYMMETRIC_HEAP_SIZE": "512M", "OMPI_MCA_memory": "^patcher"}


def write_name(size: int, kind: str = "") -> str:
    return f"{size_text(size)} write{', ' if kind else ''}{kind}"


def read_matrices(work: str, output: str) -> list[Figure]:
    """The cells from rank 0 to rank 1: Iris's matrix is printed first, and then the baseline's."""
    cells = re.findall(r"^GPU 00  -> +\S+ +(\S+)", output, re.MULTILINE)
    return [Figure(work, name, float(cells[i]), "GiB/s") for i, name in enumerate((IRIS, BARE))]


def best_figures(output: str) -> list[Figure]:
    """A program gives many figures for each work. Noise only slows, so its best one counts."""
    worst_first = sorted(json_lines(output), key=lambda f: -cost(f.value, f.unit))
    return list({(figure.work, figure.contender): figure for figure in worst_first}.values())


def runs(shop: Workshop) -> list[Run]:
    programs = shop.iris / "bench"
    matrices = [
        Run(
            IRIS,
            [programs / name, *"-r 2 -d -z 256M -n 7 --baseline".split()],
            partial(shop.build, f"bench/{name}"),
            read=partial(read_matrices, name),
        )
        for name in ("store_bench", "load_bench")
    ]
    mpi = [
        Run(
            MPI,
            on_two_ranks(programs / "heap_mpi"),
            partial(shop.build_for_open_mpi, "bench/heap_mpi"),
            {**SHARED_MEMORY, "OMPI_MCA_osc": component, **settings},
            variant=f"osc {component}",
        )
        for component, settings in (("sm", {}), ("ucx", OSC_UCX))
    ]
    shmem = Run(
        SHMEM,
        on_two_ranks(programs / "heap_shmem", launcher="oshrun"),
        partial(shop.build_for_open_mpi, "bench/heap_shmem"),
        {**SHARED_MEMORY, **SHMEM_SETTINGS},
    )
    ucx = Run(
        UCX,
        [sys.executable, "-m", "compare.ucx_perftest"],
        partial(shop.note_version, "UCX", "ucx_info", "-v"),
        SHARED_MEMORY,
        listens_widely=True,
    )
    iris = Run(IRIS, [programs / "heap_iris"], partial(shop.build, "bench/heap_iris"))
    return [
        replace(run, read=best_figures) for run in (mpi[0], shmem, iris, ucx, mpi[1])
    ] + matrices


GOALS = [
    Goal("store_bench", [BARE], 0.9, chart="Stores from a kernel"),
    Goal("load_bench", [BARE], 0.9, chart="Loads from a kernel"),
    Goal("8-byte store", [MPI], 15, chart="8-byte store"),
    Goal("8-byte store", [SHMEM], 10, chart="8-byte store"),
    Goal("8-byte store, each completed", [MPI, SHMEM]),
    Goal("Fetch-add", [MPI], 10, chart="Fetch-add"),
    Goal("Fetch-add", [SHMEM], 5, chart="Fetch-add"),
    Goal(SIGNAL, ["bare flag"], 1 / 1.1, wording="within 1.1"),
    Goal(SIGNAL, [SHMEM, UCX], 1, strictly=True, chart=SIGNAL, by_best_round=True),
    Goal(write_name(256 * MIB), [MPI], 1.5),
    Goal(write_name(256 * MIB), [f"{MPI} (osc sm)"]),
    Goal(write_name(256 * MIB), [SHMEM, UCX], 1, chart=write_name(256 * MIB)),
    *(
        Goal(write_name(size, kind), peers, 1, chart=write_name(size, kind) if size == MIB else "")
        for kind, peers in (("cached", [MPI, SHMEM, UCX]), ("not cached", [MPI, SHMEM]))
        for size in WRITE_SIZES
    ),
    *(
        Goal(write_name(MIB, f"{kind}, then read there"), [MPI, SHMEM], by_best_round=True)
        for kind in ("cached", "not cached")
    ),
]

GROUP = Group("heap", "Access to a peer's heap", runs, GOALS, rounds=7)
