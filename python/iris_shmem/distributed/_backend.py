"""The methods that torch.distributed calls."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _kinds
from .._bootstrap import poll
from .._core import Context
from .._errors import ArgumentError
from .._kinds import to_reduction
from . import _calls
from ._communicator import Job
from ._group import CPU, Group, to_seconds
from ._work import JoinedWork

_Item = TypeVar("_Item")
Tensors = Sequence[Tensor]

_worlds: list[weakref.ref[Group]] = []  # the default group, if it is ours


def create(given: Any, options: Any) -> IrisBackend:
    members = given.global_ranks_in_group
    if not members:
        _worlds.clear()
    parent = _worlds[0]() if _worlds else None
    group = Group(
        given.store,
        given.group_rank,
        given.group_size,
        given.timeout,
        given.group_id,
        parent,
        members,
    )
    if not members:
        _worlds.append(weakref.ref(group))
    return IrisBackend(group, given.timeout)


def _only(items: Sequence[_Item]) -> _Item:
    if len(items) != 1:
        raise ArgumentError(f"a rank passes one tensor or list to this call, not {len(items)}")
    return items[0]


def _first_device(arguments: Sequence[Any]) -> torch.device | None:
    for each in arguments:
        if isinstance(each, Tensor):
            return each.device
        if isinstance(each, list) and (device := _first_device(each)):
            return device
    return None


def _collective(method: Callable[..., Any]) -> Callable[..., Any]:
    """Bad arguments still take the rank's turn, or its next call would pair up with this one."""

    @functools.wraps(method)
    def call(self: IrisBackend, *arguments: Any) -> Any:
        before = self._collectives
        try:
            return method(self, *arguments)
        except Exception:
            self._batch = None
            if self._collectives == before:
                with contextlib.suppress(dist.DistBackendError):
                    communicator = self._group.on(_first_device(arguments) or CPU)
                    communicator.run(_kinds.refuse, [], arguments[-1].asyncOp)
            raise

    return call


class IrisBackend(dist.BackendBase):
    supports_splitting = True

    def __init__(self, group: Group, timeout: timedelta) -> None:
        super().__init__(group.rank, group.size)
        self._group = group
        self._options = dist.BackendBase.Options("iris", timeout)
        self._batch: list[Any] | None = None
        self._collectives = 0

    def getBackendName(self) -> str:
        return "iris"

    def _get_sequence_number_for_group(self) -> int:
        """For TORCH_DISTRIBUTED_DEBUG=DETAIL, which compares it between the ranks."""
        return self._collectives

    def _set_sequence_number_for_group(self) -> None:
        pass

    @property
    def options(self) -> Any:
        return self._options

    def _run(self, job: Job, results: Tensors, opts: Any, operand: Tensor | None = None) -> Any:
        device = (results[0] if operand is None else operand).device
        self._collectives += 1
        work = self._group.on(device).run(job, results, opts.asyncOp)
        if self._batch is not None and work is not None:
            self._batch.append(work)
        return work

    @_collective
    def broadcast(self, tensors: Tensors, opts: Any) -> Any:
        tensor = _only(tensors)
        job = _calls.single(_kinds.BROADCAST, tensor, tensor, root=opts.rootRank)
        return self._run(job, tensors, opts)

    @_collective
    def allreduce(self, tensors: Tensors, opts: Any) -> Any:
        tensor, reduction = _only(tensors), to_reduction(opts.reduceOp)
        if tensor.layout is not torch.strided:
            return self._run(_calls.all_reduce_sparse(tensor, reduction), tensors, opts)
        return self._run(_calls.single(_kinds.ALL_REDUCE, tensor, tensor, reduction), tensors, opts)

    allreduce_sparse = allreduce

    @_collective
    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Any:
        reduction = to_reduction(opts.reduceOp)
        jobs = [_calls.single(_kinds.ALL_REDUCE, each, each, reduction) for each in tensors]
        return self._run(_calls.in_turn(jobs), tensors, opts)

    @_collective
    def reduce(self, tensors: Tensors, opts: Any) -> Any:
        tensor, reduction = _only(tensors), to_reduction(opts.reduceOp)
        job = _calls.single(_kinds.REDUCE, tensor, tensor, reduction, opts.rootRank)
        return self._run(job, tensors, opts)

    def _all_gather_job(self, outs: Tensors, tensor: Tensor) -> Job:
        _calls.check_list(outs, tensor, self._group.rank, self._group.size)
        return _calls.all_gather_list(outs, tensor, self._group.rank)

    @_collective
    def allgather(self, out_lists: Sequence[Tensors], tensors: Tensors, opts: Any) -> Any:
        outs = _only(out_lists)
        return self._run(self._all_gather_job(outs, _only(tensors)), outs, opts)

    @_collective
    def allgather_coalesced(self, by_rank: Sequence[Tensors], tensors: Tensors, opts: Any) -> Any:
        if any(len(outs) != len(tensors) for outs in by_rank):
            raise ArgumentError(f"each rank's list of outputs must have {len(tensors)} tensors")
        jobs = [
            self._all_gather_job([outs[index] for outs in by_rank], tensor)
            for index, tensor in enumerate(tensors)
        ]
        return self._run(_calls.in_turn(jobs), [out for outs in by_rank for out in outs], opts)

    @_collective
    def all_gather_single(self, out: Tensor, tensor: Tensor, opts: Any) -> Any:
        return self._run(_calls.pieces(_kinds.ALL_GATHER, out, tensor), [out], opts)

    @_collective
    def all_gather_single_coalesced(self, outs: Tensors, tensors: Tensors, opts: Any) -> Any:
        jobs = [_calls.pieces(_kinds.ALL_GATHER, *pair) for pair in zip(outs, tensors, strict=True)]
        return self._run(_calls.in_turn(jobs), outs, opts)

    @_collective
    def reduce_scatter(self, outs: Tensors, lists: Sequence[Tensors], opts: Any) -> Any:
        out, tensors = _only(outs), _only(lists)
        _calls.check_list(tensors, out, self._group.rank, self._group.size)
        job = _calls.reduce_scatter_list(out, tensors, to_reduction(opts.reduceOp))
        return self._run(job, outs, opts)

    @_collective
    def reduce_scatter_single(self, out: Tensor, tensor: Tensor, opts: Any) -> Any:
        job = _calls.pieces(_kinds.REDUCE_SCATTER, out, tensor, to_reduction(opts.reduceOp))
        return self._run(job, [out], opts)

    @_collective
    def reduce_scatter_single_coalesced(self, outs: Tensors, tensors: Tensors, opts: Any) -> Any:
        reduction = to_reduction(opts.reduceOp)
        jobs = [
            _calls.pieces(_kinds.REDUCE_SCATTER, out, tensor, reduction)
            for out, tensor in zip(outs, tensors, strict=True)
        ]
        return self._run(_calls.in_turn(jobs), outs, opts)

    def _by_rank(self, lists: Sequence[Tensors], own: Tensor, root: int) -> dict[int, Tensor]:
        if root != self._group.rank:
            return {}
        _calls.check_list(_only(lists), own, root, self._group.size)
        return dict(enumerate(lists[0]))

    @_collective
    def gather(self, out_lists: Sequence[Tensors], tensors: Tensors, opts: Any) -> Any:
        tensor, root = _only(tensors), opts.rootRank
        outs = self._by_rank(out_lists, tensor, root)
        job = _calls.exchange(_kinds.GATHER, root, outs, {root: tensor})
        return self._run(job, list(outs.values()), opts, tensor)

    @_collective
    def gather_single(self, out: Tensor, tensor: Tensor, opts: Any) -> Any:
        job = _calls.pieces(_kinds.GATHER, out, tensor, root=opts.rootRank)
        return self._run(job, [out], opts, tensor)

    @_collective
    def scatter(self, outs: Tensors, lists: Sequence[Tensors], opts: Any) -> Any:
        out, root = _only(outs), opts.rootRank
        job = _calls.exchange(_kinds.SCATTER, root, {root: out}, self._by_rank(lists, out, root))
        return self._run(job, outs, opts)

    @_collective
    def all_to_all_single(
        self, out: Tensor, tensor: Tensor, out_rows: list[int], rows: list[int], opts: Any
    ) -> Any:
        job = _calls.all_to_all(out, tensor, out_rows, rows, self._group.size)
        return self._run(job, [out], opts)

    @_collective
    def alltoall(self, outs: Tensors, tensors: Tensors, opts: Any) -> Any:
        rank, size = self._group.rank, self._group.size
        if len(tensors) != size:
            raise ArgumentError(f"the list has {len(tensors)} tensors, and the group {size} ranks")
        _calls.check_list(outs, tensors[rank], rank, size)
        job = _calls.exchange(_kinds.ALL_TO_ALL, 0, dict(enumerate(outs)), dict(enumerate(tensors)))
        return self._run(job, outs, opts)

    def _meet(self, opts: Any, on_host: bool, is_async: bool) -> Any:
        group, on_gpus = self._group, self._group.on_gpus()
        seconds = to_seconds(opts.timeout) if opts.timeout.total_seconds() > 0 else group.seconds
        streams = [stream for communicator in on_gpus for stream in communicator.streams()]
        if (
            not streams
            and getattr(opts.device, "type", "") == "cuda"
            and torch.cuda.is_initialized()
        ):
            streams = [torch.cuda.current_stream()]
        events = [stream.record_event() for stream in streams]

        def await_gpu(context: Context) -> None:
            try:
                if not poll(lambda: all(event.query() for event in events), max(seconds, 0)):
                    raise dist.DistBackendError(f"the GPU's earlier work took over {seconds:g} s")
                for communicator in on_gpus:
                    communicator.check()
            except Exception:
                _kinds.refuse(context, 0)
                raise

        def job(context: Context, stream: int) -> None:
            if events:
                await_gpu(context)
            context.set_timeout(seconds)
            try:
                if on_host:
                    context.barrier()
                else:
                    context.collective(_kinds.STREAM_BARRIER, None, None, 0, 0, stream)
            finally:
                if not context.closed:
                    context.set_timeout(group.seconds)

        return group.cpu.run(job, [], is_async)

    def barrier(self, opts: Any) -> Any:
        return self._meet(opts, False, opts.asyncOp)

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        """The host's barrier names every rank that is missing."""
        self._meet(opts, True, False)

    def _message(self, tensors: Tensors, is_send: bool, peer: int, tag: int) -> Any:
        batch, self._batch = self._batch, None  # PyTorch never ends a batch that raises
        tensor = _only(tensors)
        if not 0 <= tag < _calls.LIST_TAG:
            raise ArgumentError(f"the tag is {tag}, but tags are 0 to 2**31 - 2")
        communicator, peer = self._group.towards(tensor.device, peer, batch is not None)
        work = communicator.message(tensor, is_send, peer, tag)
        if batch is not None:
            batch.append(work)
            self._batch = batch
        return work

    def send(self, tensors: Tensors, dst: int, tag: int) -> Any:
        return self._message(tensors, True, dst, tag)

    def recv(self, tensors: Tensors, src: int, tag: int) -> Any:
        return self._message(tensors, False, src, tag)

    def recv_anysource(self, tensors: Tensors, tag: int) -> Any:
        return self._message(tensors, False, _kinds.ANY, tag)

    @property
    def supports_coalescing(self) -> bool:
        """batch_isend_irecv() gives one work on GPUs, as with NCCL, and otherwise one for each."""
        if not torch.cuda.is_initialized():
            return False
        owner, gpu = (
            dist.distributed_c10d._resolve_process_group(self._group.name),
            torch.device("cuda"),
        )
        return gpu in owner._device_types and owner._get_backend(gpu).name() == "iris"

    def start_coalescing(self) -> None:
        self._batch = []

    def end_coalescing(self) -> Any:
        works, self._batch = self._batch or [], None
        return JoinedWork(works)

    def eager_connect_single_device(self, device: torch.device) -> None:
        self._group.on(device)

    def split(self, store: Any, ranks: list[int], opts: Any) -> IrisBackend | None:
        if self._group.rank not in ranks:
            return None
        rank = ranks.index(self._group.rank)
        group = Group(store, rank, len(ranks), opts._timeout, opts.group_name, self._group, ranks)
        if self._group.gpu:
            group.on(self._group.gpu.device)
        return IrisBackend(group, opts._timeout)

    def perform_nocolor_split(self, device: torch.device) -> None:
        """PyTorch calls this on ranks outside a new group, which a team does not need."""

    def set_timeout(self, timeout: timedelta) -> None:
        self._group.seconds, self._options._timeout = to_seconds(timeout), timeout
        for communicator in self._group.communicators():
            communicator.set_timeout(self._group.seconds)

    def _wait_for_pending_works(self) -> None:
        for communicator in self._group.communicators():
            communicator.flush()

    def abort(self) -> None:
        for communicator in self._group.communicators():
            communicator.abort()

    def shutdown(self) -> None:
        for communicator in self._group.communicators():
            communicator.close()
        # Closing waits for the whole GPU, which must not happen behind the program's back.
        for communicator in self._group.on_gpus():
            if not communicator.has_teams():
                communicator.thread.join()
