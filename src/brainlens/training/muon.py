"""Muon (Jordan et al. 2024): momentum whose update is made orthogonal before it is applied.

PyTorch's own takes only matrices, and works in 16 bits, which is slow on most CPUs.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_QUINTIC = (3.4445, -4.775, 2.0315)
_ROUNDS = 5
_ADAM_STEP_RMS = 0.2


def orthogonalized(matrix: Tensor) -> Tensor:
    """The same singular vectors with every singular value near 1, by Newton-Schulz."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    first, third, fifth = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, third * gram + fifth * gram @ gram, matrix, beta=first)
    return matrix


class Muon(torch.optim.Optimizer):
    """For kernels. Steps are scaled to the size of AdamW's, so that both share one rate."""

    def __init__(self, kernels: Iterable[Tensor], momentum: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": 0, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in (x for x in group["params"] if x.grad is not None):
                average = self.state[kernel].setdefault("average", torch.zeros_like(kernel))
                average.lerp_(kernel.grad, 1 - group["momentum"])
                ahead = kernel.grad.lerp(average, group["momentum"]).flatten(1)
                size = group["lr"] * _ADAM_STEP_RMS * max(ahead.shape) ** 0.5
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(orthogonalized(ahead).reshape(kernel.shape), alpha=size)
