"""Cases on a common grid, and random patches of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from brainlens.errors import InputError
from brainlens.image.image import Grid, Image
from brainlens.image.resample import most_likely_labels
from brainlens.io.datasets import Case, Dataset
from brainlens.methods.merging import Merged, channel_slots
from brainlens.methods.unet.prepare import prepare, working_grid
from brainlens.methods.unet.survey import some_of
from brainlens.models.settings import TrainingRun
from brainlens.training.appearance import vary_scanner
from brainlens.training.warp import Warp, read_at, read_labels_at

_PICTURE_SIDE = 160
_THICK_SLICE_RATIO = 2.9
_WARP = Warp(degrees=15, scale=0.1, stretch=0.05, elastic_mm=0.7)
_CENTERS_PER_CLASS = 200


@dataclass(frozen=True)
class Example:
    images: np.ndarray
    classes: np.ndarray
    allowed: np.ndarray  # Which of the model's classes each value in `classes` may be.
    centers: list[np.ndarray]  # Some voxels of each label that it has.

    @classmethod
    def of(cls, images: np.ndarray, classes: np.ndarray, allowed: np.ndarray) -> "Example":
        rng = np.random.default_rng(0)
        voxels = np.argwhere(classes)
        found = classes[tuple(voxels.T)]
        marked = [n for n in np.unique(found) if not allowed[n, 0]]
        centers = [rng.choice(voxels[found == n], _CENTERS_PER_CLASS) for n in marked]
        return cls(images.astype(np.float16), classes, allowed, centers)


@dataclass(frozen=True)
class Plan:
    """The channels, labels and grid that a model will have."""

    merged: Merged
    spacing_mm: list[float] | None
    settings: dict[str, int]

    @classmethod
    def of(cls, datasets: list[Dataset], run: TrainingRun) -> "Plan":
        """The median spacing. Pictures and thick slices get a 2-D network."""
        if run.start:
            card = run.start.card
            return cls(Merged.like(card, datasets), card.spacing_mm, dict(card.settings))
        merged, first = Merged.of(datasets), datasets[0]
        if first.holds_pictures:
            return cls(merged, None, {"picture_side": _PICTURE_SIDE, "slice_axis": 2})
        scans = (first.read_images(case)[0] for case in some_of(first.split("train")))
        facts = np.median([(*x.grid.spacing_mm, _is_stripped(x)) for x in scans], axis=0)
        spacing, settings = facts[:3].round(4), {"stripped": int(facts[3] > 0.5)}
        if spacing.max() > _THICK_SLICE_RATIO * np.median(spacing):
            settings["slice_axis"] = int(spacing.argmax())
        return cls(merged, spacing.tolist(), settings)

    @property
    def class_count(self) -> int:
        return len(self.merged.labels) + 1

    @property
    def axes(self) -> list[int]:
        """Those that the network works along."""
        return [axis for axis in range(3) if axis != self.settings.get("slice_axis")]

    def images(self, dataset: Dataset, scans: list[Image]) -> tuple[np.ndarray, Grid]:
        slots = channel_slots(self.merged.channels, dataset.channels)
        channels = [None if slot is None else scans[slot] for slot in slots]
        grid = working_grid(channels, self.spacing_mm, self.settings)
        return prepare(channels, grid), grid

    def examples(self, datasets: list[Dataset], split: str) -> list[Example]:
        return [self.example(data, case) for data in datasets for case in data.split(split)]

    def example(self, dataset: Dataset, case: Case) -> Example:
        scans, labels = dataset.read(case)
        images, grid = self.images(dataset, scans)
        classes = _classes(labels, list(dataset.labels.values()), grid)
        return Example.of(images, classes, self.merged.allowed(dataset))

    def median_sides(self, examples: list[Example]) -> np.ndarray:
        if not any(example.centers for example in examples):
            raise InputError("Every training mask is empty.")
        return np.median([example.classes.shape for example in examples], axis=0)[self.axes]


def patch_shape(sides: np.ndarray, stride: int, largest: int) -> tuple[int, ...]:
    return tuple(int(n) for n in np.clip(np.round(sides / stride) * stride, 2 * stride, largest))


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


def _is_stripped(scan: Image) -> bool:
    """Blank outside, and too small for a head."""
    filled = int(np.count_nonzero(scan.data != scan.data[0, 0, 0]))
    return filled < 0.7 * scan.data.size and 600 < filled * scan.grid.voxel_ml < 2100


def _classes(labels: Image, values: list[int], grid: Grid) -> np.ndarray:
    """Label values become class numbers from 1, on the working grid."""
    if labels.grid.matches(grid):
        lookup = np.zeros(max(values) + 1, np.min_scalar_type(len(values)))
        lookup[values] = range(1, len(values) + 1)
        return lookup[labels.data]
    masks = {number: labels.with_data(labels.data == v) for number, v in enumerate(values, 1)}
    return most_likely_labels(masks, grid).data
