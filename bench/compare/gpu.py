"""Measures Iris on NVIDIA GPUs beside the device's own copies, NVSHMEM and NCCL.

The two ranks get a GPU each, or share the only one. Nothing is installed: NVSHMEM and NCCL come
from NVSHMEM_HOME and NCCL_HOME, or from python3's wheels. The exit status is 77 without a GPU, and 1
if Iris fails or any contender moves a wrong byte.
"""

import argparse
import os
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from . import tables
from .nvidia import Gpu, find_library, list_gpus
from .plan import IRIS, Goal, Group, Run
from .results import Results, save
from .rounds import run_rounds, set_up
from .verdicts import judge
from .workshop import ROOT, Unavailable, Workshop

NVSHMEM, NCCL, CUDA = "NVSHMEM", "NCCL", "CUDA"
BARE, ONE_COPY, CONTIGUOUS = "bare CUDA", "cudaMemcpyAsync", "one contiguous copy"
SHUFFLED = "KV cache, 100,000 shuffled 4 KiB blocks"
SECONDS, SKIPPED = 10, 77

GOALS = [
    Goal("8-byte stores from a kernel", [NVSHMEM, BARE]),
    Goal("Fetch-add", [NVSHMEM, BARE]),
    Goal("Put with signal by one block, 4 KiB", [NVSHMEM]),
    Goal("Puts by every block, 256 MiB", [NVSHMEM, ONE_COPY]),
    *(
        Goal(f"Write from the host, {size}", [NVSHMEM, ONE_COPY])
        for size in ("64 KiB", "1 MiB", "16 MiB", "256 MiB")
    ),
    Goal("Signal, one way", [NVSHMEM, NCCL]),
    Goal("Barrier on a stream", [NVSHMEM, NCCL]),
    *(Goal(f"All-reduce, {size}", [NVSHMEM, NCCL]) for size in ("8 B", "64 KiB", "64 MiB")),
    Goal("KV cache, contiguous", [CONTIGUOUS]),
    Goal(SHUFFLED, [CONTIGUOUS]),
    Goal(SHUFFLED, ["one copy call a block", "cudaMemcpyBatchAsync"]),
]

SETTINGS = {
    IRIS: {
        "IRIS_BACKEND": "cuda",
        "IRIS_TIMEOUT": "7",
        # Ranks that are threads need a queue each, and cannot load a kernel while another waits.
        "CUDA_DEVICE_MAX_CONNECTIONS": "32",
        "CUDA_MODULE_LOADING": "EAGER",
    },
    NVSHMEM: {
        "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "lo",
        "NVSHMEM_BOOTSTRAP_UID_SOCK_FAMILY": "AF_INET",
        "NVSHMEM_REMOTE_TRANSPORT": "none",
        "NVSHMEM_DISABLE_NCCL": "1",  # which is a contender of its own
        "NVSHMEM_SYMMETRIC_SIZE": "1G",
        "NVSHMEM_DEBUG": "WARN",
    },
    NCCL: {
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
        "NCCL_NET_PLUGIN": "none",
        "NCCL_DEBUG": "WARN",
    },
    CUDA: {},
}
# Multicast fails among ranks on one GPU, and is all that these would add there.
NVSHMEM_ON_ONE_GPU = {
    f"NVSHMEM_DISABLE_{feature}": "1" for feature in ("NVLS", "MNNVL", "CUDA_VMM")
}
NEEDS_TWO_GPUS = {
    NVSHMEM: "its processes take turns on a shared GPU, where it refuses most collectives",
    NCCL: "it refuses two ranks on one GPU",
}
PARTS = {
    IRIS: ("one-sided", "waiting", "kv-cache"),
    CUDA: ("one-sided", "kv-cache"),
    NVSHMEM: ("one-sided", "waiting"),
    NCCL: ("waiting",),
}


def linking(folder: Path, file: str) -> list[str]:
    """By the file's full name, since wheels have no links without a version. nvcc names it before
    the code that needs it. An RPATH, unlike a RUNPATH, also serves the plugins that it loads."""
    flags = "--no-as-needed", f"-l:{file}", f"-rpath={folder}", "--disable-new-dtags"
    return [f"-L{folder}", *(word for flag in flags for word in ("-Xlinker", flag))]


def flags_for(contender: str, shop: Workshop) -> list[str]:
    if contender == CUDA:
        return []
    if contender == IRIS:
        return [f"-I{ROOT}/device", f"-I{ROOT}/host", *linking(shop.iris / "host", "libiris.so")]
    library = find_library(contender)
    shop.versions[contender] = library.version
    include, folder = f"-I{library.root}/include", library.root / "lib"
    if contender == NCCL:
        return [include, *linking(folder, "libnccl.so.2")]
    return [include, "-rdc=true", *linking(folder, "libnvshmem_host.so.3"), "-lnvshmem_device"]


def program(contender: str, shop: Workshop) -> Path:
    return shop.folder / contender.lower()


def compile_program(contender: str, shop: Workshop, gpus: Sequence[Gpu]) -> None:
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc") or "nvcc"
    shop.note_version("nvcc", nvcc, "--version")
    archs = [f"-gencode=arch=compute_{arch[3:]},code={arch}" for arch in {g.arch for g in gpus}]
    source = ROOT / f"bench/peers/gpu/{contender.lower()}.cu"
    output = "-o", program(contender, shop)
    shop.call(nvcc, "-O3", "-std=c++17", *archs, source, *output, *flags_for(contender, shop))


def refuse(reason: str) -> None:
    raise Unavailable(reason)


def settings_for(contender: str, shared: bool) -> Mapping[str, str]:
    first_two = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[: 1 if shared else 2]
    extra = NVSHMEM_ON_ONE_GPU if shared and contender == NVSHMEM else {}
    return {"CUDA_VISIBLE_DEVICES": ",".join(first_two), **SETTINGS[contender], **extra}


def logged(log: Path, *command: str | Path) -> list[str | Path]:
    """The log keeps what a program had printed when it failed or hung."""
    return ["bash", "-o", "pipefail", "-c", '"$@" 2>&1 | tee "$0"', log, *command]


def runs(gpus: Sequence[Gpu], logs: Path, shop: Workshop) -> list[Run]:
    """The programs are compiled side by side. Each part has a process and a limit of its own."""
    shared, found = len(gpus) == 1, []
    builds: dict[str, Future[None]] = {}
    with ThreadPoolExecutor(len(PARTS)) as pool:
        for contender, parts in PARTS.items():
            for part in parts:
                takes_turns = shared and part == "waiting"
                if takes_turns and contender in NEEDS_TWO_GPUS:
                    setup = partial(refuse, NEEDS_TWO_GPUS[contender])
                    found.append(Run(contender, [], setup, variant="signal and collectives"))
                    continue
                if contender not in builds:
                    builds[contender] = pool.submit(compile_program, contender, shop, gpus)
                log = logs / f"gpu-{contender.lower()}-{part}.log"
                found.append(
                    Run(
                        contender,
                        logged(log, program(contender, shop), part, str(len(gpus))),
                        builds[contender].result,
                        settings_for(contender, shared),
                        variant="threads" if takes_turns else "",
                        seconds=SECONDS,
                    )
                )
    return found


def parse_flags(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare gpu", description=__doc__)
    add = parser.add_argument
    add("build", type=Path, metavar="BUILD", help="a finished Meson build with the CUDA backend")
    add("--rounds", type=int, default=2, metavar="N", help="by default 2")
    add(
        "--output",
        type=Path,
        metavar="FOLDER",
        help="for gpu.json, gpu.md and logs; by default BUILD",
    )
    flags = parser.parse_args(words)
    if flags.rounds < 1:
        parser.error(f"--rounds is {flags.rounds}; expected at least 1")
    if not (flags.build / "host/libiris.so").exists():
        parser.error(f"{flags.build} has no host/libiris.so; build it with scripts/build")
    try:
        flags.output = (flags.output or flags.build).resolve()
        flags.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(str(error))
    return flags


def main(words: Sequence[str]) -> int:
    flags = parse_flags(words)
    try:
        gpus = list_gpus()[:2]
    except Unavailable as error:
        print(error)
        return SKIPPED
    shop = Workshop(flags.build.resolve() / "compare")
    shop.iris = shop.folder.parent
    shop.folder.mkdir(exist_ok=True)
    group = Group("gpu", "Two ranks on the CUDA backend", partial(runs, gpus, flags.output), GOALS)
    machine = f"one {gpus[0].name}" if len(gpus) == 1 else " and ".join(g.name for g in gpus)
    results = Results(f"{group.name} {flags.build.name}", flags.rounds, machine)
    run_rounds(set_up(group, shop, results), results)

    rows = judge(group.goals, results)
    save([results], flags.output / "gpu.json")
    (flags.output / "gpu.md").write_text(tables.as_markdown(rows, results))
    print(tables.as_text(group.title, rows, results))
    measured, compared = sum(bool(row.iris) for row in rows), sum(bool(row.ratio) for row in rows)
    print(f"{measured} of {len(rows)} rows measured, {compared} beside a peer")
    return any(failure.fatal for failure in results.failures)
