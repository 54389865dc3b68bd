"""The context, put together."""

from typing import Any

from ._collectives import Collectives
from ._fused import Fused
from ._messages import Messages
from ._options import Backend
from ._tensors import Tensors


class Iris(Tensors, Collectives, Messages, Fused):
    """One rank of a group, with its symmetric heap. iris() makes one."""

    __module__ = "iris_shmem"


def iris(
    heap_size: int | None = None,
    *,
    group: Any = None,
    backend: Backend | None = None,
    gpu: int | None = None,
    timeout: float | None = None,
) -> Iris:
    """Collective. Starts a context with a heap of `heap_size` bytes on every rank.

    `group` is a torch.distributed group, an mpi4py communicator, or "self" for this process alone.
    The default is the first there is of: the default process group, the ranks of torchrun, MPI's
    world, and this process. An option left at None takes its IRIS_ variable, or else its default.
    """
    return Iris(heap_size, group=group, backend=backend, gpu=gpu, timeout=timeout)
