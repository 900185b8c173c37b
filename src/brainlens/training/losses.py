"""Losses on logits and soft targets, both shaped (batch, classes, *sides)."""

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


def dice_and_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return cross_entropy(logits, target) + dice_loss(logits.softmax(1)[:, 1:], target[:, 1:])
