"""Measures Iris's CPU backend beside its peers, on the same work and in interleaved rounds.

The exit status is 1 if Iris fails or any contender moves a wrong byte. A peer that cannot run is
only listed, and a missed goal only marked. For GPUs, see `scripts/compare gpu --help`.
"""

import argparse
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from . import chart, collectives, device_code, fused, gpu, heap, kv_cache, kv_files, pytorch, tables
from .isolation import namespace
from .results import Results, describe_machine, load, save
from .rounds import run_rounds, set_up
from .verdicts import judge
from .workshop import ROOT, Workshop

GROUPS = {
    module.GROUP.name: module.GROUP
    for module in [
        heap,
        collectives,
        pytorch,
        fused,
        kv_cache,
        kv_files,
        device_code,
    ]
}
FOLDER = ROOT / "build-compare"
MANUAL_PAGE, MANUAL_CHART = ROOT / "docs/performance.md", ROOT / "docs/comparison.svg"


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; by default all")
    add("--rounds", type=int, metavar="N", help="instead of each group's own number")
    add("--prepare", action="store_true", help="only install and build")
    add(
        "--load",
        action="append",
        default=[],
        type=Path,
        metavar="JSON",
        help="start from saved results, and run only the groups that are named; "
        "a later file, or a run, replaces a group's results",
    )
    add(
        "--output",
        type=Path,
        default=FOLDER,
        metavar="FOLDER",
        help="for results.json, results.md and comparison.svg; by default build-compare",
    )
    add("--publish", action="store_true", help="also put the tables and the chart into docs/")
    flags = parser.parse_args()
    if flags.rounds is not None and flags.rounds < 1:
        parser.error(f"--rounds is {flags.rounds}; expected at least 1")
    try:
        flags.saved = {results.group: results for path in flags.load for results in load(path)}
        flags.output.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    for name in [*flags.groups, *flags.saved]:
        if name not in GROUPS:
            parser.error(f"there is no group '{name}'; expected one of {', '.join(GROUPS)}")
    return flags


def publish(markdown: dict[str, str], picture: str) -> None:
    page = MANUAL_PAGE.read_text()
    for name, table in markdown.items():
        place = re.search(rf"<!-- compare {name} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        if not place:
            sys.exit(f"{MANUAL_PAGE} has no lines '<!-- compare {name} -->' and '<!-- end -->'")
        page = f"{page[: place.start(1)]}\n{table}\n{page[place.end(1) :]}"
    MANUAL_PAGE.write_text(page)
    if markdown.keys() == GROUPS.keys():
        MANUAL_CHART.write_text(picture)
    else:
        print(f"{MANUAL_CHART} is left as it is: it needs every group", file=sys.stderr)


def report(everything: Sequence[Results], flags: argparse.Namespace) -> None:
    sections, markdown = [], {}
    for results in everything:
        group = GROUPS[results.group]
        rows = judge(group.goals, results)
        print(f"\n{tables.as_text(group.title, rows, results)}", end="")
        sections.append((group.title, rows))
        markdown[group.name] = tables.as_markdown(rows, results)
    picture = chart.draw(sections, " and ".join(sorted({r.machine for r in everything})))
    (flags.output / "comparison.svg").write_text(picture)
    (flags.output / "results.md").write_text(
        "\n".join(f"## {GROUPS[name].title}\n\n{table}" for name, table in markdown.items())
    )
    save(everything, flags.output / "results.json")
    if flags.publish:
        publish(markdown, picture)
    goals = [row for _, rows in sections for row in rows if row.goal.times]
    met = sum(row.verdict.startswith("met") for row in goals)
    print(f"\n{met} of {len(goals)} goals are met. The results are in {flags.output}.")


def main() -> int:
    flags = parse_flags()
    by_group: dict[str, Results] = flags.saved
    names = dict.fromkeys(flags.groups or ([] if flags.load else GROUPS))
    if names:
        # What cannot be installed shows later, as the reason why a contender cannot run.
        subprocess.run([ROOT / "scripts/install-deps", "compare"], check=False)
        if not namespace():
            print("No network namespace: only settings keep to loopback", file=sys.stderr)
    shop, ready = Workshop(FOLDER), {}
    for name in names:
        by_group[name] = Results(name, flags.rounds or GROUPS[name].rounds, describe_machine())
        ready[name] = set_up(GROUPS[name], shop, by_group[name])
    if not flags.prepare:
        for name, runs in ready.items():
            run_rounds(runs, by_group[name])
        report([by_group[name] for name in GROUPS if name in by_group], flags)
    return any(failure.fatal for results in by_group.values() for failure in results.failures)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the contender is ended too
    try:
        sys.exit(gpu.main(sys.argv[2:]) if sys.argv[1:2] == ["gpu"] else main())
    except KeyboardInterrupt:
        sys.exit(130)
