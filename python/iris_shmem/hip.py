"""The facts about a GPU that programs for AMD's Iris ask for. They work on any vendor's, or none."""

from __future__ import annotations

import ctypes

import torch

from ._errors import DriverError

_WALL_CLOCK_RATE, _NUMBER_OF_XCCS = 10017, 10018  # of hipDeviceAttribute_t


def _attribute(attribute: int, device_id: int | None, elsewhere: int) -> int:
    if not (torch.version.hip and torch.cuda.is_available()) or device_id == -1:
        return elsewhere
    value, device = ctypes.c_int(), get_device_id() if device_id is None else device_id
    runtime = ctypes.CDLL(torch._C.__file__)  # so it is the HIP that PyTorch has loaded
    if code := runtime.hipDeviceGetAttribute(ctypes.byref(value), attribute, device):
        runtime.hipGetLastError()  # or PyTorch's next call would report it
        raise DriverError(f"hipDeviceGetAttribute({attribute}) failed with error {code}")
    return value.value


def get_num_xcc(device_id: int | None = None) -> int:
    """The GPU's chiplets. Before ROCm 7 there is no asking, and this gives 1."""
    is_known = int((torch.version.hip or "0").split(".")[0]) >= 7
    return _attribute(_NUMBER_OF_XCCS, device_id, 1) if is_known else 1


def get_wall_clock_rate(device_id: int | None = None) -> int:
    """Of read_realtime(), in kHz."""
    return _attribute(_WALL_CLOCK_RATE, device_id, 1_000_000)


def count_devices() -> int:
    return int(torch.cuda.device_count())


def get_device_id() -> int:
    return int(torch.cuda.current_device())


def set_device(gpu_id: int) -> None:
    torch.cuda.set_device(gpu_id)


def get_cu_count(device_id: int | None = None) -> int:
    return int(torch.cuda.get_device_properties(device_id).multi_processor_count)
