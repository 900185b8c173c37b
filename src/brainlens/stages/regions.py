"""Connected parts and outlines of masks."""

import numpy as np
from scipy import ndimage


def largest_part(mask: np.ndarray) -> np.ndarray:
    parts, count = ndimage.label(mask)
    return parts == np.bincount(parts[mask]).argmax() if count else mask


def without_specks(mask: np.ndarray, least_voxels: float) -> np.ndarray:
    parts, _ = ndimage.label(mask, np.ones([3] * mask.ndim))
    return mask & (np.bincount(parts[mask], minlength=1) >= least_voxels)[parts]


def signed_distance_mm(mask: np.ndarray, spacing_mm: float) -> np.ndarray:
    """Distance to the mask's surface, negative inside."""
    outside = ndimage.distance_transform_edt(~mask) - 0.5
    inside = ndimage.distance_transform_edt(mask) - 0.5
    return (np.where(mask, -inside, outside) * spacing_mm).astype(np.float32)
