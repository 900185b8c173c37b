"""The small CNN that answers where there are no boxes, and the search for its settings."""

from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from brainlens.methods.iyolo.predict import CLASSIFIER_SIDE
from brainlens.methods.pictures.slides import Slide
from brainlens.methods.pictures.variation import place
from brainlens.methods.swaps import stage_of
from brainlens.models.settings import Budget, TrainingRun
from brainlens.nets.classifier import PlainCnn
from brainlens.stages.framing import resized
from brainlens.stages.search import Problem, hybrid_grid_search
from brainlens.training.export import export_onnx
from brainlens.training.loop import Lesson, fit_network
from brainlens.training.losses import hit_rate

_ARCHITECTURE = {
    "depth": (2, 3, 4),
    "dense": (1, 2, 3),
    "filters": (8, 16, 24),
    "kernel": (3, 5),
    "activation": ("relu", "elu"),
}
_TUNING = {
    "learning_rate": (6e-4, 2e-3, 5e-3),
    "momentum": (0.8, 0.9, 0.95),
    "batch_size": (8, 16, 32),
    "weight_decay": (1e-4, 0.02, 0.1),
}
_GRID: dict[str, tuple[Any, ...]] = _ARCHITECTURE | _TUNING
_EVALUATIONS = 6
_SEARCH_SHARE = 0.5
_MOST_HELD_OUT = 200


def fit_classifier(
    train: list[Slide],
    validation: list[Slide],
    classes: int,
    budget: Budget,
    run: TrainingRun,
    *,
    search: bool,
) -> tuple[int, str]:
    """Returns its steps, and its settings in words."""
    rng = np.random.default_rng(run.seed)
    held_out = [validation[n] for n in rng.permutation(len(validation))[:_MOST_HELD_OUT]]
    pictures = torch.from_numpy(np.stack([resized(x.image, CLASSIFIER_SIDE) for x in held_out]))
    truth = torch.tensor([slide.kind for slide in held_out])

    def draw(rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        slide = train[rng.integers(len(train))]
        large = place(slide.image[None], 2 * CLASSIFIER_SIDE, rng)
        image = functional.avg_pool2d(large, 2) * np.exp(rng.normal(0, 0.15))
        return image, torch.tensor(slide.kind)

    def trained(cell: np.ndarray, part: Budget, name: str) -> tuple[nn.Module, int]:
        chosen = _settings(cell)
        build = partial(PlainCnn, CLASSIFIER_SIDE, classes, **{x: chosen[x] for x in _ARCHITECTURE})
        tuning = {x: chosen[x] for x in _TUNING}
        shown = name == "classifier"
        lesson = Lesson(
            name, draw, functional.cross_entropy, accuracy=hit_rate, shown=shown, **tuning
        )
        return fit_network(build, lesson, part, run.checkpoints, run.seed)

    def held_out_loss(cell: np.ndarray, effort: float) -> float:
        part = budget.part(_SEARCH_SHARE / _EVALUATIONS * effort)
        network, _ = trained(cell, part, f"candidate-{'-'.join(map(str, cell))}-{effort:.2f}")
        with torch.no_grad():
            return functional.cross_entropy(network(pictures[:, None]), truth).item()

    def cost(cells: np.ndarray, effort: float) -> np.ndarray:
        return np.array([held_out_loss(cell, effort) for cell in cells.round().astype(int)])

    high = np.array([len(values) - 1 for values in _GRID.values()])
    cell = high // 2
    if search:
        searcher = stage_of(
            run.method, "hgsoa", partial(hybrid_grid_search, first=len(_ARCHITECTURE))
        )
        cell = searcher(Problem(cost, 0 * high, high, _EVALUATIONS), rng).point.round().astype(int)
    network, steps = trained(cell, budget.part(1 - _SEARCH_SHARE * search), "classifier")
    export_onnx(network, (1, CLASSIFIER_SIDE, CLASSIFIER_SIDE), run.folder / "classifier.onnx")
    return steps, ", ".join(starmap("{} {}".format, _settings(cell).items())).replace("_", " ")


def _settings(cell: np.ndarray) -> dict[str, Any]:
    return {name: values[index] for (name, values), index in zip(_GRID.items(), cell, strict=True)}
