"""The U-Net's prediction."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np
from scipy import ndimage

from brainlens.errors import InputError
from brainlens.image.image import Grid, Image
from brainlens.methods.prediction import Prediction, softmax
from brainlens.methods.unet.prepare import prepare, working_grid
from brainlens.models.card import Card, Label
from brainlens.models.model import Model
from brainlens.stages.regions import largest_part

ONE_PART = "one_part_"  # With a label's value, the setting that it is always in one piece.
MAX_PROBABILITIES = 500_000_000
_TILE_SIDES = {2: 1024, 3: 128}
_TILE_MARGIN = 16
_HAZE = 0.01
_RIM_VOXELS = 3
Network = Callable[[np.ndarray], np.ndarray]


def predict(model: Model, channels: Sequence[Image | None]) -> Prediction:
    card = model.card
    grid = checked_grid(card, channels)
    found = segment_volume(partial(model.run, "unet"), prepare(channels, grid), card.settings)
    return Prediction(maps_by_value(card, cleaned(found, card.labels, card.settings), grid))


def cleaned(probabilities: np.ndarray, labels: list[Label], settings: dict[str, int]) -> np.ndarray:
    """In place. Over a whole head, faint probabilities would add up to millilitres."""
    for label, found in zip(labels, probabilities[1:], strict=True):
        found[found < _HAZE] = 0
        if f"{ONE_PART}{label.value}" in settings and (inside := found > 0.3).any():
            box = ndimage.find_objects((found > 0).view(np.uint8))[0]
            found[box] *= ndimage.maximum_filter(largest_part(inside[box]), 2 * _RIM_VOXELS + 1)
    probabilities[0] = 1 - probabilities[1:].sum(0)
    return probabilities


def checked_grid(card: Card, channels: Sequence[Image | None]) -> Grid:
    grid = working_grid(channels, card.spacing_mm, card.settings)
    if math.prod(grid.shape) * (len(card.labels) + 1) > MAX_PROBABILITIES:
        raise InputError(
            f"At the model's voxel size the scan has {' × '.join(map(str, grid.shape))} voxels. "
            f"The limit is {MAX_PROBABILITIES:,} voxels times classes; check the header's units."
        )
    return grid


def maps_by_value(card: Card, probabilities: np.ndarray, grid: Grid) -> dict[int, Image]:
    maps = zip(card.labels, probabilities[1:], strict=True)
    return {label.value: Image(data, grid.affine) for label, data in maps}


def segment_volume(network: Network, images: np.ndarray, settings: dict[str, int]) -> np.ndarray:
    """The probabilities as (classes, x, y, z), from a 2-D or a 3-D network."""
    if "slice_axis" not in settings:
        return _by_tiles(network, images, settings["stride"])
    axis = settings["slice_axis"] + 1
    planes = np.moveaxis(images, axis, 0)
    return np.stack([_by_tiles(network, plane, settings["stride"]) for plane in planes], axis)


def _by_tiles(network: Network, images: np.ndarray, stride: int) -> np.ndarray:
    """Tiles with a margin bound the network's memory on large scans."""
    sides = images.shape[1:]
    tile = _TILE_SIDES[len(sides)]
    probabilities = np.empty(0)
    for corner in product(*(range(0, side, tile) for side in sides)):
        start = np.array(corner)
        stop = np.minimum(start + tile, sides)
        low, high = np.maximum(start - _TILE_MARGIN, 0), np.minimum(stop + _TILE_MARGIN, sides)
        spare = (low - high) % stride
        before = spare // 2 * (high - low == sides)
        padding = [(0, 0), *zip(before, spare - before, strict=True)]
        logits = network(np.pad(images[:, *map(slice, low, high)], padding)[None])[0]
        if not probabilities.size:
            probabilities = np.empty((len(logits), *sides), np.float32)
        kept = map(slice, start - low + before, stop - low + before)
        probabilities[:, *map(slice, start, stop)] = softmax(logits[:, *kept])
    return probabilities
