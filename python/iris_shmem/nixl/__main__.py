"""Runs a program with Iris in NIXL's place, as `iris-run --only nixl` does.

usage: python -m iris_shmem.nixl SCRIPT [ARGUMENT...]
       python -m iris_shmem.nixl -m MODULE [ARGUMENT...]
       python -m iris_shmem.nixl COMMAND [ARGUMENT...]
"""

import os
import shutil
import sys

from ..run._launch import launch


def _interpreter_options(argument_count: int) -> list[str]:
    """Those before `-m iris_shmem.nixl`, whose -m may be joined to either neighbour."""
    *options, last = sys.orig_argv[1 : len(sys.orig_argv) - argument_count]
    flags = last.removesuffix("iris_shmem.nixl") or options.pop()
    return options if flags == "-m" else [*options, flags.removesuffix("m")]


def main() -> None:
    arguments = sys.argv[1:]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if arguments else sys.stderr)
        raise SystemExit(0 if arguments else 2)
    if os.path.isfile(arguments[0]) or not shutil.which(arguments[0]):
        arguments = [sys.executable, *_interpreter_options(len(arguments)), *arguments]
    launch(arguments, ["nixl"])


if __name__ == "__main__":
    main()
