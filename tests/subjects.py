"""Each task that measures volumes, with a clean study, for the tests that all must pass."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import nibabel
import numpy as np
from builders import save_study
from scipy.spatial import distance

import brainlens

# What each task's command starts with, its sequences, its first mask, and volumes that it gives.
TASKS = {
    "anatomy": (
        ["anatomy"],
        ["t1"],
        "tissue",
        ["gray_matter_ml", "white_matter_ml", "hippocampus_left_ml", "hippocampus_right_ml"],
    ),
    "glioma": (["glioma"], ["t1c", "flair"], "glioma", ["whole_tumor_ml", "enhancing_ml"]),
    "stroke": (["stroke"], ["dwi", "adc"], "stroke", ["lesion_ml"]),
    "predict": (["predict", "glioma"], ["flair"], "predict", ["oedema_ml"]),
    "compare": (["compare"], ["flair"], "change", ["whole_tumor_ml"]),
}
GLIOMA_VOLUMES = ("whole_tumor_ml", "tumor_core_ml", "enhancing_ml")


@dataclass
class Subject:
    task: str
    scans: dict
    folder: Path  # Where the clean scans lie.

    @property
    def mask_name(self):
        return TASKS[self.task][2]

    @cached_property
    def clean(self):
        return self.measure(self.folder)

    @cached_property
    def later_visit(self):
        return brainlens.glioma(self.folder)

    def command(self, path):
        """For `compare` the input is the baseline, on whose grid the mask lies."""
        return [*TASKS[self.task][0], path, *[self.folder] * (self.task == "compare")]

    def measure(self, path):
        if self.task == "compare":
            return brainlens.compare(path, self.later_visit, task="glioma")
        if self.task == "predict":
            return brainlens.predict("glioma", path)
        return getattr(brainlens, self.task)(path)

    def measure_changed(self, change, folder):
        changed = {name: change(scan) for name, scan in self.scans.items()}
        return self.measure(save_study(folder / "in", changed, "{}.nii"))

    def volumes(self, result):
        assert result.quality.verdict != "fail", result.quality
        found = result.measurements
        found = found["visits"][0] if self.task == "compare" else found
        return [found[name] for name in TASKS[self.task][3] if found[name] is not None] or [
            np.count_nonzero(result.mask(self.mask_name).dataobj) * self.voxel_ml(result)
        ]

    def voxel_ml(self, result):
        return abs(np.linalg.det(result.mask(self.mask_name).affine[:3, :3])) / 1000


def labels_of(mask):
    return np.asarray(nibabel.as_closest_canonical(mask).dataobj)


def dice(first, second):
    return 1 - distance.dice(np.ravel(first), np.ravel(second))


def glioma_volumes(result):
    return [result.measurements[name] for name in GLIOMA_VOLUMES]


def glioma_labels(result):
    return np.asarray(result.mask("glioma").dataobj)


def mask_of(result):
    return result.masks["tumor_mask.png"].image.data[:, :, 0].T > 0
