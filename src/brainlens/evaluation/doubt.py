"""Which unlabelled scans a model is least sure of, and so would gain most from."""

import time

import numpy as np

from brainlens.io.datasets import Dataset
from brainlens.methods.merging import channel_order
from brainlens.methods.prediction import Prediction
from brainlens.methods.registry import run_model
from brainlens.models.model import Model

MOST_RANKED = 200
_LEAST_RANKED = 5


def rank_unlabelled(model: Model, data: Dataset, deadline: float) -> list[tuple[str, float]]:
    """Names and doubts, the greatest first, of as many as there is time for; one for a patient."""
    doubts: dict[str, tuple[str, float]] = {}
    for number, case in enumerate(sorted(data.unlabelled, key=lambda x: x.key)[:MOST_RANKED]):
        if number >= _LEAST_RANKED and time.monotonic() > deadline:
            break
        scans, order = data.read_images(case), channel_order(model.card, data)
        doubt = doubt_of(run_model(model, [None if x is None else scans[x] for x in order]))
        if doubt >= doubts.get(case.patient, ("", 0))[1]:
            doubts[case.patient] = case.name, doubt
    return sorted(doubts.values(), key=lambda entry: -entry[1])


def doubt_of(prediction: Prediction) -> float:
    """One less the Dice, or the accuracy, that the model expects of its own answer."""
    if prediction.chances is not None:
        return float(1 - prediction.chances.max())
    expected = []
    for image in prediction.maps.values():
        drawn = image.data[image.data > 0.5]
        # A voxel on each side makes a label that is surely absent count as sure.
        expected.append((2 * drawn.sum() + 1) / (image.data.sum() + drawn.size + 1))
    return float(1 - np.mean(expected or [0]))
