"""What the network sees: denoised scans, their texture, and their HARIS segments."""

from collections.abc import Collection

import numpy as np

from brainlens.models.card import Card
from brainlens.stages.contourlet import denoise_if_noisy
from brainlens.stages.haris import find_segments, fuzzy_entropy_threshold
from brainlens.stages.intensity import standardize_contrast
from brainlens.stages.texture import TEXTURES, quantize, texture_maps

FOREGROUND = 0.1
_LEVELS, _BRIGHTEST = 8, 2.0
# These bring each texture map near the range of the scans.
_TEXTURE_UNITS = np.array([2, 1, 1, 1, 3, 1, 4, 2, 4, 15], np.float32)[:, None, None, None]


def layer_count(channels: int, stages: Collection[str]) -> int:
    return channels + len(TEXTURES) * ("glcm" in stages) + 2 * ("haris" in stages)


def features(images: np.ndarray, stages: Collection[str], settings: dict[str, int]) -> np.ndarray:
    """`images` is (channels, x, y, z). The channel that shows the labels best is described."""
    # The 2-D stages work in the first two axes.
    axis = settings.get("slice_axis", 2) + 1
    images = np.moveaxis(images.astype(np.float32), axis, 3)
    if "contourlet" in stages:
        images = np.stack([denoise_if_noisy(image) for image in images])
    images = np.stack([standardize_contrast(image, FOREGROUND) for image in images])
    layers, lead = [images], settings["lead_channel"]
    if "glcm" in stages:
        layers.append((textures(images[lead]) / _TEXTURE_UNITS).clip(-2, 2))
    if "haris" in stages:
        layers.append(haris_maps(images, lead))
    return np.moveaxis(np.concatenate(layers), 3, axis)


def textures(image: np.ndarray) -> np.ndarray:
    return texture_maps(quantize(image, _LEVELS, _BRIGHTEST), _LEVELS)


def entropy_of(layers: np.ndarray, card: Card) -> np.ndarray:
    """The lead channel's co-occurrence entropy, from its `features` if they hold it."""
    index = TEXTURES.index("entropy")
    if "glcm" in card.stages:
        return layers[len(card.channels) + index] * _TEXTURE_UNITS[index]
    axis = card.settings.get("slice_axis", 2)
    lead = np.moveaxis(layers[card.settings["lead_channel"]], axis, 2)
    return np.moveaxis(textures(lead)[index], 2, axis)


def haris_maps(images: np.ndarray, lead: int) -> np.ndarray:
    """Each voxel's segment, by its mean in the lead channel, and whether that is a bright one."""
    maps = np.zeros((2, *images.shape[1:]), np.float32)
    inside = images.max(0) > FOREGROUND
    if inside.any():
        values = images[:, inside].T
        segments = find_segments(values)
        means = segments.means[segments.assign(values), lead]
        # Fluid against tissue is the plainest split, so only the brighter half is searched.
        brighter = values[values[:, lead] >= np.median(values[:, lead]), lead]
        maps[:, inside] = means, means > fuzzy_entropy_threshold(brighter)
    return maps
