"""The Mooncake layer, beside Mooncake's own wheel where that is installed."""

import importlib.util
import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from agent_support import (
    isolated,
    outcomes_in,
    pattern,
    run_python,
    start_python,
    stop,
)
from iris_shmem import Agent, UnsupportedError
from iris_shmem.mooncake.engine import TransferEngine

HERE = Path(__file__).parent

# The calls of mooncake_calls.py that end otherwise in Mooncake over TCP, with how they end here.
DIFFERENCES = {"a negative length": "-1", "local memory that is not registered": "-1"}

TARGET = """
import sys
from agent_support import pattern
from iris_shmem.mooncake.engine import TransferEngine
engine, data = TransferEngine(), pattern(4096, int(sys.argv[2]))
assert engine.initialize(sys.argv[1], "P2PHANDSHAKE", "rdma", "") == 0
engine.register_memory(data.ctypes.data, data.nbytes)
print(data.ctypes.data, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def recorded():
    """What mooncake_calls.py printed on Mooncake 0.3.13.post1."""
    return json.loads((HERE / "mooncake_outcomes.json").read_text())


def test_each_call_ends_as_recorded_from_mooncake(recorded):
    outcomes = outcomes_in(run_python("-m", "iris_shmem.run", "mooncake_calls.py"))
    assert outcomes == recorded | DIFFERENCES


def test_each_call_ends_as_recorded_on_the_wheel(recorded):
    if not importlib.util.find_spec("mooncake"):
        pytest.skip("needs Mooncake's wheel")
    output = isolated(sys.executable, HERE / "mooncake_calls.py", MC_FORCE_TCP="1")
    assert outcomes_in(output) == recorded
    program = "import mooncake.store, mooncake.engine as engine; print(engine.__name__)"
    output = run_python("-m", "iris_shmem.run", sys.executable, "-c", program)
    assert output.endswith("iris_shmem.mooncake.engine\n")


def started(data, host="127.0.0.1"):
    engine = TransferEngine()
    assert engine.initialize(host, "P2PHANDSHAKE", "rdma", "") == 0
    assert engine.register_memory(data.ctypes.data, data.nbytes) == 0
    return engine


def test_a_peer_may_stall_die_and_come_back_at_its_port(monkeypatch, caplog):
    monkeypatch.setenv("IRIS_TIMEOUT", "2")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        name = f"127.0.0.1:{probe.getsockname()[1]}"
    data = np.zeros(4096, np.uint8)
    engine = started(data)
    for seed in (1, 2):
        with start_python("-c", TARGET, name, seed, MC_LEGACY_RPC_PORT_BINDING="1") as target:
            try:
                block = (name, data.ctypes.data, int(target.stdout.readline()), 4096)
                assert engine.transfer_sync_read(*block) == 0
                assert np.array_equal(data, pattern(4096, seed))
                if seed == 2:
                    stop(target)
                    assert engine.transfer_sync_read(*block) == -1
            finally:
                target.kill()
        assert engine.transfer_sync_read(*block) == -1 and engine.send_probe(name) == -102
    assert "made no progress" in caplog.text and "Connection refused" in caplog.text


def test_threads_write_to_memory_that_the_peer_registers_meanwhile():
    source, target = pattern((64, 512), 1), np.zeros((65, 512), np.uint8)
    writer, owner = started(source), started(target[64])
    name = f"localhost:{owner.get_rpc_port()}"

    def write(row):
        to = np.array([target[row].ctypes.data], np.uint64)
        assert owner.batch_register_memory(to, [512]) == 0
        return writer.batch_transfer_sync_write_arrays(name, [source[row].ctypes.data], to, [512])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, range(64))) == [0] * 64
    assert np.array_equal(target[:64], source)


def test_one_host_needs_no_key_whatever_address_it_goes_by():
    program = """
import numpy as np, socket
from test_mooncake import started
ones, zeros = np.ones(8), np.zeros(8)
writer, owner = started(ones, "10.79.0.1"), started(zeros, "10.79.0.1")
port = owner.get_rpc_port()
for host in ("10.79.0.2", "10.79.0.1"):
    print(writer.transfer_sync_write(f"{host}:{port}", ones.ctypes.data, zeros.ctypes.data, 64))
print(zeros.sum(), socket.socket().connect_ex(("10.79.0.1", port)) != 0)
"""
    script = 'ip address add 10.79.0.1/32 dev lo && exec "$@"'
    output = isolated("sh", "-c", script, "-", sys.executable, "-c", program)
    assert "10.79.0.2 is another host; set IRIS_AGENT_KEY_FILE" in output
    assert output.split()[-4:] == ["-1", "0", "8.0", "True"]


def test_what_is_ignored_or_missing_is_named(monkeypatch, caplog):
    monkeypatch.setenv("MC_SLICE_SIZE", "4096")
    monkeypatch.setenv("MC_TRANSFER_TIMEOUT", "7")
    engine = TransferEngine()
    assert engine.initialize("127.0.0.1", "etcd://127.0.0.1:2379", "rdma", "") == -1
    assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "efa", "mlx5_3") == 0
    for word in ("P2PHANDSHAKE", "'efa'", "'mlx5_3'", "MC_SLICE_SIZE"):
        assert word in caplog.text
    assert "MC_TRANSFER_TIMEOUT" not in caplog.text
    with pytest.raises(RuntimeError, match="iris-run --only"):
        engine.get_engine()


def test_with_a_key_it_listens_where_it_is_told_and_takes_the_network(tmp_path):
    program = """
import numpy as np, socket
from test_mooncake import started
ones, zeros = np.ones(8), np.zeros(8)
writer, owner = started(ones), started(zeros, "127.0.0.2")
for host in ("127.0.0.1", "127.0.0.2"):
    peer = f"{host}:{owner.get_rpc_port()}"
    print(writer.transfer_sync_write(peer, ones.ctypes.data, zeros.ctypes.data, 64), zeros.sum())
"""
    (key := tmp_path / "key").write_text("a key that only these tests use")
    variables = {"IRIS_AGENT_KEY_FILE": str(key), "IRIS_TRANSPORT": "ucx"}
    try:
        Agent("probe", network="127.0.0.1", key=key.read_text()).close()
    except UnsupportedError as error:
        pytest.skip(str(error))
    output = isolated(sys.executable, "-c", program, **variables)
    assert output.split()[-4:] == ["-1", "0.0", "0", "8.0"]
