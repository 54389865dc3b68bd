"""Runs a program with Iris in NIXL's place.

usage: python -m iris_shmem.nixl SCRIPT [ARGUMENT...]
       python -m iris_shmem.nixl -m MODULE [ARGUMENT...]
"""

import os
import sys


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
    if sys.flags.ignore_environment:
        raise SystemExit("iris_shmem.nixl works through PYTHONPATH, which -E and -I turn off")
    stand_in = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_stand_in")
    path = os.pathsep.join(filter(None, [stand_in, os.environ.get("PYTHONPATH")]))
    options = _interpreter_options(len(arguments))
    os.execve(
        sys.executable, [sys.executable, *options, *arguments], {**os.environ, "PYTHONPATH": path}
    )


if __name__ == "__main__":
    main()
