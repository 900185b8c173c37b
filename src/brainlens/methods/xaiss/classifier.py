"""Fitting xaiss's Bayesian classifier to the features of the training pictures."""

from functools import cache

import numpy as np
import torch

from brainlens.methods.swaps import stage_of
from brainlens.models.settings import TrainingRun
from brainlens.stages.brann import Brann, fit_brann
from brainlens.stages.search import Problem, irmo

# Hidden width and feature count: the default, and the range that IRMO searches.
_SHAPE, _LOW, _HIGH = (6, 16), np.array([2, 3]), np.array([12, 32])
_TUNING_ROWS = 600
_MOST_ROWS = 6000


def fit_classifier(
    features: np.ndarray,
    targets: np.ndarray,
    held_out: np.ndarray,
    truth: np.ndarray,
    stages: list[str],
    run: TrainingRun,
) -> dict[str, np.ndarray]:
    """BRANN on the leading principal components, its shape tuned on the held-out pictures."""
    rng = np.random.default_rng(run.seed)
    rows = rng.permutation(len(features))[:_MOST_ROWS]
    mean = features.mean(0)
    centered, targets = features[rows] - mean, targets[rows]
    axes = _principal_axes(centered, _HIGH[1])
    reduced, reduced_held_out = centered @ axes, (held_out - mean) @ axes

    def trained(hidden: int, count: int, samples: int, rounds: int) -> Brann:
        inputs = reduced[:samples, :count]
        return fit_brann(
            inputs, targets[:samples], hidden, rounds=rounds, evidence="brann" in stages
        )

    @cache
    def error_rate(hidden: int, count: int) -> float:
        outputs, _ = trained(hidden, count, _TUNING_ROWS, 12).predict(reduced_held_out[:, :count])
        return float(np.mean(outputs.argmax(1) != truth))

    def cost(points: np.ndarray, _: float) -> np.ndarray:
        return np.array([error_rate(*point) for point in points.round().astype(int).tolist()])

    hidden, count = _SHAPE
    if "irmo" in stages:
        search = stage_of(run.method, "irmo", irmo)
        hidden, count = search(Problem(cost, _LOW, _HIGH, 24), rng).point.round().astype(int)
    network = trained(hidden, count, _MOST_ROWS, 30)
    return {
        "mean": mean,
        "axes": axes[:, :count],
        "first": network.first,
        "second": network.second,
        "covariance": network.covariance,
        "precisions": np.array([network.alpha, network.beta]),
    }


def _principal_axes(centered: np.ndarray, count: int) -> np.ndarray:
    """Scaled so that the first component has a deviation of 2."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        _, sizes, axes = torch.svd_lowrank(
            torch.from_numpy(centered), min(count + 16, *centered.shape), 4
        )
    return axes[:, :count].numpy() * 2 * len(centered) ** 0.5 / max(sizes[0].item(), 1e-9)
