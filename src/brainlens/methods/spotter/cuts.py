"""Slices cut from 3-D data sets, which bring other sequences and planes, healthy and not."""

from collections.abc import Iterator

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from brainlens.errors import InputError
from brainlens.image.image import Image
from brainlens.io.datasets import Dataset
from brainlens.io.roles import TUMOR_CORE, WHOLE_TUMOR
from brainlens.io.sequences import sequence_from_name
from brainlens.methods.pictures.slides import Slide
from brainlens.stages.intensity import scale_to_foreground, zero_background
from brainlens.training.appearance import repaint_t1

_CUTS = 36  # For each case.
_LEAST_TUMOR_MM2, _LEAST_HEAD_MM2 = 150, 7000


def cut_slides(dataset: Dataset, tumor_kind: int, rng: np.random.Generator) -> Iterator[Slide]:
    """Tumor labels give slices of both kinds, and tissue labels give healthy ones."""
    roles = dataset.roles
    if WHOLE_TUMOR not in roles and "white" not in roles:
        raise InputError(
            f"{dataset.root} has neither tumor nor tissue labels, so it cannot be cut."
        )
    sequences = [sequence_from_name(channel) for channel in dataset.channels]
    for case in dataset.split("train"):
        scans, labels = dataset.read(case)
        volumes = [scale_to_foreground(zero_background(scan.data)) for scan in scans]
        whole, core = (np.isin(labels.data, roles.get(x, [])) for x in (WHOLE_TUMOR, TUMOR_CORE))
        spacing_mm = labels.grid.spacing_mm
        stripped = np.count_nonzero(volumes[0]) * labels.grid.voxel_ml < 2100
        shown = [n for n, name in enumerate(sequences) if name != "T1"] or [0]
        for number in range(_CUTS):
            axis = 2 if spacing_mm.max() > 3 else rng.choice(3, p=[0.2, 0.2, 0.6])
            pixel_mm, channel = np.delete(spacing_mm, axis), rng.choice(shown)
            others = tuple(other for other in range(3) if other != axis)
            tumor = core if sequences[channel] == "T1c" and core.any() else whole
            tumor_mm2 = tumor.sum(others) * pixel_mm.prod()
            near = ndimage.binary_dilation(whole.any(others))
            head = (volumes[channel] > 0.3).sum(others) * pixel_mm.prod() > _LEAST_HEAD_MM2
            wanted = tumor_mm2 > _LEAST_TUMOR_MM2 if number % 2 and whole.any() else head & ~near
            if not wanted.any():
                continue
            index = rng.choice(np.flatnonzero(wanted))
            image, mask, brain = (
                x.take(index, axis)[::-1, ::-1] for x in (volumes[channel], tumor, labels.data > 0)
            )
            if not whole.any() and brain.any() and rng.random() < 0.8:
                image = _repaint(image, brain, pixel_mm, rng)
            if stripped and rng.random() < 0.85:
                image, mask = _with_skull(image, mask, pixel_mm, rng)
            picture = Image(image[:, :, None], from_matvec(np.diag([*pixel_mm, 1])))
            yield Slide.of(picture, mask[:, :, None], tumor_kind * mask.any())


def _repaint(
    t1: np.ndarray, brain: np.ndarray, pixel_mm: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A T2 or a FLAIR, painted from a healthy T1."""
    is_t2 = rng.random() < 0.65
    level = np.percentile(t1[brain], 85) + 1e-6
    painted = repaint_t1(t1 / level, "T2" if is_t2 else "FLAIR", rng)
    inside = ndimage.binary_fill_holes(ndimage.binary_closing(brain, iterations=2)) | brain
    # The eyes are the only wide patches of fluid outside the skull.
    dim = ~inside & (t1 > 0.1 * level) & (t1 < 0.38 * level)
    eyes = ndimage.binary_opening(dim, np.ones(np.ceil(11 / pixel_mm).astype(int))) & is_t2
    outside = np.where(eyes, painted.max(), t1 * rng.uniform(0.5, 1.3))
    return (outside + ndimage.gaussian_filter(inside * 1.0, 0.5) * (painted - outside)).astype("f4")


def _with_skull(
    image: np.ndarray, mask: np.ndarray, pixel_mm: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rings of bone, marrow and scalp around a stripped brain."""
    margin = int(30 / pixel_mm.min())
    image, mask = np.pad(image, margin), np.pad(mask, margin)
    brain = ndimage.binary_fill_holes(image > 0.05)
    hull = ndimage.gaussian_filter(brain * 1.0, 5 / pixel_mm) > 0.45
    depth_mm = ndimage.gaussian_filter(ndimage.distance_transform_edt(~hull, pixel_mm), 1)

    def waves(size_mm: float) -> np.ndarray:
        field = ndimage.gaussian_filter(rng.standard_normal(image.shape), size_mm / pixel_mm)
        return field / field.std()

    depths = np.cumsum([0, 1, *rng.uniform([1, 1.5, 1.5, 1.5, 1.5], [2.5, 3.5, 3.5, 3, 5]), 2])
    fat = rng.uniform(0.7, 2.4)
    levels = [0.4, 0.25, 0.1, rng.uniform(0.15, 1.1), 0.12, fat, fat * rng.uniform(0.5, 1), 0]
    rings = np.interp(depth_mm * np.exp(0.15 * waves(18)), depths, levels)
    rings *= np.exp(0.2 * waves(8) + 0.12 * waves(1.5))
    return np.where(brain, image, rings).astype(np.float32), mask
