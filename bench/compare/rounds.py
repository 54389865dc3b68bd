"""Sets up a group's contenders, and runs them in interleaved rounds."""

import sys
from collections.abc import Sequence

from .isolation import WrongData, measure
from .plan import IRIS, Group, Run
from .results import Failure, Results
from .workshop import Unavailable, Workshop


def note_failure(results: Results, run: Run, error: Unavailable) -> None:
    name = f"{run.contender} ({run.variant})" if run.variant else run.contender
    failure = Failure(name, str(error), run.contender == IRIS or isinstance(error, WrongData))
    if failure not in results.failures:
        print(f"{name}: {error}", file=sys.stderr)
        results.failures.append(failure)


def set_up(group: Group, shop: Workshop, results: Results) -> list[Run]:
    """Returns the runs that are ready."""
    print(f"{group.name}: installing and building", file=sys.stderr)
    shop.versions = results.versions
    ready = []
    for run in group.runs(shop):
        try:
            run.setup()
            ready.append(run)
        except Unavailable as error:
            note_failure(results, run, error)
    return ready


def run_rounds(runs: Sequence[Run], results: Results) -> None:
    """Each round starts one run later than the last. A run that fails is not tried again."""
    failed: set[int] = set()
    for round_index in range(results.rounds):
        print(f"{results.group}: round {round_index + 1} of {results.rounds}", file=sys.stderr)
        for place in range(len(runs)):
            index = (place + round_index) % len(runs)
            if index in failed:
                continue
            try:
                for figure in measure(runs[index]):
                    results.add(figure, runs[index].variant, round_index)
            except Unavailable as error:
                failed.add(index)
                note_failure(results, runs[index], error)
