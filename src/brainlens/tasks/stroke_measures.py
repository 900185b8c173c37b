"""What a stroke mask amounts to: its lesions, their core, their tissues and the mismatch."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from brainlens.image.image import Grid, Image
from brainlens.image.resample import most_likely_labels, resample
from brainlens.measure.lesions import separate
from brainlens.methods.infarct.survey import Study
from brainlens.results.figures import Table
from brainlens.results.masks import Mask
from brainlens.results.result import Measurements
from brainlens.tasks.impact import side_of
from brainlens.tasks.stroke_context import TISSUES

MASK_FILE, TISSUE_FILE = "stroke_dseg.nii.gz", "stroke_tissue_dseg.nii.gz"
LESION_AMONG_TISSUES = 7
_TAKEN = {
    "gray": "lesion_gray_matter_ml",
    "white": "lesion_white_matter_ml",
    "csf": "lesion_csf_ml",
}
# Each measurement's title, and what it needs beyond the DWI and the ADC.
ROWS = {
    "lesion_ml": ("Lesion volume", ""),
    "lesion_count": ("Number of lesions", ""),
    "lesions": ("Lesions listed", ""),
    "core_ml": ("Core", ""),
    "tmax_over_6s_ml": ("Tmax over 6 s", "Tmax"),
    "mismatch_ml": ("Mismatch", "Tmax"),
    "mismatch_ratio": ("Mismatch ratio", "Tmax"),
    "lesion_gray_matter_ml": ("Lesion in gray matter", "T1"),
    "lesion_white_matter_ml": ("Lesion in white matter", "T1"),
    "lesion_csf_ml": ("Lesion in CSF", "T1"),
    "b_value": ("b-value", ""),
    "adc_unit": ("ADC unit of the input", ""),
    "normal_adc": ("ADC of normal tissue", ""),
    "adc_threshold": ("ADC threshold of the core", ""),
}


@dataclass(frozen=True)
class Measures:
    """All that a lesion mask on `grid` is measured against. ADC is in 1e-6 mm²/s."""

    study: Study
    grid: Grid
    adc_threshold: float
    b_value: float | None
    derived: bool
    tissues: dict[str, Image]
    delayed_ml: float | None

    @cached_property
    def _adc(self) -> np.ndarray:
        return resample(self.study.adc_scan, self.grid).data

    @cached_property
    def _tissue_labels(self) -> np.ndarray:
        maps = {value: self.tissues[role] for value, role in enumerate(TISSUES, 1)}
        return most_likely_labels(maps, self.grid).data

    def masks(self, lesion: np.ndarray) -> dict[str, Mask]:
        masks = {}
        if self.tissues:
            labels = np.where(lesion, np.uint8(LESION_AMONG_TISSUES), self._tissue_labels)
            names = dict(enumerate(TISSUES.values(), 1)) | {LESION_AMONG_TISSUES: "Lesion"}
            masks[TISSUE_FILE] = Mask(Image(labels, self.grid.affine), names)
        # The report opens on the last mask.
        return masks | {
            MASK_FILE: Mask(Image(lesion.astype(np.uint8), self.grid.affine), {1: "Lesion"})
        }

    def of(self, lesion: np.ndarray) -> Measurements:
        lesions = [self._described(box, inside) for box, inside in separate(lesion)]
        core_ml, delayed_ml = self._core_ml(self._adc[lesion]), self.delayed_ml
        power = self.study.adc_power
        found: Measurements = dict.fromkeys(ROWS) | {
            "lesion_ml": self._ml(lesion),
            "lesion_count": len(lesions),
            "lesions": lesions,
            "core_ml": core_ml,
            "b_value": None if self.b_value is None else round(self.b_value),
            "adc_unit": None if self.derived else f"1e{power} mm²/s" if power else "mm²/s",
            "normal_adc": round(self.study.normal_adc),
            "adc_threshold": round(self.adc_threshold),
        }
        if delayed_ml is not None:
            found["tmax_over_6s_ml"] = delayed_ml
            found["mismatch_ml"] = round(delayed_ml - core_ml, 3)
            found["mismatch_ratio"] = round(delayed_ml / core_ml, 2) if core_ml else None
        for value, role in enumerate(self.tissues and TISSUES, 1):
            found[_TAKEN[role]] = self._ml(self._tissue_labels[lesion] == value)
        return found

    def _described(self, box: tuple[slice, ...], inside: np.ndarray) -> Measurements:
        points_mm, adc = (
            Image(inside, self.grid.part(box).affine).points_mm(),
            self._adc[box][inside],
        )
        side, crosses = side_of(points_mm, self.study.found.template_to_world)
        return {
            "side": side,
            "crosses_midline": crosses,
            "volume_ml": self._ml(inside),
            "mean_adc": round(float(adc[adc > 0].mean())) if adc.any() else None,
            "core_ml": self._core_ml(adc),
            "center_mm": points_mm.mean(0).round(1).tolist(),
        }

    def _core_ml(self, adc: np.ndarray) -> float:
        """Scanners write 0 where they could not compute an ADC."""
        return self._ml((adc > 0) & (adc < self.adc_threshold))

    def _ml(self, mask: np.ndarray) -> float:
        return round(int(mask.sum()) * self.grid.voxel_ml, 3)


def lesion_table(measurements: Measurements) -> Table:
    rows = [
        {
            "Side": lesion["side"] + ", crosses the midline" * lesion["crosses_midline"],
            "Volume, mL": lesion["volume_ml"],
            "Core, mL": lesion["core_ml"],
            "Mean ADC, 1e-6 mm²/s": lesion["mean_adc"],
        }
        for lesion in measurements["lesions"]
    ]
    return Table("Lesions", rows)
