"""The templates of the HTML pages, and how they put values into words."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_UNITS = {"ml": "mL", "pct": "%", "mm2": "mm²"}


def unit_of(name: str) -> str:
    return _UNITS.get(name.rpartition("_")[2], "")


def in_words(value: Any, unit: str = "") -> str:
    match value:
        case None:
            return "not assessed"
        case bool():
            return "yes" if value else "no"
        case float() if unit == "%":
            return f"{round(value, 1) + 0:+.1f}"
        case float():
            return (
                f"{value:.0f}"
                if abs(value) >= 100
                else f"{value:.1f}"
                if abs(value) >= 10
                else f"{value:.2f}"
            )
        case dict():
            return ", ".join(f"{key} {in_words(part)}" for key, part in value.items())
        case list():
            return ", ".join(map(in_words, value)) or "none"
    return str(value)


@cache
def templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("brainlens.results"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"in_words": in_words, "unit": unit_of}
    return environment
