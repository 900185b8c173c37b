"""Spatial augmentation in 2-D and 3-D. A patch is a set of points at which a case is read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

_CONTROL_POINTS = 5
# Headers go wrong by flipping or swapping axes. A left-right flip cannot be seen.
WRONG_AXES = [
    np.eye(3)[list(order)] * signs
    for order in ((0, 1, 2), (0, 2, 1), (1, 0, 2), (2, 1, 0), (1, 2, 0), (2, 0, 1))
    for signs in ((1, 1, -1), (1, -1, 1), (1, -1, -1), (1, 1, 1))
    if (order, signs) != ((0, 1, 2), (1, 1, 1))
]


@dataclass(frozen=True)
class Warp:
    """The limits of a random deformation."""

    degrees: float = 0
    scale: float = 0
    stretch: float = 0
    elastic_mm: float = 0

    def offsets_mm(
        self, shape: Sequence[int], spacing_mm: np.ndarray | float, rng: np.random.Generator
    ) -> Tensor:
        """Each patch voxel's offset from the patch's centre, as (*shape, ndim)."""
        ndim = len(shape)
        reach = (np.array(shape) - 1) / 2 * spacing_mm
        axes = [np.linspace(-half, half, _CONTROL_POINTS) for half in reach]
        controls = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        controls += rng.normal(0, rng.uniform(0, self.elastic_mm), controls.shape)
        controls *= np.exp(
            rng.uniform(-1, 1) * self.scale + rng.uniform(-1, 1, ndim) * self.stretch
        )
        angles = rng.triangular(-1, 0, 1, 3) * self.degrees * [ndim == 3, ndim == 3, 1]
        controls = controls @ Rotation.from_rotvec(angles, degrees=True).as_matrix()[:ndim, :ndim]
        return upsample(torch.from_numpy(controls).float().movedim(-1, 0), shape).movedim(0, -1)


def upsample(coarse: Tensor, shape: Sequence[int]) -> Tensor:
    """Stretch (channels, *sides) linearly to `shape`."""
    mode = "trilinear" if len(shape) == 3 else "bilinear"
    return functional.interpolate(coarse[None], tuple(shape), mode=mode, align_corners=True)[0]


def transform(points: Tensor, affine: np.ndarray) -> Tensor:
    matrix = torch.from_numpy(affine).float()
    return points @ matrix[:-1, :-1].T + matrix[:-1, -1]


def read_at(channels: np.ndarray, voxels: Tensor) -> Tensor:
    """Interpolate (channels, *sides) at voxel positions. Outside it is 0."""
    box, positions = _box_around(channels.shape[1:], voxels)
    return _interpolate(channels[:, *box], positions)


def read_labels_at(classes: np.ndarray, count: int, voxels: Tensor) -> Tensor:
    """Each class's share of each point, as (count, *patch). Outside it is class 0."""
    box, positions = _box_around(classes.shape, voxels)
    wanted = np.arange(1, count, dtype=classes.dtype).reshape(-1, *[1] * classes.ndim)
    shares = _interpolate(classes[box] == wanted, positions)
    return torch.cat([(1 - shares.sum(0, keepdim=True)).clamp_min(0), shares])


def _box_around(shape: tuple[int, ...], voxels: Tensor) -> tuple[tuple[slice, ...], Tensor]:
    """The part of an array that the points touch, and the points as `grid_sample` wants them."""
    bounds = np.array([[end.item() for end in axis.aminmax()] for axis in voxels.unbind(-1)])
    low = np.clip(np.floor(bounds[:, 0]), 0, np.array(shape) - 1).astype(int)
    high = np.clip(np.ceil(bounds[:, 1]) + 1, low + 1, shape).astype(int)
    positions = (voxels - torch.tensor(low - 0.5).float()) * torch.tensor(2 / (high - low)).float()
    return tuple(map(slice, low, high)), (positions - 1).flip(-1)


def _interpolate(channels: np.ndarray, positions: Tensor) -> Tensor:
    values = torch.from_numpy(channels).float()
    return functional.grid_sample(values[None], positions[None], align_corners=False)[0]
