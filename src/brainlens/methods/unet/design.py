"""Choosing a U-Net, its grid and its batches from the data and the time allowed."""

import math
import re
from dataclasses import replace

import numpy as np
import torch
from pydantic import BaseModel

from brainlens.io.atomic import write_files
from brainlens.io.datasets import Dataset
from brainlens.methods.unet.examples import Plan, merged_for
from brainlens.methods.unet.patches import batch_size, patch_shape
from brainlens.methods.unet.predict import ONE_PART
from brainlens.methods.unet.survey import Survey
from brainlens.models.model import Model
from brainlens.models.settings import Budget, TrainingRun
from brainlens.nets.unet import UNet
from brainlens.training.export import stored_weights
from brainlens.training.loop import best_device

_SIDED = re.compile(r"left|right|(?<![a-z])[lr]h?(?![a-z])", re.I)
_LEAST_SYMMETRY = 0.75
_LONG_RUN_CORE_MINUTES = 12
_STEPS_PER_CORE_MINUTE = 400
_CORES_PER_ACCELERATOR = 30
_LARGE_VOLUME_VOXELS = 1_000_000
_MOST_GUIDED_MAPS = 24
_BACKGROUND_BIAS = 3


class Design(BaseModel):
    spacing_mm: list[float] | None
    settings: dict[str, int]
    widths: list[int]
    halved: bool
    guides: int
    patch: list[int]
    batch_size: int
    mirror: bool

    def network(self, layers: int, classes: int) -> UNet:
        network = UNet(
            len(self.patch),
            layers,
            classes,
            self.widths,
            halved=self.halved,
            guides=self.guides,
            guide_zero=1,
        )
        # Most voxels are background, and learning that alone would take the first steps.
        assert network.head.bias is not None
        network.head.bias.data[0] = _BACKGROUND_BIAS
        return network

    def recorded(self) -> dict[str, int]:
        """For the card: what prediction needs, and the choices for the reader."""
        sides = {f"patch_{number}": side for number, side in enumerate(self.patch)}
        chosen = {"width": self.widths[0], "batch_size": self.batch_size, "mirror": self.mirror}
        return self.settings | sides | {name: int(value) for name, value in chosen.items()}


def plan_training(
    datasets: list[Dataset], run: TrainingRun, name: str, *, axial: bool = False
) -> tuple[Plan, Design]:
    """Made once, so that folds and resumed runs agree. `name` is the network's.

    `axial` asks for a 2-D network where the data would allow a 3-D one.
    """
    path = run.cache / "design.json"
    if not path.exists():
        plan = Plan.of(datasets, run)
        if axial and not run.start:
            plan = replace(plan, settings={"slice_axis": 2} | plan.settings)
        made = _design(datasets, plan, (run.parent or run).budget, run.start, name)
        write_files({path: made.model_dump_json()})
    design = Design.model_validate_json(path.read_bytes())
    return Plan(merged_for(datasets, run), design.spacing_mm, design.settings), design


def surveys_of(datasets: list[Dataset]) -> list[Survey]:
    return [Survey.of(data) for data in datasets if data.cases]


def may_mirror(plan: Plan, surveys: list[Survey]) -> bool:
    """Whether a left-right flip leaves every label right."""
    named_by_side = any(_SIDED.search(label.name) for label in plan.merged.labels)
    return plan.axes[0] == 0 and not named_by_side and all(map(_can_be_mirrored, surveys))


def with_organs(plan: Plan, surveys: list[Survey]) -> dict[str, int]:
    """The plan's settings, with the labels that are always in one piece."""
    # The starting model's labels may have been others.
    settings = {key: x for key, x in plan.settings.items() if not key.startswith(ONE_PART)}
    for label in plan.merged.labels:
        seen = [x.is_one_organ(label.name) for x in surveys if label.name in x.sightings]
        if seen and all(seen) and plan.spacing_mm:
            settings[f"{ONE_PART}{label.value}"] = 1
    return settings


def _design(
    datasets: list[Dataset], plan: Plan, budget: Budget, start: Model | None, name: str
) -> Design:
    surveys = surveys_of(datasets)
    survey, long = surveys[0], _core_minutes(budget) >= _LONG_RUN_CORE_MINUTES
    spacing_mm, axes = plan.spacing_mm, plan.axes
    if spacing_mm is None:
        sides = survey.shape / survey.shape.max() * plan.settings["picture_side"]
    else:
        spacing_mm = spacing_mm if start else _coarsened(spacing_mm, axes, survey, long=long)
        sides = survey.extent_mm / spacing_mm
    sides = sides[axes]

    channels = len(plan.merged.channels)
    if start and start.card.steps:
        widths, halved, guides = _shape_of(start, name)
    else:
        # Full resolution costs three times as much, and pays only in a long run on small scans.
        halved = len(axes) == 2 or not long or sides.prod() > _LARGE_VOLUME_VOXELS
        fine_3d = [32, 48, 64] if long else [24, 48, 64]
        widths = [24, 48, 64, 96] if len(axes) == 2 else fine_3d if halved else [16, 32, 48, 64]
        guides = channels * (halved and channels * plan.class_count <= _MOST_GUIDED_MAPS)
    stride = 2 ** (len(widths) - 1 + halved)
    largest = 128 if len(axes) == 2 else 64 if halved and long else 48
    return Design(
        spacing_mm=spacing_mm,
        settings=with_organs(plan, surveys) | {"stride": stride},
        widths=widths,
        halved=halved,
        guides=guides,
        patch=list(patch_shape(sides, stride, largest)),
        batch_size=batch_size(len(axes)) * (1 + (_core_minutes(budget) > 100)),
        mirror=may_mirror(plan, surveys),
    )


def _core_minutes(budget: Budget) -> float:
    """From the steps where they are given, so that the same command makes the same network."""
    if budget.steps:
        return budget.steps / _STEPS_PER_CORE_MINUTE
    on_cpu = best_device().type == "cpu"
    return budget.minutes * (torch.get_num_threads() if on_cpu else _CORES_PER_ACCELERATOR)


def _coarsened(
    spacing_mm: list[float], axes: list[int], survey: Survey, *, long: bool
) -> list[float]:
    """Voxels as large as the thinnest structure allows, while a scan still fills a patch."""
    allowed_mm = survey.thinnest_mm / (4 if long else 3)
    least_side = 96 if len(axes) == 2 else 48
    filling_mm = math.prod(survey.extent_mm[axes]) ** (1 / len(axes)) / least_side
    wanted_mm = round(min(allowed_mm, filling_mm), 1)
    # Interpolation blurs, so a small gain is not taken.
    coarser = [axis for axis in axes if wanted_mm > 1.25 * spacing_mm[axis]]
    return [wanted_mm if axis in coarser else x for axis, x in enumerate(spacing_mm)]


def _can_be_mirrored(survey: Survey) -> bool:
    sided = any(survey.lies_on_one_side(name) for name in survey.sightings)
    return survey.symmetry > _LEAST_SYMMETRY and not sided


def _shape_of(model: Model, name: str) -> tuple[list[int], bool, int]:
    shapes = {key: np.shape(x) for key, x in stored_weights(model, name).items()}
    stem = shapes["top.0.0.weight"]
    lower = [shapes[key][0] for n in range(8) if (key := f"down.{n}.0.0.weight") in shapes]
    guides = shapes["head.bias"][0] // (len(model.card.labels) + 1) - 1
    return [stem[0], *lower], stem[-1] == 4, guides
