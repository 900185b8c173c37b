"""The spotter's prediction."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.methods.pictures.answer import calibrated, main_lesions
from brainlens.methods.prediction import Prediction
from brainlens.models.model import Model
from brainlens.stages.framing import frame

SIDE = 160
PEAK_PIXELS = 8


def predict(model: Model, channels: Sequence[Image]) -> Prediction:
    framed = frame(channels[0], SIDE)
    logits = look(model, framed.data[:, :, 0])
    half = Image(
        logits[0, 0, :, :, None],
        framed.grid.with_spacing(framed.grid.spacing_mm * [2, 2, 1]).affine,
    )
    outline = main_lesions(special.expit(resample(half, framed.grid).data[:, :, 0]))
    return Prediction(
        {},
        chances=calibrated(model, evidence(logits))[0],
        outline=framed.with_data(outline[:, :, None]),
        foreign=float(special.expit(logits[0, 1, 0, 0])),
    )


def look(model: Model, image: np.ndarray) -> np.ndarray:
    """The logits for a picture and for its mirror image, averaged."""
    plain, mirrored = model.run("spotter", np.stack([image, image[::-1]])[:, None])
    return (plain + mirrored[:, ::-1])[None] / 2


def evidence(logits: np.ndarray) -> np.ndarray:
    """Whether there is a tumor is read from its surest pixels, and its type from where it lies."""
    flat = logits.reshape(*logits.shape[:2], -1)
    peak = np.partition(flat[:, 0], -PEAK_PIXELS)[:, -PEAK_PIXELS:].mean(1)
    weights = special.softmax(-2 * np.logaddexp(0, -flat[:, :1]), axis=2)
    return np.column_stack([peak / 2, (flat[:, 2:] * weights).sum(2)])


def score_batch(model: Model, images: np.ndarray) -> np.ndarray:
    return calibrated(model, evidence(model.run("spotter", images[:, None])))
