"""Training examples: patches of slices, from a pool of patients that is always being renewed."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import torch
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor

from brainlens.methods.infarct.prepare import Slices
from brainlens.methods.simulator.heads import Head
from brainlens.methods.simulator.lesions import PATTERNS
from brainlens.methods.simulator.patients import Patient, simulate

PATCH = 48
_POOL, _PATCHES_A_PATIENT = 40, 128
_PATTERN_SHARES = (0.27, 0.25, 0.27, 0.1, 0.11)
# How often a patch lies on any one lesion, on any lesion voxel, on a bright area or a spot that is
# none, and anywhere.
_CENTER_SHARES = np.array([0.25, 0.22, 0.2, 0.2, 0.13])
_CENTERS = 1000


@dataclass(frozen=True)
class Example:
    slices: Slices
    lesion: np.ndarray  # As (z, x, y).
    centers: list[np.ndarray]

    @classmethod
    def of(cls, slices: Slices, lesion: np.ndarray, rng: np.random.Generator) -> "Example":
        # A newborn's brain is narrower than a patch.
        spare = [(0, 0), *((0, max(PATCH - side, 0)) for side in lesion.shape[:2])]
        slices = replace(slices, layers=np.pad(slices.layers, [(0, 0), *spare], "edge"))
        lesion = np.ascontiguousarray(np.pad(lesion.transpose(2, 0, 1), spare))
        dwi, marked = slices.dwi, lesion > 0.5
        parts = ndimage.label(marked)[0][marked]
        brain = (dwi > -1) & (lesion < 0.02)
        relief = dwi - ndimage.uniform_filter(np.maximum(dwi, -0.5), (1, 7, 7))
        choices = [
            (marked, np.bincount(parts, minlength=1)[parts] ** -0.8),
            (marked, np.ones(len(parts))),
            (bright := brain & (dwi > 0.35), dwi[bright].astype(float) ** 2),
            (spots := brain & (relief > 0.3), relief[spots].astype(float) ** 3),
            (brain, np.ones(brain.sum())),
        ]
        centers = [
            rng.choice(np.flatnonzero(mask), _CENTERS, p=weights / weights.sum())
            if len(weights)
            else weights
            for mask, weights in choices
        ]
        return cls(slices, lesion, centers)

    def patch(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        shares = _CENTER_SHARES * [len(voxels) > 0 for voxels in self.centers]
        voxels = self.centers[rng.choice(len(shares), p=shares / shares.sum())]
        z, *center = np.unravel_index(voxels[rng.integers(_CENTERS)], self.lesion.shape)
        corner = np.array(center) - PATCH // 2 + rng.integers(-14, 15, 2)
        x, y = np.clip(corner, 0, np.array(self.lesion.shape[1:]) - PATCH)
        box = np.s_[x : x + PATCH, y : y + PATCH]
        inputs = torch.from_numpy(self.slices.network_input(int(z), box))
        target = torch.from_numpy(self.lesion[z][box])[None]
        return (inputs.flip(1), target.flip(1)) if rng.random() < 0.5 else (inputs, target)


class Examples:
    """`real` are cases as they were scanned. Those with strokes take up to half of the patches."""

    def __init__(self, heads: list[Head], real: list[Example], stages: Collection[str]) -> None:
        self._heads, self._stages = heads, stages
        self._strokes = [example for example in real if example.lesion.any()]
        self._healthy = [example for example in real if not example.lesion.any()]
        self._pool: deque[Example] = deque(maxlen=_POOL)
        self._drawn = 0

    def draw(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        for cases, share in ((self._strokes, 0.5), (self._healthy, 0.04)):
            if rng.random() < share * min(len(cases) / 3, 1):
                return cases[rng.integers(len(cases))].patch(rng)
        if self._drawn % _PATCHES_A_PATIENT == 0 or len(self._pool) < 4:
            self._pool.append(as_example(self.patient(rng), rng))
        self._drawn += 1
        return self._pool[rng.integers(len(self._pool))].patch(rng)

    def patient(self, rng: np.random.Generator, scanned_share: float = 0.35) -> Patient:
        scanned = rng.random() < scanned_share
        heads = [head for head in self._heads if head.scanned == scanned] or self._heads
        head = heads[rng.integers(len(heads))]
        # More infarcts than a patient would have, since a simulation costs as much either way.
        count = (
            rng.integers(2) if head.has_lesions else rng.choice(5, p=[0.04, 0.16, 0.3, 0.3, 0.2])
        )
        patterns = list(rng.choice(PATTERNS, count, p=_PATTERN_SHARES))
        return simulate(head, patterns, rng, stages=self._stages)


def as_example(patient: Patient, rng: np.random.Generator) -> Example:
    """With an outline and a pose that are as rough as the locator's."""
    inside = patient.surface_mm.data < rng.uniform(3, 9)
    degrees, shift_mm = rng.normal(0, [[3, 1.5, 1.5], [1, 2.5, 2.5]]) * rng.choice([1, 1, 1, 2.5])
    turn = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    pose = patient.body.template_to_world @ from_matvec(turn, shift_mm)
    slices = Slices.of(patient.dwi, patient.adc.data, inside, pose)
    return Example.of(slices, patient.lesion.data, rng)
