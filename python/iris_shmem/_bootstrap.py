"""Finding the other ranks. Start-up needs only an all-gather of bytes."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

from ._errors import ArgumentError, PeerError, TimeoutError, UnsupportedError
from ._exit import import_mpi

AllGather = Callable[[bytes, float], bytes]

_COMPLAINT_BYTES = 160
_FRAME_BYTES, _STEP_BYTES, _HANDSHAKE_STEPS = 512, 4, 2
_MPI_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")

# MPI cannot cancel a collective, so the buffers of one that was given up stay for good.
_unfinished_gathers: list[object] = []
_launcher_stores: list[Any] = []  # none, or one that works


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
    if (
        os.environ.get("RANK", "").strip()
        and _number_from("WORLD_SIZE") > 1
        and "MASTER_ADDR" in os.environ
    ):
        return _over_launcher_store()
    if (mpi and mpi.Is_initialized()) or any(
        _number_from(name) > 1 for name in _MPI_SIZE_VARIABLES
    ):
        try:
            mpi = import_mpi()
        except ImportError as error:
            raise UnsupportedError(
                "an MPI launcher started this process, but mpi4py is missing; install it, or pass "
                "group='self'"
            ) from error
        return _over_mpi(mpi, mpi.COMM_WORLD)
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


def _number_from(variable: str) -> int:
    text = os.environ.get(variable, "").strip() or "1"
    if not text.isdecimal():
        raise ArgumentError(f"{variable} is {text!r}, which is not a number")
    return int(text)


def poll(is_done: Callable[[], bool], timeout: float) -> bool:
    start = time.monotonic()
    while not is_done():
        waited = time.monotonic() - start
        if timeout and waited >= timeout:
            return False
        time.sleep(min(waited / 8, 0.05))
    return True


def _late(who: str, timeout: float) -> TimeoutError:
    return TimeoutError(
        f"gave up waiting for {who} to start Iris (the timeout is {timeout:g} s); every rank of "
        "the group must call iris()"
    )


def _restarted() -> PeerError:
    return PeerError(
        "another rank has given up this start of Iris; call iris() again on every rank"
    )


def _over_mpi(mpi: Any, comm: Any) -> Bootstrap:
    """An attempt that timed out leaves a gather pending, which pairs with the peers' next. So all
    gathers have one size and a number, and a handshake gets past those that are stale."""
    if not mpi.Is_initialized() or mpi.Is_finalized() or not comm or comm.Is_inter():
        raise ArgumentError("group must be an intra-communicator of an MPI that is running")
    step, room = 0, _FRAME_BYTES - _STEP_BYTES

    def exchange(piece: bytes, timeout: float) -> list[bytearray]:
        nonlocal step
        number = step.to_bytes(_STEP_BYTES, "little")
        mine, everything = number + piece.ljust(room), bytearray(_FRAME_BYTES * comm.Get_size())
        request = comm.Iallgather([mine, mpi.BYTE], [everything, mpi.BYTE])
        _unfinished_gathers.append(request)
        if not poll(request.Test, timeout):
            raise _late("the other ranks", timeout)
        _unfinished_gathers[:] = [other for other in _unfinished_gathers if other is not request]
        frames = [
            everything[at : at + _FRAME_BYTES] for at in range(0, len(everything), _FRAME_BYTES)
        ]
        in_step = all(frame.startswith(number) for frame in frames)
        if not in_step and step >= _HANDSHAKE_STEPS:
            raise _restarted()
        step = step + 1 if in_step else 0
        return [frame[_STEP_BYTES : _STEP_BYTES + len(piece)] for frame in frames]

    def all_gather(mine: bytes, timeout: float) -> bytes:
        while step < _HANDSHAKE_STEPS:
            exchange(b"", timeout)
        rounds = [exchange(mine[at : at + room], timeout) for at in range(0, len(mine), room)]
        return b"".join(piece for of_rank in zip(*rounds, strict=True) for piece in of_rank)

    return Bootstrap(comm.Get_rank(), comm.Get_size(), all_gather)


class StoreGather:
    """A store, unlike a collective, works with any backend and can be given up.

    It keeps the keys of earlier attempts and of dead processes, and no count of those is the same on
    all ranks. So each attempt posts a random token, and the keys are named after all the tokens.
    """

    def __init__(self, store: Any, rank: int, size: int) -> None:
        self.store, self.rank = store, rank
        self.tokens = [f"iris_shmem/token/{peer}" for peer in range(size)]
        self.session, self.step = "", 0
        self.renew_token()

    def renew_token(self) -> None:
        self.store.set(self.tokens[self.rank], os.urandom(16))

    def keys(self, step: int) -> list[str]:
        return [f"iris_shmem/{self.session}/{step}/{peer}" for peer in range(len(self.tokens))]

    def has_all(self, mine: bytes) -> bool:
        if self.store.check(self.keys(self.step)):
            return True
        if not self.store.check(self.tokens):
            return False
        latest = hashlib.sha256(b"".join(self.store.multi_get(self.tokens))).hexdigest()[:32]
        if latest == self.session:
            return False
        if self.store.check(self.keys(self.step)):  # a rank has finished, and started anew
            return True
        if self.step > 1:
            raise _restarted()
        self.session = latest
        self.store.set(self.keys(1)[self.rank], mine)
        return False

    def __call__(self, mine: bytes, timeout: float) -> bytes:
        self.step += 1
        if self.session:
            self.store.set(self.keys(self.step)[self.rank], mine)
        try:
            if not poll(lambda: self.has_all(mine), timeout):
                keys = self.keys(self.step) if self.session else self.tokens
                missing = [
                    f"rank {peer}" for peer, key in enumerate(keys) if not self.store.check([key])
                ]
                raise _late(", ".join(missing[:8]) or "the other ranks", timeout)
        except (TimeoutError, KeyboardInterrupt):
            self.renew_token()  # so that nobody counts on this attempt
            raise
        if self.step > 1:
            self.store.delete_key(self.keys(self.step - 1)[self.rank])
        return b"".join(self.store.multi_get(self.keys(self.step)))


def _over_process_group(dist: Any, group: Any) -> Bootstrap:
    bound = group.bound_device_id or dist.group.WORLD.bound_device_id
    gpu = bound.index if bound is not None and bound.type == "cuda" else _gpu_of_local_rank()
    store = dist.distributed_c10d._get_process_group_store(group)
    rank, size = group.rank(), group.size()
    return Bootstrap(rank, size, StoreGather(store, rank, size), gpu)


def _over_launcher_store() -> Bootstrap:
    """The store that init_process_group() would use, without a group that nobody asked for."""
    try:
        import torch.distributed as dist
    except ImportError as error:
        raise UnsupportedError(
            "RANK, WORLD_SIZE and MASTER_ADDR are set, but PyTorch is missing; install it, or pass "
            "a group"
        ) from error
    rank, size = _number_from("RANK"), _number_from("WORLD_SIZE")
    gather: AllGather | None = None

    def connect(timeout: float) -> AllGather:
        if _launcher_stores:
            with contextlib.suppress(dist.DistError):  # its server may have been restarted
                return StoreGather(_launcher_stores[0], rank, size)
        _launcher_stores.clear()
        limit = timedelta(seconds=timeout) if timeout else timedelta(days=365)
        _launcher_stores.append(next(dist.rendezvous("env://", rank, size, timeout=limit))[0])
        return StoreGather(_launcher_stores[0], rank, size)

    def all_gather(mine: bytes, timeout: float) -> bytes:
        nonlocal gather
        start = time.monotonic()
        try:
            gather = gather or connect(timeout)
            return gather(mine, timeout)
        except dist.DistError as error:
            if timeout and time.monotonic() - start >= timeout:
                raise _late("the other ranks", timeout) from error
            raise PeerError(f"the store at MASTER_ADDR failed: {error}") from error

    return Bootstrap(rank, size, all_gather, _gpu_of_local_rank())


def _gpu_of_local_rank() -> int | None:
    """torchrun's convention, unless the program already works on a GPU."""
    import torch

    local_rank = os.environ.get("LOCAL_RANK", "").strip()
    if torch.cuda.is_initialized() or not local_rank.isdecimal():
        return None
    return int(local_rank) if int(local_rank) < torch.cuda.device_count() else None
