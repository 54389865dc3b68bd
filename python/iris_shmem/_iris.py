"""The context, put together."""

from typing import Any

from ._amd_calls import AmdCalls
from ._fused import Fused
from ._messages import Messages
from ._options import Backend


class Iris(AmdCalls, Messages, Fused):
    """One rank of a group, with its symmetric heap. iris() makes one."""

    __module__ = "iris_shmem"


def iris(
    heap_size: int | None = None,
    *,
    group: Any = None,
    backend: Backend | None = None,
    gpu: int | None = None,
    timeout: float | None = None,
    allocator_type: str = "torch",
) -> Iris:
    """Collective. Starts a context with a heap of `heap_size` bytes on every rank.

    `group` is a torch.distributed group, an mpi4py communicator, or "self" for this process alone.
    The default is the first there is of: the default process group, the ranks of torchrun, MPI's
    world, and this process. An option left at None takes its IRIS_ variable, or else its default.
    `allocator_type` is AMD's choice of "torch" or "vmem". Both get the same heap.
    """
    options: Any = {"group": group, "backend": backend, "gpu": gpu, "timeout": timeout}
    return Iris(heap_size, allocator_type=allocator_type, **options)


def get_device_id_for_rank(local_rank: int) -> int:
    """For AMD's programs: each rank of a host has the GPU of its number."""
    return local_rank
