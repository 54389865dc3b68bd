"""DLSlime's compiled module. The names of classes, calls and arguments are DLSlime's own.

All kinds of endpoint are one here, since the library picks the path to each peer.
"""

from __future__ import annotations

import itertools
import operator
import threading
import uuid
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from .._agent import Agent, Registration
from .._agent_blocks import Blocks
from .._agent_peer import Direction, Peer
from .._errors import ArgumentError, MismatchError, NotFoundError
from .._layers import warn_of_ignored, warn_of_ignored_adapters, warn_of_ignored_variables
from .._log import logger as _parent_logger
from ._futures import IMMEDIATE, Immediates, SlimeImmRecvFuture, SlimeReadWriteFuture

__all__ = [
    "AscendDirectEndpoint",
    "NVLinkEndpoint",
    "RDMAEndpoint",
    "SlimeImmRecvFuture",
    "SlimeReadWriteFuture",
    "TcpEndpoint",
    "available_nic",
]

_BUILD_RDMA = _BUILD_NVLINK = _BUILD_TCP = True
_BUILD_RPC = _BUILD_INTRA_OPS = _BUILD_INTER_OPS = False

Key = str | int  # a region's name, or its handle
Assignment = tuple[Key, Key, int, int, int]  # local, remote, remote offset, local offset, length
Description = dict[str, Any]

_ANY_ADAPTER = "auto"
_logger = _parent_logger.getChild("dlslime")


def available_nic() -> list[str]:
    """Never empty, since programs pick one by their rank."""
    return [_ANY_ADAPTER]


class _Handles:
    """The regions of one side. A handle is a place in `regions`, which has the agent's names."""

    def __init__(self, side: str) -> None:
        self._side = side
        self.regions: list[str | None] = []
        self.by_name: dict[str, int] = {}

    def add(self, name: str | None, region: str) -> int:
        handle = self.by_name.get(name or "", len(self.regions))
        self.regions[handle : handle + 1] = [region]
        if name:
            self.by_name[name] = handle
        return handle

    def find(self, key: Key) -> str:
        handle = self.by_name.get(key, -1) if isinstance(key, str) else operator.index(key)
        region = self.regions[handle] if 0 <= handle < len(self.regions) else None
        if region is None:
            raise NotFoundError(f"there is no {self._side} memory region {key!r}")
        return region


class _Endpoint:
    def __init__(self, gpu: int | None = None) -> None:
        warn_of_ignored_variables(_logger, "SLIME_", ())
        self._agent = Agent(f"dlslime {uuid.uuid4().hex}", gpu=gpu)
        self._lock = threading.RLock()
        self._peer: Peer | None = None
        self._local, self._remote = _Handles("local"), _Handles("remote")
        self._registrations: dict[str, Registration] = {}
        self._immediates = Immediates(self._agent)

    def _register(self, name: str | None, address: int, nbytes: int) -> int:
        """As in DLSlime, an address that is registered keeps its handle under any name."""
        with self._lock:
            known = self._registrations.get(f"{address:#x}")
            handle = self._local.regions.index(known.name) if known else len(self._local.regions)
            if self._local.by_name.get(name or "", handle) != handle:
                _logger.error("register_memory_region: another region is named %r", name)
                return -1
            if not known or known.nbytes < nbytes:
                if known:
                    # A larger range that is not all there must leave the smaller one as it is.
                    self._agent.register_address(address, nbytes).deregister()
                    known.deregister()
                region = f"{address:#x}"
                self._registrations[region] = self._agent.register_address(address, nbytes, region)
                self._local.regions[handle : handle + 1] = [region]
            if name:
                self._local.by_name[name] = handle
            return handle

    def unregister_memory_region(self, handle: Key) -> int:
        with self._lock:
            region = self._local.find(handle)
            self._registrations[region].deregister()
            del self._registrations[region]
            place = self._local.regions.index(region)
            self._local.regions[place] = None
            self._local.by_name = {k: at for k, at in self._local.by_name.items() if at != place}
        return 0

    def get_mr_handle(self, name: str) -> int:
        return self._local.by_name.get(name, -1)

    def get_remote_mr_handle(self, name: str) -> int:
        return self._remote.by_name.get(name, -1)

    def mr_info(self) -> dict[str, Description]:
        """Each entry is all that a peer needs for its region."""
        with self._lock:
            return {name: self._describe(name, at) for name, at in self._local.by_name.items()}

    def _describe(self, name: str, handle: int) -> Description:
        region = self._registrations[self._local.find(handle)]
        place = {"addr": region.address, "length": region.nbytes}
        return {"name": name, "handle": handle, **place, "iris": self._agent.metadata(region)}

    def endpoint_info(self) -> Description:
        return {"iris": self._agent.metadata([]), "mr_info": self.mr_info()}

    def _add_peer(self, description: Description) -> Peer:
        if not isinstance(description, Mapping):
            raise TypeError(f"expected a dict, not {description!r:.80}; call json.loads() first")
        if "iris" not in description:
            raise MismatchError("this description is not from Iris; both ends must use it")
        return self._agent.add_peer(description["iris"])

    def _add_remote(self, name: str | None, mr_info: Description) -> int:
        with self._lock:
            peer = self._add_peer(mr_info)
            if self._peer and peer.name != self._peer.name:
                raise ArgumentError(f"{name!r} is a region of another endpoint than the peer")
            return self._remote.add(name or mr_info["name"], f"{mr_info['addr']:#x}")

    def connect(self, remote_info: Description) -> None:
        """The peer's regions get the handles that they have there, unless some are given out."""
        with self._lock:
            earlier, self._peer = self._peer, self._add_peer(remote_info)
            if earlier and earlier.name != self._peer.name:
                self._remote = _Handles("remote")
                earlier.remove()
            handles = {name: each["handle"] for name, each in remote_info["mr_info"].items()}
            if not self._remote.regions:
                self._remote.regions = [None] * (max(handles.values(), default=-1) + 1)
                self._remote.by_name = dict(handles)
            for name in sorted(handles, key=handles.__getitem__):
                self._add_remote(name, remote_info["mr_info"][name])

    def is_connected(self) -> bool:
        return bool(self._peer and not self._agent.closed and self._peer.alive)

    def shutdown(self) -> None:
        self._agent.close()

    def _start(
        self, direction: Direction, assign: Iterable[Assignment], stream: Any, note: bytes | None
    ) -> SlimeReadWriteFuture:
        if not self._peer:
            raise ArgumentError("the endpoint has no peer; call connect() first")
        here, there = [], []
        for (local, remote), run in itertools.groupby(assign, operator.itemgetter(0, 1)):
            _, _, remote_offsets, local_offsets, lengths = zip(*run, strict=True)
            here.append(Blocks(local_offsets, lengths, self._local.find(local)))
            there.append(Blocks(remote_offsets, lengths, self._remote.find(remote)))
        transfer = self._peer.transfer(direction, here, there)
        transfer.post(note, after="current" if stream is None else stream)
        return SlimeReadWriteFuture(transfer, self._agent)

    def read(self, assign: Iterable[Assignment], stream: Any = None) -> SlimeReadWriteFuture:
        return self._start("read", assign, stream, None)

    def write(self, assign: Iterable[Assignment], stream: Any = None) -> SlimeReadWriteFuture:
        return self._start("write", assign, stream, None)

    def write_with_imm(
        self, assign: Iterable[Assignment], imm_data: int = 0, stream: Any = None
    ) -> SlimeReadWriteFuture:
        return self._start("write", assign, stream, IMMEDIATE.pack(imm_data))

    def imm_recv(self, stream: Any = None) -> SlimeImmRecvFuture:
        return self._immediates.expect()

    def send(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("Iris has no send() and recv(); use write_with_imm()")

    recv = send


class _NameFirst(_Endpoint):
    def register_memory_region(self, name: Key, data_ptr: int, offset: int, length: int) -> int:
        key = name if isinstance(name, str) else f"mr_{operator.index(name)}"
        return self._register(key, data_ptr + offset, length)

    def register_remote_memory_region(self, name: str, mr_info: Description) -> int:
        return self._add_remote(name, mr_info)


class _NameLast(_Endpoint):
    def register_memory_region(
        self, addr: Any, offset: int, length: int, name: Key | None = None
    ) -> int:
        if name is None or isinstance(name, str):
            return self._register(name, addr + offset, length)
        # Earlier releases took the other endpoints' order, and LMDeploy still passes that.
        return self._register(
            addr if isinstance(addr, str) else f"mr_{addr}", offset + length, name
        )

    def register_remote_memory_region(self, mr_info: Description, name: str | None = None) -> int:
        return self._add_remote(name, mr_info)


class RDMAEndpoint(_NameFirst):
    def __init__(
        self,
        device_name: str = "",
        ib_port: int = 1,
        link_type: str = "auto",
        num_qp: int = 1,
        worker: None = None,
    ) -> None:
        if device_name not in ("", _ANY_ADAPTER) or ib_port != 1:
            warn_of_ignored_adapters(_logger, f"the device {device_name!r}, port {ib_port}")
        if link_type != "auto" or num_qp != 1:
            warn_of_ignored(_logger, f"link_type={link_type!r} and num_qp={num_qp}")
        super().__init__()


def _warn_of_address(host: str, port: int) -> None:
    if host not in ("0.0.0.0", "127.0.0.1") or port:
        warn_of_ignored_adapters(_logger, f"the address {host!r}, port {port}")


class TcpEndpoint(_NameFirst):
    def __init__(self, ip: str = "0.0.0.0", port: int = 0) -> None:
        _warn_of_address(ip, port)
        super().__init__()


class NVLinkEndpoint(_NameLast):
    def __init__(self, device_index: int = -1) -> None:
        super().__init__(None if device_index < 0 else device_index)


class AscendDirectEndpoint(_NameLast):
    """For programs that were written for Ascend, on the memory that Iris knows."""

    def init(self, host: str, port: int) -> int:
        _warn_of_address(host, port)
        return 0
