"""The grids and preprocessing that the cascade's training and prediction share."""

import numpy as np
from scipy import ndimage

from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample
from brainlens.stages.intensity import bright_tissue_field

STRIDE = 8
HEAD_MM = 2.0
LOCATOR_MM = 4.0
FINE_MM = 1.0
LOCATOR_SHAPE = (56, 56, 56)
HIPPOCAMPUS_SHAPE = (48, 56, 48)
MAX_INTENSITY = 2.0

# The locator gives these classes, then each voxel's place in the template.
OUTSIDE, T1, OTHER_CONTRAST, MISORIENTED = range(4)
LOCATOR_CLASSES = 4
PLACE_UNIT_MM = 50.0
# The hippocampus network gives all five, and the tissue network the first three.
NOT_BRAIN, GRAY, WHITE, HIPPOCAMPUS, AMYGDALA = range(5)


def smooth_head(image: Image) -> Image:
    """The image at 2 mm, smooth enough to be read every 4 mm."""
    head = resample(image, image.grid.with_spacing(HEAD_MM))
    return head.with_data(ndimage.gaussian_filter(head.data, 0.55))


def flatten(scan: Image, head: Image, inside: Image, grid: Grid) -> Image:
    """The scan on `grid`, without coil shading and with white matter near 1.

    `head` is its `smooth_head`, and `inside` the probability of lying within the skull.
    """
    coarse = grid.with_spacing(LOCATOR_MM).around(grid.corners_mm, LOCATOR_MM)
    core = ndimage.binary_erosion(resample(inside, coarse).data > 0.5)
    field = Image(bright_tissue_field(resample(head, coarse).data, core), coarse.affine)
    fine = resample(scan, grid).data
    fine /= resample(field, grid).data
    return Image(np.minimum(fine, MAX_INTENSITY, out=fine), grid.affine)
