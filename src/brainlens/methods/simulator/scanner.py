"""Acquiring a body: echo-planar artifacts, coils, thick slices and noise."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample
from brainlens.methods.infarct.prepare import SPACING_MM
from brainlens.methods.simulator.body import AFFINE, SHAPE, Body
from brainlens.training.appearance import add_noise, blur, filter_axis

B_RANGE = (800, 1500)
# Where air meets the brain, in MNI mm, with radii: ears, sinuses and the temporal poles.
_AIR = (
    ((52, -22, -30), (14, 12, 10)),
    ((42, -38, -34), (12, 10, 10)),
    ((14, 42, -22), (14, 16, 9)),
    ((14, 66, -4), (16, 9, 14)),
    ((32, 14, -38), (14, 10, 12)),
    ((0, -6, -28), (12, 10, 10)),
)


@dataclass(frozen=True)
class Protocol:
    b: float  # In s/mm².
    slice_mm: float
    stripped: bool
    noise: float  # Against the DWI of normal tissue.

    @classmethod
    def at_random(cls, rng: np.random.Generator) -> "Protocol":
        return cls(
            b=1000 if rng.random() < 0.6 else round(rng.uniform(*B_RANGE), -1),
            slice_mm=SPACING_MM if rng.random() < 0.4 else round(rng.uniform(2, 6.5), 1),
            stripped=bool(rng.random() < 0.5),
            noise=float(np.exp(rng.uniform(np.log(0.015), np.log(0.12)))),
        )

    @property
    def grid(self) -> Grid:
        return Grid(SHAPE, AFFINE).with_spacing([SPACING_MM, SPACING_MM, self.slice_mm])

    def sliced(self, volume: Tensor) -> Tensor:
        return torch.from_numpy(resample(Image(volume.numpy(), AFFINE), self.grid).data)


def acquire(
    body: Body, protocol: Protocol, *, artifacts: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The DWI, the ADC in 1e-6 mm²/s, the lesions as a rater would see them, and `surface_mm`."""
    rng, level = body.rng, np.exp(-body.b * body.normal_adc)
    signals = torch.stack([body.b0 + body.fluid_b0, body.dwi + body.fluid_dwi])
    marks = torch.stack([body.lesion, body.excess, body.surface_mm])
    # A scanned head has its own artifacts already.
    strength = artifacts * (0.5 if body.scanned else 1)
    if artifacts:
        signals = signals * _pile_up(body) * coil_gain(body, strength)
    if artifacts and rng.random() < 0.15:
        signals = signals + _shifted_fat(body) * level
    layers = torch.stack([protocol.sliced(layer) for layer in (*signals, *marks)])
    if artifacts and rng.random() < 0.7:
        shift = protocol.sliced(body.spots(_AIR, 3.5 * strength, paired=False))
        layers, stretch = _shifted(layers, shift * rng.choice([-1, 1]))
        layers[:2] *= stretch.clamp(0.3, 2.5)
    sharp = body.scanned or rng.random() < 0.7
    sigma = rng.uniform(0.3, 0.45) if sharp else rng.uniform(0.45, 0.8)
    layers[:4] = blur(layers[:4], [sigma] * 2)
    signals, (lesion, excess, surface_mm) = layers[:2], layers[2:]
    if artifacts:
        signals = _mismatched(signals, rng)
    signals = add_noise(signals, protocol.noise * level * (0.7 if body.scanned else 1), rng)
    signals = _reconstructed(signals, rng).clamp_min(1e-4)
    b0, dwi = signals
    adc = (torch.log(b0 / dwi) / body.b * 1e6).clamp(0, 4095)
    if rng.random() < 0.5:
        adc *= b0 > rng.uniform(0.05, 0.3)
    if protocol.stripped:
        kept = surface_mm < rng.uniform(-1.5, 3)
        dwi, adc, lesion = dwi * kept, adc * kept, lesion * kept
    # Some makers filter the DWI after they have computed the ADC.
    dwi = (dwi / level) ** rng.triangular(0.8, 1, 1.25)
    return dwi, adc, _as_rated(lesion, excess, protocol.noise), surface_mm


def _pile_up(body: Body) -> Tensor:
    """Bright rims where the field is uneven. Both images get them, so the ADC hardly does."""
    rng = body.rng
    depth = (body.surface_mm + rng.uniform(1, 4)) / rng.uniform(2.5, 5)
    rim = torch.exp(-depth.square().clamp(max=20))
    near_air = body.spots(_AIR, 2.2, paired=False)
    near_air += rng.uniform(0, 0.25) * body.noise(14).clamp_min(0)
    gain = 1 + rim * near_air * (1 + 0.4 * body.noise(5)).clamp_min(0)
    return torch.stack([gain ** rng.uniform(0.7, 1.1), gain])


def _shifted_fat(body: Body) -> Tensor:
    """Fat that escaped suppression shows as a thin arc across the brain, and hardly diffuses."""
    rng = body.rng
    shell = (1 - abs(body.surface_mm - 10) / rng.uniform(1.5, 3)).clamp_min(0)
    shell = shell * (body.noise(25) - 0.3).clamp(0, 1) * rng.uniform(0.3, 1.1)
    return shell.roll(int(rng.integers(7, 20) * rng.choice([-1, 1])), 1)


def coil_gain(body: Body, strength: float) -> Tensor:
    """Arrays of small coils leave the middle of the head dark."""
    rng = body.rng
    outward = torch.exp(body.surface_mm.clamp(max=0) / rng.uniform(15, 40))
    logs = rng.uniform(0, 0.14) * body.noise(rng.uniform(35, 70))
    logs += rng.triangular(-0.2, 0.1, 0.8) * (outward - 0.6)
    return torch.exp(strength * logs)


def _shifted(layers: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """Read `shift` voxels further along the phase axis. Also gives how much that compresses."""
    size = shift.shape[1]
    places = (shift + torch.arange(size)[:, None]).clamp(0, size - 1.001)
    low = places.long().expand_as(layers)
    moved = torch.lerp(layers.gather(2, low), layers.gather(2, low + 1), places.frac())
    return moved, torch.gradient(places, dim=1)[0]


def _mismatched(signals: Tensor, rng: np.random.Generator) -> Tensor:
    """Ghosts, slices that differ in gain, and eddy currents that move the DWI off the b0."""
    if rng.random() < 0.3:
        signals = signals + rng.uniform(0, 0.08) * signals.roll(signals.shape[2] // 2, 2)
    if rng.random() < 0.4:
        gains = rng.normal(1, rng.uniform(0, 0.04), (2, 1, 1, signals.shape[3]))
        signals = signals * torch.from_numpy(gains).float()
    if rng.random() < 0.5:
        moved = signals[0].roll(int(rng.choice([-1, 1])), int(rng.random() < 0.75))
        signals[0] = torch.lerp(signals[0], moved, rng.uniform(0, 0.5))
    return signals


def _reconstructed(signals: Tensor, rng: np.random.Generator) -> Tensor:
    """Scanners interpolate, smooth and sharpen, which also gives the noise its grain."""
    chance = rng.random()
    if chance < 0.35:
        return blur(signals, [rng.uniform(0.35, 0.6)] * 2)
    if chance < 0.7:
        amount = rng.uniform(0, 0.22)
        for axis, size in enumerate(signals.shape[1:3]):
            neighbours = np.eye(size, k=1) + np.eye(size, k=-1)
            ringing = np.eye(size) * (1 + 2 * amount) - amount * neighbours
            signals = filter_axis(signals, axis, ringing)
    return signals


def _as_rated(lesion: Tensor, excess: Tensor, noise: float) -> Tensor:
    """Raters outline a spot a little outside half its peak, and miss one that is lost in noise."""
    planes = torch.stack([lesion, excess]).permute(0, 3, 1, 2)
    peaks = functional.max_pool2d(
        functional.max_pool2d(planes, (5, 1), 1, (2, 0)), (1, 5), 1, (0, 2)
    )
    peak, contrast = peaks.permute(0, 2, 3, 1)
    visible = ((contrast - 0.15 - noise) / 0.12).clamp(0, 1)
    drawn = ((lesion / peak.clamp_min(0.6) - 0.42) / 0.25 + 0.5).clamp(0, 1) * visible
    # They also fill small holes.
    return torch.maximum(drawn, (blur(drawn[None], [1.3] * 2)[0] * 6 - 2.9).clamp(0, 1))
