"""Tensors on the heap: the constructors, freeing, and peers' copies."""

import gc
import time
from unittest import mock

import iris_shmem
import pytest
from ranks import HEAP_BYTES, on_ranks

torch = pytest.importorskip("torch")


@pytest.fixture
def shmem():
    with iris_shmem.iris(HEAP_BYTES, group="self") as context:
        yield context


@pytest.mark.parametrize(
    "name, arguments, options",
    [
        ("zeros", (2, 3), {}),
        ("zeros", (), {"size": (2, 3), "dtype": torch.bfloat16}),
        ("zeros", ((),), {}),
        ("zeros", (4, 0), {}),
        ("ones", ([5],), {"dtype": torch.bool}),
        ("ones", (2, 2), {"dtype": torch.cfloat, "requires_grad": True}),
        ("full", ((3, 1), 7), {}),
        ("full", ((3,), 2.5), {"dtype": torch.float16}),
        ("arange", (7,), {}),
        ("arange", (1, 0, -0.1), {}),
        ("arange", (3, 3), {}),
        ("linspace", (0, 1, 5), {"dtype": torch.float64}),
        ("linspace", (0, 1j, 3), {}),
        ("rand", (4, 5), {}),
        ("randn", ((4, 50),), {"dtype": torch.float16}),
        ("randint", (9, (30,)), {}),
        ("randint", (-5, 5), {"size": (30,), "dtype": torch.int8}),
    ],
)
def test_a_constructor_gives_what_pytorch_does(shmem, name, arguments, options):
    torch.manual_seed(1)
    expected = getattr(torch, name)(*arguments, **options, device=shmem.device)
    torch.manual_seed(1)
    tensor = getattr(shmem, name)(*arguments, **options)
    assert torch.equal(tensor, expected)
    assert (tensor.dtype, tensor.stride()) == (expected.dtype, expected.stride())
    assert (tensor.requires_grad, tensor.is_leaf) == (expected.requires_grad, True)
    assert shmem.is_symmetric(tensor)
    assert shmem.is_symmetric(expected) == (expected.numel() == 0)


def test_memory_formats_are_kept(shmem):
    image = torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert shmem.zeros_like(image).stride() == image.stride()
    assert shmem.empty(image.shape, memory_format=torch.channels_last).stride() == image.stride()
    plain = shmem.zeros_like(image, dtype=torch.int16, memory_format=torch.contiguous_format)
    assert plain.is_contiguous() and plain.dtype == torch.int16 and not plain.any()
    assert shmem.empty_like(image[:, :2]).shape == (2, 2, 4, 5)


def test_random_constructors_take_a_generator_and_a_range(shmem):
    def seeded():
        return torch.Generator(shmem.device).manual_seed(3)

    expected = torch.randn(9, generator=seeded(), device=shmem.device)
    assert torch.equal(shmem.randn(9, generator=seeded()), expected)
    values = shmem.uniform((1000,), 2, 3)
    assert 2 <= values.min() < 2.1 and 2.9 < values.max() <= 3


def test_out_is_filled_in_place(shmem):
    out = shmem.zeros(6)
    assert shmem.ones(2, 3, out=out).data_ptr() == out.data_ptr() and out.sum() == 6
    with pytest.raises(iris_shmem.ArgumentError, match="has 6 elements"):
        shmem.ones(7, out=out)
    with pytest.raises(iris_shmem.ArgumentError, match="not on the symmetric heap"):
        shmem.ones(6, out=out.clone())


def test_bad_arguments_name_their_cause(shmem):
    with pytest.raises(iris_shmem.ArgumentError, match="device is meta, but this rank's heap"):
        shmem.zeros(1, device="meta")
    with pytest.raises(iris_shmem.ArgumentError, match="strided"):
        shmem.zeros(1, layout=torch.sparse_coo)
    with pytest.raises(RuntimeError, match="negative"):
        shmem.zeros(-1)
    with pytest.raises(MemoryError, match="raise the heap_size option"):
        shmem.zeros(HEAP_BYTES + 1, dtype=torch.int8)
    assert shmem.zeros(HEAP_BYTES, dtype=torch.int8).numel() == HEAP_BYTES


@on_ranks(3)
def test_a_peer_view_shows_that_ranks_copy_of_any_view(shmem):
    def of_rank(rank):
        return torch.arange(60, device=shmem.device).view(3, 4, 5) + 100 * rank

    _, tensor = shmem.zeros(1), shmem.empty(3, 4, 5, dtype=torch.int64)
    tensor.copy_(of_rank(shmem.get_rank()))
    shmem.barrier()
    for rank in range(3):
        for cut in (
            lambda t: t,
            lambda t: t[1:, ::2, 3].t(),
            lambda t: t[2, 3, 4],
            lambda t: t[:0],
        ):
            assert torch.equal(shmem.peer_view(cut(tensor), rank), cut(of_rank(rank)))
        distance = shmem.peer_view(tensor, rank).data_ptr() - tensor.data_ptr()
        assert distance == shmem.get_heap_bases()[rank] - shmem.heap_bases[shmem.cur_rank]
    with pytest.raises(iris_shmem.ArgumentError, match="ranks are 0 to 2"):
        shmem.peer_view(tensor, 3)
    with pytest.raises(iris_shmem.ArgumentError, match="not in this context's heap"):
        shmem.peer_view(tensor.clone(), 0)


@on_ranks()
def test_a_slow_ranks_fill_does_not_erase_a_peers_write(shmem):
    def slow_ones(*arguments, ones=torch.ones, **options):
        time.sleep(0.2 * ("out" in options) * shmem.cur_rank)
        return ones(*arguments, **options)

    with mock.patch.object(torch, "ones", slow_ones):
        tensor = shmem.ones(2)
    shmem.peer_view(tensor, 1 - shmem.cur_rank)[0] = 5
    shmem.barrier()
    assert tensor.tolist() == [5, 1]


@on_ranks()
def test_collected_tensors_make_room_whenever_each_rank_drops_them(shmem):
    for round in range(50):
        tensor = shmem.zeros(HEAP_BYTES // 2 + 1, dtype=torch.int8)
        assert tensor[round] == 0
        tensor[round + 1] = 1
        if shmem.cur_rank == 0:
            del tensor
        shmem.barrier()
        tensor = None


@on_ranks()
def test_views_and_peer_views_keep_a_block_from_being_reused(shmem):
    half = HEAP_BYTES // 2 + 1
    for keep in (lambda t: t[5:], lambda t: shmem.peer_view(t, 1)):
        kept = keep(shmem.zeros(half, dtype=torch.int8))
        kept = kept if shmem.cur_rank == 0 else None
        gc.collect(0)
        with pytest.raises(iris_shmem.OutOfMemoryError, match="freed by only some ranks"):
            shmem.zeros(half, dtype=torch.int8)
        del kept


@on_ranks()
def test_one_ranks_mistake_fails_an_allocation_on_all(shmem):
    with pytest.raises(iris_shmem.MismatchError, match="same size"):
        shmem.zeros(1 + shmem.cur_rank)
    with pytest.raises(RuntimeError, match=["failed on rank 1", "negative"][shmem.cur_rank]):
        shmem.zeros(1 - 2 * shmem.cur_rank)
    with pytest.raises(RuntimeError):
        shmem.uniform(3, 0, 1 - 2 * shmem.cur_rank)
    assert shmem.all_reduce(shmem.ones(1)).item() == 2
