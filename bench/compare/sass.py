"""The contender of device_code: compiles kernels for sm_90 and counts what comes out.

    usage: sass.py CONTENDER TOOLS_FOLDER SOURCE [NVCC_FLAG | DEVICE_ARCHIVE]...

Instructions are those of the kernel itself, without padding and without functions that it calls.
Registers are counted after device linking, which raises a kernel's to what its callees need.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KERNELS = {"store": "Store", "fetch_add": "Fetch-add", "put_signal": "Block put with signal"}
COMPILE_TIME = "Compiling all three"


def count_instructions(listing: str) -> int:
    """The padding is the NOPs, and the branch to itself that follows a kernel's end."""
    found = re.findall(r"^\s+/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;", listing, re.MULTILINE)
    return sum(text not in ("NOP", f"BRA {int(address, 16):#x}") for address, text in found)


def count_registers(usage: str, kernel: str) -> int:
    return int(re.findall(rf"Function {kernel}:\s+REG:(\d+)", usage)[0])


def main(contender: str, tools: str, source: str, *flags: str) -> None:
    def run(tool: str, *arguments: str | Path) -> str:
        command = [Path(tools, tool), *arguments]
        environment = {**os.environ, "NVDISASM_PATH": tools}
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
        return done.stdout if done.returncode == 0 else sys.exit(f"{tool} failed")

    def say(work: str, value: float, unit: str) -> None:
        print(json.dumps({"work": work, "contender": contender, "value": value, "unit": unit}))

    archives = [flag for flag in flags if flag.endswith(".a")]
    options = [flag for flag in flags if flag not in archives]
    with tempfile.TemporaryDirectory() as folder:
        compiled, linked = Path(folder, "kernels.o"), Path(folder, "kernels.cubin")
        start = time.perf_counter()
        run("nvcc", "-O3", "-arch=sm_90", *options, "-c", source, "-o", compiled)
        if archives:
            run("nvcc", "-arch=sm_90", "-dlink", "-cubin", compiled, *archives, "-o", linked)
        say(COMPILE_TIME, time.perf_counter() - start, "s")
        usage = run("cuobjdump", "-res-usage", linked if archives else compiled)
        for kernel, work in KERNELS.items():
            listing = run("cuobjdump", "-sass", "-fun", kernel, compiled)
            say(f"{work}: instructions", count_instructions(listing), "instructions")
            say(f"{work}: registers", count_registers(usage, kernel), "registers")


if __name__ == "__main__":
    main(*sys.argv[1:])
