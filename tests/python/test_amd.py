"""The surface of AMD's Iris: its layouts, groups, fused multiplications and device context."""

import json
import sys
import tempfile
from pathlib import Path

import iris_shmem as iris
import pytest
from ranks import INTERPRETER, on_ranks, run_program

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
dist = torch.distributed


def matrices(shmem, *shape, dtype=torch.float32, seed=0):
    """Every rank's, in whole numbers so that sums are exact, and this rank's on the heap."""
    torch.manual_seed(seed)
    every = torch.randint(-2, 3, (shmem.num_ranks, *shape)).to(shmem.device, dtype)
    return every, shmem.as_symmetric(every[shmem.cur_rank])


def owners_of(shape, tile, owner_of_tile):
    rows, columns = (torch.arange(size) // each for size, each in zip(shape, tile, strict=True))
    return torch.tensor([[owner_of_tile(int(m), int(n)) for n in columns] for m in rows])


@on_ranks(3)
def test_ccl_has_amds_layouts_in_any_group(shmem):
    every, own = matrices(shmem, 11, 6)
    for ranks, group in (([0, 1, 2], None), ([0, 2], dist.new_group([0, 2]))):
        if shmem.cur_rank not in ranks:
            continue
        inputs, rank, size = every[ranks], ranks.index(shmem.cur_rank), len(ranks)
        info = (rank, shmem.cur_rank, size, 0, ranks[1])
        assert iris.ccl.utils.extract_group_info(group, shmem) == info
        out, tall = torch.empty_like(own), own.new_empty(11 * size, 6)
        shmem.ccl.all_reduce(out, own, iris.ccl.ReduceOp.MAX, group)
        assert out.equal(inputs.amax(0))
        shmem.ccl.all_gather(tall, own, group)
        assert tall.equal(inputs.flatten(0, 1))
        shmem.ccl.all_to_all(out, own, group)
        assert out.equal(torch.cat([each.chunk(size, 1)[rank] for each in inputs], 1))
        numbers = [[0, 2], [1, 3], [4, 5]]  # of the tiles, down bands of two
        for distribution, owner in enumerate((lambda n: n % size, lambda n: n // (6 // size))):
            config = iris.ccl.Config(4, 4, 2, all_reduce_distribution=distribution)
            shmem.ccl.reduce_scatter(out.fill_(99), own, group=group, config=config)
            is_own = owners_of((11, 6), (4, 4), lambda m, n, f=owner: f(numbers[m][n])) == rank
            assert out.equal(torch.where(is_own.to(shmem.device), inputs.sum(0), 99))
        shmem.device_barrier(group)
        shmem.barrier(group=group)
    with pytest.raises(iris.Error, match="columns divide" if shmem.cur_rank == 1 else "rank 1"):
        shmem.ccl.all_to_all(*(own[:, : 6 - (shmem.cur_rank == 1)].clone() for _ in range(2)))


@on_ranks(3)
def test_fused_multiplications_are_right_at_any_size_and_again(shmem):
    config = iris.ops.FusedConfig(16, 16, 16, allow_tf32=False)
    cases = ((5, 7, 3, torch.bfloat16), (50, 20, 18, torch.float16), (33, 0, 4, torch.float32))
    for seed, (m, n, k, dtype) in enumerate(cases * 2):
        lefts, left = matrices(shmem, m, k, dtype=dtype, seed=seed)
        rights, right = matrices(shmem, n, k, dtype=dtype, seed=seed + 9)
        bias = lefts[0, :, 0]
        products, out = lefts @ rights.mT, shmem.ones(m, n, dtype=dtype)
        shmem.ops.matmul_all_reduce(out, left, right.t(), bias, config=config)
        assert out.equal(products.sum(0) + 3 * bias[:, None])
        if seed >= 3:
            continue
        iris.ops.matmul_reduce_scatter(shmem, out, left, right.t(), config=config)
        across = -(-n // 16)
        each = -(-m // 16) * across // 3
        owners = owners_of(
            (m, n), (16, 16), lambda i, j, a=across, e=each: min((i * a + j) // e, 2) if e else 2
        )
        assert out.equal(products.sum(0) * (owners == shmem.cur_rank).to(shmem.device))
        tall = shmem.ones(3 * m, n, dtype=dtype)
        shmem.ops.matmul_all_gather(tall, left, right.t(), bias, config=config)
        assert tall.equal((products + bias[:, None]).flatten(0, 1))
        shmem.ops.all_gather_matmul(out, left, rights.mT.flatten(0, 1), config=config)
        assert out.equal(products.sum(0))


@on_ranks()
def test_a_bad_multiplication_fails_on_both_ranks(shmem):
    square = shmem.ones(16, 16)
    for operands, words in (
        ((square.clone(), square, square), "must be on the heap"),
        ((square, square, square[:3]), r"B has the shape \[3, 16\]; expected \[16, any\]"),
        ((square, square.half(), square), "B holds torch.float32"),
        ((square, square.clone().requires_grad_(), square), "no gradient"),
        ((square[:9], square[:9], square), r"rank 0 has matmul_all_reduce of \(16, 16\)"),
    ):
        with pytest.raises(iris.Error, match=words if shmem.cur_rank else "rank 1"):
            shmem.ops.matmul_all_reduce(*(operands if shmem.cur_rank else [square] * 3))


@on_ranks(3)
def test_tile_collectives_take_ragged_edges(shmem):
    from amd_kernels import TILE_CALLS, on_tiles

    (every, own), rank = matrices(shmem, 6, 15), shmem.cur_rank
    is_own = owners_of((6, 15), (4, 8), lambda m, n: min(2 * m + n, 2)) == rank
    others = {
        "reduce_scatter": every.sum(0) * is_own.to(shmem.device),
        "all_gather_0": torch.cat(list(every), 0),
        "all_gather_1": torch.cat(list(every), 1),
        "gather": every[2],
        "all_to_all": torch.cat([each.chunk(3, 1)[rank] for each in every], 1),
    }
    for call in TILE_CALLS:
        expected = others.get(call, every.sum(0))
        out, locks = shmem.zeros_like(expected), shmem.zeros(4, dtype=torch.int32)
        on_tiles[(2,)](own, out, locks, shmem.get_device_context(), 6, 15, rank, 3, call)
        shmem.barrier()
        assert out.equal(expected), call


@on_ranks(timeout=1.5)
def test_a_tile_that_never_comes_is_an_error(shmem):
    from amd_kernels import on_tiles

    data, locks = shmem.zeros(4, 8), shmem.zeros(1, dtype=torch.int32)
    if shmem.cur_rank == 0:
        on_tiles[(1,)](data, data, locks, shmem.get_device_context(), 4, 8, 0, 2, "one_shot")
        with pytest.raises(iris.TimeoutError, match="== 1"):
            shmem.synchronize()
    dist.barrier()


@on_ranks()
def test_the_device_contexts_methods_and_their_trace(shmem):
    from amd_kernels import every_method

    cells = shmem.full((5, 16), 12, dtype=torch.int32)
    times, rank = shmem.zeros(2, dtype=torch.int64), shmem.cur_rank
    shmem.tracing.enable(max_events=1)
    every_method[(1,)](cells, times, shmem.get_device_context(), rank, 2)
    shmem.barrier()
    changed = [17, 7, 5, 4, 13, 9, 5, 12]
    assert cells[:, :9].tolist() == [[*changed, rank ^ (row % 2 == 0)] for row in range(5)]
    assert 0 < times[0] < times[1]
    with tempfile.TemporaryDirectory() as folder:
        shmem.tracing.export(f"{folder}/trace.json", merge=True)
        names = ["trace_rank1.json"] if rank else ["trace.json", "trace_rank0.json"]
        assert sorted(path.name for path in Path(folder).iterdir()) == names
        events = json.loads(Path(folder, names[0]).read_text())["traceEvents"]
    details = {"pid_m": 1, "pid_n": 2, "target_rank": 0, "payload_size": 36}
    assert len(events) == 4 - 2 * rank
    assert (events[-1]["name"], events[-1]["pid"], events[-1]["args"]) == ("get", 1, details)


PROGRAM = """
import iris, iris.ops as ops, logging, numpy, torch
from iris.ccl import Config
from iris.device.utils import read_realtime
from iris.ops.matmul_reduce_scatter import matmul_reduce_scatter

assert ops.matmul_reduce_scatter is matmul_reduce_scatter and iris.hip.get_num_xcc() >= 1
shmem = iris.iris(1 << 20, "vmem")
assert isinstance(shmem.broadcast(torch.ones(2), src=0), numpy.ndarray)
assert shmem.broadcast(["a"], 0) == ["a"] and shmem.is_symmetric(shmem.zeros(0))
assert shmem.rand(((2, 3),), pin_memory=True).shape == (2, 3)
shmem.info("said once")
try:
    shmem.as_symmetric(torch.ones(2))
except iris.UnsupportedError as error:
    print(error)
"""


def test_iris_run_makes_import_iris_work():
    command = (sys.executable, "-m", "iris_shmem.run", sys.executable, "-c", PROGRAM)
    printed = run_program(*command, **INTERPRETER)
    assert "INFO  [Iris] [0/1] said once\n" in printed and "it can only copy" in printed
