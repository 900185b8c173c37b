"""Bringing MR intensities, which have no unit, to a common scale."""

from collections.abc import Sequence
from itertools import product

import numpy as np

_SAMPLE_VOXELS = 200_000


def zero_background(data: np.ndarray, air_pct: float = 10) -> np.ndarray:
    """Finite values from 0 up with the background at 0, whatever the file's offset and sign.

    `air_pct` is a share of the voxels that is sure to be background.
    """
    data = data.astype(np.float32)
    data[~np.isfinite(data)] = 0
    sample = data.ravel("K")[:: data.size // _SAMPLE_VOXELS | 1].copy()
    if sample.max() <= 0 and np.median(sample) > sample.mean():
        data, sample = -data, -sample
    values, counts = np.unique(sample, return_counts=True)
    darkest, floor = np.percentile(sample, [0.5, air_pct])
    commonest = values[counts.argmax()]
    if counts.max() > 0.25 * sample.size and darkest < commonest < values[-1]:
        # A brain scaled inside its mask leaves the background at a middle gray.
        data[data == commonest] = floor = darkest
    data -= np.float32(floor)
    return np.maximum(data, 0, out=data)


def scale_to_foreground(data: np.ndarray) -> np.ndarray:
    """Divide by the typical brightness of what is not background, and cap the outliers."""
    sample = data.ravel("K")[:: data.size // _SAMPLE_VOXELS | 1]
    sample = sample[sample > 0]
    if not sample.size:
        return data
    sample = np.minimum(sample, np.percentile(sample, 99.5))
    level = np.average(sample, weights=np.square(sample / sample.max()))
    for _ in range(4):
        level = sample[sample > level / 2].mean()
    return np.minimum(data / level, 4)


def bright_tissue_field(data: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A quadratic surface through the bright tissue in `mask`: white matter, on a T1.

    Dividing by it takes out coil shading and puts that tissue near 1. The fit is an expectile
    regression, which unlike a histogram peak changes smoothly with the scan.
    """
    values = data[mask].astype(np.float64)
    values = np.minimum(values, np.percentile(values, 99))
    voxels = np.argwhere(mask)
    center, spread = voxels.mean(0), voxels.std(0) + 1
    terms = np.stack(_quadratic_terms(list(((voxels - center) / spread).T)), axis=1)
    typical = values.mean()
    fitted = np.full_like(values, typical)
    for _ in range(10):
        # Gauss-Newton steps on the logarithm keep the field positive.
        weighted = terms.T * np.where(values > fitted, 0.98, 0.02)
        goal = np.log(fitted / typical) + values / fitted - 1
        coefficients = np.linalg.lstsq(weighted @ terms, weighted @ goal, rcond=None)[0]
        fitted = typical * np.exp(terms @ coefficients)
    axes = np.meshgrid(*map(np.arange, data.shape), indexing="ij", sparse=True)
    offsets = [(axis - c) / s for axis, c, s in zip(axes, center, spread, strict=True)]
    exponent = sum(c * t for c, t in zip(coefficients, _quadratic_terms(offsets), strict=True))
    limits = np.log([fitted.min() / typical, fitted.max() / typical])
    return (typical * np.exp(np.clip(exponent, *limits))).astype(np.float32)


def _quadratic_terms(axes: Sequence[np.ndarray]) -> list[np.ndarray]:
    factors = [np.ones_like(axes[0]), *axes]
    return [factors[i] * factors[j] for i, j in product(range(len(factors)), repeat=2) if i <= j]
