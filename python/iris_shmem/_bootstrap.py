"""Finding the other ranks. Start-up needs only an all-gather of bytes."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ._errors import ArgumentError, TimeoutError, UnsupportedError

AllGather = Callable[[bytes, float], bytes]

_COMPLAINT_BYTES = 160
_MPI_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")

# MPI cannot cancel a collective, so the buffers of one that was given up stay for good.
_unfinished_gathers: list[object] = []


class Bootstrap(NamedTuple):
    rank: int
    size: int
    all_gather: AllGather
    gpu: int | None = None  # the one that the launcher or the process group implies


def find_ranks(group: Any) -> Bootstrap:
    """`group` is as in iris()."""
    dist, mpi = sys.modules.get("torch.distributed"), sys.modules.get("mpi4py.MPI")
    has_groups = dist is not None and dist.is_available()
    if isinstance(group, str) and group == "self":
        return _ALONE
    if mpi and isinstance(group, mpi.Comm):
        return _over_mpi(mpi, group)
    if dist and has_groups and isinstance(group, dist.ProcessGroup):
        return _over_process_group(dist, group)
    if group is not None:
        raise ArgumentError(
            f"group is {group!r}; expected a torch.distributed group or an MPI communicator of "
            "which this process is a member, or 'self'"
        )
    if dist and has_groups and dist.is_initialized():
        return _over_process_group(dist, dist.group.WORLD)
    if "RANK" in os.environ and _size_from("WORLD_SIZE") > 1 and "MASTER_ADDR" in os.environ:
        return _over_store(*_launcher_store(), _gpu_of_local_rank())
    if (mpi and mpi.Is_initialized()) or any(_size_from(name) > 1 for name in _MPI_SIZE_VARIABLES):
        try:
            from mpi4py import MPI
        except ImportError as error:
            raise UnsupportedError(
                "an MPI launcher started this process, but mpi4py is missing; install it, or pass "
                "group='self'"
            ) from error
        return _over_mpi(MPI, MPI.COMM_WORLD)
    return _ALONE


def with_complaint(all_gather: AllGather, size: int, complaint: str) -> AllGather:
    """Sends a complaint, or none, along with the first step, at which one fails every rank."""
    is_first = True

    def gather(mine: bytes, timeout: float) -> bytes:
        nonlocal is_first
        if not is_first:
            return all_gather(mine, timeout)
        is_first = False
        text = complaint.encode(errors="replace")[:_COMPLAINT_BYTES].ljust(_COMPLAINT_BYTES)
        if complaint:
            with contextlib.suppress(TimeoutError):
                all_gather(text + mine, timeout)
            raise ArgumentError(complaint)
        everything = all_gather(text + mine, timeout)
        each = len(everything) // size
        parts = [everything[rank * each : (rank + 1) * each] for rank in range(size)]
        for rank, part in enumerate(parts):
            if theirs := part[:_COMPLAINT_BYTES].decode(errors="replace").rstrip():
                raise ArgumentError(f"on rank {rank}: {theirs}")
        return b"".join(part[_COMPLAINT_BYTES:] for part in parts)

    return gather


_ALONE = Bootstrap(0, 1, lambda mine, timeout: mine)


def _size_from(variable: str) -> int:
    text = os.environ.get(variable) or "1"
    if not text.isdecimal():
        raise ArgumentError(f"{variable} is {text!r}, which is not a number of ranks")
    return int(text)


def _poll(is_done: Callable[[], bool], timeout: float) -> bool:
    start = time.monotonic()
    while not is_done():
        waited = time.monotonic() - start
        if timeout and waited >= timeout:
            return False
        time.sleep(min(waited / 8, 0.05))
    return True


def _late(who: str, timeout: float) -> TimeoutError:
    return TimeoutError(
        f"gave up waiting for {who} to start Iris (IRIS_TIMEOUT is {timeout:g} s); every rank of "
        "the group must call iris()"
    )


def _over_mpi(mpi: Any, comm: Any) -> Bootstrap:
    if not mpi.Is_initialized() or mpi.Is_finalized() or not comm or comm.Is_inter():
        raise ArgumentError("group must be an intra-communicator of an MPI that is running")

    def all_gather(mine: bytes, timeout: float) -> bytes:
        everything = bytearray(len(mine) * comm.Get_size())
        request = comm.Iallgather([mine, mpi.BYTE], [everything, mpi.BYTE])
        _unfinished_gathers.append(request)
        if not _poll(request.Test, timeout):
            raise _late("the other ranks", timeout)
        _unfinished_gathers[:] = [other for other in _unfinished_gathers if other is not request]
        return bytes(everything)

    return Bootstrap(comm.Get_rank(), comm.Get_size(), all_gather)


def _over_store(store: Any, rank: int, size: int, gpu: int | None) -> Bootstrap:
    """A store, unlike a collective, works with any backend and can be given up."""
    prefix = f"iris_shmem/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    prefix += f"/{store.add(f'{prefix}/starts/{rank}', 1)}"
    step = 0

    def all_gather(mine: bytes, timeout: float) -> bytes:
        nonlocal step
        step += 1
        keys = [f"{prefix}/{step}/{peer}" for peer in range(size)]
        store.set(keys[rank], mine)
        if not _poll(lambda: store.check(keys), timeout):
            missing = [f"rank {peer}" for peer in range(size) if not store.check([keys[peer]])]
            raise _late(", ".join(missing[:8]) or "the other ranks", timeout)
        if step > 1:
            store.delete_key(f"{prefix}/{step - 1}/{rank}")
        return b"".join(store.multi_get(keys))

    return Bootstrap(rank, size, all_gather, gpu)


def _over_process_group(dist: Any, group: Any) -> Bootstrap:
    bound = group.bound_device_id or dist.group.WORLD.bound_device_id
    gpu = bound.index if bound is not None and bound.type == "cuda" else _gpu_of_local_rank()
    store = dist.distributed_c10d._get_process_group_store(group)
    return _over_store(store, group.rank(), group.size(), gpu)


@functools.cache
def _launcher_store() -> tuple[Any, int, int]:
    """The store that init_process_group() would use, without a group that nobody asked for."""
    try:
        import torch.distributed as dist
    except ImportError as error:
        raise UnsupportedError(
            "RANK, WORLD_SIZE and MASTER_ADDR are set, but PyTorch is missing; install it, or pass "
            "a group"
        ) from error
    store, rank, size = next(dist.rendezvous("env://"))
    return store, rank, size


def _gpu_of_local_rank() -> int | None:
    """torchrun's convention, unless the program already works on a GPU."""
    import torch

    local_rank = os.environ.get("LOCAL_RANK", "")
    if torch.cuda.is_initialized() or not local_rank.isdecimal():
        return None
    return int(local_rank) if int(local_rank) < torch.cuda.device_count() else None
