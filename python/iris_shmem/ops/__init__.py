"""The fused matrix multiplications of AMD's Iris. Each is collective, among ranks of one host.

`bias` has one element for each row of a rank's product, to which it is added. Without `async_op`, a
call also checks that the ranks agree on the sizes, and waits for the current stream.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor

from . import _kernels
from ._launch import Call
from .config import FusedConfig as FusedConfig
from .config import FusedWorkspace as FusedWorkspace

Config = FusedConfig | None
Workspace = FusedWorkspace | None


def matmul_all_reduce(
    shmem: Any,
    C: Tensor,
    A: Tensor,
    B: Tensor,
    async_op: bool = False,
    config: Config = None,
    workspace: Workspace = None,
    bias: Tensor | None = None,
) -> FusedWorkspace:
    """`C`, on the heap, becomes the sum of all ranks' `A @ B`, with the same bits on each."""
    call = Call("matmul_all_reduce", shmem, C, A, B, bias, config or FusedConfig(), async_op)
    return call.reduce(workspace)


def matmul_reduce_scatter(
    shmem: Any,
    C: Tensor,
    A: Tensor,
    B: Tensor,
    async_op: bool = False,
    config: Config = None,
    workspace: Workspace = None,
    bias: Tensor | None = None,
) -> FusedWorkspace:
    """The same for this rank's tiles, and the rest of `C` becomes zero.

    Tiles count along the rows. Each rank has an equal run of them, and the last also has the rest.
    """
    call = Call("matmul_reduce_scatter", shmem, C, A, B, bias, config or FusedConfig(), async_op)
    C.zero_()
    return call.reduce(workspace)


def all_gather_matmul(
    shmem: Any,
    output_tensor: Tensor,
    A_sharded: Tensor,
    B: Tensor,
    bias: Tensor | None = None,
    async_op: bool = False,
    config: Config = None,
    workspace: Workspace = None,
) -> FusedWorkspace:
    """Multiplies all ranks' `A_sharded`, which are on the heap, side by side with `B`."""
    config = config or FusedConfig()
    call = Call("all_gather_matmul", shmem, output_tensor, A_sharded, B, bias, config, async_op)
    call.launch(_kernels.gather_and_multiply, call.tiles)
    return workspace or FusedWorkspace(call.operation)


def matmul_all_gather(
    shmem: Any,
    output_tensor: Tensor,
    A: Tensor,
    B: Tensor,
    bias: Tensor | None = None,
    async_op: bool = False,
    config: Config = None,
    workspace: Workspace = None,
) -> FusedWorkspace:
    """`output_tensor`, on the heap, becomes all ranks' `A @ B`, one below the other."""
    call = Call(
        "matmul_all_gather", shmem, output_tensor, A, B, bias, config or FusedConfig(), async_op
    )
    call.launch(_kernels.multiply_and_gather, call.tiles)
    return workspace or FusedWorkspace(call.operation)


def matmul_all_reduce_preamble(
    shmem: Any, C: Tensor, A: Tensor, B: Tensor, config: Config = None, workspace: Workspace = None
) -> FusedWorkspace:
    """Allocates ahead what either reduction needs, as capturing a graph demands."""
    call = Call("matmul_reduce_scatter", shmem, C, A, B, None, config or FusedConfig())
    return call.prepare(workspace or FusedWorkspace())


matmul_reduce_scatter_preamble = matmul_all_reduce_preamble


def all_gather_matmul_preamble(
    shmem: Any, A_sharded: Tensor, B: Tensor, config: Config = None
) -> FusedWorkspace:
    """A gather needs no buffers."""
    return FusedWorkspace(prepared=True)


def _as_method(operation: Any) -> Any:
    def method(
        self: Namespace,
        output_tensor: Tensor,
        A: Tensor | None = None,
        B: Tensor | None = None,
        bias: Tensor | None = None,
        async_op: bool = False,
        config: Config = None,
        workspace: Workspace = None,
        *,
        A_sharded: Tensor | None = None,
    ) -> Any:
        options = {"bias": bias, "async_op": async_op, "config": config, "workspace": workspace}
        return operation(self._shmem, output_tensor, A_sharded if A is None else A, B, **options)

    return method


class Namespace:
    """shmem.ops"""

    def __init__(self, shmem: Any) -> None:
        self._shmem = shmem

    matmul_all_reduce = _as_method(matmul_all_reduce)
    matmul_reduce_scatter = _as_method(matmul_reduce_scatter)
    all_gather_matmul = _as_method(all_gather_matmul)
    matmul_all_gather = _as_method(matmul_all_gather)
