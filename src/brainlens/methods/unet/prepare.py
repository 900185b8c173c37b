"""The preprocessing that the U-Net's training and prediction share."""

import numpy as np

from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample
from brainlens.stages.intensity import scale_to_foreground, zero_background


def working_grid(first: Image, spacing_mm: list[float] | None, settings: dict[str, int]) -> Grid:
    """The grid that the network sees: the model's spacing, or for a picture its size."""
    if spacing_mm is None:
        pixel = max(first.data.shape) / settings["picture_side"]
        return first.grid.with_spacing([pixel, pixel, 1])
    grid, spacing = first.canonical().grid, np.array(spacing_mm)
    if "slice_axis" in settings:
        # A 2-D network takes the slices as they are.
        spacing[settings["slice_axis"]] = grid.spacing_mm[settings["slice_axis"]]
    return grid.with_spacing(spacing)


def prepare(channels: list[Image], grid: Grid) -> np.ndarray:
    """The channels on `grid` as (channels, x, y, z), with tissue near 1."""
    # A crop from inside the head has no air to set the zero by.
    upright = (image.canonical() for image in channels)
    cleaned = (image.with_data(zero_background(image.data, air_pct=0.5)) for image in upright)
    return np.stack([scale_to_foreground(resample(image, grid).data) for image in cleaned])
