"""The statistics, the goals and the running of scripts/compare, on made-up contenders."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

from compare import chart, isolation, tables  # noqa: E402
from compare.plan import IRIS, WRONG_DATA, Goal, Run  # noqa: E402
from compare.results import Results, Series, load, save  # noqa: E402
from compare.rounds import run_rounds  # noqa: E402
from compare.verdicts import Row, judge  # noqa: E402


def results_of(*series: Series) -> Results:
    return Results("group", 3, "a machine", series=list(series))


def series(contender: str, *values: float | None, unit: str = "ns", variant: str = "") -> Series:
    return Series("work", contender, variant, unit, list(values))


def row_for(goal: Goal, *measured: Series) -> Row:
    return judge([goal], results_of(*measured))[0]


def printing(contender: str, value: float = 1, then: str = "true") -> Run:
    line = json.dumps({"work": "work", "contender": contender, "value": value, "unit": "ns"})
    return Run(contender, ["sh", "-c", f"echo noise; echo '{line}'; {then}"])


def test_a_ratio_is_the_median_of_the_rounds_that_have_both() -> None:
    row = row_for(Goal("work", ["A"], 3), series(IRIS, 1, 10, 2, 4), series("A", 2, 30, 16, None))
    assert row.ratios == pytest.approx([2, 3, 8])
    assert tables.cells(row) == ["work", "3 ns", "A 16", "3.00", "2.00 to 8.00", "3: met"]


def test_more_is_better_only_for_a_rate_and_times_are_converted() -> None:
    goal = Goal("work", ["A"])
    assert row_for(goal, series(IRIS, 8, unit="GiB/s"), series("A", 2, unit="GiB/s")).ratio == 4
    assert row_for(goal, series(IRIS, 8, unit="lines"), series("A", 2, unit="lines")).ratio == 0.25
    assert row_for(goal, series(IRIS, 500), series("A", 1, unit="us")).ratio == pytest.approx(2)


def test_the_best_variant_of_the_best_peer_counts() -> None:
    peers = series("A", 6), series("B", 9, variant="slow"), series("B", 4, variant="fast")
    row = row_for(Goal("work", ["A", "B"], 2.5), series(IRIS, 2), *peers)
    assert tables.cells(row)[2:] == ["B 4 (fast); A 6", "2.00", "", "2.5: missed"]


def test_the_worst_of_every_case_counts_and_cases_are_not_mixed() -> None:
    quiet = series(IRIS, 1, variant="quiet"), series("A", 4, variant="quiet")
    noisy = series(IRIS, 10, variant="noisy"), series("A", 20, variant="noisy")
    row = row_for(Goal("work", ["A"], 3, every_case=True), *quiet, *noisy)
    assert tables.cells(row)[1:] == ["10 ns", "A 20 (noisy)", "2.00", "", "3: missed"]


def test_best_rounds_need_not_be_the_same_round() -> None:
    measured = series(IRIS, 4, 20, 20), series("A", 9, 9, 9), series("B", 30, None, 6)
    row = row_for(Goal("work", ["A", "B"], by_best_round=True), *measured)
    assert tables.cells(row)[:4] == ["work, best round", "4 ns", "B 6; A 9", "1.50"]


def test_a_tie_is_not_behind_but_not_ahead() -> None:
    tie = series(IRIS, 7), series("A", 7)
    assert row_for(Goal("work", ["A"], 1), *tie).verdict == "met"
    assert row_for(Goal("work", ["A"], 1, strictly=True), *tie).verdict == "missed"


def test_an_absent_peer_shows_in_the_verdict() -> None:
    goal = Goal("work", ["A", "B"], 1)
    assert row_for(goal, series(IRIS, 1)).verdict == "not measured"
    assert row_for(goal, series(IRIS, 1), series("A", 2)).verdict == "met, without B"


def test_saved_results_give_the_same_table_and_a_well_formed_chart(tmp_path: Path) -> None:
    results = results_of(series(IRIS, 1, None, 2), series("A & B", 3, 4, 5))
    save([results], tmp_path / "saved.json")
    assert load(tmp_path / "saved.json") == [results]
    rows = judge([Goal("work", ["A & B"], chart="<label>")], results)
    words = set(ElementTree.fromstring(chart.draw([("title", rows)], "a machine")).itertext())
    assert {"<label>", "A & B", "2.75×"} <= words


def test_the_order_rotates(tmp_path: Path) -> None:
    log, results = tmp_path / "log", results_of()
    run_rounds([printing(name, 5, f"printf {name} >>{log}") for name in "abc"], results)
    assert log.read_text() == "abcbcacab"
    assert [s.values for s in results.series] == [[5, 5, 5]] * 3


@pytest.mark.parametrize(
    ("run", "reason", "fatal"),
    [
        (printing("A", then="echo no such device >&2; exit 1"), "no such device", False),
        (printing("A", then=f"exit {WRONG_DATA}"), "data was wrong", True),
        (printing(IRIS, then="exit 1"), "status 1", True),
        (printing(IRIS, 0), "cannot be read", True),
        (Run("A", ["true"]), "no figure", False),
        (Run("A", ["sleep", "60"], seconds=0.05), "did not finish", False),
    ],
)
def test_a_failed_run_gives_its_reason_and_no_figure(run: Run, reason: str, fatal: bool) -> None:
    results = results_of()
    run_rounds([run], results)
    [failure] = results.failures
    assert reason in failure.reason and failure.fatal == fatal and not results.series


def test_without_a_namespace_nothing_listens_widely(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(isolation, "namespace", tuple)
    results = results_of()
    run_rounds([Run("A", printing("A").command, listens_widely=True), printing("B")], results)
    assert [failure.contender for failure in results.failures] == ["A"]
    assert [s.contender for s in results.series] == ["B"]
