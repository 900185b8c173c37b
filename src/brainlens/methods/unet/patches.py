"""Random patches of the examples, warped and as another scanner would show them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from brainlens.methods.unet.examples import Example, Plan
from brainlens.training.appearance import vary_scanner
from brainlens.training.warp import Warp, read_at, read_labels_at

_WARP = Warp(degrees=15, scale=0.1, stretch=0.05, elastic_mm=0.7)


def patch_shape(sides: np.ndarray, stride: int, largest: int) -> tuple[int, ...]:
    return tuple(int(n) for n in np.clip(np.round(sides / stride) * stride, 2 * stride, largest))


def batch_size(ndim: int) -> int:
    return 8 if ndim == 2 else 2


def draw_patch(
    examples: Sequence[Example],
    plan: Plan,
    patch: tuple[int, ...],
    rng: np.random.Generator,
    *,
    mirror: bool = False,
    strength: float = 0.5,
) -> tuple[Tensor, Tensor, Tensor]:
    """The images, each label's share of each voxel, and the classes that each label allows."""
    example = examples[int(rng.integers(len(examples)))]
    images, classes = example.images, example.classes
    if example.centers and rng.random() < 0.6:
        center = rng.choice(example.centers[rng.integers(len(example.centers))])
    else:
        center = rng.integers(classes.shape)
    if (axis := plan.settings.get("slice_axis")) is not None:
        plane = (*[slice(None)] * axis, center[axis])
        images, classes, center = images[:, *plane], classes[plane], center[plan.axes]
    # Keep the patch on the scan, but for a little shift.
    middle = (np.array(classes.shape) - 1) / 2
    room = np.maximum(middle - np.array(patch) / 2, 0)
    center = (
        np.clip(center, middle - room, middle + room) + rng.uniform(-0.08, 0.08, len(patch)) * patch
    )
    spacing_mm = np.array(plan.spacing_mm or [1.0] * 3)[plan.axes]
    offsets = _WARP.offsets_mm(patch, spacing_mm, rng) / torch.from_numpy(spacing_mm).float()
    if mirror and rng.random() < 0.5:
        offsets[..., 0] *= -1
    voxels = offsets + torch.from_numpy(center).float()
    image = read_at(images, voxels)
    # Any further layers are features, which a scanner's variation does not apply to.
    scans = image[: len(plan.merged.channels)]
    scans[:] = vary_scanner(scans, rng, strength) * _has_signal(scans)
    rows = plan.class_count + 1
    allowed = np.pad(example.allowed, [(0, rows - len(example.allowed)), (0, 0)])
    return image, read_labels_at(classes, rows, voxels), torch.from_numpy(allowed)


def _has_signal(scans: Tensor) -> Tensor:
    return scans.amax(tuple(range(1, scans.ndim)), keepdim=True) > 0
