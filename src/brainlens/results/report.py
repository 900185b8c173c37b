"""`report.html`: one offline page for all of a case's tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from brainlens import __version__
from brainlens.image.image import Image
from brainlens.results.figures import Figure
from brainlens.results.sections import SECTION
from brainlens.results.templating import in_words, templates, unit_of
from brainlens.results.viewer import build_viewer

if TYPE_CHECKING:
    from brainlens.results.result import Result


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
    coded: tuple[str, ...] = ()  # Values that are names with underscores, to be shown as words.


def render_report(result: "Result", case: str, existing: str = "") -> str:
    """The page, keeping the other tasks' sections of the `existing` one."""
    scan = next(iter(result.scans.values()))
    sections = {match[1]: match[0] for match in SECTION.finditer(existing)}
    sections[result.task] = (
        templates()
        .get_template("section.html")
        .render(
            result=result,
            card=result.card,
            version=__version__,
            rows=[_row(name, value, result.layout) for name, value in result.measurements.items()],
            viewer=build_viewer(scan, result.masks.values(), result.layout),
        )
    )
    page = templates().get_template("page.html")
    return page.render(case=case, sections=[sections[task] for task in sorted(sections)])


def render_summary(name: str, title: str, notes: list[str], figures: Sequence[Figure]) -> str:
    """A page of figures that is about no single case."""
    section = templates().get_template("summary.html")
    sections = [section.render(title=title, notes=notes, figures=figures)]
    return templates().get_template("page.html").render(case=name, sections=sections)


def describe(result: "Result") -> list[tuple[str, str]]:
    """The measurements in words, with their units."""
    rows = (_row(name, value, result.layout) for name, value in result.measurements.items())
    return [(row["title"], f"{row['value']} {row['unit']}".strip()) for row in rows]


def _row(name: str, value: Any, layout: Layout) -> dict[str, str]:
    title, remark = layout.rows.get(name, (name.capitalize(), ""))
    if name in layout.listed and value is not None:
        value = len(value)
    elif name in layout.coded and value:
        value = value.replace("_", " ")
    unit = "" if value is None else unit_of(name)
    return {"title": title, "remark": remark, "value": in_words(value, unit), "unit": unit}
