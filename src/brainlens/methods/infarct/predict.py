"""The infarct method's prediction: each slice with its neighbours, and again in a mirror."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import ndimage, special

from brainlens.image.image import Image
from brainlens.methods.infarct.prepare import Slices
from brainlens.methods.infarct.survey import Study, survey
from brainlens.methods.prediction import Prediction
from brainlens.models.model import Model

_BATCH = 8
# A lesion is kept if some of it is this sure.
_SURE = 0.9


def predict(model: Model, channels: Sequence[Image]) -> Prediction:
    study = survey(channels[0], channels[1])
    return outline(model, study) if study else Prediction({})


def outline(model: Model, study: Study) -> Prediction:
    chances = lesion_chances(partial(model.run, "lesion"), study.slices()) * study.inside.data
    return Prediction({model.card.labels[0].value: study.inside.with_data(near_sure(chances))})


def lesion_chances(network: Callable[[np.ndarray], np.ndarray], slices: Slices) -> np.ndarray:
    """As (x, y, z)."""
    found = []
    for start in range(0, len(slices.dwi), _BATCH):
        heights = range(start, min(start + _BATCH, len(slices.dwi)))
        inputs = np.stack([slices.network_input(z) for z in heights])
        logits = network(inputs)[:, 0]
        # A second look is spent only on the slices that may hold something.
        if (marked := logits.max((1, 2)) > -1.5).any():
            mirrored = network(inputs[marked, :, ::-1].copy())[:, 0, ::-1]
            logits[marked] = (logits[marked] + mirrored) / 2
        found.append(special.expit(logits.clip(-20, 20)))
    return np.concatenate(found).transpose(1, 2, 0)


def near_sure(chances: np.ndarray, sure: float = _SURE) -> np.ndarray:
    parts, count = ndimage.label(chances > 0.5, np.ones((3, 3, 3)))
    kept = np.bincount(parts[chances > sure], minlength=count + 1) > 0
    return chances * ndimage.maximum_filter(kept[parts], 3)
