"""Separate lesions, and their diameters as a radiologist would draw them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from brainlens.image.image import Image

MEASURABLE_MM = 10
SMALLEST_LESION_ML = 0.1
MAX_LESIONS = 2000
_LINING_MM = 5  # What is no thicker than this only lines a cavity.
_REACH_MM = 2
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


def sites(mask: Image) -> list[tuple[tuple[slice, ...], np.ndarray]]:
    """As `separate`, but parts within 4 mm are one, such as the pieces of a broken ring."""
    reach = 2 * np.round(_REACH_MM / mask.grid.spacing_mm).astype(int) + 1
    grown = separate(ndimage.maximum_filter(mask.data, reach))
    return [(box, inside & mask.data[box]) for box, inside in grown]


def diameters_by_site(mask: Image, bulk: np.ndarray | None = None) -> list[Diameters]:
    """The largest product comes first. An empty mask gives one entry of zeros."""
    found = [
        diameters(Image(inside, mask.grid.part(box).affine), None if bulk is None else bulk[box])
        for box, inside in sites(mask)
    ]
    return sorted(found, key=lambda size: -size.product_mm2) or [Diameters()]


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
