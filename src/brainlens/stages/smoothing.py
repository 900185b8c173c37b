"""Filters that smooth a picture or a volume and keep its edges."""

import math
from functools import reduce
from itertools import product
from operator import iadd

import numpy as np

from brainlens.stages.strip import Strip
from brainlens.threads import thread_pool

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
    neighbours, blocks = list(zip(steps[kept], nearness, strict=True)), strip.blocks()

    def gather(neighbours: list[tuple[int, float]]) -> np.ndarray:
        shift, weights = sums = np.zeros((2, len(row)), np.float32)
        spare = np.empty_like(sums)
        for (start, stop), (step, near) in product(blocks, neighbours):
            here, there = slice(start, stop), slice(start + step, stop + step)
            gaps, weight = spare[:, : stop - start]
            np.subtract(row[there], row[here], out=gaps)
            np.divide(near, _resistance(gaps, weight), out=weight)
            weights[here] += weight
            weights[there] += weight
            gaps *= weight
            shift[here] += gaps
            shift[there] -= gaps
        return sums

    with thread_pool(2) as pool:
        shares = (pool.map if len(blocks) > 1 else map)(gather, (neighbours[::2], neighbours[1::2]))
        shift, weights = reduce(iadd, shares)
    weights += 1
    shift /= weights
    return image + scale * strip.fold(shift)


def anisotropic_diffusion(
    image: np.ndarray, kappa: float, rounds: int = 5, rate: float = 0.1
) -> np.ndarray:
    """Perona and Malik 1990, with conduction exp(-(gradient / kappa)²). It keeps the mean."""
    image = np.asarray(image, np.float32)
    if kappa <= 0 or image.size <= 1:
        return image.copy()
    strip, scale = Strip(image.shape, 1), np.float32(_UNIT * kappa)
    before = strip.lay(image / scale, constant_values=_WALL)
    after, spare = before.copy(), np.empty((2, len(before)), np.float32)
    for _ in range(rounds):
        for start, stop in strip.blocks(4 * strip.reach):
            change = after[start:stop]
            for axis, step in enumerate(strip.steps):
                flow, resistance = spare[:, : stop - start + step]
                np.subtract(before[start : stop + step], before[start - step : stop], out=flow)
                flow /= _resistance(flow, resistance)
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
def _resistance(gaps: np.ndarray, out: np.ndarray) -> np.ndarray:
    """exp(x) for x = (`_UNIT` * gaps)², in two thirds of the time of `np.exp`.

    It is (1 + y + y² / 2)ⁿ with y = x / n, and its reciprocal is right to 0.00003.
    """
    np.square(gaps, out=out)
    out += math.sqrt(0.5)
    np.square(out, out=out)
    out += 0.5
    for _ in range(_SQUARINGS):
        np.square(out, out=out)
    return out
