"""Starting from each launcher, with each option, and the programs that users run."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import iris_shmem
import pytest
from iris_shmem._bootstrap import find_ranks
from ranks import BACKEND, INTERPRETER, MPIRUN, SOURCE, cpu_only, on_ranks, run_program

STAND_INS = Path(os.environ.get("PYTHON_BUILD", "build")) / "tests/standin"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_torchrun_needs_no_process_group(torch):
    pytest.importorskip("triton")
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    launcher += ["--master-port", free_port()]
    output = run_program(sys.executable, *launcher, SOURCE / "examples/ring.py", **INTERPRETER)
    for line in ("[0/2] received 101", "[1/2] received 100", "[1/2] the sum is 201"):
        assert f"[Iris] {line}\n" in output


@cpu_only
@pytest.mark.parametrize(
    "backend, driver", [("cpu", ""), ("cuda", "libcuda.so.1"), ("hip", "libamdhip64.so.7")]
)
def test_ranks_start_under_mpirun(backend, driver):
    pytest.importorskip("mpi4py")
    if not shutil.which("mpirun"):
        pytest.skip("needs mpirun")
    if driver and not (STAND_INS / driver).exists():
        pytest.skip(f"needs the {backend} backend and its stand-in in the build")
    stand_in = {"LD_LIBRARY_PATH": STAND_INS, "STANDIN_GPUS": 2} if driver else {}
    command = [
        *MPIRUN,
        "-n",
        2,
        sys.executable,
        "-m",
        "mpi4py",
        Path(__file__).parent / "mpi_ranks.py",
    ]
    assert run_program(*command, IRIS_BACKEND=backend, **stand_in).count("passed") == 2


@cpu_only
@pytest.mark.parametrize(
    "how, last_words",
    [
        ("exit", "rank 1 is done"),
        ("own_mpi_raise", "KeyError: 'rank 1 is done'"),
        ("own_mpi_exit", "rank 1 has left"),
        ("thread", "rank 1 has left"),
    ],
)
def test_a_failed_rank_ends_its_mpi_job(how, last_words):
    pytest.importorskip("mpi4py")
    if not shutil.which("mpirun"):
        pytest.skip("needs mpirun")
    program = [sys.executable, Path(__file__).parent / "failing_rank.py", how]
    options = ["--timeout", "30", "--mca", "odls_base_sigkill_timeout", "0", "-n", "2"]
    # Open MPI 4's mpirun can deadlock in its own exit, when the ranks are gone. If they are not,
    # it reports its time limit first.
    launcher = ["timeout", "--foreground", "--signal=KILL", "40", *MPIRUN, *options]
    job = subprocess.run([*launcher, *program], capture_output=True, text=True)
    output = job.stdout + job.stderr
    assert job.returncode and last_words in output and "time limit" not in output, output


@on_ranks()
def test_a_store_with_the_keys_of_dead_processes_still_serves(world):
    """As after torchrun's restart: its store lives on, and only one node has counted the restart."""
    rank = world.cur_rank
    os.environ["TORCHELASTIC_RESTART_COUNT"] = str(rank)
    for steps in ([0, 0], [1, 1], [3, 2]):
        gather = find_ranks(None).all_gather
        with contextlib.suppress(iris_shmem.PeerError):  # rank 1 has started anew
            for _ in range(steps[rank]):
                assert gather(b"%d" % rank, 20) == b"01"
        with iris_shmem.iris(1 << 20, timeout=20) as again:
            assert again.broadcast(rank, 1) == 1


@on_ranks(3)
def test_a_subgroup_has_a_context_of_its_own(world):
    import torch.distributed as dist

    group = dist.new_group([0, 2])
    if world.cur_rank == 1:
        with pytest.raises(iris_shmem.ArgumentError, match="of which this process is a member"):
            iris_shmem.iris(1 << 20, group=group)
        return
    with iris_shmem.iris(1 << 20, group=group) as team:
        assert (team.get_rank(), team.get_num_ranks()) == (world.cur_rank // 2, 2)
        assert team.broadcast(world.cur_rank, 1) == 2


@on_ranks()
def test_ranks_that_disagree_all_fail_and_can_start_again(world):
    with pytest.raises(iris_shmem.MismatchError, match="set the heap_size option alike"):
        iris_shmem.iris((1 + world.cur_rank) << 20)
    with iris_shmem.iris(1 << 20) as again:
        assert again.heap_size == 1 << 20 and again.get_cu_count() > 0


@on_ranks()
def test_one_ranks_bad_option_fails_all_and_they_can_start_again(world):
    for name, value in [("heap_size", 0), ("timeout", "soon"), ("backend", 1), ("gpu", 0.5)]:
        options = {"heap_size": 1 << 20, "timeout": 20}
        if world.cur_rank == 1:
            with pytest.raises(iris_shmem.ArgumentError, match=f"{name} is {value!r}"):
                iris_shmem.iris(**{**options, name: value})
        else:
            with pytest.raises(iris_shmem.ArgumentError, match=f"on rank 1: {name} is {value!r}"):
                iris_shmem.iris(**options)
    with iris_shmem.iris(1 << 20) as again:
        assert again.broadcast(world.cur_rank, 1) == 1


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"heap_size": 0}, "heap_size is 0"),
        ({"heap_size": 1 << 62}, "exceeds any address space"),
        ({"timeout": -1}, "timeout is -1"),
        ({"backend": "metal"}, "metal"),
        ({"gpu": -1}, "gpu is -1"),
        ({"group": "world"}, "group is 'world'"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(iris_shmem.Error, match=cause):
        iris_shmem.iris(**options)


def test_options_beat_variables_which_beat_defaults(monkeypatch):
    monkeypatch.setenv("IRIS_HEAP_SIZE", "3M")
    assert iris_shmem.iris().heap_size == 3 << 20
    assert iris_shmem.iris(2.0**21).heap_size == 2 << 20


def test_a_launched_process_never_starts_alone_unannounced(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(iris_shmem.UnsupportedError, match="mpi4py is missing"):
        iris_shmem.iris(1 << 20)


def test_the_store_benchmark_of_amds_iris_runs_with_its_import_changed(torch, tmp_path):
    original = Path(os.environ.get("REFERENCE_PROGRAMS", "")) / "iris_store_bench.py"
    if not original.exists():
        pytest.skip("needs iris_store_bench.py in the folder that REFERENCE_PROGRAMS names")
    if BACKEND != "cpu" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    text = original.read_text().replace("import iris\n", "import iris_shmem as iris\n")
    if BACKEND == "cpu":
        text = text.replace('"cuda"', '"cpu"').replace('torch.device(f"cuda:{local_rank}")', "None")
    (tmp_path / "bench.py").write_text(text.replace("29500", str(free_port())))
    flags = ["-z", 4096, "-p", 1 << 20, "-n", 2, "-d", "-v", "-o", tmp_path / "matrix.json"]
    output = run_program(sys.executable, tmp_path / "bench.py", *flags, **INTERPRETER)
    assert output.count("Validation successful") == 4
    cells = json.loads((tmp_path / "matrix.json").read_text())
    assert [cell["bandwidth_gbps"] > 0 for cell in cells] == [True] * 4
