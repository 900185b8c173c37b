"""Training multiseq's two networks."""

import shutil
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from brainlens.errors import InputError
from brainlens.io.datasets import Dataset
from brainlens.io.roles import TUMOR_REGIONS, WHOLE_TUMOR
from brainlens.methods.merging import Merged
from brainlens.methods.multiseq import prepare
from brainlens.methods.multiseq.examples import Examples
from brainlens.methods.multiseq.patients import load_patients
from brainlens.models.card import Label, Recipe
from brainlens.models.model import shipped_model
from brainlens.models.settings import TrainingRun
from brainlens.nets.classifier import Classifier
from brainlens.nets.unet import UNet
from brainlens.training.loop import Lesson
from brainlens.training.teaching import fit_and_export

STAGES = ("pasting", "surgery", "sequence-dropout")
NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "screen": partial(Classifier, 3, 2, 6, (16, 32, 48, 64)),
    "tumor": partial(UNet, 3, 5, 3, (32, 48, 64), halved=True, guides=4, bottom_layers=2),
}
_BUDGET_SHARES = {"screen": 1 / 8, "tumor": 7 / 8}


def lessons(examples: Examples) -> list[Lesson]:
    screen_loss = partial(functional.cross_entropy, label_smoothing=0.01)
    return [
        Lesson("screen", examples.screen, screen_loss, 8, 4e-3),
        Lesson("tumor", examples.tumor, _region_loss, 3, 3e-3, weight_decay=0.08, muon=True),
    ]


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    started = time.monotonic()
    locator = run.start or shipped_model("anatomy")
    patients = [patient for dataset in datasets for patient in load_patients(locator, dataset)]
    if all(patient.healthy for patient in patients):
        raise InputError("The multiseq method needs training cases with a brain and tumor labels.")
    stages = [stage for stage in STAGES if stage not in run.without]
    budget, steps = run.budget.less(time.monotonic() - started), {}
    for path in (*locator.network_files("locator"), locator.folder / "template.npz"):
        shutil.copyfile(path, run.folder / path.name)
    for lesson in lessons(Examples(patients, stages)):
        name, part = lesson.name, budget.part(_BUDGET_SHARES[lesson.name])
        _, steps[name] = fit_and_export(NETWORKS[name], lesson, part, run, int8=name != "screen")

    present = np.any([patient.present for patient in patients], axis=0) | bool(run.start)
    channels = [name for name, has in zip(prepare.SEQUENCES, present, strict=True) if has]
    sick = [data for data in datasets if WHOLE_TUMOR in data.roles]
    merged = Merged.like(run.start.card, sick) if run.start else Merged.of(sick)
    simulated = "Cavities and blood were only simulated: the model saw no real post-operative scan."
    return Recipe(
        stages=["locator", *NETWORKS, *stages],
        channels=channels,
        optional_channels=channels,
        spacing_mm=[prepare.SPACING_MM] * 3,
        labels=_one_for_each_region(merged.labels),
        steps=steps,
        training_cases=len(patients),
        notes=run.start.card.notes if run.start else [simulated] * ("surgery" in stages),
    )


def _one_for_each_region(labels: list[Label]) -> list[Label]:
    tumor = [label for label in labels if {*label.roles} & {*TUMOR_REGIONS}]
    return list({len(label.roles): label for label in tumor}.values())


def _region_loss(logits: Tensor, regions: Tensor, weights: Tensor) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, regions, weights)
    found, true = logits.sigmoid() * weights, regions * weights
    overlap, sizes = (found * true).sum((2, 3, 4)), (found**2 + true**2).sum((2, 3, 4))
    # Each patch's own Dice counts too, or large tumors would drown out the small ones.
    pooled = (2 * overlap.sum(0) + 20) / (sizes.sum(0) + 20)
    single = (2 * overlap + 50) / (sizes + 50)
    return 2 * entropy + 1 - (pooled.mean() + single.mean()) / 2
