"""Finding the training masks that a half-trained network cannot agree with."""

import json
import time
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from brainlens.io.atomic import write_files
from brainlens.measure.scores import dice
from brainlens.methods.unet.examples import Example, Plan
from brainlens.methods.unet.predict import segment_volume
from brainlens.models.settings import TrainingRun

LEAST_CASES = 8
_SPREADS, _LEAST_GAP = 3.0, 0.06
# Where even the better half fits loosely, a poor fit shows a hard case and not a wrong mask.
_LEAST_GOOD_DICE = 0.75
_MOST_SUSPECT_SHARE = 0.45
_MOST_SIZE_SPREAD = 0.4
_TIME_SHARE = 0.2
_MARGIN_VOXELS = 16


def probabilities(network: nn.Module, layers: np.ndarray, plan: Plan) -> np.ndarray:
    device = next(network.parameters()).device

    @torch.no_grad()
    def run(batch: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(batch).to(device)).contiguous().cpu().numpy()

    return segment_volume(run, layers.astype(np.float32), plan.settings)


def agreement(found: np.ndarray, example: Example) -> float:
    """The mean Dice of the example's labels with classes `found`. It is 1 where both are empty."""
    rows = enumerate(example.allowed[1:], 1)
    overlaps = [dice(allowed[found] > 0, example.classes == number) for number, allowed in rows]
    return float(np.mean([overlap for overlap in overlaps if overlap is not None] or [1]))


def around_labels(example: Example) -> Example:
    """The part of a large scan that has the labels."""
    if not example.centers:
        return example
    centers = np.vstack(example.centers)
    low, high = np.maximum(centers.min(0) - _MARGIN_VOXELS, 0), centers.max(0) + _MARGIN_VOXELS
    box = tuple(map(slice, low, high))
    return Example(example.images[:, *box], example.classes[box], example.allowed, [])


def suspects_among(overlaps: np.ndarray) -> list[int]:
    """Those far below the better half, whose spread wrong masks cannot have widened."""
    low, good, high = np.nanpercentile(overlaps, [50, 70, 90])
    below = np.flatnonzero(overlaps < good - max(_SPREADS * (high - low), _LEAST_GAP))
    sure = good > _LEAST_GOOD_DICE and len(below) <= _MOST_SUSPECT_SHARE * len(overlaps)
    return below.tolist() if sure else []


def find_suspects(
    network: nn.Module, examples: Sequence[Example], plan: Plan, run: TrainingRun
) -> list[int]:
    """Among as many as there is time for. The answer is kept, so a resumed run gets the same."""
    record = run.checkpoints / "review.json"
    if not record.exists():
        deadline = time.monotonic() + run.budget.seconds * _TIME_SHARE
        write_files({record: json.dumps(_suspects(network, examples, plan, deadline))})
    return json.loads(record.read_bytes())


def _suspects(
    network: nn.Module, examples: Sequence[Example], plan: Plan, deadline: float
) -> list[int]:
    sizes = np.array([np.count_nonzero(example.classes) for example in examples])
    small, usual, large = np.percentile(sizes, [35, 50, 65])
    # Lesions vary in size, and a small or odd one that fits poorly is the one to learn from.
    if np.count_nonzero(sizes) < LEAST_CASES or large - small >= _MOST_SIZE_SPREAD * usual:
        return []
    overlaps: list[float] = []
    for example, size in zip(map(around_labels, examples), sizes, strict=True):
        if time.monotonic() > deadline and np.count_nonzero(~np.isnan(overlaps)) >= LEAST_CASES:
            break
        found = probabilities(network, example.images, plan).argmax(0)
        # An empty mask is wrong only where the whole structure is in view.
        judged = size or np.count_nonzero(found) > usual / 2
        overlaps.append(agreement(found, example) if judged else np.nan)
    return suspects_among(np.array(overlaps))
