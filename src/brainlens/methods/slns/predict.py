"""The slns method's prediction."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from brainlens.image.image import Image
from brainlens.methods.prediction import Prediction
from brainlens.methods.slns.features import features, textures
from brainlens.methods.unet.predict import checked_grid, maps_by_value, segment_volume
from brainlens.methods.unet.prepare import prepare
from brainlens.models.model import Model
from brainlens.stages.texture import TEXTURES


def predict(model: Model, channels: Sequence[Image | None]) -> Prediction:
    card = model.card
    grid = checked_grid(card, channels)
    layers = features(prepare(channels, grid), card.stages, card.settings)
    found = segment_volume(partial(model.run, "slns"), layers, card.settings)
    texture = None
    if "impact" in card.stages:
        axis = card.settings.get("slice_axis", 2)
        described = textures(np.moveaxis(layers[card.settings["lead_channel"]], axis, 2))
        texture = Image(np.moveaxis(described[TEXTURES.index("entropy")], 2, axis), grid.affine)
    return Prediction(maps_by_value(card, found, grid), texture=texture)
