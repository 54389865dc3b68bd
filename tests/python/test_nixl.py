"""The NIXL layer, beside NIXL's own wheel where that is installed."""

import importlib.util
import json
import os
import pickle
import shutil
import signal
import socket
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import iris_shmem
import numpy as np
import pytest
from agent_support import (
    REMOTE_BYTES,
    isolated,
    outcomes_in,
    output_of,
    pattern,
    reference,
    remote_target,
    run_python,
    start,
    start_python,
    stop,
    until,
)
from iris_shmem import nixl

HERE = Path(__file__).parent
RUNNER = ("-m", "iris_shmem.nixl")

# The calls of nixl_calls.py that end otherwise in NIXL, with how they end here.
DIFFERENCES = {
    "xfer list of a tuple of triples": "nixlXferDList DRAM_SEG [(4096, 8, 0), (64, 16, 1)]",
    "xfer list of column-major": "nixlXferDList DRAM_SEG [(4096, 8, 0), (64, 16, 1)]",
    "reg list of column-major": "nixlRegDList VRAM_SEG [(4096, 8, 0, b''), (64, 16, 1, b'')]",
    "xfer list of nothing": "nixlXferDList DRAM_SEG []",
    "reg list of nothing": "nixlRegDList VRAM_SEG []",
    "xfer list of mixed lengths": "raises TypeError",
    "xfer list of a negative": "raises TypeError",
    "xfer list of a float": "raises TypeError",
    "meta is ignored": "True",
    "another device": "nixl_xfer_handle",
    "indices: two dimensions": "nixl_xfer_handle",
    "indices: None": "raises TypeError",
    "no indices": "nixl_xfer_handle",
    "a run of nothing": "raises nixlInvalidParamError",
    "a run that overlaps": "raises nixlInvalidParamError",
}


@pytest.fixture(scope="module")
def recorded():
    """What nixl_calls.py printed on NIXL 1.5.2."""
    return json.loads((HERE / "nixl_outcomes.json").read_text())


def test_each_call_ends_as_recorded_from_nixl(recorded, torch):
    outcomes = outcomes_in(run_python(*RUNNER, "nixl_calls.py", "--tensors"))
    assert outcomes == recorded | DIFFERENCES


def test_each_call_ends_as_recorded_on_the_wheel(recorded, torch):
    if not importlib.util.find_spec("nixl"):
        pytest.skip("needs NIXL's wheel")
    # The wheel may crash as it exits, once it has printed the outcomes.
    program = ["sh", "-c", '"$@" || true', "-", sys.executable, HERE / "nixl_calls.py", "--tensors"]
    output = isolated(*program, UCX_NET_DEVICES="lo")
    assert outcomes_in(output) == recorded


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_the_api_example_runs_unchanged(torch):
    assert "Test Complete." in run_python(*RUNNER, reference("nixl_api_example.py"))


def test_the_two_peers_run_unchanged(torch):
    command = (*RUNNER, reference("nixl_two_peers.py"), "--ip", "127.0.0.1", "--port", free_port())
    with start_python(*command, "--mode", "target") as target:
        try:
            assert "Running test" in target.stdout.readline()
            outputs = [run_python(*command), output_of(target)]
        finally:
            target.kill()
    for output in outputs:
        assert "verification passed" in output and "Test Complete." in output
        assert "ERROR" not in output and "Warning" not in output


def test_only_the_runner_hides_an_installed_nixl_and_in_children_too(tmp_path):
    (tmp_path / "installed").mkdir()
    (tmp_path / "installed/nixl.py").touch()
    script = tmp_path / "script.py"
    script.write_text("""
import subprocess, sys, iris_shmem.nixl, nixl
print(__name__, sys.argv[1:], sys.flags.optimize, nixl.__name__, flush=True)
subprocess.run([sys.executable, "-c", "import rixl._api as api; print(api.__name__)"])
sys.exit(3)
""")
    path = f"{tmp_path / 'installed'}:{os.environ.get('PYTHONPATH', '')}"
    assert output_of(start_python(script, PYTHONPATH=path), 3).startswith("__main__ [] 0 nixl\n")
    output = output_of(start_python("-Om", RUNNER[1], script, "-h", "a b", PYTHONPATH=path), 3)
    assert output == "__main__ ['-h', 'a b'] 1 iris_shmem.nixl\niris_shmem.nixl._api\n"


def test_nothing_is_unpickled_and_damage_is_refused():
    agent = nixl.nixl_agent("careful")
    data = agent.get_serialized_descs(agent.get_reg_descs([(1, 2, 3, "meta")], "DRAM"))
    for bad in [pickle.dumps([(1, 2, 3)]), data + b"x", *(data[:n] for n in range(len(data)))]:
        with pytest.raises(nixl.nixlMismatchError):
            agent.deserialize_descs(bad)


@pytest.mark.parametrize(
    "offsets",
    [np.r_[0:1600:8], np.r_[0:400:8, 900:500:-8, 1000:1003, [1500] * 5, 2000:3000:20]],
    ids=["regular", "mixed"],
)
def test_folded_rows_keep_their_order_sizes_and_indices(offsets):
    agent, source, copy = nixl.nixl_agent("alone"), pattern(4000, 1), np.zeros(4000, np.uint8)
    agent.register_memory([(each.ctypes.data, 4000, 0, "") for each in (source, copy)], "DRAM")
    sizes = np.where(np.arange(len(offsets)) % 13, 4, 2)

    def rows(array, starts):
        return np.stack([array.ctypes.data + starts, sizes, 0 * sizes], axis=1)

    local = agent.get_xfer_descs(rows(copy, 4 * np.arange(len(sizes))), "DRAM")
    remote = rows(source, offsets)
    handle = agent.initialize_xfer("READ", local, agent.get_xfer_descs(remote, "DRAM"), "alone")
    agent.transfer(handle)
    until(lambda: agent.check_xfer_state(handle) == "DONE")
    expected = source[offsets[:, None] + np.arange(4)] * (np.arange(4) < sizes[:, None])
    assert np.array_equal(copy[: expected.size], expected.ravel())
    remote[120, 0] = 8
    with pytest.raises(nixl.nixlNotFoundError, match="descriptor 120:"):
        agent.prep_xfer_dlist("alone", remote, "DRAM")


def test_registration_is_whole_or_none_and_keeps_tensors(torch):
    agent, tensor = nixl.nixl_agent("keeper"), torch.zeros(8)
    good = agent.get_reg_descs(tensor)
    with pytest.raises(nixl.nixlBackendError, match="descriptor 1"):
        agent.register_memory([good[0], (8, 8, 0, "")], "DRAM")
    assert not agent.check_remote_metadata("keeper", good.trim())
    storage = weakref.ref(tensor.untyped_storage())
    agent.register_memory(good)
    del tensor
    assert storage() is not None
    agent.deregister_memory(good)
    assert storage() is None


def test_a_stalled_peer_blocks_no_call_and_a_dead_one_disconnects():
    agent, data = nixl.nixl_agent("here"), np.zeros(REMOTE_BYTES, np.uint8)
    local = agent.register_memory([(data.ctypes.data, data.nbytes, 0, "")], "DRAM").trim()
    with remote_target() as (process, metadata), iris_shmem.Agent("scout") as scout:
        address = scout.add_peer(metadata).region("data").address
        remote = agent.get_xfer_descs([(address, data.nbytes, 0)], "DRAM")
        name = agent.add_remote_agent(metadata.encode())
        stop(process)
        handles = [agent.initialize_xfer("READ", local, remote, name) for _ in range(2)]
        assert [agent.transfer(handle) for handle in handles] == ["PROC"] * 2
        with pytest.raises(nixl.nixlRepostActiveError):
            agent.transfer(handles[0])
        agent.release_xfer_handle(handles[0])
        with pytest.raises(nixl.nixlInvalidParamError, match="released"):
            agent.check_xfer_state(handles[0])
        process.send_signal(signal.SIGKILL)
        with pytest.raises(nixl.nixlRemoteDisconnectError):
            until(lambda: agent.check_xfer_state(handles[1]) == "DONE")
    assert not agent.check_remote_metadata(name) and not data.any()


def test_metadata_reaches_a_late_listener_past_a_silent_one():
    client, port, data = nixl.nixl_agent("client"), free_port(), np.zeros((2, 8), np.uint8)
    parts = [client.register_memory([(row.ctypes.data, 8, 0, "")], "DRAM") for row in data]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client.invalidate_local_metadata(*silent.getsockname())
        client.send_partial_agent_metadata(parts[0], True, [], "127.0.0.1", port)
        server = nixl.nixl_agent("server", nixl.nixl_agent_config(True, True, port))
        until(lambda: server.check_remote_metadata("client", parts[0].trim()))
    assert not server.check_remote_metadata("client", parts[1].trim())
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", port))


def test_threads_lose_no_notification():
    sender, receiver = nixl.nixl_agent("sender"), nixl.nixl_agent("receiver")
    sender.add_remote_agent(receiver.get_agent_metadata())

    def work(thread):
        tags = [f"{thread} {number};".encode() for number in range(200)]
        for tag in tags:
            sender.send_notif("receiver", tag)
        for tag in tags:
            until(lambda tag=tag: receiver.check_remote_xfer_done(b"sender", tag))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert receiver.update_notifs() == {"sender": []}


def test_a_last_notification_arrives_and_late_cleanup_is_quiet():
    program = """
import atexit, sys
atexit.register(lambda: (agent.remove_remote_agent(name), agent.deregister_memory(registered)))
atexit.register(lambda: print(agent.get_new_notifs()))
import nixl
agent = nixl.nixl_agent("brief")
registered = agent.register_memory([(nixl.malloc_passthru(8), 8, 0, "")], "DRAM")
name = agent.add_remote_agent(bytes.fromhex(sys.argv[1]))
agent.send_notif(name, bytes(3 << 20))
"""
    agent = nixl.nixl_agent("here")
    assert run_python(*RUNNER, "-c", program, agent.get_agent_metadata().hex()) == "{}\n"
    assert until(agent.get_new_notifs) == {"brief": [bytes(3 << 20)]}


def test_a_setting_is_honoured_or_named():
    program = """
from nixl import nixl_agent, nixl_agent_config
for name in "ab":
    agent = nixl_agent(name, nixl_agent_config(capture_telemetry=True, backends=["GDS"]))
    agent.create_backend("UCX", agent.get_plugin_params("UCX") | {"device_list": "mlx5_0"})
agent.get_xfer_telemetry(None)
"""
    variables = {
        "NIXL_TELEMETRY_ENABLE": "no",
        "NIXL_TELEMETRY_DIR": "/x",
        "NIXL_LOG_LEVEL": "WARN",
    }
    output = output_of(start_python(*RUNNER, "-c", program, **variables), 1)
    named = [
        line.partition("Iris ignores ")[2] for line in output.splitlines() if "WARNING" in line
    ]
    assert len(named) == 3 and "nixlNoTelemetryError" in output
    for line, word in zip(
        named, ("NIXL_TELEMETRY_DIR", "'GDS'", "device_list='mlx5_0'"), strict=True
    ):
        assert word in line


def test_the_compiled_modules_agent_writes_and_notifies():
    agents = [nixl.nixlAgent(name, nixl.nixlAgentConfig(captureTelemetry=True)) for name in "ab"]
    data, lists = [pattern(16, 1), np.zeros(16, np.uint8)], []
    for agent, array in zip(agents, data, strict=True):
        halves = [(array.ctypes.data + at, 8, 0) for at in (0, 8)]
        whole = nixl.nixlRegDList(nixl.DRAM_SEG, [(array.ctypes.data, 16, 0, "")])
        assert agent.registerMem(whole, [agent.createBackend("UCX", {})]) == nixl.NIXL_SUCCESS
        lists.append(nixl.nixlXferDList(nixl.DRAM_SEG, halves))
    assert agents[0].loadRemoteMD(agents[1].getLocalMD()) == b"b"
    handle = agents[0].createXferReq(nixl.NIXL_WRITE, *lists, "b", "n\0te")
    agents[0].postXferReq(handle)
    assert until(lambda: agents[1].getNotifs({})) == {"a": [b"n\0te"]}
    until(lambda: agents[0].getXferStatus(handle) == nixl.NIXL_SUCCESS)
    assert np.array_equal(*data) and agents[0].getXferTelemetry(handle).descCount == 2


def test_nixls_own_tests_pass(tmp_path, torch):
    """But for those that spy on how its Python agent builds the compiled one."""
    files = [reference(f"test_nixl_{name}.py") for name in ("api", "bindings")]
    for file in (*files, reference("conftest.py")):
        shutil.copy(file, tmp_path)
    command = ["-m", "pytest", "-q", "-k", "not test_sync_mode_agent"]
    output = output_of(start("env", "-C", tmp_path, sys.executable, *RUNNER, *command))
    assert output.splitlines()[-1].startswith("16 passed")
