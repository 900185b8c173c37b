"""The grids and preprocessing that the cascade's training and prediction share."""

import numpy as np
from scipy import ndimage

from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample
from brainlens.stages.shading import fit_shading

STRIDE = 8
HEAD_MM = 2.0
LOCATOR_MM = 4.0
FINE_MM = 1.0
COARSE_SHAPE = (48, 56, 48)
HIPPOCAMPUS_SHAPE = (48, 56, 48)
MAX_INTENSITY = 2.0
_GRAY_LEVEL = 0.72
# Without any coil a brain is darker at its top and bottom, and the fit takes that for shading.
_NATURAL_FALLOFF = np.array([0.008, 0.005, 0.03])

# The screen network's classes.
NO_BRAIN, T1, OTHER_CONTRAST, MISORIENTED, ENHANCED_T1 = range(5)
# The locator gives the logit of lying within the skull, then the place in the template.
PLACE_UNIT_MM = 50.0
# The hippocampus network gives all five, and the tissue network the first three.
NOT_BRAIN, GRAY, WHITE, HIPPOCAMPUS, AMYGDALA = range(5)


def smooth_head(image: Image) -> Image:
    """The image at 2 mm, smooth enough to be read every 4 mm."""
    head = resample(image, image.grid.with_spacing(HEAD_MM))
    return head.with_data(ndimage.gaussian_filter(head.data, 0.55))


def screen_input(coarse: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The 4 mm image within the skull, about its own local mean, which leaves only contrast."""
    mask = (inside > 0.6).astype(np.float32)
    level = ndimage.uniform_filter(coarse * mask, 13) / (ndimage.uniform_filter(mask, 13) + 1e-4)
    return np.stack([np.clip(coarse / np.maximum(level, 1e-6) - 1, -1, 1) * 3 * mask, mask])


def flatten(scan: Image, inside: Image, grid: Grid) -> tuple[Image, float]:
    """The scan on `grid` without coil shading, white matter near 1, and its gray matter's level.

    `inside` is the probability of lying within the skull.
    """
    fine = np.ascontiguousarray(resample(scan, grid).data)
    coarse = grid.with_spacing(LOCATOR_MM)
    core = Image(ndimage.binary_erosion(resample(inside, coarse).data > 0.5), coarse.affine)
    # Single voxels, since an average over 4 mm would mix the tissues.
    voxels = np.floor(grid.to_voxels(core.points_mm()) + 0.25).astype(int)
    shading = fit_shading(fine[tuple(voxels.T)], grid.to_world(voxels))

    lattice = coarse.around(grid.corners_mm)
    points_mm = lattice.to_world(np.indices(lattice.shape).reshape(3, -1).T)
    offsets = np.minimum(np.square((points_mm - shading.center_mm) / shading.spread_mm), 6)
    field = shading.at(points_mm) * np.exp((offsets - 1) @ _NATURAL_FALLOFF)
    fine /= resample(Image(field.reshape(lattice.shape), lattice.affine), grid).data
    return Image(np.minimum(fine, 2 * MAX_INTENSITY, out=fine), grid.affine), shading.gray_to_white


def contrast_power(gray_to_white: float) -> float:
    """The power that takes a flattened scan to the contrast that the fine networks know."""
    return float(np.clip(np.log(_GRAY_LEVEL) / np.log(np.clip(gray_to_white, 0.1, 0.99)), 0.6, 2))


def standard_contrast(flat: Image, gray_to_white: float) -> Image:
    return flat.with_data(np.minimum(flat.data ** contrast_power(gray_to_white), MAX_INTENSITY))
