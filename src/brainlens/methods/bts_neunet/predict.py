"""The bts-neunet method's prediction."""

from collections.abc import Sequence
from functools import partial

from brainlens.image.image import Image
from brainlens.methods.bts_neunet.filters import filtered
from brainlens.methods.prediction import Prediction
from brainlens.methods.unet.predict import checked_grid, cleaned, maps_by_value, segment_volume
from brainlens.methods.unet.prepare import prepare
from brainlens.models.model import Model


def predict(model: Model, channels: Sequence[Image | None]) -> Prediction:
    """The card's `depth` says how far the nested U-Net is pruned."""
    card = model.card
    grid = checked_grid(card, channels)
    images = filtered(prepare(channels, grid), card.channels, card.stages, card.settings)
    network = partial(model.run, f"depth{card.settings['depth']}")
    found = cleaned(segment_volume(network, images, card.settings), card.labels, card.settings)
    return Prediction(maps_by_value(card, found, grid))
