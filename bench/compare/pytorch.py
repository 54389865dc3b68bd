"""The backend of torch.distributed beside gloo. The work is in peers/torch_calls.py."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from .kv_cache import build_iris, python_with_torch
from .plan import IRIS, Figure, Goal, Group, Run, json_lines
from .workshop import Workshop

GLOO = "gloo"
ALL_REDUCE_GOALS = {"8 B": 15, "1 MiB": 10, "64 MiB": 4}
CALLS = (
    *("All-reduce", "Broadcast", "Reduce", "All-gather", "All-gather into a list"),
    *("Reduce-scatter", "Reduce-scatter of a list", "All-to-all", "All-to-all of lists"),
    *("Gather", "Scatter", "Send and receive"),
)


def read(output: str) -> list[Figure]:
    figures = []
    for figure in json_lines(output):
        call, _, size = figure.work.partition(", ")
        if size:
            figures.append(replace(figure, work=f"{call}, worst size", case=size))
        if not size or (call == "All-reduce" and size in ALL_REDUCE_GOALS):
            figures.append(figure)
    return figures


def set_up(shop: Workshop) -> None:
    build_iris(shop)
    shop.note_version(
        "PyTorch", python_with_torch(), "-c", "import torch; print(torch.__version__)"
    )


def runs_of(program: str, read: Callable[[str], list[Figure]]) -> Callable[[Workshop], list[Run]]:
    def runs(shop: Workshop) -> list[Run]:
        settings = {"PYTHONPATH": str(shop.iris / "python/site"), "GLOO_SOCKET_IFNAME": "lo"}
        command = [python_with_torch(), f"bench/peers/{program}"]
        return [Run(IRIS, command, partial(set_up, shop), settings, read=read, seconds=180)]

    return runs


GOALS = [
    *(
        Goal(f"All-reduce, {size}", [GLOO], times, chart=f"All-reduce of {size}")
        for size, times in ALL_REDUCE_GOALS.items()
    ),
    Goal("Barrier", [GLOO], 3),
    *(Goal(f"{call}, worst size", [GLOO], 3, every_case=True) for call in CALLS),
    *(Goal(step, [GLOO], chart=step) for step in ("A step of DDP", "A step of FSDP2")),
]
TITLE = "torch.distributed, on ordinary tensors"
GROUP = Group("pytorch", TITLE, runs_of("torch_calls.py", read), GOALS, rounds=3)
