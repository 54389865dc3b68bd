"""The arithmetic of one CPU thread uses whole vectors. Without them it is several times slower."""

import platform
import re
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 instructions")
def test_no_reduction_of_narrow_floats_adds_only_scalars():
    command = ["gcc", "-std=c11", "-O3", "-S", "-I.", "-Idevice", "-Ihost", "-o", "-"]
    code = subprocess.check_output(
        [*command, "host/collective/reduce_alone.c"], cwd=SOURCE, text=True
    )
    for dtype in ("fp32", "fp16", "bf16"):
        body = re.search(rf"^sum_{dtype}_wide:(.*?)\.size", code, re.S | re.M)[1]
        loops = re.split(r"^\.L\d+:", body, flags=re.M)
        # For two inputs, a loop adds and stores twice.
        assert any(
            re.search(r"vaddps.*ymm", loop)
            and len(re.findall(r"vmov\w+\s+%ymm\d+, .*\(", loop)) > 1
            for loop in loops
        ), dtype
