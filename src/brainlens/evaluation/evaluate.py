"""`evaluate`: a model's scores on one split of a data set."""

import json
import os
from pathlib import Path
from typing import Any

from brainlens.errors import InputError
from brainlens.evaluation.outlines import OutlineScorer
from brainlens.evaluation.report import WORST_CASES, draw_case, render_evaluation
from brainlens.evaluation.summary import summarize
from brainlens.image.image import Image
from brainlens.io.atomic import write_files
from brainlens.io.datasets import NO_FINDING, Case, Dataset
from brainlens.io.layouts import open_dataset
from brainlens.measure.pictures import describe_picture
from brainlens.methods.merging import channel_order
from brainlens.methods.prediction import Prediction
from brainlens.methods.registry import run_model
from brainlens.models.card import Score
from brainlens.models.model import Model, ModelSource, open_model

# The card keeps these and every Dice.
_RECORDED = ("volume_error_pct", "hd95_mm", "accuracy")


def evaluate(
    model: ModelSource,
    dataset: str | os.PathLike[str],
    *,
    split: str = "test",
    record: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Mean scores over a split with their intervals, also by source and by case.

    `record` adds them to the card, and `out` is a folder for a report. The quality verdict plays
    no part: every case is scored.
    """
    opened = open_model(model)
    data = open_dataset(Path(dataset)).grouped(opened.card.grouping)
    scores = score(opened, data, split)
    if record:
        record_scores(opened, scores)
        opened.save_card()
    if out is not None:
        page = render_evaluation(opened.card.name, data.name, scores, _worst(opened, data, scores))
        text = json.dumps(scores, indent=2) + "\n"
        write_files({Path(out, "evaluation.html"): page, Path(out, "evaluation.json"): text})
    return scores


def score(model: Model, data: Dataset, split: str) -> dict[str, Any]:
    cases = data.split(split)
    if not cases:
        present = ", ".join(sorted({case.split for case in data.cases})) or "none"
        raise InputError(f"{data.root} has no {split} split. Choose with --split from: {present}.")
    channel_order(model.card, data)
    scorer = OutlineScorer(model.card, data)
    rows = [
        {
            "case": case.name,
            "patient": case.patient,
            "source": case.facts.get("source", data.name),
            "scores": _score_case(model, data, case, scorer),
        }
        for case in cases
    ]
    sources = dict.fromkeys(row["source"] for row in rows)
    return {
        "split": split,
        **summarize(rows),
        "by_source": {s: summarize([row for row in rows if row["source"] == s]) for s in sources},
        "per_case": rows,
    }


def record_scores(model: Model, scores: dict[str, Any]) -> None:
    """Put the scores on the card, in place of earlier ones for the same data and split."""
    split, sources = scores["split"], scores["by_source"]
    kept = [old for old in model.card.scores if old.split != split or old.data not in sources]
    model.card.scores = kept + [
        Score(name=name, value=value, cases=found["sample_sizes"][name], split=split, data=source)
        for source, found in sources.items()
        for name, value in found["scores"].items()
        if value is not None and (name.startswith("dice") or name in _RECORDED)
    ]


def _run(model: Model, data: Dataset, case: Case) -> tuple[Prediction, Image, Image, Image]:
    """The prediction, its labels, the true ones, and the last channel."""
    channels, truth = data.read(case)
    order = channel_order(model.card, data)
    prediction = run_model(model, [None if slot is None else channels[slot] for slot in order])
    return prediction, prediction.label_map(model.card.labels, truth.grid), truth, channels[-1]


def _score_case(
    model: Model, data: Dataset, case: Case, scorer: OutlineScorer
) -> dict[str, float | None]:
    prediction, found, truth, scan = _run(model, data, case)
    scores = scorer.score(prediction, found, truth, scan)
    if not data.holds_pictures:
        return scores
    maps = {label.name: prediction.maps[label.value] for label in model.card.labels}
    names = {value: name for name, value in data.labels.items()}
    true_name = names.get(int(truth.data.max()), NO_FINDING)
    return scores | {"accuracy": float(describe_picture(maps, truth.grid)["type"] == true_name)}


def _worst(model: Model, data: Dataset, scores: dict[str, Any]) -> list[tuple[str, str]]:
    overlaps = {row["case"]: row["scores"]["dice"] for row in scores["per_case"]}
    scored = [case for case in data.cases if overlaps.get(case.name) is not None]
    pictures = []
    for case in sorted(scored, key=lambda case: overlaps[case.name])[:WORST_CASES]:
        _, found, truth, scan = _run(model, data, case)
        caption = f"{case.name}, Dice {overlaps[case.name]:.2f}"
        pictures.append((caption, draw_case(scan, found, truth)))
    return pictures
