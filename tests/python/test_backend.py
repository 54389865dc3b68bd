"""init_process_group("iris"): every call, with results worked out from the ranks' inputs."""

import threading
import weakref
from datetime import timedelta

import pytest
from iris_shmem._bootstrap import poll
from ranks import cpu_only, gpu_only, in_group, needs_ucx, run_group

torch = pytest.importorskip("torch")
dist = torch.distributed
Op = dist.ReduceOp

LAYOUTS = {
    "contiguous": lambda tensor: tensor,
    "transposed": lambda tensor: tensor.t().contiguous().t(),
    "with gaps": lambda tensor: tensor.repeat_interleave(2, 1)[:, ::2],
}


def data(rank, rows, columns, device):
    return (torch.arange(rows * columns, device=device).view(rows, columns) % 7 + rank + 1).float()


def check_collectives(rank, size, device, columns, lay_out, is_async, group=None):
    def call(function, *arguments, **options):
        work = function(*arguments, **options, group=group, async_op=is_async)
        if is_async:
            assert work.wait()

    def of(rank, rows=2):
        return lay_out(data(rank, rows, columns, device))

    def empty(rows=2):
        return of(-9, rows)

    def same(got, expected):
        if isinstance(got, torch.Tensor):
            got, expected = [got], [expected]
        assert all(torch.equal(*pair) for pair in zip(got or [], expected or [], strict=True))

    ranks, root = range(size), size - 1
    everyone, is_root = [of(r) for r in ranks], rank == root
    call(dist.all_reduce, out := of(rank))
    same(out, sum(everyone))
    call(dist.reduce, out := of(rank), group_dst=root, op=Op.MAX)
    same(out, everyone[rank])
    call(dist.reduce, out := of(rank), group_dst=root)
    same(out, sum(everyone) if is_root else of(rank))
    call(dist.broadcast, out := of(rank), group_src=root)
    same(out, of(root))
    call(dist.all_gather_single, out := empty(2 * size), of(rank))
    same(out, torch.cat(everyone))
    call(dist.reduce_scatter_single, out := empty(), of(rank, 2 * size))
    same(out, sum(of(r, 2 * size) for r in ranks).chunk(size)[rank])
    call(dist.all_to_all_single, out := empty(2 * size), of(rank, 2 * size))
    same(out, torch.cat([of(r, 2 * size).chunk(size)[rank] for r in ranks]))
    call(
        dist.gather, of(rank), outs := [empty() for _ in ranks] if is_root else None, group_dst=root
    )
    same(outs, everyone if is_root else None)
    call(dist.scatter, out := empty(), everyone if is_root else None, group_src=root)
    same(out, of(rank))
    for rows in ([2] * size, list(ranks)):
        call(dist.all_gather, outs := [empty(n) for n in rows], of(rank, rows[rank]))
        same(outs, [of(r, rows[r]) for r in ranks])
        call(dist.reduce_scatter, out := empty(rows[rank]), [of(rank + r, rows[r]) for r in ranks])
        same(out, sum(of(rank + r, rows[rank]) for r in ranks))
    sent, received = [(rank + 2 * r) % 3 for r in ranks], [(r + 2 * rank) % 3 for r in ranks]
    pieces, expected = (
        [of(rank + r, sent[r]) for r in ranks],
        [of(rank + r, received[r]) for r in ranks],
    )
    call(dist.all_to_all, outs := [empty(n) for n in received], pieces)
    same(outs, expected)
    call(
        dist.all_to_all_single,
        out := empty(sum(received)),
        lay_out(torch.cat(pieces)),
        received,
        sent,
    )
    same(out, torch.cat(expected))
    call(dist.barrier)


@in_group(3)
def test_every_collective_in_every_layout(rank, size, device):
    for index, lay_out in enumerate(LAYOUTS.values()):
        for columns in (3, 70_001):
            check_collectives(rank, size, device, columns, lay_out, is_async=index == 1)
    check_collectives(rank, size, device, 5, LAYOUTS["contiguous"], is_async=True)


def collectives_and_a_team(rank, size, device):
    check_collectives(rank, size, device, 9001, LAYOUTS["contiguous"], is_async=False)
    group = dist.new_group([0, 2])
    if rank != 1:
        check_collectives(rank // 2, 2, device, 3, LAYOUTS["transposed"], True, group)


@needs_ucx
def test_across_hosts():
    run_group(collectives_and_a_team, 3, variables={"IRIS_TRANSPORT": "ucx"})


@cpu_only
@pytest.mark.parametrize("backend", ["cpu:iris", "cpu:iris,cuda:gloo"])
def test_beside_another_backend(backend):
    run_group(collectives_and_a_team, 3, backend=backend)


@cpu_only
@in_group(2, backend="gloo")
def test_as_a_group_of_a_gloo_job(rank, size, device):
    check_collectives(
        rank, size, device, 3, LAYOUTS["contiguous"], False, dist.new_group(backend="iris")
    )


@in_group(3)
def test_every_type_and_reduction(rank, size, device):
    floats = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn]
    integers = [torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.uint32]
    inputs = torch.tensor([[1, 3, 2], [2, 3, 0], [3, 6, 1]], device=device)
    arithmetic = {Op.SUM: [6, 12, 3], Op.AVG: [2, 4, 1], Op.MIN: [1, 3, 0], Op.MAX: [3, 6, 2]}
    arithmetic[Op.PRODUCT] = [6, 54, 0]
    bitwise = {Op.BAND: [0, 2, 0], Op.BOR: [3, 7, 3], Op.BXOR: [0, 6, 3]}
    cases = [(dtype, *case) for dtype in floats + integers for case in arithmetic.items()]
    cases += [(dtype, *case) for dtype in integers for case in bitwise.items()]
    cases += [(torch.bool, Op.MIN, [1, 1, 0]), (torch.bool, Op.SUM, [1, 1, 1])]
    cases += [
        (torch.complex64, Op.AVG, [2, 4, 1]),
        (torch.float16, Op.PREMUL_SUM(0.5), [3, 6, 1.5]),
    ]
    for dtype, op, expected in cases:
        dist.all_reduce(tensor := inputs[rank].to(dtype, copy=True), op)
        assert tensor.tolist() == torch.tensor(expected).to(dtype).tolist(), (dtype, op)
    whole = torch.full((size,), 1 + 2j, device=device).conj()
    dist.reduce_scatter_single(out := whole.new_empty(1), whole)
    assert out.item() == 3 - 6j
    sparse = (
        torch.eye(4, device=device)[rank].to_sparse() + torch.eye(4, device=device)[0].to_sparse()
    )
    dist.all_reduce(sparse)
    assert sparse.to_dense().tolist() == [4, 1, 1, 0]


@in_group(2)
def test_coalesced_calls_and_gathering_in_place(rank, size, device):
    tensors = [data(rank, rows, 2, device) for rows in (2, 4)]
    with dist._coalescing_manager(device=device, async_ops=True) as manager:
        for tensor in tensors:
            dist.all_reduce(tensor)
    manager.wait()
    assert [t.tolist() for t in tensors] == [
        (2 * data(0, n, 2, device) + 1).tolist() for n in (2, 4)
    ]
    wholes = [torch.zeros(n, device=device) for n in (2, 6)]
    with dist._coalescing_manager():
        for whole in wholes:
            dist.all_gather_single(whole, whole.chunk(2)[rank].fill_(rank + 1))
    assert [whole.tolist() for whole in wholes] == [[1, 2], [1, 1, 1, 2, 2, 2]]
    outs = [torch.zeros(n, device=device) for n in (1, 3)]
    with dist._coalescing_manager():
        for out, whole in zip(outs, wholes):
            dist.reduce_scatter_single(out, whole)
    assert torch.cat(outs).tolist() == [2 * rank + 2] * 4


@pytest.mark.parametrize("size", [2, 3])
def test_outputs_may_share_memory_with_inputs(size):
    run_group(shared_memory, size)


def shared_memory(rank, size, device):
    total = size * (size + 1) // 2
    for count in (2, 100_000):

        def pieces(count=count):
            rows = (rank + 1) * torch.arange(1.0, size + 1, device=device)
            return rows[:, None].repeat(1, count)

        def values(tensors):
            return [tensor.unique().item() for tensor in tensors]

        column = [(r + 1) * (rank + 1) for r in range(size)]
        dist.reduce_scatter(own := pieces()[0], [own] * size)
        assert values([own]) == [total]
        dist.all_gather(outs := list(pieces()), outs[0])
        assert values(outs) == list(range(1, size + 1))
        dist.all_to_all(outs := list(pieces()), outs)
        assert values(outs) == column
        dist.all_to_all((outs := list(pieces()))[::-1], outs)
        assert values(outs[::-1]) == column
        dist.reduce_scatter_single((whole := pieces())[0], whole)
        assert values(whole[:1]) == [total * (rank + 1)]
        dist.all_gather_single(whole := pieces(), whole[0])
        assert values(whole) == list(range(1, size + 1))
        splits = [1] * size if rank else None
        dist.all_to_all_single(whole := pieces(), whole, splits, splits)
        assert values(whole) == column


class Tagged(torch.Tensor):
    pass


@in_group(2)
def test_a_subclass_with_plain_storage_is_a_tensor(rank, size, device):
    dist.all_reduce(tensor := data(0, 2, 3, device).t().as_subclass(Tagged))
    assert torch.equal(tensor, 2 * data(0, 2, 3, device).t())


@cpu_only
@in_group(2)
def test_callbacks_chain_without_end(rank, size, device):
    tensor, done = torch.zeros(1), threading.Event()

    def step(future=None):
        if tensor.item() == 1500:
            return done.set()
        dist.all_reduce(tensor.add_(1), Op.MAX, async_op=True).get_future().add_done_callback(step)

    step()
    assert done.wait(50)


@cpu_only
@in_group(2)
def test_sends_that_nobody_waits_for_let_go_of_their_tensors(rank, size, device):
    kept = []
    for _ in range(40):
        kept.append(weakref.ref(tensor := torch.ones(1 << 20)))
        dist.recv(tensor, 0) if rank else dist.isend(tensor, 1)
    assert poll(lambda: sum(each() is not None for each in kept) <= 6, 30)


@in_group(3)
def test_messages_and_objects(rank, size, device):
    following, previous = (rank + 1) % size, (rank - 1) % size
    out = torch.zeros(50_000, 2, device=device).t()
    ring = [dist.P2POp(dist.isend, data(rank, 2, 50_000, device), following)]
    for work in dist.batch_isend_irecv([*ring, dist.P2POp(dist.irecv, out, previous)]):
        work.wait()
    assert torch.equal(out, data(previous, 2, 50_000, device))
    sends = [
        dist.isend(torch.full((tag,), tag, device=device), following, tag=tag) for tag in (1, 2)
    ]
    for tag in (2, 1):
        assert dist.recv(out := torch.zeros(tag, dtype=int, device=device), tag=tag) == previous
        assert out.tolist() == [tag] * tag
    for work in sends:
        assert len(work.get_future().wait()) == 1
    dist.all_gather_object(objects := [None] * size, {"rank": "x" * rank})
    assert objects == [{"rank": "x" * r} for r in range(size)]
    for step in range(1200):  # more than may be open, and nobody waits for these
        dist.isend(torch.tensor([step], device=device), following)
        dist.recv(out := torch.zeros(1, dtype=int, device=device), previous)
    assert out.item() == 1199


@in_group(3)
def test_groups_overlap_and_come_and_go(rank, size, device):
    dist.all_reduce(torch.zeros(1, device=device))
    groups = {members: dist.new_group(members) for members in [(0, 1), (1, 2), (0, 2)]}
    mine = [members for members in groups if rank in members][:: 1 if rank % 2 else -1]
    tensors = [torch.tensor([1 << rank], device=device) for _ in mine]
    works = [dist.all_reduce(t, group=groups[m], async_op=True) for t, m in zip(tensors, mine)]
    for work, tensor, members in zip(works, tensors, mine):
        assert work.wait() and tensor.item() == sum(1 << member for member in members)
    split = dist.split_group(split_ranks=[[2, 0], [1]])
    dist.all_gather_single(
        out := torch.zeros(split.size(), device=device),
        torch.full((1,), float(rank), device=device),
        split,
    )
    assert out.tolist() == ([1] if rank == 1 else [2, 0])
    for _ in range(20):
        group = dist.new_group()
        dist.all_reduce(tensor := torch.ones(1, device=device), group=group)
        assert tensor.item() == size
        dist.destroy_process_group(group)
    dist.destroy_process_group()
    for thread in threading.enumerate():
        if thread.name == "iris-group":
            thread.join(30)
    with open("/proc/self/maps") as maps:
        assert "memfd:iris" not in maps.read()


@cpu_only
@in_group(2)
def test_an_async_call_runs_while_its_caller_does_not_wait(rank, size, device):
    store = dist.distributed_c10d._get_default_store()
    tensor = torch.ones(100_000)
    if rank == 1:
        store.wait(["started"])
        dist.all_reduce(tensor)
        dist.all_reduce(tensor)
        store.set("done", "")
        return
    work = dist.all_reduce(tensor, async_op=True)

    def again(future):  # as DDP's hooks do
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    future = work.get_future().then(again)
    with pytest.raises(dist.DistBackendError, match="timed out after 0.01 s"):
        work.wait(timedelta(milliseconds=10))
    assert not work.is_completed() and not future.done()
    store.set("started", "")
    store.wait(["done"])
    assert future.wait() is not None and work.is_completed() and tensor.eq(4).all()


@gpu_only
@in_group(2)
def test_streams_follow_nccls_rules(rank, size, device):
    other = torch.cuda.Stream()
    tensor = torch.zeros(1 << 20, device=device)
    dist.all_reduce(tensor)
    torch.cuda._sleep(1 << 28)
    work = dist.all_reduce(tensor.add_(1), async_op=True)
    assert not work.is_completed()
    with torch.cuda.stream(other):
        work.wait()
        assert tensor.eq(2).all()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor, async_op=True).wait()
    graph.replay()
    graph.replay()
    assert tensor.eq(8).all()


@cpu_only
@in_group(1)
def test_it_takes_little_memory(rank, size, device):
    def resident():
        with open("/proc/self/statm") as pages:
            return int(pages.read().split()[1]) * 4096

    dist.destroy_process_group()
    before = resident()
    dist.init_process_group("iris", store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(torch.ones(1 << 18))
    assert resident() - before < 24 << 20
