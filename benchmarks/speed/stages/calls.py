"""Calling a stage or a peer by its name, and scoring the answers."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np

from benchmarks.speed.case import Call

Work = Callable[[], Any]


def named(name: str, arguments: tuple, options: dict) -> Work:
    return partial(resolve_name(name), *arguments, **options)


def call(name: str, *arguments: Any, repeats: int = 3, **options: Any) -> Call:
    return Call(named, name, arguments, options, repeats=repeats)


def stage(name: str, *arguments: Any, **options: Any) -> Call:
    return call(f"brainlens.stages.{name}", *arguments, **options)


def measure(name: str, *arguments: Any, **options: Any) -> Call:
    return call(f"brainlens.measure.{name}", *arguments, **options)


def agreement(part: Callable[[Any], Any] = np.asarray) -> Callable[[Any], str]:
    """Ours is scored first, and each peer against it."""
    answers = []

    def score(answer: Any) -> str:
        answers.append(np.asarray(part(answer), float))
        gap = abs(answers[-1] - answers[0]).max()
        return "" if len(answers) == 1 else f"within {gap:.1g} of ours" if gap else "the same"

    return score


def psnr(clean: np.ndarray) -> Callable[[np.ndarray], str]:
    return lambda found: (
        f"PSNR {10 * np.log10(clean.max() ** 2 / np.mean((found - clean) ** 2)):.1f} dB"
    )
