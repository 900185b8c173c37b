"""The contourlet transform (Do and Vetterli 2005), and denoising by fuzzy shrinkage in it.

It works in the first two axes, so a volume is taken slice by slice. The directional bands are
not subsampled, which keeps shrinkage free of ringing.
"""

from functools import lru_cache

import numpy as np
from scipy import fft, ndimage

from brainlens.stages.noise import noise_sigma

NOISY_SIGMA = 0.04  # As a share of the tissue's brightness.
_DIRECTIONS = (8, 4, 4)  # At each level, from the finest.
_BINOMIAL = np.array([1, 4, 6, 4, 1], np.float32) / 16
_HALF_KEPT_SIGMAS = 1.6
_STEEPNESS = 3.0
Bands = list[np.ndarray]


def decompose(image: np.ndarray) -> tuple[Bands, np.ndarray]:
    """Each level's bands as (directions, *sides), and the coarse image that is left."""
    levels, image = [], image.astype(np.float32)
    for count in _DIRECTIONS:
        coarse = _smooth(image)[::2, ::2]
        spectrum = fft.rfft2(image - _expand(coarse, image.shape), axes=(0, 1))
        wedges = _wedges(image.shape[:2], count)[..., *[None] * (image.ndim - 2)]
        levels.append(fft.irfft2(wedges * spectrum, image.shape[:2], axes=(1, 2)))
        image = coarse
    return levels, image


def reconstruct(levels: Bands, coarse: np.ndarray) -> np.ndarray:
    for bands in reversed(levels):
        coarse = _expand(coarse, bands.shape[1:]) + bands.sum(0)
    return coarse


def bell_membership(values: np.ndarray, center: float, width: float, slope: float) -> np.ndarray:
    """1 at the centre, and a half at `width` from it."""
    ratio = np.clip(abs(values - np.float32(center)) / np.float32(width), 1e-6, None)
    return 1 / (1 + np.exp(np.clip(np.float32(2 * slope) * np.log(ratio), -20, 20)))


def denoise(image: np.ndarray, sigma: float) -> np.ndarray:
    """Scale each coefficient by its membership of its band's strongest."""
    levels, coarse = decompose(image)
    for bands, gains in zip(levels, _noise_gains(), strict=True):
        for band, gain in zip(bands, gains, strict=True):
            magnitudes, half_kept = abs(band), _HALF_KEPT_SIGMAS * sigma * gain
            largest = max(float(magnitudes.max()), 2 * half_kept)
            width = largest - half_kept
            band *= bell_membership(magnitudes, largest, width, _STEEPNESS * width / half_kept / 2)
    return reconstruct(levels, coarse)


def denoise_if_noisy(image: np.ndarray) -> np.ndarray:
    """For an image with tissue near 1. A clean one comes back as it is."""
    sigma = noise_sigma(image)
    return denoise(image, sigma).clip(0) * (image > 0) if sigma > NOISY_SIGMA else image


def _smooth(image: np.ndarray) -> np.ndarray:
    rows = ndimage.correlate1d(image, _BINOMIAL, axis=0, mode="mirror")
    return ndimage.correlate1d(rows, _BINOMIAL, axis=1, mode="mirror")


def _expand(coarse: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    spread = np.zeros(shape, np.float32)
    spread[::2, ::2] = 4 * coarse
    return _smooth(spread)


@lru_cache(16)
def _wedges(shape: tuple[int, int], count: int) -> np.ndarray:
    """Raised cosines of the frequency's angle, which sum to 1."""
    angles = np.arctan2(fft.rfftfreq(shape[1]), fft.fftfreq(shape[0])[:, None]) / np.pi * count
    distances = abs((angles - np.arange(count)[:, None, None] + count / 2) % count - count / 2)
    return (np.cos(np.minimum(distances, 1) * np.pi / 2) ** 2).astype(np.float32)


@lru_cache(1)
def _noise_gains() -> list[np.ndarray]:
    levels, _ = decompose(np.random.default_rng(0).standard_normal((256, 256)))
    return [bands.std((1, 2)) for bands in levels]
