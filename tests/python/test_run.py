"""iris-run, and the finder behind it."""

import os
import signal
import sys
from pathlib import Path

import pytest
from agent_support import output_of, run_python, start_python
from iris_shmem import run

RUN = ("-m", "iris_shmem.run")


@pytest.fixture
def installed(tmp_path):
    """A PYTHONPATH with something of each library that Iris replaces."""
    files = {
        "nixl/__init__.py": "",
        "nixl_ep.py": "",
        "mooncake/__init__.py": "OWN = 'kept'",
        "mooncake/engine.py": "",
        "mooncake/store.py": "",
        "dlslime/__init__.py": "from ._slime_c import *",
        "dlslime/_slime_c.py": "",
        "dlslime/logging.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"


def names_of(*modules):
    code = (
        "import importlib, sys; print(*(importlib.import_module(n).__name__ for n in sys.argv[1:]))"
    )
    return sys.executable, "-c", code, *modules


def test_each_replaced_name_has_its_stand_in():
    for library, layers in run.LIBRARIES.items():
        found = {path.stem for path in Path(run.python_path(library)).glob("*.py")}
        assert found == {name.partition(".")[0] for name in layers}


def test_it_replaces_its_modules_and_hides_no_others(installed):
    replaced = {
        "nixl._api": "iris_shmem.nixl._api",
        "nixl_rocm._bindings": "iris_shmem.nixl._bindings",
        "rixl": "iris_shmem.nixl",
        "mooncake.engine": "iris_shmem.mooncake.engine",
        "dlslime._slime_c": "iris_shmem.dlslime._slime_c",
    }
    kept = ["mooncake", "mooncake.store", "dlslime", "dlslime.logging", "nixl_ep"]
    output = run_python(*RUN, *names_of(*replaced, *kept), PYTHONPATH=installed)
    assert output.split() == [*replaced.values(), *kept]


def test_nothing_of_theirs_need_be_installed():
    program = """
import importlib.metadata, importlib.util
from dlslime import RDMAEndpoint, _slime_c
from mooncake.engine import TransferEngine
missing = map(importlib.util.find_spec, ["mooncake.store", "nixl.nothing"])
print(importlib.metadata.version("nixl"), *missing, RDMAEndpoint is _slime_c.RDMAEndpoint)
"""
    assert run_python(*RUN, sys.executable, "-c", program) == "1.5.2+iris None None True\n"


def test_only_some_may_be_replaced_and_by_a_path_alone(installed):
    program = names_of("nixl", "mooncake.engine")
    expected = "iris_shmem.nixl mooncake.engine\n"
    path = run_python(*RUN, "--only", "nixl", "--path").strip()
    assert run_python(*program[1:], PYTHONPATH=f"{path}:{installed}") == expected
    assert run_python("-m", "iris_shmem.nixl", *program[1:], PYTHONPATH=installed) == expected


def test_installing_too_late_is_refused(installed):
    program = "import mooncake.engine, iris_shmem.run; iris_shmem.run.install()"
    output = output_of(start_python("-c", program, PYTHONPATH=installed), 1)
    assert "mooncake.engine is imported already" in output


@pytest.mark.parametrize("launcher", [RUN, ("-m", "iris_shmem.nixl")], ids=["run", "nixl"])
def test_it_becomes_a_command_from_the_path(tmp_path, launcher):
    server = tmp_path / "my-server"
    server.write_text('#!/bin/sh\necho $$ "$@" $(grep SigIgn /proc/$$/status)\nexit 7\n')
    server.chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    process = start_python(*launcher, "my-server", "--only", "-h", PATH=path)
    *words, ignored = output_of(process, 7).split()
    assert words == [str(process.pid), "--only", "-h", "SigIgn:"]
    assert not int(ignored, 16) >> (signal.SIGPIPE - 1) & 1


def test_what_cannot_run_under_it_is_named(tmp_path):
    deaf = tmp_path / "deaf"
    deaf.write_text(f"#!{sys.executable} -sE\n")
    deaf.chmod(0o755)
    for command, status, text in [
        ("no-such-server", 127, "cannot run 'no-such-server'"),
        (deaf, 126, "-sE, which ignores PYTHONPATH"),
    ]:
        assert text in output_of(start_python(*RUN, command), status)
