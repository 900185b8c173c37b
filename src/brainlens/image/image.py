"""`Grid` and `Image`: voxels with their place in the world, in RAS millimetres."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Grid:
    """A 3-D lattice. `affine` takes a voxel index to the voxel's centre."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing_mm(self) -> np.ndarray:
        return voxel_sizes(self.affine)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    @property
    def extent_mm(self) -> np.ndarray:
        return self.spacing_mm * self.shape

    @property
    def corners_mm(self) -> np.ndarray:
        return self.to_world(list(product(*((-0.5, size - 0.5) for size in self.shape))))

    def to_world(self, voxels: ArrayLike) -> np.ndarray:
        return apply_affine(self.affine, voxels)

    def to_voxels(self, points_mm: ArrayLike) -> np.ndarray:
        return apply_affine(np.linalg.inv(self.affine), points_mm)

    def holds(self, points_mm: ArrayLike) -> np.ndarray:
        """Whether each point lies in the field of view."""
        voxels = self.to_voxels(points_mm)
        return ((voxels >= -0.5) & (voxels <= np.array(self.shape) - 0.5)).all(-1)

    def matches(self, other: Grid) -> bool:
        """Whether both have the same voxels, apart from rounding in their headers."""
        return self.shape == other.shape and np.allclose(
            self.corners_mm, other.corners_mm, rtol=0, atol=0.02 * self.spacing_mm.min()
        )

    def is_window_of(self, other: Grid) -> bool:
        """Whether these are some or all of the other grid's voxels, in the same axis order."""
        start = other.to_voxels(self.affine[:3, 3]).round()
        within = (start >= 0).all() and (start + self.shape <= other.shape).all()
        return bool(within) and self.matches(other.window(start, self.shape))

    def window(self, start: ArrayLike, shape: ArrayLike) -> Grid:
        """The same lattice from voxel `start` on. It may reach past this grid."""
        sizes = tuple(int(size) for size in np.broadcast_to(shape, 3))
        return Grid(sizes, from_matvec(self.affine[:3, :3], self.to_world(start)))

    def box_around(self, points_mm: ArrayLike) -> tuple[slice, ...]:
        """The voxels of this grid that span the points. There is always at least one."""
        reach = self.to_voxels(points_mm)
        low = np.clip(np.floor(reach.min(0)), 0, np.array(self.shape) - 1).astype(int)
        high = np.clip(np.ceil(reach.max(0)) + 1, low + 1, self.shape).astype(int)
        return tuple(map(slice, low, high))

    def part(self, box: tuple[slice, ...]) -> Grid:
        return self.window([side.start for side in box], [side.stop - side.start for side in box])

    def with_spacing(self, spacing_mm: ArrayLike) -> Grid:
        """The same field of view and axes with another voxel size."""
        step = np.asarray(spacing_mm) / self.spacing_mm
        step = np.where(abs(step - 1) < 1e-3, 1, step)
        # Halves round up with room to spare, so that a header's last digit cannot tip the size.
        shape = np.maximum(self.shape / step + 0.51, 1).astype(int)
        start = (np.array(self.shape) - 1 - (shape - 1) * step) / 2
        return Grid(tuple(shape.tolist()), self.affine @ from_matvec(np.diag(step), start))

    def around(self, points_mm: ArrayLike, margin_mm: float = 0, multiple: int = 1) -> Grid:
        """The smallest window that holds the points, with sides that divide by `multiple`."""
        voxels = self.to_voxels(points_mm).reshape(-1, 3)
        margin = margin_mm / self.spacing_mm
        low = np.floor(np.round(voxels.min(0) - margin, 2))
        size = np.ceil(np.round(voxels.max(0) + margin, 2)) - low + 1
        spare = -size % multiple
        return self.window(low - spare // 2, size + spare)


@dataclass(frozen=True, eq=False)
class Image:
    """A 3-D array on a grid. A picture is an image one voxel thick."""

    data: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape, self.affine)

    def with_data(self, data: np.ndarray) -> Image:
        return Image(data, self.affine)

    def canonical(self) -> Image:
        """A view with the axes swapped and flipped to lie nearest RAS. Nothing is resampled."""
        return self.turned_to(np.eye(4))

    def turned_to(self, affine: np.ndarray) -> Image:
        """A view with the axes swapped and flipped to lie nearest those of `affine`."""
        axes = np.linalg.solve(affine, self.affine)
        # Most scans need nothing, and this is far quicker to see than to work out.
        if (np.diag(axes)[:3] > 0.9 * np.linalg.norm(axes[:3, :3], axis=0)).all():
            return self
        orientation = io_orientation(axes)
        turn = inv_ornt_aff(orientation, self.data.shape)
        return Image(apply_orientation(self.data, orientation), self.affine @ turn)

    def above(self, level: float) -> Image:
        return self.with_data(self.data > level)

    def trimmed(self) -> Image:
        """Without its margins of zeros, but for one voxel."""
        box = []
        for others in ((1, 2), (0, 2), (0, 1)):
            filled = np.flatnonzero(self.data.any(others))
            box.append(slice(max(filled[0] - 1, 0), filled[-1] + 2) if filled.size else slice(0, 1))
        data = self.data[tuple(box)]
        return Image(data, self.grid.window([side.start for side in box], data.shape).affine)

    def points_mm(self) -> np.ndarray:
        """The centres of the voxels that are not zero, one a row."""
        return self.grid.to_world(np.argwhere(self.data))

    def center_of_mass_mm(self) -> np.ndarray:
        """The intensity-weighted centre. The values must not be negative, nor all zero."""
        profiles = [self.data.sum(axes, dtype=np.float64) for axes in ((1, 2), (0, 2), (0, 1))]
        return self.grid.to_world([np.average(range(len(p)), weights=p) for p in profiles])
