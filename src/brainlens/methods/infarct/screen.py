"""Judging from the images whether a study is a DWI and an ADC of a whole, upright brain."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.measure.volumes import volume_ml
from brainlens.methods.cascade.locate import missing_share
from brainlens.methods.infarct.survey import Study
from brainlens.methods.multiseq import prepare
from brainlens.models.model import Model, shipped_model
from brainlens.stages.shading import fit_tilt

# The screen network's classes. They begin as those of glioma's.
KINDS = (*prepare.SEQUENCES, "misoriented", "no brain", "DWI", "ADC")


@dataclass(frozen=True)
class Findings:
    """What a study looks like. The quality verdict is made from it."""

    dwi: dict[str, float]  # The probability of being each kind of scan.
    adc: dict[str, float]
    # Between the two. Fluid and infarcts make it negative, where an exponential ADC is positive.
    correlation: float
    spread: float  # Of the DWI between its quartiles, against its median.
    covered_share: float  # Of the brain, in which the ADC has values.
    size_ml: float
    missing_share: float


def examine(model: Model, study: Study) -> Findings:
    inside = study.found.inside
    grid = prepare.screen_grid(study.inside.grid, inside)
    chance = resample(inside, grid).data
    dwi, adc = (
        levelled(resample(study.inside.with_data(x), grid), chance > 0.5)
        for x in (study.dwi, study.adc)
    )

    def kinds(image: np.ndarray) -> dict[str, float]:
        found = dict(zip(KINDS, prepare.screened(model, image, chance).tolist(), strict=True))
        return found | {"T1": found["T1"] + found["T1c"], "T1c": 0}

    # The rim is dark in both where the skull was cut away.
    core = ndimage.binary_erosion((chance > 0.5) & (dwi > 0), iterations=2)
    details = [(x - ndimage.uniform_filter(x, 3))[core] for x in (dwi, adc)]
    norms = np.linalg.norm(details, axis=1)
    brain_mm = shipped_model("anatomy").arrays("template")["brain_mm"]
    return Findings(
        dwi=kinds(dwi),
        adc=kinds(adc),
        correlation=float(details[0] @ details[1] / max(norms.prod(), 1e-6)),
        spread=float(np.ptp(np.percentile(dwi[chance > 0.5], [25, 75]))),
        covered_share=float(np.mean(adc[(chance > 0.5) & (dwi > 0.5)] > 0)) if dwi.any() else 0,
        size_ml=volume_ml(inside),
        missing_share=missing_share(inside, study.found.template_to_world, brain_mm),
    )


def levelled(image: Image, inside: np.ndarray) -> np.ndarray:
    """With the brain's typical brightness at 1, and no tilt in it."""
    voxels = np.argwhere(inside & (image.data > 0))
    if len(voxels) < 100:
        return np.zeros_like(image.data)
    voxels = voxels[:: len(voxels) // 4000 + 1]
    tilt = fit_tilt(image.data[tuple(voxels.T)], voxels)
    return np.minimum(image.data / tilt.over(image.data.shape), prepare.MAX_INTENSITY)
