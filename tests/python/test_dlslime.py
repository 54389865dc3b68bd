"""The DLSlime layer, beside DLSlime's own wheel where that is installed."""

import importlib.util
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from agent_support import isolated, outcomes_in, pattern, reference, run_python
from iris_shmem import MismatchError, NotFoundError, PeerError, dlslime

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def recorded():
    """What dlslime_calls.py printed on DLSlime 0.1.23."""
    return json.loads((HERE / "dlslime_outcomes.json").read_text())


def test_each_call_ends_as_recorded_from_dlslime(recorded):
    assert outcomes_in(run_python("-m", "iris_shmem.run", "dlslime_calls.py")) == recorded


def test_each_call_ends_as_recorded_on_the_wheel(recorded):
    if not importlib.util.find_spec("dlslime"):
        pytest.skip("needs DLSlime's wheel")
    assert outcomes_in(isolated(sys.executable, HERE / "dlslime_calls.py")) == recorded


def test_the_read_example_runs_with_its_device_lines_changed(tmp_path, torch):
    text = reference("dlslime_p2p_read.py").read_text()
    pytest.importorskip("zmq")
    text = re.sub(r"import torch_npu|torch\.npu\..*", "pass", text)
    program = tmp_path / "read.py"
    program.write_text(text.replace('f"npu:{args.device}"', '"cpu"'))
    both = '"$@" --is_target --local_port 17001 & "$@" && wait $!'
    output = isolated("sh", "-c", both, "-", sys.executable, "-m", "iris_shmem.run", program)
    assert "Test PASSED" in output


def connected(kind, register):
    ends, data = (kind(), kind()), pattern((2, 64), 1)
    for end, row in zip(ends, data, strict=True):
        assert register(end, row.ctypes.data) == 0
    for end, other in (ends, ends[::-1]):
        end.connect(json.loads(json.dumps(other.endpoint_info())))
    return *ends, *data


@pytest.mark.parametrize(
    "kind, register, key",
    [
        (dlslime.RDMAEndpoint, lambda end, at: end.register_memory_region("kv", at, 8, 56), "kv"),
        (dlslime.RDMAEndpoint, lambda end, at: end.register_memory_region(0, at, 8, 56), 0),
        (dlslime.NVLinkEndpoint, lambda end, at: end.register_memory_region(at, 8, 56, "kv"), "kv"),
        (dlslime.NVLinkEndpoint, lambda end, at: end.register_memory_region(0, at, 8, 56), 0),
    ],
    ids=["rdma by name", "rdma by key", "nvlink by name", "nvlink by key"],
)
def test_every_endpoint_reads_and_writes_at_its_offsets(kind, register, key):
    here, _, mine, theirs = connected(kind, register)
    expected = [mine.copy(), theirs.copy()]
    expected[0][8:12], expected[1][40:48] = theirs[24:28], mine[16:24]
    assert here.read([(key, key, 16, 0, 4)]).wait() == 0
    assert here.write([(key, key, 32, 8, 8)], None).wait() == 0
    with pytest.raises(NotFoundError, match="past the end"):
        here.write([(key, key, 0, 0, 8), (key, key, 50, 0, 8)])
    assert np.array_equal([mine, theirs], expected)


def test_immediate_values_follow_their_data_in_order_and_a_departure_ends_the_wait():
    here, there, mine, theirs = connected(
        dlslime.RDMAEndpoint, lambda end, at: end.register_memory_region("kv", at, 0, 64)
    )
    futures = [there.imm_recv() for _ in range(3)]
    here.write_with_imm([("kv", "kv", 0, 0, 64)], 7)
    here.write_with_imm([], -8).wait()
    assert futures[1].wait() == futures[0].wait() == 0 and np.array_equal(mine, theirs)
    assert [future.imm_data() for future in futures[:2]] == [7, -8]
    here.shutdown()
    for call in (futures[2].wait, lambda: there.read([(0, 0, 0, 0, 8)]).wait()):
        with pytest.raises(PeerError):
            call()


def test_a_foreign_description_and_an_ignored_adapter_are_named(caplog):
    assert dlslime.RDMAEndpoint(dlslime.available_nic()[0]) and not caplog.text
    with pytest.raises(MismatchError, match="both ends"):
        dlslime.RDMAEndpoint("mlx5_2").connect({"mr_info": {}, "io_info": {}})
    assert "ignores the device 'mlx5_2'" in caplog.text
