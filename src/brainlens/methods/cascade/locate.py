"""The coarse pass: where the head is, how it lies, and what kind of scan shows it."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from brainlens.image.align import fit_similarity, scale_of
from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample
from brainlens.methods.cascade import geometry
from brainlens.methods.prediction import softmax
from brainlens.models.model import Model
from brainlens.stages.intensity import scale_to_foreground
from brainlens.stages.regions import largest_part

_SMALLEST_HEAD_ML = 200
# Shifts in locator voxels. Averaging over them takes out the effect of where the lattice falls.
_VIEW_SHIFTS = ((0, 0, 0), (0.5, 1, 1.5), (1, 1.5, 0.5), (1.5, 0.5, 1))


@dataclass(frozen=True)
class Head:
    inside: Image  # The probability of lying within the skull, at 2 mm.
    kinds: np.ndarray  # The share of the head in each of the locator's classes.
    template_to_world: np.ndarray
    shape_error_mm: float


def locate(model: Model, head: Image) -> Head | None:
    """Search the whole of a `smooth_head`, then look again around what was found."""
    whole = head.grid.with_spacing(geometry.LOCATOR_MM)
    searched = whole.around(whole.corners_mm, 2 * geometry.LOCATOR_MM, geometry.STRIDE)
    classes, _ = _look(model, head, searched, mirror=False)
    found = Image(largest_part(classes[geometry.OUTSIDE] < 0.5), searched.affine)
    if found.data.sum() * searched.voxel_ml < _SMALLEST_HEAD_ML:
        return None

    window = searched.around(found.points_mm(), 24, geometry.STRIDE)
    fine = head.grid.around(found.points_mm(), 16)
    insides, kinds, template_mm, world_mm = [], [], [], []
    for index, shift in enumerate(_VIEW_SHIFTS):
        grid = window.window(np.subtract(shift, 0.75), window.shape)
        classes, places_mm = _look(model, head, grid, mirror=index % 2 == 1)
        core = largest_part(classes[geometry.OUTSIDE] < 0.5)
        if core.sum() * grid.voxel_ml < _SMALLEST_HEAD_ML:
            return None
        near = ndimage.binary_dilation(ndimage.binary_fill_holes(core), iterations=2)
        inside = Image((1 - classes[geometry.OUTSIDE]) * near, grid.affine)
        insides.append(resample(inside, fine).data)
        kinds.append(classes[:, core].sum(1) / classes[1:, core].sum())
        template_mm.append(places_mm[:, core].T)
        world_mm.append(grid.to_world(np.argwhere(core)))
    template, world = np.vstack(template_mm), np.vstack(world_mm)
    pose = fit_similarity(template, world)
    errors_mm = np.linalg.norm(apply_affine(pose, template) - world, axis=1) / scale_of(pose)
    inside = Image(np.mean(insides, axis=0), fine.affine)
    return Head(inside, np.mean(kinds, axis=0), pose, float(errors_mm.mean()))


def _look(model: Model, head: Image, grid: Grid, *, mirror: bool) -> tuple[np.ndarray, np.ndarray]:
    order = slice(None, None, -1 if mirror else 1)
    image = scale_to_foreground(resample(head, grid).data)
    outputs = model.run("locator", image[None, None, order])[0][:, order]
    places_mm = outputs[geometry.LOCATOR_CLASSES :] * geometry.PLACE_UNIT_MM
    places_mm[0] *= order.step
    return softmax(outputs[: geometry.LOCATOR_CLASSES]), places_mm
