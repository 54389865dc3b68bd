"""NIXL's configuration, and its handles of prepared lists and transfers."""

from __future__ import annotations

from collections.abc import Sequence

from .. import _core
from .._agent_life import interruptibly
from .._errors import Error
from .._transfer import is_running
from ._bindings import DEFAULT_COMM_PORT, nixl_thread_sync_t
from ._errors import nixlInvalidParamError, translate


class nixl_agent_config:
    """An agent always has its one thread and is thread-safe, so those options change nothing."""

    def __init__(
        self,
        enable_prog_thread: bool = True,
        enable_listen_thread: bool = False,
        listen_port: int = DEFAULT_COMM_PORT,
        capture_telemetry: bool = False,
        num_threads: int = 0,
        backends: Sequence[str] = ("UCX",),
        sync_mode: nixl_thread_sync_t | None = None,
    ) -> None:
        if not isinstance(sync_mode, nixl_thread_sync_t | None):
            raise TypeError(f"sync_mode must be a nixl_thread_sync_t, not {sync_mode!r}")
        self.enable_pthread = enable_prog_thread
        self.enable_listen = enable_listen_thread
        self.port = listen_port
        self.capture_telemetry = capture_telemetry
        self.num_threads = num_threads
        self.backends = list(backends)
        self.sync_mode = sync_mode


def released() -> Exception:
    return nixlInvalidParamError("the handle has been released")


class nixl_prepped_dlist_handle:
    __slots__ = ("_backend", "_list", "_peer")

    def __init__(self, prepared: object, peer: str, backend: str) -> None:
        self._backend = backend
        self._peer = peer
        self._list = prepared

    def __repr__(self) -> str:
        return f"nixl_prepped_dlist_handle({id(self):#x}, released={self._list is None})"

    def release(self) -> None:
        self._list = None


class nixl_xfer_handle:
    __slots__ = ("_backend", "_is_posted", "_is_selected", "_message", "_peer", "_transfer")

    def __init__(
        self,
        transfer: _core.Transfer,
        peer: str,
        message: bytes | str,
        backend: str,
        is_selected: bool,
    ) -> None:
        self._backend = backend
        self._is_selected = is_selected
        self._peer = peer
        self._transfer: _core.Transfer | None = transfer
        self._message = message or None
        self._is_posted = False

    def __repr__(self) -> str:
        return f"nixl_xfer_handle({id(self):#x}, released={self._transfer is None})"

    def release(self) -> None:
        """Cancels a running transfer. On return, no further byte lands."""
        transfer = self._transfer
        if transfer is not None and transfer.unsettled and is_running(transfer):
            try:
                interruptibly(transfer.cancel)
            except Error as error:
                raise translate(error) from None
        self._transfer = None
