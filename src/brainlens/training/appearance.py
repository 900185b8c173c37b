"""Intensity augmentation: how scanners and protocols differ. Images are (channels, *sides)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from brainlens.training.warp import upsample

# Ranges of fluid, gray matter and white matter.
_TISSUE_LEVELS = {
    "T2": ((1.9, 2.6), (0.85, 1.15), (0.5, 0.75)),
    "FLAIR": ((0.05, 0.35), (0.95, 1.15), (0.65, 0.9)),
}


def smooth_noise(shape: Sequence[int], knots: int, rng: np.random.Generator) -> Tensor:
    """A field of deviation near 1 that varies about `knots` times along each side."""
    coarse = rng.standard_normal((1, *[knots] * len(shape)), np.float32)
    return 1.5 * upsample(torch.from_numpy(coarse), shape)[0]


def random_field(shape: Sequence[int], scale: float, rng: np.random.Generator) -> Tensor:
    """A field of deviation 1 with features about `scale` voxels in radius, and no lattice in it."""
    step = max(scale, 1)
    knots = [int(size / step) + 4 for size in shape]
    field = torch.from_numpy(rng.standard_normal((1, *knots), np.float32))
    for axis, (size, count) in enumerate(zip(shape, knots, strict=True)):
        rows = _gaussian_rows(np.arange(size) / step + 1 + rng.random(), count, 0.7 * scale / step)
        field = filter_axis(field, axis, rows / np.linalg.norm(rows, axis=1, keepdims=True))
    return field[0]


def depth_in_blob_mm(offsets_mm: Tensor, radii_mm: np.ndarray, rng: np.random.Generator) -> Tensor:
    """About how deep each point lies in a rough ellipsoid around the origin. Negative outside."""
    radius = (offsets_mm / torch.from_numpy(radii_mm).float()).norm(dim=-1)
    roughness = rng.uniform(0, 0.12) * smooth_noise(radius.shape, 8, rng)
    return (1 - radius + roughness) * float(radii_mm.min())


def shade(image: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    """Multiply each channel by its own coil bias."""
    fields = [smooth_noise(image.shape[1:], int(rng.integers(2, 4)), rng) for _ in image]
    return image * torch.exp(torch.stack(fields) * rng.uniform(0, strength))


def repaint_t1(t1: np.ndarray, sequence: str, rng: np.random.Generator) -> np.ndarray:
    """A healthy brain's T1, with white matter at 1, as a T2 or a FLAIR would show it."""
    fluid, gray, white = (rng.uniform(*limits) for limits in _TISSUE_LEVELS[sequence])
    return np.interp(t1, (0.3, 0.68, 1.0), (fluid, gray, white))


def bend_contrast(image: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    """Apply a random curve that keeps 0, 1 and the order of intensities."""
    gammas = np.exp(rng.triangular(-1, 0, 1, len(image)) * strength)
    return torch.stack([c.clamp_min(1e-6) ** g for c, g in zip(image, gammas, strict=True)])


def filter_axis(image: Tensor, axis: int, matrix: np.ndarray) -> Tensor:
    weights = torch.from_numpy(matrix).float()
    return (image.movedim(axis + 1, -1) @ weights.T).movedim(-1, axis + 1)


def blur(image: Tensor, sigmas: Sequence[float]) -> Tensor:
    for axis, sigma in enumerate(sigmas):
        positions = np.arange(image.shape[axis + 1])
        image = filter_axis(image, axis, _gaussian_rows(positions, len(positions), sigma))
    return image


def coarsen(image: Tensor, factors: Sequence[float], rng: np.random.Generator) -> Tensor:
    """Acquire with voxels `factors` times as long, and interpolate back."""
    for axis, factor in enumerate(factors):
        if factor > 1:
            size = image.shape[axis + 1]
            centers = np.arange(-rng.uniform(0, factor), size + factor, factor)
            acquire = _gaussian_rows(centers, size, factor * rng.uniform(0.2, 0.4))
            restore = np.clip(1 - abs(np.arange(size)[:, None] - centers) / factor, 0, 1)
            image = filter_axis(image, axis, restore @ acquire)
    return image


def _gaussian_rows(centers: np.ndarray, size: int, sigma: float) -> np.ndarray:
    squares = np.square((np.clip(centers, 0, size - 1)[:, None] - np.arange(size)) / sigma)
    # Denormal weights would slow the product a hundredfold.
    rows = np.where(squares < 25, np.exp(-squares / 2), 0)
    return rows / rows.sum(1, keepdims=True)


def sharpen(image: Tensor, amount: float) -> Tensor:
    return (image + amount * (image - blur(image, [0.8] * (image.ndim - 1)))).clamp_min(0)


def add_noise(image: Tensor, sigma: float, rng: np.random.Generator) -> Tensor:
    """Rician noise, as magnitude images have."""
    real, imaginary = torch.from_numpy(rng.standard_normal((2, *image.shape), np.float32)) * sigma
    return torch.hypot(image + real, imaginary)


def vary_scanner(image: Tensor, rng: np.random.Generator, strength: float = 1) -> Tensor:
    """All of the above at random, for an image whose tissue is near 1."""
    ndim = image.ndim - 1
    image = shade(bend_contrast(image, 0.35 * strength, rng), 0.07 * strength, rng)
    image = image * np.exp(rng.normal(0, 0.03 * strength))
    if rng.random() < 0.35:
        image = sharpen(image, rng.uniform(0, 2 * strength))
    if rng.random() < 0.6:
        image = add_noise(image, 0.09 * strength * rng.random() ** 1.5, rng)
    chance = rng.random()
    if chance < 0.18:
        image = coarsen(image, [1 + 1.2 * strength * rng.random()] * ndim, rng)
    elif chance < 0.3:
        thick = np.arange(ndim) == rng.integers(ndim)
        image = coarsen(image, list(1 + thick * 3 * strength * rng.random()), rng)
    return (image + rng.normal(0, 0.02 * strength)).clamp_min(0)
