"""Filters that smooth a picture or a volume and keep its edges."""

import math
from itertools import product

import numpy as np

from brainlens.stages.strip import Strip

_WALL = 1e18  # A margin this bright is an edge that nothing crosses.
_SQUARINGS = 7
_UNIT = math.sqrt(2**_SQUARINGS * math.sqrt(2))


def bilateral(image: np.ndarray, spatial_sigma: float, range_sigma: float) -> np.ndarray:
    """Tomasi and Manduchi 1998, over the pixels within 3 spatial sigmas."""
    image = image.astype(np.float32)
    if range_sigma <= 0:
        return image
    radius, scale = math.ceil(3 * spatial_sigma), np.float32(_UNIT * math.sqrt(2) * range_sigma)
    strip = Strip(image.shape, radius)
    row = strip.lay(image / scale, constant_values=_WALL)
    offsets = np.array(list(product(range(-radius, radius + 1), repeat=len(strip.steps))), int)
    steps, squared = offsets @ np.array(strip.steps, int), np.square(offsets).sum(1)
    # A pair of pixels gives each the same weight, so half the offsets do for all.
    kept = (steps > 0) & (squared <= radius**2)
    nearness = np.exp(-squared[kept] / 2 / spatial_sigma**2).astype(np.float32)
    shift, weights = np.zeros_like(row), np.ones_like(row)
    for start, stop in strip.blocks():
        for step, near in zip(steps[kept], nearness, strict=True):
            here, there = slice(start, stop), slice(start + step, stop + step)
            gaps = row[there] - row[here]
            weight = _resistance(gaps)
            np.divide(near, weight, out=weight)
            weights[here] += weight
            weights[there] += weight
            gaps *= weight
            shift[here] += gaps
            shift[there] -= gaps
    return image + scale * strip.fold(shift / weights)


def anisotropic_diffusion(
    image: np.ndarray, kappa: float, rounds: int = 5, rate: float = 0.1
) -> np.ndarray:
    """Perona and Malik 1990, with conduction exp(-(gradient / kappa)²). It keeps the mean."""
    image = np.asarray(image, np.float32)
    if kappa <= 0 or image.size <= 1:
        return image.copy()
    strip, scale = Strip(image.shape, 1), np.float32(_UNIT * kappa)
    before = strip.lay(image / scale, constant_values=_WALL)
    after = before.copy()
    for _ in range(rounds):
        for start, stop in strip.blocks(4 * strip.reach):
            change = after[start:stop]
            for axis, step in enumerate(strip.steps):
                flow = before[start : stop + step] - before[start - step : stop]
                flow /= _resistance(flow)
                if axis:
                    change += flow[step:]
                    change -= flow[:-step]
                else:
                    np.subtract(flow[step:], flow[:-step], out=change)
            change *= rate
            change += before[start:stop]
        before, after = after, before
    return strip.fold(before) * scale


@np.errstate(over="ignore")
def _resistance(gaps: np.ndarray) -> np.ndarray:
    """exp(x) for x = (`_UNIT` * gaps)², in two thirds of the time of `np.exp`.

    It is (1 + y + y² / 2)ⁿ with y = x / n, and its reciprocal is right to 0.00003.
    """
    found = np.square(gaps)
    found += math.sqrt(0.5)
    np.square(found, out=found)
    found += 0.5
    for _ in range(_SQUARINGS):
        np.square(found, out=found)
    return found
