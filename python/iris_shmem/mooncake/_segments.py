"""Mooncake's peers, which go by "host:port" and pass no metadata."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Callable

from .._agent import Agent
from .._agent_peer import Peer
from .._errors import ArgumentError, Error, NotFoundError, PeerError
from .._transfer import Transfer

LOOPBACK = "127.0.0.1"
_FETCH_SECONDS = 30.0


def split_address(text: str) -> tuple[str, int | None]:
    """Takes "host", "host:port", "[IPv6]:port" and a bare IPv6 address."""
    host, colon, port = text.rpartition(":")
    if colon and port.isdecimal() and (":" not in host or host.endswith("]")):
        return host.strip("[]"), int(port)
    return text.strip("[]"), None


def _is_own(host: str) -> bool:
    with contextlib.suppress(OSError, UnicodeError):
        for family, kind, _, _, address in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM):
            with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
                probe.bind(address)
                return True
    return False


class Segments:
    """Without a key, all engines listen on loopback, whichever address of the host they go by."""

    def __init__(self, agent: Agent, has_key: bool) -> None:
        self._agent = agent
        self._has_key = has_key
        self._peers: dict[str, Peer] = {}

    def _listener_of(self, segment: str) -> tuple[str, int]:
        host, colon, port = segment.rpartition(":")
        if not colon or not port.isdecimal() or int(port) > 0xFFFF:
            raise ArgumentError(f"the peer is {segment!r}; expected host:port")
        host = host.strip("[]")
        if not self._has_key and not _is_own(host):
            raise ArgumentError(f"{host} is another host; set IRIS_AGENT_KEY_FILE on both")
        return host if self._has_key else LOOPBACK, int(port)

    def fetch(self, segment: str) -> Peer:
        """Servers count on an absent peer being an error at once."""
        peer = self._agent.fetch_metadata(self._listener_of(segment), _FETCH_SECONDS, wait=False)
        earlier, self._peers[segment] = self._peers.get(segment), peer
        if earlier and earlier.name != peer.name:
            with contextlib.suppress(NotFoundError):
                earlier.remove()
        return peer

    def start(self, segment: str, post: Callable[[Peer], Transfer]) -> Running:
        return Running(self, segment, post)


class Running:
    """A transfer that starts once more if it was made from metadata that has since changed."""

    def __init__(self, segments: Segments, segment: str, post: Callable[[Peer], Transfer]) -> None:
        self._segments, self._segment, self._post = segments, segment, post
        known = segments._peers.get(segment)
        self._is_fresh = False
        try:
            self._transfer = post(known) if known else self._post_afresh()
        except (NotFoundError, PeerError) as error:
            self._retry(error)

    def _post_afresh(self) -> Transfer:
        self._is_fresh = True
        return self._post(self._segments.fetch(self._segment))

    def _retry(self, error: Error) -> None:
        if self._is_fresh:
            raise error
        self._transfer = self._post_afresh()

    def done(self) -> bool:
        try:
            return self._transfer.done()
        except (NotFoundError, PeerError) as error:
            self._retry(error)
            return self._transfer.done()

    def wait(self) -> None:
        """However this ends, no further byte lands."""
        try:
            with self._transfer:
                return
        except (NotFoundError, PeerError) as error:
            self._retry(error)
        self.wait()
