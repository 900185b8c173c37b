"""Real brains in named sequences, which show the screen network what synthesis misses."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from brainlens.errors import InputError
from brainlens.io.datasets import Dataset
from brainlens.io.sequences import sequence_from_name
from brainlens.methods.cascade import geometry
from brainlens.stages.intensity import scale_to_foreground, zero_background

_KINDS = {"T1": geometry.T1, "T1c": geometry.ENHANCED_T1}
_LARGEST_BRAIN_ML = 2300


@dataclass(frozen=True)
class RealScan:
    kind: int
    layers: np.ndarray  # The image and its brain mask.
    centered_to_voxels: np.ndarray


def load_contrasts(dataset: Dataset) -> list[RealScan]:
    """Every channel of the training cases. Their labels are not used."""
    sequences = [sequence_from_name(channel) for channel in dataset.channels]
    if None in sequences:
        raise InputError(f"{dataset.root}: name its channels T1, T1c, T2, FLAIR, DWI or ADC.")
    scans = []
    for case in dataset.split("train"):
        for sequence, image in zip(sequences, dataset.read_images(case), strict=True):
            data = scale_to_foreground(zero_background(image.data))
            mask = ndimage.binary_fill_holes(data > 0)
            if mask.sum() * image.grid.voxel_ml > _LARGEST_BRAIN_ML:
                raise InputError(
                    f"{case.name}: the cascade's further data sets must have no skull."
                )
            head, brain = (geometry.smooth_head(image.with_data(x)) for x in (data, mask))
            centered = from_matvec(np.eye(3), brain.center_of_mass_mm())
            kind = _KINDS.get(str(sequence), geometry.OTHER_CONTRAST)
            layers = np.stack([head.data, brain.data])
            scans.append(RealScan(kind, layers, np.linalg.solve(head.affine, centered)))
    return scans
