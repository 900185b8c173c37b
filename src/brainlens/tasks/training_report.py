"""The pages that a training run ends with. What shows or names a patient goes in `private/`."""

import math
from typing import Any

import numpy as np

from brainlens.evaluation.report import case_figures, means_table
from brainlens.io.atomic import write_files
from brainlens.io.tables import format_table
from brainlens.models.card import Card
from brainlens.models.settings import CURVE_SUFFIX, TrainingRun
from brainlens.results.figures import Chart, Figure, Table
from brainlens.results.report import render_summary

_POINTS = 60
_SHOWN_NEXT = 10
_MAIN_SCORES = ("dice", "hd95", "volume", "mask", "map50", "presence", "ece", "auc")


def write_report(
    run: TrainingRun,
    card: Card,
    scores: dict[str, Any] | None,
    worst: list[tuple[float, str, str]],
    doubts: list[tuple[str, float]],
) -> None:
    """`report.html` can be passed on with the model. `private/report.html` adds the cases."""
    rows, charts = _curves(run)
    notes = [*card.notes, "The curves are means over augmented training batches."]
    if scores:
        sizes = f"Scores are on {scores['cases']} held-out cases of {scores['patients']} patients."
        notes.insert(0, sizes)
    else:
        notes.insert(0, "No case was new to the model, so there are no scores.")
    means = [means_table(scores, _MAIN_SCORES)] if scores else []
    general = [*means, *charts, Table("Plan", _plan(card))]

    ranked = [{"Case": name, "Doubt": f"{doubt:.3f}"} for name, doubt in doubts]
    gallery, *listing = case_figures(scores, worst) if scores else [Table("", [])]
    whole = [
        gallery,
        Table(f"Label these next: the least sure of {len(ranked)} patients", ranked[:_SHOWN_NEXT]),
        Table("Check these masks: the model disagrees", [{"Case": x} for x in run.doubted()]),
        *general,
        *listing,
    ]
    hint = "private/report.html adds the worst cases, and the scans to label next."
    files = {
        "report.html": render_summary(card.name, "Training", [*notes, hint], general),
        "private/report.html": render_summary(card.name, "Training", notes, whole),
        "private/label_next.csv": ranked and format_table(ranked),
        "curves.csv": rows and format_table(rows),
    }
    write_files({run.folder / name: text for name, text in files.items() if text})


def _plan(card: Card) -> list[dict[str, Any]]:
    settings = card.settings
    patch = [str(settings[key]) for n in range(3) if (key := f"patch_{n}") in settings]
    chosen = {
        "Command": card.command,
        "Stages": ", ".join(card.stages),
        "Training cases": card.training_cases,
        "Voxel size, mm": card.spacing_mm and " × ".join(f"{x:.3g}" for x in card.spacing_mm),
        "Patch": " × ".join(patch),
        "Width": settings.get("width"),
        "Batch": settings.get("batch_size"),
        "Flips": {0: "none", 1: "left to right"}.get(settings.get("mirror", -1)),
    }
    return [{"Choice": name, "Value": str(value)} for name, value in chosen.items() if value]


def _curves(run: TrainingRun) -> tuple[list[dict[str, Any]], list[Figure]]:
    rows, charts = [], list[Figure]()
    for path in sorted(run.checkpoints.glob(f"*{CURVE_SUFFIX}")):
        network, history = path.name.removesuffix(CURVE_SUFFIX), np.load(path)
        spans = np.array_split(np.arange(len(history)), min(_POINTS, len(history)))
        points = [(int(span[-1]) + 1, *history[span].mean(0).round(5).tolist()) for span in spans]
        for step, loss, accuracy in points:
            known = None if math.isnan(accuracy) else accuracy
            rows.append({"network": network, "step": step, "loss": loss, "accuracy": known})
        for column, title in ((1, "loss"), (2, "accuracy")):
            if line := [(x[0], x[column]) for x in points if not math.isnan(x[column])]:
                charts.append(Chart(f"{network}: {title}", {title: line}, "Step"))
    return rows, charts
