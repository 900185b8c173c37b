"""Multiseq's prediction: one look at the whole brain, then more around what it found."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, special

from brainlens.image.image import Image
from brainlens.io.roles import TUMOR_REGIONS
from brainlens.methods.multiseq import prepare
from brainlens.methods.multiseq.survey import Study, survey
from brainlens.methods.prediction import Prediction
from brainlens.models.model import Model

_CONTEXT_VOXELS = 10
# Shifts in voxels. With the first look they cover the ways that the network's lattice can fall.
_VIEWS = (((0, 1, 1), True), ((1, 0, 1), False), ((1, 1, 0), True))
_BLOOD_LEVEL, _LEAST_GAIN = 1.25, 1.15
# A lesion is kept if this much of it is this sure.
_SURE = 0.9
_LEAST_SURE_ML, _LEAST_SURE_ENHANCING_ML = 1.0, 0.1


def predict(model: Model, channels: Sequence[Image | None]) -> Prediction:
    named = zip(model.card.channels, channels, strict=True)
    study = survey(model, {name: image for name, image in named if image})
    return segment(model, study) if study else Prediction({})


def segment(model: Model, study: Study) -> Prediction:
    shape = (len(prepare.SEQUENCES), *study.brain.data.shape)
    images, seen = np.zeros(shape, np.float32), np.zeros(shape, bool)
    for name, series in study.series.items():
        slot = prepare.SEQUENCES.index(name)
        images[slot], seen[slot] = series.image, series.seen
    regions = _regions(model, prepare.network_input(images, seen)) * study.brain.data
    if "T1c" not in study.series:
        regions[1:] = 0
    # Each region holds the next.
    regions = np.maximum.accumulate(regions[::-1])[::-1]
    if "T1" in study.series:
        # What was already this bright before the contrast agent is blood.
        plain, enhanced = images[prepare.T1], images[prepare.T1C]
        regions[2] *= (plain < _BLOOD_LEVEL) | (enhanced > _LEAST_GAIN * plain)
    regions *= _near_sure_tumor(regions, study.brain.grid.voxel_ml)

    depths = {x.value: max(map(TUMOR_REGIONS.index, x.roles)) for x in model.card.labels}
    maps = {}
    for label in model.card.labels:
        depth = depths[label.value]
        deeper = [other for other in depths.values() if other > depth]
        share = regions[depth] - regions[min(deeper)] if deeper else regions[depth]
        maps[label.value] = study.brain.with_data(share)
    return Prediction(maps)


def _regions(model: Model, inputs: np.ndarray) -> np.ndarray:
    regions = _look(model, inputs, mirror=False)
    found = np.argwhere(regions[0] > 0.5)
    if not len(found):
        return regions
    low = np.maximum(found.min(0) - _CONTEXT_VOXELS, 0)
    high = np.minimum(found.max(0) + _CONTEXT_VOXELS, inputs.shape[1:])
    low -= low % 2
    box = np.s_[:, *map(slice, low, high)]
    total = regions[box].copy()
    for shift, mirror in _VIEWS:
        after = (low - high - shift) % prepare.STRIDE
        padded = np.pad(inputs[box], [(0, 0), *zip(shift, after, strict=True)])
        total += _look(model, padded, mirror=mirror)[:, *map(slice, shift, shift + high - low)]
    regions[box] = total / (1 + len(_VIEWS))
    return regions


def _look(model: Model, inputs: np.ndarray, *, mirror: bool) -> np.ndarray:
    order = slice(None, None, -1 if mirror else 1)
    return special.expit(model.run("tumor", inputs[None, :, order])[0][:, order].clip(-20, 20))


def _near_sure_tumor(regions: np.ndarray, voxel_ml: float) -> np.ndarray:
    """Faint patches are far more often vessels, age spots or artifacts than tumor."""
    parts, count = ndimage.label(regions[0] > 0.5)
    whole_ml, enhancing_ml = (
        np.bincount(parts[region > _SURE], minlength=count + 1) * voxel_ml
        for region in regions[::2]
    )
    kept = (whole_ml >= _LEAST_SURE_ML) | (enhancing_ml >= _LEAST_SURE_ENHANCING_ML)
    return ndimage.maximum_filter(kept[parts], 3)
