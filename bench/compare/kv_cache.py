"""A KV cache in ordinary tensors, moved from Python between two processes."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

from .plan import IRIS, Goal, Group, Run
from .workshop import ROOT, Workshop

NIXL, NIXL_CMA, MOONCAKE = "NIXL", "NIXL over cma", "Mooncake"
NIXL_VERSION, MOONCAKE_VERSION = "1.5.2", "0.3.13.post1"
# NIXL picks the build for PyTorch's CUDA.
NIXL_WHEELS = [f"{name}=={NIXL_VERSION}" for name in ("nixl", "nixl-cu12", "nixl-cu13")]
MOONCAKE_WHEELS = [f"mooncake-transfer-engine-non-cuda=={MOONCAKE_VERSION}"]

# Without cma, UCX copies through shared memory with both processes at work, as Iris does. That is
# the fastest that NIXL gets. Segments of 64 KiB give wrong bytes.
UCX_COPIES = {"UCX_TLS": "posix,self", "UCX_MM_SEG_SIZE": "32k"}
UNWATCHED = "--backend ucx_error_handling_mode=none"
TWO_THREADS = "num_threads=2 num_workers=3 split_batch_size=50 --pieces 100 --idle-target"
MOONCAKE_TCP = {
    "MC_FORCE_TCP": "1",
    "MC_TCP_ENABLE_CONNECTION_POOL": "1",
    "MC_TCP_LANES_PER_PEER": "16",
    "MC_TCP_SLICE_SIZE": str(1 << 20),
}


def python_with_torch() -> str | Path:
    """That of scripts/test-python."""
    venv = os.environ.get("PYTHON_VENV", "build-venv")
    return ROOT / venv / "bin/python" if venv else "python3"


def build_iris(shop: Workshop) -> None:
    shop.call(ROOT / "scripts/test-python", "--prepare")
    shop.build("python-package")


def install(shop: Workshop, folder: Path, peer: str, wheels: list[str]) -> None:
    """Beside the environment and without dependencies, so that there is one PyTorch."""
    shop.call(ROOT / "scripts/test-python", "--prepare")
    shop.versions[peer] = wheels[0].partition("==")[2]
    record, line = folder / "installed.txt", " ".join(wheels)
    if not record.exists() or record.read_text() != line:
        print(f"Installing {line}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        pip = (python_with_torch(), "-m", "pip", "install", "-q", "--disable-pip-version-check")
        shop.call(*pip, "--no-deps", "--target", folder, *wheels)
        record.write_text(line)


def runs(shop: Workshop) -> list[Run]:
    nixl, mooncake = shop.folder / "nixl", shop.folder / "mooncake"
    iris = (shop.iris / "python/site", partial(build_iris, shop))
    libraries = {
        "iris_shmem.nixl": iris,
        "iris_shmem.mooncake": iris,
        "nixl": (nixl, partial(install, shop, nixl, NIXL, NIXL_WHEELS)),
        "mooncake": (mooncake, partial(install, shop, mooncake, MOONCAKE, MOONCAKE_WHEELS)),
    }

    def run(contender: str, library: str, flags: str = "", **settings: str) -> Run:
        folder, setup = libraries[library]
        program = [python_with_torch(), "bench/peers/kv_transfer.py", library]
        return Run(
            contender,
            [*program, "--contender", contender, *flags.split()],
            setup,
            {"PYTHONPATH": str(folder), "OPENBLAS_NUM_THREADS": "1", **settings},
            seconds=120,
            listens_widely=library == "mooncake",
        )

    return [
        run(IRIS, "iris_shmem.nixl"),
        run(NIXL, "nixl", UNWATCHED, **UCX_COPIES),
        run(NIXL_CMA, "nixl", f"{UNWATCHED} {TWO_THREADS}"),
        run(IRIS, "iris_shmem.mooncake", "--pieces 4"),
        run(MOONCAKE, "mooncake", "--repeats 1 --pieces 4", **MOONCAKE_TCP),
    ]


def goals() -> list[Goal]:
    charts = {
        "Read, contiguous": "Reading it, contiguous",
        "Read, 100,000 shuffled blocks": "Reading it, in shuffled blocks",
    }
    layouts = ("contiguous", "100,000 shuffled blocks")
    works = [f"{direction}, {layout}" for layout in layouts for direction in ("Write", "Read")]
    return [
        *(Goal(work, [NIXL, NIXL_CMA], 3, chart=charts.get(work, "")) for work in works),
        *(
            Goal(f"{work}, in Mooncake's calls", [MOONCAKE], 30 if "shuffled" in work else 5)
            for work in works
        ),
    ]


GROUP = Group("kv_cache", "A KV cache from Python, in ordinary tensors", runs, goals())
