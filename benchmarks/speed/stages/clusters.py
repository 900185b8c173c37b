"""Texture, clustering and label fusion."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy

from benchmarks.speed.case import Call, Case
from benchmarks.speed.stages.calls import Work, agreement, call, stage
from benchmarks.speed.stages.inputs import Inputs

STARTS = np.array([[0.1], [0.5], [0.9]])
WINDOWS = 1000


def our_textures(gray: np.ndarray, places: np.ndarray) -> Work:
    from brainlens.stages.texture import texture_maps

    return lambda: texture_maps(gray, 8)[:, *places.T][[0, 1, 2, 4, 5]].T


def skimage_textures(gray: np.ndarray, places: np.ndarray) -> Work:
    from skimage.feature import graycomatrix, graycoprops

    def describe(window: np.ndarray) -> list[float]:
        matrix = graycomatrix(window, [1], [0], 8, symmetric=True, normed=True)
        names = ("contrast", "correlation", "energy", "entropy", "homogeneity")
        return [graycoprops(matrix, name)[0, 0] for name in names]

    return lambda: [describe(gray[x - 3 : x + 4, y - 3 : y + 4, z]) for x, y, z in places]


def our_cmeans(values: np.ndarray, spatial: int) -> Work:
    from brainlens.stages.cmeans import fuzzy_c_means

    return lambda: fuzzy_c_means(values[None], STARTS, spatial=spatial, tolerance=0, rounds=20)[1]


def skfuzzy_cmeans(values: np.ndarray) -> Work:
    import skfuzzy

    row = values.reshape(1, -1)
    start = 1 / (np.square(row - STARTS) + 1e-8)
    return lambda: skfuzzy.cmeans(row, 3, 2, 0, 20, init=start / start.sum(0))[0]


def minisom_map(samples: np.ndarray) -> Work:
    from minisom import MiniSom

    def train() -> np.ndarray:
        peer = MiniSom(12, 12, samples.shape[1], sigma=3, random_seed=0)
        peer.pca_weights_init(samples)
        peer.train(samples, 50_000, random_order=True)
        return peer.get_weights().reshape(144, -1)

    return train


def map_errors(samples: np.ndarray, weights: np.ndarray) -> str:
    distances, nearest = scipy.spatial.KDTree(weights).query(samples[:50_000], 2)
    apart = np.ptp(np.divmod(nearest, 12), axis=2).max(0) > 1
    return f"quantization error {distances[:, 0].mean():.4f}, topographic {apart.mean():.3f}"


def our_stack(features: np.ndarray, tumor: np.ndarray) -> Work:
    from brainlens.stages import som

    def label() -> list[np.ndarray]:
        maps = som.train_stack([features], (12, 8, 4), np.random.default_rng(0))
        return som.label_neurons(maps, [features], [tumor])

    return label


def our_segments(samples: np.ndarray) -> Work:
    from brainlens.stages.haris import find_segments

    return lambda: find_segments(samples).assign(samples)


def our_fusion(scan: np.ndarray, tumor: np.ndarray) -> Work:
    from brainlens.stages.label_fusion import joint_fusion

    images, masks = (np.stack([np.roll(v, 2, axis) for axis in range(3)]) for v in (scan, tumor))
    return partial(joint_fusion, scan, images, np.stack([~masks, masks], 1, dtype=np.float32))


def clusters(x: Inputs) -> Iterator[Case]:
    values = x.volume / x.volume.max()
    gray = np.minimum(values * 8, 7).astype(np.uint8)
    places = x.rng.integers(3, len(gray) - 3, (WINDOWS, 3))
    windows = Call(skimage_textures, gray, places, repeats=1, scale=gray.size / WINDOWS)
    yield Case(
        f"GLCM maps, 7×7 windows, {x.cube}",
        Call(our_textures, gray, places, repeats=x.repeats),
        {f"scikit-image, from {WINDOWS:,} of the windows": windows},
        target_ratio=100,
        score=agreement(),
    )
    yield Case(
        f"Fuzzy c-means, {x.cube}, 3 classes, 20 rounds",
        Call(our_cmeans, values, 0, repeats=x.repeats),
        # At ten times the size it takes a minute.
        {"scikit-fuzzy": Call(skfuzzy_cmeans, values, repeats=1)} if x.size == 1 else {},
        target_ratio=20,
        score=agreement(),
    )
    yield Case(
        f"Fuzzy c-means with its spatial pass, {x.cube}", Call(our_cmeans, values, 1, repeats=1)
    )
    samples, _ = x.features(50_000 * x.size)
    count = f"{len(samples):,} samples"
    yield Case(
        f"SOM, 12×12, {count}",
        stage("som.train_map", samples, 12, np.random.default_rng(0)),
        {"MiniSom, 50,000 draws": Call(minisom_map, samples, repeats=1)},
        target_ratio=10,
        score=partial(map_errors, samples),
    )
    weights = samples[:144]
    yield Case(
        f"Nearest of 144 neurons, {count}",
        stage("som.winners", weights, samples),
        {"scikit-learn": call("sklearn.metrics.pairwise_distances_argmin", samples, weights)},
        target_ratio=2,
        score=lambda won: (
            f"mean distance {np.linalg.norm(samples - weights[won], axis=1).mean():.5f}"
        ),
    )
    yield Case(f"HARIS segments, {count}", Call(our_segments, samples))
    half = np.s_[::2, ::2, ::2]
    yield Case(
        f"Three stacked maps, trained and labelled, an eighth of {x.cube}",
        Call(our_stack, np.stack([x.volume[half], x.flair[half]]), x.tumor[half], repeats=1),
    )
    chances = [scipy.ndimage.uniform_filter(v.astype(np.float32), 3) for v in (x.outline, x.tumor)]
    yield Case(
        f"Correcting doubtful labels, {x.cube}",
        stage("cmeans.correct_labels", *(np.stack([1 - v, v]).clip(0) for v in chances)),
    )
    yield Case(
        f"Joint fusion of 3 atlases, an eighth of {x.cube}",
        Call(our_fusion, x.volume[half], x.tumor[half]),
    )
