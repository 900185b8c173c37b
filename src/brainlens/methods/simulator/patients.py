"""One simulated patient."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from brainlens.image.image import Image
from brainlens.methods.simulator.body import Body, place_in_scanner
from brainlens.methods.simulator.heads import Head
from brainlens.methods.simulator.lesions import add_infarcts, add_look_alikes
from brainlens.methods.simulator.scanner import Protocol, acquire

STAGES = ("ageing", "look-alikes", "artifacts")


@dataclass(frozen=True)
class Patient:
    body: Body
    protocol: Protocol
    # On the protocol's grid.
    dwi: Image
    adc: Image  # In 1e-6 mm²/s.
    lesion: Image  # How sure a rater would be of each voxel.
    surface_mm: Image


def simulate(
    head: Head,
    patterns: list[str],
    rng: np.random.Generator,
    protocol: Protocol | None = None,
    stages: Collection[str] = STAGES,
) -> Patient:
    """The head with an infarct of each of the `patterns`, scanned by a random protocol."""
    protocol = protocol or Protocol.at_random(rng)
    body = place_in_scanner(head, protocol.b, rng, aged="ageing" in stages)
    if "look-alikes" in stages and not head.has_lesions:
        add_look_alikes(body)
    add_infarcts(body, patterns)
    volumes = acquire(body, protocol, artifacts="artifacts" in stages)
    dwi, adc, lesion, surface_mm = (Image(x.numpy(), protocol.grid.affine) for x in volumes)
    return Patient(body, protocol, dwi, adc, lesion, surface_mm)
