"""Separate lesions, and their diameters as a radiologist would draw them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from brainlens.image.image import Image
from brainlens.measure.parts import part_numbers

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
    numbers, parts = part_numbers(mask, corners=True), np.zeros(mask.shape, np.int32)
    parts[mask], sizes = numbers + 1, np.bincount(numbers)
    boxes, largest = ndimage.find_objects(parts), np.argsort(-sizes, kind="stable")[:MAX_LESIONS]
    return [(boxes[n], parts[boxes[n]] == n + 1) for n in largest]


def sites(mask: Image) -> list[tuple[tuple[slice, ...], np.ndarray]]:
    """As `separate`, but parts within 4 mm are one, such as the pieces of a broken ring."""
    grown = mask.data.copy()
    for axis, reach in enumerate(np.round(_REACH_MM / mask.grid.spacing_mm).astype(int)):
        planes = np.moveaxis(grown, axis, 0)
        for _ in range(reach):
            planes[1:] |= planes[:-1]
            planes[:-1] |= planes[1:]
    return [(box, inside & mask.data[box]) for box, inside in separate(grown)]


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
    depth_mm = _depth_mm(np.moveaxis(solid.data, axis, 0), pixel_mm)
    return Diameters(longest_mm, across_mm, float(max(2 * depth_mm - pixel_mm.mean(), 0)))


def _depth_mm(planes: np.ndarray, pixel_mm: np.ndarray) -> float:
    """The furthest that any pixel lies from the outside of its own plane."""
    planes = np.ascontiguousarray(np.pad(planes, [(0, 0), (1, 1), (1, 1)]), bool)
    candidates, depth_mm = np.flatnonzero(planes), 0.0
    while candidates.size:
        places = candidates // planes[0].size
        fullest = np.bincount(places).argmax()
        depth_mm = max(depth_mm, ndimage.distance_transform_edt(planes[fullest], pixel_mm).max())
        candidates = candidates[places != fullest]
        # A deeper pixel has a whole circle of this radius about it, which rules out most planes.
        offsets = (depth_mm * _DIRECTIONS.T[::20] / pixel_mm).astype(int)
        for step in offsets @ [planes.shape[2], 1]:
            for sign in (1, -1):
                candidates = candidates[planes.take(candidates + sign * step, mode="clip")]
    return depth_mm
