"""Installs and builds the contenders, under build-compare/."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
IRIS_OPTIONS = "-Dcuda=disabled -Dhip=disabled -Dtests=disabled -Ddebug=false -Dpython=python3"


class Unavailable(Exception):
    """A contender cannot run. The text says why."""


def telling_line(output: str) -> str:
    """The line of a failed command's output that most likely gives the cause."""
    lines = [line.strip() for line in output.splitlines() if re.search(r"\w", line)]
    alarming = [line for line in lines if re.search(r"(?i)error|wrong|cannot|fatal", line)]
    if "Traceback (most recent call last):" in lines or not alarming:
        return lines[-1][:300] if lines else "no output"
    return alarming[0][:300]


class Workshop:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.iris = folder / "iris"  # the Meson build
        self.versions: dict[str, str] = {}  # of the peers, for the line under a group's table

    def call(self, *command: str | Path, environment: Mapping[str, str] | None = None) -> str:
        """Runs a step of installing, and returns its output."""
        name = Path(command[0]).name
        try:
            done = subprocess.run(
                command,
                cwd=ROOT,
                env={**os.environ, **(environment or {})},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                timeout=1800,
            )
        except FileNotFoundError:
            raise Unavailable(f"{name} is not installed") from None
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unavailable(str(error)) from None
        if done.returncode:
            raise Unavailable(f"{name} failed: {telling_line(done.stdout)}")
        return done.stdout

    def build(self, *targets: str) -> None:
        """Builds Meson targets in `iris`, such as bench/store_bench or python-package."""
        self.call(ROOT / "scripts/build", self.iris, *IRIS_OPTIONS.split(), "--", *targets)

    def note_version(self, peer: str, *command: str | Path) -> None:
        """Records the first version number that a command prints."""
        found = re.search(r"\d+(\.\d+)+", self.call(*command))
        self.versions[peer] = found[0] if found else "of an unknown version"

    def build_for_open_mpi(self, *targets: str) -> None:
        if not re.search("Open MPI|OpenRTE", self.call("mpirun", "--version")):
            raise Unavailable("mpirun is not Open MPI's")
        self.note_version("Open MPI", "mpirun", "--version")
        self.build(*targets)

    def build_for_other_mpi(self, peer: str, package: str) -> None:
        """Installs an MPI from conda-forge, and builds collective_bench into its bin folder."""
        prefix = self.folder / package.partition("=")[0]
        if not (prefix / "bin/mpicc").exists():
            print(f"Installing {package}", file=sys.stderr)
            self.call("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package)
        self.note_version(peer, prefix / "bin/mpiexec", "--version")
        self.build("bench/collective_bench")
        self.call(
            prefix / "bin/mpicc",
            *"-O3 -D_GNU_SOURCE -DBENCH_HAVE_MPI -Ibench -Idevice -Ihost".split(),
            *ROOT.glob("bench/collective_*.c"),
            *ROOT.glob("bench/harness/*.c"),
            *(self.iris / "host/libiris.so", f"-Wl,-rpath,{self.iris}/host:{prefix}/lib", "-lm"),
            *("-o", prefix / "bin/collective_bench"),
            environment={"OMPI_CC": "cc", "MPICH_CC": "cc"},
        )

    def python(self, venv: str) -> Path:
        """The interpreter of a virtual environment that install_wheels() makes."""
        return self.folder / venv / "bin/python"

    def install_wheels(self, venv: str, *arguments: str) -> None:
        """Runs `pip install` with the arguments, unless that has succeeded before."""
        python, record = self.python(venv), self.folder / venv / "installed.txt"
        line = " ".join(arguments)
        if record.exists() and line in record.read_text().splitlines():
            return
        print(f"Installing {line}", file=sys.stderr)
        if not record.exists():
            shutil.rmtree(self.folder / venv, ignore_errors=True)
            self.call(sys.executable, "-m", "venv", self.folder / venv)
            record.touch()
        self.call(python, "-m", "pip", "install", "-q", "--disable-pip-version-check", *arguments)
        with record.open("a") as file:
            print(line, file=file)


def on_two_ranks(*command: str | Path, launcher: str | Path = "mpirun") -> list[str | Path]:
    """A command under MPI's launcher, with a core for each rank."""
    return [launcher, "-n", "2", "--bind-to", "core", *command]
