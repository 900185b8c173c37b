"""Infarcts of every size and age, and what only looks like one."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation
from torch import Tensor

from brainlens.methods.infarct.prepare import SPACING_MM
from brainlens.methods.simulator.body import SHAPE, WHOLE, Body, Box
from brainlens.training.appearance import blur
from brainlens.training.warp import upsample

PATTERNS = ("lacune", "emboli", "patch", "ribbon", "territory")
# Each artery supplies what lies nearest its points, which are in MNI mm on the right side.
_ARTERIES = {
    "middle, upper": ((45, 25, 20), (45, -5, 40), (42, -25, 50), (40, 5, 5), (32, 45, 5)),
    "middle, lower": ((55, -20, -5), (50, -55, 20), (40, -60, 42), (48, 5, -25), (42, -72, 10)),
    "perforators": ((22, 3, 4), (24, -10, 20), (15, 12, 10)),
    "anterior": ((8, 50, 10), (8, 25, 42), (8, -10, 58), (8, -45, 55), (6, 25, -8), (4, -10, 35)),
    "posterior": ((12, -88, 5), (12, -68, 20), (26, -62, -8), (30, -32, -17), (10, -20, 6)),
    "cerebellar, upper": ((12, -55, -20), (32, -58, -28), (18, -78, -27)),
    "cerebellar, lower": ((14, -66, -46), (34, -62, -48), (22, -46, -50)),
    "basilar": ((5, -24, -32), (5, -22, -14), (4, -38, -50)),
}
_TERRITORIES = ((0, 1, 2), (0, 1), (0,), (1,), (2,), (0, 2), (3,), (4,), (4,), (5,), (6,), (6,))
# Thalamus, capsule, putamen, corona radiata twice, pons twice, medulla and midbrain.
_LACUNE_SITES = (
    (13, -19, 7),
    (22, -14, 8),
    (25, 0, 5),
    (25, -12, 24),
    (24, -18, 34),
    (6, -24, -31),
    (5, -27, -36),
    (5, -39, -50),
    (7, -22, -12),
)
_PLEXUS = (((27, -40, 10), (4, 6, 5)),)
Shape = tuple[Box, Tensor]  # A box, and the depth in mm of each of its voxels in the shape.


@dataclass(frozen=True)
class Course:
    """How an infarct looks at its stage: its ADC and DWI against those of normal tissue."""

    adc: float
    dwi: float

    @classmethod
    def at_random(cls, rng: np.random.Generator) -> "Course":
        adc = rng.triangular(0.35, 0.65, 1.08)
        least = 1.35 if adc < 0.85 else 1.55
        return cls(adc, float(np.exp(rng.triangular(np.log(least), np.log(1.9), np.log(3.2)))))


def add_infarcts(body: Body, patterns: list[str]) -> None:
    rng = body.rng
    for pattern in patterns:
        course = Course.at_random(rng)
        for box, depth_mm in _shapes(body, pattern):
            _infarct(body, box, depth_mm, course)


def add_look_alikes(body: Body) -> None:
    """Old infarcts, T2 shine-through, old blood and cysts of the choroid plexus."""
    rng = body.rng
    for _ in range(rng.poisson(1.6)):
        pattern = rng.choice(PATTERNS, p=[0.35, 0.2, 0.33, 0.08, 0.04])
        adc, old = rng.uniform(1.3, 2), rng.random() < 0.5
        t2 = min(rng.uniform(0.9, 1.45) * np.exp(body.b * body.normal_adc * (adc - 1)), 2.8)
        if pattern == "lacune" and rng.random() < 0.25:
            t2, adc, old = rng.uniform(0.15, 0.6), rng.uniform(0.4, 1), False
        for box, depth_mm in _shapes(body, pattern):
            body.alter(box, (depth_mm / 3 + 0.6).clamp(0, 1), t2, adc)
            if old:
                cavity = (depth_mm / 3 - rng.uniform(0, 0.6)).clamp(0, rng.uniform(0.7, 1))
                body.dissolve(box, cavity)
    if rng.random() < 0.35:
        plexus = (2 * body.spots(_PLEXUS, 1.5, paired=False)).clamp(max=1)
        cyst = plexus * (1 - body.tissue).square()
        level = rng.uniform(0.6, 1.9) * np.exp(-body.b * body.normal_adc)
        body.dwi += cyst * level
        body.b0 += cyst * level * np.exp(body.b * rng.uniform(1.1e-3, 1.7e-3))
        body.fluid_b0 *= 1 - cyst


def _shapes(body: Body, pattern: str) -> Iterator[Shape]:
    rng, side = body.rng, body.rng.choice([-1, 1])
    if pattern == "lacune":
        site = _LACUNE_SITES[rng.integers(len(_LACUNE_SITES))] * np.array([side, 1, 1])
        voxel = apply_affine(body.mni_to_voxels, site + rng.normal(0, 2.5, 3))
        box, depth_mm = _blob(body, voxel, _log_uniform(rng, 2.8, 9))
        yield box, torch.minimum(depth_mm, side * body.mni_mm[0][box] + 1)
    elif pattern == "emboli":
        spread_mm, near = _log_uniform(rng, 12, 90), _tissue_voxels(body, 1)[0]
        yield from _emboli(body, near, spread_mm, int(_log_uniform(rng, 1, 25)))
    elif pattern == "territory":
        box, depth_mm = _territory(body, side)
        yield _roughened(body, box, depth_mm, rng.uniform(1, 7), ribbon=rng.random() < 0.15)
    else:
        voxel, radius_mm = _tissue_voxels(body, 1)[0], _log_uniform(rng, 6, 30)
        box, depth_mm = _blob(body, voxel, radius_mm * (1.3 if pattern == "ribbon" else 1))
        # Arteries do not cross the midline.
        own_side = body.mni_mm[0][box] * body.mni_mm[0][*voxel.astype(int)].sign()
        roughness_mm = radius_mm * rng.uniform(0.08, 0.4)
        box, depth_mm = _roughened(body, box, depth_mm, roughness_mm, ribbon=pattern == "ribbon")
        yield box, torch.minimum(depth_mm, own_side)
        if rng.random() < 0.5:
            yield from _emboli(body, voxel, radius_mm + 10, int(rng.integers(1, 9)))


def _emboli(body: Body, near: np.ndarray, spread_mm: float, count: int) -> Iterator[Shape]:
    voxels = _tissue_voxels(body, 3000)
    distances_mm = np.linalg.norm(voxels - near, axis=1) * SPACING_MM
    weights = np.exp(-np.minimum(np.square(distances_mm / spread_mm), 30))
    for voxel in body.rng.choice(voxels, count, p=weights / weights.sum()):
        yield _blob(body, voxel, 1.6 + body.rng.gamma(1.6, 1))


def _tissue_voxels(body: Body, count: int) -> np.ndarray:
    tried = body.rng.uniform(0, SHAPE, (8 * count + 300, 3))
    shares = body.tissue[*tried.astype(int).T].numpy()
    return tried[np.argsort(shares < 0.75, kind="stable")[:count]]


def _blob(body: Body, voxel: np.ndarray, radius_mm: float) -> Shape:
    rng = body.rng
    radii_mm = radius_mm * np.exp(rng.normal(0, 0.25, 3).clip(-0.5, 0.5))
    box = body.box(voxel, 1.4 * radii_mm.max() + 3)
    offsets_mm = (np.moveaxis(np.mgrid[box], 0, -1) - voxel).astype(np.float32) * SPACING_MM
    axes = Rotation.from_quat(rng.normal(size=4)).as_matrix() / radii_mm
    radius = (torch.from_numpy(offsets_mm).float() @ torch.from_numpy(axes).float()).norm(dim=-1)
    bumps = rng.uniform(0.05, 0.22) * body.noise(max(radius_mm * 0.6, 2), box).clamp(-1.7, 1.7)
    return box, (1 - radius + bumps) * radius_mm


def _territory(body: Body, side: int) -> Shape:
    rng = body.rng
    blocked = _TERRITORIES[rng.integers(len(_TERRITORIES))]
    places = body.mni_mm[:, ::4, ::4, ::4].movedim(0, -1) * torch.tensor([float(side), 1, 1])
    arteries = [np.array(points) + rng.normal(0, 3, 3) for points in _ARTERIES.values()]
    distances_mm = torch.stack(
        [torch.cdist(places.reshape(-1, 3), torch.tensor(x).float()).amin(1) for x in arteries]
    )
    own = torch.from_numpy(np.isin(range(len(_ARTERIES)), blocked))
    margin_mm = (distances_mm[~own].amin(0) - distances_mm[own].amin(0)) / 2
    depth_mm = upsample(margin_mm.reshape(1, *places.shape[:3]), SHAPE)[0] - rng.uniform(-3, 4)
    return WHOLE, torch.minimum(depth_mm, 4 * side * body.mni_mm[0] - 6)


def _roughened(
    body: Body, box: Box, depth_mm: Tensor, roughness_mm: float, *, ribbon: bool
) -> Shape:
    """Collateral vessels spare parts of a territory, and white matter holds out longest."""
    rng = body.rng
    noise = body.noise(rng.uniform(4, 9), box) + 0.5 * body.noise(2.5, box)
    # Where the depth is capped, the noise breaks the infarct into islands.
    ceiling_mm = roughness_mm * (rng.uniform(0, 1.2) if rng.random() < 0.4 else 5)
    rough_mm = depth_mm.clamp(max=ceiling_mm) + roughness_mm * noise.clamp(-2.5, 1.7)
    cortex = body.gray[box] - body.white[box]
    if ribbon:
        return box, torch.minimum(rough_mm, 2.5 * cortex + rng.uniform(0, 1.2))
    return box, rough_mm + cortex * rng.uniform(-0.3, 1) * min(1.5 * roughness_mm, 5)


def _infarct(body: Body, box: Box, depth_mm: Tensor, course: Course) -> None:
    rng = body.rng
    share = (depth_mm / rng.uniform(SPACING_MM, 4.5) + 0.5).clamp(0, 1)
    tissue = body.gray[box] + body.white[box]
    large = float(share.sum()) * SPACING_MM**3 > 4000
    if large and not body.scanned:
        # Swelling closes the sulci, but not the ventricles or the space around the brain.
        enclosed = (blur(tissue[None], [1.5] * 3)[0] * 5 - 2.2).clamp(0, 1)
        closed = share * enclosed * (1 - tissue) * rng.uniform(0.2, 1)
        body.fluid_b0[box] *= 1 - closed / (1 - tissue).clamp_min(1e-3)
        body.gray[box] += closed
        body.b0[box] += 1.1 * closed
        body.dwi[box] += 1.1 * closed * np.exp(-body.b * body.normal_adc)
        tissue = tissue + closed
    amount = rng.uniform(0.05, 0.35)
    uneven = amount * (body.noise(rng.uniform(3, 10), box) + 0.4 * body.noise(2.2, box))
    severity = 1 + uneven + rng.uniform(-0.15, 0.4) * (body.gray[box] - 0.5)
    # Many infarcts fade toward their edge.
    severity = severity * (1 - rng.uniform(0, 0.45) * (1 - depth_mm / 5).clamp(0, 1))
    severity = severity.clamp(0.35, 1.6) * rng.uniform(0.85, 1.2)
    adc = 1 + (course.adc - 1) * severity + rng.uniform(0, 0.1) * body.noise(5, box)
    adc = adc.clamp(0.25, 1.25)
    t2 = (1 + (course.dwi - 1) * severity) * torch.exp(body.b * body.normal_adc * (adc - 1))
    t2 = t2.clamp(0.95, 2.6)
    if large and rng.random() < 0.2:
        clots = (body.noise(5, box) - rng.uniform(0.3, 1.5)).clamp(0, 1)
        blood = clots * (depth_mm / 3 - 1).clamp(0, 1)
        t2 = t2 * (1 - 0.7 * blood)
    if rng.random() < 0.25:
        # After some days the white matter around it swells, which raters leave out.
        swollen = (depth_mm / rng.uniform(2, 6) + 1).clamp(0, 1) * (1 - share) * body.white[box]
        body.alter(box, swollen, rng.uniform(1.3, 1.7), rng.uniform(1.3, 1.5))
    fresh = share * (1 - body.lesion[box])
    if not body.scanned:
        fresh = fresh * (body.surface_mm[box] < 3)
    gain = body.alter(box, fresh * (tissue > 0.05), t2, adc)
    # Fluid in the same voxel dims it.
    body.excess[box] += gain * tissue - 0.5 * fresh * (1 - tissue)
    # Raters draw across narrow sulci.
    body.lesion[box] += fresh * (1.35 * tissue).clamp(max=1)


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
