"""The patch classifier: DenseGoogLeNet's features, the sharks' choice of them, and the DBN."""

import tempfile
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from brainlens.methods.unet.patches import batch_size
from brainlens.models.settings import Budget, TrainingRun
from brainlens.nets.dbn import DBN
from brainlens.nets.dense_googlenet import (
    PATCH,
    DenseGoogLeNet,
    channels_first,
    channels_last,
    pooled,
)
from brainlens.stages.selection import select_features
from brainlens.training.loop import Lesson, fit_network
from brainlens.training.losses import resolve_labels, segmentation_loss
from brainlens.training.teaching import fit_and_export

Draw = Callable[[np.random.Generator], Sequence[Tensor]]
_WIDTH, _HIDDEN = 32, (64, 32)
_AUXILIARY_WEIGHT = 0.3
_DRAWS, _PATCHES_A_CLASS = 80, 12
_FIRST_KEPT, _MOST_EVALUATIONS = 128, 400
_MOST_DBN_STEPS = 400


class PatchClassifier(nn.Module):
    """Each voxel's class probabilities, interpolated between those of the patches."""

    def __init__(self, describer: DenseGoogLeNet | None, channels: int, ndim: int) -> None:
        super().__init__()
        self.picks = nn.Buffer(
            torch.eye(channels * PATCH**ndim).reshape(-1, channels, *[PATCH] * ndim)
        )
        self.describer = describer
        self.kept: Tensor | slice = slice(None)
        self.dbn: nn.Module = nn.Identity()
        self.feature_count = 0

    def features(self, images: Tensor) -> Tensor:
        """On the last axis. Without a describer they are the patch's own voxels."""
        if self.describer:
            return self.describer.describe(self.describer.maps(images), self.kept)
        convolve = functional.conv3d if images.ndim == 5 else functional.conv2d
        return channels_last(convolve(images, self.picks[self.kept], stride=PATCH))

    def forward(self, images: Tensor) -> Tensor:
        chances = channels_first(self.dbn(self.features(images))).softmax(1)
        mode = "trilinear" if images.ndim == 5 else "bilinear"
        return functional.interpolate(chances, scale_factor=float(PATCH), mode=mode)


def fit_classifier(
    draws: tuple[Draw, Draw],
    classes: int,
    stages: Collection[str],
    budget: Budget,
    run: TrainingRun,
) -> tuple[PatchClassifier, dict[str, int]]:
    """`draws` give training and validation examples. Also returns each network's steps."""
    rng, steps = np.random.default_rng(run.seed), {}
    channels, *sides = draws[0](rng)[0].shape
    ndim = len(sides)
    describer = None
    if "densegooglenet" in stages:
        build = partial(DenseGoogLeNet, ndim, channels, classes, _WIDTH)
        lesson = Lesson("densegooglenet", draws[0], patch_loss, batch_size(ndim), 4e-3)
        network, steps[lesson.name] = fit_and_export(build, lesson, budget, run)
        assert isinstance(network, DenseGoogLeNet)
        describer = network
    classifier = PatchClassifier(describer, channels, ndim)

    # Short runs are for trying things out, and these stages shrink with them.
    effort = min(budget.steps / 20 if budget.steps else budget.minutes * 10, 1)
    count = max(round(_DRAWS * effort), 8)
    training, validation = (_samples(classifier, draw, count, rng) for draw in draws)
    features, labels = map(torch.from_numpy, training)
    if "wso" in stages:
        evaluations = max(round(_MOST_EVALUATIONS * effort), 20)
        share = min(_FIRST_KEPT / features.shape[1], 0.5)
        kept = select_features(training, validation, rng, evaluations=evaluations, share=share)
        classifier.kept = torch.from_numpy(kept)
        features = features[:, classifier.kept]

    classifier.feature_count = features.shape[1]
    dbn_steps = max(round(_MOST_DBN_STEPS * effort), 20)

    def pretrained() -> nn.Module:
        dbn = DBN(features.shape[1], _HIDDEN if "dbn" in stages else (), classes)
        dbn.pretrain(features, dbn_steps)
        return dbn

    def draw(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        rows = torch.from_numpy(rng.integers(len(labels), size=256))
        return features[rows], labels[rows]

    def loss(logits: Tensor, true: Tensor) -> Tensor:
        return functional.cross_entropy(logits[0], true[0])

    # It takes a second, and a checkpoint could be from another choice of features.
    with tempfile.TemporaryDirectory(prefix="brainlens-") as scratch:
        lesson = Lesson("dbn", draw, loss, 1, 2e-2, shown=False)
        classifier.dbn, steps["dbn"] = fit_network(
            pretrained, lesson, Budget(1, dbn_steps), Path(scratch), run.seed
        )
    return classifier.requires_grad_(False), steps


def patch_loss(logits: Tensor, shares: Tensor, allowed: Tensor) -> Tensor:
    *early, main = (segmentation_loss(x, pooled(shares), allowed) for x in logits.unbind(1))
    return main + _AUXILIARY_WEIGHT * sum(early)


@torch.no_grad()
def _samples(
    classifier: PatchClassifier, draw: Draw, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The features and the main class of patches, with about as many of each class."""
    features, classes = [], []
    for _ in range(count):
        images, shares, allowed = (part[None] for part in draw(rng))
        shares = pooled(shares)
        even = torch.zeros(1, allowed.shape[2], *shares.shape[2:])
        main = resolve_labels(even, shares, allowed)[0].argmax(0).flatten().numpy()
        found = classifier.features(images).flatten(0, -2).numpy()
        for number in np.unique(main):
            rows = rng.permutation(np.flatnonzero(main == number))[:_PATCHES_A_CLASS]
            features.append(found[rows])
            classes.append(main[rows])
    return np.concatenate(features), np.concatenate(classes)
