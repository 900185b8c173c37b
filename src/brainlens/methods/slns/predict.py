"""The slns method's prediction."""

from collections.abc import Sequence
from functools import partial

from brainlens.image.image import Image
from brainlens.methods.prediction import Prediction
from brainlens.methods.slns.features import entropy_of, features
from brainlens.methods.unet.predict import checked_grid, maps_by_value, segment_volume
from brainlens.methods.unet.prepare import prepare
from brainlens.models.model import Model


def predict(model: Model, channels: Sequence[Image | None]) -> Prediction:
    card = model.card
    grid = checked_grid(card, channels)
    layers = features(prepare(channels, grid), card.stages, card.settings)
    found = segment_volume(partial(model.run, "slns"), layers, card.settings)
    texture = Image(entropy_of(layers, card), grid.affine) if "impact" in card.stages else None
    return Prediction(maps_by_value(card, found, grid), texture=texture)
