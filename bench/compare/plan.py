"""What a group of rows says about itself: the programs to run, and the goals to meet."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .workshop import Workshop

IRIS = "Iris"
WRONG_DATA = 3  # a contender's exit status after a wrong byte
KIB, MIB = 1 << 10, 1 << 20


def size_text(size: int) -> str:
    unit, name = next(u for u in ((MIB, "MiB"), (KIB, "KiB"), (1, "B")) if size >= u[0])
    return f"{size // unit} {name}"


@dataclass(frozen=True)
class Figure:
    """Less is better, except in GiB/s. `case` is for a goal with `every_case`."""

    work: str
    contender: str
    value: float
    unit: str
    case: str = ""


def json_lines(output: str) -> list[Figure]:
    """Reads the lines that hold a JSON object with a Figure's fields, and skips the others."""
    objects = [json.loads(line) for line in output.splitlines() if line.startswith('{"')]
    figures = [Figure(o["work"], o["contender"], float(o["value"]), o["unit"]) for o in objects]
    for figure in figures:
        if not 0 < figure.value < math.inf:
            raise ValueError(f"{figure.work} is {figure.value}")
    return figures


@dataclass(frozen=True)
class Run:
    """One command of each round. It runs in the repository's root, kept to loopback.

    `contender` is whose failure it is if the command fails; the figures may be of several.
    `setup` installs or builds what the command needs, and raises Unavailable if it cannot.
    `variant` names the settings of a contender that is tried in several ways: for each work, the
    variant with the best median counts.
    `listens_widely` is for a program that cannot be kept from listening on every address. It runs
    only where a network namespace can be made.
    """

    contender: str
    command: Sequence[str | Path]
    setup: Callable[[], object] = lambda: None
    environment: Mapping[str, str] = field(default_factory=dict)
    variant: str = ""
    read: Callable[[str], list[Figure]] = json_lines
    seconds: float = 60
    listens_widely: bool = False


@dataclass(frozen=True)
class Goal:
    """One row: Iris is to be `times` as good as the best of `beside`, or with `strictly` better
    than that. Without `times` the row is only reported, and may name one variant, as in
    "Open MPI (osc sm)".

    `wording` replaces the usual words for the goal. A row with a `chart` label is in the chart.
    `by_best_round` is for work whose time depends several-fold on which cores a run happens to get,
    where medians of separate programs would compare their luck.
    With `every_case`, Iris is compared only with figures of the same variant and case, and the pair
    with the least ratio counts.
    """

    work: str
    beside: Sequence[str]
    times: float | None = None
    strictly: bool = False
    wording: str = ""
    chart: str = ""
    by_best_round: bool = False
    every_case: bool = False

    def is_met_by(self, ratio: float) -> bool:
        return self.times is None or (ratio > self.times if self.strictly else ratio >= self.times)

    def __str__(self) -> str:
        if self.wording or self.times is None:
            return self.wording
        if self.times == 1:
            return "ahead" if self.strictly else "not behind"
        return f"{self.times:g}"


@dataclass(frozen=True)
class Group:
    """One table. Work that was measured and has no goal is reported after the goals."""

    name: str
    title: str
    runs: Callable[[Workshop], Sequence[Run]]
    goals: Sequence[Goal]
    rounds: int = 5
