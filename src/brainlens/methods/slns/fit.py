"""Training the slns method: on the labels, then on its own confident predictions."""

import re
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from brainlens.errors import InputError
from brainlens.io.datasets import Dataset
from brainlens.measure.scores import dice
from brainlens.methods.slns.features import FOREGROUND, features, layer_count
from brainlens.methods.slns.generation import generate_examples
from brainlens.methods.slns.memory import MAX_SELF_LABELLED, Memory
from brainlens.methods.unet.examples import Example, Plan, draw_patch, patch_shape
from brainlens.methods.unet.review import probabilities
from brainlens.models.card import Recipe
from brainlens.models.settings import Budget, TrainingRun
from brainlens.nets.lstm import SweepLSTM
from brainlens.nets.unet import UNet
from brainlens.training.export import export_onnx, starting_from
from brainlens.training.loop import Lesson, fit_network
from brainlens.training.losses import segmentation_loss

STAGES = ("contourlet", "glcm", "haris", "vae", "lstm", "class-weights", "self-learning", "impact")
_PAPER_SIDE = 228
_WIDTHS = {2: (24, 48, 64, 96), 3: (24, 48, 64)}
_SHARES = {"vae": 0.1, "slns": 0.55, "self-learning": 0.35}
_GENERATED_SHARE = 0.1
_CONFIDENT = 0.8


def fit(datasets: list[Dataset], run: TrainingRun) -> Recipe:
    started = time.monotonic()
    stages, plan = run.stages(STAGES), _plan(datasets, run)
    same_labels = run.start and run.start.card.labels == plan.merged.labels
    memory = Memory.load(run.start.folder) if run.start and same_labels else Memory()
    new = plan.examples(datasets, "train")
    memory.add(new, plan.examples(datasets, "val"))
    if not memory.labelled:
        raise InputError(
            "Self-learning needs labelled cases to replay and to validate on. The model has no "
            "private/memory.npz, so add some to the data set."
        )
    plan.settings.setdefault("lead_channel", _lead_channel(memory.labelled))
    unlabelled = [(data, case) for data in datasets for case in data.unlabelled]
    phases = {
        "vae": bool(new) and "vae" in stages,
        "slns": bool(new),
        "self-learning": bool(unlabelled) and "self-learning" in stages,
    }
    if not any(phases.values()):
        raise InputError("There are no labels to learn from, and self-learning is off.")
    school = _School.open(plan, stages, memory, run)
    # Describing and labelling a scan takes about three times as long as reading one did.
    per_scan_s = (time.monotonic() - started) / len(memory.labelled + memory.validation)
    chosen = unlabelled[:MAX_SELF_LABELLED] if phases["self-learning"] else []
    budget = run.budget.less(time.monotonic() - started + 3 * per_scan_s * len(chosen))
    total = sum(share for name, share in _SHARES.items() if phases[name])
    budgets = {name: budget.part(share / total) for name, share in _SHARES.items()}

    steps, notes = {}, []
    if phases["vae"]:
        made, steps["vae"] = generate_examples(new, plan, school.patch, budgets["vae"], run)
        school.generated = [school.described(example) for example in made]
    build = starting_from(run.start, "slns", school.build)
    if phases["slns"]:
        network, steps["slns"] = school.teach("slns", build, [], budgets["slns"], 8e-3)
    else:
        network = build().eval()
    if chosen:
        scans = (plan.images(data, data.read_images(case))[0] for data, case in chosen)
        raw, described = zip(*(school.self_label(network, x) for x in scans), strict=True)
        replayed = [*described, *map(school.described, memory.self_labelled)]
        pupil, steps["self-learning"] = school.teach(
            "self-learning", partial(deepcopy, network), replayed, budgets["self-learning"], 4e-3
        )
        before, after = school.validate(network), school.validate(pupil)
        if after >= before:
            network, memory.self_labelled = pupil, [*raw, *memory.self_labelled][:MAX_SELF_LABELLED]
        outcome = "kept" if after >= before else "discarded"
        checked = "validation" if memory.validation else "training"
        notes.append(
            f"Self-learning on {len(chosen)} unlabelled cases was {outcome}: Dice on the {checked} "
            f"cases went from {before:.3f} to {after:.3f}."
        )
    export_onnx(network, (school.layers, *school.patch), run.folder / "slns.onnx")
    if "self-learning" in stages:
        memory.save(run.folder)
    return Recipe(
        stages=stages,
        channels=plan.merged.channels,
        optional_channels=plan.merged.optional_channels,
        spacing_mm=plan.spacing_mm,
        labels=plan.merged.labels,
        settings=plan.settings,
        steps=steps,
        training_cases=len(memory.labelled),
        notes=notes,
    )


def _plan(datasets: list[Dataset], run: TrainingRun) -> Plan:
    """The paper works on axial slices of 228 pixels."""
    plan = Plan.of(datasets, run)
    if not run.paper or run.start:
        return plan
    if plan.spacing_mm is None:
        return replace(plan, settings=plan.settings | {"picture_side": _PAPER_SIDE})
    scan = datasets[0].read_images(datasets[0].cases[0])[0]
    pixel_mm = round(float(scan.grid.extent_mm[:2].max()) / _PAPER_SIDE, 4)
    spacing_mm = [pixel_mm, pixel_mm, plan.spacing_mm[2]]
    return Plan(plan.merged, spacing_mm, plan.settings | {"slice_axis": 2})


def _lead_channel(examples: list[Example]) -> int:
    """The channel in which the labelled voxels stand out most."""
    gaps = []
    for example in (example for example in examples if example.centers):
        images = example.images.astype(np.float32)
        tissue = images[:, images.max(0) > FOREGROUND]
        marked = images[:, example.classes > 0]
        gaps.append(abs(marked.mean(1) - tissue.mean(1)) / (tissue.std(1) + 1e-6))
    return int(np.mean(gaps, axis=0).argmax()) if gaps else 0


def likelihood_weights(examples: list[Example], power: float) -> Tensor:
    """Each class weighs by how much likelier the background is, to a power."""
    counts = sum(
        np.bincount(x.classes[x.images.max(0) > FOREGROUND], minlength=len(x.allowed)) @ x.allowed
        for x in examples
    ) + np.ones(1)
    weights = np.minimum(counts[0] / counts, 100) ** power
    return torch.tensor(weights / np.average(weights, weights=counts)).float()


@dataclass
class _School:
    """What the supervised and the self-taught phase share."""

    plan: Plan
    stages: list[str]
    run: TrainingRun
    layers: int
    build: Callable[[], nn.Module]
    patch: tuple[int, ...]
    class_weights: Tensor | None
    labelled: list[Example]
    validation: list[Example]
    generated: list[Example]

    @classmethod
    def open(cls, plan: Plan, stages: list[str], memory: Memory, run: TrainingRun) -> "_School":
        sides, channels = plan.median_sides(memory.labelled), len(plan.merged.channels)
        ndim, layers = len(sides), layer_count(channels, stages)
        context = partial(SweepLSTM, ndim) if "lstm" in stages else None
        shape = (ndim, layers, plan.class_count, _WIDTHS[ndim])
        build = partial(UNet, *shape, halved=True, guides=channels, guide_zero=1, context=context)
        stride = plan.settings["stride"] = build().stride
        patch = patch_shape(sides, stride, 48 if ndim == 3 else 128)
        weights = likelihood_weights(memory.labelled, 1 if run.paper else 0.2)
        used = weights if "class-weights" in stages else None
        school = cls(plan, stages, run, layers, build, patch, used, [], [], [])
        school.labelled = [school.described(example) for example in memory.labelled]
        school.validation = [school.described(x) for x in memory.validation] or school.labelled
        return school

    @property
    def _mirrors(self) -> bool:
        sided = any(re.search("left|right", x.name, re.I) for x in self.plan.merged.labels)
        return not sided and self.plan.axes[0] == 0

    def described(self, example: Example) -> Example:
        layers = features(example.images, self.stages, self.plan.settings)
        return replace(example, images=layers.astype(np.float16))

    def teach(
        self,
        name: str,
        build: Callable[[], nn.Module],
        self_labelled: list[Example],
        budget: Budget,
        learning_rate: float,
    ) -> tuple[nn.Module, int]:
        def draw(rng: np.random.Generator) -> tuple[Tensor, ...]:
            chance = rng.random()
            pool = self.generated if chance < _GENERATED_SHARE else self_labelled * (chance > 0.5)
            return draw_patch(
                pool or self.labelled,
                self.plan,
                self.patch,
                rng,
                mirror=self._mirrors,
                strength=1.2,
            )

        loss = partial(segmentation_loss, class_weights=self.class_weights)
        lesson = Lesson(name, draw, loss, 2 if len(self.patch) == 3 else 8, learning_rate)
        return fit_network(build, lesson, budget, self.run.checkpoints, self.run.seed)

    def self_label(self, network: nn.Module, images: np.ndarray) -> tuple[Example, Example]:
        """The scan with its predicted labels, raw and described. Doubtful voxels teach nothing."""
        layers = features(images, self.stages, self.plan.settings)
        found = probabilities(network, layers, self.plan)
        count = self.plan.class_count
        classes = np.where(found.max(0) > _CONFIDENT, found.argmax(0), count)
        allowed = np.vstack([np.eye(count), np.ones(count)], dtype=np.float32)
        raw = Example.of(images, classes.astype(np.min_scalar_type(count)), allowed)
        return raw, replace(raw, images=layers.astype(np.float16))

    def validate(self, network: nn.Module) -> float:
        overlaps = []
        for example in self.validation:
            found = probabilities(network, example.images, self.plan).argmax(0)
            for number, allowed in enumerate(example.allowed[1:], 1):
                overlaps.append(dice(allowed[found] > 0, example.classes == number))
        return float(np.mean([overlap for overlap in overlaps if overlap is not None] or [0]))
