"""Fuzzy enhancement. A membership is a brightness from 0 to 1."""

from itertools import accumulate

import numpy as np

from brainlens.stages.strip import Strip


def intensify(memberships: np.ndarray) -> np.ndarray:
    """Zadeh's INT operator, which pushes each value away from a half."""
    gaps = memberships - 0.5
    return 0.5 + 2 * gaps * (1 - abs(gaps))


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
        values = np.stack([row[start + step : stop + step] for step in steps])
        medians[start:stop] = _median_of(values, spread)
    return strip.fold(medians)


def _median_of(values: np.ndarray, spread: float) -> np.ndarray:
    mean = values.mean(0)
    # With so few values, swapping whole rows is quicker than sorting each column.
    for turn in range(len(values)):
        for low, high in zip(values[turn % 2 :: 2], values[turn % 2 + 1 :: 2], strict=False):
            low[:], high[:] = np.minimum(low, high), np.maximum(low, high)
    below = list(accumulate(1 / (1 + np.square((row - mean) / spread)) for row in values))
    rank = sum((weight < below[-1] / 2).view(np.uint8) for weight in below)
    return values.take(np.arange(len(mean)) + rank * np.intp(len(mean)))


def enhance(memberships: np.ndarray, spread: float = 0.1) -> np.ndarray:
    return hyperbolize(intensify(weighted_median(memberships, spread)))
