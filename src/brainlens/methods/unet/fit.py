"""Training the plain U-Net."""

import time
from functools import partial

from brainlens.io.datasets import Dataset
from brainlens.methods.unet.examples import Plan, draw_patch, patch_shape
from brainlens.models.card import Recipe
from brainlens.models.settings import TrainingRun
from brainlens.nets.unet import UNet
from brainlens.training.export import export_onnx, starting_from, stored_weights
from brainlens.training.loop import Lesson, fit_network
from brainlens.training.losses import segmentation_loss

STAGES = ()
_LARGE_VOLUME_VOXELS = 1_000_000


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    started = time.monotonic()
    plan = Plan.of(datasets, run)
    examples = plan.examples(datasets, "train")
    sides = plan.median_sides(examples)
    if len(sides) == 3:
        halved = bool(sides.prod() > _LARGE_VOLUME_VOXELS)
        if run.start:
            halved = stored_weights(run.start, "unet")["top.0.0.weight"].shape[-1] == 4
        widths, largest, batch_size = (16, 32, 48, 64)[halved:], 64 if halved else 48, 2
    else:
        halved, widths, largest, batch_size = True, (24, 48, 64, 96), 128, 8
    channels = plan.merged.channels
    build = partial(UNet, len(sides), len(channels), plan.class_count, widths, halved=halved)
    stride = build().stride
    patch = patch_shape(sides, stride, largest)

    lesson = Lesson(
        "unet", partial(draw_patch, examples, plan, patch), segmentation_loss, batch_size
    )
    budget = run.budget.less(time.monotonic() - started)
    network, steps = fit_network(
        starting_from(run.start, "unet", build), lesson, budget, run.checkpoints, run.seed
    )
    export_onnx(network, (len(channels), *patch), run.folder / "unet.onnx")
    return Recipe(
        stages=["unet"],
        channels=channels,
        optional_channels=plan.merged.optional_channels,
        spacing_mm=plan.spacing_mm,
        labels=plan.merged.labels,
        settings=plan.settings | {"stride": stride},
        steps={"unet": steps},
        training_cases=len(examples),
    )
