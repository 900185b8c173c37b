"""Self-organizing maps, and a stack of them over scales. A map is (side², features)."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

_BATCH = 256
_CHUNK = 1024
_LAST_RADIUS = 0.65
_BACK_OFF_VOXELS = 20


def winners(weights: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """The nearest neuron to each row."""
    # A column of ones takes off each neuron's half square within the product, which saves a pass.
    planes = np.vstack([weights.T, np.square(weights).sum(1) / -2])
    rows = np.ones((min(len(samples), _CHUNK), len(planes)), np.result_type(samples, planes))
    found = np.empty(len(samples), np.intp)
    for start in range(0, len(samples), _CHUNK):
        chunk = samples[start : start + _CHUNK]
        rows[: len(chunk), :-1] = chunk
        found[start : start + _CHUNK] = (rows[: len(chunk)] @ planes).argmax(1)
    return found


def train_map(
    samples: np.ndarray, side: int, rng: np.random.Generator, steps: int = 200
) -> np.ndarray:
    """Kohonen's rule on small batches, with a Gaussian neighbourhood. It and the rate decay."""
    samples = samples.astype(np.float32)
    places = np.indices((side, side)).reshape(2, -1).T
    gaps = np.square(places[:, None] - places).sum(2).astype(np.float32)
    # Spread along the two main axes, the map starts without a fold.
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(samples.T)))
    plane = (axes * np.sqrt(np.maximum(variances, 0))).T[::-1][:2]
    weights = samples.mean(0) + (places[:, : len(plane)] / (side - 1) * 2 - 1) @ plane
    weights = weights.astype(np.float32)
    radii = np.geomspace(side / 3, _LAST_RADIUS, steps).tolist()
    for radius, rate in zip(radii, np.geomspace(0.8, 0.04, steps).tolist(), strict=True):
        batch = samples[rng.integers(len(samples), size=_BATCH)]
        pull = np.exp(np.maximum(gaps / (-2 * radius**2), -30))[:, winners(weights, batch)]
        total = pull.sum(1, keepdims=True)
        weights += rate * (pull @ batch - total * weights) / (total + 0.1)
    return weights


def climb(maps: Sequence[np.ndarray], features: np.ndarray) -> Iterator[np.ndarray]:
    """Each level's winner at each voxel of (features, *sides)."""
    for level, weights in enumerate(maps):
        found = winners(weights, features.reshape(len(features), -1).T).reshape(features.shape[1:])
        yield found
        if level + 1 < len(maps):
            features = _above(weights, found, level)


def _above(weights: np.ndarray, found: np.ndarray, level: int) -> np.ndarray:
    """What the next level sees: this one's answers, over twice the scale."""
    window = (1, *[2 ** (level + 1) + 1] * found.ndim)
    return ndimage.uniform_filter(weights.T[:, found], window, mode="nearest")


def train_stack(
    images: Sequence[np.ndarray], sides: Sequence[int], rng: np.random.Generator
) -> list[np.ndarray]:
    """One map for each of `sides`, from images of (features, *sides)."""
    maps = []
    for level, side in enumerate(sides):
        rows = [image.reshape(len(image), -1).T for image in images]
        maps.append(train_map(np.vstack(rows), side, rng))
        images = [_above(maps[-1], next(climb(maps[-1:], x)), level) for x in images]
    return maps


def parents(maps: Sequence[np.ndarray], level: int) -> np.ndarray:
    """The abstraction tree: the neuron of the next level that stands for each of this one."""
    return winners(maps[level + 1], maps[level])


def label_neurons(
    maps: Sequence[np.ndarray], images: Sequence[np.ndarray], marked: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The marked share of each neuron's voxels. One that won few takes after its parent."""
    won = [np.stack([x.ravel() for x in climb(maps, image)]) for image in images]
    found, truth = np.hstack(won), np.concatenate([mask.ravel() for mask in marked])
    shares: list[np.ndarray] = []
    for level in reversed(range(len(maps))):
        prior = shares[0][parents(maps, level)] if shares else truth.mean()
        hits, total = (np.bincount(found[level], x, len(maps[level])) for x in (truth, None))
        shares.insert(0, (hits + _BACK_OFF_VOXELS * prior) / (total + _BACK_OFF_VOXELS))
    return [share.astype(np.float32) for share in shares]
