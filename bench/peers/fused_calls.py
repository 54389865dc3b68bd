"""Times the fused operations beside the same work in PyTorch on gloo, in turns, on two ranks.

It prints a line of JSON for each figure, and ends with status 3 if a result is wrong.
"""

from functools import partial
from typing import Any

import iris_shmem
import torch
import torch.distributed as dist
from torch import Tensor
from torch_calls import expect, report, run_on_two_ranks

RANKS, EXPERTS, TOP_K, HIDDEN, EPSILON = 2, 16, 8, 7168, 1e-6
TOKENS = (8, 128)


def gloo_dispatch(x: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Any]:
    """As frameworks do it: sort by expert, exchange counts and rows, and sort by local expert."""
    order = ids.flatten().argsort(stable=True)
    wanted = ids.flatten().bincount(minlength=EXPERTS)
    coming = torch.empty_like(wanted)
    dist.all_to_all_single(coming, wanted)
    sent, received = (each.view(RANKS, -1).sum(1).tolist() for each in (wanted, coming))
    arrived = x.new_empty(sum(received), HIDDEN)
    dist.all_to_all_single(arrived, x.index_select(0, order // TOP_K), received, sent)
    local = (torch.arange(EXPERTS) % (EXPERTS // RANKS)).repeat_interleave(coming)
    by_expert = local.argsort(stable=True)
    handle = (order.argsort(), by_expert.argsort(), sent, received)
    return arrived.index_select(0, by_expert), coming.view(RANKS, -1).sum(0), handle


def gloo_combine(rows: Tensor, weights: Tensor, handle: Any) -> Tensor:
    by_token, by_rank, sent, received = handle
    returned = rows.new_empty(sum(sent), HIDDEN)
    dist.all_to_all_single(returned, rows.index_select(0, by_rank), sent, received)
    choices = returned.index_select(0, by_token).view(-1, TOP_K, HIDDEN)
    return torch.bmm(weights.to(rows.dtype)[:, None], choices)[:, 0]


def gloo_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    summed = x.clone()
    dist.all_reduce(summed)
    summed += residual
    return torch.nn.functional.rms_norm(summed, (HIDDEN,), weight, EPSILON), summed


def are_close(ours: Tensor, theirs: Tensor) -> bool:
    return bool(torch.allclose(ours.float(), theirs.float(), rtol=0.03, atol=1e-3))


def measure_shape(shmem: Any, tokens: int, dtype: torch.dtype) -> None:
    x, residual = torch.randn(2, tokens, HIDDEN).to(dtype)
    weights, ids = torch.rand(tokens, EXPERTS).topk(TOP_K)
    weight = torch.rand(HIDDEN).to(dtype)
    moe = shmem.moe(num_experts=EXPERTS, top_k=TOP_K, hidden=HIDDEN, max_tokens=tokens, dtype=dtype)
    shape = f"{tokens} tokens of {str(dtype).removeprefix('torch.')}"

    def compare(work: str, is_right: bool, ours: Any, theirs: Any) -> None:
        expect(is_right, f"{work} of {shape}")
        report(f"{work}, {shape}", {"Iris": ours, "gloo": theirs}, "us")

    calls: Any = partial(moe.dispatch, x, ids), partial(gloo_dispatch, x, ids)
    (rows, counts, handle), (their_rows, their_counts, their_handle) = (call() for call in calls)
    filled = torch.cat([each[:count] for each, count in zip(rows, counts, strict=True)])
    compare("Dispatch", counts.equal(their_counts.int()) and filled.equal(their_rows), *calls)

    calls = (
        partial(moe.combine, rows, weights, handle),
        partial(gloo_combine, their_rows, weights, their_handle),
    )
    expected = x * weights.sum(1, keepdim=True)
    compare("Combine", all(are_close(call(), expected) for call in calls), *calls)

    calls = (
        partial(shmem.all_reduce_rms_norm, x, residual, weight, EPSILON),
        partial(gloo_norm, x, residual, weight),
    )
    compare("All-reduce with RMS norm", all(map(are_close, calls[0](), calls[1]())), *calls)


def measure(rank: int, store: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    with iris_shmem.iris(backend="cpu") as shmem, torch.inference_mode():
        for tokens in TOKENS:
            for dtype in (torch.bfloat16, torch.float16, torch.float32):
                measure_shape(shmem, tokens, dtype)
    dist.destroy_process_group()


if __name__ == "__main__":
    run_on_two_ranks(measure)
