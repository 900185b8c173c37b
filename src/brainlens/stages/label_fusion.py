"""Merging the labels of atlases that have been registered to a scan."""

from itertools import combinations_with_replacement

import numpy as np
from scipy import ndimage

_WINDOW = 5
_RIDGE = 0.1


def joint_fusion(scan: np.ndarray, images: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Joint label fusion (Wang et al. 2013): atlases that err alike share one vote.

    `images` is (atlases, *sides), `shares` (atlases, classes, *sides), and the result
    (classes, *sides). There is no search among neighbouring patches.
    """
    fused = shares.mean(0)
    disputed = np.ptp(shares, axis=0).max(0) > 0.05
    target = _standardized(scan)
    errors = [abs(_standardized(image) - target) for image in images]
    joint = np.empty((disputed.sum(), len(images), len(images)))
    for i, j in combinations_with_replacement(range(len(images)), 2):
        together = ndimage.uniform_filter(errors[i] * errors[j], _WINDOW)[disputed]
        joint[:, i, j] = joint[:, j, i] = together**2
    weights = np.linalg.solve(joint + _RIDGE * np.eye(len(images)), np.ones(len(images)))
    weights /= weights.sum(1, keepdims=True)
    # A weight may be negative, and a share may not.
    votes = np.einsum("va,acv->cv", weights, shares[:, :, disputed]).clip(0)
    fused[:, disputed] = votes / votes.sum(0)
    return fused


def _standardized(image: np.ndarray) -> np.ndarray:
    """About the local mean and deviation, since scanners differ in both."""
    centered = image - ndimage.uniform_filter(image, _WINDOW)
    variance = np.maximum(ndimage.uniform_filter(centered**2, _WINDOW), 0)
    return centered / np.sqrt(variance + 0.05 * variance.mean() + 1e-12)
