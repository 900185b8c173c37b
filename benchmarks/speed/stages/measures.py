"""Scores, lesions and boxes."""

from collections.abc import Iterator

import numpy as np
import scipy

from benchmarks.speed.case import Call, Case
from benchmarks.speed.stages.calls import Work, agreement, call, measure
from benchmarks.speed.stages.inputs import Inputs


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
