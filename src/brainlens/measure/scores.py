"""Agreement between a predicted mask and a true one. A score that is undefined is None."""

import numpy as np
from scipy import ndimage

from brainlens.measure.parts import part_numbers

_NEAR_MM = 10
_PATCHES = 736


def dice(predicted: np.ndarray, true: np.ndarray) -> float | None:
    """None when both masks are empty, which says nothing about overlap."""
    sizes = np.count_nonzero(predicted) + np.count_nonzero(true)
    return _ratio(2 * np.count_nonzero(predicted & true), sizes)


def volume_error_pct(predicted: float, true: float) -> float | None:
    return _ratio(100 * abs(predicted - true), true)


def confusion_scores(predicted: np.ndarray, true: np.ndarray) -> dict[str, float | None]:
    hits = np.count_nonzero(predicted & true)
    extra, missed = np.count_nonzero(predicted) - hits, np.count_nonzero(true) - hits
    clear = true.size - hits - extra - missed
    return {
        "jaccard": _ratio(hits, hits + extra + missed),
        "sensitivity": _ratio(hits, hits + missed),
        "specificity": _ratio(clear, clear + extra),
        "precision": _ratio(hits, hits + extra),
        "f1": _ratio(2 * hits, 2 * hits + extra + missed),
        "accuracy": _ratio(hits + clear, true.size),
        "false_positive_rate": _ratio(extra, clear + extra),
        "false_negative_rate": _ratio(missed, hits + missed),
    }


def hd95_mm(predicted: np.ndarray, true: np.ndarray, spacing_mm: np.ndarray) -> float | None:
    """The 95th percentile of the distances from each surface to the other, pooled."""
    from scipy.spatial import KDTree

    if not predicted.any() or not true.any():
        return None
    (box,) = ndimage.find_objects((predicted | true).view(np.uint8))
    first, second = (
        np.argwhere(mask & ~ndimage.binary_erosion(mask)) * spacing_mm
        for mask in (predicted[box], true[box])
    )
    distances = [KDTree(a).query(b)[0] for a, b in ((first, second), (second, first))]
    return float(np.percentile(np.concatenate(distances), 95))


def lesion_f1(predicted: np.ndarray, true: np.ndarray) -> float | None:
    """A true lesion is found if any of it is marked. A marked one that touches none is false."""
    marked, real = (part_numbers(x, corners=True) for x in (predicted, true))
    hits = np.unique(real[predicted[true]]).size
    extra = marked.max(initial=-1) + 1 - np.unique(marked[true[predicted]]).size
    return _ratio(2 * hits, hits + real.max(initial=-1) + 1 + extra)


def balanced_patch_voxels(
    true: np.ndarray, brain: np.ndarray, spacing_mm: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Patch centres: half in the lesion, a quarter within 10 mm of it, a quarter further off."""
    distance_mm = ndimage.distance_transform_edt(~true, spacing_mm)
    near = brain & ~true & (distance_mm <= _NEAR_MM)
    pools = [np.flatnonzero(x) for x in (true, true, near, brain & (distance_mm > _NEAR_MM))]
    count, rng = _PATCHES // 4 * all(map(len, pools)), np.random.default_rng(0)
    return np.unravel_index(np.concatenate([rng.choice(x, count) for x in pools]), true.shape)


def _ratio(part: float | np.integer, whole: float | np.integer) -> float | None:
    return float(part / whole) if whole else None
