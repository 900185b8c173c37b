"""Calling a method by its name."""

from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from brainlens.errors import BrainlensError, InputError
from brainlens.image.image import Image
from brainlens.image.resample import resample
from brainlens.io.sequences import sequence_from_name
from brainlens.methods.catalog import METHODS, method_named
from brainlens.methods.prediction import Prediction
from brainlens.methods.swaps import DERIVED, base_of
from brainlens.models.model import Model

if TYPE_CHECKING:
    from brainlens.methods.multiseq.survey import Study


def run_model(model: Model, channels: Sequence[Image | None]) -> Prediction:
    """`channels` are in the card's order, with None for an optional one that is missing."""
    return _module(model.card.method, "predict").predict(model, channels)


def run_on_study(model: Model, study: "Study") -> Prediction:
    """Run any model on aligned sequences, without the skull if it was trained so."""
    module, card = _module(model.card.method, "predict"), model.card
    if method_named(card.method).takes_study:
        return module.segment(model, study)
    channels: list[Image | None] = []
    for channel in card.channels:
        series = study.series.get(sequence_from_name(channel) or channel)
        if series is None and channel not in card.optional_channels:
            raise InputError(f"The model {card.name} needs a {channel}, and the study has none.")
        scan = series.scan if series else None
        if scan and card.settings.get("stripped"):
            scan = scan.with_data(scan.data * (resample(study.brain, scan.grid).data > 0.5))
        channels.append(scan)
    return module.predict(model, channels)


def batch_scorer(model: Model) -> Callable[[Model, np.ndarray], np.ndarray] | None:
    """The method's quick way from a batch of framed pictures to their chances, if it has one."""
    name = model.card.method
    return _module(name, "predict").score_batch if method_named(name).scores_batches else None


def derive_method(name: str, base: str, **stages: Callable[..., Any]) -> None:
    """Make a method that is `base` with these stages swapped, for this process.

    Its models carry the new name, so they never run with the wrong stage by mistake.
    """
    swappable = method_named(base).swappable
    if name in METHODS or base not in METHODS or not stages.keys() <= {*swappable}:
        raise BrainlensError(
            f"A derived method needs a name of its own, and {base} can swap: "
            f"{', '.join(swappable) or 'nothing'}."
        )
    DERIVED[name] = (base, stages)


def trainer(method: str) -> ModuleType:
    """The module with the method's `fit`, and the `STAGES` that can be switched off."""
    try:
        return _module(method, "fit")
    except ModuleNotFoundError as error:
        raise BrainlensError(
            f"Training needs {error.name}, from the train extra. "
            'In the brainlens source folder, run: pip install ".[train]"'
        ) from error


def _module(method: str, part: str) -> ModuleType:
    method_named(method)
    return import_module(f"brainlens.methods.{base_of(method).replace('-', '_')}.{part}")
