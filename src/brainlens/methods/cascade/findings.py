"""Measuring how well a scan lent itself to the cascade."""

import numpy as np
from scipy import ndimage

from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample
from brainlens.measure.volumes import volume_ml
from brainlens.methods.cascade import geometry
from brainlens.methods.cascade.locate import Head, missing_share
from brainlens.methods.prediction import HeadFindings

_EVERY_OTHER = np.s_[::2, ::2, ::2]


def has_skull(smooth: Image, head: Head) -> bool:
    """Whether bone and scalp show 8 to 16 mm outside the brain."""
    grid = head.inside.grid.with_spacing(geometry.LOCATOR_MM)
    inside, values = resample(head.inside, grid).data > 0.5, resample(smooth, grid).data
    depth_mm = ndimage.distance_transform_edt(~inside) * geometry.LOCATOR_MM
    shell = (depth_mm > 8) & (depth_mm < 16)
    # Around a stripped brain there may be noise, but at this scale it is even.
    dark, bright = np.percentile(values[shell], [10, 70])
    return bool(bright - dark > 0.1 * np.median(values[inside]))


def examine(
    field_of_view: Grid,
    image: Image,
    head: Head,
    maps: dict[str, Image],
    template_brain_mm: np.ndarray,
    *,
    skull: bool,
) -> HeadFindings:
    """`image` is the flattened scan, on the grid of the tissue `maps`."""
    values, gray, white = (x.data[_EVERY_OTHER] for x in (image, maps["gray"], maps["white"]))
    gray_level, white_level = (np.average(values, weights=p**2 + 1e-12) for p in (gray, white))
    deep_white = ndimage.binary_erosion(white > 0.5)
    steps = abs(image.data[1::2, 1::2, 1::2] - values)[deep_white]
    # For Gaussian noise the median difference between two voxels is 0.954 sigma.
    sigma = np.median(steps) / 0.954 if steps.size else np.inf
    brain = gray + white
    undecided = np.minimum(gray, white).sum() / max(brain.sum(), 1)
    return HeadFindings(
        size_ml=volume_ml(head.inside),
        no_brain=float(head.kinds[geometry.NO_BRAIN]),
        enhanced=float(head.kinds[geometry.ENHANCED_T1]),
        other_contrast=float(head.kinds[geometry.OTHER_CONTRAST]),
        misoriented=float(head.kinds[geometry.MISORIENTED]),
        shape_error_mm=head.shape_error_mm,
        missing_share=missing_share(head.inside, head.template_to_world, template_brain_mm),
        cut_cm2=_cut_cm2((values < 0.005) & (maps["csf"].data[_EVERY_OTHER] < 0.5), white),
        edge_cm2=_edge_cm2(maps["gray"], maps["white"], field_of_view),
        has_skull=skull,
        hippocampi_ml=volume_ml(maps["hippocampus_left"]) + volume_ml(maps["hippocampus_right"]),
        noise=float(sigma / max(white_level - gray_level, 1e-6)),
        undecided_share=float(undecided),
    )


def _edge_cm2(gray: Image, white: Image, field_of_view: Grid) -> float:
    """The largest area of brain on one face of the scan, whose axes the maps share."""
    corners = gray.grid.to_voxels(field_of_view.corners_mm)
    faces = np.stack([corners.min(0) + 1.5, corners.max(0) - 1.5], axis=1).round().astype(int)
    areas = [
        float((gray.data.take(index, axis) + white.data.take(index, axis)).sum())
        for axis, size in enumerate(gray.data.shape)
        for index in faces[axis]
        if 0 <= index < size
    ]
    return max(areas, default=0) * geometry.FINE_MM**2 / 100


def _cut_cm2(blank: np.ndarray, white: np.ndarray) -> float:
    """The largest area in one plane where white matter ends within 4 mm of the blank outside.

    In a whole brain the cortex lies between them.
    """
    solid, empty = np.pad(white > 0.5, 3), np.pad(blank, 3, constant_values=True)
    areas = []
    for axis in range(3):
        near, far = np.moveaxis(solid, axis, 0), np.moveaxis(empty, axis, 0)
        far = far[1:] & far[:-1]
        areas += [(near[:-3] & far[2:]).sum((1, 2)).max(), (near[3:] & far[:-2]).sum((1, 2)).max()]
    return float(max(areas) * (2 * geometry.FINE_MM) ** 2 / 100)
