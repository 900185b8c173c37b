"""Moving images between grids."""

import math
from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from brainlens.image.image import Grid, Image
from brainlens.threads import allotted_cores

_SAME_VOXEL = 2e-3
_BAND_ROWS = 32


def resample(image: Image, grid: Grid) -> Image:
    """Interpolate linearly onto `grid`, averaging where its voxels are larger.

    Values outside the image are 0. This is for intensities and probabilities, not labels.
    """
    image = image.turned_to(grid.affine)
    mapping = np.linalg.solve(image.affine, grid.affine)
    steps = np.diag(mapping)[:3]
    if (abs(mapping[:3, :3] - np.diag(steps)) @ grid.shape).max() < 10 * _SAME_VOXEL:
        return Image(_resample_axes(image.data, grid.shape, steps, mapping[:3, 3]), grid.affine)
    return Image(_resample_turned(image, grid), grid.affine)


def _resample_turned(image: Image, grid: Grid) -> np.ndarray:
    """ITK interpolates six times as fast as SciPy. It is given voxel positions, not the headers."""
    import SimpleITK

    widths = np.linalg.norm(np.linalg.solve(image.affine, grid.affine)[:3, :3], axis=1)
    sigmas = np.sqrt(np.maximum(widths**2 - 1, 0) / 12) * (widths.max() > 1.3)
    reach = image.grid.around(grid.corners_mm, 4 * (sigmas * image.grid.spacing_mm).max())
    box = image.grid.box_around(reach.corners_mm)
    data = image.data[box].astype(np.float32, copy=False)
    data = ndimage.gaussian_filter(data, sigmas) if sigmas.any() else data
    mapping = np.linalg.solve(image.grid.part(box).affine, grid.affine)
    # ITK's first axis is the one that runs fastest in memory.
    order = _memory_order(data)
    rows = mapping[order[::-1]]
    resampler = SimpleITK.ResampleImageFilter()
    resampler.SetNumberOfThreads(allotted_cores())
    resampler.SetSize([int(size) for size in grid.shape[::-1]])
    resampler.SetTransform(SimpleITK.AffineTransform(rows[:, 2::-1].ravel(), rows[:, 3] + 1))
    # With a border of zeros, values fade out over the last voxel.
    source = SimpleITK.GetImageFromArray(np.pad(data.transpose(order), 1))
    return SimpleITK.GetArrayFromImage(resampler.Execute(source))


def _memory_order(data: np.ndarray) -> np.ndarray:
    return np.argsort([-abs(stride) for stride in data.strides], kind="stable")


def _resample_axes(
    data: np.ndarray, shape: tuple[int, ...], steps: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """One matrix product an axis, which is many times faster than interpolating voxel by voxel."""
    weights = [_overlaps(*axis) for axis in zip(data.shape, shape, steps, starts, strict=True)]
    if not all(matrix.any() for matrix in weights):
        return np.zeros(shape, np.float32)
    written = tuple(_span(matrix.sum(1)) for matrix in weights)
    read = tuple(_span(matrix.sum(0)) for matrix in weights)
    # Working in the order in which the voxels lie in memory saves every transposing copy.
    order = _memory_order(data)
    data = data[read].transpose(order)
    for position in np.argsort(-steps[order], kind="stable"):
        axis = order[position]
        matrix = weights[axis][written[axis], read[axis]]
        if not np.array_equal(matrix, np.eye(len(matrix))):
            data = _multiply_along(np.ascontiguousarray(data, np.float32), matrix, position)
    result = np.zeros([shape[axis] for axis in order], np.float32)
    result[tuple(written[axis] for axis in order)] = data
    return result.transpose(np.argsort(order))


def _multiply_along(data: np.ndarray, matrix: np.ndarray, axis: int) -> np.ndarray:
    """The matrix is a narrow band, so it is applied a few rows at a time, without its zeros."""
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    source = data.reshape(math.prod(before), -1, math.prod(after))
    result = np.empty((len(source), len(matrix), source.shape[2]), np.float32)
    for start in range(0, len(matrix), _BAND_ROWS):
        rows = slice(start, start + _BAND_ROWS)
        columns = _span(matrix[rows].sum(0))
        if after:
            np.matmul(matrix[rows, columns], source[:, columns], out=result[:, rows])
        else:
            np.matmul(source[:, columns, 0], matrix[rows, columns].T, out=result[:, rows, 0])
    return result.reshape(*before, -1, *after)


def _overlaps(size: int, new_size: int, step: float, start: float) -> np.ndarray:
    """The share of each new voxel (row) that each old one (column) covers."""
    centers = start + step * np.arange(new_size)[:, None]
    width = max(step, 1.0)
    overlaps = np.clip((width + 1) / 2 - abs(centers - np.arange(size)), 0, 1)
    overlaps[overlaps < _SAME_VOXEL] = 0
    inside = (centers >= -0.5) & (centers <= size - 0.5)
    totals = np.maximum(overlaps.sum(1, keepdims=True), _SAME_VOXEL)
    return (inside * overlaps / totals).astype(np.float32)


def _span(weights: np.ndarray) -> slice:
    found = np.flatnonzero(weights)
    return slice(found[0], found[-1] + 1)


def place_labels(labels: Image, grid: Grid) -> Image:
    """Labels on `grid`, which must share their lattice, though not its extent or axis order."""
    if labels.grid.matches(grid):
        return Image(labels.data.copy("K"), grid.affine)
    return Image(resample(labels, grid).data.round().astype(labels.data.dtype), grid.affine)


def most_likely_labels(probabilities: Mapping[int, Image], grid: Grid) -> Image:
    """Each voxel's likeliest label on `grid`. Label 0 takes the probability that is left.

    The probabilities are resampled, not the labels, so that outlines stay smooth.
    """
    labels = np.zeros(grid.shape, np.min_scalar_type(max(probabilities, default=0)), "F")
    if not probabilities:
        return Image(labels, grid.affine)
    # Only the part of the grid that the maps reach is worth computing.
    box = grid.box_around(np.vstack([image.grid.corners_mm for image in probabilities.values()]))
    window = grid.part(box)
    maps = ((value, resample(image, window).data) for value, image in probabilities.items())
    value, best = next(maps)
    winner, total = np.full_like(best, value, labels.dtype), best.copy("K")
    for value, probability in maps:
        np.copyto(winner, value, where=probability > best)
        np.maximum(best, probability, out=best)
        total += probability
    total += best
    labels[box] = winner * (total > 1)
    return Image(labels, grid.affine)
