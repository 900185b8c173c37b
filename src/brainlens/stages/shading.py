"""Coil shading in a T1, fitted together with three tissue classes (Van Leemput et al. 1999)."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

_OUTLIER_DENSITY = 0.02
_RIDGE = 1e-6


@dataclass(frozen=True)
class Shading:
    """The brightness of white matter, whose logarithm is quadratic in position."""

    center_mm: np.ndarray
    spread_mm: np.ndarray
    coefficients: np.ndarray
    limits: tuple[float, float]
    gray_to_white: float

    def at(self, points_mm: np.ndarray) -> np.ndarray:
        """Away from the fitted points it stays within the range that it had among them."""
        terms = _quadratic_terms((points_mm - self.center_mm) / self.spread_mm)
        return np.exp(np.clip(terms @ self.coefficients, *self.limits))


def fit_shading(values: np.ndarray, points_mm: np.ndarray) -> Shading:
    """Fit to intensities sampled inside the brain, one point a row."""
    center, spread = points_mm.mean(0), points_mm.std(0) + 1
    terms = _quadratic_terms((points_mm - center) / spread)
    scale = float(np.percentile(values, 90)) or 1
    values = np.clip(values / scale, 1e-3, 2.5).astype(np.float32)

    # Start from a plane through the bright voxels, so that the classes are not blurred together.
    coefficients = np.zeros(terms.shape[1], np.float32)
    for _ in range(6):
        misfits = values / np.exp(terms @ coefficients) - 1
        weights = np.where(misfits > 0, np.float32(0.95), np.float32(0.05))
        coefficients[:4] += _newton_step(terms[:, :4], weights, weights * misfits)

    flat = values / np.exp(terms @ coefficients)
    starts = [np.percentile(flat, [5, 40, 85]), [0.01, 0.01, 0.0025], [0.15, 0.5, 0.35]]
    means, variances, shares = np.array(starts, np.float32)[:, :, None]
    for _ in range(20):
        exponents = np.minimum(np.square(flat - means) / variances / 2, 30)
        members = shares / np.sqrt(variances) * np.exp(-exponents)
        members /= members.sum(0) + _OUTLIER_DENSITY
        sizes = members.sum(1, keepdims=True)
        shares, means = sizes / sizes.sum(), members @ flat[:, None] / sizes
        variances = (members * np.square(flat - means)).sum(1, keepdims=True) / sizes + 1e-4
        # Fluid is too dark to say anything about the coil. Overshooting speeds convergence.
        pulls = (members * means / variances)[1:]
        weights, misfits = (pulls * means[1:]).sum(0), (pulls * (flat - means[1:])).sum(0)
        coefficients += 1.5 * _newton_step(terms, weights, misfits)
        flat = values / np.exp(terms @ coefficients)
    _, gray, white = np.sort(means[:, 0]).tolist()
    coefficients[0] += np.log(scale * white)
    fitted = terms @ coefficients
    return Shading(center, spread, coefficients, (fitted.min(), fitted.max()), gray / white)


def _newton_step(terms: np.ndarray, weights: np.ndarray, misfits: np.ndarray) -> np.ndarray:
    curvature = (terms.T * weights) @ terms + _RIDGE * len(terms) * np.eye(terms.shape[1])
    return np.linalg.solve(curvature, terms.T @ misfits).clip(-0.3, 0.3)


def _quadratic_terms(offsets: np.ndarray) -> np.ndarray:
    """1, x, y, z, and then their products."""
    factors = [np.ones(len(offsets), np.float32), *offsets.T.astype(np.float32, order="C")]
    return np.stack([a * b for a, b in combinations_with_replacement(factors, 2)]).T


@dataclass(frozen=True)
class Tilt:
    """A brightness that rises evenly across a scan, on a logarithmic scale."""

    level: float
    slopes: np.ndarray
    center: np.ndarray

    def over(self, shape: tuple[int, ...]) -> np.ndarray:
        axes = zip(shape, self.slopes, self.center, strict=True)
        x, y, z = np.ix_(*(np.exp((np.arange(n) - c) * s).astype(np.float32) for n, s, c in axes))
        return np.float32(self.level) * x * y * z


def fit_tilt(values: np.ndarray, voxels: np.ndarray) -> Tilt:
    """Fit to positive intensities of any sequence. Fluid and lesions count as outliers."""
    center = voxels.mean(0)
    terms = np.stack([np.ones(len(voxels)), *(voxels - center).T]).T
    logs = np.log(values)
    coefficients = np.array([np.median(logs), 0, 0, 0])
    for _ in range(15):
        misfits = logs - terms @ coefficients
        weights = 1 / (1 + np.square(misfits / (2 * np.median(abs(misfits)) + 1e-6))) ** 2
        coefficients += _newton_step(terms, weights, weights * misfits)
    slopes = coefficients[1:]
    return Tilt(float(np.exp(np.median(logs - terms[:, 1:] @ slopes))), slopes, center)
