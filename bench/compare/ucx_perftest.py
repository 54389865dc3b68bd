"""ucx_perftest as a contender: starts its two sides, and prints its figures. It checks no data, and
always writes to the same place, so it has no figures for writes that miss the cache."""

import json
import subprocess
import sys
import tempfile
import time
from os import sched_getaffinity
from pathlib import Path

from .heap import SIGNAL, WRITE_SIZES, write_name
from .plan import MIB

PORT = 13337
MEDIAN_COLUMN, MEAN_COLUMN = 2, 4  # microseconds for one put; the better of them counts

SHORT_TESTS = [(SIGNAL, 8), *((write_name(size, "cached"), size) for size in WRITE_SIZES)]
TESTS = [*SHORT_TESTS * 2, (write_name(256 * MIB), 256 * MIB), *SHORT_TESTS]


def flags_for(work: str, size: int) -> str:
    if work == SIGNAL:
        return f"-t ucp_put_lat -s {size} -n 16000"
    return f"-t ucp_put_bw -s {size} -n {max(64 * MIB // size, 20 if size <= 16 * MIB else 8)}"


def run_batch(path: Path) -> str:
    cores = sorted(sched_getaffinity(0))[:2]
    common = ["-b", str(path), "-p", str(PORT), "-f", "-v", "-c"]
    server = subprocess.Popen(["ucx_perftest", *common, str(cores[-1])], stdout=subprocess.DEVNULL)
    while f":{PORT:04X} " not in Path("/proc/net/tcp").read_text():
        if server.poll() is not None:
            sys.exit("error: the server of ucx_perftest has ended")
        time.sleep(0.01)
    client = ["ucx_perftest", "127.0.0.1", *common, str(cores[0])]
    output = subprocess.check_output(client, text=True)
    server.wait()
    return output


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        batch = Path(folder) / "tests"
        batch.write_text("".join(f"test{i} {flags_for(*test)}\n" for i, test in enumerate(TESTS)))
        rows = {line.split(",")[0]: line.split(",") for line in run_batch(batch).splitlines()}
    for i, (work, size) in enumerate(TESTS):
        row = rows[f"test{i}"]
        seconds = min(float(row[MEDIAN_COLUMN]), float(row[MEAN_COLUMN])) / 1e6
        value, unit = (seconds * 1e9, "ns") if work == SIGNAL else (size / seconds / 2**30, "GiB/s")
        print(json.dumps({"work": work, "contender": "ucx_perftest", "value": value, "unit": unit}))


if __name__ == "__main__":
    main()
