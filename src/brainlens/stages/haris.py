"""HARIS: clustering that finds its own number of segments, and a fuzzy-entropy threshold."""

from dataclasses import dataclass

import numpy as np

START_SEGMENTS = 23
_SAMPLES = 3000
_ROUNDS = 6
_SEED_MOVES = 4


@dataclass(frozen=True)
class Segments:
    means: np.ndarray  # (segments, features)
    precision: np.ndarray  # The inverse of the covariance within segments.

    def assign(self, values: np.ndarray) -> np.ndarray:
        """Each row's nearest segment by Mahalanobis distance."""
        pulls = (self.precision @ self.means.T).astype(np.float32)
        return (values @ pulls - (pulls * self.means.T).sum(0).astype(np.float32) / 2).argmax(1)


def find_segments(values: np.ndarray, seed: int = 0) -> Segments:
    """Cluster (samples, features). The segments come in order of their first feature."""
    rng = np.random.default_rng(seed)
    values = values[rng.integers(len(values), size=_SAMPLES)].astype(np.float64)
    ladder = _merge_down(values, rng)
    count = _elbow(np.array([_scatter(values, means) for means in ladder]))

    # Objective I adds or drops segments for as long as that helps.
    best, fitness = _settle(values, ladder[count - 1])
    for step in (1, -1):
        while 2 <= count + step <= len(ladder):
            tried, found = _settle(values, ladder[count + step - 1])
            if found <= fitness:
                break
            best, fitness, count = tried, found, count + step
    # Objective II moves random seeds part of the way toward the best so far.
    for _ in range(_SEED_MOVES):
        seeds = rng.choice(values, len(best.means))
        tried, found = _settle(values, seeds + rng.random((len(seeds), 1)) * (best.means - seeds))
        if found > fitness:
            best, fitness = tried, found
    return Segments(best.means[best.means[:, 0].argsort()], best.precision)


def fuzzy_entropy_threshold(values: np.ndarray, bins: int = 128) -> float:
    """The threshold that leaves the two classes least fuzzy (Huang and Wang 1995)."""
    counts, edges = np.histogram(values, bins)
    levels = (edges[:-1] + edges[1:]) / 2
    below, mass = np.cumsum(counts)[:-1], np.cumsum(counts * levels)[:-1]
    low = mass / np.maximum(below, 1)
    high = (counts @ levels - mass) / np.maximum(counts.sum() - below, 1)
    means = np.where(np.arange(bins) <= np.arange(bins - 1)[:, None], low[:, None], high[:, None])
    member = np.minimum(1 / (1 + abs(levels - means) / np.ptp(edges)), 1 - 1e-9)
    fuzziness = -(member * np.log(member) + (1 - member) * np.log(1 - member)) @ counts
    # Across an empty gap all thresholds are equally good, and the middle one is safest.
    return float(np.median(edges[1:-1][fuzziness <= fuzziness.min() * (1 + 1e-9)]))


def _merge_down(values: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The means of 1, 2 ... 23 segments, each from the next by Ward's cheapest merge."""
    means, ladder = rng.choice(values, START_SEGMENTS), []
    while True:
        for _ in range(2):
            means, sizes = _means(values, Segments(means, np.eye(values.shape[1])).assign(values))
        ladder.append(means)
        if len(means) == 1:
            return ladder[::-1]
        costs = np.square(means[:, None] - means).sum(2) / (1 / sizes[:, None] + 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        pair = list(np.unravel_index(costs.argmin(), costs.shape))
        merged = np.average(means[pair], axis=0, weights=sizes[pair])
        means = np.vstack([np.delete(means, pair, axis=0), merged])


def _means(values: np.ndarray, assigned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sizes = np.bincount(assigned)
    sums = np.stack([np.bincount(assigned, feature) for feature in values.T], axis=1)
    return sums[sizes > 0] / sizes[sizes > 0, None], sizes[sizes > 0]


def _scatter(values: np.ndarray, means: np.ndarray) -> float:
    assigned = Segments(means, np.eye(values.shape[1])).assign(values)
    return float(np.linalg.norm(values - means[assigned], axis=1).mean())


def _elbow(scatters: np.ndarray) -> int:
    """The count whose scatter lies furthest below the line between the ends."""
    return int((np.linspace(scatters[0], scatters[-1], len(scatters)) - scatters).argmax()) + 1


def _settle(values: np.ndarray, means: np.ndarray) -> tuple[Segments, float]:
    """Lloyd's rounds, and objective I: the variance between segments, by how closely they hold.

    Each segment is charged for the entropy that it adds, or more would always be better.
    """
    ridge = np.eye(values.shape[1]) * (1e-4 * values.var() + 1e-12)
    segments = Segments(means, np.eye(values.shape[1]))
    total = np.cov(values.T, bias=True) + ridge
    for _ in range(_ROUNDS):
        means, sizes = _means(values, segments.assign(values))
        offsets, shares = means - values.mean(0), sizes / sizes.sum()
        within = total - (offsets.T * shares) @ offsets
        segments = Segments(means, np.linalg.inv(within))
    # For one feature this is -log(1 - intraclass correlation) / 2.
    separation = (np.linalg.slogdet(total)[1] - np.linalg.slogdet(within)[1]) / 2
    return segments, float(separation + shares @ np.log(shares))
