"""Methods made from a published one by swapping stages, from outside the package."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from brainlens.models.card import Card

Stage = TypeVar("Stage", bound=Callable[..., Any])
DERIVED: dict[str, tuple[str, Mapping[str, Callable[..., Any]]]] = {}


def base_of(method: str) -> str:
    return DERIVED[method][0] if method in DERIVED else method


def stage_of(method: str, name: str, default: Stage) -> Stage:
    return DERIVED[method][1].get(name, default) if method in DERIVED else default  # type: ignore[return-value]


def filter_with(
    card: Card, name: str, default: Callable[[np.ndarray], np.ndarray], image: np.ndarray
) -> np.ndarray:
    """The image through a swappable filter, unless that stage is off."""
    return stage_of(card.method, name, default)(image) if name in card.stages else image
