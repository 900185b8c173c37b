"""Transforms fitted to matching points."""

import numpy as np
from nibabel.affines import from_matvec


def fit_similarity(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The rotation, scale and shift that take `source` nearest `target` (Umeyama 1991)."""
    source_offsets, target_offsets = source - source.mean(0), target - target.mean(0)
    left, strengths, right = np.linalg.svd(target_offsets.T @ source_offsets)
    # A mirror would swap left and right.
    signs = np.array([1, 1, np.sign(np.linalg.det(left @ right))])
    linear = (left * signs) @ right * (strengths @ signs) / np.square(source_offsets).sum()
    return from_matvec(linear, target.mean(0) - linear @ source.mean(0))


def scale_of(transform: np.ndarray) -> float:
    return float(np.cbrt(abs(np.linalg.det(transform[:3, :3]))))


def rigid_between(source_pose: np.ndarray, target_pose: np.ndarray) -> np.ndarray:
    """The motion between two similarity poses of one body, whose origin is near its middle."""
    linear = target_pose[:3, :3] @ np.linalg.inv(source_pose[:3, :3])
    linear /= scale_of(linear)
    return from_matvec(linear, target_pose[:3, 3] - linear @ source_pose[:3, 3])
