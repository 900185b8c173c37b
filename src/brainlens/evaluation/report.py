"""The page that `evaluate` writes: scores with intervals, every case, and the worst ones drawn."""

from typing import Any

import numpy as np

from brainlens.image.image import Image
from brainlens.results.figures import COLORS, Figure, Gallery, Table, draw_slice, to_gray
from brainlens.results.report import render_summary

WORST_CASES = 6
_CASE_COLUMNS = ("dice", "hd95_mm", "sensitivity", "precision", "lesion_f1", "accuracy")


def draw_case(scan: Image, found: Image, truth: Image) -> str:
    """The axial slice with most mistakes."""
    index = int((found.data != truth.data).sum((0, 1)).argmax())
    turn = np.s_[:, :, 0] if scan.data.shape[2] == 1 else np.s_[::-1, ::-1, index]
    outlines = {COLORS[2]: truth.data[turn] > 0, COLORS[3]: found.data[turn] > 0}
    pixel_mm = scan.grid.spacing_mm[:2].tolist()
    return draw_slice(to_gray(scan.data)[turn], pixel_mm, outlines)


def render_evaluation(
    model: str, data: str, scores: dict[str, Any], worst: list[tuple[str, str]]
) -> str:
    sources = scores["by_source"]
    groups = {"All": scores} | sources if len(sources) > 1 else sources
    means = [
        {"Score": name.replace("_", " ")} | {x: _with_interval(g, name) for x, g in groups.items()}
        for name in scores["scores"]
    ]
    shown = [x for x in scores["scores"] if x in _CASE_COLUMNS or x.startswith("dice_")][:12]
    cases = [
        {"Case": row["case"]} | {x.replace("_", " "): _number(row["scores"][x]) for x in shown}
        for row in scores["per_case"]
    ]
    figures: list[Figure] = [
        Gallery("Worst cases", worst, "Green is the data set's outline, and red the model's."),
        Table("Means, with 95% intervals and the number of cases", means),
        Table("Cases", cases),
    ]
    note = (
        f"{scores['cases']} cases of {scores['patients']} patients. The intervals come from "
        "resampling the patients."
    )
    return render_summary(model, f"Scores on {data}, {scores['split']} split", [note], figures)


def _with_interval(group: dict[str, Any], name: str) -> str:
    interval = group["intervals"].get(name)
    spread = f" ({' to '.join(map(_number, interval))})" if interval else ""
    return f"{_number(group['scores'].get(name))}{spread}, n = {group['sample_sizes'].get(name, 0)}"


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
