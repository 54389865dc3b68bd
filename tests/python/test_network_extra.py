"""The extra `network` stands in for a system's UCX and libsodium."""

import importlib.util
import sys
from pathlib import Path

import iris_shmem
import pytest
from agent_support import isolated

PROGRAM = """
import iris_shmem, numpy as np, signal
options = {"network": "127.0.0.1", "key": "a key that only these tests use"}
with iris_shmem.Agent("a", **options) as a, iris_shmem.Agent("b", **options) as b:
    ones, zeros = np.ones(1 << 18), np.zeros(1 << 18)
    a.register(ones), b.register(zeros, "zeros")
    peer = a.add_peer(b.metadata())
    with peer.write(ones, peer.region("zeros")) as transfer:
        pass
    print(zeros.all(), *transfer.info.paths)
caught = next(line for line in open("/proc/self/status") if line.startswith("SigCgt"))
print(int(caught.split()[1], 16) >> (signal.SIGHUP - 1) & 1)
"""

# Covers the system's libraries, in a mount namespace.
WITHOUT_THE_SYSTEMS = """
for library in $(PATH=$PATH:/sbin ldconfig -p | sed -nE 's/.*lib(uc[mpst]|sodium)[.]so.* => //p'); do
    mount --bind /dev/null "$library"
done
exec "$@"
"""


def test_other_hosts_need_no_system_package(tmp_path):
    found = [importlib.util.find_spec(name) for name in ("libucx", "nacl")]
    if not all(found):
        pytest.skip("needs the packages of the extra 'network'")
    for package in (*(spec.origin for spec in found), iris_shmem.__file__):
        folder = Path(package).parent
        (tmp_path / folder.name).mkdir()
        for entry in folder.iterdir():
            (tmp_path / folder.name / entry.name).symlink_to(entry)
    hidden = ["unshare", "-m", "sh", "-ec", WITHOUT_THE_SYSTEMS, "-"]
    output = isolated(
        *hidden, sys.executable, "-c", PROGRAM, PYTHONPATH=tmp_path, IRIS_TRANSPORT="ucx"
    )
    assert output.split()[-3:] == ["True", "network", "0"]
