"""A process group's communicators, which start when they are first needed."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .. import _core
from .._bootstrap import StoreGather
from .._errors import ArgumentError, Error
from .._exit import watch_exit
from .._kinds import ANY
from ._communicator import Communicator, CpuCommunicator, Owner
from ._gpu_communicator import GpuCommunicator

CPU = torch.device("cpu")
_HEAP_BYTES = 4096  # PyTorch's tensors lie outside it, and pass through the library's buffers
_LONGEST_TIMEOUT = 1e9


def to_seconds(timeout: timedelta) -> float:
    """As the library takes them: -1 is no deadline."""
    seconds = timeout.total_seconds()
    return seconds if 0 < seconds <= _LONGEST_TIMEOUT else -1


class Group:
    """`members` are its ranks in `parent`. It is a team wherever the parent has a communicator."""

    def __init__(
        self,
        store: Any,
        rank: int,
        size: int,
        timeout: timedelta,
        name: str,
        parent: Group | None = None,
        members: Sequence[int] = (),
    ) -> None:
        self.rank, self.size, self.seconds, self.name = rank, size, to_seconds(timeout), name
        self._store, self._parent, self._members = store, parent, tuple(members)
        self._label = f"group {name}"
        if list(members) not in ([], list(range(size))):
            self._label += f", whose ranks 0 to {size - 1} are its parent's {list(members)}"
        self._starting = threading.Lock()
        self._pairs: dict[int, GpuCommunicator] = {}
        self.gpu: GpuCommunicator | None = None
        self.cpu: Communicator = self._start(CPU, "cpu", rank, size, parent.cpu if parent else None)

    def on(self, device: torch.device) -> Communicator:
        if device.type == "cpu":
            return self.cpu
        if self.gpu is None:
            with self._starting:
                parent = self._parent.gpu if self._parent else None
                self.gpu = self.gpu or self._start(device, "gpu", self.rank, self.size, parent)
        return self.gpu

    def towards(self, device: torch.device, peer: int, in_batch: bool) -> tuple[Communicator, int]:
        """A communicator for a message, and the peer's rank there. Only two ranks take part in a
        message, so outside a batch they cannot start the whole group's."""
        if device.type == "cpu":
            return self.cpu, peer
        if in_batch or self.size <= 2:
            self.on(device)
        if peer == ANY and (self._pairs or not self.gpu):
            raise ArgumentError(
                "to receive from any rank on a GPU, pass device_id to init_process_group(), or "
                "make a collective on the GPU before the group's first message"
            )
        if peer != ANY and not 0 <= peer < self.size:
            raise ArgumentError(f"there is no rank {peer} in a group of {self.size}")
        if peer not in self._pairs and (self.gpu or peer == self.rank):
            return self.on(device), peer
        with self._starting:
            if peer not in self._pairs:
                name = f"pair{sorted((self.rank, peer))}"
                self._pairs[peer] = self._start(device, name, int(self.rank > peer), 2, None)
        return self._pairs[peer], int(peer > self.rank)

    def on_gpus(self) -> list[GpuCommunicator]:
        return [*filter(None, [self.gpu]), *self._pairs.values()]

    def communicators(self) -> list[Communicator]:
        return [self.cpu, *self.on_gpus()]

    def _start(
        self, device: torch.device, name: str, rank: int, size: int, parent: Communicator | None
    ) -> Any:
        store = dist.PrefixStore(name, self._store)
        store.delete_key(f"closed/{rank}")  # of an earlier group of this name
        on_cpu = device.type == "cpu"
        gpu = -1 if on_cpu else device.index
        if parent and (parent.is_closing or parent.context.gpu != gpu):
            parent = None
        owner: Owner
        try:
            if parent:
                context, owner = parent.context.team(self._members), parent.root
                context.set_timeout(self.seconds)
            else:  # a team too, so that aborting it spares its subgroups
                owner = self._start_root(store, rank, size, gpu)
                context = owner.team(tuple(range(size)))
        except ArgumentError:
            raise
        except Error as error:
            raise dist.DistBackendError(f"{self._label}: {error}") from error
        kind = CpuCommunicator if on_cpu else GpuCommunicator
        return kind(context, store, self._label, owner)

    def _start_root(self, store: Any, rank: int, size: int, gpu: int) -> _core.Context:
        watch_exit(False)
        backend = "cpu" if gpu < 0 else "hip" if torch.version.hip else "cuda"
        gather = StoreGather(store, rank, size)
        context = _core.Context(rank, size, gather, _HEAP_BYTES, self.seconds, backend, gpu)
        context.barrier()  # no rank ends, and takes its store along, while another reads it
        return context
