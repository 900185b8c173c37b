"""Fuzzy c-means with Bezdek's updates, and the spatial pass of Chuang et al. (2006)."""

from functools import reduce
from operator import iadd

import numpy as np
from scipy import ndimage

from brainlens.stages.strip import Strip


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
    sides, centers = features.shape[1:], np.asarray(centers, np.float32)
    strip = Strip(sides, margin=1 if spatial else 0)
    rows = strip.lay(features.astype(np.float32, copy=False), mode="edge")
    counted = strip.lay(np.ones(sides, bool) if inside is None else inside).astype(np.float32)
    moments = np.vstack([counted, rows * counted])
    blocks = strip.blocks(8 * strip.reach)

    def memberships_of(centers: np.ndarray, start: int, stop: int) -> np.ndarray:
        found = _memberships(rows[:, start - strip.reach : stop + strip.reach], centers, fuzziness)
        if not spatial:
            return found
        around = found
        for step in strip.steps:
            around = around[:, : -2 * step] + around[:, step:-step] + around[:, 2 * step :]
        found = found[:, strip.reach :][:, : stop - start] * around**spatial
        found /= found.sum(0)
        return found

    for _ in range(rounds):
        sums = np.zeros((len(centers), len(moments)))
        for start, stop in blocks:
            weights = memberships_of(centers, start, stop)
            weights **= fuzziness
            sums += np.vecdot(weights[:, None], moments[:, start:stop])
        before, totals = centers, sums[:, :1]
        centers = np.divide(sums[:, 1:], totals, out=before.copy(), where=totals > 0)
        if abs(centers - before).max() < tolerance:
            break
    found = np.empty((len(centers), len(counted)), np.float32)
    for start, stop in blocks:
        found[:, start:stop] = memberships_of(centers, start, stop)
    return strip.fold(found), centers


def _memberships(rows: np.ndarray, centers: np.ndarray, fuzziness: float) -> np.ndarray:
    gaps = (values - places[:, None] for values, places in zip(rows, centers.T, strict=True))
    found = reduce(iadd, (np.square(x, out=x) for x in gaps))
    found += 1e-8
    # As ratios to the nearest centre, a high power cannot overflow.
    np.divide(found.min(0), found, out=found)
    found **= 1 / (fuzziness - 1)
    found /= found.sum(0)
    return found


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
