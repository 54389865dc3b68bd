"""Runs a contender's command with a time limit, and with nothing but loopback to reach."""

import contextlib
import functools
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from .plan import WRONG_DATA, Figure, Run
from .workshop import ROOT, Unavailable, telling_line

SETTINGS = {
    "IRIS_BACKEND": "cpu",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "PMIX_MCA_ptl_tcp_if_include": "lo",
    "UCX_NET_DEVICES": "lo",
}
NOT_INHERITED = ("IRIS_", "OMPI_", "PMIX_", "UCX_", "SHMEM_")


class WrongData(Unavailable):
    """A contender moved a wrong byte."""


@functools.cache
def namespace() -> tuple[str, ...]:
    """The words that put a command in namespaces of its own, or none if that is not permitted.
    The one for process ids ends whatever the command leaves behind."""
    words = (
        "unshare",
        *(("--user", "--map-root-user") if os.geteuid() else ()),
        *("--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
        *("sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && "$@"; exit', "sh"),
    )
    try:
        trial = subprocess.run([*words, "true"], capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ()
    return () if trial.returncode else words


def end_session(leader: subprocess.Popen[bytes]) -> None:
    """Open MPI's ranks leave their launcher's process group, but not its session."""
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getsid(int(entry.name)) == leader.pid:
                os.kill(int(entry.name), signal.SIGKILL)
    leader.wait()


def output_of(run: Run, scratch: Path) -> str:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(NOT_INHERITED)}
    output, errors = scratch / "output", scratch / "errors"
    with output.open("w") as output_file, errors.open("w") as errors_file:
        process = subprocess.Popen(
            [*namespace(), *run.command],
            cwd=ROOT,
            env={**inherited, **SETTINGS, "TMPDIR": str(scratch), **run.environment},
            stdin=subprocess.DEVNULL,
            stdout=output_file,
            stderr=errors_file,
            start_new_session=True,
        )
    try:
        status = process.wait(run.seconds)
    except subprocess.TimeoutExpired:
        raise Unavailable(f"it did not finish in {run.seconds:g} s") from None
    finally:
        end_session(process)
    printed = output.read_text(errors="replace")
    if status == 0:
        return printed
    cause = telling_line(errors.read_text(errors="replace").strip() or printed)
    if status == WRONG_DATA:
        raise WrongData(f"its data was wrong: {cause}")
    raise Unavailable(f"it ended with status {status}: {cause}")


def measure(run: Run) -> list[Figure]:
    if run.listens_widely and not namespace():
        raise Unavailable("it listens on every address, and no network namespace can be made here")
    try:
        with tempfile.TemporaryDirectory(prefix="iris-compare-") as scratch:
            figures = run.read(output_of(run, Path(scratch)))
    except OSError as error:
        raise Unavailable(str(error)) from None
    except (ValueError, TypeError, LookupError) as error:
        raise Unavailable(f"its output cannot be read: {error!r}") from None
    if not figures:
        raise Unavailable("it printed no figure")
    return figures
