"""The context's calls that AMD's Iris has and that are not ours too. See docs/moving-over.md."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from ._collectives import Collectives
from ._errors import UnsupportedError
from ._tensors import Tensors

if TYPE_CHECKING:
    import torch

    from ._amd_tracing import Tracing
    from .ccl import Namespace as CclNamespace
    from .ops import Namespace as OpsNamespace


class _Heap:
    def __init__(self, shmem: Tensors) -> None:
        self._shmem = shmem

    def allocate(self, num_elements: int, dtype: torch.dtype) -> torch.Tensor:
        return self._shmem.empty(num_elements, dtype=dtype)


class AmdCalls(Tensors, Collectives):
    # These hold the context, so it must not hold them, or dropping it would not end it.

    @property
    def ccl(self) -> CclNamespace:
        from .ccl import Namespace

        return Namespace(self)

    @property
    def ops(self) -> OpsNamespace:
        from .ops import Namespace

        return Namespace(self)

    @property
    def heap(self) -> _Heap:
        return _Heap(self)

    @functools.cached_property
    def tracing(self) -> Tracing:
        from ._amd_tracing import Tracing

        return Tracing(self)

    def get_device_id(self) -> int:
        """The GPU's ordinal, or -1."""
        return self._gpu

    gpu_id = property(get_device_id)

    def get_device_context(self) -> torch.Tensor:
        """For DeviceContext.initialize() in a kernel."""
        self.get_heap_bases()  # refuses a context that is closed
        return self._device_context

    @functools.cached_property
    def _device_context(self) -> torch.Tensor:
        """Behind AMD's entries: the address of the real bases, and three for the tracing."""
        bases = self.get_heap_bases()
        entries = [self.cur_rank, self.num_ranks, *bases.tolist(), bases.data_ptr(), 0, 0, 0]
        return bases.new_tensor(entries)

    def device_barrier(self, group: Any = None) -> None:
        """stream_barrier(), among the ranks of a process group if there is one."""
        self._team_of(group).stream_barrier()

    def as_symmetric(self, tensor: torch.Tensor) -> torch.Tensor:
        """Collective. A copy on the heap."""
        with self._failing_together():
            if self._allocator_type == "vmem":
                raise UnsupportedError(
                    "with allocator_type='vmem', as_symmetric() would have to share the tensor's "
                    "memory, and it can only copy; allocate the tensor on the heap"
                )
            model = self._model("empty_like", (tensor,), {})
        return self._allocate_like(model, lambda copy: copy.copy_(tensor.detach()))
