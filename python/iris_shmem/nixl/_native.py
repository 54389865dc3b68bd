"""The agent of NIXL's compiled module, whose calls have the names that they have in C++."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

from .._agent_blocks import Integers
from ._errors import nixlNotFoundError
from ._lists import nixlRegDList, nixlXferDList

Backends = Sequence[int]
Message = bytes | str


class nixl_status_t(enum.IntEnum):
    """Failures are exceptions."""

    NIXL_IN_PROG = 1
    NIXL_SUCCESS = 0
    NIXL_ERR_NOT_FOUND = -4


NIXL_IN_PROG, NIXL_SUCCESS, NIXL_ERR_NOT_FOUND = nixl_status_t

_OPERATIONS = ("READ", "WRITE")
_STATUSES = {"PROC": NIXL_IN_PROG, "DONE": NIXL_SUCCESS}


@dataclasses.dataclass
class nixlAgentConfig:
    """An agent always has its one thread and is thread-safe, so those options change nothing."""

    useProgThread: bool = False
    useListenThread: bool = False
    listenPort: int = 8888
    syncMode: object = 0
    pthrDelay: int = 0
    lthrDelay: int = 100000
    captureTelemetry: bool = False


class nixlAgent:
    """Each kind of memory has one backend, so lists of backends choose nothing."""

    def __init__(self, name: str, config: nixlAgentConfig) -> None:
        from ._api import nixl_agent, nixl_agent_config  # which import this module

        options = (config.useListenThread, config.listenPort, config.captureTelemetry)
        self._agent = agent = nixl_agent(name, nixl_agent_config(True, *options, backends=[]))
        self.getAvailPlugins = agent.get_plugin_list
        self.getLocalMD = agent.get_agent_metadata
        self.loadRemoteMD = agent.add_remote_agent
        self.invalidateRemoteMD = agent.remove_remote_agent
        self.sendLocalMD = agent.send_local_metadata
        self.fetchRemoteMD = agent.fetch_remote_metadata
        self.invalidateLocalMD = agent.invalidate_local_metadata
        self.getXferTelemetry = agent.get_xfer_telemetry
        self.releaseXferReq = agent.release_xfer_handle
        self.releasedDlistH = agent.release_dlist_handle

    def _name_of(self, backend: int) -> str:
        for name, handle in self._agent.backends.items():
            if handle == backend:
                return name
        raise nixlNotFoundError(f"{backend!r} is no backend of this agent")

    def getPluginParams(self, plugin: str) -> tuple[dict[str, str], list[str]]:
        if plugin not in self._agent.plugin_list:
            raise nixlNotFoundError(f"there is no plugin {plugin!r}")
        return self._agent.get_plugin_params(plugin), self._agent.get_plugin_mem_types(plugin)

    def getBackendParams(self, backend: int) -> tuple[dict[str, str], list[str]]:
        name = self._name_of(backend)
        return self._agent.get_backend_params(name), self._agent.get_backend_mem_types(name)

    def createBackend(self, plugin: str, params: dict[str, str]) -> int:
        self._agent.create_backend(plugin, params)
        return self._agent.backends[plugin]

    def registerMem(self, descs: nixlRegDList, backends: Backends = ()) -> nixl_status_t:
        self._agent.register_memory(descs)
        return NIXL_SUCCESS

    def deregisterMem(self, descs: nixlRegDList, backends: Backends = ()) -> nixl_status_t:
        self._agent.deregister_memory(descs)
        return NIXL_SUCCESS

    def queryMem(self, descs: nixlRegDList, backend: int) -> list[dict[str, str] | None]:
        return self._agent.query_memory(descs, self._name_of(backend))

    def makeConnection(self, remote_agent: str, backends: Backends = ()) -> nixl_status_t:
        self._agent.make_connection(remote_agent)
        return NIXL_SUCCESS

    def checkRemoteMD(self, remote_agent: str, descs: nixlXferDList) -> nixl_status_t:
        is_there = self._agent.check_remote_metadata(remote_agent, descs)
        return NIXL_SUCCESS if is_there else NIXL_ERR_NOT_FOUND

    def prepXferDlist(self, agent_name: str, descs: nixlXferDList, backend: Backends = ()) -> Any:
        return self._agent.prep_xfer_dlist(agent_name, descs)

    def makeXferReq(
        self,
        operation: int,
        local_side: Any,
        local_indices: Integers,
        remote_side: Any,
        remote_indices: Integers,
        notif_msg: Message = "",
        backend: Backends = (),
        skip_desc_merge: bool = False,
    ) -> Any:
        sides = (local_side, local_indices, remote_side, remote_indices)
        return self._agent.make_prepped_xfer(_OPERATIONS[operation], *sides, notif_msg)

    def createXferReq(
        self,
        operation: int,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: str,
        notif_msg: Message = "",
        backend: Backends = (),
    ) -> Any:
        sides = (local_descs, remote_descs, remote_agent)
        return self._agent.initialize_xfer(_OPERATIONS[operation], *sides, notif_msg)

    def postXferReq(self, reqh: Any, notif_msg: Message = "") -> nixl_status_t:
        return _STATUSES[self._agent.transfer(reqh, notif_msg)]

    def getXferStatus(self, reqh: Any) -> nixl_status_t:
        return _STATUSES[self._agent.check_xfer_state(reqh)]

    def genNotif(self, remote_agent: str, msg: Message, backends: Backends = ()) -> nixl_status_t:
        self._agent.send_notif(remote_agent, msg)
        return NIXL_SUCCESS

    def getNotifs(
        self, notif_map: dict[str, list[bytes]], backends: Backends = ()
    ) -> dict[str, list[bytes]]:
        return self._agent._add_notifs({name: [*old] for name, old in notif_map.items()}, ())
