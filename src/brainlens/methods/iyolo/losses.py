"""The detector's loss: binary cross-entropy or focal, with IoU or distance IoU."""

import torch
from torch import Tensor
from torch.nn import functional

from brainlens.methods.iyolo.anchors import decode

_LARGEST_RATIO = 3.0
_FOCUS = 1.5


def box_overlap(low: Tensor, high: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
    """The IoU of paired boxes, and the distance IoU of Zheng et al. 2020."""
    true_low, true_high = true[..., :2], true[..., 2:4]
    shared = (torch.minimum(high, true_high) - torch.maximum(low, true_low)).clamp_min(0).prod(-1)
    iou = shared / ((high - low).prod(-1) + (true_high - true_low).prod(-1) - shared + 1e-7)
    diagonal = (torch.maximum(high, true_high) - torch.minimum(low, true_low)).square().sum(-1)
    return iou, iou - (low + high - true_low - true_high).square().sum(-1) / (4 * diagonal + 1e-7)


def binary_loss(logits: Tensor, targets: Tensor, *, focal: bool) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    # The distance to the target, which for 0 and 1 is the factor of Lin et al. 2017.
    return (
        entropy * (logits.sigmoid() - targets).abs().clamp_min(1e-6) ** _FOCUS if focal else entropy
    )


def detection_loss(
    outputs: Tensor, boxes: Tensor, *, anchors: Tensor, focal: bool, diou: bool
) -> Tensor:
    """`boxes` is (batch, slots, 5): the corners and the class from 1, with 0 in an empty slot."""
    anchors = anchors.to(outputs.device)
    centers, sizes = (boxes[..., :2] + boxes[..., 2:4]) / 2, boxes[..., 2:4] - boxes[..., :2]
    # An anchor answers for the box of the most similar shape whose centre is within a cell.
    near = (centers[:, None] - anchors[:, None, :2]).abs().amax(-1) < anchors[:, None, 2]
    misfit = (sizes[:, None].clamp_min(1e-3) / anchors[:, None, 3:]).log().abs().amax(-1).exp()
    misfit, slots = misfit.masked_fill(~near | (boxes[:, None, :, 4] == 0), torch.inf).min(-1)
    pictures, rows = (misfit < _LARGEST_RATIO).nonzero(as_tuple=True)
    found, true = outputs[pictures, rows], boxes[pictures, slots[pictures, rows]]

    iou, distance_iou = box_overlap(*decode(found.sigmoid(), anchors[rows]), true)
    objectness = torch.zeros_like(outputs[..., 4]).index_put((pictures, rows), iou.detach())
    kinds = functional.one_hot(true[:, 4].long() - 1, outputs.shape[2] - 5).float()
    total = (
        2 * (1 - (distance_iou if diou else iou)).sum()
        + binary_loss(outputs[..., 4], objectness, focal=focal).sum()
        + 0.5 * binary_loss(found[:, 5:], kinds, focal=focal).sum()
    )
    return total / max(len(rows), 8 * len(outputs))
