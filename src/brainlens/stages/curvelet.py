"""CTBAGN: Gaussian notches on a slice's spectral peaks, and shrinkage of its curvelets."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import fft, ndimage

from brainlens.stages.noise import noise_sigma

# A peak stands this far over its surroundings. Noise alone does so once in a billion.
_PEAK_RATIO, _RIDGE_RATIO = 7, 4.5
_SURROUNDINGS, _RIDGE = 9, 21
_LEAST_FREQUENCY = 0.06  # In cycles a pixel. Slower waves are the head itself.
_NOTCH_SIGMA = 0.7
_SIDE_MULTIPLE = 8


def curvelet_notch(volume: np.ndarray) -> np.ndarray:
    """Clean each slice, which lies in the first two axes."""
    planes = [notch_peaks(plane) for plane in np.moveaxis(volume.astype(np.float32), 2, 0)]
    sigma = noise_sigma(np.stack(planes, 2))
    cleaned = np.stack([shrink_curvelets(plane, sigma) for plane in planes], 2)
    return cleaned.clip(0) * (volume != 0)


def notch_peaks(plane: np.ndarray) -> np.ndarray:
    """Take out stripes, which are lone peaks in the spectrum. Without any, nothing changes."""
    if not plane.any():
        return plane
    spectrum = fft.fft2(plane)
    logs = np.log(abs(spectrum) + 1e-3 * abs(spectrum).mean())
    # A straight edge gives a ridge along one axis, and no peak.
    over, across, along = (
        np.exp(logs - ndimage.uniform_filter(logs, size, mode="wrap"))
        for size in (_SURROUNDINGS, (_RIDGE, 1), (1, _RIDGE))
    )
    fast = np.hypot(*np.ix_(*map(fft.fftfreq, plane.shape))) > _LEAST_FREQUENCY
    peaks = fast & (over > _PEAK_RATIO) & (np.minimum(across, along) > _RIDGE_RATIO)
    if not peaks.any():
        return plane
    # A wave that does not fit the slice leaks into the frequencies beside it.
    peaks = ndimage.binary_propagation(peaks, mask=fast & (over > 2))
    notches = ndimage.gaussian_filter(peaks.astype(np.float32), _NOTCH_SIGMA, mode="wrap")
    kept = (1 - notches * 2 * np.pi * _NOTCH_SIGMA**2).clip(0)
    return fft.ifft2(spectrum * kept).real.astype(np.float32)


def shrink_curvelets(plane: np.ndarray, sigma: float) -> np.ndarray:
    """Each coefficient keeps the share of its neighbourhood's power that is not noise."""
    if not sigma or not plane.any():
        return plane
    padded = np.pad(plane, [(0, -side % _SIDE_MULTIPLE) for side in plane.shape], "symmetric")
    transform, gains = _transform(padded.shape)
    coefficients = transform.forward(padded)
    for wedge, gain in zip(_wedges(coefficients), gains, strict=True):
        power = ndimage.uniform_filter(np.square(abs(wedge)), 3, mode="wrap")
        noise = gain * sigma**2
        wedge *= 1 - noise / np.maximum(power, noise)
    return transform.backward(coefficients)[: plane.shape[0], : plane.shape[1]].astype(np.float32)


@lru_cache(4)
def _transform(shape: tuple[int, ...]) -> tuple[Any, list[float]]:
    """The transform, and the power that white noise of deviation 1 has in each wedge."""
    from curvelets.numpy import UDCT

    transform = UDCT(shape, num_scales=3, wedges_per_direction=3)
    impulse = np.zeros(shape, np.float32)
    impulse[0, 0] = np.sqrt(impulse.size)
    return transform, [float(np.square(abs(x)).mean()) for x in _wedges(transform.forward(impulse))]


def _wedges(coefficients: list) -> list[np.ndarray]:
    return [wedge for scale in coefficients[1:] for direction in scale for wedge in direction]
