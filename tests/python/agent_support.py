"""What the tests of agents share: patterned data, and a peer in a process that can be stopped."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
SECONDS = 60
REMOTE_BYTES = 4 << 20

_TARGET = f"""
import sys, iris_shmem
from agent_support import pattern
agent = iris_shmem.Agent("remote")
agent.register(pattern({REMOTE_BYTES}, 7), "data")
print(agent.metadata(), flush=True)
sys.stdin.read()
"""


def pattern(nbytes, seed):
    return np.random.default_rng(seed).integers(1, 256, nbytes, np.uint8)


def start(*command, **variables):
    return subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=Path(__file__).parent,
        env={**os.environ, **variables},
    )


def start_python(*arguments, **variables):
    return start(sys.executable, *arguments, **variables)


def output_of(process, status=0):
    with process:
        try:
            output, _ = process.communicate(timeout=2 * SECONDS)
        finally:
            process.kill()
    assert process.returncode == status, output
    return output


def run_python(*arguments, **variables):
    return output_of(start_python(*arguments, **variables))


def isolated(*command, **variables):
    """Runs a command in a network of its own, as other libraries need: they bind every address."""
    alone = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    if subprocess.run([*alone, "true"], timeout=SECONDS).returncode:
        pytest.skip("needs a network namespace")
    return output_of(start(*alone, *command, **variables))


def outcomes_in(output):
    return json.loads(output.partition("OUTCOMES")[2].splitlines()[0])


def reference(name):
    path = Path(os.environ.get("REFERENCE_PROGRAMS", "")) / name
    if not path.is_file():
        pytest.skip(f"needs {name} in the folder that REFERENCE_PROGRAMS names")
    return path.resolve()


@contextlib.contextmanager
def remote_target():
    """Gives the process and its metadata."""
    with start_python("-c", _TARGET) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def stop(process):
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


@contextlib.contextmanager
def ctrl_c_soon():
    """The signal comes from a Python thread, so only if the call has released the GIL."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGINT, handler)


def until(condition):
    deadline = time.monotonic() + SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return value
