"""Teaching ss-dnfil's network: the supervised phase, and the rounds after it."""

import time
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from brainlens.io.datasets import Case, Dataset
from brainlens.methods.ss_dnfil.atlases import Atlas
from brainlens.methods.ss_dnfil.features import (
    Hierarchy,
    describe,
    lead_of,
)
from brainlens.methods.ss_dnfil.pseudo_labels import Labeller, keep
from brainlens.methods.unet.design import Design
from brainlens.methods.unet.examples import Example, Plan
from brainlens.methods.unet.patches import draw_patch
from brainlens.methods.unet.store import Stored, folder_of, is_stored, store
from brainlens.methods.unet.trial import agreement, probabilities
from brainlens.models.settings import Budget, TrainingRun
from brainlens.training.loop import Lesson, fit_network
from brainlens.training.losses import dice_loss, resolve_labels, segmentation_loss

_MOST_UNLABELLED = 200
_ROUNDS = 3
# Shares of the time.
FIRST_SHARE, _DESCRIBING_SHARE, _ATLAS_SHARE, _LABELLING_SHARE = 0.25, 0.03, 0.08, 0.05
_STEPS_PER_ATLAS_VIEW, _VIEW_ATLASES = 30, 4
_LABELLED_SHARE = 0.25


def atlases_of(examples: Sequence[Example], most: int) -> list[Atlas]:
    atlases = []
    for example in (x for x in examples if x.centers):
        classes = example.allowed.argmax(1).astype(example.classes.dtype)[example.classes]
        atlases.append(Atlas(lead_of(example.images).astype(np.float16), classes))
        if len(atlases) == most:
            break
    return atlases


def _paper_loss(logits: Tensor, shares: Tensor, allowed: Tensor) -> Tensor:
    return dice_loss(logits.softmax(1)[:, 1:], resolve_labels(logits, shares, allowed)[:, 1:])


@dataclass
class School:
    """What the supervised phase and the rounds share."""

    plan: Plan
    design: Design
    stages: list[str]
    run: TrainingRun
    stack: Hierarchy | None
    deadline: float
    labelled: Stored

    def __post_init__(self) -> None:
        self.steps: dict[str, int] = {}

    def described(self, name: str, example: Example) -> Path:
        folder = self.run.checkpoints / "described" / name
        if not is_stored(folder):
            layers, memberships = describe(
                example.images, self.stages, self.plan.settings, self.stack
            )
            if memberships is not None:
                keep(memberships, folder / "memberships.npy")
            store(replace(example, images=layers.astype(np.float16)), folder)
        return folder

    def in_time(self, folders: Iterable[Path], share: float) -> list[Path]:
        """As many as a share of the time yields."""
        deadline, taken = time.monotonic() + self.run.budget.seconds * share, []
        for folder in folders:
            taken.append(folder)
            if time.monotonic() > deadline:
                break
        return taken

    def describe_unlabelled(self, datasets: list[Dataset]) -> list[Path]:
        def described(number: int, case: Case) -> Path:
            images, grid = self.plan.images(datasets[number], datasets[number].read_images(case))
            blank = Example.of(images, np.zeros(grid.shape, np.uint8), np.ones((1, 1)))
            return self.described(folder_of(self.run, number, case).name, blank)

        listed = [(n, case) for n, data in enumerate(datasets) for case in data.unlabelled]
        listed.sort(key=lambda entry: entry[1].key)
        return self.in_time((described(*x) for x in listed[:_MOST_UNLABELLED]), _DESCRIBING_SHARE)

    def describe_validation(self, data: Dataset) -> Stored:
        examples = ((case, self.plan.example(data, case)) for case in data.split("val")[:24])
        described = (self.described(f"val-{case.key}", example) for case, example in examples)
        return Stored(self.in_time(described, _DESCRIBING_SHARE))

    def corrigible(self, folder: Path) -> Path:
        """A copy of a case whose mask seems wrong, in which that mask is one vote among others."""
        example, copy = Stored([folder])[0], folder.with_name(f"{folder.name}-corrected")
        shares = example.allowed / example.allowed.sum(1, keepdims=True)
        keep(shares.T[:, example.classes], copy / "given.npy")
        channels = example.images[: len(self.plan.merged.channels)]
        return self.described(copy.name, replace(example, images=channels))

    def teach(
        self,
        name: str,
        build: Callable[[], nn.Module],
        pupils: Stored,
        share: float,
        review: Callable[[nn.Module], None] | None = None,
    ) -> nn.Module:
        """For a share of the steps, or of the time, that is left."""
        design, channels = self.design, len(self.plan.merged.channels)

        def draw(rng: np.random.Generator) -> tuple[Tensor, ...]:
            own = max(_LABELLED_SHARE, len(self.labelled) / (len(self.labelled) + len(pupils)))
            pool = self.labelled if rng.random() < own else pupils
            image, *targets = draw_patch(
                pool, self.plan, tuple(design.patch), rng, mirror=design.mirror, strength=0.8
            )
            # The features miss the scanner's variation, so the network must not lean on any one.
            image[channels:][torch.from_numpy(rng.random(len(image) - channels) < 0.3)] = 0
            return image, *targets

        if self.run.paper:
            lesson = Lesson(name, draw, _paper_loss, 32, 1e-3, weight_decay=0)
        else:
            rate = 4e-3 if self.steps else 8e-3
            lesson = Lesson(name, draw, segmentation_loss, design.batch_size, rate, muon=True)
        network, self.steps[name] = fit_network(
            build,
            replace(lesson, review=review),
            self._left().part(share),
            self.run.checkpoints,
            self.run.seed + len(self.steps),
        )
        return network

    def _left(self) -> Budget:
        whole = self.run.budget
        if whole.steps:
            return replace(whole, steps=max(whole.steps - sum(self.steps.values()), 1))
        # After a resume the clock has started again, though finished phases are not repeated.
        unspent_s = whole.seconds * (1 - FIRST_SHARE * len(self.steps))
        left_s = min(self.deadline - time.monotonic(), unspent_s)
        return Budget(max(left_s, whole.seconds / 20) / 60)

    def iterate(
        self, network: nn.Module, folders: list[Path], validation: Stored
    ) -> tuple[nn.Module, str]:
        """The best round's network, and a note. Without validation, every round is run."""
        labeller, fused = Labeller(self.plan, self.stages, self.design.mirror, folders), 0
        if "atlases" in self.stages and (atlases := atlases_of(self.labelled, _VIEW_ATLASES)):
            budget = self.run.budget
            most = max(budget.steps // _STEPS_PER_ATLAS_VIEW, 2) if budget.steps else len(folders)
            deadline = time.monotonic() + budget.seconds * _ATLAS_SHARE
            fused = labeller.add_atlas_views(network, atlases, most, deadline)
        networks, best = [network], self._score(network, validation)
        rounds, kept, taught = _ROUNDS if folders else 1, 0, list[Path]()
        for number in range(rounds):
            deadline = time.monotonic() + self.run.budget.seconds * _LABELLING_SHARE
            labelled = labeller.relabel(networks, deadline)
            build, share = partial(deepcopy, networks[0]), 1 / (rounds - number)
            pupil = self.teach(f"round{number + 1}", build, Stored(labelled), share)
            score = self._score(pupil, validation)
            if validation and score <= best:
                break
            networks, best, kept, taught = [pupil, networks[0]], score, kept + 1, labelled
        return networks[0], (
            f"{kept} rounds of iterative learning were kept, on {len(taught)} model-labelled "
            f"cases. The atlases voted on {fused}."
        )

    def _score(self, network: nn.Module, examples: Stored) -> float:
        found = (
            agreement(probabilities(network, x.images, self.plan).argmax(0), x) for x in examples
        )
        return sum(found)
