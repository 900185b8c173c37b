"""Scores of class probabilities."""

import numpy as np

_BINS = 10


def balanced_accuracy(true: np.ndarray, predicted: np.ndarray) -> float | None:
    """The mean recall of the classes that occur. One class alone gives none."""
    recalls = [np.mean(predicted[true == name] == name) for name in np.unique(true)]
    return float(np.mean(recalls)) if len(recalls) > 1 else None


def roc_curve(positive: np.ndarray, scores: np.ndarray) -> np.ndarray | None:
    """Rows of the false and the true positive rate, from (0, 0) to (1, 1)."""
    if positive.all() or not positive.any():
        return None
    levels, totals = np.unique(scores, return_counts=True)
    hits = np.bincount(levels.searchsorted(np.sort(scores[positive])), minlength=len(levels))
    counts = np.stack([totals - hits, hits])[:, ::-1].cumsum(1)
    return np.pad(counts / counts[:, -1:], [(0, 0), (1, 0)]).T


def auc(positive: np.ndarray, scores: np.ndarray) -> float | None:
    curve = roc_curve(positive, scores)
    return None if curve is None else float(np.trapezoid(curve[:, 1], curve[:, 0]))


def calibration_bins(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Rows of mean confidence, accuracy and count, for each tenth of confidence that occurs."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    inside = (bins == number for number in np.unique(bins))
    return np.array([(confidence[x].mean(), right[x].mean(), x.sum()) for x in inside])


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    sureness, accuracy, counts = calibration_bins(confidence, right).T
    return float(np.average(abs(sureness - accuracy), weights=counts))
