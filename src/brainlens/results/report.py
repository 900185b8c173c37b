"""`report.html`: one offline page for all of a case's tasks."""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from brainlens import __version__
from brainlens.results.viewer import build_viewer

if TYPE_CHECKING:
    from brainlens.results.result import Result

# Users' text is escaped, so it can never hold one of these comments.
_SECTION = re.compile(r"<!-- task (\w+) -->.*?<!-- end -->", re.DOTALL)
_UNITS = {"ml": "mL", "pct": "%"}


@dataclass(frozen=True)
class Layout:
    """How a task's result is put to a reader."""

    title: str
    # Each measurement's name in words, and a remark on it.
    rows: dict[str, tuple[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    context_mm: float = 25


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
            scan=scan,
            version=__version__,
            rows=[_row(name, value, result.layout) for name, value in result.measurements.items()],
            viewer=build_viewer(
                scan.image,
                result.masks.values(),
                is_picture=scan.is_picture,
                context_mm=result.layout.context_mm,
            ),
        )
    )
    page = _templates().get_template("page.html")
    return page.render(case=case, sections=[sections[task] for task in sorted(sections)])


def describe(result: "Result") -> list[tuple[str, str]]:
    """The measurements in words, with their units."""
    rows = (_row(name, value, result.layout) for name, value in result.measurements.items())
    return [(row["title"], f"{row['value']} {row['unit']}".strip()) for row in rows]


def _row(name: str, value: Any, layout: Layout) -> dict[str, str]:
    title, remark = layout.rows.get(name, (name.capitalize(), ""))
    unit = "" if value is None else _UNITS.get(name.rpartition("_")[2], "")
    return {"title": title, "remark": remark, "value": _in_words(value, unit), "unit": unit}


def _in_words(value: Any, unit: str = "") -> str:
    match value:
        case None:
            return "not assessed"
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
    return Environment(
        loader=PackageLoader("brainlens.results"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
