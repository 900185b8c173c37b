"""Teaching slns's network, from labels and from its own confident predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from brainlens.methods.slns.features import FOREGROUND, features, layer_count
from brainlens.methods.slns.memory import Memory
from brainlens.methods.unet.examples import Example, Plan
from brainlens.methods.unet.patches import batch_size, draw_patch, patch_shape
from brainlens.methods.unet.trial import label_overlaps, probabilities
from brainlens.models.settings import Budget, TrainingRun
from brainlens.nets.lstm import SweepLSTM
from brainlens.nets.unet import UNet
from brainlens.training.loop import Lesson, fit_network
from brainlens.training.losses import segmentation_loss

_WIDTHS = {2: (24, 48, 64, 96), 3: (24, 48, 64)}
_GENERATED_SHARE = 0.1
_CONFIDENT = 0.8


def _likelihood_weights(examples: list[Example], power: float) -> Tensor:
    """Each class weighs by how much likelier the background is, to a power."""
    counts = sum(
        np.bincount(x.classes[x.images.max(0) > FOREGROUND], minlength=len(x.allowed)) @ x.allowed
        for x in examples
    ) + np.ones(1)
    weights = np.minimum(counts[0] / counts, 100) ** power
    return torch.tensor(weights / np.average(weights, weights=counts)).float()


@dataclass
class School:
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
    def open(cls, plan: Plan, stages: list[str], memory: Memory, run: TrainingRun) -> "School":
        sides, channels = plan.median_sides(memory.labelled), len(plan.merged.channels)
        ndim, layers = len(sides), layer_count(channels, stages)
        context = partial(SweepLSTM, ndim) if "lstm" in stages else None
        shape = (ndim, layers, plan.class_count, _WIDTHS[ndim])
        build = partial(UNet, *shape, halved=True, guides=channels, guide_zero=1, context=context)
        stride = plan.settings["stride"] = build().stride
        patch = patch_shape(sides, stride, 48 if ndim == 3 else 128)
        weights = _likelihood_weights(memory.labelled, 1 if run.paper else 0.2)
        used = weights if "class-weights" in stages else None
        school = cls(plan, stages, run, layers, build, patch, used, [], [], [])
        school.labelled = [school.described(example) for example in memory.labelled]
        school.validation = [school.described(x) for x in memory.validation] or school.labelled
        return school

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
                mirror=bool(self.plan.settings["mirror"]),
                strength=1.2,
            )

        loss = partial(segmentation_loss, class_weights=self.class_weights)
        lesson = Lesson(name, draw, loss, batch_size(len(self.patch)), learning_rate)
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
            overlaps += label_overlaps(found, example)
        return float(np.mean(overlaps or [0]))
