"""Fuzzy c-means with Bezdek's updates, and the spatial pass of Chuang et al. (2006)."""

import numpy as np
from scipy import ndimage

_WINDOW = 3


def fuzzy_c_means(
    features: np.ndarray,
    centers: np.ndarray,
    *,
    inside: np.ndarray | None = None,
    fuzziness: float = 2,
    spatial: float = 1,
    tolerance: float = 0.02,
    rounds: int = 50,
) -> tuple[np.ndarray, np.ndarray]:
    """Memberships as (clusters, *sides) and their centres, for (features, *sides) in [0, 1].

    Each round multiplies a membership by its neighbours' mean to the power `spatial`. Only voxels
    `inside` move the centres, and it stops when none moves by `tolerance`.
    """
    sides, flat = features.shape[1:], features.reshape(len(features), -1).astype(np.float32)
    centers = np.asarray(centers, np.float32)

    def memberships_of(centers: np.ndarray) -> np.ndarray:
        found = np.full((len(centers), flat.shape[1]), 1e-8, np.float32)
        for values, places in zip(flat, centers.T, strict=True):
            found += np.square(values - places[:, None])
        # As ratios to the nearest centre, a high power cannot overflow.
        np.divide(found.min(0), found, out=found)
        found **= 1 / (fuzziness - 1)
        found /= found.sum(0)
        if spatial:
            window = (1, *[_WINDOW] * len(sides))
            around = ndimage.uniform_filter(found.reshape(-1, *sides), window, mode="nearest")
            found *= np.maximum(around.reshape(found.shape), 0) ** spatial
            found /= found.sum(0)
        return found

    for _ in range(rounds):
        weights = memberships_of(centers) ** fuzziness
        if inside is not None:
            weights *= inside.ravel()
        totals = weights.sum(1, keepdims=True)
        before = centers
        centers = np.where(totals > 0, weights @ flat.T / np.maximum(totals, 1e-30), centers)
        if abs(centers - before).max() < tolerance:
            break
    return memberships_of(centers).reshape(-1, *sides), centers


def correct_labels(
    probabilities: np.ndarray, memberships: np.ndarray, confident: float = 0.75
) -> np.ndarray:
    """Let each doubtful voxel lean to the classes whose sure voxels share its clusters."""
    classes, best = probabilities.argmax(0), probabilities.max(0)
    doubtful = best < confident
    near = ndimage.maximum_filter(doubtful, 5) & ~doubtful
    one_hot = classes[near] == np.arange(len(probabilities))[:, None]
    # How each class is spread over the clusters, with a voxel's worth of each to start from.
    spread = one_hot.astype(np.float32) @ memberships[:, near].T + 1
    spread /= spread.sum(1, keepdims=True)
    leaning = probabilities[:, doubtful] * np.sqrt(spread @ memberships[:, doubtful])
    corrected = probabilities.copy()
    corrected[:, doubtful] = leaning / leaning.sum(0)
    return corrected
