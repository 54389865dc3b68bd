"""Operands whose bytes are not their values, within a rank and between ranks, are refused."""

import iris_shmem
import numpy as np
import pytest
from iris_shmem import ArgumentError, MismatchError
from ranks import cpu_only, on_ranks

torch = pytest.importorskip("torch")

pytestmark = cpu_only


@pytest.fixture
def shmem():
    with iris_shmem.iris(1 << 20, group="self") as context:
        yield context


class Wrapper(torch.Tensor):
    """Made as DTensor is: a null storage, with an offset."""

    @staticmethod
    def __new__(cls):
        return cls._make_wrapper_subclass(cls, (4,), (1,), storage_offset=32)

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError


def shrunk_to(nbytes):
    tensor = torch.ones(1 << 20)[-4:]
    tensor.untyped_storage().resize_(nbytes)
    return tensor


def fake():
    """Made as FakeTensor is, whose own mode takes seconds to import."""
    subclass = type("Fake", (torch.Tensor,), {"is_cpu": True})
    return torch.Tensor._make_subclass(subclass, torch.ones(4, device="meta"))


def shrunk_with_gaps():
    view = torch.ones(8)[::2]
    view.untyped_storage().resize_(24)
    return view


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make, cause",
    [
        (Wrapper, "no plain memory"),
        (fake, "no plain memory"),
        (lambda: torch.ones(4).to_sparse(), "no plain memory"),
        (lambda: torch.ones(4, device="meta"), "neither the CPU nor a GPU"),
        (lambda: shrunk_to(0), "larger than its storage"),
        (lambda: shrunk_to(64), "larger than its storage"),
        (shrunk_with_gaps, "larger than its storage"),
        (lambda: torch.empty(16, dtype=torch.qint8), "quantized"),
        (lambda: np.zeros(2, [("field", object)]), "pointers"),
    ],
)
def test_what_has_no_bytes_of_its_own_is_refused(shmem, make, cause):
    remote, operand = shmem.buffer(16), make()
    for call in (shmem.all_reduce, shmem.broadcast_, lambda local: shmem.read(local, remote, 0)):
        with pytest.raises(ArgumentError, match=cause):
            call(operand)


def test_a_lazy_view_is_resolved_unless_it_is_the_remote_side(shmem):
    remote = shmem.zeros(1, dtype=torch.cfloat)
    shmem.write(remote, torch.tensor([1 + 2j]).conj(), 0)
    assert shmem.all_reduce(remote.conj().imag, out=torch.zeros(1)).item() == 2
    with pytest.raises(ArgumentError, match="lazy"):
        shmem.read(remote.clone(), remote.conj(), 0)


def test_a_value_whose_storage_is_gone_is_not_broadcast(shmem):
    with pytest.raises(ArgumentError, match="larger than its storage"):
        shmem.broadcast([shrunk_to(0)])


def test_a_copy_needs_one_type_and_shape_or_plain_bytes(shmem):
    remote, values = shmem.array((2, 3), np.float32), np.arange(6, dtype=np.float32).reshape(2, 3)
    for local, cause in [
        (values.astype(np.int32), "remote holds float32 and local int32"),
        (values.astype(">f4"), "remote holds float32 and local >f"),
        (values.view(np.uint8), "local uint8"),
        (torch.ones(3, 2), r"shape \(2, 3\) and local \(3, 2\)"),
        (values.reshape(6), r"local \(6,\)"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            shmem.write(remote, local, 0)
        with pytest.raises(ArgumentError, match=cause):
            shmem.read(local, remote, 0)
    assert not remote.any()
    for local in (values[None], torch.from_numpy(values), values.tobytes()):
        remote[:] = 0
        shmem.write(remote, local, 0)
        assert (remote == values).all()
    raw = shmem.buffer(24)
    shmem.write(raw, values, 0)
    assert bytes(raw) == values.tobytes()


def test_arguments_that_could_be_misread_are_refused(shmem):
    remote, local = shmem.array(2, np.int64), np.ones(2, np.int64)
    for attempt, cause in [
        (lambda: shmem.write(local, remote, 0), r"write\(remote, local, rank\)"),
        (lambda: shmem.write(remote, local, False), "no rank False"),
        (lambda: shmem.peer_view(remote, False), "no rank False"),
        (lambda: shmem.broadcast_(local, False), "no rank False"),
        (lambda: shmem.array([True, True]), "the shape is"),
        (lambda: shmem.array(torch.tensor([True])), "the shape is"),
        (lambda: shmem.buffer({3, 2}), "the shape is"),
        (lambda: iris_shmem.iris(True), "heap_size is True"),
        (lambda: iris_shmem.iris(timeout=True), "timeout is True"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            attempt()
    with pytest.raises(TypeError):
        shmem.randint(low=5, size=(2,))
    shmem.write(shmem.array(torch.tensor(2), np.int64), local, torch.tensor(0))
    shmem.signal(remote[:1], torch.tensor(5), np.int64(0))
    assert remote.tolist() == [5, 0]


@on_ranks()
def test_types_that_differ_between_ranks_are_a_mismatch(shmem):
    for types in [
        (torch.float32, torch.int32),
        (torch.float16, torch.bfloat16),
        (torch.bool, torch.uint8),
        (torch.float8_e4m3fn, torch.float8_e5m2),
    ]:
        mine = torch.ones(4).to(types[shmem.cur_rank])
        name = str(types[1]).removeprefix("torch.")
        for call, operands in [
            (shmem.broadcast_, [mine]),
            (shmem.all_gather, [mine.new_empty(8), mine]),
            (shmem.all_to_all, [mine, mine]),
        ]:
            with pytest.raises(MismatchError, match=f"rank 1 called .* of {name}"):
                call(*operands)
        assert mine.float().tolist() == [1] * 4
    mixed = np.zeros(2, np.float32) if shmem.cur_rank else torch.ones(2)
    assert shmem.broadcast_(mixed).tolist() == [1, 1]


@on_ranks()
def test_pieces_lie_along_the_first_dimension(shmem):
    piece = torch.full((2, 3), shmem.cur_rank)
    for shape in [(12,), (4, 3), (2, 2, 3)]:
        whole = shmem.all_gather(piece.new_empty(shape), piece)
        assert whole.view(-1).tolist() == [0] * 6 + [1] * 6
        assert torch.equal(shmem.reduce_scatter(piece.new_empty(2, 3), whole), 2 * piece)
    for attempt in [
        lambda: shmem.all_gather(torch.empty(2, 6), torch.ones(2, 3)),
        lambda: shmem.all_gather(torch.empty(4, 2), torch.ones(4)),
        lambda: shmem.reduce_scatter(torch.empty(3, 2), torch.ones(3, 4)),
        lambda: shmem.all_to_all(torch.empty(3, 2), torch.ones(3, 2)),
        lambda: shmem.all_reduce(torch.ones(2, 3), out=torch.empty(3, 2)),
    ]:
        with pytest.raises(ArgumentError, match="the input has the shape"):
            attempt()
    with pytest.raises(ArgumentError, match="holds >f and the output >i"):
        shmem.all_to_all(np.zeros(2, ">i4"), np.zeros(2, ">f4"))


@on_ranks()
def test_an_allocation_has_one_form_on_all_ranks(shmem):
    rank, square = shmem.cur_rank, torch.ones(2, 2)
    for attempt, cause in [
        (lambda: shmem.array(2, ("f4", "i4")[rank]), r"of float32 and rank 1 for \(2,\) of int32"),
        (lambda: shmem.buffer([(2, 3), (3, 2)][rank]), r"rank 1 for \(3, 2\) of uint8"),
        (lambda: shmem.zeros_like(square.t() if rank else square), r"with strides \(1, 2\)"),
    ]:
        with pytest.raises(MismatchError, match=cause):
            attempt()
    mixed = shmem.ones(2) if rank else shmem.array(2, "float32")
    assert shmem.peer_view(mixed, 1).tolist() == [1, 1]
    assert shmem.all_reduce(mixed).tolist() == [1, 1]
