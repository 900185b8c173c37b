"""Calling a method by its name."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from brainlens.errors import BrainlensError, ModelError
from brainlens.image.image import Image
from brainlens.methods.prediction import Prediction
from brainlens.models.model import Model

if TYPE_CHECKING:
    from collections.abc import Callable

    from brainlens.io.datasets import Dataset
    from brainlens.models.card import Recipe
    from brainlens.models.settings import TrainingRun

METHODS = ("unet", "cascade")


def run_model(model: Model, channels: list[Image]) -> Prediction:
    return _module(model.card.method, "predict").predict(model, channels)


def trainer(method: str) -> "Callable[[list[Dataset], TrainingRun], Recipe]":
    try:
        return _module(method, "fit").fit
    except ModuleNotFoundError as error:
        raise BrainlensError(
            f"Training needs {error.name}, from the train extra. "
            'In the brainlens source folder, run: pip install ".[train]"'
        ) from error


def _module(method: str, part: str) -> ModuleType:
    if method not in METHODS:
        raise ModelError(f"There is no method named {method!r}. Known: {', '.join(METHODS)}.")
    return import_module(f"brainlens.methods.{method}.{part}")
