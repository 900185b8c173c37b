"""The preprocessing that the U-Net's training and prediction share."""

from collections.abc import Sequence

import numpy as np

from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample
from brainlens.stages.intensity import scale_to_foreground, zero_background


def working_grid(
    channels: Sequence[Image | None], spacing_mm: list[float] | None, settings: dict[str, int]
) -> Grid:
    """The grid that the network sees: the model's spacing, or for a picture its size."""
    first = next(image for image in channels if image)
    if spacing_mm is None:
        pixel = max(first.data.shape) / settings["picture_side"]
        return first.grid.with_spacing([pixel, pixel, 1])
    grid, spacing = first.canonical().grid, np.array(spacing_mm)
    if "slice_axis" in settings:
        # A 2-D network takes the slices as they are.
        spacing[settings["slice_axis"]] = grid.spacing_mm[settings["slice_axis"]]
    return grid.with_spacing(spacing)


def prepare(channels: Sequence[Image | None], grid: Grid) -> np.ndarray:
    """The channels on `grid` as (channels, x, y, z), with tissue near 1 and a missing one at 0."""
    return np.stack([_prepared(x, grid) if x else np.zeros(grid.shape, "f4") for x in channels])


def _prepared(image: Image, grid: Grid) -> np.ndarray:
    image = image.canonical()
    # A crop from inside the head has no air to set the zero by.
    cleaned = image.with_data(zero_background(image.data, air_pct=0.5))
    return scale_to_foreground(resample(cleaned, grid).data)
