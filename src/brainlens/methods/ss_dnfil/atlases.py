"""Labelling a scan from labelled ones, with no training."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from brainlens.image.deform import deform, find_affine, matrix_of, read_deformed
from brainlens.stages.label_fusion import joint_fusion

ATLAS_FILE = Path("private", "atlases")
MOST_ATLASES = 8
_MARGIN_VOXELS = 6


@dataclass(frozen=True)
class Atlas:
    image: np.ndarray
    classes: np.ndarray


def register_atlases(
    scan: np.ndarray, atlases: Sequence[Atlas], class_count: int
) -> tuple[tuple[slice, ...], np.ndarray, np.ndarray]:
    """The box of the scan that the labels fall in, and each atlas's image and shares there."""
    affines = [find_affine(scan, atlas.image) for atlas in atlases]
    reached = [
        apply_affine(np.linalg.inv(matrix_of(affine)), np.argwhere(atlas.classes))
        for atlas, affine in zip(atlases, affines, strict=True)
    ]
    low = np.median([x.min(0) for x in reached], axis=0).astype(int) - _MARGIN_VOXELS
    high = np.median([x.max(0) for x in reached], axis=0).astype(int) + _MARGIN_VOXELS + 1
    low = np.clip(low, 0, np.maximum(np.array(scan.shape) - 2 * _MARGIN_VOXELS, 0))
    high = np.minimum(np.maximum(high, low + 2 * _MARGIN_VOXELS), scan.shape)
    box = tuple(map(slice, low.tolist(), high.tolist()))
    images, shares = [], []
    for atlas, affine in zip(atlases, affines, strict=True):
        places = deform(scan, atlas.image, affine, box)
        images.append(read_deformed(atlas.image.astype(np.float32), places))
        marked = [read_deformed(atlas.classes == n, places) for n in range(1, class_count)]
        shares.append([1 - sum(marked), *marked])
    return box, np.array(images), np.array(shares)


def fuse_atlases(scan: np.ndarray, atlases: Sequence[Atlas], class_count: int) -> np.ndarray:
    """The probabilities as (classes, x, y, z)."""
    if scan.shape[-1] == 1:
        flat = [Atlas(x.image[..., 0], x.classes[..., 0]) for x in atlases]
        return fuse_atlases(scan[..., 0], flat, class_count)[..., None]
    box, images, shares = register_atlases(scan, atlases, class_count)
    fused = np.zeros((class_count, *scan.shape), np.float32)
    fused[0] = 1
    fused[:, *box] = joint_fusion(scan[box], images, shares)
    return fused
