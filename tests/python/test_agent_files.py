"""Files as regions, directly and as NIXL's POSIX backend."""

import errno
import os
import sys

import numpy as np
import pytest
from agent_support import SECONDS, isolated, pattern, until
from iris_shmem import Agent, ArgumentError, NotFoundError, SystemCallError, nixl

PAGE = 4096


@pytest.fixture
def agent():
    with Agent("store") as made:
        yield made


@pytest.mark.parametrize("name", [None, "disk"])
def test_pages_go_to_a_new_file_and_back(agent, tmp_path, name):
    cache, path, itself = pattern((8, PAGE), 1), tmp_path / "cache", agent.peer("store")
    saved = cache.copy()
    memory, disk = agent.register(cache), agent.register_file(path, 4 * PAGE, name, offset=10)
    mine, stored = agent.prepare(memory.pages(PAGE)), itself.prepare(disk.pages(PAGE))
    with itself.write(mine[7, 0, 1], stored[0, 3, 1]) as transfer:
        pass
    assert transfer.info.paths == {"file"} and disk.kind == "file"
    assert path.read_bytes() == bytes(10) + saved[[7, 1]].tobytes() + bytes(PAGE) + bytes(saved[0])
    itself.read(cache[4:6], disk.blocks([3 * PAGE, 0], PAGE)).wait(SECONDS)
    assert np.array_equal(cache[4:6], saved[[0, 7]])


def test_a_file_may_be_a_path_a_descriptor_or_an_object(agent, tmp_path):
    path, itself, found = tmp_path / "file", agent.peer("store"), np.zeros(6, np.uint8)
    agent.register(found)
    with path.open("w+b") as file:
        file.write(b"abcdefgh")
        for source in (file, file.fileno(), path, str(path)):
            found[:] = 0
            with agent.register_file(source, offset=2) as region:
                itself.read(found, region).wait(SECONDS)
            assert bytes(found) == b"cdefgh" and file.tell() == 8
        with pytest.raises(ArgumentError, match="only for reading"):
            agent.register_file(file, read_only=True)
    with pytest.raises(ArgumentError, match="read-only"):
        itself.write(found, agent.register_file(path, 6, read_only=True))
    with pytest.raises(FileNotFoundError):
        agent.register_file(tmp_path / "absent")


def test_threads_share_a_write_to_many_files(agent, tmp_path):
    cache, paths = pattern((7, 1 << 20), 1), [tmp_path / str(page) for page in range(7)]
    files = [agent.register_file(path, 1 << 20) for path in paths]
    agent.peer("store").write(agent.register(cache), files).wait(SECONDS)
    assert b"".join(path.read_bytes() for path in paths) == cache.tobytes()


def test_a_file_that_was_deregistered_does_not_lead_to_the_next(agent, tmp_path):
    memory = agent.register(pattern(8, 1))
    with agent.register_file(tmp_path / "first", 8) as stale:
        pass
    agent.register_file(tmp_path / "second", 8)
    with pytest.raises(NotFoundError):
        agent.peer("store").write(memory, stale).wait(SECONDS)


def test_direct_io_takes_aligned_blocks(agent, tmp_path):
    try:
        descriptor = os.open(tmp_path / "direct", os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    except OSError as error:
        assert error.errno == errno.EINVAL
        pytest.skip("needs a file system with O_DIRECT")
    disk, cache = agent.register_file(descriptor, 2 * PAGE), agent.array(2 * PAGE, np.uint8)
    os.close(descriptor)
    cache[:] = pattern(2 * PAGE, 1)
    agent.register(cache)
    agent.peer("store").write(cache, disk).wait(SECONDS)
    assert (tmp_path / "direct").read_bytes() == bytes(cache)
    try:
        agent.peer("store").write(cache[1:8], disk[:7]).wait(SECONDS)
    except SystemCallError as error:  # Some file systems take it.
        assert "must be aligned" in str(error)


def test_a_full_disk_is_an_error(tmp_path):
    program = """
import iris_shmem, numpy as np, sys
with iris_shmem.Agent("store") as agent:
    memory, disk = agent.register(np.ones(1 << 20, np.uint8)), agent.register_file(sys.argv[1], 1 << 20)
    try:
        agent.peer("store").write(memory.blocks([1 << 19, 0], [4096, 1 << 18]), disk[: 65 << 12]).wait()
    except iris_shmem.SystemCallError as error:
        print(error)
    agent.peer("store").write(memory[:8], disk[:8]).wait()
"""
    small = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs -o size=64k none "$0" && exec "$@"']
    output = isolated(*small, tmp_path, sys.executable, "-c", program, tmp_path / "cache")
    assert "block 1: writing the file failed: No space left on device" in output


class Posix:
    def __init__(self):
        self.agent = nixl.nixl_agent("store", nixl.nixl_agent_config(backends=["POSIX"]))
        self.data = pattern((8, 16), 1)
        self.rows = [(row.ctypes.data, 16, 0) for row in self.data]
        self.agent.register_memory([(self.data.ctypes.data, 128, 0, "")], "DRAM")

    def finish(self, handle):
        self.agent.transfer(handle)
        until(lambda: self.agent.check_xfer_state(handle) == "DONE")
        assert self.agent.query_xfer_backend(handle) == "POSIX"

    def move(self, operation, places, peer="store"):
        local = self.agent.get_xfer_descs(self.rows[: len(places)], "DRAM")
        remote = self.agent.get_xfer_descs([(at, 16, device) for at, device in places], "FILE")
        self.finish(self.agent.initialize_xfer(operation, local, remote, peer))


def test_nixl_finds_each_descriptors_part_of_its_file(tmp_path):
    posix, paths = Posix(), [tmp_path / "by descriptor", tmp_path / "by: path"]
    with paths[0].open("w+b") as file:
        fd = file.fileno()
        parts = [
            (64, 32, fd, ""),
            (0, 48, fd, ""),
            (8, 8, fd, ""),
            (0, 0, 1000, f"rw,create:{paths[1]}"),
        ]
        registered = posix.agent.register_memory(parts, "FILE")
    posix.move("WRITE", [(80, fd), (32, 1000), (16, fd), (64, fd)])
    rows = [bytes(row) for row in posix.data]
    assert paths[0].read_bytes() == bytes(16) + rows[2] + bytes(32) + rows[3] + rows[0]
    assert paths[1].read_bytes() == bytes(32) + rows[1]
    for stray in [(40, fd), (48, fd), (81, fd), (0, 999), (1 << 63, 1000)]:
        with pytest.raises(nixl.nixlNotFoundError, match="descriptor 1 "):
            posix.move("READ", [(0, fd), stray])
    with pytest.raises(nixl.nixlInvalidParamError, match="own name"):
        posix.move("READ", [(0, fd)], "another")

    local = posix.agent.prep_xfer_dlist("", posix.rows, "DRAM")
    remote = posix.agent.prep_xfer_dlist("store", np.array([(64, 16, fd, 16, 2)]), "FILE")
    posix.finish(posix.agent.make_prepped_xfer("READ", local, [6, 7], remote, [1, 0]))
    assert bytes(posix.data[6:]) == rows[0] + rows[3]
    posix.agent.deregister_memory(registered)
    with pytest.raises(nixl.nixlNotFoundError):
        posix.move("READ", [(0, fd)])


def test_nixl_refuses_another_file_under_a_number_that_is_registered(tmp_path):
    posix = Posix()
    with (tmp_path / "first").open("w+b") as first, (tmp_path / "second").open("w+b") as second:
        part = [(0, 16, first.fileno(), "")]
        registered = posix.agent.register_memory(part, "FILE")
        os.dup2(second.fileno(), first.fileno())
        with pytest.raises(nixl.nixlBackendError, match="another file"):
            posix.agent.register_memory(part, "FILE")
        posix.agent.deregister_memory(registered)
        posix.agent.register_memory(part, "FILE")
        posix.move("WRITE", [(0, first.fileno())])
        assert second.read() == bytes(posix.data[0]) and not (tmp_path / "first").read_bytes()


def test_nixl_registers_all_files_or_none_and_tells_which_exist(tmp_path):
    posix, path = Posix(), tmp_path / "file"
    path.write_bytes(bytes(16))
    for meta, text in [(f"ro:{path}s", "No such file"), (f"rw,fast:{path}", "fast"), ("", "open")]:
        with pytest.raises(nixl.nixlBackendError, match=f"descriptor 1: .*{text}"):
            posix.agent.register_memory([(0, 16, 1, f"ro:{path}"), (0, 16, 9999, meta)], "FILE")
        with pytest.raises(nixl.nixlNotFoundError):
            posix.move("READ", [(0, 1)])
    there, absent = posix.agent.query_memory([(0, 0, 0, str(path)), (0, 0, 0, "")], "POSIX", "FILE")
    assert there["size"] == "16" and absent is None
