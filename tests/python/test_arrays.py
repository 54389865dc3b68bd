"""The heap through NumPy and DLPack, and copies and signals from the host."""

import os
import sys

import iris_shmem
import numpy as np
import pytest
from ranks import cpu_only, needs_ucx, on_ranks, run_program

pytestmark = cpu_only


@pytest.fixture
def shmem():
    with iris_shmem.iris(1 << 20, group="self") as context:
        yield context


def test_numpy_is_the_only_dependency():
    program = """if True:
        import sys
        sys.modules.update(torch=None, triton=None, mpi4py=None)
        import iris_shmem, numpy
        shmem = iris_shmem.iris(1 << 20)
        array = shmem.array((2, 3), "int32")
        array += 4
        print(numpy.from_dlpack(shmem.buffer(2, "float16")), shmem.all_reduce(array).sum())
        print(shmem.broadcast(array).shape, iris_shmem.do_bench(shmem.barrier) > 0)
        for attempt in (lambda: shmem.zeros(1), lambda: iris_shmem.store):
            try:
                attempt()
            except (ImportError, iris_shmem.UnsupportedError) as error:
                print(error)
    """
    output = run_program(sys.executable, "-c", program)
    assert output.startswith("[0. 0.] 24\n(2, 3) True\ntensors need PyTorch")
    assert "store needs Triton" in output


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "complex64"])
def test_a_buffer_is_adopted_without_a_copy(shmem, dtype):
    buffer = shmem.buffer((2, 3), dtype)
    for array in (np.from_dlpack(buffer), np.asarray(buffer)):
        assert (array.ctypes.data, array.shape, array.dtype) == (buffer.address, (2, 3), dtype)
    assert not hasattr(buffer, "__cuda_array_interface__")


def test_bfloat16_goes_through_dlpack_only(shmem, torch):
    buffer = shmem.buffer(4, "bfloat16")
    assert torch.from_dlpack(buffer).dtype == torch.bfloat16
    with pytest.raises(BufferError, match="no bfloat16"):
        np.asarray(buffer)


def test_a_capsule_keeps_memory_until_it_is_dropped_used_or_not(shmem):
    for keep in (
        lambda b: b.__dlpack__(),
        lambda b: b.__dlpack__(max_version=(1, 0)),
        np.from_dlpack,
    ):
        kept = keep(shmem.buffer(1 << 20))
        with pytest.raises(iris_shmem.OutOfMemoryError):
            shmem.buffer(1)
        del kept


def test_bad_shapes_and_types_are_refused(shmem):
    for attempt, cause in [
        (lambda: shmem.array(-1), "negative"),
        (lambda: shmem.array((1 << 40, 1 << 40)), "larger than any heap"),
        (lambda: shmem.array(1, object), "objects"),
        (lambda: shmem.buffer(1, "U3"), "DLPack has no type"),
        (lambda: shmem.buffer(6).view((2,), "int32"), "does not fit 6 bytes"),
    ]:
        with pytest.raises(iris_shmem.Error, match=cause):
            attempt()


@on_ranks()
def test_arrays_have_peer_views_too(shmem):
    array, peer = shmem.array((4, 5), np.int16), 1 - shmem.cur_rank
    array[:] = np.arange(20).reshape(4, 5) + 100 * shmem.cur_rank
    buffer = shmem.buffer((2, 2), "int32")
    np.asarray(shmem.peer_view(buffer, peer))[1, 0] = 7 + peer
    shmem.barrier()
    expected = np.arange(20).reshape(4, 5) + 100 * peer
    np.testing.assert_array_equal(shmem.peer_view(array[::-2, 1:], peer), expected[::-2, 1:])
    assert np.asarray(buffer).tolist() == [[0, 0], [7 + shmem.cur_rank, 0]]


@on_ranks()
def test_data_precedes_its_signal_round_after_round(shmem):
    inbox, flags = shmem.array(1000, np.int32), shmem.array(2, np.uint64)
    peer, fetched = 1 - shmem.cur_rank, np.empty(1000, np.int32)
    for round in range(1, 200):
        sent = np.arange(1000, dtype=np.int32) * round + shmem.cur_rank
        shmem.write(inbox, sent, peer)
        shmem.signal(flags[:1], round, peer)
        shmem.wait(flags[:1], round, "eq")
        shmem.read(fetched, inbox, peer)
        assert (fetched == sent).all() and (inbox - peer == sent - shmem.cur_rank).all()
        shmem.signal(flags[1:], 2, peer, "add")
        shmem.wait(flags[1:], 2 * round)


@on_ranks()
def test_atomics_hand_out_each_ticket_once(shmem):
    count, peak = shmem.array(1, np.int32), shmem.array(1, np.float64)
    tickets = np.array([shmem.atomic(count, -1, 0) for _ in range(500)], np.int32)
    shmem.atomic(peak, 0.5 + shmem.cur_rank, 1, "max")
    both = shmem.all_gather(np.empty(1000, np.int32), tickets)
    assert sorted(-both) == list(range(1000)) and shmem.atomic(peak, 0, 1, "load") == 1.5
    assert shmem.atomic(count, 7, 0, "cas", expected=3) == -1000
    if shmem.cur_rank == 1:
        assert shmem.atomic(count, 7, 1, "cas", expected=0) == 0 and count[0] == 7


def test_bad_copies_and_signals_are_refused(shmem):
    flags = shmem.array(2, np.int64)
    for attempt, cause in [
        (lambda: shmem.write(flags, b"short", 0), "remote has 16 bytes and local has 5"),
        (lambda: shmem.read(bytes(16), flags, 0), "local is read-only"),
        (lambda: shmem.write(flags.copy(), bytes(16), 0), "not in this rank's heap"),
        (lambda: shmem.signal(flags, 1, 0), "one int64"),
        (lambda: shmem.signal(flags[:1], -1, 0), "value is -1"),
        (lambda: shmem.signal(flags[:1], 1, 1), "ranks are 0 to 0"),
        (lambda: shmem.atomic(flags, 1, 0), "one element"),
        (lambda: shmem.atomic(flags[:1], 1.5, 0), "does not fit int64"),
        (lambda: shmem.atomic(flags[:1], 1, 0, "cas"), "goes with"),
        (lambda: shmem.atomic(flags[:1].copy(), 1, 0), "heap"),
        (lambda: shmem.wait(flags[:1], 1, ">="), "cmp is '>='"),
    ]:
        with pytest.raises(iris_shmem.ArgumentError, match=cause):
            attempt()


@needs_ucx
@on_ranks()
def test_a_rank_behind_the_network_is_reached_by_copies_and_not_by_views(_):
    os.environ.update(IRIS_TRANSPORT="ucx", UCX_NET_DEVICES="lo", UCX_TLS="tcp")
    with iris_shmem.iris(1 << 20) as shmem:
        array, peer = shmem.array(3, np.int64), 1 - shmem.cur_rank
        assert shmem.is_mapped(shmem.cur_rank) and not shmem.is_mapped(peer)
        with pytest.raises(iris_shmem.UnsupportedError, match="through the network"):
            shmem.peer_view(array, peer)
        shmem.write(array, np.arange(3) + 10 * peer, peer)
        shmem.barrier()
        assert array[2] == 2 + 10 * shmem.cur_rank
        assert shmem.all_reduce(array).tolist() == [10, 12, 14]
