"""A peer, as one agent sees it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from . import _core
from ._agent_blocks import Blocks, Memory, Region
from ._agent_layout import from_label
from ._agent_life import interruptibly
from ._agent_pairing import Pairing
from ._errors import (
    ArgumentError,
    CancelledError,
    NotFoundError,
    PeerError,
    StillRunningError,
    TimeoutError,
)
from ._transfer import After, BlockList, Notification, Transfer

if TYPE_CHECKING:
    from ._agent import Agent

Direction = Literal["read", "write"]


def _is_write(direction: Direction) -> bool:
    if direction not in ("read", "write"):
        raise ArgumentError(f"the direction is {direction!r}, not 'read' or 'write'")
    return direction == "write"


def describe_region(agent: _core.Agent, owner: str, peer: str | None, fields: Any) -> Region:
    """`peer` is None for the agent's own."""
    name, address, nbytes = fields[:3]
    layout = from_label(agent.label(peer, name, address, nbytes), nbytes)
    return Region(*fields, layout=layout, _owner=owner)


def describe_regions(agent: _core.Agent, owner: str, peer: str | None) -> list[Region]:
    regions = []
    for fields in agent.regions(peer):
        with contextlib.suppress(NotFoundError):  # another thread has just removed it
            regions.append(describe_region(agent, owner, peer, fields))
    return regions


class Peer:
    """Whichever agent has this name now. In every call, the local memory comes first."""

    __slots__ = ("_agent", "_find_stream", "_owner", "name")

    def __init__(
        self, owner: Agent, agent: _core.Agent, name: str, find_stream: Callable[[], int | None]
    ) -> None:
        self._owner = owner
        self._agent = agent
        self._find_stream = find_stream
        self.name = name

    def __repr__(self) -> str:
        return f"<Peer {self.name!r}>"

    @property
    def alive(self) -> bool:
        """Whether it is added, and has neither left nor died."""
        try:
            self._agent.check_peer(self.name)
        except (NotFoundError, PeerError):
            return False
        return True

    def regions(self) -> list[Region]:
        """Those in its metadata, in the order of their addresses."""
        return describe_regions(self._agent, self.name, self.name)

    def region(self, name: str) -> Region:
        fields = self._agent.find_region(self.name, name)
        return describe_region(self._agent, self.name, self.name, fields)

    def prepare(self, memory: Memory) -> BlockList:
        """Checks blocks of the peer's once, for many transfers."""
        return BlockList(self._agent.prepare(self.name, memory), self.name)

    def read(
        self,
        local: Memory | BlockList,
        remote: Memory | BlockList = None,
        *,
        notify: Notification | None = None,
        after: After = "current",
    ) -> Transfer:
        """Starts copying the peer's `remote` blocks into the `local` ones.

        If `local` is a dict, such as a state_dict, `remote` defaults to the regions of its names.
        """
        return self._make(False, local, remote).post(notify, after=after)

    def write(
        self,
        local: Memory | BlockList,
        remote: Memory | BlockList = None,
        *,
        notify: Notification | None = None,
        after: After = "current",
    ) -> Transfer:
        """Starts copying the `local` blocks into the peer's `remote` ones, or a dict as in read()."""
        return self._make(True, local, remote).post(notify, after=after)

    def transfer(
        self, direction: Direction, local: Memory | BlockList, remote: Memory | BlockList = None
    ) -> Transfer:
        """A transfer that is not yet posted."""
        return self._make(_is_write(direction), local, remote)

    def batch(self, requests: Iterable[tuple[Direction, Memory, Memory]]) -> Transfer:
        """A transfer, not yet posted, whose requests each have a direction and a status."""
        writes = bytearray()
        here, there = [], []
        for direction, local, remote in requests:
            writes.append(_is_write(direction))
            pair = Pairing(bool(writes[-1]), self._check_current).items(local, remote)
            here.append(pair[0])
            there.append(pair[1])
        return Transfer(self._agent.batch(self.name, bytes(writes), here, there), self._find_stream)

    def notify(self, message: Notification, timeout: float | None = None) -> None:
        """Sends a notification behind the earlier transfers, and waits until it is sure to arrive."""
        transfer = self._make(True, (), ())
        transfer.post(message, after=None)
        try:
            transfer.wait(timeout)
            return
        except StillRunningError:
            pass
        finally:
            transfer.cancel()
        try:
            transfer.wait(0)
        except CancelledError:
            raise TimeoutError(
                f"the notification was not sent: {self.name!r} takes no events, or earlier "
                "transfers to it are still running"
            ) from None

    def remove(self) -> None:
        """Cancels the transfers to it, and forgets it."""
        interruptibly(self._agent.remove_peer, self.name)

    def _check_current(self, region: Region) -> None:
        """A name leads to whatever has it now, which after a restart may be laid out otherwise."""
        if not region.name or region._owner not in (self.name, self._owner.name):
            return
        peer = self.name if region._owner == self.name else None
        label = self._agent.label(peer, region.name, 0, 0)
        if from_label(label, region.nbytes) != region.layout:
            raise ArgumentError(
                f"{region._owner!r} has registered {region.name!r} anew, with another layout; "
                "call region() again"
            )

    def _make(
        self, writes: bool, local: Memory | BlockList, remote: Memory | BlockList
    ) -> Transfer:
        if not isinstance(local, BlockList) and not isinstance(remote, BlockList):
            if remote is None and isinstance(local, Mapping):
                remote = {name: self.region(name) for name in local}
            if not isinstance(local, Blocks) or not isinstance(remote, Blocks):
                local, remote = Pairing(writes, self._check_current).sides(local, remote)
            return Transfer(self._agent.pair(self.name, writes, local, remote), self._find_stream)
        if not isinstance(local, BlockList):
            local = BlockList(self._agent.prepare(None, local), None)
        if not isinstance(remote, BlockList):
            remote = self.prepare(remote)
        if remote._peer not in (self.name, None):
            raise ArgumentError(f"the remote list is that of {remote._peer!r}, not {self.name!r}")
        handle = self._agent.select(
            writes, local._handle, local._indices, remote._handle, remote._indices
        )
        return Transfer(handle, self._find_stream)
