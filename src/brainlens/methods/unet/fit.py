"""Training the U-Net, as planned from the data and the time allowed."""

import time
from functools import partial

import numpy as np
from torch import Tensor, nn

from brainlens.io.datasets import Dataset
from brainlens.methods.unet.design import Design, plan_training
from brainlens.methods.unet.examples import Plan, draw_patch
from brainlens.methods.unet.review import find_suspects
from brainlens.methods.unet.store import Stored, prepare_cases
from brainlens.models.card import Recipe
from brainlens.models.settings import TrainingRun
from brainlens.training.export import export_onnx, starting_from
from brainlens.training.loop import Lesson, fit_network
from brainlens.training.losses import segmentation_loss

STAGES = ("label-review",)


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    started = time.monotonic()
    plan, design = plan_training(datasets, run, "unet")
    examples, cases, notes = prepare_cases(datasets, plan, run)
    trusted, channels = Stored(examples.folders), len(plan.merged.channels)
    stages = [stage for stage in STAGES if stage not in run.without]

    def review(network: nn.Module) -> None:
        suspects = find_suspects(network, examples, plan, run)
        trusted.folders = [x for n, x in enumerate(examples.folders) if n not in suspects]
        run.doubt([cases[number].name for number in suspects])

    def draw(rng: np.random.Generator) -> tuple[Tensor, ...]:
        return draw_patch(trusted, plan, tuple(design.patch), rng, mirror=design.mirror)

    reviews = stages and plan.spacing_mm is not None
    lesson = Lesson(
        "unet",
        draw,
        segmentation_loss,
        design.batch_size,
        muon=True,
        review=review if reviews else None,
    )
    build = starting_from(run.start, "unet", partial(design.network, channels, plan.class_count))
    budget = run.budget.less(time.monotonic() - started)
    network, steps = fit_network(build, lesson, budget, run.checkpoints, run.seed)
    export_onnx(network, (channels, *design.patch), run.folder / "unet.onnx")
    if doubted := len(run.doubted()):
        notes.append(f"Training set {doubted} of {len(cases)} masks aside as likely wrong.")
    return recipe_of(plan, design, ["unet", *stages], {"unet": steps}, len(cases), notes)


def recipe_of(
    plan: Plan,
    design: Design,
    stages: list[str],
    steps: dict[str, int],
    cases: int,
    notes: list[str],
) -> Recipe:
    return Recipe(
        stages=stages,
        channels=plan.merged.channels,
        optional_channels=plan.merged.optional_channels,
        spacing_mm=plan.spacing_mm,
        labels=plan.merged.labels,
        settings=plan.settings | design.recorded(),
        steps=steps,
        training_cases=cases,
        notes=notes,
    )
