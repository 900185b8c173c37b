"""The whole way of one network: from a starting model's weights to a file in the new model."""

from collections.abc import Callable

import numpy as np
from torch import nn

from brainlens.models.settings import Budget, TrainingRun
from brainlens.training.export import export_onnx, starting_from
from brainlens.training.int8 import export_int8
from brainlens.training.loop import Lesson, fit_network


def fit_and_export(
    build: Callable[[], nn.Module],
    lesson: Lesson,
    budget: Budget,
    run: TrainingRun,
    *,
    int8: bool = False,
) -> tuple[nn.Module, int]:
    """Write `<lesson.name>.onnx`, and with `int8` its 8-bit copy. Returns the network and steps."""
    build = starting_from(run.start, lesson.name, build)
    network, steps = fit_network(build, lesson, budget, run.checkpoints, run.seed)
    example = lesson.draw(np.random.default_rng(run.seed))[0]
    path = run.folder / f"{lesson.name}.onnx"
    export_onnx(network, tuple(example.shape), path, half=int8)
    if int8:
        export_int8(path, lesson, steps)
    return network, steps
