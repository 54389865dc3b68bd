"""Starting a command with the stand-ins on its PYTHONPATH."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from . import LIBRARIES, python_path

_NOT_FOUND, _CANNOT_RUN = 127, 126  # as in a shell
_IGNORES_ENVIRONMENT = re.compile(r"-[bBdiOPqRsSuvx]*[EI]")


def _fail(text: str, status: int) -> NoReturn:
    print(f"iris-run: {text}", file=sys.stderr)
    raise SystemExit(status)


def _with_interpreter(command: Sequence[str]) -> list[str]:
    """The command as the kernel starts it."""
    try:
        with open(shutil.which(command[0]) or command[0], "rb") as file:
            first_line = os.fsdecode(file.readline(256))
    except OSError:
        return list(command)
    return [*first_line[2:].split(), *command] if first_line.startswith("#!") else list(command)


def _check_heeds_environment(command: Sequence[str]) -> None:
    """Otherwise the program would run on the library that it was meant to leave."""
    program, *arguments = _with_interpreter(command)
    if not os.path.basename(program).startswith("python"):
        return
    for argument in arguments:
        if _IGNORES_ENVIRONMENT.match(argument):
            _fail(
                f"{command[0]} runs Python with {argument}, which ignores PYTHONPATH; run it "
                "without, or have the program call iris_shmem.run.install()",
                _CANNOT_RUN,
            )
        if not argument.startswith("-") or argument in ("-m", "-c"):
            return


def launch(command: Sequence[str], libraries: Sequence[str]) -> NoReturn:
    """Becomes the command, which so keeps this process's id, signals and exit status."""
    _check_heeds_environment(command)
    path = os.pathsep.join(filter(None, [python_path(*libraries), os.environ.get("PYTHONPATH")]))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), {**os.environ, "PYTHONPATH": path})
    except (OSError, ValueError) as error:
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
        _fail(f"cannot run {command[0]!r}: {getattr(error, 'strerror', error)}", status)


def main() -> None:
    parser = argparse.ArgumentParser(
        "iris-run",
        description="Runs a command, and all that it starts, with Iris in the place of other "
        "libraries.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        choices=list(LIBRARIES),
        help="replace this library and no other; may be repeated",
    )
    parser.add_argument(
        "--path",
        action="store_true",
        help="print the PYTHONPATH that does the same for processes that something else starts",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="a program, or a script.py")
    options = parser.parse_args()
    command = options.command[options.command[:1] == ["--"] :]
    if options.path == bool(command):
        parser.error("give either a command or --path")
    if options.path:
        print(python_path(*options.only))
        return
    is_script = command[0].endswith(".py") and not shutil.which(command[0])
    launch([sys.executable, *command] if is_script else command, options.only)
