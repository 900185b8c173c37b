"""Rigid registration of two scans of one head, in any sequences, by mutual information."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from brainlens.image.image import Image
from brainlens.image.resample import resample

_BINS = 32
_POINTS = 6000
_ROUNDS = 25
# Each level's voxel size, its smoothing in voxels, and the step at which it has converged.
_LEVELS = ((4.0, 0.8, 0.15), (2.0, 0.0, 0.03))


@dataclass(frozen=True)
class Alignment:
    fixed_to_moving: np.ndarray
    information: float  # In nats.
    # How far the points move on average, and what that gains over leaving them.
    shift_mm: float
    gain: float

    @property
    def degrees(self) -> float:
        cosine = (np.trace(self.fixed_to_moving[:3, :3]) - 1) / 2
        return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))

    def place(self, moving: Image) -> Image:
        """The same voxels, with a header that puts them where the fixed scan has them."""
        return Image(moving.data, np.linalg.solve(self.fixed_to_moving, moving.affine))


def register_rigid(
    fixed: Image, moving: Image, points_mm: np.ndarray, guesses: Sequence[np.ndarray] = ()
) -> Alignment:
    """Align at `points_mm` in the fixed scan, starting from the headers or the best guess."""
    rng = np.random.default_rng(0)
    # Points on the lattice would favour whole-voxel shifts.
    points_mm = rng.choice(points_mm, _POINTS) + rng.uniform(-2, 2, (_POINTS, 3))
    transforms = [np.eye(4), *guesses]
    for voxel_mm, sigma, tolerance_mm in _LEVELS:
        pair = _Pair(_level(fixed, voxel_mm, sigma), _level(moving, voxel_mm, sigma), points_mm)
        start = max(transforms, key=lambda transform: pair.compare(transform)[0])
        transform, information = pair.climb(start, tolerance_mm)
        transforms = [np.eye(4), transform]
    shift_mm = np.linalg.norm(apply_affine(transform, points_mm) - points_mm, axis=1).mean()
    gain = information - pair.compare(np.eye(4))[0]
    return Alignment(transform, information, float(shift_mm), gain)


def _level(image: Image, voxel_mm: float, sigma: float) -> Image:
    """Scaled so that a value is a position among the histogram's bins."""
    image = resample(image, image.grid.with_spacing(voxel_mm))
    data = ndimage.gaussian_filter(image.data, sigma) if sigma else image.data
    sample = data[::2, ::2, ::2]
    top = np.percentile(sample[sample >= sample.mean()], 97) or 1
    return image.with_data(np.minimum(data / np.float32(top), 1) * np.float32(_BINS - 1.001))


class _Pair:
    def __init__(self, fixed: Image, moving: Image, points_mm: np.ndarray) -> None:
        voxels = fixed.grid.to_voxels(points_mm).T
        self._bins = ndimage.map_coordinates(fixed.data, voxels, order=1).round().astype(int)
        self._moving, self._points_mm = moving, points_mm

    def compare(self, transform: np.ndarray) -> tuple[float, np.ndarray]:
        """The mutual information, and its slope in each point's moving value."""
        voxels = self._voxels(transform)
        inside = ((voxels > -0.5) & (np.array(self._moving.data.shape) - 0.5 > voxels.T).T).all(0)
        if inside.mean() < 0.1:
            return 0, np.zeros(len(inside))
        low, part = np.divmod(self._read(voxels), 1)
        cells = self._bins * _BINS + low.astype(int)
        counts = np.bincount(cells, (1 - part) * inside, _BINS**2)
        counts += np.bincount(cells + 1, part * inside, _BINS**2)
        joint = ndimage.gaussian_filter(counts.reshape(_BINS, _BINS), 0.7) + 0.02
        joint /= joint.sum()
        logs = np.log(joint / joint.sum(0) / joint.sum(1, keepdims=True)).ravel()
        slopes = logs[cells + 1] - logs[cells]
        return float((logs[cells] + part * slopes)[inside].mean()), slopes * inside

    def climb(self, transform: np.ndarray, tolerance_mm: float) -> tuple[np.ndarray, float]:
        """Fisher scoring, with a stride that doubles while it helps and shrinks when it hurts."""
        information, slopes = self.compare(transform)
        stride = 2.0
        for _ in range(_ROUNDS):
            points_mm = apply_affine(transform, self._points_mm)
            center = points_mm.mean(0)
            voxels, nudges = self._voxels(transform), np.eye(3)[:, :, None] / 2
            steepness = np.array([self._read(voxels + d) - self._read(voxels - d) for d in nudges])
            pulls = (steepness * slopes).T @ np.linalg.inv(self._moving.affine[:3, :3])
            # A turn is measured by how far it moves a point 60 mm from the centre.
            scores = np.hstack([np.cross(points_mm - center, pulls) / 60, pulls])
            step = np.linalg.solve(scores.T @ scores + 1e-3 * np.eye(6), scores.sum(0))
            while stride * np.linalg.norm(step) > tolerance_mm:
                tried = _motion(stride * step[:3] / 60, stride * step[3:], center) @ transform
                found, found_slopes = self.compare(tried)
                if found > information:
                    transform, information, slopes, stride = tried, found, found_slopes, stride * 2
                    break
                stride /= 3
            else:
                break
        return transform, information

    def _voxels(self, transform: np.ndarray) -> np.ndarray:
        return apply_affine(np.linalg.solve(self._moving.affine, transform), self._points_mm).T

    def _read(self, voxels: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(self._moving.data, voxels, order=1, mode="nearest")


def _motion(radians: np.ndarray, shift_mm: np.ndarray, center_mm: np.ndarray) -> np.ndarray:
    """A small turn about a centre, by Cayley's formula, and then a shift."""
    skew = np.cross(np.eye(3), radians / 2)
    turn = np.linalg.solve(np.eye(3) - skew, np.eye(3) + skew)
    return from_matvec(turn, center_mm + shift_mm - turn @ center_mm)
