"""The loss and accuracy curves of a training run, as a table and as a page."""

import math

import numpy as np

from brainlens.io.atomic import write_files
from brainlens.io.tables import format_table
from brainlens.models.settings import CURVE_SUFFIX, TrainingRun
from brainlens.results.figures import Chart, Figure
from brainlens.results.report import render_summary

_POINTS = 60


def write_curves(run: TrainingRun) -> None:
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
    note = "Both are means over augmented training batches. The scores on val are in model.json."
    page = render_summary(run.folder.resolve().name, "Training curves", [note], charts)
    write_files({run.folder / "curves.csv": format_table(rows), run.folder / "curves.html": page})
