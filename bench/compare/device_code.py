"""What a call costs a kernel on sm_90, beside NVSHMEM's headers. It needs no GPU."""

import sys
from functools import partial
from pathlib import Path

from .nvidia import library_in
from .plan import IRIS, Goal, Group, Run
from .sass import COMPILE_TIME, KERNELS
from .workshop import ROOT, Workshop

NVSHMEM, ONE_HOST = "NVSHMEM", "NVSHMEM for one host"
VENV = "nvidia"
TOOLS = (
    *(f"nvidia-{name}==13.0.88" for name in ("cuda-nvcc", "cuda-crt", "nvvm")),
    *("nvidia-cuda-cccl==13.0.85", "nvidia-cuda-runtime==13.0.96"),
    *(f"nvidia-cuda-{name}==13.2.86" for name in ("cuobjdump", "nvdisasm")),
)
PEER = "nvidia-nvshmem-cu13==3.8.0"


def wheels(shop: Workshop) -> Path:
    python = "python{}.{}".format(*sys.version_info)
    return shop.folder / VENV / "lib" / python / "site-packages/nvidia"


def install_tools(shop: Workshop) -> None:
    shop.install_wheels(VENV, "--no-deps", *TOOLS)
    shop.note_version("nvcc", wheels(shop) / "cu13/bin/nvcc", "--version")


def install_nvshmem(shop: Workshop) -> None:
    install_tools(shop)
    shop.install_wheels(VENV, "--no-deps", PEER)
    if library := library_in(NVSHMEM, [wheels(shop) / "nvshmem"]):
        shop.versions[NVSHMEM] = library.version


def runs(shop: Workshop) -> list[Run]:
    def count(contender: str, source: str, *flags: str) -> Run:
        tools, path = wheels(shop) / "cu13/bin", ROOT / "bench/peers/device_code" / source
        return Run(
            contender,
            [sys.executable, ROOT / "bench/compare/sass.py", contender, tools, path, *flags],
            setup=partial(install_tools if contender == IRIS else install_nvshmem, shop),
        )

    nvshmem = wheels(shop) / "nvshmem"
    flags = f"-I{nvshmem}/include", "-rdc=true", f"{nvshmem}/lib/libnvshmem_device.a"
    return [
        count(IRIS, "iris.cu", f"-I{ROOT}/device"),
        count(NVSHMEM, "nvshmem.cu", *flags),
        count(ONE_HOST, "nvshmem.cu", "-DNVSHMEM_BUILD_P2P_ONLY", *flags),
    ]


COUNTS = [
    f"{kernel}: {what}" for kernel in KERNELS.values() for what in ("instructions", "registers")
]
GROUP = Group(
    "device_code",
    "Device code for sm_90",
    runs,
    [
        *(Goal(work, [NVSHMEM], 1, strictly=True, wording="fewer") for work in COUNTS),
        Goal(COMPILE_TIME, [NVSHMEM], 1, strictly=True, wording="less"),
        *(Goal(work, [ONE_HOST]) for work in [*COUNTS, COMPILE_TIME]),
    ],
    rounds=3,
)
