"""Labels for scans that have none or a wrong one, averaged over views, models and atlases."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from torch import nn

from brainlens.io.atomic import replacing
from brainlens.measure.scores import dice
from brainlens.methods.ss_dnfil.atlases import Atlas, fuse_atlases
from brainlens.methods.ss_dnfil.features import lead_of
from brainlens.methods.ss_dnfil.predict import clean_up
from brainlens.methods.unet.examples import Example, Plan
from brainlens.methods.unet.store import Stored, store
from brainlens.methods.unet.trial import probabilities
from brainlens.stages.cmeans import correct_labels

_LEAST_ATLAS_DICE = 0.5
_MOST_ATLAS_FAILURES = 3
# Against 1 for each view of a network.
_ATLAS_WEIGHT, _GIVEN_WEIGHT = 1.0, 0.5


def keep(array: np.ndarray, path: Path) -> None:
    with replacing(path) as temporary:
        np.save(temporary, array.astype(np.float16))


@dataclass
class Labeller:
    """Each folder has a described scan, and may have `memberships`, `atlas` and `given` arrays."""

    plan: Plan
    stages: list[str]
    mirror: bool
    folders: list[Path] = field(default_factory=list)

    def add_atlas_views(
        self, network: nn.Module, atlases: Sequence[Atlas], most: int, deadline: float
    ) -> int:
        """Only where they agree with the network, for atlases cannot place a lesion."""
        used = failed = 0
        for folder, example in zip(self.folders[:most], Stored(self.folders), strict=False):
            if not (folder / "atlas.npy").exists():
                if time.monotonic() > deadline or (failed >= _MOST_ATLAS_FAILURES and not used):
                    break
                fused = fuse_atlases(lead_of(example.images), atlases, self.plan.class_count)
                found = probabilities(network, example.images, self.plan)
                if (dice(fused[0] < 0.5, found[0] < 0.5) or 0) < _LEAST_ATLAS_DICE:
                    failed += 1
                    continue
                keep(fused, folder / "atlas.npy")
            used += 1
        return used

    def relabel(self, networks: Sequence[nn.Module], deadline: float) -> list[Path]:
        """As many as there is time for. `networks` are the newest first."""
        allowed = np.eye(self.plan.class_count, dtype=np.float32)
        for done, folder in enumerate(self.folders):
            if done and time.monotonic() > deadline:
                return self.folders[:done]
            # A copy, since Windows cannot replace a file that is mapped.
            layers = np.load(folder / "images.npy")
            total = sum(self._views(networks, layers))
            for name, weight in (("atlas", _ATLAS_WEIGHT), ("given", _GIVEN_WEIGHT)):
                if (folder / f"{name}.npy").exists():
                    total = total + weight * np.load(folder / f"{name}.npy")
            found = np.asarray(total / np.sum(total, 0), np.float32)
            if "scb-fcm" in self.stages:
                memberships = np.load(folder / "memberships.npy").astype(np.float32)
                found = correct_labels(found, memberships)
            if "clean-up" in self.stages:
                found = clean_up(found, self.plan.merged.labels, self.plan.settings)
            classes = found.argmax(0).astype(np.min_scalar_type(len(found)))
            store(Example.of(layers, classes, allowed), folder)
        return self.folders

    def _views(self, networks: Sequence[nn.Module], layers: np.ndarray) -> list[np.ndarray]:
        """The second view is two voxels along, which the network's strides make another."""
        newest, *earlier = networks
        flip = np.s_[:, ::-1] if self.mirror else np.s_[:]
        shifts = [(0, 0), *((2 * (axis in self.plan.axes), 0) for axis in range(3))]
        moved = probabilities(newest, np.pad(layers[flip], shifts), self.plan)
        second = moved[tuple(slice(before, None) for before, _ in shifts)][flip]
        return [second, *(probabilities(x, layers, self.plan) for x in (newest, *earlier[:1]))]
