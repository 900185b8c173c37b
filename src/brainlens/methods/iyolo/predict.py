"""The iyolo method's prediction. Training calls the same steps."""

import time
from collections.abc import Sequence

import numpy as np
from scipy import special

from brainlens.image.image import Image
from brainlens.measure.boxes import suppress
from brainlens.measure.similarity import picture_quality
from brainlens.methods.iyolo.anchors import STRIDES, decode, lay_out
from brainlens.methods.pictures.answer import calibrated, evidence_from
from brainlens.methods.prediction import Prediction
from brainlens.methods.swaps import filter_with, stage_of
from brainlens.models.card import Card
from brainlens.models.model import Model
from brainlens.stages.framing import MAX_INTENSITY, frame, resized
from brainlens.stages.noise import noise_sigma
from brainlens.stages.search import cuckoo_search
from brainlens.stages.smoothing import anisotropic_diffusion
from brainlens.stages.thresholds import central_mask, inscribed_ellipse, into_bands

CLASSIFIER_SIDE = 64
_THRESHOLDS = 3
_LEAST_SCORE = 0.1  # Under this there are no boxes, and the classifier answers.
_RIVAL_SHARE = 0.85


def predict(model: Model, channels: Sequence[Image]) -> Prediction:
    card = model.card
    framed = frame(
        channels[0], card.settings["side"], STRIDES[-1] if "letterbox" in card.stages else None
    )
    image = denoised(card, framed.data[:, :, 0])
    found, boxes = weigh(model, image)
    chances = calibrated(model, found[None])[0]
    if boxes is None:
        return Prediction({}, chances=chances)
    outline, details = _outline(card, image, boxes)
    # Corners are on pixel edges, and the affine is between pixel centres.
    scale, shift = np.diag(framed.affine)[:2], framed.affine[:2, 3]
    boxes[:, :4] = (boxes[:, :4] - 0.5) * np.tile(scale, 2) + np.tile(shift, 2) + 0.5
    details = details if chances.argmax() else dict.fromkeys(details)
    drawn = framed.with_data(outline[:, :, None])
    return Prediction({}, chances=chances, outline=drawn, boxes=boxes, details=details)


def denoised(card: Card, image: np.ndarray) -> np.ndarray:
    return filter_with(card, "diffusion", _diffuse, image)


def _diffuse(image: np.ndarray) -> np.ndarray:
    return anisotropic_diffusion(image, 3 * noise_sigma(image))


def weigh(model: Model, image: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The evidence for each class, and the best boxes as rows of corners and a score."""
    stages, boxes = model.card.stages, None
    if "detector" in stages:
        logits = model.run("detector", image[None, None])[0]
        terms = special.expit(logits)
        corners = np.hstack(decode(terms, lay_out(model.arrays("anchors")["shapes"], image.shape)))
        corners = corners.round().clip([0, 0, 1, 1], np.array(image.shape * 2) - [1, 1, 0, 0])
        corners[:, 2:] = np.maximum(corners[:, 2:], corners[:, :2] + 1)
        scores = terms[:, 4] * terms[:, 5:].max(1)
        rivals = np.flatnonzero(scores >= _RIVAL_SHARE * scores.max())
        kept = rivals[suppress(corners[rivals], scores[rivals], 0.1, 10)]
        boxes = np.column_stack([corners[kept], scores[kept]])
        if scores.max() >= _LEAST_SCORE or "classifier" not in stages:
            present = 3 * (logits[kept[0], 4] + 1)
            kinds = np.average(logits[rivals, 5:], 0, scores[rivals] + 1e-9)
            return np.append(present, kinds), boxes
    spare = [divmod(max(image.shape) - side, 2) for side in image.shape]
    square = np.pad(image, [(half, half + odd) for half, odd in spare])
    logits = model.run("classifier", resized(square, CLASSIFIER_SIDE)[None, None])
    return evidence_from(logits)[0], boxes


def _outline(
    card: Card, image: np.ndarray, boxes: np.ndarray
) -> tuple[np.ndarray, dict[str, float | None]]:
    """The mask in each box, and the quality of the best box's thresholded picture."""
    outline, details = np.zeros(image.shape, np.float32), {}
    search = stage_of(card.method, "cuckoo", cuckoo_search) if "cuckoo" in card.stages else None
    for x0, y0, x1, y1 in boxes[::-1, :4].astype(int):
        patch, started = image[x0:x1, y0:y1], time.process_time()
        if "kapur" not in card.stages:
            outline[x0:x1, y0:y1] += inscribed_ellipse(patch.shape)
            continue
        bands = into_bands(patch, _THRESHOLDS, search)
        outline[x0:x1, y0:y1] += central_mask(bands)
        spent_s = time.process_time() - started
    if {"kapur", "quality"} <= {*card.stages}:
        gray = patch * (255 / MAX_INTENSITY)
        means = np.bincount(bands.ravel(), gray.ravel()) / np.bincount(bands.ravel()).clip(1)
        found = picture_quality(gray.astype(float), means[bands]) | {"cpu_s": spent_s}
        details = {f"threshold_{name}": value and round(value, 4) for name, value in found.items()}
    return outline.clip(0, 1), details
