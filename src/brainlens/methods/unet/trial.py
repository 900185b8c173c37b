"""Trying a network on whole examples while it is still in training."""

import numpy as np
import torch
from torch import nn

from brainlens.measure.scores import dice
from brainlens.methods.unet.examples import Example, Plan
from brainlens.methods.unet.predict import segment_volume


def probabilities(network: nn.Module, layers: np.ndarray, plan: Plan) -> np.ndarray:
    device = next(network.parameters()).device

    @torch.no_grad()
    def run(batch: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(batch).to(device)).contiguous().cpu().numpy()

    return segment_volume(run, layers.astype(np.float32), plan.settings)


def label_overlaps(found: np.ndarray, example: Example) -> list[float]:
    """The Dice with classes `found` of each of the example's labels that either has."""
    rows = enumerate(example.allowed[1:], 1)
    overlaps = [dice(allowed[found] > 0, example.classes == number) for number, allowed in rows]
    return [overlap for overlap in overlaps if overlap is not None]


def agreement(found: np.ndarray, example: Example) -> float:
    """The mean of those, and 1 where both are empty."""
    return float(np.mean(label_overlaps(found, example) or [1]))
