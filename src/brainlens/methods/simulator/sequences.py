"""The same patient in the other sequences, and as the four classes."""

import numpy as np
import torch
from torch import Tensor

from brainlens.image.image import Image
from brainlens.methods.simulator.patients import Patient
from brainlens.methods.simulator.scanner import coil_gain
from brainlens.training.appearance import add_noise, blur

CLASSES = {"GM": 1, "WM": 2, "CSF": 3, "lesion": 7}


def other_sequences(patient: Patient) -> dict[str, Image]:
    """T1, T2, PWI at the peak of the bolus, and Tmax in s, on the DWI's grid."""
    body, rng = patient.body, patient.body.rng
    inside = (0.5 - body.surface_mm / 2).clamp(0, 1)
    fluid, t2 = (inside - body.tissue).clamp_min(0), body.b0 * inside + body.fluid_b0
    scalp = (1 - abs(body.surface_mm - 11) / 5).clamp_min(0) * (not patient.protocol.stripped)
    # Whatever lengthens T2 lengthens T1 as well.
    wet = (body.b0 / (0.9 * body.white + 1.35 * body.gray).clamp_min(0.1)).clamp(1, 2.5)
    t1 = (body.white + rng.uniform(0.6, 0.75) * body.gray) * wet**-0.4 + 0.22 * fluid
    # The artery that is blocked supplies more than has died.
    starved = blur(body.lesion[None], [rng.uniform(1.5, 6)] * 3)[0] * rng.uniform(2, 5)
    starved = torch.maximum(starved.clamp(max=1), body.lesion) * (body.tissue > 0.2)
    flow = (body.gray + 0.45 * body.white) * (1 - rng.uniform(0.5, 0.9) * starved)
    delay_s = body.tissue * (1 + body.white + 0.5 * body.noise(6)) + rng.uniform(6, 14) * starved
    scans = {
        "T1": (t1 + 1.3 * scalp) * coil_gain(body, 0.5),
        "T2": (t2 + scalp) * coil_gain(body, 0.5),
        "PWI": blur((t2**0.5 * torch.exp(-0.8 * flow) + 0.2 * scalp)[None], [0.7] * 3)[0],
    }
    noisy = {
        x: add_noise(patient.protocol.sliced(y), patient.protocol.noise / 2, rng)
        for x, y in scans.items()
    }
    noisy["Tmax"] = patient.protocol.sliced(delay_s.clamp_min(0))
    return {name: patient.dwi.with_data(scan.numpy()) for name, scan in noisy.items()}


def four_classes(patient: Patient) -> Image:
    body = patient.body
    outside = (0.5 + body.surface_mm / 2).clamp(0, 1) * (1 - body.tissue)
    shares: list[Tensor] = [outside, body.gray, body.white, 1 - outside - body.tissue]
    classes = np.argmax([patient.protocol.sliced(share).numpy() for share in shares], axis=0)
    classes[patient.lesion.data > 0.5] = CLASSES["lesion"]
    return patient.dwi.with_data(classes.astype(np.uint8))
