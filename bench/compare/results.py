"""What was measured, and its form in a file."""

import json
import os
import platform
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .plan import Figure


@dataclass
class Series:
    """One contender's figures for one work, with None for a round that gave none."""

    work: str
    contender: str
    variant: str
    unit: str
    values: list[float | None]


@dataclass(frozen=True)
class Failure:
    contender: str
    reason: str
    fatal: bool  # a wrong byte, or a failure of Iris


@dataclass
class Results:
    """Of one group."""

    group: str
    rounds: int
    machine: str
    versions: dict[str, str] = field(default_factory=dict)
    series: list[Series] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def add(self, figure: Figure, variant: str, round_index: int) -> None:
        variant = ", ".join(filter(None, (figure.case, variant)))
        key = (figure.work, figure.contender, variant)
        series = next((s for s in self.series if (s.work, s.contender, s.variant) == key), None)
        if series is None:
            series = Series(*key, figure.unit, [None] * self.rounds)
            self.series.append(series)
        series.values[round_index] = figure.value


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    try:
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        system = "Linux"
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model[1] if model else platform.machine()}, {system}"


def save(results: Iterable[Results], path: Path) -> None:
    path.write_text(json.dumps([asdict(group) for group in results], indent=1) + "\n")


def load(path: Path) -> list[Results]:
    """Raises OSError or ValueError."""
    try:
        loaded = []
        for saved in json.loads(path.read_text()):
            saved["series"] = [Series(**series) for series in saved["series"]]
            saved["failures"] = [Failure(**failure) for failure in saved["failures"]]
            loaded.append(Results(**saved))
        return loaded
    except (TypeError, LookupError, ValueError) as error:
        raise ValueError(f"{path} does not hold results of scripts/compare: {error}") from None
