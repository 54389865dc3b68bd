"""Finds NVIDIA's libraries, and what the driver says of the GPUs."""

import ctypes
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .workshop import Unavailable

# For each library: the header that has its version, and what the macros there start with.
VERSION_MACROS = {
    "NVSHMEM": ("non_abi/nvshmem_version.h", "NVSHMEM_VENDOR_"),
    "NCCL": ("nccl.h", "NCCL_"),
}
CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


@dataclass(frozen=True)
class Library:
    root: Path  # has include/ and lib/
    version: str


def library_in(name: str, roots: Iterable[Path]) -> Library | None:
    header, prefix = VERSION_MACROS[name]
    for root in roots:
        if (root / "include" / header).exists():
            text = (root / "include" / header).read_text()
            numbers = re.findall(rf"#define {prefix}(?:MAJOR|MINOR|PATCH)\w* (\d+)", text)
            return Library(root.resolve(), ".".join(numbers))
    return None


def find_library(name: str) -> Library:
    """In NVSHMEM_HOME or NCCL_HOME, or else among this interpreter's wheels."""
    home = os.environ.get(f"{name}_HOME")
    wheels = [Path(folder, "nvidia", name.lower()) for folder in sys.path]
    library = library_in(name, [Path(home)] if home else wheels)
    if library:
        return library
    if home:
        raise Unavailable(f"{name}_HOME is {home}, which has no include/{VERSION_MACROS[name][0]}")
    raise Unavailable(f"{sys.executable} has no wheel of it, and {name}_HOME is not set")


@dataclass(frozen=True)
class Gpu:
    name: str
    arch: str  # such as sm_90


def list_gpus() -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES leaves. It makes no context, so it takes no turns on them."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Unavailable(f"there is no NVIDIA driver: {error}") from None

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            raise Unavailable(f"{function} failed with error {status}")

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        call(function, ctypes.byref(answer), *arguments)
        return answer.value

    call("cuInit", 0)
    gpus = []
    for ordinal in range(ask("cuDeviceGetCount")):
        device, name = ask("cuDeviceGet", ordinal), ctypes.create_string_buffer(256)
        call("cuDeviceGetName", name, len(name), device)
        major, minor = (ask("cuDeviceGetAttribute", a, device) for a in CAPABILITY_ATTRIBUTES)
        gpus.append(Gpu(name.value.decode(), f"sm_{major}{minor}"))
    if not gpus:
        raise Unavailable("the driver sees no GPU")
    return gpus
