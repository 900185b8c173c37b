"""The cascade's prediction: find the head, then label tissues and hippocampi at 1 mm."""

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from brainlens.image.align import scale_of
from brainlens.image.image import Grid, Image
from brainlens.image.resample import resample
from brainlens.methods.cascade import geometry
from brainlens.methods.cascade.findings import examine, has_skull
from brainlens.methods.cascade.locate import Head, locate
from brainlens.methods.prediction import HeadFindings, Prediction, softmax
from brainlens.models.model import Model
from brainlens.stages.intensity import zero_background
from brainlens.stages.regions import largest_part
from brainlens.threads import thread_pool

_ROAM_VOXELS = 8
# One view for each way that the network's 2 mm lattice can fall along any two axes.
_VIEW_SHIFTS = ((0, 0, 0), (-1, 1, -2), (2, -1, 1), (1, -2, -1))


def predict(model: Model, channels: list[Image]) -> Prediction:
    scan = channels[0].canonical()
    scan = scan.with_data(zero_background(scan.data))
    smooth = geometry.smooth_head(scan)
    head = locate(model, smooth)
    if head is None:
        return Prediction({}, head=HeadFindings(size_ml=0))
    image = standardized(scan, head)

    template = model.arrays("template")
    # The other thread keeps both cores busy during the steps that use only one.
    with thread_pool(1) as pool:
        brain = pool.submit(model.run, "tissue", image.data[None, None])
        skull = has_skull(smooth, head)
        maps = {
            role: _hippocampus(model, image, head, template["hippocampus_mm"], side)
            for role, side in (("hippocampus_left", 1), ("hippocampus_right", -1))
        }
        allowed, inside = _bounds(image, head, skull=skull)
    maps |= _tissues(brain.result()[0], image, allowed, inside)
    findings = examine(scan.grid, image, head, maps, template["brain_mm"], skull=skull)
    return Prediction({label.value: maps[label.name] for label in model.card.labels}, head=findings)


def standardized(scan: Image, head: Head) -> Image:
    """The head at 1 mm, in the contrast that the fine networks know."""
    points_mm = head.inside.above(0.3).trimmed().grid.corners_mm
    grid = scan.grid.with_spacing(geometry.FINE_MM).around(points_mm, 2, geometry.STRIDE)
    return geometry.standard_contrast(*geometry.flatten(scan, head.inside, grid))


def _bounds(image: Image, head: Head, *, skull: bool) -> tuple[np.ndarray, np.ndarray]:
    """Where there may be brain, and the space that brain and fluid fill together."""
    coarse = np.ascontiguousarray(head.inside.data)

    def fine(values: np.ndarray) -> np.ndarray:
        return resample(head.inside.with_data(values.clip(0, 1)), image.grid).data

    # Scalp and muscle can pass for cortex up close, so the coarse pass has a veto.
    allowed = fine(coarse * 12 - 0.4)
    if skull:
        return allowed, fine(coarse * 4 - 1.5)
    return allowed, allowed * ((image.data > 0.1) | (fine(coarse) > 0.95))


def _tissues(
    logits: np.ndarray, image: Image, allowed: np.ndarray, inside: np.ndarray
) -> dict[str, Image]:
    _, gray, white = softmax(logits)
    gray *= allowed
    white *= allowed
    maps = {"gray": gray, "white": white, "csf": np.maximum(inside - gray - white, 0)}
    return {role: image.with_data(data) for role, data in maps.items()}


def hippocampus_grid(head: Head, left_mm: np.ndarray, side: int) -> Grid:
    """The network knows only left hippocampi, so the right one is read through a mirror."""
    pose = head.template_to_world
    axes = pose[:3, :3] / scale_of(pose) * [side, 1, 1]
    shape = np.array(geometry.HIPPOCAMPUS_SHAPE) + 2 * _ROAM_VOXELS
    corner = apply_affine(pose, left_mm * [side, 1, 1]) - axes @ (shape - 1) / 2
    return Grid(tuple(shape.tolist()), from_matvec(axes, corner))


def _hippocampus(model: Model, image: Image, head: Head, left_mm: np.ndarray, side: int) -> Image:
    grid, size = hippocampus_grid(head, left_mm, side), np.array(geometry.HIPPOCAMPUS_SHAPE)
    region = resample(image, grid).data

    def average_over(starts: np.ndarray) -> np.ndarray:
        total = np.zeros(grid.shape, np.float32)
        for start in starts:
            box = tuple(map(slice, start, start + size))
            logits = model.run("hippocampus", region[box][None, None])[0]
            total[box] += softmax(logits)[geometry.HIPPOCAMPUS]
        return total / len(starts)

    first = average_over(np.full((1, 3), _ROAM_VOXELS))
    start = np.round(np.array(ndimage.center_of_mass(first**2 + 1e-12)) - (size - 1) / 2)
    start = np.clip(start, 2, 2 * _ROAM_VOXELS - 2).astype(int)
    probability = average_over(start + _VIEW_SHIFTS)
    near = ndimage.maximum_filter(largest_part(probability > 0.2), 5)
    return Image(probability * near, grid.affine).trimmed()
