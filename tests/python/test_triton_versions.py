"""Every Triton call compiles with its defaults, on the oldest Triton allowed and on the newest."""

import importlib
import inspect
import os
import pkgutil
import re
import sys
from pathlib import Path

import iris_shmem as iris
import pytest
from ranks import SOURCE, run_program

triton = pytest.importorskip("triton")

pytestmark = pytest.mark.skipif(
    "TRITON_INTERPRET" in os.environ, reason="the interpreter compiles nothing"
)

OLDEST = Path(os.environ.get("TOOLCHAINS", SOURCE / "build-toolchains"), "triton")
PROGRAM = """
import iris_shmem as iris
import triton
from triton.backends.compiler import GPUTarget

@triton.jit
def every_call(cell, number, bases):
    {calls}

signature = dict(cell="*i32", number="i32", bases="*i64")
for target in GPUTarget("cuda", 90, 32), GPUTarget("hip", "gfx942", 64):
    triton.compile(triton.compiler.ASTSource(every_call, signature), target)
print("compiled by", triton.__version__)
"""


def public_calls():
    """Found in the modules, so that a new call is compiled without being listed."""
    for module in pkgutil.iter_modules(iris.__path__):
        if module.name.startswith("_triton"):
            for name, call in vars(importlib.import_module(f"iris_shmem.{module.name}")).items():
                if isinstance(call, triton.JITFunction) and not name.startswith("_"):
                    yield name, call


def with_defaults(name, call):
    def argument(parameter):
        is_pointer = parameter == "pointer" or parameter.endswith("_ptr")
        if parameter == "name":
            return '"a range"'
        return "bases" if parameter == "heap_bases" else "cell" if is_pointer else "number"

    parameters = inspect.signature(call.fn).parameters.values()
    required = (argument(each.name) for each in parameters if each.default is each.empty)
    return f"iris.{name}({', '.join(required)})"


@pytest.fixture(params=["ours", "amd"])
def program(request, tmp_path):
    if request.param == "amd":
        pytest.importorskip("torch")
        return Path(__file__).with_name("compile_amd_kernels.py")
    calls = dict(public_calls())
    lazy = iris._lazy.MODULE_OF_NAME
    assert calls.keys() == {name for name in lazy if lazy[name].startswith("_triton")}
    path = tmp_path / "every_call.py"
    path.write_text(PROGRAM.format(calls="\n    ".join(map(with_defaults, calls, calls.values()))))
    return path


def test_every_call_compiles_on_the_installed_triton(program):
    assert f"compiled by {triton.__version__}" in run_program(sys.executable, program)


def test_every_call_compiles_on_the_oldest_triton(program):
    if not OLDEST.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs scripts/install-toolchains")
    version = re.search(r"triton>=([\d.]+)", (SOURCE / "pyproject.toml").read_text())[1]
    path = os.pathsep.join([str(OLDEST), *sys.path])
    assert f"compiled by {version}.0" in run_program(sys.executable, program, PYTHONPATH=path)
