"""`report.html`: one offline page for all of a case's tasks."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from brainlens import __version__
from brainlens.image.image import Image
from brainlens.results.figures import Figure
from brainlens.results.viewer import build_viewer

if TYPE_CHECKING:
    from brainlens.results.result import Result

# Users' text is escaped, so it can never hold one of these comments.
_SECTION = re.compile(r"<!-- task (\w+) -->.*?<!-- end -->", re.DOTALL)
_UNITS = {"ml": "mL", "pct": "%", "mm2": "mm²"}


@dataclass(frozen=True)
class Layout:
    """How a task's result is put to a reader."""

    title: str
    # Each measurement's name in words, and a remark on it.
    rows: dict[str, tuple[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # The viewer shows what is within `context_mm` of the region, or else of the labels.
    context_mm: float = 25
    region: Image | None = None
    backdrops: dict[str, Image] = field(default_factory=dict)  # In place of the first scan.
    figures: Callable[["Result"], Sequence[Figure]] = lambda _: ()
    listed: tuple[str, ...] = ()  # Lists that a figure spells out, so that their row only counts.


def render_report(result: "Result", case: str, existing: str = "") -> str:
    """The page, keeping the other tasks' sections of the `existing` one."""
    scan = next(iter(result.scans.values()))
    sections = {match[1]: match[0] for match in _SECTION.finditer(existing)}
    sections[result.task] = (
        _templates()
        .get_template("section.html")
        .render(
            result=result,
            card=result.card,
            version=__version__,
            rows=[_row(name, value, result.layout) for name, value in result.measurements.items()],
            viewer=build_viewer(scan, result.masks.values(), result.layout),
        )
    )
    page = _templates().get_template("page.html")
    return page.render(case=case, sections=[sections[task] for task in sorted(sections)])


def render_summary(name: str, title: str, notes: list[str], figures: Sequence[Figure]) -> str:
    """A page of figures that is about no single case."""
    section = _templates().get_template("summary.html")
    sections = [section.render(title=title, notes=notes, figures=figures)]
    return _templates().get_template("page.html").render(case=name, sections=sections)


def describe(result: "Result") -> list[tuple[str, str]]:
    """The measurements in words, with their units."""
    rows = (_row(name, value, result.layout) for name, value in result.measurements.items())
    return [(row["title"], f"{row['value']} {row['unit']}".strip()) for row in rows]


def _row(name: str, value: Any, layout: Layout) -> dict[str, str]:
    title, remark = layout.rows.get(name, (name.capitalize(), ""))
    if name in layout.listed and value is not None:
        value = len(value)
    elif name in ("category", "region") and value:
        value = value.replace("_", " ")
    unit = "" if value is None else _UNITS.get(name.rpartition("_")[2], "")
    return {"title": title, "remark": remark, "value": _in_words(value, unit), "unit": unit}


def _in_words(value: Any, unit: str = "") -> str:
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
                if value >= 100
                else f"{value:.1f}"
                if value >= 10
                else f"{value:.2f}"
            )
        case dict():
            return ", ".join(f"{key} {_in_words(part)}" for key, part in value.items())
        case list():
            return ", ".join(map(_in_words, value)) or "none"
    return str(value)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("brainlens.results"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["in_words"] = _in_words
    return templates
