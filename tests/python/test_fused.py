"""Dispatch, combine and the fused norm, against the same work on one rank."""

import gc

import iris_shmem
import pytest
from ranks import on_ranks

torch = pytest.importorskip("torch")

EXPERTS, TOP_K, HIDDEN, TOKENS = 7, 3, 128, [5, 0, 9]


def new_moe(shmem, dtype=torch.float32, **options):
    sizes = {"num_experts": EXPERTS, "top_k": TOP_K, "hidden": HIDDEN, "max_tokens": 40}
    return shmem.moe(**{**sizes, "dtype": dtype, **options})


def inputs_of(rank, device, dtype=torch.float32):
    """With ids of -1, and repeats."""
    torch.manual_seed(rank)
    x, weights = torch.randn(TOKENS[rank], HIDDEN), torch.rand(TOKENS[rank], TOP_K)
    ids = torch.randint(-1, EXPERTS, (TOKENS[rank], TOP_K))
    return x.to(device, dtype), ids.to(device), weights.to(device)


def whole_layer(x, ids, weights, matrices):
    made = torch.einsum("th,tkhg->tkg", x, matrices[ids]).tanh()
    return (made * (weights * (ids >= 0))[..., None]).sum(1)


def layer(moe, x, ids, weights, matrices):
    rows, _, handle = moe.dispatch(x, ids)
    return moe.combine(torch.bmm(rows, matrices).tanh(), weights, handle)


def layer_in_halves(moe, x, ids, weights, matrices):
    x = x * 1
    sent = moe.dispatch_send(x, ids)
    x *= 3
    rows, _, handle = moe.dispatch_receive(sent)
    handle = moe.send_weights(weights, handle)
    made = torch.bmm(rows, matrices).tanh() * 1
    sent = moe.combine_send(made, None, handle)
    made.zero_()
    return moe.combine_receive(sent)


@on_ranks(3)
def test_rows_come_in_order_in_every_type_and_layout(shmem):
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        moe = new_moe(shmem, dtype)
        assert moe.experts == (range(3), range(3, 5), range(5, 7))[shmem.cur_rank]
        everyone = [inputs_of(rank, shmem.device, dtype) for rank in range(3)]
        x, ids, weights = everyone[shmem.cur_rank]
        earlier = None
        for fp8 in (False, False, True, False):
            with torch.inference_mode():
                rows, counts, handle = moe.dispatch(x.t().contiguous().t(), ids.int(), fp8=fp8)
            if fp8:
                assert rows[0].dtype == torch.float8_e4m3fn
                rows = (rows[0].float() * rows[1]).to(dtype)
            assert rows.shape == (len(moe.experts), 120, HIDDEN)
            for local, expert in enumerate(moe.experts):
                expected = torch.cat([x[(ids == expert).any(1)] for x, ids, _ in everyone])
                close = {"rtol": 0.07, "atol": 1e-4} if fp8 else {"rtol": 0, "atol": 0}
                torch.testing.assert_close(rows[local, : counts[local]], expected, **close)
            assert earlier is None or rows.data_ptr() != earlier.data_ptr()
            earlier = rows[0]
        total = (weights.to(dtype).float() * (ids >= 0)).sum(1, keepdim=True)
        y = moe.combine(rows, weights.to(dtype), handle)
        torch.testing.assert_close(y, (x * total).to(dtype), rtol=0.02, atol=1e-5)


def check_training(shmem, moe, step):
    torch.manual_seed(9)
    matrices = (torch.randn(EXPERTS, HIDDEN, HIDDEN) / 16).to(shmem.device).requires_grad_()
    everyone = [inputs_of(rank, shmem.device) for rank in range(3)]
    results = [
        whole_layer(x.requires_grad_(), ids, weights.requires_grad_(), matrices)
        for x, ids, weights in everyone
    ]
    sum(result.sin().sum() for result in results).backward()
    x, ids, weights = inputs_of(shmem.cur_rank, shmem.device)
    own = matrices.detach()[list(moe.experts)].requires_grad_()
    y = step(moe, x.requires_grad_(), ids, weights.requires_grad_(), own)
    y.sin().sum().backward()
    expected_x, _, expected_weights = everyone[shmem.cur_rank]
    torch.testing.assert_close(
        (y, x.grad, weights.grad, own.grad),
        (
            results[shmem.cur_rank],
            expected_x.grad,
            expected_weights.grad,
            matrices.grad[list(moe.experts)],
        ),
        rtol=1e-4,
        atol=1e-4,
    )


def check_norm(shmem, call):
    torch.manual_seed(1)
    shapes = ((3, 2, 5, 40), (3, 2, 5, 40), (3, 40))
    xs, residuals, weights = (torch.randn(s).to(shmem.device).requires_grad_() for s in shapes)
    summed = xs.sum(0) + residuals
    normed = torch.nn.functional.rms_norm(summed, (40,), eps=0.1) * weights[:, None, None]
    (normed.sin() + summed.cos()).sum().backward()
    rank = shmem.cur_rank
    own = [each[rank].detach().requires_grad_() for each in (xs, residuals, weights)]
    results = call(*own, 0.1)
    (results[0].sin() + results[1].cos()).sum().backward()
    torch.testing.assert_close(results, (normed[rank], summed[rank]))
    for mine, every in zip(own, (xs, residuals, weights), strict=True):
        torch.testing.assert_close(mine.grad, every.grad[rank], rtol=1e-4, atol=1e-4)


@on_ranks(3)
def test_gradients_are_those_of_the_sum_of_all_losses(shmem):
    moe = new_moe(shmem)
    check_training(shmem, moe, layer)
    check_training(shmem, moe, layer_in_halves)
    check_norm(shmem, shmem.all_reduce_rms_norm)

    x, ids, weights = inputs_of(shmem.cur_rank, shmem.device)
    rows, _, handle = moe.dispatch(x.requires_grad_(), ids * 0)
    made = rows if shmem.cur_rank == 0 else torch.zeros_like(rows)  # the others have none
    moe.combine(made, weights, handle).sum().backward()
    torch.testing.assert_close(x.grad, weights.sum(1, keepdim=True).expand_as(x))


@on_ranks(3)
def test_they_compile_whole(shmem):
    def both(*arguments):
        return (layer(*arguments) + layer_in_halves(*arguments)) / 2

    options = {"fullgraph": True, "backend": "aot_eager"}
    check_training(shmem, new_moe(shmem), torch.compile(both, **options))
    check_norm(shmem, torch.compile(lambda *own: shmem.all_reduce_rms_norm(*own), **options))


@on_ranks(3)
def test_a_team_has_its_own_experts_and_the_heap_is_given_back(shmem):
    team = shmem.team([1] if shmem.cur_rank == 1 else [2, 0])
    x, ids, weights = inputs_of(shmem.cur_rank, shmem.device)
    for _ in range(8):
        moe = new_moe(shmem, max_tokens=2000, team=team)  # a third of the heap
        rows, _, handle = moe.dispatch(x, ids)
        y = moe.combine(rows, weights, handle)
        torch.testing.assert_close(y, x * (weights * (ids >= 0)).sum(1, keepdim=True))
        del moe
        gc.collect()
    with pytest.raises(iris_shmem.ArgumentError, match="a team has no heap"):
        new_moe(team)
    moe = new_moe(shmem, team=team)
    team.close()
    with pytest.raises(iris_shmem.ArgumentError, match="closed"):
        moe.dispatch(x, ids)


@on_ranks()
def test_one_ranks_bad_argument_fails_both_and_no_later_call(shmem):
    errs = shmem.cur_rank == 1
    moe = new_moe(shmem)
    x, ids, weights = inputs_of(0, shmem.device)
    rows, _, handle = moe.dispatch(x, ids)
    dispatch, combine, norm = moe.dispatch, moe.combine, shmem.all_reduce_rms_norm
    learned, spent = x[0].clone().requires_grad_(), moe.send_weights(weights, handle)
    combine(rows, None, spent)

    def combine_ahead(weights, other_handle):
        ahead = moe.send_weights(weights, handle)
        combine(rows, None, other_handle or ahead)

    cases = [
        (dispatch, [x, ids], 0, x.half(), "x holds torch.float16"),
        (dispatch, [x, ids], 0, x[:, :9], r"shape \[5, 9\]; expected \[any, 128\]"),
        (dispatch, [x, ids], 1, ids.tolist(), "expert_ids is a list"),
        (dispatch, [x, ids], 1, ids.float(), "expert_ids holds torch.float32"),
        (dispatch, [x, ids], 1, ids * 0 + 7, "token 0 of rank 1 has the expert id 7"),
        (combine, [rows, weights, handle], 0, rows[:, :5], "rows has the shape"),
        (combine, [rows, weights, handle], 1, None, "weights is a NoneType"),
        (combine, [rows, weights, handle], 2, rows, "expected the handle of"),
        (norm, [x, None, x[0], 0.1], 1, x[:2], "residual has the shape"),
        (norm, [x, None, x[0], 0.1], 2, x[0].double(), "weight holds torch.float64"),
        (norm, [x, None, x[0], 0.1], 3, -1, "epsilon is -1"),
        (norm, [x, None, learned, 0.1], 3, None, "eps is None"),
        (norm, [learned, None, x[0], 0.1], 2, None, "weight is a NoneType"),
        (dispatch, [learned[None], ids[:1]], 1, None, "expert_ids is a NoneType"),
        (combine_ahead, [weights, None], 0, weights[:1], "weights has the shape"),
        (combine_ahead, [weights, None], 1, spent, "expected the handle of"),
        (lambda k: new_moe(shmem, top_k=k), [2], 0, "2", "top_k is '2'"),
        (lambda k: new_moe(shmem, top_k=k), [2], 0, -2, "top_k is -2"),
        (lambda dtype: new_moe(shmem, dtype), [torch.half], 0, torch.int8, "dtype is torch.int8"),
        (lambda x: dispatch(x, ids, fp8=True), [x], 0, x.clone().requires_grad_(), "no gradient"),
    ]
    for call, arguments, index, bad, words in cases:
        if errs:
            arguments[index] = bad
        with pytest.raises(iris_shmem.Error, match=words if errs else "rank 1"):
            call(*arguments)
            shmem.synchronize()
    y = moe.combine(rows, weights, handle)
    torch.testing.assert_close(y, x * (weights * (ids >= 0)).sum(1, keepdim=True))
