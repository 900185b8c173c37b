"""Cases on a common grid, and that grid."""

from dataclasses import dataclass

import numpy as np

from brainlens.errors import InputError
from brainlens.image.image import Grid, Image
from brainlens.image.resample import most_likely_labels
from brainlens.io.datasets import Case, Dataset
from brainlens.methods.merging import Merged, channel_slots
from brainlens.methods.unet.prepare import prepare, working_grid
from brainlens.methods.unet.survey import some_of
from brainlens.models.card import Recipe
from brainlens.models.settings import TrainingRun

_PICTURE_SIDE = 160
_THICK_SLICE_RATIO = 2.9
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
        merged, first = merged_for(datasets, run), datasets[0]
        if run.start:
            return cls(merged, run.start.card.spacing_mm, dict(run.start.card.settings))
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

    def recipe(
        self,
        stages: list[str],
        steps: dict[str, int],
        cases: int,
        notes: list[str],
        settings: dict[str, int] | None = None,
    ) -> Recipe:
        """`settings` add to the plan's own."""
        return Recipe(
            stages=stages,
            channels=self.merged.channels,
            optional_channels=self.merged.optional_channels,
            spacing_mm=self.spacing_mm,
            labels=self.merged.labels,
            settings=self.settings | (settings or {}),
            steps=steps,
            training_cases=cases,
            notes=notes,
        )

    def median_sides(self, examples: list[Example]) -> np.ndarray:
        if not any(example.centers for example in examples):
            raise InputError("Every training mask is empty.")
        return np.median([example.classes.shape for example in examples], axis=0)[self.axes]


def merged_for(datasets: list[Dataset], run: TrainingRun) -> Merged:
    return Merged.like(run.start.card, datasets) if run.start else Merged.of(datasets)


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
