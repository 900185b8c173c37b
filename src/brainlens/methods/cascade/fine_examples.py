"""Training examples at 1 mm, for the tissue and hippocampus networks."""

from dataclasses import dataclass

import numpy as np
import torch
from nibabel.affines import apply_affine
from torch import Tensor

from brainlens.image.resample import resample
from brainlens.methods.cascade import geometry
from brainlens.methods.cascade.geometry import AMYGDALA, GRAY, HIPPOCAMPUS, NOT_BRAIN, WHITE
from brainlens.methods.cascade.heads import borrow_head, envelope_distance_mm
from brainlens.methods.cascade.subjects import Subject
from brainlens.training.appearance import blur, sharpen, smooth_noise, vary_scanner
from brainlens.training.warp import Warp, read_at, read_labels_at, transform

TISSUE_SHAPE = (48, 48, 48)
_HEADS_PER_BRAIN = 3
# Structures whose brightness against the cortex differs most between protocols.
_DEEP_GRAY = (10, 49, 12, 51, 13, 52, 11, 50)


@dataclass(frozen=True)
class _Source:
    subject: Subject
    # A stripped subject has one for each borrowed head. Its channels are the brain, its mask,
    # the head, and the distance to the envelope.
    layers: list[np.ndarray]
    centers: np.ndarray
    tissues: np.ndarray
    deep_gray: np.ndarray


class FineExamples:
    """Draws patches from manual labels mostly, and from software labels for their real heads."""

    def __init__(self, subjects: list[Subject], seed: int) -> None:
        rng = np.random.default_rng(seed)
        subjects = [subject.in_standard_contrast() for subject in subjects]
        envelopes = {subject.name: envelope_distance_mm(subject) for subject in subjects}
        donors = [subject for subject in subjects if not subject.stripped]
        sharpness = np.array([1 / donor.image.grid.voxel_ml for donor in donors])
        self._sources = []
        for subject in subjects:
            layers = []
            if subject.stripped:
                envelope = envelopes[subject.name]
                mask = subject.structures > 0
                distance = resample(envelope, subject.image.grid).data
                for index in rng.choice(
                    len(donors), _HEADS_PER_BRAIN, p=sharpness / sharpness.sum()
                ):
                    donor, gap_mm = donors[index], 4 * rng.random() ** 2 - 0.5
                    head = borrow_head(subject, envelope, donor, envelopes[donor.name], gap_mm)
                    channels = [subject.image.data, mask, head, distance - gap_mm]
                    layers.append(np.ascontiguousarray(np.stack(channels), np.float16))
            centers = np.argwhere(subject.classes[::3, ::3, ::3]) * 3
            tissues = np.array([NOT_BRAIN, GRAY, WHITE, GRAY, GRAY], np.uint8)[subject.classes]
            deep_gray = np.isin(subject.structures, _DEEP_GRAY)[None]
            # The deep nuclei are small and hard, so they are drawn more often than their share.
            centers = np.vstack([centers, np.argwhere(deep_gray[0, ::2, ::2, ::2]) * 2])
            self._sources.append(_Source(subject, layers, centers, tissues, deep_gray))

    def _pick(self, manual_share: float, rng: np.random.Generator) -> _Source:
        wanted = rng.random() < manual_share
        pool = [s for s in self._sources if s.subject.manual == wanted] or self._sources
        sharpness = np.array([s.subject.image.grid.voxel_ml**-0.8 for s in pool])
        return pool[rng.choice(len(pool), p=sharpness / sharpness.sum())]

    def tissue(self, rng: np.random.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The image, each class's share, the classes allowed, and how far to trust the shares."""
        source = self._pick(0.82, rng)
        subject = source.subject
        center = source.centers[rng.integers(len(source.centers))]
        # Most scans reach this network without being interpolated, so some patches must too.
        plain = rng.random() < 0.35
        offsets = (Warp() if plain else Warp(35, 0.12, 0.08, 1.5)).offsets_mm(TISSUE_SHAPE, 1, rng)
        signs = np.array([rng.choice([-1, 1]), 1, 1])
        voxels = (offsets + 0.5) * torch.tensor(signs / subject.image.grid.spacing_mm).float()
        voxels += torch.from_numpy(center)
        shares = read_labels_at(source.tissues, 3, voxels)
        image = _render(source, voxels, shares, rng)
        if subject.manual and rng.random() < 0.2:
            image = _darken_white_matter(image, shares[WHITE], subject.gray_level, rng)
        if subject.manual and rng.random() < 0.3:
            deep = read_at(source.deep_gray, voxels)
            image = image * (1 + blur(deep, [1] * 3) * rng.uniform(-0.1, 0.1))
        allowed, trust = torch.ones_like(shares), 1.0
        if not subject.manual:
            # Software draws borders a millimetre away, so either neighbour is allowed. In large
            # voxels that says too little, and its borders count for something.
            allowed = (blur(shares, [0.7] * 3) > 0.1).float()
            trust = 0.2 * float(subject.image.grid.spacing_mm.min() > 1.5)
        return _acquire(image, rng), shares, allowed, torch.tensor(trust)

    def hippocampus(self, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """A left hippocampus, or a mirrored right one, in the template's pose."""
        source = self._pick(0.7, rng)
        subject, side = source.subject, int(rng.integers(2))
        offsets = Warp(16, 0.12, 0.1, 1.3).offsets_mm(geometry.HIPPOCAMPUS_SHAPE, 1, rng)
        offsets = offsets + torch.from_numpy(rng.normal(0, 2.2, 3)).float()
        if rng.random() < 0.4:
            offsets = _squeeze(offsets, rng)
        center = apply_affine(np.linalg.inv(subject.template_to_world), subject.landmarks_mm[side])
        places = offsets * torch.tensor([1 - 2 * side, 1, 1]) + torch.from_numpy(center).float()
        voxels = transform(places, subject.template_to_voxels)
        shares = read_labels_at(subject.classes, 5, voxels)
        image = _render(source, voxels, shares, rng)
        if rng.random() < 0.25:
            image, shares = _waste(image, shares, subject.gray_level, rng)
        return _acquire(image, rng), shares


def _render(source: _Source, voxels: Tensor, shares: Tensor, rng: np.random.Generator) -> Tensor:
    subject = source.subject
    if not subject.stripped or rng.random() < 0.35:
        image = read_at(subject.image.data[None], voxels)
    else:
        image = _in_head(read_at(source.layers[rng.integers(len(source.layers))], voxels), rng)
    if rng.random() < 0.5:
        image = _shift_contrast(image, subject, rng)
    if subject.manual and rng.random() < 0.3:
        # The manual scans are soft. Sharper scanners show the labels' own edges.
        edges = (shares[1:].sum(0) * subject.gray_level)[None]
        edges = edges + shares[WHITE] * (subject.white_level - subject.gray_level)
        image = image + rng.uniform(0.1, 0.6) * (edges - blur(edges, [0.9] * 3))
    return image.clamp_min(0)


def _in_head(layers: Tensor, rng: np.random.Generator) -> Tensor:
    """Put fluid, dura and a borrowed head around a stripped brain."""
    brain, mask, head, distance = layers
    shape = brain.shape
    fluid = rng.uniform(0.1, 0.35) * (1 + 0.15 * smooth_noise(shape, 16, rng))
    head = sharpen(head[None], rng.uniform(0, 2))[0] * np.exp(rng.normal(0, 0.2))
    around = torch.lerp(fluid, head, torch.sigmoid(3 * (distance - 0.5)))
    if rng.random() < 0.6:
        depth = distance - rng.uniform(0.5, 2) - 0.5 * smooth_noise(shape, 6, rng)
        dura = torch.exp(-(depth / rng.uniform(0.5, 1.2)).square().clamp_max(20))
        dura = dura * torch.sigmoid(2 * smooth_noise(shape, 5, rng) + 1)
        around = torch.maximum(around, dura * rng.uniform(0.35, 0.85))
    if rng.random() < 0.3:
        vessels = sum(smooth_noise(shape, 7, rng).square() for _ in range(2))
        around = around + (1 - torch.as_tensor(vessels) / 0.05).clamp_min(0) * rng.uniform(0.3, 1.2)
    return (brain + (1 - mask) * around)[None]


def _shift_contrast(image: Tensor, subject: Subject, rng: np.random.Generator) -> Tensor:
    """Move fluid and gray matter against white matter, as field strength and timing do."""
    gray = rng.uniform(0.58, 0.74)
    before = np.array([0, 0.45 * subject.gray_level, subject.gray_level, subject.white_level, 4])
    after = np.array([0, rng.uniform(0.15, 0.6) * gray, gray, 1, 4]) * subject.white_level
    return torch.from_numpy(np.interp(image.numpy(), before, after)).float()


def _darken_white_matter(
    image: Tensor, white: Tensor, gray_level: float, rng: np.random.Generator
) -> Tensor:
    """Small-vessel disease looks gray on a T1, and is still white matter."""
    deep = ((blur(white[None], [2] * 3) - 0.8) * 6).clamp(0, 1)
    spots = (smooth_noise(white.shape, int(rng.integers(5, 14)), rng) - 0.7).clamp(0, 0.5) * 2
    return torch.lerp(image, torch.tensor(gray_level * rng.uniform(0.8, 1.2)), deep * spots)


def _squeeze(offsets: Tensor, rng: np.random.Generator) -> Tensor:
    """Shrink or swell what lies at the centre, so that size is measured and not remembered."""
    closeness = torch.exp(-(offsets / torch.tensor([13.0, 22, 13])).square().sum(-1) / 2)
    amounts = rng.uniform(-0.12, 0.3) * np.array([1, rng.random(), 1])
    return offsets * (1 + closeness[..., None] * torch.from_numpy(amounts).float())


def _waste(
    image: Tensor, shares: Tensor, gray_level: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Atrophy: fluid takes the place of the outer hippocampus, unevenly."""
    structure = shares[HIPPOCAMPUS] + shares[AMYGDALA]
    depth = blur(structure[None], [1.6] * 3)[0] + 0.15 * smooth_noise(structure.shape, 6, rng)
    lost = ((rng.uniform(0.45, 0.8) - depth) * 6 + 0.5).clamp(0, 1)
    fluid = lost * structure
    shares = torch.cat(
        [shares[:1] + fluid, shares[1:HIPPOCAMPUS], shares[HIPPOCAMPUS:] * (1 - lost)]
    )
    darkening = blur(fluid[None], [rng.uniform(0.3, 0.7)] * 3) * rng.uniform(0.45, 0.8)
    return image * (1 - darkening * (image < 1.5 * gray_level)), shares


def _acquire(image: Tensor, rng: np.random.Generator) -> Tensor:
    strength = 0.3 if rng.random() < 0.3 else 1
    return vary_scanner(image, rng, strength).clamp_max(geometry.MAX_INTENSITY)
