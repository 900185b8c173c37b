"""Bringing MR intensities, which have no unit, to a common scale."""

import numpy as np
from numpy.typing import ArrayLike

_SAMPLE_VOXELS = 200_000
_TISSUE_SPREAD = 0.18


def zero_background(data: np.ndarray, air_pct: float = 10) -> np.ndarray:
    """Finite values from 0 up with the background at 0, whatever the file's offset and sign.

    `air_pct` is a share of the voxels that is sure to be background.
    """
    data = data.astype(np.float32)
    data[~np.isfinite(data)] = 0
    sample = _sorted_sample(data)
    if sample[-1] <= 0 and _percentiles(sample, 50) > sample.mean():
        data, sample = -data, -sample[::-1]
    darkest, floor = _percentiles(sample, [0.5, air_pct])
    # A value that over a quarter of the voxels share is one of the quartiles.
    quartiles = sample[np.arange(4) * sample.size // 4]
    counts = sample.searchsorted(quartiles, "right") - sample.searchsorted(quartiles)
    commonest = quartiles[counts.argmax()]
    if counts.max() > 0.25 * sample.size and darkest < commonest < sample[-1]:
        # A brain scaled inside its mask leaves the background at a middle gray.
        data[data == commonest] = floor = darkest
    data -= np.float32(floor)
    return np.maximum(data, 0, out=data)


def scale_to_foreground(data: np.ndarray) -> np.ndarray:
    """Divide by the typical brightness of what is not background, and cap the outliers."""
    sample = _sorted_sample(data)
    if not (sample := sample[sample > 0]).size:
        return data
    sample = np.minimum(sample, float(_percentiles(sample, 99.5)))
    level = np.average(sample, weights=np.square(sample / sample.max()))
    for _ in range(4):
        level = sample[sample > level / 2].mean()
    return np.minimum(data / level, 4)


def standardize_contrast(data: np.ndarray, foreground: float) -> np.ndarray:
    """Take the median to 1, and apply the power that gives ordinary tissue a set spread.

    A lesion that is 1.3 times as bright as the brain in one protocol is twice as bright in another.
    """
    sample = _sorted_sample(data)
    if not (sample := sample[sample > foreground]).size:
        return data
    low, middle, high = _percentiles(sample, [35, 50, 75])
    power = np.clip(_TISSUE_SPREAD / max(np.log(high / low), 1e-6), 0.5, 2.5)
    return np.minimum((data / np.float32(middle)) ** np.float32(power), 4)


def _sorted_sample(data: np.ndarray) -> np.ndarray:
    """An even lattice of the voxels. One sort is quicker than a search for each percentile."""
    step = int((data.size / _SAMPLE_VOXELS) ** (1 / 3)) or 1
    return np.sort(data[::step, ::step, ::step].ravel("K"))


def _percentiles(ordered: np.ndarray, shares_pct: ArrayLike) -> np.ndarray:
    places, fractions = np.divmod(np.divide(shares_pct, 100) * (len(ordered) - 1), 1)
    low, high = (ordered.take(places.astype(int) + n, mode="clip") for n in (0, 1))
    return low + (high - low) * fractions
