"""Training examples at 4 mm: heads in any pose, and scans that are no upright T1."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from brainlens.methods.cascade import geometry
from brainlens.methods.cascade.contrasts import RealScan
from brainlens.methods.cascade.subjects import Subject
from brainlens.stages.intensity import scale_to_foreground
from brainlens.training import appearance
from brainlens.training.appearance import depth_in_blob_mm, smooth_noise
from brainlens.training.warp import WRONG_AXES, Warp, read_at, transform

_SHAPE = geometry.COARSE_SHAPE
_WARP = Warp(degrees=42, scale=0.17, stretch=0.08, elastic_mm=2)
# Ranges of fluid, gray matter and white matter.
_T1_LEVELS = ((0.05, 0.4), (0.5, 0.85), (0.95, 1.05))
_OTHER_LEVELS = (
    ((1.3, 3.0), (0.9, 1.1), (0.55, 0.85)),  # T2
    ((0.0, 0.5), (0.95, 1.1), (0.6, 0.9)),  # FLAIR and diffusion
    ((0.8, 1.3), (0.95, 1.05), (0.7, 0.98)),  # proton density and CT
)


@dataclass(frozen=True)
class _Source:
    # Channels: the image, its part outside the skull, gray, white, inside, the field of view.
    layers: np.ndarray
    template_to_voxels: np.ndarray
    stripped: bool


class CoarseExamples:
    def __init__(self, subjects: list[Subject], real: list[RealScan]) -> None:
        self._real = real
        self._sources = [_source(s) for s in subjects if s.stripped or s.fills_skull]

    def locator(self, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The image, what lies within the skull, each voxel's place, and where that counts."""
        kind = rng.choice(4, p=[0.02, 0.86, 0.08, 0.04])
        image, inside, places = self._scan(kind, 12, rng)
        inside = inside[None] * (kind != geometry.NO_BRAIN)
        image = torch.from_numpy(scale_to_foreground(image.numpy())) * np.exp(rng.normal(0, 0.1))
        placed = inside * (kind != geometry.MISORIENTED)
        return image[None], inside, places.movedim(-1, 0) / geometry.PLACE_UNIT_MM, placed

    def screen(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """What lies within a roughly found skull, and the kind of scan."""
        if self._real and rng.random() < 0.5:
            image, inside, kind = self._real_scan(rng)
        else:
            kind = rng.choice(4, p=[0.14, 0.46, 0.16, 0.24])
            image, inside, _ = self._scan(kind, 4, rng)
        if rng.random() < 0.5:
            # The locator's outline can lie a little outside or inside the true one.
            softer = appearance.blur(inside[None], [1] * 3)[0]
            inside = softer * (rng.uniform(0.8, 1.8) + 0.15 * smooth_noise(_SHAPE, 8, rng))
        seen = geometry.screen_input(image.numpy(), inside.numpy())
        return torch.from_numpy(seen), torch.tensor(kind)

    def _real_scan(self, rng: np.random.Generator) -> tuple[Tensor, Tensor, int]:
        scan = self._real[rng.integers(len(self._real))]
        kind, axes = scan.kind, np.diag([rng.choice([-1.0, 1.0]), 1, 1])
        if kind == geometry.T1 and rng.random() < 0.25:
            kind, axes = geometry.MISORIENTED, WRONG_AXES[rng.integers(3)] @ axes
        places = _WARP.offsets_mm(_SHAPE, geometry.LOCATOR_MM, rng) @ torch.tensor(axes).float()
        places += torch.from_numpy(rng.normal([0, 0, -8], 4)).float()
        image, inside = read_at(scan.layers, transform(places, scan.centered_to_voxels))
        return _acquire(image, rng), inside, kind

    def _scan(
        self, kind: int, shift_mm: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        stripped = rng.random() < 0.25
        pool = [s for s in self._sources if s.stripped == stripped] or self._sources
        source = pool[rng.integers(len(pool))]
        offsets = _WARP.offsets_mm(_SHAPE, geometry.LOCATOR_MM, rng)
        places = offsets + torch.from_numpy(rng.normal([0, 0, 5], shift_mm)).float()
        if kind == geometry.MISORIENTED:
            axes = WRONG_AXES[rng.integers(3 if rng.random() < 0.6 else len(WRONG_AXES))]
            middle = places.mean((0, 1, 2))
            places = (places - middle) @ torch.from_numpy(axes).float() + middle
        mirror = np.diag([rng.choice([-1.0, 1.0]), 1, 1, 1])
        layers = read_at(source.layers, transform(places, source.template_to_voxels @ mirror))
        if kind == geometry.NO_BRAIN:
            image = _no_brain(layers, offsets, rng)
        else:
            image = _paint(layers, places, kind, source.stripped, rng)
        seen = _field_of_view(rng) if rng.random() < 0.2 else 1
        return _acquire(image, rng) * seen, layers[4] * seen, places


def _source(subject: Subject) -> _Source:
    image, inside = subject.image.data, subject.structures > 0
    levels = [0.45 * subject.gray_level, subject.gray_level, subject.white_level]
    gray = np.interp(image, levels, [0, 1, 0]) * inside
    white = np.interp(image, levels, [0, 0, 1]) * inside
    channels = [image, image * ~inside, gray, white, inside, np.ones_like(image)]
    layers = [geometry.smooth_head(subject.mask(channel)) for channel in channels]
    to_voxels = np.linalg.solve(layers[0].affine, subject.template_to_world)
    return _Source(np.stack([layer.data for layer in layers]), to_voxels, subject.stripped)


def _paint(
    layers: Tensor, places: Tensor, kind: int, stripped: bool, rng: np.random.Generator
) -> Tensor:
    image, outside, gray, white, inside, seen = layers
    brain = image - outside
    if kind == geometry.OTHER_CONTRAST or rng.random() < 0.5:
        other = kind == geometry.OTHER_CONTRAST
        ranges = _OTHER_LEVELS[rng.choice(3, p=[0.4, 0.45, 0.15])] if other else _T1_LEVELS
        fluid_level, gray_level, white_level = (rng.uniform(*limits) for limits in ranges)
        brain = fluid_level * (inside - gray - white) + gray_level * gray + white_level * white
    if rng.random() < 0.3:
        # Wide ventricles, cavities and tumors are still inside the skull.
        center, radii = rng.normal(0, 20, 3), rng.uniform(8, 30, 3)
        lesion = _blob(places, center, radii, rng) * (inside > 0.99)
        brain = torch.lerp(brain, torch.tensor(rng.uniform(0.1, 0.9)), lesion)
    if stripped or rng.random() < 0.12:
        return brain
    outside = appearance.bend_contrast(outside[None], 0.5, rng)[0] * np.exp(rng.normal(0, 0.35))
    if rng.random() < 0.6:
        # The training heads end at the jaw. Users' scans go on to the neck and shoulders.
        neck = _blob(
            places, np.array([0, -5, -150]), rng.uniform([50, 55, 110], [90, 90, 130]), rng
        )
        texture = (0.7 + 0.25 * smooth_noise(_SHAPE, int(rng.integers(8, 30)), rng)).clamp_min(0)
        outside = outside + neck * texture * (1 - seen) * rng.uniform(0.4, 1.3)
    if rng.random() < 0.25:
        face = places[..., 1] - places[..., 2] * rng.uniform(0.6, 1.4) > rng.uniform(85, 120)
        outside = outside * ~face
    return brain + outside


def _blob(
    points: Tensor, center: np.ndarray, radii: np.ndarray, rng: np.random.Generator
) -> Tensor:
    depth_mm = depth_in_blob_mm(points - torch.from_numpy(center).float(), radii, rng)
    return (depth_mm / geometry.LOCATOR_MM + 0.5).clamp(0, 1)


def _no_brain(layers: Tensor, offsets: Tensor, rng: np.random.Generator) -> Tensor:
    """Noise, a phantom of nested shapes, or a head filled with something else."""
    texture = smooth_noise(_SHAPE, int(rng.integers(4, 49)), rng)
    chance = rng.random()
    if chance < 0.2:
        return (1 + texture * rng.uniform(0.05, 0.6)).clamp_min(0)
    filling = (1 + texture * 0.4 * rng.random() ** 2).clamp_min(0)
    if chance < 0.35:
        return layers[1] * int(rng.integers(2)) + layers[4] * filling
    image, radii = torch.zeros(_SHAPE), rng.uniform(55, 100, 3)
    for layer in range(rng.integers(1, 7)):
        center = rng.normal(0, 25 if layer > 3 else 2, 3)
        image = torch.lerp(image, filling * rng.uniform(0.1, 1), _blob(offsets, center, radii, rng))
        radii = radii * rng.uniform(0.55, 0.95)
    return image


def _acquire(image: Tensor, rng: np.random.Generator) -> Tensor:
    image = appearance.bend_contrast(image[None], 0.35, rng)
    image = appearance.shade(image, 0.35, rng)
    if rng.random() < 0.4:
        image = appearance.sharpen(image, rng.uniform(0, 0.8))
    elif rng.random() < 0.3:
        image = appearance.coarsen(image, list(rng.uniform(0.5, 1.8, 3)), rng)
    if rng.random() < 0.5:
        # Averaged over a 4 mm voxel, Rician noise is mostly a raised floor.
        floor = 0.2 * rng.random() ** 2
        image = appearance.add_noise(torch.hypot(image, torch.tensor(floor)), floor / 5, rng)
    return image[0]


def _field_of_view(rng: np.random.Generator) -> Tensor:
    seen = torch.ones(_SHAPE)
    for axis in rng.integers(3, size=rng.integers(1, 4)):
        depth = int(2 + 24 * rng.random() ** 2)
        seen.narrow(axis, 0 if rng.random() < 0.5 else _SHAPE[axis] - depth, depth).zero_()
    return seen
