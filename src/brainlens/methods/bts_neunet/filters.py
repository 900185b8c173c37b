"""The filter that each sequence gets, in training and in prediction."""

from collections.abc import Collection

import numpy as np

from brainlens.io.sequences import sequence_from_name
from brainlens.stages.curvelet import curvelet_notch
from brainlens.stages.wavelet import wavelet_bilateral

_ECHO_PLANAR = ("DWI", "ADC", "b0", "PWI", "Tmax")


def filter_of(channel: str) -> str:
    return "ctbagn" if sequence_from_name(channel) in _ECHO_PLANAR else "wtbb"


def filtered(
    images: np.ndarray, channels: list[str], stages: Collection[str], settings: dict[str, int]
) -> np.ndarray:
    """`images` is (channels, x, y, z)."""
    axis = settings.get("slice_axis", 2) + 1
    images = np.moveaxis(np.array(images, np.float32), axis, 3)
    for image, stage in zip(images, map(filter_of, channels), strict=True):
        if stage in stages and stage == "ctbagn":
            image[...] = curvelet_notch(image)
        elif stage in stages:
            image[...] = wavelet_bilateral(image, (0, 1) if "slice_axis" in settings else None)
    return np.moveaxis(images, 3, axis)
