"""What the screen network learns from: glioma's examples, and diffusion scans shown alike."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.io.datasets import Dataset
from brainlens.methods.infarct.examples import Examples
from brainlens.methods.infarct.prepare import SPACING_MM
from brainlens.methods.infarct.screen import KINDS, levelled
from brainlens.methods.infarct.survey import find_brain
from brainlens.methods.multiseq import examples as multiseq
from brainlens.methods.multiseq.patients import BRAIN, Patient, load_patients
from brainlens.methods.multiseq.prepare import brain_mask
from brainlens.models.model import shipped_model

_CASES_A_DATA_SET, _DIFFUSION_SHARE = 14, 0.5


class ScreenExamples:
    def __init__(self, others: list[Dataset], source: Examples, count: int, seed: int) -> None:
        """`others` have T1, T2 and FLAIR scans, and `source` gives `count` diffusion studies."""
        rng = np.random.default_rng(seed)
        self._diffusion: list[Patient] = []
        self._others: list[Patient] = []
        for _ in range(count):
            patient = source.patient(rng, scanned_share=0.5)
            self._diffusion += filter(None, [_as_patient(patient.dwi, patient.adc)])
        for data in others:
            cases = data.split("train")
            few = replace(data, cases=cases[:: -(-len(cases) // _CASES_A_DATA_SET)])
            self._others += load_patients(shipped_model("anatomy"), few)

    def draw(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        diffusion = rng.random() < _DIFFUSION_SHARE
        pool = self._diffusion if diffusion else self._others
        patient = replace(pool[rng.integers(len(pool))], healthy=False)
        inputs, kind = multiseq.Examples([patient], ()).screen(rng)
        return inputs, kind + KINDS.index("DWI") if diffusion and kind < 2 else kind


def _as_patient(dwi: Image, adc: Image) -> Patient | None:
    """The two take the first places. The outline is the locator's, or it would give them away."""
    if (found := find_brain(dwi)) is None:
        return None
    outline = brain_mask([found.inside], dwi.grid.with_spacing(SPACING_MM))
    inside = resample(found.inside, outline.grid).data > 0.5
    layers = np.zeros((BRAIN + 1, *inside.shape), np.float16)
    layers[:2] = [levelled(resample(scan, outline.grid), inside) for scan in (dwi, adc)]
    layers[BRAIN], voxels = outline.data, np.argwhere(outline.data)[::500]
    return Patient(
        layers, np.arange(BRAIN) < 2, np.zeros(3, bool), False, False, voxels[:0], voxels
    )
