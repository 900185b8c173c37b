"""A deep belief network (Hinton et al. 2006): a stack of restricted Boltzmann machines."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

_BATCH, _RATE, _MOMENTUM = 64, 0.05, 0.8


class RBM(nn.Module):
    """Binary units, with the energy -a·v - b·h - h·W·v."""

    def __init__(self, visible: int, hidden: int) -> None:
        super().__init__()
        self.up = nn.Linear(visible, hidden)
        self.visible_bias = torch.zeros(visible)

    def forward(self, visible: Tensor) -> Tensor:
        return self.up(visible).sigmoid()

    @torch.no_grad()
    def learn(self, samples: Tensor, steps: int) -> None:
        """Contrastive divergence with one Gibbs step. Values from 0 to 1 count as probabilities."""
        self.visible_bias = samples.mean(0).logit(0.01)
        weights = (self.up.weight, self.up.bias, self.visible_bias)
        speeds = [torch.zeros_like(x) for x in weights]
        for _ in range(steps):
            seen = samples[torch.randint(len(samples), (_BATCH,))]
            hidden = self(seen)
            dreamt = (hidden.bernoulli() @ self.up.weight + self.visible_bias).sigmoid()
            again = self(dreamt)
            pulls = (
                hidden.T @ seen - again.T @ dreamt,
                (hidden - again).sum(0),
                (seen - dreamt).sum(0),
            )
            for weight, speed, pull in zip(weights, speeds, pulls, strict=True):
                weight += _RATE * speed.mul_(_MOMENTUM).add_(pull / _BATCH)


class DBN(nn.Module):
    """Class logits from features on the last axis. Without `hidden` it is a logistic regression."""

    def __init__(self, features: int, hidden: Sequence[int], classes: int) -> None:
        super().__init__()
        widths = [features, *hidden]
        self.mean, self.spread = nn.Buffer(torch.zeros(features)), nn.Buffer(torch.ones(features))
        self.machines = nn.Sequential(*(RBM(*pair) for pair in pairwise(widths)))
        self.head = nn.Linear(widths[-1], classes)

    def _visible(self, features: Tensor) -> Tensor:
        return (2 * (features - self.mean) / self.spread).sigmoid()

    @torch.no_grad()
    def pretrain(self, features: Tensor, steps: int) -> None:
        """Each machine learns, without labels, from what the one below makes of the features."""
        self.mean.copy_(features.mean(0))
        self.spread.copy_(features.std(0) + 1e-3)
        samples = self._visible(features)
        for machine in self.machines:
            assert isinstance(machine, RBM)
            machine.learn(samples, steps)
            samples = machine(samples)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(self.machines(self._visible(features)))
