"""The whole way of one network: from a starting model's weights to a file in the new model."""

from collections.abc import Callable

import numpy as np
from torch import nn

from brainlens.models.settings import Budget, TrainingRun
from brainlens.training.export import export_onnx, starting_from
from brainlens.training.loop import Lesson, fit_network


def fit_and_export(
    build: Callable[[], nn.Module], lesson: Lesson, budget: Budget, run: TrainingRun
) -> tuple[nn.Module, int]:
    """Write `<lesson.name>.onnx`. Returns the network and its steps."""
    build = starting_from(run.start, lesson.name, build)
    network, steps = fit_network(build, lesson, budget, run.checkpoints, run.seed)
    example = lesson.draw(np.random.default_rng(run.seed))[0]
    export_onnx(network, tuple(example.shape), run.folder / f"{lesson.name}.onnx")
    return network, steps
