"""The way from a patient's brain to MNI space."""

from functools import cache
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec

from brainlens.image.image import Image
from brainlens.image.resample import most_likely_labels, resample
from brainlens.io.volumes import read_volumes
from brainlens.methods.cascade.geometry import smooth_head
from brainlens.methods.cascade.locate import glance
from brainlens.models.model import shipped_model

_VOXEL_MM = 3


@cache
def mni_template() -> Image:
    return read_volumes(Path(__file__).parents[2] / "samples" / "mni152.nii.gz")[0]


@cache
def mni_to_template() -> np.ndarray:
    """To the locator's own template, which is an average of its training heads."""
    found = glance(shipped_model("anatomy"), smooth_head(mni_template()))
    assert found
    return np.linalg.inv(found.template_to_world)


def mask_in_mni(mask: Image, mni_to_world: np.ndarray) -> Image:
    """On the template's grid of 1 mm."""
    mask = mask.trimmed()
    placed = Image(mask.data > 0, np.linalg.solve(mni_to_world, mask.affine))
    return most_likely_labels({1: placed}, mni_template().grid)


def register_to_mni(brain: Image, template_to_world: np.ndarray) -> np.ndarray:
    """The affine from MNI space to a brain without its skull, starting from the locator's pose."""
    import SimpleITK

    start = template_to_world @ mni_to_template()
    grid = mni_template().trimmed().grid.with_spacing(_VOXEL_MM)
    grid = grid.around(grid.corners_mm, 12)
    # On one grid the two can be registered in voxels, which spares converting the headers.
    fixed, moving = (
        SimpleITK.GetImageFromArray(resample(image, grid).data.T)
        for image in (mni_template(), Image(brain.data, np.linalg.solve(start, brain.affine)))
    )
    transform = SimpleITK.AffineTransform(3)
    transform.SetCenter((np.array(grid.shape) / 2).tolist())
    method = SimpleITK.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(24)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(0.08, seed=1)
    method.SetOptimizerAsRegularStepGradientDescent(0.5, 0.02, 60, relaxationFactor=0.7)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInterpolator(SimpleITK.sitkLinear)
    method.SetInitialTransform(transform, inPlace=True)
    method.SetNumberOfWorkUnits(1)
    method.Execute(fixed, moving)
    found = from_matvec(
        np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0.0, 0.0, 0.0))
    )
    return start @ grid.affine @ found @ np.linalg.inv(grid.affine)
