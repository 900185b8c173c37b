"""Filters that smooth a picture or a volume and keep its edges."""

import math
from itertools import product

import numpy as np


def bilateral(image: np.ndarray, spatial_sigma: float, range_sigma: float) -> np.ndarray:
    """Tomasi and Manduchi 1998, over the pixels within 3 spatial sigmas."""
    image = image.astype(np.float32)
    if range_sigma <= 0:
        return image
    radius = math.ceil(3 * spatial_sigma)
    shift, weights = np.zeros_like(image), np.ones_like(image)
    for offset in product(range(-radius, radius + 1), repeat=image.ndim):
        squared = sum(step**2 for step in offset)
        # A pair of pixels gives each the same weight, so half the offsets do for all.
        if offset > (0,) * image.ndim and squared <= radius**2:
            here = tuple(slice(max(-step, 0), -step if step > 0 else None) for step in offset)
            there = tuple(slice(max(step, 0), step if step < 0 else None) for step in offset)
            gaps = image[there] - image[here]
            exponents = np.square(gaps) * np.float32(-0.5 / range_sigma**2)
            weight = np.exp(np.maximum(exponents, -30) - np.float32(squared / 2 / spatial_sigma**2))
            weights[here] += weight
            weights[there] += weight
            weight *= gaps
            shift[here] += weight
            shift[there] -= weight
    return image + shift / weights


def anisotropic_diffusion(
    image: np.ndarray, kappa: float, rounds: int = 5, rate: float = 0.1
) -> np.ndarray:
    """Perona and Malik 1990, with conduction exp(-(gradient / kappa)²). It keeps the mean."""
    image = image.astype(np.float32)
    for _ in range(rounds * (kappa > 0)):
        flows = [np.diff(image, axis=axis) for axis in range(image.ndim)]
        for axis, flow in enumerate(flows):
            flow *= np.exp(np.maximum(np.square(flow) * np.float32(-1 / kappa**2), -30))
            flow *= np.float32(rate)
            image[(slice(None),) * axis + (slice(-1),)] += flow
            image[(slice(None),) * axis + (slice(1, None),)] -= flow
    return image
