"""Transfer agents. The manual is docs/python-agents.md."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _arrays, _core
from ._agent_blocks import Memory, MemoryKind, Region
from ._agent_files import File, is_read_only, opened, size_of
from ._agent_layout import Layout, from_label, layout_of, to_label
from ._agent_life import close_at_exit, interruptibly
from ._agent_peer import Peer, describe_region, describe_regions
from ._agent_pinning import pin
from ._errors import ArgumentError, Error, PeerError, TimeoutError
from ._transfer import BlockList

if TYPE_CHECKING:
    import torch

Address = tuple[str, int]
Fields = tuple[str | None, int, int, MemoryKind, int | None, bool]  # of a Region

_LISTENER_SECONDS = 30.0
_PAUSE_SECONDS, _LAST_TRY_SECONDS = 0.05, 1.0  # for a listener that is not up yet
_SECONDS_TO_CLOSE_ON_CTRL_C = 1.0


class Event(NamedTuple):
    """A notification with its data, or news of a peer."""

    kind: Literal["notification", "added", "removed", "detached", "left", "died"]
    peer: str
    data: bytes


@dataclass(frozen=True)
class Registration(Region):
    """A region that this agent registered. Leaving a `with` block deregisters it."""

    _agent: _core.Agent = field(repr=False, compare=False)
    _is_over: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False, compare=False)

    def deregister(self) -> None:
        """On return, no peer can touch the memory. After a TimeoutError, call it again."""
        if self._agent.closed:
            interruptibly(self._agent.close)  # It may still be closing.
        elif not self._is_over.is_set():
            interruptibly(self._deregister)

    def _deregister(self) -> None:
        with self._lock:
            if not self._is_over.is_set():
                self._agent.deregister(self.address, self.nbytes, self.name)
                self._is_over.set()

    def __enter__(self) -> Registration:
        return self

    def __exit__(self, *_: object) -> None:
        self.deregister()


class Registrations(dict[str, Registration]):
    """The regions of a dict that was registered, by its keys."""

    def deregister(self) -> None:
        """One that fails leaves none of the others open to peers."""
        with contextlib.ExitStack() as stack:
            for registration in self.values():
                stack.push(registration)

    def __enter__(self) -> Registrations:
        return self

    def __exit__(self, *_: object) -> None:
        self.deregister()


def _torch_on_gpus() -> Any:
    module = sys.modules.get("torch")
    return module if module and module.cuda.is_initialized() else None


class _Gpus:
    """The GPUs whose memory an agent has registered, and so whose streams its transfers follow."""

    def __init__(self, home: int | None) -> None:
        self.home = home
        self.used: frozenset[int] = frozenset()

    def add(self, gpu: int) -> None:
        self.used |= {gpu}
        if self.home is None and "IRIS_GPU" not in os.environ:
            self.home = gpu

    def find_stream(self) -> int | None:
        module = self.used and _torch_on_gpus()
        if not module:
            return None
        if self.used == {self.home}:
            return int(module.cuda.current_stream(self.home).cuda_stream)
        # A transfer can follow only one stream, on a GPU that the library picks.
        for gpu in self.used:
            module.cuda.current_stream(gpu).synchronize()
        return None


class Agent:
    """Reads and writes the registered memory of peers that come and go. It is thread-safe.

    `timeout` is how long a transfer may make no progress; math.inf is no limit. `listen` is the
    address of a listener for metadata. Options left out come from the IRIS_ variables.
    """

    def __init__(
        self,
        name: str,
        *,
        listen: Address | None = None,
        network: str | None = None,
        key: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        backend: str | None = None,
        gpu: int | None = None,
        log: str | None = None,
    ) -> None:
        if timeout is not None and not timeout > 0:
            raise ArgumentError(f"the timeout is {timeout}; expected seconds, or math.inf")
        if gpu is not None and (gpu < 0 or isinstance(gpu, bool)):
            raise ArgumentError(f"the gpu is {gpu}; expected an ordinal, or None")
        if gpu is None and "IRIS_GPU" not in os.environ and (module := _torch_on_gpus()):
            gpu = module.cuda.current_device()
        address, port = listen or (None, 0)

        def start(name: str, **options: Any) -> _core.Agent:
            return _core.Agent(
                name,
                timeout=timeout or 0,
                backend=backend,
                log=log,
                gpu=-1 if gpu is None else gpu,
                **options,
            )

        self._handle = start(
            name,
            listen_address=address,
            listen_port=port,
            network=network,
            key=key,
            folder=None if folder is None else os.fspath(folder),
        )
        # Closing an agent frees what it allocated, and an array must outlive that.
        # The allocator has no peers, so it is kept from the network and the key that variables name.
        nowhere = "127.0.0.1" if os.environ.get("IRIS_AGENT_NETWORK") else None
        no_key = os.urandom(32).hex() if os.environ.get("IRIS_AGENT_KEY_FILE") else None
        self._allocator = functools.cache(
            lambda: start("allocator", network=nowhere, key=no_key, folder="")
        )
        self._gpus = _Gpus(gpu)
        self.name = name
        self.backend, port, _ = self._handle.facts()
        self.port = port if port >= 0 else None
        close_at_exit(self, lambda agent: None if agent.closed else agent.close())

    def __repr__(self) -> str:
        return f"<Agent {self.name!r}{' closed' if self.closed else ''}>"

    @property
    def closed(self) -> bool:
        return self._handle.closed

    def close(self) -> None:
        """Cancels the transfers, deregisters the memory and leaves the peers.

        After a TimeoutError it goes on in the background, and another call waits for that.
        """
        self._allocator.cache_clear()
        interruptibly(self._handle.close)

    def __enter__(self) -> Agent:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not KeyboardInterrupt:
            self.close()
            return
        # Whatever held up the interrupted call holds up closing too.
        with contextlib.suppress(TimeoutError):
            interruptibly(self._handle.close, timeout=_SECONDS_TO_CLOSE_ON_CTRL_C)

    @overload
    def register(  # type: ignore[overload-overlap]
        self, array: Mapping[str, Any], name: str | None = None, *, read_only: bool = False
    ) -> Registrations: ...
    @overload
    def register(
        self, array: object, name: str | None = None, *, read_only: bool = False
    ) -> Registration: ...
    def register(
        self, array: object, name: str | None = None, *, read_only: bool = False
    ) -> Registration | Registrations:
        """Makes a tensor, an array or a buffer a region, and keeps it in place until deregistered.

        With `read_only`, or if the object is, transfers may only read it. Of a dict, such as a
        state_dict, all entries are registered or none, each under `name` followed by its key.
        """
        if isinstance(array, Mapping):
            return self._register_all(array, name or "", read_only)
        address, nbytes, is_immutable, keeper = _core.hold(array)
        keeper = (keeper, pin(array))
        read_only = read_only or is_immutable
        layout = layout_of(array, nbytes)
        self._handle.register(address, nbytes, name, keeper, read_only, to_label(layout))
        if self.backend == "cpu" and not name:
            fields: Fields = (name, address, nbytes, "host", None, read_only)
            return Registration(*fields, self._handle, layout=layout, _owner=self.name)
        return self._describe(address, nbytes, name, layout)

    def _register_all(
        self, arrays: Mapping[str, Any], prefix: str, read_only: bool
    ) -> Registrations:
        registered = Registrations()
        with contextlib.ExitStack() as undo:
            undo.push(registered)
            for key, array in arrays.items():
                try:
                    if not isinstance(key, str) or isinstance(array, Mapping):
                        raise TypeError("expected a str as the key, and a tensor as the value")
                    registered[key] = self.register(array, prefix + key, read_only=read_only)
                except (Error, TypeError) as error:
                    raise type(error)(f"{key!r}: {error}") from None
            undo.pop_all()
        return registered

    def register_address(
        self, address: int, nbytes: int, name: str | None = None, *, read_only: bool = False
    ) -> Registration:
        """The same for memory that the caller keeps allocated."""
        self._handle.register(address, nbytes, name, None, read_only)
        return self._describe(address, nbytes, name, None)

    def register_file(
        self,
        file: File,
        nbytes: int | None = None,
        name: str | None = None,
        *,
        offset: int = 0,
        read_only: bool = False,
    ) -> Registration:
        """Makes part of a file a region, for the remote side of this agent's transfers to itself.

        `file` is a path, a descriptor or an open file. Without `nbytes`, the region ends where the
        file does now. With it, a path that may be written is created if need be.
        """
        with opened(file, read_only, creates=nbytes is not None) as descriptor:
            nbytes = max(size_of(descriptor) - offset, 0) if nbytes is None else nbytes
            address = self._handle.register_file(descriptor, offset, nbytes, name)
            fields: Fields = (name, address, int(nbytes), "file", None, is_read_only(descriptor))
        return Registration(*fields, self._handle, _owner=self.name)

    def _describe(
        self, address: int, nbytes: int, name: str | None, layout: Layout | None
    ) -> Registration:
        if name:
            fields = self._handle.find_region(None, name)
            layout = layout or from_label(self._handle.label(None, name, 0, 0), nbytes)
        else:
            neighbours = self._handle.regions(None, int(address))
            fields = next(each for each in neighbours if each[:3] == (None, address, nbytes))
        registration = Registration(*fields, self._handle, layout=layout, _owner=self.name)
        if registration.gpu is not None:
            self._gpus.add(registration.gpu)
        return registration

    def allocate(
        self, nbytes: int, kind: MemoryKind = "host", place: int | None = None
    ) -> _core.Buffer:
        """Zeroed memory that peers on this host copy directly once it is registered.

        `place` is the GPU's ordinal or, for host memory, the NUMA node.
        """
        if nbytes < 0:
            raise ArgumentError(f"cannot allocate {nbytes} bytes")
        self._handle.facts()
        return self._allocator().allocate(kind, -1 if place is None else place, nbytes)

    def array(self, shape: _arrays.Shape, dtype: DTypeLike = np.float64) -> NDArray[Any]:
        """A NumPy array of zeros in such memory."""
        sizes = _arrays.to_shape(shape)
        buffer = self.allocate(math.prod(sizes) * np.dtype(dtype).itemsize)
        return _arrays.to_numpy(buffer, sizes, dtype)

    def tensor(
        self,
        shape: _arrays.Shape,
        dtype: torch.dtype | None = None,
        device: torch.device | str = "cpu",
    ) -> torch.Tensor:
        """A PyTorch tensor of zeros in such memory."""
        import torch

        sizes = _arrays.to_shape(shape)
        dtype = dtype or torch.get_default_dtype()
        place = torch.device(device)
        if place.type != "cpu" and (place.type != "cuda" or self.backend == "cpu"):
            raise ArgumentError(f"the {self.backend} backend has no memory on {place}")
        nbytes = math.prod(sizes) * dtype.itemsize
        if place.type == "cpu":
            return _arrays.to_torch(self.allocate(nbytes), sizes, dtype)
        gpu = torch.cuda.current_device() if place.index is None else place.index
        return _arrays.to_torch(self.allocate(nbytes, "device", gpu), sizes, dtype)

    def regions(self) -> list[Region]:
        """In the order of their addresses."""
        return describe_regions(self._handle, self.name, None)

    def region(self, name: str) -> Region:
        return describe_region(self._handle, self.name, None, self._handle.find_region(None, name))

    def prepare(self, memory: Memory) -> BlockList:
        """Checks local blocks once, for many transfers."""
        return BlockList(self._handle.prepare(None, memory), None)

    @overload
    def metadata(self, only: Memory = None, *, binary: Literal[False] = False) -> str: ...
    @overload
    def metadata(self, only: Memory = None, *, binary: Literal[True]) -> bytes: ...
    def metadata(self, only: Memory = None, *, binary: bool = False) -> str | bytes:
        """How to reach this agent, and its regions: all, or those that hold `only`."""
        return self._handle.metadata(only, not binary)

    def add_peer(self, metadata: str | bytes) -> Peer:
        """Adds a peer, or refreshes its regions, without waiting for it."""
        return self._peer(self._handle.add_peer(metadata))

    def peer(self, name: str) -> Peer:
        """A peer that was added, perhaps through the listener, or this agent itself."""
        self._handle.check_peer(name)
        return self._peer(name)

    def peers(self) -> list[Peer]:
        """Those that are added and alive, by name."""
        return [self._peer(name) for name in self._handle.peers()]

    def _peer(self, name: str) -> Peer:
        return Peer(self, self._handle, name, self._gpus.find_stream)

    def fetch_metadata(
        self, listener: Address, timeout: float = _LISTENER_SECONDS, *, wait: bool = True
    ) -> Peer:
        """Adds the agent that listens there. With `wait`, it has until `timeout` to come up."""
        return self._peer(self._call("fetch", listener, timeout, None, wait))

    def send_metadata(
        self,
        listener: Address,
        only: Memory = None,
        timeout: float = _LISTENER_SECONDS,
        *,
        wait: bool = True,
    ) -> None:
        """Makes the agent that listens there add this one, with `wait` as in fetch_metadata()."""
        self._call("send", listener, timeout, only, wait)

    def invalidate_metadata(self, listener: Address, timeout: float = _LISTENER_SECONDS) -> None:
        """Makes the agent that listens there remove this one."""
        self._call("invalidate", listener, timeout, None, False)

    def _call(
        self, purpose: str, listener: Address, timeout: float, only: Memory, waits: bool
    ) -> str:
        address, port = listener
        left, deadline = timeout, time.monotonic() + timeout
        while True:
            try:
                return interruptibly(self._handle.call_listener, purpose, address, port, left, only)
            except PeerError as error:
                if not waits:
                    raise
                if time.monotonic() >= deadline:
                    raise PeerError(f"{error}; it did not come up within {timeout} s") from None
            time.sleep(_PAUSE_SECONDS)
            left = max(deadline - time.monotonic(), _LAST_TRY_SECONDS)

    def next_event(self, timeout: float | None = None) -> Event | None:
        """The oldest event, or None if none came in time."""
        events = self._handle.events(timeout, 1)
        return Event(*events[0]) if events else None

    def events(self, timeout: float | None = 0) -> list[Event]:
        """The events that are there, after waiting up to `timeout` for the first."""
        return [Event(*fields) for fields in self._handle.events(timeout, 1 << 16)]

    def fileno(self) -> int:
        """A descriptor that is readable while there are events."""
        return self._handle.facts()[2]
