"""Losses on logits and soft targets, both shaped (batch, classes, *sides)."""

from collections.abc import Callable

import torch
from torch import Tensor


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return -(logits.log_softmax(1) * target).sum(1).mean()


def dice_loss(probabilities: Tensor, target: Tensor) -> Tensor:
    """One less the mean Dice of the classes, each taken over the whole batch.

    The squares put the optimum at the soft target itself, so summed volumes stay unbiased.
    """
    axes = (0, *range(2, target.ndim))
    overlap = (probabilities * target).sum(axes)
    sizes = (probabilities.square() + target.square()).sum(axes)
    return 1 - ((2 * overlap + 1) / (sizes + 1)).mean()


def hit_rate(logits: Tensor, classes: Tensor) -> Tensor:
    return (logits.argmax(1) == classes).float().mean()


def resolve_labels(logits: Tensor, shares: Tensor, allowed: Tensor) -> Tensor:
    """A target from labels that may each stand for several classes.

    `allowed` is (batch, labels, classes). The network's own odds divide a label among its
    classes, which gives the gradient of the marginal likelihood.
    """
    odds = logits.detach().softmax(1).flatten(2).clamp_min(1e-12)
    per_odds = shares.flatten(2) / (allowed @ odds).clamp_min(1e-12)
    return (odds * (allowed.mT @ per_odds)).reshape(logits.shape)


def segmentation_loss(
    logits: Tensor, shares: Tensor, allowed: Tensor, class_weights: Tensor | None = None
) -> Tensor:
    """Dice plus cross-entropy."""
    target = resolve_labels(logits, shares, allowed)
    weighted = target
    if class_weights is not None:
        # Weighing whole voxels leaves those of unknown class without a pull.
        weights = class_weights.to(target.device).reshape(-1, *[1] * (target.ndim - 2))
        weighted = target * (target * weights).sum(1, keepdim=True)
    return cross_entropy(logits, weighted) + dice_loss(logits.softmax(1)[:, 1:], target[:, 1:])


def on_every_node(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The mean of a loss over a nested U-Net's top nodes, so that it can be pruned to any."""

    def supervised(logits: Tensor, *targets: Tensor) -> Tensor:
        return torch.stack([loss(node, *targets) for node in logits.unbind(1)]).mean()

    return supervised
