"""Finding the training masks that a half-trained network cannot agree with."""

import json
import time
from collections.abc import Callable, Sequence

import numpy as np
from torch import nn

from brainlens.io.atomic import write_files
from brainlens.io.datasets import Case
from brainlens.methods.unet.examples import Example, Plan
from brainlens.methods.unet.store import Stored
from brainlens.methods.unet.trial import agreement, probabilities
from brainlens.models.settings import TrainingRun

LEAST_CASES = 8
_SPREADS, _LEAST_GAP = 3.0, 0.06
# Where even the better half fits loosely, a poor fit shows a hard case and not a wrong mask.
_LEAST_GOOD_DICE = 0.75
_MOST_SUSPECT_SHARE = 0.45
_MOST_SIZE_SPREAD = 0.4
_TIME_SHARE = 0.2
_ALWAYS_REVIEWED = 200
_MARGIN_VOXELS = 16


def reviewing(
    trusted: Stored, cases: list[Case], plan: Plan, run: TrainingRun
) -> Callable[[nn.Module], None]:
    """A `Lesson`'s review. It takes the suspects out of `trusted`, and names them to the run."""
    examples = Stored(trusted.folders)

    def review(network: nn.Module) -> None:
        suspects = find_suspects(network, examples, plan, run)
        trusted.folders = [x for n, x in enumerate(examples.folders) if n not in suspects]
        run.doubt([cases[number].name for number in suspects])

    return review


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
        # A case costs about two fifths of a step, so this is the same share of a run by steps.
        most = run.budget.steps and max(run.budget.steps // 2, _ALWAYS_REVIEWED)
        write_files({record: json.dumps(_suspects(network, examples[:most], plan, deadline))})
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
