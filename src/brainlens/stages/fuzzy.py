"""Fuzzy enhancement. A membership is a brightness from 0 to 1."""

import numpy as np

from brainlens.stages.strip import Strip


def intensify(memberships: np.ndarray) -> np.ndarray:
    """Zadeh's INT operator, which pushes each value away from a half."""
    return np.where(memberships < 0.5, 2 * memberships**2, 1 - 2 * (1 - memberships) ** 2)


def hyperbolize(memberships: np.ndarray, beta: float = 1, levels: int = 2) -> np.ndarray:
    """Histogram hyperbolization, to values from 0 to `levels` less one."""
    return (levels - 1) * np.expm1(-(memberships**beta)) / np.float32(np.expm1(-1))


def weighted_median(image: np.ndarray, spread: float) -> np.ndarray:
    """The median of each voxel and its face neighbours, weighted by their likeness to the mean.

    Likeness is the bell 1 / (1 + (d / spread)²), so an outlier has little say.
    """
    strip = Strip(image.shape, 1)
    row = strip.lay(image, mode="edge")
    steps, medians = [0, *(sign * step for step in strip.steps for sign in (-1, 1))], row.copy()
    for start, stop in strip.blocks():
        medians[start:stop] = _median_of([row[start + x : stop + x] for x in steps], spread)
    return strip.fold(medians)


def _median_of(values: list[np.ndarray], spread: float) -> np.ndarray:
    mean = sum(values) / len(values)
    weights = [1 / (1 + np.square((x - mean) / spread)) for x in values]
    half, median = sum(weights) / 2, np.full_like(mean, np.inf)
    # With so few values, comparing all pairs is quicker than sorting.
    for candidate in values:
        below = sum(weight * (x <= candidate) for x, weight in zip(values, weights, strict=True))
        np.minimum(median, np.where(below >= half, candidate, median), out=median)
    return median


def enhance(memberships: np.ndarray, spread: float = 0.1) -> np.ndarray:
    return hyperbolize(intensify(weighted_median(memberships, spread)))
