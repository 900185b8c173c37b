"""The coarse pass: where the head is, how it lies, and what kind of scan shows it."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage, special

from brainlens.image.align import fit_similarity, scale_of
from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample
from brainlens.methods.cascade import geometry
from brainlens.methods.prediction import softmax
from brainlens.models.model import Model
from brainlens.stages.intensity import scale_to_foreground
from brainlens.stages.regions import largest_part

_SIZE_ML = (200, 5000)
# Shifts in locator voxels. Averaging over them takes out the effect of where the lattice falls.
_VIEW_SHIFTS = np.array([(0, 0, 0), (0.5, 1, 1.5), (1, 1.5, 0.5), (1.5, 0.5, 1)]) - 0.75


@dataclass(frozen=True)
class Head:
    inside: Image  # The probability of lying within the skull, at 2 mm.
    kinds: np.ndarray  # The probability of each of the screen network's classes.
    template_to_world: np.ndarray
    shape_error_mm: float


@dataclass(frozen=True)
class _View:
    image: np.ndarray
    inside: Image
    # Each voxel within the skull: where it is, and where it belongs in the template.
    world_mm: np.ndarray
    template_mm: np.ndarray

    @property
    def size_ml(self) -> float:
        return len(self.world_mm) * self.inside.grid.voxel_ml


@dataclass(frozen=True)
class Glance:
    """What one look at a whole scan gives."""

    inside: Image  # The probability of lying within the skull, at 4 mm.
    template_to_world: np.ndarray
    shape_error_mm: float


def glance(model: Model, head: Image) -> Glance | None:
    """A fifth of the work of `locate`, and enough for a loose outline in any sequence."""
    view = _search(model, head)
    return None if view is None else Glance(view.inside, *_pose([view]))


def locate(model: Model, head: Image) -> Head | None:
    """Search the whole of a `smooth_head`, then look again around what was found."""
    first = _search(model, head)
    if first is None:
        return None
    whole = head.grid.with_spacing(geometry.LOCATOR_MM)
    shape = np.array(geometry.COARSE_SHAPE)
    middle = whole.to_voxels((first.world_mm.min(0) + first.world_mm.max(0)) / 2)
    start = middle - (shape - 1) / 2
    views = [
        _look(model, head, whole.window(start + shift, shape), mirror=index % 2 == 1)
        for index, shift in enumerate(_VIEW_SHIFTS)
    ]
    if any(view.size_ml < _SIZE_ML[0] for view in views):
        return None

    grid = head.grid.around(np.vstack([view.world_mm for view in views]), 16)
    inside = np.mean([resample(view.inside, grid).data for view in views], axis=0)
    screened = np.stack([geometry.screen_input(view.image, view.inside.data) for view in views])
    kinds = softmax(model.run("screen", screened).mean(0))
    return Head(Image(inside, grid.affine), kinds, *_pose(views))


def missing_share(inside: Image, template_to_world: np.ndarray, brain_mm: np.ndarray) -> float:
    """How many of the template's points `brain_mm` fall outside the head that was found."""
    voxels = inside.grid.to_voxels(apply_affine(template_to_world, brain_mm))
    return float(np.mean(ndimage.map_coordinates(inside.data, voxels.T, order=1) < 0.3))


def _search(model: Model, head: Image) -> _View | None:
    whole = head.grid.with_spacing(geometry.LOCATOR_MM)
    view = _look(model, head, whole.around(whole.corners_mm, 0, geometry.STRIDE), mirror=False)
    return view if _SIZE_ML[0] < view.size_ml < _SIZE_ML[1] else None


def _pose(views: list[_View]) -> tuple[np.ndarray, float]:
    """The template's place in the world, and how far the brain's parts lie from it in mm."""
    template = np.vstack([view.template_mm for view in views])
    world = np.vstack([view.world_mm for view in views])
    pose = fit_similarity(template, world)
    errors_mm = np.linalg.norm(apply_affine(pose, template) - world, axis=1) / scale_of(pose)
    return pose, float(errors_mm.mean())


def _look(model: Model, head: Image, grid: Grid, *, mirror: bool) -> _View:
    order = slice(None, None, -1 if mirror else 1)
    image = scale_to_foreground(resample(head, grid).data)
    outputs = model.run("locator", image[None, None, order])[0][:, order]
    inside = special.expit(outputs[0].clip(-20, 20))
    core = largest_part(inside > 0.5)
    inside *= ndimage.maximum_filter(core, 5)
    template_mm = outputs[1:, core].T * geometry.PLACE_UNIT_MM * [order.step, 1, 1]
    return _View(image, Image(inside, grid.affine), grid.to_world(np.argwhere(core)), template_mm)
