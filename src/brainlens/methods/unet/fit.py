"""Training the plain U-Net."""

import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from brainlens.errors import InputError
from brainlens.image.image import Grid, Image
from brainlens.image.resample import most_likely_labels
from brainlens.io.datasets import Dataset
from brainlens.methods.unet.prepare import prepare, working_grid
from brainlens.models.card import Label, Recipe
from brainlens.models.settings import TrainingRun
from brainlens.nets.unet import UNet
from brainlens.training.appearance import vary_scanner
from brainlens.training.export import export_onnx
from brainlens.training.loop import Lesson, fit_network
from brainlens.training.losses import dice_and_cross_entropy
from brainlens.training.warp import Warp, read_at, read_labels_at

_PICTURE_SIDE = 160
_THICK_SLICE_RATIO = 2.9
_LARGE_VOLUME_VOXELS = 1_000_000
_WARP = Warp(degrees=15, scale=0.1, stretch=0.05, elastic_mm=0.7)
_CENTERS_PER_CLASS = 200


@dataclass(frozen=True)
class _Example:
    images: np.ndarray
    classes: np.ndarray
    centers: list[np.ndarray]  # Some voxels of each class that it has.


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    if len(datasets) > 1:
        raise InputError("The unet method trains on one data set.")
    (dataset,) = datasets
    started = time.monotonic()
    cases = dataset.split("train")
    spacing_mm, settings = _choose_grid(dataset)
    values = list(dataset.labels.values())
    rng = np.random.default_rng(run.seed)
    examples = []
    for case in cases:
        channels, labels = dataset.read(case)
        grid = working_grid(channels[0], spacing_mm, settings)
        examples.append(_example(prepare(channels, grid), _classes(labels, values, grid), rng))
    if not any(example.centers for example in examples):
        raise InputError(f"{dataset.root}: every training mask is empty.")

    slice_axis = settings.get("slice_axis")
    in_plane = [axis for axis in range(3) if axis != slice_axis]
    sides = np.median([example.classes.shape for example in examples], axis=0)[in_plane]
    if slice_axis is None:
        halved = bool(sides.prod() > _LARGE_VOLUME_VOXELS)
        widths, largest, batch_size = (16, 32, 48, 64)[halved:], 64 if halved else 48, 2
    else:
        halved, widths, largest, batch_size = True, (24, 48, 64, 96), 128, 8
    build = partial(UNet, len(sides), len(dataset.channels), len(values) + 1, widths, halved=halved)
    stride = settings["stride"] = build().stride
    patch = tuple(int(n) for n in np.clip(np.round(sides / stride) * stride, 2 * stride, largest))
    spacing = np.array(spacing_mm or [1.0] * 3)[in_plane]

    draw = partial(_draw, examples, len(values) + 1, patch, spacing, slice_axis)
    lesson = Lesson("unet", draw, dice_and_cross_entropy, batch_size)
    budget = run.budget.less(time.monotonic() - started)
    network, steps = fit_network(build, lesson, budget, run.checkpoints, run.seed)
    export_onnx(network, (len(dataset.channels), *patch), run.folder / "unet.onnx")
    roles = dataset.roles
    return Recipe(
        stages=["unet"],
        spacing_mm=spacing_mm,
        labels=[
            Label(name=name, value=value, roles=[role for role in roles if value in roles[role]])
            for name, value in dataset.labels.items()
        ],
        settings=settings,
        steps={"unet": steps},
        training_cases=len(cases),
    )


def _choose_grid(dataset: Dataset) -> tuple[list[float] | None, dict[str, int]]:
    """The median spacing. Pictures and thick slices get a 2-D network."""
    if dataset.holds_pictures:
        return None, {"picture_side": _PICTURE_SIDE, "slice_axis": 2}
    spacings = [dataset.read(case)[1].grid.spacing_mm for case in dataset.split("train")]
    spacing = np.median(spacings, axis=0).round(4)
    thick = spacing.max() > _THICK_SLICE_RATIO * np.median(spacing)
    return spacing.tolist(), {"slice_axis": int(spacing.argmax())} if thick else {}


def _classes(labels: Image, values: list[int], grid: Grid) -> np.ndarray:
    """Label values become class numbers from 1, on the working grid."""
    if labels.grid.matches(grid):
        lookup = np.zeros(max(values) + 1, np.min_scalar_type(len(values)))
        lookup[values] = range(1, len(values) + 1)
        return lookup[labels.data]
    masks = {number: labels.with_data(labels.data == v) for number, v in enumerate(values, 1)}
    return most_likely_labels(masks, grid).data


def _example(images: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> _Example:
    voxels = np.argwhere(classes)
    found = classes[tuple(voxels.T)]
    centers = [rng.choice(voxels[found == n], _CENTERS_PER_CLASS) for n in np.unique(found)]
    return _Example(images.astype(np.float16), classes, centers)


def _draw(
    examples: list[_Example],
    class_count: int,
    patch: tuple[int, ...],
    spacing_mm: np.ndarray,
    slice_axis: int | None,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    example = examples[rng.integers(len(examples))]
    images, classes = example.images, example.classes
    if example.centers and rng.random() < 0.6:
        center = rng.choice(example.centers[rng.integers(len(example.centers))])
    else:
        center = rng.integers(classes.shape)
    if slice_axis is not None:
        plane = (*[slice(None)] * slice_axis, center[slice_axis])
        images, classes, center = images[:, *plane], classes[plane], np.delete(center, slice_axis)
    # Keep the patch on the scan, but for a little shift.
    middle = (np.array(classes.shape) - 1) / 2
    room = np.maximum(middle - np.array(patch) / 2, 0)
    center = (
        np.clip(center, middle - room, middle + room) + rng.uniform(-0.08, 0.08, len(patch)) * patch
    )
    offsets = _WARP.offsets_mm(patch, spacing_mm, rng) / torch.from_numpy(spacing_mm).float()
    voxels = offsets + torch.from_numpy(center).float()
    image = vary_scanner(read_at(images, voxels), rng, strength=0.5)
    return image, read_labels_at(classes, class_count, voxels)
