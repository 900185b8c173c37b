"""WTBB: a bilateral filter on a wavelet transform's approximation, and shrinkage of its details."""

from collections.abc import Sequence

import numpy as np

from brainlens.stages.noise import noise_sigma
from brainlens.stages.smoothing import bilateral

_WAVELET = "sym4"
_SPATIAL_SIGMA, _RANGE_SIGMAS = 0.65, 1.5


def wavelet_bilateral(image: np.ndarray, axes: Sequence[int] | None = None) -> np.ndarray:
    """Denoise a magnitude image along `axes`, or all. Its noise is estimated in the first two."""
    import pywt

    sigma = noise_sigma(image)
    if not sigma:
        return image
    bands = pywt.dwtn(image.astype(np.float32), _WAVELET, axes=axes)
    coarse = min(bands)
    tissue = bands[coarse] > 0.5 * bands[coarse].mean()
    for name in bands.keys() - {coarse}:
        # BayesShrink (Chang et al. 2000): the more signal a band holds, the less it loses.
        signal = np.sqrt(max(np.square(bands[name][tissue]).mean() - sigma**2, 0.01 * sigma**2))
        bands[name] -= bands[name].clip(-(sigma**2) / signal, sigma**2 / signal)
    bands[coarse] = bilateral(bands[coarse], _SPATIAL_SIGMA, _RANGE_SIGMAS * sigma)
    restored = pywt.idwtn(bands, _WAVELET, axes=axes)[tuple(map(slice, image.shape))]
    return without_rician_bias(restored, sigma) * (image != 0)


def without_rician_bias(smoothed: np.ndarray, sigma: float) -> np.ndarray:
    """The mean of a noisy magnitude is about the root of its square plus the noise's variance."""
    return np.sqrt(np.maximum(np.square(smoothed.clip(0)) - sigma**2, 0)).astype(np.float32)
