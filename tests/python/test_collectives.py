"""Collectives on tensors, broadcast() of values, the log calls and do_bench."""

import logging
import time

import iris_shmem
import numpy as np
import pytest
from ranks import on_ranks

torch = pytest.importorskip("torch")

REDUCIBLE = [torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64]


def data(shmem, rank, count, dtype=torch.int32):
    return ((torch.arange(count, device=shmem.device) * (rank + 3)) % 61 - 9 * rank).to(dtype)


def everyones(shmem, count, dtype=torch.int32):
    return torch.stack([data(shmem, rank, count, dtype) for rank in range(shmem.num_ranks)])


@on_ranks(3)
def test_reductions_are_exact_on_and_off_the_heap(shmem):
    operations = {"sum": torch.sum, "min": torch.amin, torch.distributed.ReduceOp.MAX: torch.amax}
    for dtype in REDUCIBLE:
        for count in (0, 3, 30000):
            mine = data(shmem, shmem.cur_rank, count, dtype)
            for op, reduce in operations.items():
                expected = reduce(everyones(shmem, count, dtype), 0).to(dtype)
                on_heap = shmem.empty_like(mine).copy_(mine)
                assert shmem.all_reduce(on_heap, op) is on_heap and torch.equal(on_heap, expected)
                assert torch.equal(shmem.all_reduce(mine, op, out=torch.empty_like(mine)), expected)
                piece = shmem.reduce_scatter(mine.new_empty(count // 3), mine, op)
                assert torch.equal(piece, expected.view(3, count // 3)[shmem.cur_rank])


@on_ranks(3)
def test_pieces_go_to_the_right_ranks(shmem):
    for count, dtype in ((3, torch.int8), (30000, torch.int64)):
        rank, everything = shmem.cur_rank, everyones(shmem, count, dtype)
        mine = everything[rank].clone()
        assert torch.equal(shmem.all_gather(shmem.empty_like(everything), mine), everything)
        swapped = shmem.all_to_all(torch.empty_like(mine), mine)
        assert torch.equal(swapped.view(3, -1), everything.view(3, 3, -1)[:, rank])
        assert torch.equal(shmem.broadcast_(mine, 2), everything[2])
        shmem.stream_barrier()


@on_ranks(3)
def test_small_types_and_other_ops_agree_with_pytorch(shmem):
    def check(dtype, op, reduce):
        inputs = everyones(shmem, 999, torch.float32).to(dtype)
        result = shmem.all_reduce(inputs[shmem.cur_rank].clone(), op)
        assert torch.equal(result.float(), reduce(inputs).to(dtype).float()), (dtype, op)

    for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.bfloat16):
        check(dtype, "product", lambda inputs: inputs.float().prod(0))
        check(dtype, torch.distributed.ReduceOp.AVG, lambda inputs: inputs.float().sum(0) / 3)
    for dtype in (torch.int8, torch.uint8, torch.int16, torch.bool):
        check(dtype, "sum", lambda inputs: inputs.sum(0))
        check(dtype, "min", lambda inputs: inputs.amin(0))
        check(dtype, "bxor", lambda inputs: inputs[0] ^ inputs[1] ^ inputs[2])


@on_ranks(3)
def test_rooted_and_uneven_calls(shmem):
    rank, everything = shmem.cur_rank, everyones(shmem, 12).view(3, 6, 2)
    mine, sizes = everything[rank].clone(), [1, 0, 5]
    gathered = shmem.gather(torch.empty_like(everything) if rank == 1 else None, mine, 1)
    assert torch.equal(gathered, everything) if rank == 1 else gathered is None
    assert torch.equal(shmem.scatter(torch.empty_like(mine), gathered, 1), mine)
    total = everything.sum(0, dtype=torch.int32)
    assert torch.equal(shmem.reduce(mine.clone(), 2), total if rank == 2 else mine)
    assert torch.equal(shmem.scan(mine.clone(), "max"), everything[: rank + 1].amax(0))
    piece = shmem.reduce_scatter(mine.new_empty(sizes[rank], 2), mine, sizes=sizes)
    assert torch.equal(shmem.all_gather(torch.empty_like(mine), piece, sizes=sizes), total)
    out = shmem.all_to_all(mine.new_empty(3 * sizes[rank], 2), mine, [sizes[rank]] * 3, sizes)
    assert torch.equal(out, everything.split(sizes, 1)[rank].flatten(0, 1))


@on_ranks()
def test_messages_keep_their_tensors_and_name_their_origin(shmem):
    other = 1 - shmem.cur_rank
    sends = [shmem.isend(data(shmem, tag, 50000), other, tag) for tag in range(3)]
    churn = [torch.zeros(50000, dtype=torch.int32) for _ in range(9)]
    assert torch.equal(shmem.recv(churn[0].to(shmem.device), other, 2), data(shmem, 2, 50000))
    for tag in range(2):
        message = shmem.irecv(found := data(shmem, 9, 50000), None, None)
        message.wait()
        assert message.origin == (other, tag) and torch.equal(found, data(shmem, tag, 50000))
    for send in sends:
        send.wait()
    shmem.barrier()
    shmem.send(data(shmem, 0, 4), other)
    with pytest.raises(iris_shmem.MismatchError, match="of float32 .* of int32"):
        shmem.recv(data(shmem, 0, 4, torch.float32), other)
        shmem.synchronize()
    with pytest.raises(iris_shmem.ArgumentError, match="the tag is 2147483648"):
        shmem.send(found, other, 1 << 31)
    shmem.irecv(shmem.zeros(4), other, 7)  # closing ends it


@on_ranks(3)
def test_a_team_works_on_its_parents_tensors(shmem):
    tensor = shmem.full((4,), shmem.cur_rank + 1.0)
    if shmem.cur_rank != 1:
        with shmem.team([2, 0]) as team:
            assert (team.cur_rank, team.num_ranks) == (int(shmem.cur_rank == 0), 2)
            view = team.peer_view(tensor, 0)
            assert team.is_symmetric(tensor) and team.broadcast(shmem.cur_rank) == 2
            assert team.all_reduce(tensor).tolist() == [4] * 4
            with pytest.raises(iris_shmem.ArgumentError, match="no heap of its own"):
                team.zeros(1)
        assert view.tolist() == [4] * 4
    with pytest.raises(iris_shmem.ArgumentError, match="a set has no order"):
        shmem.team({0, 1, 2})
    for _ in range(600):
        shmem.team([shmem.cur_rank])  # dropping it gives its place back
    left_open = shmem.team(range(3))
    shmem.close()
    with pytest.raises(iris_shmem.ArgumentError, match="closed"):
        left_open.barrier()
    left_open.close()


@on_ranks()
def test_one_ranks_bad_operand_fails_all_and_the_next_call_works(shmem):
    good = data(shmem, 0, 8)
    for attempt, cause in [
        (lambda: shmem.all_reduce(good.to(torch.complex64), "max"), "only a sum and an average"),
        (lambda: shmem.all_reduce(good.float(), "bxor"), "no bitwise xor of float32"),
        (lambda: shmem.all_gather(good.clone(), good[:3], sizes=[3, 4]), "add up to the 8 rows"),
        (lambda: shmem.all_gather(good.clone(), good[:3], sizes=[3, 5]), "piece has 5"),
        (lambda: shmem.all_to_all(good.clone(), good, [9, -1], [4, 4]), "sizes are"),
        (lambda: shmem.all_to_all(good.clone(), good, [4, 4]), "must be a sequence"),
        (lambda: shmem.gather(None, good, 1), "of type NoneType"),
        (lambda: shmem.all_reduce(good, "mean"), "op is 'mean'"),
        (lambda: shmem.all_reduce(good, out=good.float()), "holds int32 and the output float32"),
        (lambda: shmem.all_gather(good.clone(), good), "on 2 ranks gives 16"),
        (lambda: shmem.all_to_all(good[:7].clone(), good[:7]), "7 elements do not divide"),
        (lambda: shmem.broadcast_(good, 2), "ranks are 0 to 1"),
        (lambda: shmem.all_reduce([1, 2]), "of type list"),
    ]:
        if shmem.cur_rank == 1:
            with pytest.raises((iris_shmem.ArgumentError, TypeError), match=cause):
                attempt()
        else:
            with pytest.raises(iris_shmem.MismatchError, match="call of rank 1 failed"):
                shmem.all_reduce(good)
                shmem.synchronize()
        assert torch.equal(shmem.all_reduce(good.clone()), 2 * data(shmem, 0, 8))


@on_ranks()
def test_broadcast_keeps_values_and_their_types(shmem):
    def passed(value):
        return shmem.broadcast(value if shmem.cur_rank == 1 else object(), 1)

    plain = [None, True, 1 << 80, -0.0, float("inf"), 1 + 2j, "é", b"\0\xff", bytearray(b"a")]
    plain += [(1, [2, {3}]), {(1, 2): {"list": []}}, np.float32(0.1), np.str_("a"), frozenset()]
    for value in plain + ["x" * length for length in range(230, 245)]:
        assert repr(passed(value)) == repr(value)
    record = np.ones(2, [("a", ">i2"), ("b", "f4", (2,))])
    for array in (np.arange(300000).reshape(3, -1).T, np.zeros((0, 2)), np.array(3), record):
        np.testing.assert_array_equal(passed(array), array, strict=True)
    for tensor in (
        data(shmem, 1, 12, torch.bfloat16).view(3, 4).t(),
        torch.tensor(True),
        torch.ones(0),
    ):
        copy = passed(tensor)
        assert torch.equal(copy, tensor) and copy.dtype == tensor.dtype


@on_ranks()
def test_what_would_need_pickling_fails_on_all_ranks(shmem):
    for value in (range(3), [np.array([None])]):
        with pytest.raises(iris_shmem.ArgumentError, match="on rank 0: cannot broadcast"):
            shmem.broadcast(value)
    with pytest.raises(iris_shmem.ArgumentError, match="root is 2"):
        shmem.broadcast(1, 2)
    for bad in (None, 1 << 40):
        with pytest.raises((TypeError, ValueError) if shmem.cur_rank else iris_shmem.Error):
            shmem.broadcast(1, bad if shmem.cur_rank else 0)
    assert shmem.broadcast(shmem.cur_rank, source_rank=1) == 1


def test_log_calls_name_the_rank_and_follow_the_level(caplog):
    with iris_shmem.iris(1 << 20, group="self") as shmem:
        for log in (shmem.debug, shmem.info, shmem.warning, shmem.error):
            log("100% done")
        iris_shmem.set_logger_level(iris_shmem.ERROR)
        shmem.warning("hidden")
        iris_shmem.set_logger_level(iris_shmem.INFO)
    levels = (logging.INFO, logging.WARNING, logging.ERROR)
    assert caplog.record_tuples == [("iris_shmem", n, "[Iris] [0/1] 100% done") for n in levels]
    assert caplog.records[0].filename == "test_collectives.py"


def test_do_bench_times_only_the_function(monkeypatch):
    now, durations = [0.0], iter([9, 9, 9, 1, 2, 6] * 3)

    def spend(milliseconds):
        now[0] += milliseconds / 1e3

    def bench(**options):
        untimed = lambda: spend(50)  # noqa: E731
        return iris_shmem.do_bench(
            lambda: spend(next(durations)), untimed, untimed, 2, 3, **options
        )

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    assert bench() == pytest.approx(3)
    assert bench(return_mode="all") == pytest.approx([1, 2, 6])
    assert bench(quantiles=[0.5, 0.75]) == pytest.approx([2, 4])
    with pytest.raises(iris_shmem.ArgumentError, match="return_mode"):
        bench(return_mode="fastest")
