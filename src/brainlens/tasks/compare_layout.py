"""How a comparison of visits is put to a reader."""

from datetime import date
from functools import partial
from typing import Any

from brainlens.image.image import Image
from brainlens.results.figures import Chart, Figure, Table
from brainlens.results.report import Layout
from brainlens.results.result import Result
from brainlens.tasks.anatomy import TITLES as ANATOMY_TITLES
from brainlens.tasks.impact import TITLES as TUMOR_TITLES
from brainlens.tasks.impact import across

_TITLES = TUMOR_TITLES | ANATOMY_TITLES
_MOST_TICKS = 5


def comparison_layout(
    task: str, region: str, reason: str, pictured: dict[str, Image], *, dated: bool
) -> Layout:
    rows = {
        f"{name}_change_pct": (title, "Baseline to last visit") for name, title in _TITLES.items()
    }
    lacking = f"Needs the sequence that shows {_TITLES[region].lower()} at every visit"
    rows |= {
        "new_lesion_count": ("New lesions", "Since the baseline, from 0.1 mL" * (task == "glioma")),
        "category": ("Size-based category", (reason or lacking) * (task == "glioma")),
        "region": ("Region of the map and the lesions", ""),
    }
    notes = [
        "The visits are in order of study date." if dated else "The visits are in the order given."
    ]
    if task == "glioma":
        notes.append(
            "The category follows only the size rules of RANO 2.0. It is no RANO assessment, which "
            "also needs steroids, clinical state, the time since treatment and a confirming scan."
        )
    return Layout(
        title="Change between visits",
        rows=rows,
        notes=notes,
        context_mm=4,
        region=next((image.above(0) for image in pictured.values()), None),
        backdrops=pictured,
        figures=partial(_figures, task=task, dated=dated),
        listed=("lesions", "visits"),
        coded=("category", "region"),
    )


def _figures(result: Result, *, task: str, dated: bool) -> list[Figure]:
    visits = result.measurements["visits"]
    names = [x for x in _TITLES if any(visit.get(f"{x}_ml") is not None for visit in visits)]
    rows = [
        {
            "Visit": x["name"] + " (baseline)" * x["baseline"] + " (edited)" * x["edited"],
            **({"Date": x["date"]} if dated else {}),
            **{f"{_TITLES[name]}, mL": x[f"{name}_ml"] for name in names},
            **({"Category": (x["category"] or "").replace("_", " ")} if task == "glioma" else {}),
        }
        for x in visits
    ]
    lesions = [
        {
            "Lesion": lesion["status"],
            "Side": lesion["side"],
            "Baseline, mL": lesion["baseline_ml"],
            "Last visit, mL": lesion["volume_ml"],
            "Baseline, mm": across(lesion["baseline_diameters_mm"]),
            "Last visit, mm": across(lesion["diameters_mm"]),
            "Measurable now": lesion["measurable"],
        }
        for lesion in result.measurements["lesions"] or []
    ]
    chart = _chart(visits, names, task=task, dated=dated)
    return [Table("Visits", rows), Table("Lesions", lesions), *[chart] * bool(names)]


def _chart(visits: list[dict[str, Any]], names: list[str], *, task: str, dated: bool) -> Chart:
    days = [date.fromisoformat(visit["date"]).toordinal() for visit in visits] if dated else []
    by_date = len({*days}) == len(visits)
    places = days if by_date else list(range(1, len(visits) + 1))
    baseline = next(visit for visit in visits if visit["baseline"])
    lines = {}
    for name in names:
        known = [
            (x, v[f"{name}_ml"])
            for x, v in zip(places, visits, strict=True)
            if v[f"{name}_ml"] is not None
        ]
        if task == "glioma":
            lines[_TITLES[name]] = known
        elif start_ml := baseline[f"{name}_ml"]:
            # A hippocampus and a brain cannot share an axis in millilitres.
            lines[_TITLES[name]] = [(x, 100 * (ml / start_ml - 1)) for x, ml in known]
    ticks: dict[float, str] = {}
    room = (places[-1] - places[0]) / _MOST_TICKS
    for place, visit in zip(places, visits, strict=True):
        clear = all(abs(place - tick) >= room for tick in [*ticks, places[-1]])
        if clear or place in (places[0], places[-1]):
            ticks[place] = visit["date"] if by_date else str(place)
    title = "Volume, mL" if task == "glioma" else "Change from the baseline, %"
    return Chart(title, lines, "" if by_date else "Visit", ticks)
