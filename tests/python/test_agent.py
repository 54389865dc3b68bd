"""Agents, regions and transfers within one process."""

import asyncio
import gc
import mmap
import select
import weakref
from concurrent.futures import ThreadPoolExecutor

import iris_shmem
import numpy as np
import pytest
from agent_support import ROOT, SECONDS, pattern, run_python
from iris_shmem import Agent, ArgumentError, Blocks, NotFoundError

PAGE, PAGES = 128, 64


class Link:
    """An agent with zeros, and its peer with a pattern."""

    def __init__(self, agent, target):
        self.agent, self.target = agent, target
        self.mine = np.zeros((PAGES, PAGE), np.uint8)
        self.theirs = pattern(self.mine.shape, 1)
        self.local = agent.register(self.mine)
        self.registration = target.register(self.theirs, "pages")
        self.peer = agent.add_peer(target.metadata())
        self.remote = self.peer.region("pages")


@pytest.fixture
def agent():
    with Agent("here") as made:
        yield made


@pytest.fixture
def link(agent):
    with Agent("there") as target:
        yield Link(agent, target)


def test_ranges_are_read_and_written_at_their_offsets(link):
    link.peer.read(link.local[8:16], link.remote[PAGE : PAGE + 8]).wait(SECONDS)
    assert np.array_equal(link.mine[0, 8:16], link.theirs[1, :8])
    assert np.count_nonzero(link.mine) == 8
    link.mine[5] = pattern(PAGE, 2)
    link.peer.write(link.mine[5], link.remote[2 * PAGE : 3 * PAGE], notify="é")
    assert link.target.next_event(SECONDS) == ("notification", "here", "é".encode())
    assert np.array_equal(link.theirs[2], link.mine[5])


@pytest.mark.parametrize(
    "form",
    [list, tuple, "int8", "uint16", "int32", "uint32", "int64", "strided", "grid", "tensor"],
)
def test_indices_of_every_form_pick_pages(link, form, request):
    def shaped(indices):
        if form == "strided":
            return np.repeat(indices, 2)[::2]
        if form == "grid":
            return np.asfortranarray(np.reshape(indices, (2, 2)))
        if form == "tensor":
            return request.getfixturevalue("torch").tensor(indices)
        return np.array(indices, form) if isinstance(form, str) else form(indices)

    mine = link.agent.prepare(link.local.pages(PAGE))
    theirs = link.peer.prepare(link.remote.pages(PAGE))
    assert (len(mine), len(theirs[shaped([1, 2, 3, 4])])) == (PAGES, 4)
    link.peer.read(mine[4:8], theirs[shaped([63, 0, 9, 10])]).wait(SECONDS)
    assert np.array_equal(link.mine[4:8], link.theirs[[63, 0, 9, 10]])
    assert np.count_nonzero(link.mine) == 4 * PAGE


def test_offsets_runs_and_lists_mix(link):
    local = [link.local.blocks(np.array([0, PAGE]), [3, 5]), link.mine[2, :4], link.mine[3, :4]]
    remote = [link.remote.blocks([7, 20], np.array([3, 5])), Blocks(1, 4, "pages", 2, PAGE)]
    remote = iris_shmem.deserialize_blocks(iris_shmem.serialize_blocks(remote))
    transfer = link.peer.read(local, link.peer.prepare([*remote, Blocks(0, 9, "pages", 0)]))
    transfer.wait(SECONDS)
    expected = np.zeros_like(link.mine)
    expected[0, :3], expected[1, :5] = link.theirs[0, 7:10], link.theirs[0, 20:25]
    expected[2:4, :4] = link.theirs[:2, 1:5]
    assert np.array_equal(link.mine, expected)
    assert transfer.info[:2] == (16, 4)


def test_bad_blocks_move_nothing_and_are_named(link):
    mine = link.agent.prepare(link.local.pages(PAGE))
    theirs = link.peer.prepare(link.remote.pages(PAGE))
    read = link.peer.read
    for error, text, call in [
        (ArgumentError, "descriptor 1: index 64", lambda: read(mine[0, 1], theirs[0, 64])),
        (ArgumentError, "entry 1 is negative", lambda: read(mine[:2], theirs[np.array([0, -1])])),
        (ArgumentError, "-1 is negative", lambda: read(mine[0], theirs[-1])),
        (TypeError, "float64", lambda: read(mine[0], theirs[np.zeros(1)])),
        (TypeError, "bool", lambda: read(mine[:2], theirs[np.array([True, False])])),
        (ArgumentError, "2 local indices and 1", lambda: read(mine[:2], theirs[0])),
        (ArgumentError, "must be local", lambda: read(theirs, mine)),
        (ArgumentError, "not 'here'", lambda: link.agent.peer("here").read(mine, theirs)),
        (ArgumentError, "did not prepare", lambda: read(link.target.prepare([]), theirs[:0])),
        (ArgumentError, "not within", lambda: link.remote[1 : PAGE * PAGES + 1]),
        (ArgumentError, "block 1 is not", lambda: link.local.blocks([0, PAGE * PAGES], 1)),
        (ArgumentError, "2 starts and 1 sizes", lambda: read(Blocks([1, 2], [1]), link.remote)),
        (ArgumentError, "not contiguous", lambda: link.agent.prepare(link.mine[:, 0])),
        (NotFoundError, "local descriptor 0", lambda: read(np.zeros(1), link.remote[:8])),
        (NotFoundError, "'nothing'", lambda: link.peer.region("nothing")),
        (ArgumentError, "'copy'", lambda: link.peer.transfer("copy", [], [])),
        (ArgumentError, "not been posted", lambda: link.peer.transfer("read", [], []).wait()),
        (ArgumentError, "GPU's stream", lambda: read(link.local, link.remote, after=8)),
        (ArgumentError, "timeout is -1", lambda: link.agent.next_event(-1)),
    ]:
        with pytest.raises(error, match=text):
            call()
    assert not link.mine.any()


def test_a_batch_has_a_status_for_each_request(link):
    link.mine[1] = 9
    batch = link.peer.batch(
        [
            ("read", link.mine[0], link.remote[:PAGE]),
            ("read", link.mine[2], Blocks(0, PAGE, "nothing")),
            ("write", link.mine[1], link.remote[PAGE : 2 * PAGE]),
        ]
    )
    with pytest.raises(NotFoundError, match="request 1"):
        batch.post().wait(SECONDS)
    assert batch.request_done(0) and batch.request_done(2)
    assert np.array_equal(link.mine[:2], link.theirs[:2]) and (link.theirs[1] == 9).all()


def test_a_transfer_is_posted_again_polled_and_awaited(link):
    transfer = link.peer.transfer("read", link.local, link.remote)

    async def awaited_twice():
        await asyncio.gather(transfer, transfer)

    def polled():
        assert select.select([transfer], [], [], SECONDS)[0] and transfer.done()

    for seed, finish in enumerate([polled, lambda: asyncio.run(awaited_twice())]):
        link.theirs[:] = pattern(link.theirs.shape, seed + 5)
        transfer.post(b"")
        finish()
        assert np.array_equal(link.mine, link.theirs)
        assert select.select([link.target], [], [], SECONDS)[0]
        assert link.target.events() == [("notification", "here", b"")]
    assert link.target.next_event(0.01) is None


@pytest.mark.parametrize("end", ["deregister", "close", "collect"])
def test_an_array_lives_exactly_as_long_as_it_is_registered(end):
    agent, array = Agent("keeper"), np.zeros(100)
    alive = weakref.ref(array)
    first, second = agent.register(array), agent.register(array)
    del array
    first.deregister()
    first.deregister()
    gc.collect()
    assert alive() is not None
    if end == "collect":
        del agent, first, second
    else:
        (second.deregister if end == "deregister" else agent.close)()
    assert alive() is None


def test_a_tensor_stays_alive_while_registered(link, torch):
    tensor = torch.arange(1 << 20, dtype=torch.int32)
    storage = weakref.ref(tensor.untyped_storage())
    with link.target.register(tensor[4:], "tensor"):
        tensor.set_()
        assert storage() is not None
        link.agent.add_peer(link.target.metadata())
        link.peer.read(link.mine[0, :8], link.peer.region("tensor")[:8]).wait(SECONDS)
    assert link.mine[0, :8].view(np.int32).tolist() == [4, 5]
    assert storage() is None


def test_deregistered_memory_is_not_touched(link):
    transfer = link.peer.transfer("write", link.local, link.remote)
    link.registration.deregister()
    with pytest.raises(NotFoundError), transfer.post():
        pass
    assert link.theirs.all()


def test_read_only_memory_is_only_a_source(agent):
    itself = agent.peer(agent.name)
    copy = np.zeros(8, np.uint8)
    agent.register(copy)
    for array, asked in (b"constant", False), (bytearray(b"by order"), True):
        region = agent.register(array, read_only=asked)
        assert region.read_only
        itself.read(copy, region).wait(10)
        assert bytes(copy) == array
        with pytest.raises(ArgumentError, match="read-only"):
            itself.write(copy, region)
    assert agent.register(mmap.mmap(-1, 4096, prot=mmap.PROT_READ)).read_only


def test_allocated_memory_is_mapped_by_peers_and_outlives_its_agent(link, torch):
    array = link.target.array((2, PAGE), np.uint8)
    tensor = link.target.tensor(PAGE, torch.uint8)
    link.mine[:3] = pattern((3, PAGE), 3)
    link.target.register(array, "array")
    link.target.register(tensor, "tensor")
    link.agent.add_peer(link.target.metadata(binary=True))
    remote = [link.peer.region("array"), link.peer.region("tensor")]
    with link.peer.write([link.mine[:2], link.mine[2]], remote) as transfer:
        pass
    assert transfer.info.paths == {"mapped"}
    link.target.close()
    gc.collect()
    assert np.array_equal(np.vstack([array, tensor]), link.mine[:3])


def test_a_closed_agent_refuses_calls(link):
    transfer = link.peer.read(link.local, link.remote)
    transfer.wait(SECONDS)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(link.agent.next_event, SECONDS)
        link.agent.close()
        assert "closed" in str(waiting.exception())
    for call in (transfer.post, link.agent.metadata, link.peer.regions, link.agent.fileno):
        with pytest.raises(ArgumentError, match="'here' is closed"):
            call()
    assert transfer.done()
    assert link.target.next_event(SECONDS) == ("left", "here", b"")


def test_partial_metadata_travels_through_a_listener(agent):
    shown = agent.register(np.zeros(4), "shown")
    agent.register(np.zeros(4), "hidden")
    with Agent("server", listen=("127.0.0.1", 0)) as server:
        address = ("127.0.0.1", server.port)
        agent.send_metadata(address, only=shown)
        assert server.next_event(SECONDS).kind == "added"
        seen = server.peer("here")
        assert [(region.name, region.nbytes) for region in seen.regions()] == [("shown", 32)]
        agent.invalidate_metadata(address)
        assert not seen.alive
        peer = agent.fetch_metadata(address)
        assert peer.alive
        peer.remove()
        assert not peer.alive and agent.port is None


def test_the_network_takes_a_key_and_never_shows_it(monkeypatch):
    monkeypatch.setenv("IRIS_TRANSPORT", "ucx")
    key = "a secret of some length"
    try:
        agent = Agent("here", network="127.0.0.1", key=key)
    except iris_shmem.UnsupportedError as error:
        pytest.skip(str(error))
    with agent, Agent("there", network="127.0.0.1", key=key) as target:
        link = Link(agent, target)
        with link.peer.read(link.local, link.remote) as transfer:
            pass
        assert transfer.info.paths == {"network"} and np.array_equal(link.mine, link.theirs)
        assert key not in f"{agent} {vars(agent)} {agent.metadata()}"
        with Agent("stranger", network="127.0.0.1", key=key.upper()) as stranger:
            with pytest.raises(iris_shmem.Error):
                stranger.add_peer(target.metadata()).notify(b"", SECONDS)


def test_threads_share_an_agent(link):
    def work(page):
        for _ in range(50):
            link.mine[page] = 0
            remote = link.remote[page * PAGE : (page + 1) * PAGE]
            link.peer.read(link.mine[page], remote, notify=bytes([page])).wait(SECONDS)
            assert np.array_equal(link.mine[page], link.theirs[page])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    pages = [link.target.next_event(SECONDS).data[0] for _ in range(200)]
    assert sorted(pages) == sorted([0, 1, 2, 3] * 50) and not link.target.events()


@pytest.mark.parametrize(
    "name, last_line", [("named_read", "1 2 3 4 5 6 7 8]"), ("kv_cache", "524288 bytes, mapped")]
)
def test_examples(name, last_line):
    assert run_python(ROOT / "examples" / f"agent_{name}.py").strip().endswith(last_line)


def test_a_long_run_keeps_every_block_and_may_not_leave_its_region(agent):
    count = 200_000
    source, copy = pattern(3 * count, 4), np.zeros(count, np.uint8)
    local, start = agent.register(copy), agent.register(source).address
    peer = agent.peer("here")
    peer.read(local.pages(1), Blocks(start + 2, 1, None, count, 3)).wait(SECONDS)
    assert np.array_equal(copy, source[2::3])
    with pytest.raises(NotFoundError, match=f"block {count - 1} of its run"):
        peer.prepare(Blocks(start + 2, 2, None, count, 3))


def test_allocating_stays_off_the_network_that_a_variable_names(monkeypatch):
    monkeypatch.setenv("IRIS_AGENT_NETWORK", "no-such-link")
    try:
        agent = Agent("here", network="127.0.0.1")
    except iris_shmem.UnsupportedError:
        pytest.skip("needs a build with UCX")
    with agent:
        assert agent.array(3).tolist() == [0, 0, 0]
