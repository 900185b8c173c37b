"""The page that `evaluate` writes: scores with intervals, every case, and the worst ones drawn."""

from typing import Any

import numpy as np

from brainlens.image.image import Image
from brainlens.results.figures import COLORS, Chart, Figure, Gallery, Table, draw_slice, to_gray
from brainlens.results.report import render_summary

WORST_CASES = 6
_CASE_COLUMNS = ("dice", "hd95_mm", "sensitivity", "precision", "lesion_f1", "accuracy")


def draw_case(scan: Image, found: Image | None, truth: Image | None) -> str:
    """The axial slice with most mistakes."""
    index = int((found.data != truth.data).sum((0, 1)).argmax()) if found and truth else 0
    turn = np.s_[:, :, 0] if scan.data.shape[2] == 1 else np.s_[::-1, ::-1, index]
    outlines = {
        color: x.data[turn] > 0 for color, x in ((COLORS[2], truth), (COLORS[3], found)) if x
    }
    pixel_mm = scan.grid.spacing_mm[:2].tolist()
    return draw_slice(to_gray(scan.data)[turn], pixel_mm, outlines)


def means_table(scores: dict[str, Any], starting: tuple[str, ...] = ("",)) -> Table:
    """Of the scores whose names start so. The accuracy of a class is always shown."""
    groups = named_groups(scores)
    means = [
        {"Score": name.replace("_", " ")} | {x: _with_interval(g, name) for x, g in groups.items()}
        for name in scores["scores"]
        if name.startswith(starting) or (name == "accuracy" and "confusion" in scores)
    ]
    return Table("Means, with 95% intervals and the number of cases", means)


def case_figures(scores: dict[str, Any], worst: list[tuple[float, str, str]]) -> list[Figure]:
    """The worst cases drawn, and every case's scores."""
    shown = [x for x in scores["scores"] if x in _CASE_COLUMNS or x.startswith("dice_")][:12]
    cases = [
        {"Case": row["case"]} | {x.replace("_", " "): _number(row["scores"].get(x)) for x in shown}
        for row in scores["per_case"]
    ]
    pictures = [(caption, url) for _, caption, url in sorted(worst)[:WORST_CASES]]
    return [
        Gallery("Worst cases", pictures, "Green is the data set's outline, and red the model's."),
        Table("Cases", cases),
    ]


def render_evaluation(
    model: str, data: str, scores: dict[str, Any], worst: list[tuple[float, str, str]]
) -> str:
    gallery, cases = case_figures(scores, worst)
    figures = [gallery, *_class_figures(scores), means_table(scores), cases]
    note = (
        f"{scores['cases']} cases of {scores['patients']} patients. The intervals come from "
        "resampling the patients."
    )
    return render_summary(
        model, f"Scores on {data}, {scores['split']} split", [note, *scores["notes"]], figures
    )


def named_groups(scores: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The summaries worth showing, by title. Duplicates flatter, so the one without comes first."""
    sources = scores["by_source"]
    groups = {"All": scores} | sources if len(sources) > 1 else sources
    unseen = scores.get("without_duplicates")
    return ({"Without duplicates": unseen} if unseen else {}) | groups


def _class_figures(scores: dict[str, Any]) -> list[Figure]:
    if "confusion" not in scores:
        return []
    matrix = [{"True class": name, **counts} for name, counts in scores["confusion"].items()]
    bins = {"Model": [x[:2] for x in scores["calibration"]], "Perfect": [(0, 0), (1, 1)]}
    plain = scores.get("baselines", {}).items()
    return [
        Table("Confusion matrix: the columns are the model's answers", matrix),
        *[Chart("ROC: true positive rate", scores["roc"], "False positive rate")]
        * bool(scores["roc"]),
        Chart("Calibration: accuracy", bins, "Probability of the answer"),
        Table(
            "Baselines",
            [{"Classifier": x, "Accuracy": _with_interval(y, "accuracy")} for x, y in plain],
        ),
    ]


def _with_interval(group: dict[str, Any], name: str) -> str:
    interval = group["intervals"].get(name)
    spread = f" ({' to '.join(map(_number, interval))})" if interval else ""
    return f"{_number(group['scores'].get(name))}{spread}, n = {group['sample_sizes'].get(name, 0)}"


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
