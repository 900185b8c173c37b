"""Deformable registration of two scans of one contrast, by SimpleITK's affine and demons.

Both are arrays with the same voxel size, so all positions are in voxels.
"""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

_COARSE_VOXELS = 10_000
_DEMONS_LEVELS = ((2, 30, 0.8), (1, 3, 1.0))  # The shrinking, the rounds and the smoothing.


def find_affine(fixed: np.ndarray, moving: np.ndarray) -> sitk.Transform:
    """From positions in `fixed` to those in `moving`."""
    shrink = max(round((fixed.size / _COARSE_VOXELS) ** (1 / fixed.ndim)), 1)
    target, source = (_shrunk(_to_itk(x + 1e-6), shrink) for x in (fixed, moving))
    start = sitk.CenteredTransformInitializer(target, source, sitk.AffineTransform(fixed.ndim))
    search = sitk.ImageRegistrationMethod()
    # One thread sums in one order, so that a run can be repeated.
    search.SetNumberOfWorkUnits(1)
    search.SetMetricAsMeanSquares()
    search.SetOptimizerAsRegularStepGradientDescent(shrink, shrink / 20, 25, relaxationFactor=0.6)
    search.SetOptimizerScalesFromPhysicalShift()
    search.SetInitialTransform(start, inPlace=False)
    try:
        return search.Execute(target, source)
    except RuntimeError:  # The search slid off the scan, as it does on one without structure.
        return start


def deform(
    fixed: np.ndarray, moving: np.ndarray, affine: sitk.Transform, box: tuple[slice, ...]
) -> np.ndarray:
    """Where each voxel of `fixed[box]` lies in `moving`, as (axes, *sides)."""
    target = _to_itk(fixed[box])
    target.SetOrigin([side.start for side in box])
    source = sitk.Resample(
        _to_itk(moving), target, affine, sitk.sitkLinear, useNearestNeighborExtrapolator=True
    )
    source = sitk.HistogramMatching(source, target, 128, 5, False)
    field = sitk.Image(target.GetSize(), sitk.sitkVectorFloat64)
    field.CopyInformation(target)
    for shrink, rounds, smoothing in _DEMONS_LEVELS:
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(rounds)
        demons.SetStandardDeviations(smoothing)
        small = _shrunk(target, shrink)
        field = sitk.Resample(field, small, useNearestNeighborExtrapolator=True)
        field = demons.Execute(small, _shrunk(source, shrink), field)
    places = np.mgrid[box] + sitk.GetArrayFromImage(field).T
    matrix = matrix_of(affine)
    flat = places.reshape(fixed.ndim, -1)
    return (matrix[:-1, :-1] @ flat + matrix[:-1, -1:]).reshape(places.shape)


def matrix_of(affine: sitk.Transform) -> np.ndarray:
    ndim = affine.GetDimension()
    origin, *ends = (np.array(affine.TransformPoint(x)) for x in np.eye(ndim + 1)[:, 1:].tolist())
    matrix = np.eye(ndim + 1)
    matrix[:-1] = np.column_stack([*(end - origin for end in ends), origin])
    return matrix


def read_deformed(data: np.ndarray, places: np.ndarray) -> np.ndarray:
    return ndimage.map_coordinates(data, places, np.float32, order=1, mode="nearest")


def _to_itk(data: np.ndarray) -> sitk.Image:
    return sitk.GetImageFromArray(np.ascontiguousarray(data.T, np.float32))


def _shrunk(image: sitk.Image, factor: int) -> sitk.Image:
    """ITK's smoothing needs four voxels a side."""
    return sitk.BinShrink(image, [max(min(factor, n // 4), 1) for n in image.GetSize()])
