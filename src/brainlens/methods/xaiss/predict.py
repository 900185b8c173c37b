"""The xaiss method's prediction. Training calls the same steps."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from brainlens.image.image import Image
from brainlens.measure.boxes import boxes_of
from brainlens.methods.pictures.answer import calibrated, evidence_from, main_lesions
from brainlens.methods.prediction import Prediction
from brainlens.methods.swaps import filter_with
from brainlens.models.card import Card
from brainlens.models.model import Model
from brainlens.stages.brann import Brann
from brainlens.stages.framing import STORED_SIDE, frame, resized
from brainlens.stages.noise import noise_sigma
from brainlens.stages.smoothing import bilateral

SIDE = 128
_THUMBNAIL_SIDE = 16
_LEAST_REGION = 24


def predict(model: Model, channels: Sequence[Image]) -> Prediction:
    framed = frame(channels[0], STORED_SIDE)
    image = denoised(model.card, framed.data[:, :, 0])
    outline = outline_of(model, image)
    features = features_of(model, np.stack([image, region_of(image, outline)]))
    chances = calibrated(model, evidence(model.arrays("brann"), features[None]))[0]
    return Prediction({}, chances=chances, outline=framed.with_data(outline[:, :, None]))


def denoised(card: Card, image: np.ndarray) -> np.ndarray:
    return filter_with(card, "bilateral", lambda x: bilateral(x, 1, 3 * noise_sigma(x)), image)


def outline_of(model: Model, image: np.ndarray) -> np.ndarray:
    logits = model.run("segmenter", resized(image, SIDE)[None, None])[0]
    return main_lesions(special.expit(resized(logits[1] - logits[0], STORED_SIDE)))


def region_of(image: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """The likeliest lesion with some context, enlarged to the picture's size."""
    boxes = boxes_of(outline >= min(0.5, outline.max()))
    low, high = boxes[:, :2].min(0), boxes[:, 2:].max(0)
    side = int(np.clip(1.5 * (high - low).max(), _LEAST_REGION, len(image)))
    x, y = ((low + high - side) / 2).clip(0, len(image) - side).astype(int)
    return resized(image[x : x + side, y : y + side], len(image))


def features_of(model: Model, views: np.ndarray) -> np.ndarray:
    """Of the slice and the region. Without a backbone they are thumbnails."""
    if "backbone" not in model.card.stages:
        return np.ravel([resized(view, _THUMBNAIL_SIDE) for view in views])
    found = model.run("features", np.stack([resized(view, SIDE) for view in views])[None])[0]
    return found[len(model.card.labels) + 1 :]


def evidence(stored: dict[str, np.ndarray], features: np.ndarray) -> np.ndarray:
    """Each output is divided by its own deviation, so an unfamiliar picture gets flatter odds."""
    network = Brann(stored["first"], stored["second"], stored["covariance"], *stored["precisions"])
    outputs, variances = network.predict((features - stored["mean"]) @ stored["axes"])
    return evidence_from(4 * outputs / np.sqrt(2 * network.beta * variances.mean(1, keepdims=True)))
