"""Runs a test's function as several ranks: fresh processes, forked from one that has PyTorch."""

import faulthandler
import functools
import importlib.util
import multiprocessing
import multiprocessing.forkserver
import os
import signal
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest

BACKEND = os.environ.get("IRIS_BACKEND", "cpu")
SOURCE = Path(__file__).resolve().parents[2]
HEAP_BYTES = 32 << 20
SECONDS = int(os.environ.get("RANK_SECONDS", "200"))
INTERPRETER = {"TRITON_INTERPRET": "1"} if BACKEND == "cpu" else {}
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo"]

cpu_only = pytest.mark.skipif(BACKEND != "cpu", reason="needs the cpu backend")
needs_ucx = pytest.mark.skipif(os.system("pkg-config --exists ucx") != 0, reason="needs UCX")
gpu_only = pytest.mark.skipif(BACKEND == "cpu", reason="needs a GPU: see scripts/gpu-check")


@functools.cache
def _forkserver():
    context = multiprocessing.get_context("forkserver")
    preload = ["pytest", "torch", "triton", "iris_shmem"]
    context.set_forkserver_preload([name for name in preload if importlib.util.find_spec(name)])
    with mock.patch.dict(os.environ, INTERPRETER, OMP_NUM_THREADS="1"):
        multiprocessing.forkserver.ensure_running()
    return context


def _rank_main(function, rank, size, folder):
    faulthandler.dump_traceback_later(SECONDS - 5, file=sys.__stderr__)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with open(f"{folder}/errors{rank}", "w") as errors:
        os.dup2(errors.fileno(), 2)
    function(rank, size, folder)


def _with_context(function, options, rank, size, folder):
    import iris_shmem
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    shmem = iris_shmem.iris(**{"heap_size": HEAP_BYTES, **options})
    function(shmem)
    shmem.close()
    dist.barrier()


def _with_backend(function, options, rank, size, folder):
    import torch
    import torch.distributed as dist

    os.environ.update(options.pop("variables", {}))
    device = "cpu" if BACKEND == "cpu" else f"cuda:{rank % torch.cuda.device_count()}"
    if device != "cpu":
        torch.cuda.set_device(device)
    options = {"backend": "iris", "timeout": timedelta(seconds=60), **options}
    dist.init_process_group(
        init_method=f"file://{folder}/store", rank=rank, world_size=size, **options
    )
    function(rank, size, torch.device(device))


def run_ranks(function, size=2, statuses=None, **options):
    """Calls function(shmem) on every rank. The options are those of iris()."""
    return run_processes(functools.partial(_with_context, function, options), size, statuses)


def run_group(function, size=2, statuses=None, **options):
    """Calls function(rank, size, device) on every rank, after init_process_group(**options)."""
    return run_processes(functools.partial(_with_backend, function, options), size, statuses)


def run_processes(function, size, statuses=None):
    """Calls function(rank, size, folder) in each, and returns what they wrote to standard error."""
    pytest.importorskip("torch")
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            _forkserver().Process(target=_rank_main, args=(function, rank, size, folder))
            for rank in range(size)
        ]
        try:
            for rank in ranks:
                rank.start()
            end = time.monotonic() + SECONDS
            for rank in ranks:
                rank.join(max(0, end - time.monotonic()))
            outcome = [rank.exitcode for rank in ranks]
        finally:
            for rank in ranks:
                if rank.is_alive():
                    rank.kill()
        errors = "\n".join(path.read_text() for path in sorted(Path(folder).glob("errors*")))
    if outcome != (statuses or [0] * size):
        pytest.fail(f"the ranks ended with {outcome}:\n{errors}", pytrace=False)
    return errors


def _call_original(module, name, *arguments):
    getattr(importlib.import_module(module), name).body(*arguments)


def on_ranks(size=2, run=run_ranks, **options):
    """Makes a test of a function of a context."""

    def decorate(body):
        def test():
            run(functools.partial(_call_original, body.__module__, body.__name__), size, **options)

        test.body = body
        return test

    return decorate


in_group = functools.partial(on_ranks, run=run_group)


def run_program(*command, cwd=None, **variables):
    """The output of a command that must succeed."""
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        env=environment,
        cwd=cwd,
        timeout=SECONDS,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr
