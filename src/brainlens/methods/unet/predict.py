"""The U-Net's prediction."""

import math
from itertools import product

import numpy as np

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.methods.prediction import Prediction, softmax
from brainlens.methods.unet.prepare import prepare, working_grid
from brainlens.models.model import Model

MAX_PROBABILITIES = 500_000_000
_TILE_SIDES = {2: 1024, 3: 128}
_TILE_MARGIN = 16


def predict(model: Model, channels: list[Image]) -> Prediction:
    card = model.card
    grid = working_grid(channels[0], card.spacing_mm, card.settings)
    if math.prod(grid.shape) * (len(card.labels) + 1) > MAX_PROBABILITIES:
        raise InputError(
            f"At the model's voxel size the scan has {' × '.join(map(str, grid.shape))} voxels. "
            f"The limit is {MAX_PROBABILITIES:,} voxels times classes; check the header's units."
        )
    images = prepare(channels, grid)
    if "slice_axis" in card.settings:
        axis = card.settings["slice_axis"] + 1
        slices = [_by_tiles(model, plane) for plane in np.moveaxis(images, axis, 0)]
        probabilities = np.stack(slices, axis)
    else:
        probabilities = _by_tiles(model, images)
    maps = zip(card.labels, probabilities[1:], strict=True)
    return Prediction({label.value: Image(data, grid.affine) for label, data in maps})


def _by_tiles(model: Model, images: np.ndarray) -> np.ndarray:
    """Tiles with a margin bound the network's memory on large scans."""
    sides, stride = images.shape[1:], model.card.settings["stride"]
    tile = _TILE_SIDES[len(sides)]
    probabilities = np.empty((len(model.card.labels) + 1, *sides), np.float32)
    for corner in product(*(range(0, side, tile) for side in sides)):
        start = np.array(corner)
        stop = np.minimum(start + tile, sides)
        low, high = np.maximum(start - _TILE_MARGIN, 0), np.minimum(stop + _TILE_MARGIN, sides)
        spare = (low - high) % stride
        before = spare // 2 * (high - low == sides)
        padding = [(0, 0), *zip(before, spare - before, strict=True)]
        logits = model.run("unet", np.pad(images[:, *map(slice, low, high)], padding)[None])[0]
        kept = map(slice, start - low + before, stop - low + before)
        probabilities[:, *map(slice, start, stop)] = softmax(logits[:, *kept])
    return probabilities
