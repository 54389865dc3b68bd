"""One rank's membership of a group: starting, closing, and what it knows about itself."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from . import _core
from ._bootstrap import find_ranks, with_complaint
from ._errors import ArgumentError, Error, MismatchError, UnsupportedError
from ._exit import watch_exit
from ._kinds import DEFAULT_STREAM, STREAM_BARRIER
from ._log import logger
from ._options import Backend, choose_gpu, read_options

if TYPE_CHECKING:
    import torch

_Self = TypeVar("_Self", bound="Rank")

contexts: weakref.WeakValueDictionary[str, Rank] = weakref.WeakValueDictionary()
_serials = itertools.count()


def tensor_calls() -> Any:
    """None in a process without PyTorch."""
    if not sys.modules.get("torch"):
        return None
    import iris_shmem._tensor_calls as calls

    return calls


def look_up(choices: Mapping[str, int], what: str, name: str) -> int:
    if not isinstance(name, str) or name not in choices:
        raise ArgumentError(f"{what} is {name!r}; expected one of {list(choices)}")
    return choices[name]


def _rank_in_world() -> int:
    dist = sys.modules.get("torch.distributed")
    return dist.get_rank() if dist and dist.is_available() and dist.is_initialized() else -1


class Rank:
    _logger = logger
    _allocator_type = "torch"
    cur_rank: int
    num_ranks: int
    heap_size: int
    backend: str
    device: str
    """As PyTorch names it: "cpu", or "cuda:0" on any vendor's GPU."""

    def __init__(
        self,
        heap_size: int | None = None,
        *,
        group: Any = None,
        backend: Backend | None = None,
        gpu: int | None = None,
        timeout: float | None = None,
        allocator_type: str = "torch",
    ) -> None:
        options, complaint = read_options(
            heap_size=heap_size, timeout=timeout, backend=backend, gpu=gpu
        )
        if allocator_type not in ("torch", "vmem"):
            complaint = f"allocator_type is {allocator_type!r:.80}; expected 'torch' or 'vmem'"
        self._allocator_type = allocator_type
        rank, size, all_gather, implied_gpu = find_ranks(group)
        if size > 1:
            watch_exit("mpi4py.MPI" in sys.modules)
        elif complaint:
            raise ArgumentError(complaint)
        options["gpu"] = choose_gpu(options["gpu"], implied_gpu)
        context = _core.Context(rank, size, with_complaint(all_gather, size, complaint), **options)
        self._adopt(context, is_team=False)
        try:
            if sys.modules.get("torch"):
                self._choose_device(sys.modules["torch"])
            # This also keeps a rank from ending, and taking its store along, while one reads it.
            world_ranks = context.host_all_gather(np.int64(_rank_in_world()).tobytes())
            self._world_ranks: list[int] = np.frombuffer(world_ranks, np.int64).tolist()
        except BaseException:
            context.close(False)
            raise

    def _adopt(self, context: _core.Context, is_team: bool) -> None:
        self._context, self._is_team = context, is_team
        # For PyTorch's graphs, which depend on the rank and which all ranks cache in one folder.
        self._name = f"context {next(_serials)}, as rank {context.rank} of {context.size}"
        contexts[self._name] = self
        self._gpu = context.gpu
        self._collective_stream = 0
        self._teams: dict[tuple[int, ...], Any] = {}
        self.cur_rank, self.num_ranks = context.rank, context.size
        self.heap_size, self.backend = context.heap_size, context.backend
        self.device = "cpu" if self._gpu < 0 else f"cuda:{self._gpu}"
        self._chose_device = self._gpu < 0 or is_team

    def team(self: _Self, ranks: Iterable[int]) -> _Self:
        """Called by those ranks alone. Their context, in which they are numbered in that order.

        It shares this one's heap, so every call works on this one's tensors. It cannot allocate.
        """
        if isinstance(ranks, (set, frozenset)):
            raise ArgumentError("a set has no order to number the ranks by; pass sorted(ranks)")
        team = object.__new__(type(self))
        members = tuple(ranks)
        team._adopt(self._context.team(members), is_team=True)
        team._world_ranks = [self._world_ranks[rank] for rank in members]
        return team

    def _members_of(self, group: Any) -> tuple[int, ...]:
        """A torch.distributed group's ranks, by their numbers here. None is all of these."""
        if group is None:
            return tuple(range(self.num_ranks))
        dist, own = self._torch().distributed, self._world_ranks
        if not isinstance(group, dist.ProcessGroup):
            raise ArgumentError(f"group is {group!r:.80}; expected a process group of this rank")
        theirs = dist.get_process_group_ranks(group)
        if not set(theirs) <= set(own):
            raise ArgumentError(f"the group has the ranks {theirs}, and this context only {own}")
        return tuple(map(own.index, theirs))

    def _team_of(self: _Self, group: Any) -> _Self:
        members = None if group is None else self._members_of(group)
        if members is None or members == tuple(range(self.num_ranks)):
            return self
        if members not in self._teams:
            self._teams[members] = self.team(members)
        team: _Self = self._teams[members]
        return team

    def close(self) -> None:
        """Collective. Ends the context; its tensors stay valid for as long as they live."""
        self._context.close(True)

    @property
    def closed(self) -> bool:
        return self._context.closed

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._context.close(kind is None)  # a rank that has failed waits for nobody

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<Iris rank {self.cur_rank} of {self.num_ranks} on {self.device}{state}>"

    def get_rank(self) -> int:
        return self.cur_rank

    def get_num_ranks(self) -> int:
        return self.num_ranks

    def get_device(self) -> torch.device:
        return self._torch().device(self.device)

    def get_cu_count(self) -> int:
        """The GPU's multiprocessors, or the threads that run a CPU kernel."""
        return self._context.rank_info(self.cur_rank)[0]

    def is_mapped(self, rank: int) -> bool:
        """Whether kernels and peer_view() reach that rank's heap."""
        return self._context.rank_info(rank)[1]

    def get_heap_bases(self) -> torch.Tensor:
        """Each rank's heap address, for the Triton calls. Pass this very tensor, not a copy."""
        if self.closed:
            raise ArgumentError("the context is closed")
        return self._heap_bases

    heap_bases = property(get_heap_bases)

    @functools.cached_property
    def _heap_bases(self) -> torch.Tensor:
        table = np.frombuffer(self._context.kernel_table(), np.int64)
        first = _core.constants["TABLE_BASES"]
        return self._torch().tensor(table, device=self.device)[first : first + self.num_ranks]

    def barrier(self, stream: Any = None, group: Any = None) -> None:
        """Collective. Completes this rank's work on every stream, then meets the others.

        With a torch.distributed `group`, only its ranks call.
        """
        if stream is not None:
            stream.synchronize()
        if group is not None:
            self._team_of(group).barrier()
        elif calls := tensor_calls():
            calls.barrier(self, True)
        else:
            self._meet(True)

    def _meet(self, on_host: bool) -> None:
        if not on_host:
            return self._context.collective(STREAM_BARRIER, None, None, 0, 0, self._next_stream())
        if self._gpu < 0:
            return self._context.barrier()
        # Waiting for a whole GPU cannot be interrupted, but waiting for a stream can.
        try:
            for stream in {self._stream(), self._collective_stream} - {0}:
                self._context.sync(stream)
        except Exception:
            with contextlib.suppress(Error):
                self._context.host_broadcast(bytearray(), -1)  # fails the others' barrier
            raise
        try:
            self._context.barrier()
        except MismatchError as error:
            hint = "; or that rank's work on the GPU failed, and its own error says why"
            raise MismatchError(f"{error}{hint if 'broadcast' in str(error) else ''}") from None
        self._collective_stream = 0

    def synchronize(self) -> None:
        """Waits for the current stream, and raises what its kernels and collectives ran into."""
        self._context.sync(self._stream())

    def debug(self, message: object) -> None:
        self._log(logging.DEBUG, message)

    def info(self, message: object) -> None:
        self._log(logging.INFO, message)

    def warning(self, message: object) -> None:
        self._log(logging.WARNING, message)

    def error(self, message: object) -> None:
        self._log(logging.ERROR, message)

    def _log(self, level: int, message: object) -> None:
        rank, size = self.cur_rank, self.num_ranks
        extra = {"iris_rank": rank, "iris_num_ranks": size}
        self._logger.log(level, "[Iris] [%d/%d] %s", rank, size, message, extra=extra, stacklevel=3)

    def _torch(self) -> Any:
        try:
            import torch
        except ImportError as error:
            raise UnsupportedError(
                "tensors need PyTorch; install it, or use array() or buffer()"
            ) from error
        if self._gpu >= 0 and (self.backend == "hip") != bool(torch.version.hip):
            raise UnsupportedError(f"this PyTorch was not built for the {self.backend} backend")
        self._choose_device(torch)
        return torch

    def _choose_device(self, torch: Any) -> None:
        """Once, since Triton launches on PyTorch's current device."""
        if not self._chose_device and torch.cuda.is_available():
            torch.cuda.set_device(self._gpu)
            self._chose_device = True

    def _stream(self) -> int:
        """PyTorch's current stream on this rank's GPU, or 0."""
        torch = sys.modules.get("torch") if self._gpu >= 0 else None
        if not torch or not torch.cuda.is_initialized():
            return 0
        handle: int = torch._C._cuda_getCurrentRawStream(self._gpu)
        return handle or DEFAULT_STREAM

    def _next_stream(self) -> int:
        """The current stream, for a collective. barrier() then waits for it too."""
        if self._gpu < 0:
            return 0
        stream = self._stream()
        if stream and not sys.modules["torch"].cuda.is_current_stream_capturing():
            self._collective_stream = stream
        return stream

    @contextlib.contextmanager
    def _failing_together(self) -> Iterator[None]:
        """An error within also fails the allocation that the other ranks are in."""
        try:
            yield
        except Exception:
            with contextlib.suppress(Error):
                if not self._is_team:
                    self._context.allocate(None)
            raise
