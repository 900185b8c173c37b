"""Training examples: real tumors, tumors pasted into other heads, and the marks of surgery."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from brainlens.methods.multiseq import prepare
from brainlens.methods.multiseq.patients import BRAIN, IMAGES, REGIONS, Patient
from brainlens.methods.multiseq.prepare import FLAIR, SPACING_MM, T1, T1C, T2
from brainlens.training import appearance
from brainlens.training.appearance import depth_in_blob_mm, smooth_noise
from brainlens.training.warp import WRONG_AXES, Warp, read_at

PATCH = (48, 48, 48)
_WARP = Warp(degrees=30, scale=0.2, stretch=0.12, elastic_mm=2.5)
_DONOR_WARP = Warp(degrees=120, stretch=0.25, elastic_mm=3)
_HEAD_WARP = Warp(degrees=35, scale=0.17, stretch=0.1, elastic_mm=2)
_FULLY_LABELLED_SHARE = 0.62
_HEALTHY_SHARE = 0.12
# The brightness of a cavity's fluid in each sequence, against the brain's.
_FLUID = np.array([(0.15, 0.65), (0.15, 0.65), (1.6, 3.2), (0.05, 0.7)])


@dataclass
class _Patch:
    images: Tensor
    brain: Tensor
    regions: Tensor
    known: Tensor  # Where each region's label can be trusted.
    present: np.ndarray


class Examples:
    def __init__(self, patients: list[Patient], stages: Collection[str]) -> None:
        self._stages = stages
        self._donors = [p for p in patients if p.labelled.all() and len(p.tumor_voxels)]
        self._partial = [p for p in patients if p not in self._donors and not p.healthy]
        self._healthy = [p for p in patients if p.healthy]

    def tumor(self, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """The network's input, the three regions, and the weight of each of their voxels."""
        healthy = bool(self._healthy) and rng.random() < _HEALTHY_SHARE
        patient = self._healthy[rng.integers(len(self._healthy))] if healthy else self._patient(rng)
        paste = "pasting" in self._stages and bool(self._donors) and rng.random() < 0.3
        on_tumor = len(patient.tumor_voxels) and rng.random() < (0.15 if paste else 0.72)
        center = rng.choice(patient.tumor_voxels if on_tumor else patient.brain_voxels)
        patch = _cut(patient, center + rng.integers(-8, 9, 3), rng)
        if paste:
            _paste(patch, self._donors[rng.integers(len(self._donors))], rng)
        if "sequence-dropout" in self._stages:
            _drop_sequences(patch, rng)
            if healthy and rng.random() < 0.4:
                patch.present = np.array([rng.random() < 0.3, True, False, False])
        if "surgery" in self._stages and rng.random() < 0.13:
            _operate(patch, rng)
        if patient.stripped and rng.random() < 0.4:
            _add_rim(patch, rng)
        for index in np.flatnonzero(patch.present):
            patch.images[index] = _acquire(patch.images[index], rng)

        # Each sequence shows only some of the regions.
        shows_edema, shows_core = patch.present[[T2, FLAIR]].any(), float(patch.present[T1C])
        weights = torch.tensor([1.0 if shows_edema else 0.3, shows_core, shows_core])
        seen = (patch.brain > 0.5).numpy() & patch.present[:, None, None, None]
        inputs = torch.from_numpy(prepare.network_input(patch.images.numpy(), seen))
        return inputs, patch.regions, patch.known * weights[:, None, None, None]

    def screen(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """One sequence within the skull, and what kind of scan it is."""
        patient = self._patient(rng)
        kind = sequence = int(rng.choice(np.flatnonzero(patient.present)))
        axes, chance = np.diag([rng.choice([-1.0, 1.0]), 1, 1]), rng.random()
        if chance < 0.16:
            wrong = WRONG_AXES[rng.integers(3 if rng.random() < 0.6 else len(WRONG_AXES))]
            kind, axes = prepare.MISORIENTED, wrong @ axes
        offsets = _HEAD_WARP.offsets_mm(prepare.SCREEN_SHAPE, prepare.SCREEN_MM, rng)
        center = torch.from_numpy(patient.brain_voxels.mean(0) + rng.normal(0, 2, 3)).float()
        voxels = offsets @ torch.from_numpy(axes).float() / SPACING_MM + center
        image, brain = read_at(patient.layers[[sequence, BRAIN]], voxels)
        if chance > 0.93:
            kind, image = prepare.NO_BRAIN, _phantom(offsets, rng)
        image = _acquire(image, rng, voxel_mm=prepare.SCREEN_MM)
        inputs = prepare.network_input(image[None].numpy(), (brain > 0.5)[None].numpy())
        return torch.from_numpy(inputs), torch.tensor(kind)

    def _patient(self, rng: np.random.Generator) -> Patient:
        pool = self._donors if rng.random() < _FULLY_LABELLED_SHARE else self._partial
        pool = pool or self._donors or self._partial
        return pool[rng.integers(len(pool))]


def _cut(patient: Patient, center: np.ndarray, rng: np.random.Generator) -> _Patch:
    # Interpolation blurs, so some patches stay on the lattice, as sharp as in prediction.
    warp = _WARP if rng.random() < 0.7 else Warp()
    offsets = warp.offsets_mm(PATCH, SPACING_MM, rng) / SPACING_MM
    offsets[..., 0] *= rng.choice([-1, 1])
    center = np.clip(center, 19, np.array(patient.layers.shape[1:]) - 20) + 0.5
    layers = read_at(patient.layers, offsets + torch.from_numpy(center).float())
    regions = layers[REGIONS]
    # Outside the tumor there is no core either, whatever was labelled.
    known = torch.from_numpy(patient.labelled)[:, None, None, None] | (regions[0] < 0.02)
    return _Patch(layers[IMAGES], layers[BRAIN], regions, known.float(), patient.present.copy())


def _paste(patch: _Patch, donor: Patient, rng: np.random.Generator) -> None:
    """Shrunk tumors stand in for the small new lesions that the data lacks."""
    shrink = np.exp(rng.uniform(-0.15, 1.2 if rng.random() < 0.5 else 0.3))
    offsets = _DONOR_WARP.offsets_mm(PATCH, SPACING_MM, rng) * shrink / SPACING_MM
    center = donor.tumor_voxels.mean(0) + rng.normal(0, 5, 3) * shrink
    layers = read_at(donor.layers, offsets + torch.from_numpy(center).float())
    regions = layers[REGIONS]
    if rng.random() < 0.2:
        regions[0] = regions[1]
    # Fluid spaces and the outside of the brain stay as they are.
    tissue = (patch.images[FLAIR if patch.present[FLAIR] else T1C] > 0.55) * patch.brain
    room = (appearance.blur(tissue[None], [1.5] * 3)[0] * 4 - 2.2).clamp(0, 1)
    room = room * (1 - patch.regions[0])
    # The donor's own border comes along, so that no seam gives the tumor away.
    blend = (appearance.blur(regions[:1], [1.2] * 3)[0] * 2.2).clamp(max=1)
    blend = torch.maximum(blend * (layers[IMAGES].amax(0) > 0.6), regions[0]) * room
    patch.images = torch.lerp(patch.images, layers[IMAGES], blend)
    patch.regions = torch.maximum(patch.regions, regions * room)
    patch.present &= donor.present


def _drop_sequences(patch: _Patch, rng: np.random.Generator) -> None:
    kept = patch.present & (rng.random(4) < 0.6)
    needed = [T1C, FLAIR] if patch.known.all() else [FLAIR]
    if rng.random() < 0.5 and kept[needed].any():
        patch.present = kept


def _operate(patch: _Patch, rng: np.random.Generator) -> None:
    """A cavity of even fluid, often with blood, which is bright before any contrast is given."""
    inside = patch.regions[0] if rng.random() < 0.75 else patch.brain
    voxels = (inside[::2, ::2, ::2] > 0.9).nonzero()
    if not len(voxels):
        return
    offsets_mm = Warp(degrees=90).offsets_mm(PATCH, SPACING_MM, rng)
    offsets_mm = offsets_mm - offsets_mm[tuple(2 * voxels[rng.integers(len(voxels))])]
    depth_mm = depth_in_blob_mm(offsets_mm, rng.uniform(7, 24) * rng.uniform(0.7, 1.3, 3), rng)
    cavity = (depth_mm / SPACING_MM + 0.5).clamp(0, 1) * (patch.images.amax(0) > 0.2)
    fluid = rng.uniform(*_FLUID.T)
    fluid[T1C] = fluid[T1] * rng.uniform(0.85, 1.1)
    if rng.random() < 0.2:
        fluid[FLAIR] = rng.uniform(0.7, 1.8)  # Protein keeps it from being suppressed.
    filling = torch.from_numpy(fluid).float()[:, None, None, None].expand(-1, *PATCH)
    # Without a plain T1, nothing tells blood from enhancement.
    if (patch.present[T1] or not patch.present[T1C]) and rng.random() < 0.65:
        lining = (rng.uniform(1.5, 5) - depth_mm) / SPACING_MM + 0.5
        clots = 2 * smooth_noise(PATCH, 9, rng) + rng.uniform(-2, 3)
        blood = (torch.minimum(lining, clots + 2) if rng.random() < 0.65 else clots).clamp(0, 1)
        bright = rng.uniform(1.3, 2.4)
        levels = [bright, bright * rng.uniform(0.85, 1.08), *rng.uniform([0.4, 0.7], [2.2, 2.2])]
        filling = torch.lerp(filling, torch.tensor(levels).float()[:, None, None, None], blood)
    grain = 1 + rng.uniform(0, 0.06) * smooth_noise(PATCH, 24, rng)
    patch.images = torch.lerp(patch.images, filling * grain, cavity)
    patch.regions = patch.regions * (1 - cavity)


def _add_rim(patch: _Patch, rng: np.random.Generator) -> None:
    """The loose outline of a whole head takes in some dura, marrow and fat."""
    blank = (patch.images.amax(0, keepdim=True) < 0.05).float()
    rim = (appearance.blur(blank, [0.8] * 3) * 3 - rng.uniform(1, 2)).clamp(0, 1) * blank
    texture = (smooth_noise(PATCH, int(rng.integers(5, 20)), rng) + rng.uniform(0, 1)).clamp(0.2, 2)
    levels = torch.from_numpy(rng.uniform(0.2, 1.3, 4)).float()[:, None, None, None]
    patch.images = patch.images + rim * texture * levels


def _acquire(image: Tensor, rng: np.random.Generator, voxel_mm: float = SPACING_MM) -> Tensor:
    image = appearance.shade(appearance.bend_contrast(image[None], 0.5, rng), 0.09, rng)
    image = image * np.exp(rng.normal(0, 0.04))
    chance = rng.random()
    if chance < 0.2:
        thick = np.arange(3) == rng.choice(3, p=[0.15, 0.15, 0.7])
        image = appearance.coarsen(image, list(thick * rng.uniform(3, 7) / voxel_mm), rng)
    elif chance < 0.45:
        image = appearance.sharpen(image, rng.uniform(0, 1))
    if rng.random() < 0.3:
        noise = torch.from_numpy(rng.standard_normal(image.shape, np.float32))
        image = image + noise * 0.08 * rng.random() ** 1.5
    return image[0].clamp(0, prepare.MAX_INTENSITY)


def _phantom(offsets_mm: Tensor, rng: np.random.Generator) -> Tensor:
    texture = smooth_noise(offsets_mm.shape[:3], int(rng.integers(4, 49)), rng)
    image, radii_mm = torch.ones_like(texture), rng.uniform(55, 90, 3)
    for layer in range(rng.integers(5)):
        shift = torch.from_numpy(rng.normal(0, 20 if layer > 1 else 2, 3)).float()
        blob = (depth_in_blob_mm(offsets_mm + shift, radii_mm, rng) / 3 + 0.5).clamp(0, 1)
        image = torch.lerp(image, torch.tensor(rng.uniform(0.3, 1.7)), blob)
        radii_mm = radii_mm * rng.uniform(0.4, 0.9)
    return (image * (1 + texture * 0.4 * rng.random() ** 2)).clamp_min(0)
