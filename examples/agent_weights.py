"""Keeps two workers' weights in step with a trainer's, while the workers die and are restarted.

A worker introduces itself at the trainer's listener. After each step, the trainer writes its whole
state_dict to every worker that is there, and the worker answers with its output for a fixed input.
"""

import multiprocessing
import os
import socket
from typing import Any

import iris_shmem
import torch

WORKERS = ("worker 0", "worker 1")
STEPS = 6
SECONDS = 60


def make_model() -> Any:
    model = torch.nn.Sequential(torch.nn.Embedding(500, 64), torch.nn.Linear(64, 500))
    model[1].weight = model[0].weight  # tied, so it crosses once
    return model


def answer_of(model: Any) -> bytes:
    with torch.no_grad():
        return bytes(model(torch.arange(4)).numpy())


def work(name: str, port: int, lifetime: int) -> None:
    torch.set_num_threads(1)
    model = make_model()
    with iris_shmem.Agent(name) as agent:
        agent.register(model.state_dict())
        trainer = agent.fetch_metadata(("127.0.0.1", port), SECONDS)  # it may not be up yet
        agent.send_metadata(("127.0.0.1", port))
        while (event := agent.next_event(SECONDS)) and event.kind == "notification":
            trainer.notify(answer_of(model))
            if (lifetime := lifetime - 1) == 0:
                os._exit(0)  # without a goodbye


def await_event(agent: iris_shmem.Agent) -> iris_shmem.Event:
    event = agent.next_event(SECONDS)
    if not event:
        raise SystemExit("no worker answered")
    return event


def train() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["torch"])

    def start(name: str, lifetime: int) -> None:
        processes.Process(target=work, args=(name, port, lifetime), daemon=True).start()

    for lifetime, name in enumerate(WORKERS, 2):
        start(name, lifetime)
    torch.set_num_threads(1)
    model = make_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    weights, restarts = model.state_dict(), 0
    with iris_shmem.Agent("trainer", listen=("127.0.0.1", port)) as agent:
        agent.register(weights, read_only=True)
        for step in range(STEPS):
            optimizer.zero_grad()
            tokens = torch.randint(500, (32,))
            torch.nn.functional.cross_entropy(model(tokens), tokens).backward()
            optimizer.step()

            behind = set(WORKERS)
            written: set[str] = set()
            while behind:
                for peer in agent.peers():
                    if peer.name in behind - written:
                        written.add(peer.name)
                        try:
                            with peer.write(weights, notify=f"step {step}") as transfer:
                                nbytes = transfer.info.nbytes
                        except iris_shmem.PeerError:
                            pass  # Its "died" event follows.
                event = await_event(agent)
                if event.kind == "notification":
                    if event.data != answer_of(model):
                        raise SystemExit(f"{event.peer} has other weights")
                    behind.discard(event.peer)
                elif event.kind == "died":
                    start(event.peer, STEPS)
                    written.discard(event.peer)
                    restarts += 1
    print(f"{STEPS} steps of {nbytes} bytes reached both workers, through {restarts} restarts")


if __name__ == "__main__":
    train()
