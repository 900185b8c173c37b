"""What the network sees beside the scans, all from the first channel that a case has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from brainlens.stages import som
from brainlens.stages.cmeans import fuzzy_c_means
from brainlens.stages.fuzzy import enhance
from brainlens.stages.texture import TEXTURES, quantize, texture_maps

INPUT_STAGES = {"enhancement": 1, "glcm": 2, "dhsofm": 1, "scb-fcm": 1}  # With their layers.
MAP_SIDES = (12, 8, 4)
_BRIGHTEST, _FOREGROUND, _LEVELS = 1.7, 0.05, 8
_TEXTURE_UNITS = {"contrast": 4, "entropy": 6}


@dataclass(frozen=True)
class Hierarchy:
    maps: list[np.ndarray]
    shares: list[np.ndarray]  # The labelled share of each neuron's voxels.

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Hierarchy":
        levels = range(len(arrays) // 2)
        return cls([arrays[f"map{n}"] for n in levels], [arrays[f"shares{n}"] for n in levels])

    def to_arrays(self) -> dict[str, np.ndarray]:
        maps = {f"map{level}": weights for level, weights in enumerate(self.maps)}
        return maps | {f"shares{level}": shares for level, shares in enumerate(self.shares)}


def layer_count(channels: int, stages: Collection[str]) -> int:
    return channels + sum(count for stage, count in INPUT_STAGES.items() if stage in stages)


def lead_of(images: np.ndarray) -> np.ndarray:
    return next((image for image in images if image.any()), images[0]).astype(np.float32)


def descriptors(images: np.ndarray, stages: Collection[str], slice_axis: int) -> np.ndarray:
    """Brightness, then its enhancement and its texture, each from 0 to about 1."""
    lead = np.minimum(lead_of(images) / _BRIGHTEST, 1)
    layers = [lead, *([enhance(lead)] if "enhancement" in stages else [])]
    if "glcm" in stages:
        maps = texture_maps(quantize(np.moveaxis(lead, slice_axis, 2), _LEVELS, 1), _LEVELS)
        for name, unit in _TEXTURE_UNITS.items():
            layers.append(np.moveaxis(maps[TEXTURES.index(name)], 2, slice_axis) / unit)
    return np.stack(layers)


def describe(
    images: np.ndarray, stages: Collection[str], settings: dict[str, int], stack: Hierarchy | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The network's layers, and each voxel's membership of three clusters from dark to bright."""
    found = descriptors(images, stages, settings.get("slice_axis", 2))
    layers: list[Sequence[np.ndarray] | np.ndarray] = [images, found[1:]]
    brightness, memberships = found[0], None
    if stack:
        won = list(som.climb(stack.maps, found))
        layers.append([np.mean([x[y] for x, y in zip(stack.shares, won, strict=True)], axis=0)])
        brightness = stack.maps[0][won[0], 0]
    if "scb-fcm" in stages:
        inside = found[0] > _FOREGROUND
        starts = np.percentile(brightness[inside] if inside.any() else 0, [5, 45, 90])
        memberships, centers = fuzzy_c_means(brightness[None], starts[:, None], inside=inside)
        memberships = memberships[centers[:, 0].argsort()]
        layers.append(memberships[1:2])
    return np.concatenate(layers, dtype=np.float32), memberships


def tissues_of(memberships: np.ndarray, images: np.ndarray) -> np.ndarray:
    """1 gray, 2 white and 3 CSF, by their order of brightness in a T1."""
    return np.array([3, 1, 2], np.uint8)[memberships.argmax(0)] * (lead_of(images) > _FOREGROUND)
