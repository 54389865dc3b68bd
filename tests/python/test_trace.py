"""The timeline of IRIS_TRACE, and the warning of a long wait."""

import functools
import json
import os
import re
import threading
import time

import iris_shmem
import numpy as np
import pytest
from ranks import cpu_only, needs_ucx, run_processes


def start(rank, size, folder, **variables):
    import torch.distributed as dist

    os.environ.update(variables)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    return iris_shmem.iris(1 << 20)


def events_by_title(path):
    events = json.loads(path.read_text())
    titles = {e["pid"]: e["args"]["name"] for e in events if e.get("name") == "process_name"}
    return {
        title: [event for event in events if event.get("pid") == pid and event["ph"] != "M"]
        for pid, title in titles.items()
    }


def traced_rank(path, rank, size, folder):
    from triton_kernels_under_test import marks_a_range

    shmem = start(rank, size, folder, IRIS_TRACE=str(path))
    data, flag = shmem.ones(1000), shmem.zeros(1, dtype=shmem._torch().int64)
    while rank == 1 and '"iris_all_reduce"' not in path.read_text():
        time.sleep(0.01)  # a call shows before it has returned
    shmem.all_reduce(data)
    shmem.write(data, data.clone(), 1 - rank)
    shmem.signal(flag, 1, 1 - rank)
    shmem.wait(flag, 1)
    marks_a_range[(2, 2)](shmem.heap_bases)
    with shmem.team([1, 0]) as team:
        team.barrier()
    shmem.close()


@cpu_only
def test_the_ranks_share_one_timeline_that_shows_the_slow_one(tmp_path):
    pytest.importorskip("triton")
    path = tmp_path / "trace.json"
    path.write_text("of an earlier run")
    run_processes(functools.partial(traced_rank, path), 2)
    ranks = events_by_title(path)
    assert sorted(ranks) == ["rank 0", "rank 1"]
    quick, slow = ({(e["ph"], e["name"]): e for e in ranks[title]} for title in sorted(ranks))
    assert ("B", "iris_barrier, team 1") in quick
    assert quick["E", "iris_write"]["args"] == {"bytes": 4000, "peer": 1}
    began, ended = quick["B", "iris_all_reduce"], quick["E", "iris_all_reduce"]
    assert ended["args"] == {"bytes": 4000}
    assert began["ts"] < slow["B", "iris_all_reduce"]["ts"] < ended["ts"] + 1000
    name = 'a "long" name, cut at 31 bytes\ufffd'
    ranges = [event for event in ranks["rank 0"] if event["name"] == name]
    assert len({event["tid"] for event in ranges}) == 4
    assert all(event["ts"] > quick["E", "iris_wait_signal"]["ts"] for event in ranges)


def test_an_agents_transfers_are_traced(tmp_path, monkeypatch):
    monkeypatch.setenv("IRIS_TRACE", str(tmp_path / "trace.json"))
    with iris_shmem.Agent("one") as one, iris_shmem.Agent('o"ther') as other:
        source, target = np.arange(100), np.zeros(100, int)
        one.register(source)
        other.register(target, name="target")
        peer = one.add_peer(other.metadata())
        peer.write(source, peer.region("target")).wait()
    begin, end = events_by_title(tmp_path / "trace.json")["agent one"]
    assert (begin["ph"], end["ph"], begin["name"]) == ("b", "e", 'transfer with o"ther')
    assert begin["args"] == {"bytes": 800} and begin["ts"] <= end["ts"]


def test_a_trace_that_cannot_be_written_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("IRIS_TRACE", str(tmp_path / "missing/trace.json"))
    with pytest.raises(iris_shmem.Error, match="IRIS_TRACE is .*No such file"):
        iris_shmem.iris(1 << 20, group="self")


def slow_ranks(call, transport, rank, size, folder):
    """Ranks 0 and 1 wait. Rank 2 is in another call, and rank 3 in none."""
    import torch
    import torch.distributed as dist

    shmem = start(rank, size, folder, IRIS_WARN_AFTER="0.3", **transport)
    flag = shmem.zeros(1, dtype=torch.int64, device=shmem.device)
    shmem.stream_barrier()
    shmem.synchronize()
    os.write(2, b"started\n")
    if rank == 2:
        shmem.wait(flag, 1)
    elif rank == 3:
        threading.Event().wait(2)
        shmem.signal(flag, 1, 2)
    shmem.barrier() if call == "iris_barrier" else shmem.all_reduce(flag.clone())
    dist.barrier()
    os.write(2, b"finished\n")
    shmem.close()


@cpu_only
@pytest.mark.parametrize("call", ["iris_barrier", "iris_all_reduce"])
@pytest.mark.parametrize(
    "transport", [{}, pytest.param({"IRIS_TRANSPORT": "ucx"}, marks=needs_ucx)]
)
def test_a_long_wait_says_once_whom_it_waits_for(call, transport):
    printed = run_processes(functools.partial(slow_ranks, call, transport), 4)
    said = [part.splitlines() for part in re.findall(r"started\n(.*?)finished", printed, re.S)]
    assert [len(lines) for lines in said] == [1, 1, 1, 0], printed
    for (line,) in said[:2]:
        assert line.endswith(
            f"{call} has waited 0.3 s for rank 2, which is in iris_wait_signal; "
            "and for rank 3, which is in no call since iris_stream_sync"
        )
    assert "iris_wait_signal has waited 0.3 s for a signal or message" in said[2][0]
    assert f"rank 0 to 1, which are in {call}" in said[2][0]
