"""Trains a small transformer in five ways, on the backend "iris" and on gloo, to the same losses.

torchrun --nproc-per-node 2 examples/train.py [--compile [COMPILER]] [--only WAY...]
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WORDS, WIDTH, HEAD, LENGTH, BATCH = 256, 128, 16, 16, 4
Step = Callable[[Tensor], Tensor]  # from tokens to the loss, leaving gradients


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        normed = nn.functional.rms_norm(x, [WIDTH])
        heads = [
            layer(normed).unflatten(2, (-1, HEAD)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        ]
        attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(self.up(nn.functional.rms_norm(x, [WIDTH])).relu())


def loss_of(logits: Tensor, tokens: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())


def whole_step(model: Any) -> Step:
    def step(tokens: Tensor) -> Tensor:
        loss = loss_of(model(tokens[:, :-1]), tokens)
        loss.backward()
        return loss.detach()

    return step


def ddp(model: Any, mesh: Any) -> Step:
    step = whole_step(nn.parallel.DistributedDataParallel(model, process_group=mesh.get_group()))
    return lambda tokens: step(tokens.chunk(mesh.size())[mesh.get_local_rank()])


def fsdp(model: Any, mesh: Any) -> Step:
    for module in (*model[1:-1], model):
        fully_shard(module, mesh=mesh)
    step = whole_step(model)
    return lambda tokens: step(tokens.chunk(mesh.size())[mesh.get_local_rank()])


def tensor_parallel(model: Any, mesh: Any) -> Step:
    plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
    for block in model[1:-1]:
        parallelize_module(
            block, mesh, plan | {"mix": RowwiseParallel(), "down": RowwiseParallel()}
        )
    return whole_step(model)


def pipeline(model: Any, mesh: Any) -> Step:
    rank, last = mesh.get_local_rank(), mesh.size() - 1
    part = model[rank + 1 if rank else 0 : rank + 2 if rank < last else None]
    stage = PipelineStage(part, rank, last + 1, model[0].weight.device, group=mesh.get_group())
    schedule = ScheduleGPipe(stage, n_microbatches=2, loss_fn=loss_of)

    def step(tokens: Tensor) -> Tensor:
        losses: list[Tensor] = []
        schedule.step(
            *([] if rank else [tokens[:, :-1].contiguous()]), target=tokens, losses=losses
        )
        loss = torch.stack(losses).mean().detach() if losses else model[0].weight.new_zeros(())
        dist.broadcast(loss, group=mesh.get_group(), group_src=last)
        return loss

    return step


def from_checkpoint(model: Any, mesh: Any) -> Step:
    """FSDP2, whose weights go to a folder, are cleared, and come back."""
    step, state, group = fsdp(model, mesh), model.state_dict(), mesh.get_group()
    with tempfile.TemporaryDirectory(dir=".") as own:
        dist.broadcast_object_list(folder := [own], group=group, group_src=0)
        checkpoint.save(state, checkpoint_id=folder[0], process_group=group)
        for tensor in state.values():
            tensor.zero_()
        checkpoint.load(state, checkpoint_id=folder[0], process_group=group)
        dist.barrier(group)
    return step


WAYS = {way.__name__: way for way in (ddp, fsdp, tensor_parallel, pipeline, from_checkpoint)}


def prepare(way: str, mesh: Any, compiler: str | None = None) -> Callable[[], float]:
    """Returns a function that takes one step of training, and gives the loss."""
    torch.manual_seed(0)
    blocks = [Block() for _ in range(mesh.size())]
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS))
    tokens = torch.randint(WORDS, (BATCH * mesh.size(), LENGTH + 1)).to(mesh.device_type)
    for block in blocks if compiler else []:
        block.compile(backend=compiler)
    step = WAYS[way](model.to(mesh.device_type), mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2, foreach=False)

    def train() -> float:
        optimizer.zero_grad()
        loss = step(tokens)
        optimizer.step()
        return float(loss)

    return train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", nargs="?", const="inductor", metavar="COMPILER")
    parser.add_argument("--only", nargs="+", choices=WAYS, default=WAYS, metavar="WAY")
    flags = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())

    dist.init_process_group("iris")
    ours = DeviceMesh.from_group(dist.group.WORLD, device)
    theirs = DeviceMesh.from_group(dist.new_group(backend="gloo"), "cpu")
    for way in flags.only:
        trainers = prepare(way, ours, flags.compile), prepare(way, theirs)
        losses, expected = ([train() for _ in range(4)] for train in trainers)
        torch.testing.assert_close(losses, expected, rtol=1e-4, atol=0)
        assert losses[-1] < losses[0]
        if dist.get_rank() == 0:
            print(f"{way:16}", *(f"{loss:.4f}" for loss in losses), "as on gloo")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
