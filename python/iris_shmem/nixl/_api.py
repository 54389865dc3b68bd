"""NIXL's agent. The names of calls and arguments are NIXL's own."""

from __future__ import annotations

import contextlib
import math
import operator
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._agent_blocks import Integers, Rows
from .._agent_life import close_at_exit, interruptibly
from .._errors import ArgumentError, Error, MismatchError, NotFoundError, PeerError
from . import _bindings as nixlBind
from . import _files, _settings
from ._bindings import DEFAULT_COMM_PORT, nixl_thread_sync_t, nixlXferTelemetry
from ._descs import MEMORY_TYPES, check_list, make_list, rows_in_place
from ._control import ControlCalls, listen_address
from ._errors import (
    nixlInvalidParamError,
    nixlMismatchError,
    nixlNoTelemetryError,
    nixlNotFoundError,
    nixlNotPostedError,
    nixlNotSupportedError,
    translate,
    translating,
)
from ._handles import nixl_agent_config, nixl_prepped_dlist_handle, nixl_xfer_handle, released
from ._lists import deserialize, nixlRegDList, nixlXferDList, serialize
from ._settings import PLUGINS

__all__ = [
    "DEFAULT_COMM_PORT",
    "nixlBind",
    "nixl_agent",
    "nixl_agent_config",
    "nixl_backend_handle",
    "nixl_prepped_dlist_handle",
    "nixl_thread_sync_t",
    "nixl_xfer_handle",
]

nixl_backend_handle = int
Name = str | bytes
Notifs = dict[str, list[bytes]]

_UCX, _POSIX = PLUGINS
_WRITES = {"READ": False, "WRITE": True}
_EVENTS_AT_A_TIME = 1 << 16
_CONTROL_SECONDS_AT_EXIT = 1.5


def _text(name: Name) -> str:
    return name.decode() if isinstance(name, bytes) else name


class nixl_agent:
    def __init__(
        self,
        agent_name: str,
        nixl_conf: nixl_agent_config | None = None,
        instantiate_all: bool = False,
    ) -> None:
        config = nixl_conf or nixl_agent_config()
        address = listen_address() if config.enable_listen else None
        self._agent = _core.Agent(
            _text(agent_name), listen_address=address, listen_port=config.port if address else 0
        )
        self._control_calls = ControlCalls(self._agent)
        self._has_ended = False
        self._notifs_lock = threading.RLock()
        self._has_telemetry = _settings.wants_telemetry(config.capture_telemetry)
        self._files = _files.Files(self._agent)
        self.name = agent_name
        self.notifs: Notifs = {}
        self.plugin_list = list(PLUGINS)
        self.backends: dict[str, nixl_backend_handle] = {}
        self.backend_mems: dict[str, list[str]] = {}
        self.backend_options: dict[str, dict[str, str]] = {}
        self.nixl_mems = dict(MEMORY_TYPES)
        self.nixl_ops = {"READ": nixlBind.NIXL_READ, "WRITE": nixlBind.NIXL_WRITE}
        close_at_exit(self, nixl_agent._close)
        _settings.warn_of_variables()
        if config.num_threads:
            _settings.warn_of(f"num_threads={config.num_threads}")
        for backend in PLUGINS if instantiate_all and not nixl_conf else config.backends:
            if backend in PLUGINS:
                self.create_backend(backend)
            else:
                _settings.warn_of(f"the backend {backend!r}, which it does not have")

    def __repr__(self) -> str:
        return f"<nixl_agent {self.name!r}>"

    def _close(self) -> None:
        """At exit. Destructors may still clean up, and daemon threads poll, without an error."""
        if not self._agent.closed:
            self._has_ended = True
            self._control_calls.finish(_CONTROL_SECONDS_AT_EXIT)
            self._agent.close()

    def _check_backends(self, backends: Sequence[str]) -> None:
        for backend in backends:
            if backend not in self.backends:
                raise KeyError(backend)

    def get_plugin_list(self) -> list[str]:
        return self.plugin_list

    def get_plugin_mem_types(self, backend: str) -> list[str]:
        return list(PLUGINS[backend][0]) if backend in PLUGINS else []

    def get_plugin_params(self, backend: str) -> dict[str, str]:
        return dict(PLUGINS[backend][1]) if backend in PLUGINS else {}

    def get_backend_mem_types(self, backend: str) -> list[str]:
        return self.backend_mems.get(backend, [])

    def get_backend_params(self, backend: str) -> dict[str, str]:
        return self.backend_options.get(backend, {})

    def create_backend(self, backend: str, initParams: dict[str, str] | None = None) -> None:
        """Its parameters get a warning: the IRIS_ and UCX_ variables configure the library."""
        if backend not in PLUGINS:
            raise nixlNotFoundError(f"there is no backend {backend!r}, only 'UCX' and 'POSIX'")
        if backend in self.backends:
            raise nixlInvalidParamError(f"the backend {backend} has been created already")
        _settings.warn_of_parameters(backend, initParams or {})
        self.backends[backend] = len(self.backends) + 1
        self.backend_mems[backend] = self.get_plugin_mem_types(backend)
        self.backend_options[backend] = dict(initParams or {})

    def get_xfer_descs(self, descs: Any, mem_type: str | None = None) -> nixlXferDList | None:
        return make_list(nixlXferDList, descs, mem_type)

    def get_reg_descs(self, descs: Any, mem_type: str | None = None) -> nixlRegDList | None:
        return make_list(nixlRegDList, descs, mem_type)

    def get_serialized_descs(self, descs: nixlXferDList | nixlRegDList) -> bytes:
        return serialize(descs)

    def deserialize_descs(self, serialized_descs: bytes) -> nixlXferDList | nixlRegDList:
        return deserialize(serialized_descs)

    @translating
    def register_memory(
        self, reg_list: Any, mem_type: str | None = None, backends: Sequence[str] = ()
    ) -> nixlRegDList:
        """Registers all of it or none. A tensor stays alive and in place while it is registered."""
        descs: Any = make_list(nixlRegDList, reg_list, mem_type)
        self._check_backends(backends)
        check_list(descs, nixlRegDList)
        is_file = descs._type == nixlBind.FILE_SEG
        if not self.backends or (is_file and _POSIX not in self.backends):
            wanted = _POSIX if is_file else _UCX
            raise nixlNotFoundError(
                f"the agent has no backend for it; call create_backend({wanted!r})"
            )
        for index in range(descs.descCount()):
            address, nbytes, *_ = desc = descs[index]
            try:
                if is_file:
                    self._files.register(*desc)
                else:
                    self._agent.register(address, nbytes, None, descs._pin(address, nbytes), False)
            except Error as error:
                self._deregister(descs, index)
                raise nixlBind.nixlBackendError(f"descriptor {index}: {error}") from None
        registered: nixlRegDList = descs
        return registered

    @translating
    def deregister_memory(self, dereg_list: nixlRegDList, backends: Sequence[str] = ()) -> None:
        self._check_backends(backends)
        check_list(dereg_list, nixlRegDList)
        if not self._has_ended:
            interruptibly(self._deregister, dereg_list, dereg_list.descCount())

    def _deregister(self, descs: nixlRegDList, count: int) -> None:
        """The first `count`. One bad descriptor leaves none of the others open to peers."""
        errors = []
        for index in range(count):
            try:
                if descs._type == nixlBind.FILE_SEG:
                    self._files.deregister(*descs[index][:3])
                else:
                    self._agent.deregister(descs[index][0], descs[index][1], None)
            except Error as error:
                errors.append(type(error)(f"descriptor {index}: {error}"))
        if errors:
            # That a stalled peer may still use memory matters more than a wrong range.
            raise min(errors, key=lambda error: isinstance(error, NotFoundError))

    def query_memory(
        self, reg_list: Any, backend: str, mem_type: str | None = None
    ) -> list[dict[str, str] | None]:
        """For each descriptor whose meta is the path of a file, its size, mode and mtime."""
        if backend not in self.backends:
            raise ValueError(f"the agent has no backend {backend!r}")
        if backend != _POSIX:
            raise nixlNotSupportedError("query_memory is for the POSIX backend")
        descs: Any = make_list(nixlRegDList, reg_list, mem_type)
        check_list(descs, nixlRegDList)
        return _files.query(descs)

    @translating
    def get_agent_metadata(self) -> bytes:
        return self._agent.metadata(None, False)

    @translating
    def get_partial_agent_metadata(
        self, descs: nixlRegDList, inc_conn_info: bool = False, backends: Sequence[str] = ()
    ) -> bytes:
        """It always says how to reach the agent."""
        self._check_backends(backends)
        check_list(descs, nixlRegDList)
        return self._agent.metadata(descs if descs._type != nixlBind.FILE_SEG else (), False)

    @translating
    def add_remote_agent(self, metadata: bytes) -> bytes:
        try:
            name = self._agent.add_peer(metadata)
        except (ArgumentError, MismatchError) as error:
            raise nixlMismatchError(f"{error}; both ends must use this library") from None
        if name == _text(self.name):
            raise nixlInvalidParamError(f"this is the metadata of agent {name!r} itself")
        return name.encode()

    @translating
    def remove_remote_agent(self, agent: Name) -> None:
        if _text(agent) not in ("", _text(self.name)) and not self._has_ended:
            with contextlib.suppress(NotFoundError):
                interruptibly(self._agent.remove_peer, _text(agent))

    @translating
    def make_connection(self, remote_agent: Name, backends: Sequence[str] = ()) -> None:
        self._check_backends(backends)
        self._agent.check_peer(_text(remote_agent))

    def check_remote_metadata(self, agent: Name, descs: nixlXferDList | None = None) -> bool:
        try:
            self._agent.check_peer(_text(agent))
            if descs is not None:
                is_file = descs._type == nixlBind.FILE_SEG
                self._agent.prepare(
                    _text(agent), self._in_files(descs, _text(agent)) if is_file else descs
                )
        except (ArgumentError, NotFoundError, PeerError):
            return False
        return True

    def send_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        self._add_control_call("send", ip_addr, port)

    def send_partial_agent_metadata(
        self,
        descs: nixlRegDList,
        inc_conn_info: bool = False,
        backends: Sequence[str] = (),
        ip_addr: str = "",
        port: int = DEFAULT_COMM_PORT,
        label: str = "",
    ) -> None:
        self.get_partial_agent_metadata(descs, inc_conn_info, backends)
        only = descs.trim() if descs._type != nixlBind.FILE_SEG else ()
        self._add_control_call("send", ip_addr, port, only, label)

    def fetch_remote_metadata(
        self, remote_agent: Name, ip_addr: str = "", port: int = DEFAULT_COMM_PORT, label: str = ""
    ) -> None:
        self._add_control_call("fetch", ip_addr, port, None, label)

    def invalidate_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        self._add_control_call("invalidate", ip_addr, port)

    def _add_control_call(
        self, purpose: str, address: str, port: int, only: object = None, label: str = ""
    ) -> None:
        if label:
            _settings.warn_of("the labels of metadata")
        if not address:
            raise nixlInvalidParamError("there is no metadata server; give the peer's ip_addr")
        self._control_calls.add(purpose, _text(address), operator.index(port), only)

    def prep_xfer_dlist(
        self,
        agent_name: Name,
        xfer_list: Any,
        mem_type: str | None = None,
        backends: Sequence[str] = (),
    ) -> nixl_prepped_dlist_handle:
        """An N x 5 array holds runs: (address, length, device, stride, count)."""
        if backends:
            self._check_backends(backends)
        if isinstance(xfer_list, np.ndarray) and xfer_list.shape[1:] in ((3,), (5,)):
            rows: Any = rows_in_place(xfer_list, mem_type)
            is_file = mem_type == "FILE"
        else:
            rows = make_list(nixlXferDList, xfer_list, mem_type)
            check_list(rows, nixlXferDList)
            is_file = rows._type == nixlBind.FILE_SEG
        name = _text(agent_name)
        try:
            peer = None if name in ("", "NIXL_INIT_AGENT") else name
            prepared = self._agent.prepare(peer, self._in_files(rows, peer) if is_file else rows)
            return nixl_prepped_dlist_handle(prepared, name, _POSIX if is_file else _UCX)
        except Error as error:
            raise translate(error) from None

    def _in_files(self, descs: Rows, peer: str | None) -> Rows:
        if peer != _text(self.name):
            raise ArgumentError("files are the remote side of a transfer to the agent's own name")
        return self._files.to_addresses(descs)

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: nixl_prepped_dlist_handle,
        local_indices: Integers,
        remote_xfer_side: nixl_prepped_dlist_handle,
        remote_indices: Integers,
        notif_msg: bytes | str = b"",
        backends: Sequence[str] = (),
        skip_desc_merge: bool = False,
    ) -> nixl_xfer_handle:
        if backends:
            self._check_backends(backends)
        writes = _WRITES[operation]
        local, remote = local_xfer_side._list, remote_xfer_side._list
        if local is None or remote is None:
            raise released()
        if local_indices is None or remote_indices is None:
            raise TypeError("the indices are None; expected a list or an array")
        try:
            made = self._agent.select(writes, local, local_indices, remote, remote_indices)
        except Error as error:
            raise self._explain(error, remote_xfer_side._peer) from None
        return nixl_xfer_handle(
            made, remote_xfer_side._peer, notif_msg, remote_xfer_side._backend, True
        )

    def initialize_xfer(
        self,
        operation: str,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: Name,
        notif_msg: bytes | str = b"",
        backends: Sequence[str] = (),
    ) -> nixl_xfer_handle:
        if backends:
            self._check_backends(backends)
        check_list(local_descs, nixlXferDList)
        check_list(remote_descs, nixlXferDList)
        peer, writes = _text(remote_agent), _WRITES[operation]
        is_file = remote_descs._type == nixlBind.FILE_SEG
        try:
            local = (
                self._in_files(local_descs, None)
                if local_descs._type == nixlBind.FILE_SEG
                else local_descs
            )
            remote = self._in_files(remote_descs, peer) if is_file else remote_descs
            made = self._agent.pair(peer, writes, local, remote, True)
        except Error as error:
            raise translate(error) from None
        return nixl_xfer_handle(made, peer, notif_msg, _POSIX if is_file else _UCX, False)

    def transfer(self, handle: nixl_xfer_handle, notif_msg: bytes | str = b"") -> str:
        transfer = handle._transfer
        if transfer is None:
            raise released()
        message = notif_msg or handle._message
        try:
            is_done = transfer.post(message, None)
        except Error as error:
            raise self._explain(error, handle._peer) from None
        handle._message = message
        handle._is_posted = True
        return "DONE" if is_done else "PROC"

    def _explain(self, error: Error, peer: str) -> Exception:
        """To NIXL, an agent that was removed is not found, and only one that is gone disconnects."""
        if isinstance(error, PeerError):
            try:
                self._agent.check_peer(peer)
            except NotFoundError:
                return nixlNotFoundError(str(error))
            except Error:
                pass
        return translate(error)

    def check_xfer_state(self, handle: nixl_xfer_handle) -> str:
        transfer = handle._transfer
        if transfer is None:
            raise released()
        if not handle._is_posted:
            raise nixlNotPostedError("the transfer has not been posted")
        try:
            return "DONE" if transfer.wait(0) else "PROC"
        except Error as error:
            raise translate(error) from None

    def get_xfer_telemetry(self, handle: nixl_xfer_handle) -> nixlXferTelemetry:
        if not self._has_telemetry:
            raise nixlNoTelemetryError("set capture_telemetry, or NIXL_TELEMETRY_ENABLE=y")
        transfer = handle._transfer
        if transfer is None:
            raise released()
        self.check_xfer_state(handle)
        nbytes, blocks, pieces, *_, start, posting, moving = transfer.info()
        # The times round up, since programs divide by them.
        start, posting, moving = (math.ceil(1e6 * seconds) for seconds in (start, posting, moving))
        # NIXL merges neighbours only when it selects from prepared lists.
        count = pieces if handle._is_selected else blocks
        return nixlXferTelemetry(start, posting, moving, nbytes, count)

    def query_xfer_backend(self, handle: nixl_xfer_handle) -> str:
        return handle._backend

    def estimate_xfer_cost(self, req_handle: nixl_xfer_handle) -> tuple[int, int, str]:
        raise nixlNotSupportedError("there is no model of costs; see get_xfer_telemetry")

    def release_xfer_handle(self, handle: nixl_xfer_handle) -> None:
        handle.release()

    def release_dlist_handle(self, handle: nixl_prepped_dlist_handle) -> None:
        handle.release()

    def send_notif(
        self, remote_agent_name: Name, notif_msg: bytes | str, backend: str | None = None
    ) -> None:
        """Never waits, and is in order with the transfers to that agent."""
        if backend is not None:
            self._check_backends([backend])
        try:
            self._agent.pair(_text(remote_agent_name), True, (), ()).post(notif_msg or b"", None)
        except Error as error:
            raise translate(error) from None

    def get_new_notifs(self, backends: Sequence[str] = ()) -> Notifs:
        return self._add_notifs({}, backends)

    def update_notifs(self, backends: Sequence[str] = ()) -> Notifs:
        with self._notifs_lock:
            self._add_notifs(self.notifs, backends)
            return {name: list(messages) for name, messages in self.notifs.items()}

    def check_remote_xfer_done(
        self,
        remote_agent_name: Name,
        lookup_tag: bytes,
        backends: Sequence[str] = (),
        tag_is_prefix: bool = True,
    ) -> bool:
        with self._notifs_lock:
            messages = self._add_notifs(self.notifs, backends).get(_text(remote_agent_name), [])
            for index, message in enumerate(messages):
                if message.startswith(lookup_tag) if tag_is_prefix else lookup_tag in message:
                    del messages[index]
                    return True
        return False

    def _add_notifs(self, notifs: Notifs, backends: Sequence[str]) -> Notifs:
        if backends:
            self._check_backends(backends)
        try:
            events = self._agent.events(0, _EVENTS_AT_A_TIME)
        except Error as error:
            if self._has_ended:
                return notifs
            raise translate(error) from None
        for kind, peer, message in events:
            if kind == "notification":
                notifs.setdefault(peer, []).append(message)
        return notifs
