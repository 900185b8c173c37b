"""LIME (Ribeiro et al. 2016): which regions of a picture a score rests on."""

from collections.abc import Callable

import numpy as np

_KERNEL_WIDTH = 0.25
_BATCH = 25


def superpixels(image: np.ndarray, count: int = 60) -> np.ndarray:
    from skimage.segmentation import slic

    return slic(image, count, compactness=0.15, sigma=1, channel_axis=None, start_label=0)


def region_weights(
    image: np.ndarray,
    regions: np.ndarray,
    score: Callable[[np.ndarray], np.ndarray],
    hidden: np.ndarray,
    samples: int,
    kept: int = 12,
) -> np.ndarray:
    """Each region's weight in a local linear fit of `score`, which takes a batch of pictures.

    A region that is switched off shows `hidden`. All but the `kept` strongest weigh 0.
    """
    shown = np.random.default_rng(0).random((samples, regions.max() + 1)) < 0.5
    shown[0] = True
    batches = (shown[start : start + _BATCH] for start in range(0, samples, _BATCH))
    scores = np.concatenate([score(np.where(rows[:, regions], image, hidden)) for rows in batches])
    # The cosine distance between a row of switches and all on.
    nearness = np.exp(-np.square((1 - np.sqrt(shown.mean(1))) / _KERNEL_WIDTH) / 2)
    strongest = np.argsort(-abs(_ridge(shown, scores, nearness)))[:kept]
    weights = np.zeros(shown.shape[1])
    weights[strongest] = _ridge(shown[:, strongest], scores, nearness)
    return weights


def _ridge(shown: np.ndarray, scores: np.ndarray, nearness: np.ndarray) -> np.ndarray:
    centered = shown - np.average(shown, 0, nearness)
    weighted = centered.T * nearness
    return np.linalg.solve(weighted @ centered + np.eye(len(weighted)), weighted @ scores)
