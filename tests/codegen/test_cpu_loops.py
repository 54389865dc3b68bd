"""The arithmetic of one CPU thread uses whole vectors. Without them it is many times slower."""

import platform
import re
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs the loops for AVX2")
def test_every_loop_of_a_reduction_is_vectorised():
    command = ["gcc", "-std=c11", "-O3", "-S", "-I.", "-Idevice", "-Ihost", "-o", "/dev/null"]
    command += ["-fdump-tree-vect-missed=stdout", "host/collective/reduce_alone.c"]
    report = subprocess.check_output(command, cwd=SOURCE, text=True)
    names_and_notes = re.split(r"^;; Function (\w+)", report, flags=re.M)[1:]
    notes = dict(zip(names_and_notes[::2], names_and_notes[1::2], strict=True))
    assert {"sum_8_wide", "max_fp32_wide", "narrow_bf16_wide"} <= notes.keys()
    assert not [name for name in notes if name.endswith("_wide") and "couldn't vect" in notes[name]]
