"""From figures to medians, ratios, and whether each goal is met."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .plan import IRIS, Goal
from .results import Results, Series

SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


def median(series: Series) -> float:
    return statistics.median(value for value in series.values if value is not None)


def cost(value: float, unit: str) -> float:
    """A figure as something of which less is better."""
    return 1 / value if unit == "GiB/s" else value * SECONDS.get(unit, 1)


def median_cost(series: Series) -> float:
    return cost(median(series), series.unit)


@dataclass(frozen=True)
class Row:
    goal: Goal
    iris: Series | None
    peers: Sequence[Series]  # the best first

    @property
    def ratios(self) -> list[float]:
        """How many times better than the best peer Iris was, in each round that has both."""
        if not self.iris or not self.peers:
            return []
        best = self.peers[0]
        return [
            cost(theirs, best.unit) / cost(ours, self.iris.unit)
            for ours, theirs in zip(self.iris.values, best.values)
            if ours is not None and theirs is not None
        ]

    @property
    def ratio(self) -> float | None:
        return statistics.median(self.ratios) if self.ratios else None

    @property
    def verdict(self) -> str:
        if self.ratio is None:
            return "not measured"
        if self.goal.times is None:
            return ""
        if not self.goal.is_met_by(self.ratio):
            return "missed"
        absent = [name for name in self.goal.beside if all(p.contender != name for p in self.peers)]
        return f"met, without {' and '.join(absent)}" if absent else "met"


def best_variant(results: Results, work: str, contender: str) -> Series | None:
    variants = [
        series
        for series in results.series
        if series.work == work
        and contender in (series.contender, f"{series.contender} ({series.variant})")
    ]
    return min(variants, key=median_cost, default=None)


def worst_case(goal: Goal, results: Results) -> Row:
    measured = [series for series in results.series if series.work == goal.work]
    pairs = [
        Row(goal, replace(ours, variant=""), [theirs])
        for ours in measured
        for theirs in measured
        if ours.contender == IRIS and theirs.contender in goal.beside
        if ours.variant == theirs.variant
    ]
    return min(pairs, key=lambda row: row.ratio or math.inf, default=Row(goal, None, []))


def best_round(series: Series) -> Series:
    values = (value for value in series.values if value is not None)
    return replace(series, values=[min(values, key=lambda value: cost(value, series.unit))])


def best_case(goal: Goal, results: Results) -> Row:
    if goal.by_best_round:
        results = replace(results, series=[best_round(series) for series in results.series])
    found = filter(None, (best_variant(results, goal.work, name) for name in goal.beside))
    return Row(goal, best_variant(results, goal.work, IRIS), sorted(found, key=median_cost))


def judge(goals: Sequence[Goal], results: Results) -> list[Row]:
    """A row for each goal, and then one for each other work that was measured."""
    others: dict[str, list[str]] = {}
    for series in results.series:
        if all(goal.work != series.work for goal in goals):
            peers = others.setdefault(series.work, [])
            if series.contender not in (IRIS, *peers):
                peers.append(series.contender)
    return [
        worst_case(goal, results) if goal.every_case else best_case(goal, results)
        for goal in [*goals, *(Goal(work, peers) for work, peers in others.items())]
    ]
