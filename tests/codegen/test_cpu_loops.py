"""The arithmetic of one CPU thread uses whole vectors. Without them it is several times slower."""

import platform
import re
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 instructions")
def test_sums_of_narrow_floats_are_rounded_in_vectors():
    command = ["gcc", "-std=c11", "-O3", "-S", "-I.", "-Idevice", "-Ihost", "-o", "-"]
    code = subprocess.check_output(
        [*command, "host/collective/reduce_alone.c"], cwd=SOURCE, text=True
    )
    for dtype in ("fp16", "bf16"):
        body = re.search(rf"^sum_{dtype}_wide:(.*?)\.size", code, re.S | re.M)[1]
        loops = re.split(r"^\.L\d+:", body, flags=re.M)
        # One loop narrows the sums of two inputs, and another those of more.
        assert sum(bool(re.search(r"vpack.*ymm", loop)) for loop in loops) >= 2, dtype
