"""What a few labelled cases show of the structures to be learnt."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.io.datasets import Case, Dataset
from brainlens.stages.intensity import scale_to_foreground, zero_background

_CASES = 16
_GLANCE_SIDE = 24
_LARGEST_ORGAN_MM3 = 60_000  # A tissue is larger, and has true islands.


@dataclass(frozen=True)
class Sighting:
    """One label in one case."""

    volume_mm3: float
    thickness_mm: float  # Twice the volume over the surface, which is a sheet's thickness.
    main_part_share: float
    left_share: float  # Of its voxels, against the middle of the scan's tissue.
    offset_mm: np.ndarray  # Of its centre from that middle.


@dataclass(frozen=True)
class Survey:
    cases: int
    extent_mm: np.ndarray
    shape: np.ndarray
    symmetry: float  # The correlation of a scan with its left-right mirror image.
    sightings: dict[str, list[Sighting]]

    @classmethod
    def of(cls, dataset: Dataset) -> "Survey":
        cases = some_of([case for case in dataset.cases if case.split != "test" and case.mask])
        sightings: dict[str, list[Sighting]] = {name: [] for name in dataset.labels}
        extents, shapes, symmetries = [], [], []
        for case in cases:
            scans, labels = dataset.read(case)
            middle, symmetry = _middle_and_symmetry(scans[0])
            boxes = ndimage.find_objects(labels.data, max(dataset.labels.values()))
            for name, value in dataset.labels.items():
                if box := boxes[value - 1]:
                    part = Image(labels.data[box] == value, labels.grid.part(box).affine)
                    sightings[name].append(_sighting(part, middle))
            extents.append(labels.grid.extent_mm)
            shapes.append(labels.data.shape)
            symmetries.append(symmetry)
        if not cases:
            raise InputError(f"{dataset.root} has no masks.")
        extent_mm, shape = (np.median(np.array(x), axis=0) for x in (extents, shapes))
        return cls(len(cases), extent_mm, shape, float(np.median(symmetries)), sightings)

    @property
    def thinnest_mm(self) -> float:
        found = (
            np.median([x.thickness_mm for x in seen]) for seen in self.sightings.values() if seen
        )
        return float(min(found, default=0))

    def lies_on_one_side(self, name: str) -> bool:
        """Mirroring would then teach a label where it never is, or in its twin's place."""
        shares = [x.left_share for x in self.sightings[name]]
        return bool(shares) and not 0.15 < np.mean(shares) < 0.85

    def is_one_organ(self, name: str) -> bool:
        """In every case, in one piece, and of a steady size and place, as no lesion is."""
        seen = self.sightings[name]
        if len(seen) < max(self.cases, 3):
            return False
        volumes, offsets = [x.volume_mm3 for x in seen], [x.offset_mm for x in seen]
        return bool(
            min(x.main_part_share for x in seen) > 0.98
            and max(volumes) < _LARGEST_ORGAN_MM3
            and np.std(volumes) < 0.3 * np.mean(volumes)
            and np.linalg.norm(np.std(offsets, axis=0)) < 0.06 * np.linalg.norm(self.extent_mm)
        )


def some_of(cases: list[Case]) -> list[Case]:
    """Evenly spread, so that planning takes no longer on a larger data set."""
    return [cases[index] for index in np.unique(np.arange(_CASES) * len(cases) // _CASES) if cases]


def _middle_and_symmetry(scan: Image) -> tuple[np.ndarray, float]:
    grid = scan.grid.with_spacing(
        np.maximum(scan.grid.extent_mm / _GLANCE_SIDE, scan.grid.spacing_mm)
    )
    small = resample(scan.with_data(zero_background(scan.data, air_pct=0.5)), grid)
    small = small.with_data(scale_to_foreground(small.data) + 1e-6)
    middle = small.center_of_mass_mm()
    shift = 2 * grid.to_voxels(middle)[0] - (grid.shape[0] - 1)
    mirrored = ndimage.shift(small.data[::-1], (shift, 0, 0), order=1, mode="nearest")
    first, second = (x - x.mean() for x in (small.data, mirrored))
    return middle, float((first * second).sum() / (np.square(first).sum() + 1e-9))


def _sighting(part: Image, middle_mm: np.ndarray) -> Sighting:
    spacing, voxels = part.grid.spacing_mm, int(part.data.sum())
    padded = np.pad(part.data, 1)
    # A picture has no surface along its third axis.
    axes = range(3 if part.data.shape[2] > 1 else 2)
    faces_per_mm = sum(np.diff(padded, axis=x).sum() / spacing[x] for x in axes)
    pieces = np.bincount(ndimage.label(part.data, np.ones((3, 3, 3)))[0][part.data])
    left = np.arange(len(part.data)) < part.grid.to_voxels(middle_mm)[0]
    return Sighting(
        volume_mm3=voxels * float(spacing.prod()),
        thickness_mm=float(2 * voxels / faces_per_mm),
        main_part_share=float(pieces.max() / voxels),
        left_share=float(part.data[left].sum() / voxels),
        offset_mm=part.center_of_mass_mm() - middle_mm,
    )
