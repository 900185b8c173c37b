"""A head in the scanner: its tissues at 2 mm, aged at random, and their diffusion signal."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from torch import Tensor

from brainlens.image.align import fit_similarity
from brainlens.methods.infarct.mni import mni_to_template
from brainlens.methods.infarct.prepare import SPACING_MM
from brainlens.methods.simulator.heads import Head
from brainlens.training.appearance import blur, random_field
from brainlens.training.warp import Warp, read_at, transform

SHAPE = (80, 104, 80)
AFFINE = from_matvec(np.eye(3) * SPACING_MM, (1 - np.array(SHAPE)) * SPACING_MM / 2)
Box = tuple[slice, ...]
WHOLE: Box = np.s_[:, :, :]
_WARP = Warp(degrees=22, scale=0.07, stretch=0.06, elastic_mm=2.5)
_MIDDLE_MNI = (0, -17, 8)
_FLUID_ADC = 3.1e-3
# Tracts and cortex that are bright on a normal DWI: a place in MNI mm, and radii.
_BRIGHT_TRACTS = (
    ((22, -16, 6), (6, 9, 22)),
    ((25, -20, 32), (7, 14, 20)),
    ((0, -38, 16), (18, 7, 7)),
    ((0, -22, -14), (6, 5, 5)),
    ((11, -20, -18), (6, 6, 12)),
    ((5, -24, -34), (6, 7, 14)),
)
_BRIGHT_CORTEX = (
    ((38, 4, 0), (8, 24, 16)),
    ((4, 28, 20), (8, 28, 30)),
    ((26, -12, -20), (12, 20, 10)),
)
_blank = partial(torch.zeros, SHAPE)


@dataclass
class Body:
    """Each tensor has `SHAPE`. Normal tissue is near 1 at b = 0."""

    rng: np.random.Generator
    scanned: bool
    b: float  # In s/mm².
    normal_adc: float  # In mm²/s.
    template_to_world: np.ndarray
    mni_mm: Tensor  # Each voxel's place, on the first axis.
    surface_mm: Tensor  # The height above the brain's surface.
    gray: Tensor = field(default_factory=_blank)
    white: Tensor = field(default_factory=_blank)
    # The signal of tissue without and with diffusion weighting, and of fluid without.
    b0: Tensor = field(default_factory=_blank)
    dwi: Tensor = field(default_factory=_blank)
    fluid_b0: Tensor = field(default_factory=_blank)
    lesion: Tensor = field(default_factory=_blank)  # The share of each voxel that is acute infarct.
    # How much brighter the infarct makes the DWI, as a share of normal.
    excess: Tensor = field(default_factory=_blank)

    @property
    def tissue(self) -> Tensor:
        return self.gray + self.white

    @property
    def fluid_dwi(self) -> Tensor:
        return self.fluid_b0 * (not self.scanned) * float(np.exp(-self.b * _FLUID_ADC))

    @cached_property
    def mni_to_voxels(self) -> np.ndarray:
        return np.linalg.solve(AFFINE, self.template_to_world @ mni_to_template())

    def noise(self, scale_mm: float, box: Box = WHOLE) -> Tensor:
        return random_field(self.gray[box].shape, scale_mm / SPACING_MM, self.rng)

    def box(self, voxel: np.ndarray, reach_mm: float) -> Box:
        reach = reach_mm / SPACING_MM
        low = np.clip(voxel - reach, 0, np.array(SHAPE) - 1).astype(int)
        return tuple(map(slice, low, np.clip(voxel + reach + 2, low + 1, SHAPE).astype(int)))

    def spots(self, places: tuple, most: float, *, paired: bool = True) -> Tensor:
        """Soft spots on both sides, of random strength. Paired ones are about equally strong."""
        total = torch.zeros(SHAPE)
        for center, radii in places:
            strength = self.rng.uniform(0, most)
            for side in (-1, 1) if center[0] else (1,):
                place = np.array(center) * [side, 1, 1] + self.rng.normal(0, 1 if paired else 4, 3)
                box = self.box(apply_affine(self.mni_to_voxels, place), 2 * max(radii))
                offsets = self.mni_mm[:, *box] - torch.tensor(place).float()[:, None, None, None]
                squares = (offsets / torch.tensor(radii)[:, None, None, None]).square().sum(0)
                own = self.rng.uniform(0.8 if paired else 0.2, 1.2)
                total[box] += strength * own * torch.exp(-squares.clamp(max=20))
        return total

    def alter(self, box: Box, share: Tensor, t2: Tensor | float, adc: Tensor | float) -> Tensor:
        """Multiply the T2 signal and the ADC of a share of the tissue. Returns the DWI's gain."""
        decay = torch.as_tensor(self.b * self.normal_adc * (1 - adc))
        gain = share * (t2 * decay.exp() - 1)
        self.b0[box] *= 1 + share * (t2 - 1)
        self.dwi[box] *= 1 + gain
        return gain

    def dissolve(self, box: Box, share: Tensor) -> None:
        """Put fluid in place of a share of the tissue."""
        self.fluid_b0[box] += share * self.b0[box] * self.rng.uniform(2, 3.2)
        for layer in (self.gray, self.white, self.b0, self.dwi):
            layer[box] *= 1 - share


def place_in_scanner(head: Head, b: float, rng: np.random.Generator, *, aged: bool) -> Body:
    # Interpolation blurs, so some heads stay on their lattice.
    sharp = rng.random() < 0.25
    offsets_mm = (Warp() if sharp else _WARP).offsets_mm(SHAPE, SPACING_MM, rng)
    offsets_mm[..., 0] *= rng.choice([-1, 1])
    mni_to_world = head.template_to_world @ mni_to_template()
    middle_mm = apply_affine(mni_to_world, _MIDDLE_MNI) + rng.normal(0, 1, 3)
    middle = apply_affine(np.linalg.inv(head.affine), middle_mm).round() + 0.5
    to_voxels = from_matvec(np.eye(3) / SPACING_MM, middle)
    surface_mm, *layers = read_at(head.layers, transform(offsets_mm, to_voxels))
    to_mni = np.linalg.solve(mni_to_world, head.affine @ to_voxels)
    mni_mm = transform(offsets_mm, to_mni).movedim(-1, 0).contiguous()
    if mni_mm[0, 0].mean() > 0:
        mni_mm[0] *= -1
    voxels = rng.integers(np.array(SHAPE) // 5, np.array(SHAPE) * 4 // 5, (200, 3))
    places_mm = apply_affine(mni_to_template(), mni_mm[:, *voxels.T].T.numpy())
    pose = fit_similarity(places_mm, apply_affine(AFFINE, voxels))
    normal_adc = rng.uniform(0.68e-3, 0.85e-3)
    body = Body(rng, head.scanned, b, normal_adc, pose, mni_mm, surface_mm + 20)
    if head.scanned:
        _fill_from_scan(body, *layers)
    else:
        _fill_from_labels(body, layers, age=rng.random() ** 0.7 * aged)
    return body


def _fill_from_scan(body: Body, dwi: Tensor, adc: Tensor, lesion: Tensor) -> None:
    decay = body.b * body.normal_adc
    body.dwi = dwi.clamp_min(1e-4) ** body.rng.uniform(0.85, 1.3) * np.exp(-decay)
    b0 = body.dwi * torch.exp(decay * adc)
    body.b0 = torch.minimum(b0, body.dwi * np.exp(1.15 * decay))
    body.fluid_b0 = b0 - body.b0
    tissue = ((2.3 - adc) / 1.1).clamp(0, 1) * (dwi * 4 - 1).clamp(0, 1) * (body.surface_mm < 1)
    # Cortex is what lies near fluid or diffuses a little faster.
    cortex = blur((1 - tissue)[None], [1.2] * 3)[0] * 4 + (blur(adc[None], [0.7] * 3)[0] - 1) * 4
    body.gray = tissue * cortex.clamp(0, 1)
    body.white = tissue - body.gray
    body.lesion, body.excess = lesion, lesion.clone()


def _fill_from_labels(body: Body, layers: list[Tensor], age: float) -> None:
    gray, white, iron, nearness_mm, texture = layers
    rng, ventricle_mm = body.rng, 30 - nearness_mm
    # Atrophy widens the sulci and the ventricles.
    open_space = blur((1 - gray - white)[None], [0.8] * 3)[0]
    lost = open_space * age * rng.uniform(0.5, 3.5) * (1 + 0.4 * body.noise(25)).clamp_min(0)
    lost = lost * (body.surface_mm / -8).clamp(0.35, 1)
    widening_mm = age * rng.uniform(0, 5) * (body.mni_mm[2] / 25 + 0.4).clamp(0.2, 1)
    ventricle_mm = ventricle_mm - widening_mm
    kept = (1 - lost).clamp(0, 1) * (ventricle_mm / SPACING_MM + 0.7).clamp(0, 1)
    body.gray, body.white = gray * kept, white * kept
    body.surface_mm -= rng.uniform(0, 2)
    fluid = ((0.5 - body.surface_mm / SPACING_MM).clamp(0, 1) - body.tissue).clamp_min(0)
    body.fluid_b0 = fluid * rng.uniform(1.8, 3.8) * (1 + 0.08 * body.noise(8))

    tracts = body.spots(_BRIGHT_TRACTS, 0.22)
    tracts += rng.uniform(0.01, 0.07) * body.noise(rng.uniform(3, 7))
    white_t2 = (1 + 0.7 * tracts - rng.uniform(0, 0.25) * texture) * 0.9
    gray_t2 = rng.uniform(1.05, 1.6) * (1 + body.spots(_BRIGHT_CORTEX, 0.25) + 0.05 * body.noise(7))
    gray_t2 = torch.lerp(gray_t2, torch.tensor(rng.uniform(0.35, 0.9)), iron)
    white_adc = body.normal_adc * (0.95 - 0.5 * tracts + 0.04 * body.noise(4) - 0.1 * texture)
    gray_adc = body.normal_adc * (rng.uniform(1, 1.15) - 0.2 * iron)
    white_b0, gray_b0 = body.white * white_t2, body.gray * gray_t2
    body.b0 = white_b0 + gray_b0
    body.dwi = white_b0 * torch.exp(-body.b * white_adc) + gray_b0 * torch.exp(-body.b * gray_adc)
    if rng.random() < 1.3 * age:
        # White-matter disease lines the ventricles, and dots the deep white matter.
        reach_mm = age * rng.uniform(0, 14) + rng.uniform(2, 6) * body.noise(rng.uniform(3, 7))
        disease = ((reach_mm - 0.8 * ventricle_mm) / rng.uniform(2, 6)).clamp(0, 1) * white
        adc = rng.uniform(1.2, 1.8)
        t2 = rng.uniform(0.85, 1.35) * np.exp(body.b * body.normal_adc * (adc - 1))
        body.alter(WHOLE, disease * (body.mni_mm[2] > -5), min(t2, 2.3), adc)

    # Fat suppression leaves little of the scalp.
    shell = (1 - abs(body.surface_mm - rng.uniform(8, 12)) / 4).clamp_min(0)
    scalp = (shell * (1 + 0.3 * body.noise(6))).clamp_min(0) * rng.uniform(0.05, 0.5)
    body.b0 += scalp
    body.dwi += scalp * rng.uniform(0.2, 0.5)
