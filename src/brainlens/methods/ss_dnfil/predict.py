"""The ss-dnfil method's prediction: by its network, or by atlases where it has none."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import ndimage

from brainlens.errors import ModelError
from brainlens.image.image import Image
from brainlens.io.sequences import sequence_from_name
from brainlens.methods.prediction import Prediction
from brainlens.methods.ss_dnfil.atlases import ATLAS_FILE, Atlas, fuse_atlases
from brainlens.methods.ss_dnfil.features import Hierarchy, describe, lead_of, tissues_of
from brainlens.methods.unet.predict import checked_grid, cleaned, maps_by_value, segment_volume
from brainlens.methods.unet.prepare import prepare
from brainlens.models.card import Label
from brainlens.models.model import Model

_TISSUE_REACH_MM = 10


def predict(model: Model, channels: Sequence[Image | None]) -> Prediction:
    card = model.card
    grid = checked_grid(card, channels)
    images, memberships, tissues = prepare(channels, grid), None, None
    if "cnn" in card.stages:
        stack = Hierarchy.from_arrays(model.arrays("maps")) if "dhsofm" in card.stages else None
        layers, memberships = describe(images, card.stages, card.settings, stack)
        found = segment_volume(partial(model.run, "cnn"), layers, card.settings)
    else:
        found = fuse_atlases(lead_of(images), _atlases(model), len(card.labels) + 1)
    if "clean-up" in card.stages:
        found = clean_up(found, card.labels, card.settings)
    if memberships is not None and channels[0] and sequence_from_name(card.channels[0]) == "T1":
        reach = 2 * np.round(_TISSUE_REACH_MM / grid.spacing_mm).astype(int) + 1
        near = ndimage.maximum_filter(found[0] < 0.5, reach)
        tissues = Image(tissues_of(memberships, images) * near, grid.affine)
    return Prediction(maps_by_value(card, found, grid), tissues=tissues)


def clean_up(found: np.ndarray, labels: list[Label], settings: dict[str, int]) -> np.ndarray:
    """Drops haze and stray parts, and closes pinholes with the labels around them."""
    found = cleaned(found, labels, settings)
    for box in ndimage.find_objects((found[0] < 0.5).view(np.uint8)):
        part = found[:, *box]
        inside = part[0] < 0.5
        holes = ndimage.minimum_filter(ndimage.maximum_filter(inside, 3), 3) & ~inside
        holes &= ndimage.uniform_filter(inside.astype(np.float32), 3) > 0.75
        part[:, holes] = ndimage.uniform_filter(part, (1, 3, 3, 3))[:, holes]
    return found


def _atlases(model: Model) -> list[Atlas]:
    if not (model.folder / ATLAS_FILE).with_suffix(".npz").exists():
        raise ModelError(f"{model.folder} predicts by its atlases, and lacks its private folder.")
    stored = model.arrays(str(ATLAS_FILE))
    return [Atlas(stored[f"image{n}"], stored[f"classes{n}"]) for n in range(len(stored) // 2)]
