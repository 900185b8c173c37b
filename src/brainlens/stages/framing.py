"""Bringing a picture of a slice to one size and brightness, whatever its margins and format."""

import numpy as np
import PIL.Image
from nibabel.affines import from_matvec

from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample

MAX_INTENSITY = 2.0
_MARGIN = 1.04
_SAMPLE_SIDE = 512
STORED_SIDE = 192  # Training keeps pictures at this size.


def frame(picture: Image, side: int, multiple: int | None = None) -> Image:
    """The head, `side` pixels along its longer side, with its brightest tissue near 1.5.

    It is padded to a square, or with `multiple` only as far as the next multiple of that. The
    affine leads back to the picture's own pixels.
    """
    data = np.nan_to_num(picture.data[:, :, 0].astype(np.float32), posinf=0, neginf=0)
    page = _inside_border(data)
    data = data[page]
    step = max(data.shape) // _SAMPLE_SIDE + 1
    data = np.maximum(data - np.percentile(data[::step, ::step], 1), 0)
    head = _head_box(data)
    sample = data[head][::step, ::step]
    # Zeros do not count, so that the level is the same with and without an empty margin.
    level = np.percentile(sample[sample >= 0.2 * sample.mean()], 99) or 1
    start = [outer.start + inner.start for outer, inner in zip(page, head, strict=True)]
    cut = np.minimum(data[head] * np.float32(1.5 / level), MAX_INTENSITY)[:, :, None]
    cropped = Image(cut, picture.affine @ from_matvec(np.eye(3), [*start, 0]))

    sides_mm = cropped.grid.extent_mm[:2]
    pixel_mm = sides_mm.max() * _MARGIN / side
    shape = np.full(2, side)
    if multiple:
        shape = np.minimum(np.ceil(sides_mm / pixel_mm / multiple).astype(int) * multiple, side)
    steps = np.array([*(pixel_mm / cropped.grid.spacing_mm[:2]), 1])
    corner = (np.array(cut.shape) - 1 - (np.array([*shape, 1]) - 1) * steps) / 2
    grid = Grid((*shape.tolist(), 1), cropped.affine @ from_matvec(np.diag(steps), corner))
    return resample(cropped, grid)


def resized(image: np.ndarray, side: int) -> np.ndarray:
    """A square picture at another size."""
    picture = PIL.Image.fromarray(np.ascontiguousarray(image, np.float32))
    return np.asarray(picture.resize((side, side), PIL.Image.Resampling.BILINEAR))


def _inside_border(data: np.ndarray) -> tuple[slice, ...]:
    """Pictures from the web often lie on a white page, or in a bright frame."""
    low, high = data.min(), data.max()
    bright = data > low + 0.8 * (high - low)
    return tuple(_span(bright.mean(axis) < 0.9) for axis in (1, 0))


def _head_box(data: np.ndarray) -> tuple[slice, ...]:
    tissue = data > 0.35 * np.average(data, weights=data + 1e-12)
    counts = (np.count_nonzero(tissue, axis) for axis in (1, 0))
    return tuple(_span(count > 0.04 * count.max()) for count in counts)


def _span(kept: np.ndarray) -> slice:
    found = np.flatnonzero(kept)
    return slice(found[0], found[-1] + 1) if len(found) > 1 else slice(0, len(kept))
