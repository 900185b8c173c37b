"""Training the U-Net, as planned from the data and the time allowed."""

import time
from functools import partial

from brainlens.io.datasets import Dataset
from brainlens.methods.unet.design import plan_training
from brainlens.methods.unet.patches import draw_patch
from brainlens.methods.unet.review import reviewing
from brainlens.methods.unet.store import prepare_cases
from brainlens.models.card import Recipe
from brainlens.models.settings import TrainingRun
from brainlens.training.loop import Lesson
from brainlens.training.losses import segmentation_loss
from brainlens.training.teaching import fit_and_export

STAGES = ("label-review",)


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    started = time.monotonic()
    plan, design = plan_training(datasets, run, "unet")
    trusted, cases, notes = prepare_cases(datasets, plan, run)
    stages = [stage for stage in STAGES if stage not in run.without]
    review = reviewing(trusted, cases, plan, run) if stages and plan.spacing_mm else None
    draw = partial(draw_patch, trusted, plan, tuple(design.patch), mirror=design.mirror)
    lesson = Lesson("unet", draw, segmentation_loss, design.batch_size, muon=True, review=review)
    build = partial(design.network, len(plan.merged.channels), plan.class_count)
    _, steps = fit_and_export(build, lesson, run.budget.less(time.monotonic() - started), run)
    if doubted := len(run.doubted()):
        notes.append(f"Training set {doubted} of {len(cases)} masks aside as likely wrong.")
    return plan.recipe(["unet", *stages], {"unet": steps}, len(cases), notes, design.recorded())
