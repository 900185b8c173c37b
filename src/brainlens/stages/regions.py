"""Connected parts and outlines of masks."""

import numpy as np
from scipy import ndimage

from brainlens.measure.parts import part_numbers


def largest_part(mask: np.ndarray) -> np.ndarray:
    numbers = part_numbers(mask, corners=False)
    return _keep(mask, numbers == np.bincount(numbers, minlength=1).argmax())


def without_specks(mask: np.ndarray, least_voxels: float) -> np.ndarray:
    numbers = part_numbers(mask, corners=True)
    return _keep(mask, (np.bincount(numbers) >= least_voxels)[numbers])


def _keep(mask: np.ndarray, kept: np.ndarray) -> np.ndarray:
    found = np.zeros_like(mask)
    found[mask] = kept
    return found


def signed_distance_mm(mask: np.ndarray, spacing_mm: float) -> np.ndarray:
    """Distance to the mask's surface, negative inside."""
    outside = ndimage.distance_transform_edt(~mask) - 0.5
    inside = ndimage.distance_transform_edt(mask) - 0.5
    return (np.where(mask, -inside, outside) * spacing_mm).astype(np.float32)
