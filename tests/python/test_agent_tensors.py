"""Regions that know their tensor's layout, sides that are cut differently, and whole models."""

import numpy as np
import pytest
from agent_support import ROOT, SECONDS, run_python, until
from iris_shmem import Agent, ArgumentError, Blocks, NotFoundError, nixl

torch = pytest.importorskip("torch")


@pytest.fixture
def agent():
    with Agent("worker") as made:
        yield made


@pytest.fixture
def trainer():
    with Agent("trainer") as made:
        yield made


def offer(agent, trainer, source, *targets):
    trainer.register(source, "w")
    for target in targets:
        agent.register(target)
    peer = agent.add_peer(trainer.metadata())
    return peer, peer.region("w")


class StridesInElements(np.ndarray):
    strides = (1,)


def test_a_region_tells_its_layout_to_peers(agent, trainer):
    backwards = np.zeros((3, 4), np.int16)[::-1, ::2]
    peer, region = offer(agent, trainer, torch.zeros(3, 4, dtype=torch.bfloat16).t())
    assert region.layout == ("bfloat16", 2, (4, 3), (2, 8), 0) == trainer.region("w").layout
    trainer.register(backwards), trainer.register(bytearray(5))
    trainer.register(np.zeros(7).view(StridesInElements))
    layouts = {each.layout for each in agent.add_peer(trainer.metadata()).regions()}
    assert layouts == {region.layout, ("int16", 2, (3, 2), (-8, 4), 16), None}


@pytest.mark.parametrize(
    "target",
    [torch.zeros(3, 4, dtype=torch.float16), torch.zeros(4, 3).bfloat16(), torch.zeros(2, 3)],
    ids=["type", "shape", "both"],
)
def test_another_type_or_shape_of_as_many_bytes_is_refused(agent, trainer, target):
    peer, region = offer(agent, trainer, torch.ones(3, 4, dtype=torch.bfloat16), target)
    for local in (target, agent.register(target, "mine"), [target]):
        with pytest.raises(ArgumentError, match=r"remote one bfloat16 \(3, 4\)"):
            peer.read(local, region)
    with pytest.raises(ArgumentError, match="convert one"):
        peer.batch([("write", target, region)])
    assert not target.any()
    peer.read(target, region[:]).wait(SECONDS)
    assert target.view(torch.bfloat16).sum() == 12


def random_view(random, shape):
    """An array of that shape with gaps, reversals and its dimensions in any order; and its base."""
    order, steps = random.permutation(len(shape)), random.choice([1, 1, 2, -1], len(shape))
    base = random.integers(1 << 15, size=[2 * shape[axis] + 1 for axis in order], dtype=np.int16)
    if random.random() < 0.3:
        base = base[tuple(slice(shape[axis]) for axis in order)].copy()
        return base.transpose(np.argsort(order)), base
    view = base.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    return view[tuple(slice(size) for size in shape)], base


def test_elements_pair_up_whatever_the_strides(agent, trainer):
    random = np.random.default_rng(1)
    for _ in range(150):
        shape = random.integers(1, 5, random.integers(1, 5))
        here = random_view(random, shape if random.random() < 0.8 else [shape.prod()])
        there = random_view(random, shape)
        with agent.register(here[0]), trainer.register(there[0], "w"):
            peer, writes = agent.add_peer(trainer.metadata()), random.random() < 0.5
            (source, _), (target, base) = (here, there) if writes else (there, here)
            before = base.copy()
            target[...] = source.reshape(target.shape)
            expected, base[...] = base.copy(), before
            (peer.write if writes else peer.read)(here[0], peer.region("w")).wait(SECONDS)
            assert np.array_equal(base, expected)


@pytest.mark.parametrize(
    "key",
    [np.s_[:, 2:5], np.s_[1], np.s_[..., -1], np.s_[::-2, ..., 1:], np.s_[3, 4, 5], np.s_[2:2]],
    ids=str,
)
def test_a_view_is_indexed_like_its_array(agent, trainer, key):
    source = np.arange(1, 211, dtype=np.float32).reshape(5, 6, 7)
    target = np.zeros_like(source[key])
    peer, region = offer(agent, trainer, source, target)
    peer.read(target, region.view[key]).wait(SECONDS)
    assert np.array_equal(target, source[key])


def test_bad_views_are_refused(agent, trainer):
    peer, region = offer(agent, trainer, np.ones((4, 4)))
    for key, error in [((0, 0, 0), ArgumentError), (4, ArgumentError), ([0], TypeError)]:
        with pytest.raises(error):
            region.view[key]
    with pytest.raises(ArgumentError, match="not made from a tensor"):
        agent.register(bytearray(8)).view[0]
    with pytest.raises(ArgumentError, match="elements that overlap"):
        peer.read(agent.register(torch.zeros(4, dtype=torch.float64).expand(4, 4)), region)


def test_shards_move_in_few_pieces_and_a_large_transposition_is_refused(agent, trainer):
    full, shard, turned = torch.rand(1100, 1000), torch.zeros(1100, 500), torch.zeros(1000, 1100)
    peer, region = offer(agent, trainer, full, shard, turned)
    with peer.read(shard, region.view[:, 500:]) as transfer:
        assert transfer.info.pieces == 1100
    assert torch.equal(shard, full[:, 500:])
    with pytest.raises(ArgumentError, match="1100000 pieces of 4 bytes"):
        peer.read(turned.t(), region)
    trainer.register(full.t(), "turned")
    agent.add_peer(trainer.metadata())
    with peer.read(turned.view(1100, 1000).t(), peer.region("turned")) as transfer:
        assert transfer.info.pieces == 1
    assert torch.equal(turned.view(1100, 1000), full)


def test_sides_may_be_cut_differently(agent, trainer):
    full, shard, rows = torch.rand(8, 16), torch.zeros(8, 8), torch.zeros(8, 16)
    peer, region = offer(agent, trainer, full, shard, rows)
    peer.read(shard, region.blocks([64 * row for row in range(8)], 32)).wait(SECONDS)
    peer.read([rows[5:], rows[:5]], region).wait(SECONDS)
    assert torch.equal(shard, full[:, :8]) and torch.equal(rows, full.roll(5, 0))
    with pytest.raises(ArgumentError, match=r"\(8, 8\) \+ float32 \(8, 8\)"):
        peer.read([rows[:, :8], rows[:, 8:]], region)
    with pytest.raises(ArgumentError, match="256 bytes and 96 bytes in all"):
        peer.read(shard, Blocks([0, 64, 128], 32, "w"))


def test_nixl_still_wants_lists_that_are_cut_alike():
    layer, data = nixl.nixl_agent("layer"), np.zeros(64, np.uint8)
    layer.register_memory([(data.ctypes.data, 64, 0, "")], "DRAM")
    for here, there in [([(0, 16)], [(32, 8), (48, 8)]), ([(0, 4), (8, 8)], [(32, 8), (48, 4)])]:
        rows = [[(data.ctypes.data + at, n, 0) for at, n in side] for side in (here, there)]
        lists = [layer.get_xfer_descs(each, "DRAM") for each in rows]
        with pytest.raises(nixl.nixlInvalidParamError):
            layer.initialize_xfer("READ", *lists, "layer")


def test_a_name_that_is_registered_anew_with_another_layout_is_refused(agent, trainer):
    square, target = torch.rand(4, 4), torch.zeros(4, 4)
    agent.register(target)
    with trainer.register(square, "w"):
        peer = agent.add_peer(trainer.metadata())
        old = peer.region("w")
        with pytest.raises(ArgumentError, match="deregister it first"):
            trainer.register(square.t(), "w")
    trainer.register(square.t(), "w")
    agent.add_peer(trainer.metadata())
    for stale in (old, old.view[:]):
        with pytest.raises(ArgumentError, match="call region"):
            peer.read(target, stale)


def model(tied=True):
    layers = torch.nn.Sequential(
        torch.nn.Embedding(10, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 10)
    )
    layers.register_buffer("empty", torch.zeros(0, 3))
    layers[1](torch.rand(3, 4))
    if tied:
        layers[2].weight = layers[0].weight
    return layers.state_dict()


def test_a_state_dict_moves_in_one_call_and_tied_tensors_once(agent, trainer):
    theirs, tied, untied = model(), model(), model(tied=False)
    trainer.register(theirs), agent.register(tied), agent.register(untied, "untied.")
    peer = agent.add_peer(trainer.metadata())
    everything = sum(tensor.nbytes for tensor in theirs.values())
    for mine, nbytes in ((tied, everything - 160), (untied, everything)):
        with peer.read(mine) as transfer:
            assert transfer.info.nbytes == nbytes
        assert all(torch.equal(mine[name], theirs[name]) for name in theirs)
    with pytest.raises(ArgumentError, match="'0.weight' and '2.weight' are tied"):
        peer.write(untied)


def test_an_entry_that_does_not_fit_is_named_and_nothing_moves(agent, trainer):
    trainer.register({"a": torch.ones(4), "b": torch.ones(2), "c": bytearray(8)})
    peer = agent.add_peer(trainer.metadata())
    a, b = agent.register({"a": torch.zeros(4), "b": torch.zeros(3)}).values()
    with pytest.raises(ArgumentError, match=r"'b': the local side is float32 \(3,\)"):
        peer.read({"a": a, "b": b})
    with pytest.raises(ArgumentError, match="'c': it has 12 bytes here and 8 there"):
        peer.read({"a": a, "c": b})
    with pytest.raises(NotFoundError, match="'d'"):
        peer.read({"a": a, "d": b})
    with pytest.raises(ArgumentError, match=r"only one side has these names: \['b'\]"):
        peer.read({"a": a, "b": b}, {"a": peer.region("a")})


def test_a_dict_is_registered_whole_or_not_at_all(agent):
    with pytest.raises((ArgumentError, TypeError), match="'extra'"):
        agent.register({"a": torch.zeros(4), "extra": None})
    assert not agent.regions()
    with agent.register(model(), "policy.", read_only=True) as regions:
        assert regions["2.bias"].name == "policy.2.bias" and agent.region("policy.2.bias").read_only
    assert not agent.regions()


def test_peers_are_those_that_are_added_and_alive(agent, trainer):
    assert agent.peer("worker") and agent.peers() == []
    with Agent("another") as another:
        agent.add_peer(trainer.metadata()), agent.add_peer(another.metadata())
        assert [peer.name for peer in agent.peers()] == ["another", "trainer"]
    until(lambda: [peer.name for peer in agent.peers()] == ["trainer"])
    agent.peers()[0].remove()
    assert agent.peers() == []


def test_the_example_syncs_workers_that_restart():
    output = run_python(ROOT / "examples/agent_weights.py")
    assert output.endswith("130000 bytes reached both workers, through 2 restarts\n")
