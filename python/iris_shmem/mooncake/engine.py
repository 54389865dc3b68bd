"""`mooncake.engine`. The names of calls and arguments, and the status codes, are Mooncake's own."""

from __future__ import annotations

import bisect
import copy
import ctypes
import dataclasses
import enum
import functools
import itertools
import os
import threading
import uuid
from collections.abc import Callable, Sequence
from typing import NoReturn, ParamSpec

from .._agent import Agent, Registration
from .._agent_blocks import Blocks, Integers
from .._agent_peer import Peer
from .._errors import ArgumentError, Error, NotFoundError, UnsupportedError
from .._layers import is_set, warn_of_ignored, warn_of_ignored_adapters, warn_of_ignored_variables
from .._log import logger as _parent_logger
from .._transfer import Transfer
from ._segments import LOOPBACK, Running, Segments, split_address

Arguments = ParamSpec("Arguments")

_OK, _FAILED, _NOT_REGISTERED, _OVERLAPS, _UNREACHABLE = 0, -1, -3, -7, -102
_DEFAULT_SECONDS, _LEAST_SECONDS = 30, 5
_HONOURED = ("MC_TRANSFER_TIMEOUT", "MC_LEGACY_RPC_PORT_BINDING")

_logger = _parent_logger.getChild("mooncake")


class TransferOpcode(enum.IntEnum):
    Read = 0
    Write = 1


Read, Write = TransferOpcode


@dataclasses.dataclass
class TransferNotify:
    name: str = ""
    msg: str = ""


class _OverlapError(ArgumentError):
    pass


def _logging_failure(
    status: int,
) -> Callable[[Callable[Arguments, int]], Callable[Arguments, int]]:
    """Mooncake's calls raise nothing: they log the cause, and return a status."""

    def decorate(call: Callable[Arguments, int]) -> Callable[Arguments, int]:
        @functools.wraps(call)
        def logged(*args: Arguments.args, **kwargs: Arguments.kwargs) -> int:
            try:
                return call(*args, **kwargs)
            except Error as error:
                _logger.error("%s: %s", call.__name__, error)
                return _OVERLAPS if isinstance(error, _OverlapError) else status

        return logged

    return decorate


def _one_way(call: Callable[..., int], opcode: TransferOpcode) -> Callable[..., int]:
    """The call without its opcode, so that a transport hint may follow the lengths."""

    def one_way(engine: TransferEngine, *args: object, **kwargs: object) -> int:
        hint = {"transport_hint": args[4]} if len(args) == 5 else {}
        return call(engine, *args[: len(args) - len(hint)], opcode=opcode, **hint, **kwargs)

    return one_way


def _timeout() -> float | None:
    text = os.environ.get("MC_TRANSFER_TIMEOUT", "").strip()
    if text and not text.isdecimal():
        raise ArgumentError(f"MC_TRANSFER_TIMEOUT is {text!r}; expected whole seconds")
    if text:
        return max(int(text), _LEAST_SECONDS)
    return None if is_set("IRIS_TIMEOUT") else _DEFAULT_SECONDS


class TransferEngine:
    """It is thread-safe. After a failure, too, no further byte of that transfer lands."""

    TransferOpcode = TransferOpcode

    def __init__(self) -> None:
        self._started: tuple[Agent, Segments] | None = None
        self._lock = threading.RLock()
        self._regions: dict[int, Registration] = {}
        self._starts: list[int] = []  # of the regions, in order
        self._batches: dict[int, Running] = {}
        self._batch_ids = itertools.count(1)

    def _state(self) -> tuple[Agent, Segments]:
        if not self._started:
            raise ArgumentError("the engine is not initialized")
        return self._started

    @_logging_failure(_FAILED)
    def initialize(
        self, local_hostname: str, metadata_server: str, protocol: str, device_name: str
    ) -> int:
        if self._started:
            raise ArgumentError("the engine is initialized already")
        if metadata_server != "P2PHANDSHAKE":
            raise UnsupportedError("there are no metadata servers; pass 'P2PHANDSHAKE'")
        if protocol not in ("", "rdma"):
            warn_of_ignored(_logger, f"the protocol {protocol!r}", "it picks a path for each peer")
        if device_name:
            warn_of_ignored_adapters(_logger, f"the device name {device_name!r}")
        warn_of_ignored_variables(_logger, "MC_", _HONOURED)
        host, port = split_address(local_hostname)
        has_key = is_set("IRIS_AGENT_KEY_FILE")
        fixed_port = port if "MC_LEGACY_RPC_PORT_BINDING" in os.environ else None
        agent = Agent(
            f"mooncake {host[:200]} {uuid.uuid4().hex[:16]}",
            listen=(host if has_key else LOOPBACK, fixed_port or 0),
            timeout=_timeout(),
        )
        self._started = agent, Segments(agent, has_key)
        return _OK

    def initialize_ext(
        self,
        local_hostname: str,
        metadata_server: str,
        protocol: str,
        device_name: str,
        metadata_type: str,
    ) -> int:
        return self.initialize(local_hostname, metadata_server, protocol, device_name)

    @_logging_failure(_FAILED)
    def get_rpc_port(self) -> int:
        return self._state()[0].port or _FAILED

    def get_engine(self) -> NoReturn:
        raise UnsupportedError(
            "Iris has no engine of Mooncake's to hand to mooncake.pg or mooncake.store; to keep "
            "Mooncake's own, leave it out with iris-run --only"
        )

    get_engine_ptr = get_engine

    def _add(self, address: int, nbytes: int, owner: object = None) -> None:
        agent, _ = self._state()
        if nbytes == 0:
            raise ArgumentError(f"the memory at {address:#x} has no bytes")
        place = bisect.bisect_left(self._starts, address + nbytes)
        before = self._regions[self._starts[place - 1]] if place else None
        if before and before.address + before.nbytes > address:
            raise _OverlapError(f"{address:#x} overlaps what is registered at {before.address:#x}")
        name = f"{address:#x}"
        self._regions[address] = (
            agent.register(owner, name) if owner else agent.register_address(address, nbytes, name)
        )
        self._starts.insert(place, address)

    def _remove(self, address: int) -> None:
        if address not in self._regions:
            raise NotFoundError(f"nothing is registered at {address:#x}")
        self._regions[address].deregister()
        del self._regions[address], self._starts[bisect.bisect_left(self._starts, address)]

    def register_memory(self, buffer_addr: int, capacity: int, location: str = "*") -> int:
        return self.batch_register_memory([buffer_addr], [capacity])

    def unregister_memory(self, buffer_addr: int) -> int:
        return self.batch_unregister_memory([buffer_addr])

    @_logging_failure(_FAILED)
    def batch_register_memory(
        self, buffer_addresses: Sequence[int], capacities: Sequence[int], location: str = "*"
    ) -> int:
        """All of it or none. The library finds out where memory lies."""
        if len(buffer_addresses) != len(capacities):
            raise ArgumentError(f"{len(buffer_addresses)} addresses have {len(capacities)} sizes")
        with self._lock:
            for index, span in enumerate(zip(buffer_addresses, capacities, strict=True)):
                try:
                    self._add(*map(int, span))
                except BaseException:
                    for address in buffer_addresses[:index]:
                        self._remove(int(address))
                    raise
        return _OK

    def batch_unregister_memory(self, buffer_addresses: Sequence[int]) -> int:
        """One bad address leaves none of the others open to peers."""
        status = _OK
        with self._lock:
            for address in buffer_addresses:
                try:
                    self._remove(int(address))
                except Error as error:
                    _logger.error("unregistering: %s", error)
                    is_unknown = isinstance(error, NotFoundError) and status != _FAILED
                    status = _NOT_REGISTERED if is_unknown else _FAILED
        return status

    @_logging_failure(0)
    def allocate_managed_buffer(self, length: int) -> int:
        """Peers on this host map it."""
        buffer = self._state()[0].allocate(max(length, 1))
        with self._lock:
            self._add(buffer.address, buffer.nbytes, buffer)
        return buffer.address

    def free_managed_buffer(self, buffer_addr: int, length: int) -> int:
        return self.unregister_memory(buffer_addr)

    def write_bytes_to_buffer(self, dest_address: int, data: bytes | str, length: int) -> int:
        content = data.encode() if isinstance(data, str) else bytes(data)
        if not 0 <= length <= len(content):
            _logger.error("write_bytes_to_buffer: the data has %d bytes", len(content))
            return _FAILED
        ctypes.memmove(dest_address, content, length)
        return _OK

    def read_bytes_from_buffer(self, source_address: int, length: int) -> bytes:
        return bytes((ctypes.c_char * length).from_address(source_address))

    @_logging_failure(0)
    def get_first_buffer_address(self, segment_name: str) -> int:
        """The lowest one."""
        regions = self._state()[1].fetch(segment_name).regions()
        return regions[0].address if regions else 0

    @_logging_failure(_UNREACHABLE)
    def send_probe(self, peer_server_name: str) -> int:
        if not self._started:
            return _FAILED
        self._started[1].fetch(peer_server_name)
        return _OK

    def get_notifies(self) -> list[TransferNotify]:
        events = self._started[0].events() if self._started else []
        texts = (event.data.decode() for event in events if event.kind == "notification")
        return [TransferNotify(*text.split("\0", 1)) for text in texts]

    def _start(
        self,
        segment: str,
        here: Integers,
        there: Integers,
        lengths: Integers,
        opcode: int,
        notify: TransferNotify | None,
        hint: str,
    ) -> Running:
        if hint:
            warn_of_ignored(_logger, f"the transport hint {hint!r}")
        if not len(here) == len(there) == len(lengths):
            raise ArgumentError(
                f"there are {len(here)} local addresses, {len(there)} remote ones and "
                f"{len(lengths)} lengths"
            )
        message = f"{notify.name}\0{notify.msg}" if notify else None
        move = Peer.write if TransferOpcode(opcode) is Write else Peer.read

        def post(peer: Peer) -> Transfer:
            local, remote = Blocks(here, lengths), Blocks(there, lengths)
            return move(peer, local, remote, notify=message, after=None)

        return self._state()[1].start(segment, post)

    @_logging_failure(_FAILED)
    def batch_transfer_sync(
        self,
        target_hostname: str,
        buffers: Integers,
        peer_buffer_addresses: Integers,
        lengths: Integers,
        opcode: int,
        notify: TransferNotify | None = None,
        transport_hint: str = "",
    ) -> int:
        blocks = (buffers, peer_buffer_addresses, lengths)
        self._start(target_hostname, *blocks, opcode, notify, transport_hint).wait()
        return _OK

    def transfer_sync(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        opcode: int,
        notify: TransferNotify | None = None,
        transport_hint: str = "",
    ) -> int:
        block = ([buffer], [peer_buffer_address], [length])
        return self.batch_transfer_sync(target_hostname, *block, opcode, notify, transport_hint)

    @_logging_failure(0)
    def batch_transfer_async(
        self,
        target_hostname: str,
        buffers: Integers,
        peer_buffer_addresses: Integers,
        lengths: Integers,
        opcode: int,
        transport_hint: str = "",
    ) -> int:
        """The batch's id, or 0."""
        # A retry reads these again, when the caller may have changed its own.
        here, there, sizes = map(copy.copy, (buffers, peer_buffer_addresses, lengths))
        running = self._start(target_hostname, here, there, sizes, opcode, None, transport_hint)
        batch_id = next(self._batch_ids)
        self._batches[batch_id] = running
        return batch_id

    def transfer_submit_write(
        self,
        target_hostname: str,
        buffer: int,
        peer_buffer_address: int,
        length: int,
        transport_hint: str = "",
    ) -> int:
        block = ([buffer], [peer_buffer_address], [length])
        return self.batch_transfer_async(target_hostname, *block, Write, transport_hint)

    def _take(self, batch_id: int) -> Running:
        running = self._batches.pop(batch_id, None)
        if not running:
            raise NotFoundError(f"there is no batch {batch_id}, or its end has been reported")
        return running

    @_logging_failure(_FAILED)
    def transfer_check_status(self, batch_id: int) -> int:
        """1 once it is done, and 0 while it runs."""
        running = self._take(batch_id)
        if running.done():
            return 1
        self._batches[batch_id] = running
        return 0

    @_logging_failure(_FAILED)
    def _wait_for_batch(self, batch_id: int) -> int:
        self._take(batch_id).wait()
        return _OK

    def get_batch_transfer_status(self, batch_ids: Sequence[int]) -> int:
        """Waits for all of them."""
        return min(map(self._wait_for_batch, dict.fromkeys(batch_ids)), default=_OK)

    transfer_sync_read = _one_way(transfer_sync, Read)
    transfer_sync_write = _one_way(transfer_sync, Write)
    batch_transfer_sync_read = _one_way(batch_transfer_sync, Read)
    batch_transfer_sync_write = _one_way(batch_transfer_sync, Write)
    batch_transfer_sync_write_arrays = batch_transfer_sync_write
    batch_transfer_async_read = _one_way(batch_transfer_async, Read)
    batch_transfer_async_write = _one_way(batch_transfer_async, Write)
