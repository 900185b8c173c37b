"""Choosing features by a search over subsets."""

import numpy as np
from scipy import linalg

from brainlens.stages.search import Problem, Search, white_shark

Samples = tuple[np.ndarray, np.ndarray]  # Features in rows, and each row's class.
# Keeping every feature costs as much as this error rate.
_COST_OF_ALL = 0.05
_RIDGE = 1e-2


def select_features(
    training: Samples,
    validation: Samples,
    rng: np.random.Generator,
    *,
    evaluations: int,
    share: float = 0.5,
    search: Search = white_shark,
) -> np.ndarray:
    """The indices that give a ridge classifier the least validation error, at a small cost each.

    A feature is in where its coordinate is under `share`, so about that share are in at first.
    """
    (features, classes), (checked, true) = training, validation
    mean, spread = features.mean(0), features.std(0) + 1e-6
    features, checked = (
        (features - mean) / spread,
        np.ascontiguousarray(((checked - mean) / spread).T),
    )
    targets = np.eye(classes.max() + 1, dtype=np.float32)[classes]
    size = features.shape[1]
    gram = (features.T @ features).astype(float) / len(features) + _RIDGE * np.eye(size)
    pulls = features.T @ targets / len(features)

    def fitness(kept: np.ndarray) -> float:
        if not kept.any():
            return 1
        weights = linalg.cho_solve(linalg.cho_factor(gram[np.ix_(kept, kept)]), pulls[kept])
        found = (checked[kept].T @ weights.astype(np.float32) + targets.mean(0)).argmax(1)
        return float(np.mean(found != true) + _COST_OF_ALL * kept.mean())

    def cost(points: np.ndarray, _: float) -> np.ndarray:
        return np.array([fitness(point < share) for point in points])

    point = search(Problem(cost, np.zeros(size), np.ones(size), evaluations), rng).point
    return np.flatnonzero(point <= max(share, point.min()))
