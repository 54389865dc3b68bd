"""The context's fused operations. They take PyTorch's tensors, so they are loaded on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._rank import Rank

if TYPE_CHECKING:
    import torch

    from ._moe import Moe


class Fused(Rank):
    def all_reduce_rms_norm(
        self,
        x: torch.Tensor,
        residual: torch.Tensor | None,
        weight: torch.Tensor,
        eps: float = 1e-6,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Gives `normed` and `summed`, in one launch. A row's bits do not depend on the batch.

        `summed` is the sum of all ranks' `x`, plus `residual`. `normed` is its RMS norm along the
        last dimension, times `weight`.
        """
        import iris_shmem._norm as norm

        return norm.all_reduce_rms_norm(self, x, residual, weight, eps)

    def moe(
        self,
        *,
        num_experts: int,
        top_k: int,
        hidden: int,
        max_tokens: int,
        dtype: torch.dtype,
        team: Rank | None = None,
    ) -> Moe:
        """Collective. Buffers on the heap for a mixture of experts, which any layer may use.

        `max_tokens` is the most that one rank dispatches in a call. With a `team`, the experts are
        dealt among its members. All ranks of this context still call, each with its own team.
        """
        self._torch()
        from ._moe import Moe

        return Moe(self, team or self, num_experts, top_k, hidden, max_tokens, dtype)
