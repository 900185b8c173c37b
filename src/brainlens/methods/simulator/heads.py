"""The heads that strokes are simulated in: label maps of T1 scans, and real diffusion scans."""

import logging
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.io.datasets import Dataset
from brainlens.io.sequences import sequence_from_name
from brainlens.methods.infarct.prepare import SPACING_MM, normal_levels
from brainlens.methods.infarct.survey import Study, find_brain
from brainlens.stages.intensity import zero_background
from brainlens.stages.regions import signed_distance_mm

# FreeSurfer's numbers.
_VENTRICLES, _NUCLEI = (4, 43, 14), {(13, 52): 1.0, (12, 51): 0.55, (11, 50, 10, 49): 0.2}
_MARGIN_MM, _CLOSING_MM = 18, 7

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Head:
    """Layers at 2 mm. The first is the height above the brain's smooth surface, less 20 mm.

    A label map has then gray, white, iron, nearness to the ventricles and the T1's own texture.
    A scanned head has DWI and ADC with normal tissue at 1, and its real lesions.
    """

    name: str
    layers: np.ndarray
    affine: np.ndarray
    template_to_world: np.ndarray
    scanned: bool

    @property
    def has_lesions(self) -> bool:
        return self.scanned and bool(self.layers[-1].any())


def is_anatomy(dataset: Dataset) -> bool:
    """Whether it has T1 scans whose labels have gray and white matter."""
    is_t1 = [sequence_from_name(channel) for channel in dataset.channels] == ["T1"]
    return is_t1 and {"gray", "white"} <= dataset.roles.keys()


def labelled_heads(dataset: Dataset, split: str) -> list[Head]:
    heads = []
    for case in dataset.split(split) if is_anatomy(dataset) else ():
        (scan,), labels = dataset.read(case)
        if head := labelled_head(case.name, scan, labels, dataset.roles):
            heads.append(head)
        else:
            log.warning("%s is left out: no brain was found in it.", case.name)
    return heads


def labelled_head(name: str, t1: Image, labels: Image, roles: dict[str, list[int]]) -> Head | None:
    t1 = t1.with_data(zero_background(t1.data))
    found = find_brain(t1)
    if found is None:
        return None
    grid = labels.grid.with_spacing(SPACING_MM).around(labels.trimmed().grid.corners_mm, _MARGIN_MM)

    def share(values: list[int] | tuple[int, ...]) -> np.ndarray:
        return resample(labels.with_data(np.isin(labels.data, values, kind="table")), grid).data

    gray, white, image = share(roles["gray"]), share(roles["white"]), resample(t1, grid).data
    surface_mm = _surface_mm(gray + white > 0.5)
    # Labels miss the narrow sulci and the partial volumes that the T1 still shows.
    level = ndimage.gaussian_filter(image * (gray + white), 8) / (
        ndimage.gaussian_filter(0.7 * gray + white, 8) + 1e-6
    )
    image = image / (level + 1e-6)
    gray_level, white_level = np.median(image[gray > 0.9]), np.median(image[white > 0.9])
    near_labels = ndimage.maximum_filter(gray + white, 2)
    tissue = np.clip((image / gray_level - 0.45) / 0.5, 0, 1) * near_labels
    tissue = 0.5 * tissue + 0.5 * ndimage.gaussian_filter(gray + white, 0.4)
    whiteness = (image - gray_level) / max(white_level - gray_level, 0.05)
    white = tissue * (0.5 * whiteness.clip(0, 1) + 0.5 * white)

    numbered = {*_VENTRICLES} <= {*roles.get("csf", [])}
    iron = sum(share(values) * amount * numbered for values, amount in _NUCLEI.items())
    ventricles = share(_VENTRICLES) > 0.5 if numbered else (tissue < 0.3) & (surface_mm < -28)
    nearness_mm = np.maximum(30 - signed_distance_mm(ventricles, SPACING_MM), 0)
    texture = (whiteness - 1).clip(-1, 1) * (white > 0.6)
    layers = np.stack([surface_mm - 20, tissue - white, white, iron, nearness_mm, texture])
    return Head(name, layers.astype(np.float16), grid.affine, found.template_to_world, False)


def scanned_head(name: str, study: Study, lesions: Image) -> Head:
    """From a real DWI and ADC, healthy or not."""
    inside = study.inside
    grid = inside.grid.with_spacing(SPACING_MM).around(inside.grid.corners_mm, _MARGIN_MM / 2)
    levels = normal_levels(study.dwi[inside.data], study.adc[inside.data])
    dwi, adc = (
        resample(inside.with_data(data), grid).data / level
        for data, level in zip((study.dwi, study.adc), levels, strict=True)
    )
    surface_mm = _surface_mm((resample(inside, grid).data > 0.5) & (dwi > 0.45))
    layers = np.stack(
        [surface_mm - 20, dwi.clip(0, 6), adc.clip(0, 5), resample(lesions, grid).data]
    )
    return Head(name, layers.astype(np.float16), grid.affine, study.found.template_to_world, True)


def _surface_mm(brain: np.ndarray) -> np.ndarray:
    grown = ndimage.binary_fill_holes(signed_distance_mm(brain, SPACING_MM) < _CLOSING_MM)
    distance_mm = signed_distance_mm(grown, SPACING_MM) + _CLOSING_MM
    return np.minimum(ndimage.gaussian_filter(distance_mm, 0.7), 20)
