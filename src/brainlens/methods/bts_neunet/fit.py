"""Training the bts-neunet method: the patch classifier, then the U-Net that takes its maps."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from brainlens.image.image import Grid, Image
from brainlens.io.datasets import Dataset
from brainlens.io.sequences import sequence_from_name
from brainlens.methods.bts_neunet.classifier import PatchClassifier, fit_classifier
from brainlens.methods.bts_neunet.filters import filter_of, filtered
from brainlens.methods.unet.design import may_mirror, plan_training, surveys_of, with_organs
from brainlens.methods.unet.examples import Example, Plan
from brainlens.methods.unet.patches import batch_size, draw_patch, patch_shape
from brainlens.methods.unet.store import prepare_cases
from brainlens.models.card import Recipe
from brainlens.models.settings import TrainingRun
from brainlens.nets.nested import NestedUNet
from brainlens.nets.unet import UNet
from brainlens.training.export import export_onnx, starting_from
from brainlens.training.loop import Lesson, fit_network
from brainlens.training.losses import dice_loss, on_every_node, resolve_labels

STAGES = ("wtbb", "ctbagn", "densegooglenet", "wso", "dbn", "nested", "attention")
_SEQUENCES = {"T1", "T2", "DWI", "PWI"}
_WIDTHS = (16, 32, 48, 64)
_CLASSIFIER_SHARE = 0.12
_DROPOUT_SHARE = 0.25
_CHECKED = 8  # Cases that are enough to choose features or a patch size on.


class _Segmenter(nn.Module):
    """The U-Net, with the finished classifier's maps as further channels."""

    def __init__(self, unet: nn.Module) -> None:
        super().__init__()
        self.unet = unet

    def given(self, classifier: PatchClassifier) -> "_Segmenter":
        """It joins last, so that it takes no weights from a starting model's own."""
        self.classifier = classifier
        return self

    def forward(self, images: Tensor) -> Tensor:
        # The training loop would otherwise go on changing the classifier's batch statistics.
        return self.unet(torch.cat([images, self.classifier.eval()(images)], 1))


@dataclass(frozen=True)
class _FilteredPlan(Plan):
    stages: list[str]

    def images(self, dataset: Dataset, scans: list[Image]) -> tuple[np.ndarray, Grid]:
        images, grid = super().images(dataset, scans)
        return filtered(images, self.merged.channels, self.stages, self.settings), grid

    @property
    def takes_any_channels(self) -> bool:
        sequences = {*map(sequence_from_name, self.merged.channels)}
        return len(sequences) > 1 and sequences <= _SEQUENCES


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    started = time.monotonic()
    plan = _plan(datasets, run)
    channels, stages, nested = plan.merged.channels, plan.stages, "nested" in plan.stages
    training, _, notes = prepare_cases(datasets, plan, run)
    held_out = [(data, case) for data in datasets for case in data.split("val")]
    validation = [plan.example(*pair) for pair in held_out[:: len(held_out) // _CHECKED + 1]]
    sides = plan.median_sides(list(training[:_CHECKED]))
    patch = patch_shape(sides, plan.settings["stride"], 48 if len(sides) == 3 else 96)
    draw, check = (partial(_draw, x, plan, patch) for x in (training, validation or training))

    share = run.budget.part(_CLASSIFIER_SHARE)
    classifier, steps = fit_classifier((draw, check), plan.class_count, stages, share, run)
    depths = range(1 if nested else len(_WIDTHS) - 1, len(_WIDTHS))

    def build() -> nn.Module:
        load: Callable[[], nn.Module] = partial(_segmenter, plan)
        for depth in depths:
            # Each file has the output layer of its own depth.
            load = starting_from(run.start, f"depth{depth}", load)
        return cast(_Segmenter, load()).given(classifier)

    loss = partial(_voxel_loss, with_dice=not run.paper)
    supervised = on_every_node(loss) if nested else loss
    lesson = Lesson("unet", draw, supervised, batch_size(len(patch)), muon=True)
    rest = run.budget.less(time.monotonic() - started)
    rest = rest.part(1 - _CLASSIFIER_SHARE) if rest.steps else rest
    network, steps["unet"] = fit_network(build, lesson, rest, run.checkpoints, run.seed)
    for depth in depths:
        cast(Any, network).unet.depth = depth
        export_onnx(network, (len(channels), *patch), run.folder / f"depth{depth}.onnx")
    settings = {"depth": depths[-1], "features": classifier.feature_count}
    recipe = plan.recipe(stages, steps, len(training), notes, settings)
    if plan.takes_any_channels:
        recipe.optional_channels = channels
    return recipe


def _plan(datasets: list[Dataset], run: TrainingRun) -> _FilteredPlan:
    """The paper works on axial slices, at their full resolution."""
    if run.start:
        plan, surveys = Plan.of(datasets, run), surveys_of(datasets)
        settings = with_organs(plan, surveys) | {"mirror": int(may_mirror(plan, surveys))}
    else:
        plan, design = plan_training(datasets, run, "unet", axial=run.paper)
        halved = int(not run.paper)
        stride = 2 ** (len(_WIDTHS) - 1 + halved)
        settings = plan.settings | {
            "stride": stride,
            "halved": halved,
            "mirror": int(design.mirror),
        }
    return _FilteredPlan(plan.merged, plan.spacing_mm, settings, _stages(plan.merged.channels, run))


def _segmenter(plan: _FilteredPlan) -> _Segmenter:
    channels, classes, halved = len(plan.merged.channels), plan.class_count, plan.settings["halved"]
    gated = partial(NestedUNet, gated="attention" in plan.stages)
    network: Callable[..., nn.Module] = gated if "nested" in plan.stages else UNet
    shape = (len(plan.axes), channels + classes, classes, _WIDTHS)
    return _Segmenter(network(*shape, halved=halved, guides=channels * halved, guide_zero=1))


def _stages(channels: list[str], run: TrainingRun) -> list[str]:
    """Less a filter that no channel is for, and the gates where there is nothing to gate."""
    idle = {"wtbb", "ctbagn"} - {*map(filter_of, channels)}
    idle |= {"attention"} if "nested" in run.without else set()
    return [stage for stage in run.stages(STAGES) if stage not in idle]


def _draw(
    examples: Sequence[Example],
    plan: _FilteredPlan,
    patch: tuple[int, ...],
    rng: np.random.Generator,
) -> tuple[Tensor, ...]:
    images, *targets = draw_patch(examples, plan, patch, rng, mirror=bool(plan.settings["mirror"]))
    if plan.takes_any_channels and rng.random() < _DROPOUT_SHARE:
        images[rng.permutation(len(images))[: rng.integers(1, len(images))].tolist()] = 0
    return images, *targets


def _voxel_loss(logits: Tensor, shares: Tensor, allowed: Tensor, *, with_dice: bool) -> Tensor:
    target = resolve_labels(logits, shares, allowed)
    entropy = functional.binary_cross_entropy_with_logits(logits, target) * logits.shape[1] / 2
    return entropy + dice_loss(logits.softmax(1)[:, 1:], target[:, 1:]) if with_dice else entropy
