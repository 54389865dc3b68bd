"""The context's calls under autograd, torch.compile and the tracers."""

import iris_shmem
import pytest
from ranks import on_ranks

torch = pytest.importorskip("torch")
Op = torch.distributed.ReduceOp

ROWS = [1, 0, 2]
REDUCERS = {"sum": torch.sum, "avg": torch.mean, "product": torch.prod, "max": torch.amax}


def calls(shmem):
    """Each as a function of this rank's input, and as one of all inputs that gives a rank's result."""
    new = lambda x, rows: x.new_zeros(rows, 2)  # noqa: E731
    own = shmem.cur_rank
    for op, reduce in REDUCERS.items():
        yield lambda x, op=op: shmem.all_reduce(x, op), lambda xs, r, f=reduce: f(xs, 0)
        yield (
            lambda x, op=op: shmem.reduce(x, 1, op),
            lambda xs, r, f=reduce: f(xs, 0) if r == 1 else xs[r],
        )
        yield (
            lambda x, op=op: shmem.reduce_scatter(new(x, ROWS[own]), x, op, sizes=ROWS),
            lambda xs, r, f=reduce: f(xs, 0).split(ROWS)[r],
        )
        if op != "avg":
            yield lambda x, op=op: shmem.scan(x, op), lambda xs, r, f=reduce: f(xs[: r + 1], 0)
    yield lambda x: shmem.all_reduce(x.t(), Op.PREMUL_SUM(0.5)), lambda xs, r: xs.sum(0).t() / 2
    yield lambda x: shmem.broadcast_(x, 2), lambda xs, r: xs[2]
    yield lambda x: shmem.all_gather(new(x, 9), x), lambda xs, r: xs.view(9, 2)
    yield lambda x: shmem.all_to_all(new(x, 3), x), lambda xs, r: xs[:, r]
    yield (
        lambda x: shmem.all_to_all(new(x, 3 * ROWS[own]), x, [ROWS[own]] * 3, ROWS),
        lambda xs, r: xs.split(ROWS, 1)[r].reshape(-1, 2),
    )
    yield lambda x: shmem.scatter(new(x, 1), x, 1), lambda xs, r: xs[1, r : r + 1]
    yield (
        lambda x: shmem.gather(None if own else new(x, 9), x),
        lambda xs, r: xs.new_zeros(0) if r else xs.view(9, 2),
    )


@on_ranks(3)
def test_gradients_are_those_of_the_sum_of_all_losses(shmem):
    torch.manual_seed(0)
    values = torch.randint(-1, 3, (3, 3, 2), dtype=torch.float64).to(shmem.device)  # ties and zeros

    def loss(result, rank):
        return (result * (rank + 1)).sin().sum()

    for index, (call, model) in enumerate(calls(shmem)):
        everyone, own = values.clone().requires_grad_(), values[shmem.cur_rank].clone()
        sum(loss(model(everyone, rank), rank) for rank in range(3)).backward()
        result = call(own.requires_grad_() * 1)
        loss(result, shmem.cur_rank).backward()
        torch.testing.assert_close(result, model(values, shmem.cur_rank), msg=f"call {index}")
        torch.testing.assert_close(own.grad, everyone.grad[shmem.cur_rank], msg=f"call {index}")


@on_ranks()
def test_overwriting_what_autograd_saved_is_noticed(shmem):
    from torch.utils.checkpoint import checkpoint

    weight, data = (torch.ones(2, device=shmem.device) for _ in range(2))
    product = weight.requires_grad_() * data
    shmem.all_reduce(data)
    for result in (product, shmem.all_reduce(weight.sigmoid())):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()
    assert shmem.all_reduce(weight).is_leaf and weight.tolist() == [2, 2]
    again = checkpoint(lambda x: shmem.all_reduce(x) * 2, weight * 1, use_reentrant=True)
    with pytest.raises(RuntimeError, match="leaf Variable that requires grad"):
        again.sum().backward()


@on_ranks()
def test_any_layout_and_complex_numbers(shmem):
    rank, image = shmem.cur_rank, torch.arange(24.0, device=shmem.device).view(1, 2, 3, 4)
    for view in (image.to(memory_format=torch.channels_last), image.mT, (image * 1j).conj()):
        assert torch.equal(shmem.all_reduce(view.clone(), Op.AVG), view)
    gaps = torch.zeros(4, 2, device=shmem.device)
    shmem.all_gather(gaps[:, 0], image[0, :, 0, rank])
    assert gaps.t().tolist() == [[0, 12, 1, 13], [0] * 4]
    shmem.recv(gaps[:, 1], 0) if rank else shmem.send(gaps[:, 0], 1)
    assert gaps[:, 1].tolist() == ([0, 12, 1, 13] if rank else [0] * 4)
    inbox = shmem.ones(4)
    shmem.read(gaps[:, 1], inbox, 1 - rank)
    assert gaps.t().tolist() == [[0, 12, 1, 13], [1] * 4]


def exchange(shmem, inbox, flag):
    """It reads the inbox before and after the peer's write, and clears it in between."""
    peer = 1 - shmem.cur_rank

    def step(x):
        before = inbox * 2
        inbox[1:].zero_()
        flag.zero_()
        shmem.stream_barrier()
        shmem.write(inbox[:2], x[:2] + 1, peer)
        shmem.signal(flag, 1, peer)
        shmem.wait(flag, 1)
        after = inbox * 2
        shmem.barrier()
        shmem.read(seen := torch.empty_like(x), inbox, peer)
        shmem.all_reduce(x * 5)  # unused, and the peer makes it too
        return torch.stack([before + after, seen, shmem.all_reduce(x * 2, Op.MAX)])

    return step


def check_exchange(shmem, transform):
    """Only rank 0 is transformed, so a call that is dropped leaves the other waiting."""
    rank, inbox, flag = shmem.cur_rank, shmem.zeros(3), shmem.zeros(1, dtype=torch.int64)
    x = torch.full((3,), rank + 1.0, device=shmem.device)
    step = transform(exchange(shmem, inbox, flag), x)
    for _ in range(2):
        inbox.fill_(7)
        got, sent = 3 - rank, 2 + rank
        assert step(x).tolist() == [[14 + 2 * got] * 2 + [14], [sent, sent, 0], [4] * 3]
        assert inbox.tolist() == [got, got, 0]


@on_ranks(timeout=150)
def test_compiled_code_keeps_its_accesses_in_order(shmem):
    for options in ({"fullgraph": True}, {"backend": "aot_eager"}):
        torch.compiler.reset()
        check_exchange(
            shmem, lambda f, x, o=options: f if shmem.cur_rank else torch.compile(f, **o)
        )

    def square(x):
        return shmem.all_reduce(x * x).sum()

    x = torch.full((2,), shmem.cur_rank + 1.0, device=shmem.device, requires_grad=True)
    (square if shmem.cur_rank else torch.compile(square, backend="aot_eager", fullgraph=True))(
        x
    ).backward()
    assert x.grad.tolist() == (4 * x).tolist()
    if shmem.cur_rank == 0:
        opaque = torch.library.custom_op(
            "test::opaque", torch.clone, mutates_args=(), schema="(Tensor x) -> Tensor"
        )
        opaque.register_fake(torch.empty_like)
    inbox = shmem.zeros(1)
    if shmem.cur_rank == 0:
        with pytest.raises(RuntimeError, match="could be moved past it"):
            torch.compile(lambda: (shmem.barrier(), opaque(inbox)), fullgraph=True)()


@on_ranks(timeout=150)
def test_a_compiled_collective_orders_accesses_and_names_its_rank(shmem):
    inbox = shmem.zeros(2)
    outbox = shmem.peer_view(inbox, 1 - shmem.cur_rank)

    def step(x):
        outbox.copy_(x)
        shmem.all_reduce(x * 0)
        return inbox + 1

    x = torch.full((2,), shmem.cur_rank + 1.0, device=shmem.device)
    assert torch.compile(step, backend="aot_eager")(x).tolist() == [3 - shmem.cur_rank] * 2
    names = [None, None]  # a cached graph of one rank must not serve another
    torch.distributed.all_gather_object(names, shmem._name)
    assert names[0] != names[1]


@on_ranks()
def test_no_tracer_drops_a_call(shmem):
    from torch.fx.experimental.proxy_tensor import make_fx

    def with_fx(step, x):
        module = make_fx(step)(x)
        module.graph.eliminate_dead_code()
        module.recompile()
        return module

    check_exchange(shmem, with_fx)
    with pytest.raises(iris_shmem.UnsupportedError, match="use send"):
        make_fx(lambda x: shmem.isend(x, 0).wait())(torch.ones(1, device=shmem.device))
    with pytest.raises(iris_shmem.UnsupportedError, match="use make_fx"):
        torch.fx.symbolic_trace(lambda x: (shmem.barrier(), x))

    class Sum(torch.nn.Module):
        def forward(self, x):
            shmem.stream_barrier()
            return shmem.all_reduce(x + 1)

    x = torch.ones(2, device=shmem.device)
    module = torch.export.export(Sum(), (x,)).module()
    assert (Sum() if shmem.cur_rank else module)(2 * x).tolist() == [6, 6]


def test_a_graph_of_a_closed_context_says_so():
    from torch.fx.experimental.proxy_tensor import make_fx

    with iris_shmem.iris(4096, group="self") as shmem:
        x = torch.ones(2, device=shmem.device)
        module = make_fx(lambda x: shmem.all_reduce(x))(x)
    with pytest.raises(iris_shmem.ArgumentError, match="closed"):
        module(x)
