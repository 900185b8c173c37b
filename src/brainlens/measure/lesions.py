"""Separate lesions, and their diameters as a radiologist would draw them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from brainlens.image.image import Image

MEASURABLE_MM = 10
SMALLEST_LESION_ML = 0.1
MAX_LESIONS = 2000
_LINING_MM = 5  # What is no thicker than this only lines a cavity.
_ANGLES = np.radians(np.arange(180))
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])


@dataclass(frozen=True)
class Diameters:
    longest_mm: float = 0
    perpendicular_mm: float = 0
    thickness_mm: float = 0

    @property
    def product_mm2(self) -> float:
        return self.longest_mm * self.perpendicular_mm

    @property
    def measurable(self) -> bool:
        return self.perpendicular_mm >= MEASURABLE_MM and self.thickness_mm > _LINING_MM

    def rounded(self) -> list[float]:
        return [round(self.longest_mm, 1), round(self.perpendicular_mm, 1)]


def separate(mask: np.ndarray) -> list[tuple[tuple[slice, ...], np.ndarray]]:
    """The box and the voxels of each part that touches no other, largest first."""
    parts, count = ndimage.label(mask, np.ones((3, 3, 3)))
    sizes = np.bincount(parts[mask], minlength=count + 1)[1:]
    boxes, largest = ndimage.find_objects(parts), np.argsort(-sizes, kind="stable")[:MAX_LESIONS]
    return [(boxes[n], parts[boxes[n]] == n + 1) for n in largest]


def diameters(lesion: Image, bulk: np.ndarray | None = None) -> Diameters:
    """The longest diameter and the width across it, in the slice where their product is largest.

    Slices are axial, unless the scan's own thick ones lie otherwise. `bulk` is the lesion with
    whatever fills it, such as necrosis, and gives its thickness.
    """
    solid = lesion.with_data(lesion.data if bulk is None else bulk).canonical()
    lesion = lesion.canonical()
    spacing_mm = lesion.grid.spacing_mm
    axis = int(spacing_mm.argmax()) if spacing_mm.max() > 1.5 * spacing_mm[2] else 2
    pixel_mm = np.delete(spacing_mm, axis)
    longest_mm = across_mm = 0.0
    for plane in np.moveaxis(lesion.data, axis, 0):
        if (rows := np.flatnonzero(plane.any(1))).size:
            # The ends of each row hold the convex hull.
            firsts, lasts = plane[rows].argmax(1), plane.shape[1] - 1 - plane[rows, ::-1].argmax(1)
            ends = np.column_stack([np.tile(rows, 2), np.concatenate([firsts, lasts])])
            # A smooth outline lies about a quarter of a pixel beyond the outermost centres.
            widths = np.ptp(ends * pixel_mm @ _DIRECTIONS, axis=0) + pixel_mm.mean() / 2
            longest, across = widths.max(), widths[widths.argmax() - 90]
            if longest * across > longest_mm * across_mm:
                longest_mm, across_mm = float(longest), float(across)
    depth_mm = ndimage.distance_transform_edt(
        np.pad(np.moveaxis(solid.data, axis, 0), [(0, 0), (1, 1), (1, 1)]), [1000, *pixel_mm]
    )
    return Diameters(longest_mm, across_mm, float(max(2 * depth_mm.max() - pixel_mm.mean(), 0)))
