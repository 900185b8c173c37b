"""Every stage and measure, on a glioma study that none was tuned on, and at ten times the size.

On a picture, OpenCV's bilateral filter is the quicker, by less than its import takes.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import scipy

from benchmarks.speed.case import Call, Case

NOISE = 0.05  # Tissue is near 1.
STARTS = np.array([[0.1], [0.5], [0.9]])
WINDOWS = 1000
Work = Callable[[], Any]


def named(name: str, arguments: tuple, options: dict) -> Work:
    return partial(resolve_name(name), *arguments, **options)


def call(name: str, *arguments: Any, repeats: int = 3, **options: Any) -> Call:
    return Call(named, name, arguments, options, repeats=repeats)


def stage(name: str, *arguments: Any, **options: Any) -> Call:
    return call(f"brainlens.stages.{name}", *arguments, **options)


def measure(name: str, *arguments: Any, **options: Any) -> Call:
    return call(f"brainlens.measure.{name}", *arguments, **options)


def agreement(part: Callable[[Any], Any] = np.asarray) -> Callable[[Any], str]:
    """Ours is scored first, and each peer against it."""
    answers = []

    def score(answer: Any) -> str:
        answers.append(np.asarray(part(answer), float))
        gap = abs(answers[-1] - answers[0]).max()
        return "" if len(answers) == 1 else f"within {gap:.1g} of ours" if gap else "the same"

    return score


def psnr(clean: np.ndarray) -> Callable[[np.ndarray], str]:
    return lambda found: (
        f"PSNR {10 * np.log10(clean.max() ** 2 / np.mean((found - clean) ** 2)):.1f} dB"
    )


class Inputs:
    """The study's brain as a cube of `size` million voxels, and its tumor's slice as a picture."""

    def __init__(self, data: Path, size: int) -> None:
        import nibabel

        self.size, self.rng = size, np.random.default_rng(size)
        self.repeats = 3 if size == 1 else 1
        folder = data / "samples" / "glioma-native"
        t1, flair, labels = (
            nibabel.load(next(folder.glob(f"*_{name}.nii.gz"))).get_fdata(dtype=np.float32)
            for name in ("t1", "flair", "seg")
        )
        box = scipy.ndimage.find_objects((t1 > 0).view(np.uint8))[0]
        t1, flair = (x[box] / np.median(x[x > 0]) for x in (t1, flair))
        tumor = labels[box] > 0
        cube, square = [round(100 * size ** (1 / 3))] * 3, [8 * round(24 * size**0.5)] * 2
        self.cube, self.square = f"{cube[0]}³", f"{square[0]}²"
        self.clean, self.flair, self.tumor = (_resized(x, cube) for x in (t1, flair, tumor))
        self.clean_picture = _resized(flair[:, :, tumor.sum((0, 1)).argmax()], square)
        self.volume, self.picture = map(self.noisy, (self.clean, self.clean_picture))
        self.brain = self.clean > 0.1
        # A rough outline with some hundreds of specks.
        self.outline = self.flair > np.percentile(self.flair[self.tumor], 25)

    def noisy(self, clean: np.ndarray) -> np.ndarray:
        real, imaginary = NOISE * self.rng.standard_normal((2, *clean.shape), np.float32)
        return np.hypot(clean + real, imaginary)

    def voxels(self, count: int) -> tuple[np.ndarray, ...]:
        drawn = self.rng.choice(np.flatnonzero(self.brain), count)
        return np.unravel_index(drawn, self.brain.shape)

    def features(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows of T1, FLAIR and their local means, and whether each lies in the tumor."""
        layers, voxels = [self.volume, self.flair], self.voxels(count)
        layers += [scipy.ndimage.uniform_filter(x, 5) for x in layers]
        return np.column_stack([x[voxels] for x in layers]), self.tumor[voxels]


def _resized(data: np.ndarray, shape: list[int]) -> np.ndarray:
    return scipy.ndimage.zoom(data, np.divide(shape, data.shape), order=int(data.dtype != bool))


def simpleitk_bilateral(image: np.ndarray) -> Work:
    import SimpleITK as sitk

    given = sitk.GetImageFromArray(image)
    return lambda: sitk.GetArrayFromImage(sitk.Bilateral(given, 1, 3 * NOISE))


def filters(x: Inputs) -> Iterator[Case]:
    edge = 3 * NOISE

    def inner(image: np.ndarray) -> np.ndarray:
        """The peers invent pixels beyond the border, and ours does not."""
        return image[(slice(3, -3),) * image.ndim]

    yield Case(
        f"Bilateral filter, {x.cube}",
        stage("smoothing.bilateral", x.volume, 1, edge, repeats=x.repeats),
        {"SimpleITK": Call(simpleitk_bilateral, x.volume, repeats=1)},
        target_ratio=4,
        score=agreement(inner),
    )
    yield Case(
        f"Bilateral filter, {x.square}",
        stage("smoothing.bilateral", x.picture, 1, edge),
        {"OpenCV": call("cv2.bilateralFilter", x.picture, 7, edge, 1)},
        target_ratio=2,
        score=agreement(inner),
    )
    yield Case(
        f"Anisotropic diffusion, {x.cube}, 10 rounds",
        stage("smoothing.anisotropic_diffusion", x.volume, edge, 10, repeats=x.repeats),
        {
            "MedPy": call(
                "medpy.filter.anisotropic_diffusion",
                x.volume,
                10,
                edge,
                repeats=x.repeats,
            )
        },
        target_ratio=2,
        score=agreement(),
    )
    yield Case(
        f"Wavelet and bilateral denoising, {x.cube}",
        stage("wavelet.wavelet_bilateral", x.volume),
        score=psnr(x.clean),
    )
    slab, clean = (np.ascontiguousarray(v[:, :, ::10]) for v in (x.volume, x.clean))
    slices = f"a tenth of {x.cube}"
    yield Case(
        f"Contourlet denoising, {slices}",
        stage("contourlet.denoise", slab, NOISE),
        score=psnr(clean),
    )
    yield Case(
        f"Curvelets and notches, {slices}",
        stage("curvelet.curvelet_notch", slab),
        score=psnr(clean),
    )
    yield Case(f"Fuzzy enhancement, {x.cube}", stage("fuzzy.enhance", x.volume / x.volume.max()))
    yield Case(
        f"Noise level, {x.cube}",
        stage("noise.noise_sigma", x.volume),
        score=lambda sigma: f"{sigma:.3f}, truly {NOISE}",
    )


def our_intensities(volume: np.ndarray) -> Work:
    from brainlens.stages import intensity

    return lambda: intensity.standardize_contrast(
        intensity.scale_to_foreground(intensity.zero_background(volume)), 0.1
    )


def our_frame(picture: np.ndarray) -> Work:
    from brainlens.image.image import Image
    from brainlens.stages.framing import frame

    return partial(frame, Image(picture[:, :, None], np.eye(4)), 192)


def intensities(x: Inputs) -> Iterator[Case]:
    yield Case(f"Background, scale and contrast, {x.cube}", Call(our_intensities, x.volume))
    yield Case(f"Framing, {x.square}", Call(our_frame, x.picture))
    voxels = x.voxels(20_000 * x.size)
    values, points = x.volume[voxels], np.column_stack(voxels)
    yield Case(
        f"Coil shading, {len(values):,} points", stage("shading.fit_shading", values, points)
    )
    yield Case(f"Tilt, {len(values):,} points", stage("shading.fit_tilt", values, points))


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


def simpleitk_huang(values: np.ndarray) -> Work:
    import SimpleITK as sitk

    given, huang = sitk.GetImageFromArray(values), sitk.HuangThresholdImageFilter()
    huang.SetNumberOfHistogramBins(128)

    def threshold() -> float:
        huang.Execute(given)
        return huang.GetThreshold()

    return threshold


def fuzziness(values: np.ndarray, threshold: float) -> str:
    """What Huang and Wang's threshold should minimize."""
    high = values > threshold
    means = np.where(high, values[high].mean(), values[~high].mean())
    member = 1 / (1 + abs(values - means) / np.ptp(values))
    return f"fuzziness {np.mean(scipy.special.entr(member) + scipy.special.entr(1 - member)):.4f}"


def our_box_mask(patch: np.ndarray) -> Work:
    from brainlens.stages.search import cuckoo_search
    from brainlens.stages.thresholds import central_mask, into_bands

    return lambda: central_mask(into_bands(patch, 3, cuckoo_search))


def regions(x: Inputs) -> Iterator[Case]:
    brain = x.flair[x.voxels(500_000 * x.size)].reshape(-1, 1000)
    yield Case(
        f"Fuzzy-entropy threshold, {brain.size:,} values",
        stage("haris.fuzzy_entropy_threshold", brain),
        # On the larger sample it ends in "Failed looking up histogram".
        {"SimpleITK": Call(simpleitk_huang, brain)} if x.size == 1 else {},
        target_ratio=2,
        score=partial(fuzziness, brain),
    )
    yield Case(
        f"Kapur's thresholds by cuckoo search, and their mask, {x.square}",
        Call(our_box_mask, x.picture),
    )
    yield Case(
        f"Removing specks, {x.cube}",
        stage("regions.without_specks", x.outline, 20),
        {
            "scikit-image": call(
                "skimage.morphology.remove_small_objects", x.outline, max_size=19, connectivity=3
            )
        },
        target_ratio=2,
        score=agreement(),
    )
    yield Case(f"Largest part, {x.cube}", stage("regions.largest_part", x.outline))
    yield Case(
        f"Signed distance, an eighth of {x.cube}",
        stage("regions.signed_distance_mm", x.brain[::2, ::2, ::2], 1),
    )


def rastrigin(points: np.ndarray, _: float = 1) -> np.ndarray:
    offsets = points - [1.3, -2.1, 0.7, 3.2]
    return (offsets**2 + 10 * (1 - np.cos(2 * np.pi * offsets))).sum(-1)


def our_search(name: str, evaluations: int, reach: int) -> Work:
    from brainlens.stages import search

    problem = search.Problem(rastrigin, np.full(4, -reach), np.full(4, reach), evaluations)
    method = getattr(search, name)
    return lambda: np.median([method(problem, np.random.default_rng(n)).cost for n in range(5)])


def brightness(batch: np.ndarray) -> np.ndarray:
    """A classifier that takes no time, so that only LIME's own work is counted."""
    return batch[:, ::8, ::8].reshape(len(batch), -1).mean(1)


def our_lime(picture: np.ndarray, tiles: np.ndarray) -> Work:
    from brainlens.stages.lime import region_weights

    return partial(region_weights, picture, tiles, brightness, picture * 0, 200, tiles.max() + 1)


def lime_lime(picture: np.ndarray, tiles: np.ndarray) -> Work:
    from lime.lime_image import LimeImageExplainer

    def explain() -> list[float]:
        found = LimeImageExplainer(random_state=0).explain_instance(
            picture,
            lambda batch: brightness(batch)[:, None],
            hide_color=0,
            top_labels=1,
            num_samples=200,
            segmentation_fn=lambda _: tiles,
        )
        return [weight for _, weight in sorted(found.local_exp[0])]

    return explain


def learning(x: Inputs) -> Iterator[Case]:
    for name in ("irmo", "cuckoo_search", "white_shark", "hybrid_grid_search"):
        # A grid search spends its evaluations only on a grid that has enough cells.
        reach = round(20 * x.size**0.5) if "grid" in name else 5
        yield Case(
            f"`{name}`, 5 runs of {1000 * x.size:,} evaluations",
            Call(our_search, name, 1000 * x.size, reach),
            score="Rastrigin cost {:.2f}".format,
        )
    yield Case(
        f"Lévy steps, {10_000 * x.size:,}",
        stage("search.stable_steps", 0.5, (10_000 * x.size,), np.random.default_rng(0)),
        {
            "SciPy": call(
                "scipy.stats.levy_stable.rvs", 0.5, 0, size=10_000 * x.size, random_state=0
            )
        },
        target_ratio=2,
        score=lambda steps: f"median length {np.median(abs(steps)):.2f}",
    )
    samples, inside = x.features(2000 * x.size)
    yield Case(
        f"BRANN, {len(samples):,} samples",
        stage("brann.fit_brann", samples, inside[:, None] * 1.0, 8),
        score=lambda net: (
            f"accuracy {np.mean((net.predict(samples)[0][:, 0] > 0.5) == inside):.3f}"
        ),
    )
    wide = np.hstack([samples, x.rng.normal(size=(len(samples), 60))], dtype=np.float32)
    halves = [(wide[n::2], inside[n::2].astype(int)) for n in (0, 1)]
    yield Case(
        f"Selection among 64 features, {len(samples):,} samples",
        stage("selection.select_features", *halves, np.random.default_rng(0), evaluations=300),
        score=lambda kept: f"kept {sum(kept < 4)} of 4 real, {sum(kept >= 4)} of 60 noise",
    )
    rows = np.arange(len(x.picture)) * 8 // len(x.picture)
    tiles = rows[:, None] * 8 + rows
    yield Case(
        f"LIME, 200 samples of {x.square}",
        Call(our_lime, x.picture, tiles),
        {"lime": Call(lime_lime, x.picture, tiles, repeats=1)},
        target_ratio=2,
        score=agreement(),
    )


def scipy_dice(first: np.ndarray, second: np.ndarray) -> Work:
    return lambda: 1 - scipy.spatial.distance.dice(first.ravel(), second.ravel())


def our_lesions(before: np.ndarray, after: np.ndarray) -> Work:
    from brainlens.image.image import Image
    from brainlens.measure.change import Burden, size_category

    return lambda: size_category(
        [Burden(Image(x, np.eye(4)), x, x.sum() / 1000) for x in (before, after)]
    )


def opencv_suppress(boxes: np.ndarray, scores: np.ndarray) -> Work:
    import cv2

    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return lambda: cv2.dnn.NMSBoxes(sized, scores, 0, 0.5)[:10]


def measures(x: Inputs) -> Iterator[Case]:
    masks, equal = (x.outline, x.tumor), {"target_ratio": 2}
    yield Case(
        f"Dice, {x.cube}",
        measure("scores.dice", *masks),
        {"SciPy": Call(scipy_dice, *masks)},
        **equal,
        score=agreement(),
    )
    yield Case(
        f"Surface distance, {x.cube}",
        measure("scores.hd95_mm", *masks, np.ones(3), repeats=x.repeats),
        {"MedPy": call("medpy.metric.hd95", *masks, repeats=1)},
        **equal,
        score=agreement(),
    )
    yield Case(f"Lesion F1, {x.cube}", measure("scores.lesion_f1", *masks))
    yield Case(
        f"Diameters and response, {x.cube}", Call(our_lesions, x.tumor, np.roll(x.tumor, 3, 0))
    )
    samples, inside = x.features(10_000 * x.size)
    yield Case(
        f"Area under the ROC curve, {len(inside):,} scores",
        measure("classes.auc", inside, samples[:, 1]),
        {"scikit-learn": call("sklearn.metrics.roc_auc_score", inside, samples[:, 1])},
        **equal,
        score=agreement(),
    )
    corners = x.rng.uniform(0, 150, (500 * x.size, 2))
    boxes = np.hstack([corners, corners + x.rng.uniform(10, 40, corners.shape)])
    scores = x.rng.random(len(boxes), np.float32)
    yield Case(
        f"The best 10 of {len(boxes):,} boxes",
        measure("boxes.suppress", boxes, scores, 0.5, 10),
        {"OpenCV": Call(opencv_suppress, boxes, scores)},
        **equal,
        score=agreement(),
    )
    pictures = (100.0 * v.astype(float) for v in (x.clean_picture, x.picture))
    yield Case(f"PSNR, SSIM and FSIM, {x.square}", measure("similarity.picture_quality", *pictures))


def cases(data: Path, scratch: Path) -> Iterator[Case]:
    sizes = [Inputs(data, size) for size in (1, 10)]
    for group in (filters, intensities, clusters, regions, learning, measures):
        for small, large in zip(*map(group, sizes), strict=True):
            if not large.peers:
                large.ours.repeats = 1
            yield from (small, large)
