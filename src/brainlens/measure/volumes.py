"""Volumes of masks and probability maps."""

import numpy as np

from brainlens.image.image import Image


def volume_ml(image: Image) -> float:
    """The expected volume: each voxel counts by its probability."""
    return float(image.data.sum(dtype=np.float64)) * image.grid.voxel_ml


def asymmetry_pct(left: float, right: float) -> float | None:
    """Left less right, as a percentage of their mean."""
    return 200 * (left - right) / (left + right) if left + right else None
