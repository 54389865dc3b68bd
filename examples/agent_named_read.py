"""Reads part of a named region of another process, found through JSON on a socket of our own."""

import json
import multiprocessing
import socket
from typing import TextIO

import iris_shmem
import numpy as np

SECONDS = 30


def swap_descriptions(agent: iris_shmem.Agent, channel: TextIO) -> iris_shmem.Peer:
    print(json.dumps({"metadata": agent.metadata()}), file=channel, flush=True)
    return agent.add_peer(json.loads(channel.readline())["metadata"])


def target(port: int) -> None:
    with (
        iris_shmem.Agent("target") as agent,
        socket.create_connection(("127.0.0.1", port), SECONDS) as connection,
    ):
        agent.register(np.arange(1, 17, dtype=np.uint8), "buffer")
        swap_descriptions(agent, connection.makefile("rw"))
        event = agent.next_event(SECONDS)
        assert event and event.data == b"read", event


def initiator(server: socket.socket) -> None:
    data = np.zeros(16, np.uint8)
    with iris_shmem.Agent("initiator") as agent, server.accept()[0] as connection:
        connection.settimeout(SECONDS)
        local = agent.register(data, "buffer")
        peer = swap_descriptions(agent, connection.makefile("rw"))
        future = peer.read(local[8:16], peer.region("buffer")[0:8], notify=b"read")
        future.wait(SECONDS)
    print("after the read:", data)
    assert data.tolist() == [0] * 8 + [1, 2, 3, 4, 5, 6, 7, 8]


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(SECONDS)
        other = multiprocessing.get_context("spawn").Process(
            target=target, args=(server.getsockname()[1],), daemon=True
        )
        other.start()
        initiator(server)
    other.join(SECONDS)
    raise SystemExit(other.exitcode != 0)
