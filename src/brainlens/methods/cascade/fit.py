"""Training the cascade's four networks."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
from nibabel.affines import from_matvec
from torch import Tensor, nn
from torch.nn import functional

from brainlens.image.image import Grid
from brainlens.image.resample import resample
from brainlens.io.datasets import Dataset
from brainlens.methods.cascade import geometry
from brainlens.methods.cascade.coarse_examples import CoarseExamples
from brainlens.methods.cascade.contrasts import RealScan, load_contrasts
from brainlens.methods.cascade.fine_examples import FineExamples
from brainlens.methods.cascade.subjects import (
    HIPPOCAMPI,
    Subject,
    load_subjects,
    template_hippocampus_mm,
)
from brainlens.models.card import Label, Recipe
from brainlens.models.settings import TrainingRun
from brainlens.nets.classifier import Classifier
from brainlens.nets.unet import UNet
from brainlens.training.loop import Lesson
from brainlens.training.losses import cross_entropy, dice_loss
from brainlens.training.teaching import fit_and_export

STAGES = ()
NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "locator": partial(UNet, 3, 1, 4, (24, 40, 64), halved=True, bottom_layers=2),
    "screen": partial(Classifier, 3, 2, 5, (16, 32, 48, 64)),
    "tissue": partial(
        UNet, 3, 1, 3, (24, 32, 48), halved=True, guides=1, guide_zero=0.75, bottom_layers=1
    ),
    "hippocampus": partial(UNet, 3, 1, 5, (24, 48, 64), halved=True, bottom_layers=1),
}
BUDGET_SHARES = {"locator": 0.22, "screen": 0.07, "tissue": 0.62, "hippocampus": 0.09}
_LABELS = {"gray": 1, "white": 2, "csf": 3, "hippocampus_left": 17, "hippocampus_right": 53}


def lessons(subjects: list[Subject], real: list[RealScan], seed: int) -> list[Lesson]:
    coarse, fine = CoarseExamples(subjects, real), FineExamples(subjects, seed)
    return [
        Lesson("locator", coarse.locator, _locator_loss, 2, 5e-3),
        Lesson("screen", coarse.screen, functional.cross_entropy, 8, 4e-3),
        Lesson("tissue", fine.tissue, _tissue_loss, 2, 6e-3),
        Lesson("hippocampus", fine.hippocampus, _hippocampus_loss, 3, 6e-3),
    ]


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    """The first data set has the anatomy. Any others show what other sequences look like."""
    started = time.monotonic()
    real = [scan for dataset in datasets[1:] for scan in load_contrasts(dataset)]
    subjects = load_subjects(datasets[0])
    steps, taught = {}, lessons(subjects, real, run.seed)
    left = run.budget.less(time.monotonic() - started)
    for lesson in taught:
        name, part = lesson.name, left.part(BUDGET_SHARES[lesson.name])
        _, steps[name] = fit_and_export(NETWORKS[name], lesson, part, run, int8=name != "screen")
    np.savez_compressed(
        run.folder / "template.npz",
        hippocampus_mm=template_hippocampus_mm(subjects),
        brain_mm=_template_brain_mm(subjects),
    )
    return Recipe(
        stages=list(NETWORKS),
        channels=datasets[0].channels,
        spacing_mm=[geometry.FINE_MM] * 3,
        labels=[
            Label(
                name=role,
                value=value,
                roles=[role],
                within=_LABELS["gray"] if value in HIPPOCAMPI else None,
            )
            for role, value in _LABELS.items()
        ],
        steps=steps,
        training_cases=len(subjects),
        notes=[
            "Tissue borders follow the data's manual labels, and intracranial volume its "
            "whole-head labels. Values are not interchangeable with FreeSurfer's."
        ],
    )


def _template_brain_mm(subjects: list[Subject]) -> np.ndarray:
    """Points 6 mm apart that lie inside nearly every subject's labels."""
    lattice = Grid((41, 41, 41), from_matvec(6 * np.eye(3), [-120.0] * 3))
    masks = [
        resample(
            s.mask(s.structures > 0), Grid(lattice.shape, s.template_to_world @ lattice.affine)
        )
        for s in subjects
    ]
    shared = np.mean([mask.data for mask in masks], axis=0) > 0.9
    return lattice.to_world(np.argwhere(shared)).astype(np.float32)


def _locator_loss(outputs: Tensor, inside: Tensor, places: Tensor, placed: Tensor) -> Tensor:
    outline = functional.binary_cross_entropy_with_logits(outputs[:, :1], inside)
    misplaced = functional.smooth_l1_loss(outputs[:, 1:], places, reduction="none", beta=0.05)
    return 8 * outline + 10 * (misplaced * placed).mean()


def _tissue_loss(logits: Tensor, shares: Tensor, allowed: Tensor, trust: Tensor) -> Tensor:
    logs = logits.log_softmax(1)
    to_shares = -(logs * shares).sum(1).mean((1, 2, 3))
    to_allowed = -(logs.exp() * allowed).sum(1).clamp_min(1e-6).log().mean((1, 2, 3))
    return (trust * to_shares + 0.5 * to_allowed).mean()


def _hippocampus_loss(logits: Tensor, shares: Tensor) -> Tensor:
    own = slice(geometry.HIPPOCAMPUS, geometry.HIPPOCAMPUS + 1)
    return 0.5 * cross_entropy(logits, shares) + dice_loss(
        logits.softmax(1)[:, own], shares[:, own]
    )
