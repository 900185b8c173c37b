"""The preprocessing that multiseq's training and prediction share."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample
from brainlens.methods.cascade.geometry import smooth_head
from brainlens.methods.cascade.locate import Glance, glance
from brainlens.methods.prediction import softmax
from brainlens.models.model import Model
from brainlens.stages.intensity import zero_background
from brainlens.stages.shading import fit_tilt

SEQUENCES = ("T1", "T1c", "T2", "FLAIR")
T1, T1C, T2, FLAIR = range(4)
# The screen network's classes are the sequences and then these.
MISORIENTED, NO_BRAIN = 4, 5
SPACING_MM = 2.0
SCREEN_MM = 3.0
SCREEN_SHAPE = (48, 56, 48)
STRIDE = 8
MAX_INTENSITY = 4.0


@dataclass(frozen=True)
class Head:
    """One sequence at 2 mm, with the brain's typical brightness at 1 and no tilt in it."""

    image: Image
    found: Glance


def find_head(model: Model, scan: Image) -> Head | None:
    scan = scan.canonical()
    fine = scan.with_data(zero_background(scan.data))
    image = resample(fine, fine.grid.with_spacing(SPACING_MM))
    found = glance(model, smooth_head(image))
    if found is None:
        return None
    points_mm = found.inside.above(0.5).points_mm()
    voxels = np.floor(image.grid.to_voxels(points_mm) + 0.25).astype(int)
    voxels = voxels[((voxels >= 0) & (voxels < image.data.shape)).all(1)]
    values = image.data[tuple(voxels.T)]
    if np.count_nonzero(values) < 1000:
        return None
    tilt = fit_tilt(values[values > 0], voxels[values > 0])
    data = np.minimum(image.data / tilt.over(image.data.shape), MAX_INTENSITY)
    return Head(image.with_data(data), found)


def brain_mask(insides: list[Image], lattice: Grid) -> Image:
    """A loose outline on a window of `lattice`, since a tight one cuts tumors at the surface."""
    coarse = insides[0].grid
    inside = Image(np.max([resample(x, coarse).data for x in insides], axis=0), coarse.affine)
    box = inside.above(0.3).trimmed().grid
    grid = lattice.around(box.corners_mm, 0, STRIDE)
    return Image(ndimage.binary_dilation(resample(inside, grid).data > 0.3), grid.affine)


def screen_grid(grid: Grid, inside: Image) -> Grid:
    """The screen network's window, along the axes of `grid` and centred on the brain."""
    lattice = grid.with_spacing(SCREEN_MM)
    middle = lattice.to_voxels(inside.center_of_mass_mm())
    return lattice.window(middle - (np.array(SCREEN_SHAPE) - 1) / 2, SCREEN_SHAPE)


def screened(model: Model, image: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The probability of each kind of scan, from the image and its mirror image."""
    inputs = network_input(image[None], inside[None] > 0.1)
    return softmax(model.run("screen", np.stack([inputs, inputs[:, ::-1]])).mean(0))


def network_input(images: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Each sequence about its typical brightness, 0 where it is not `seen`, then the outline."""
    return np.concatenate([(images - 1) * seen, seen.max(0, keepdims=True)], dtype=np.float32)
