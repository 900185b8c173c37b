"""`evaluate`: a model's scores on one split of a data set."""

import os
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from brainlens.errors import InputError, ModelError
from brainlens.io.datasets import NO_FINDING, Case, Dataset, open_dataset
from brainlens.measure.pictures import describe_picture
from brainlens.measure.scores import dice, volume_error_pct
from brainlens.measure.volumes import volume_ml
from brainlens.methods.registry import run_model
from brainlens.models.card import Score
from brainlens.models.model import Model, ModelSource, open_model


def evaluate(
    model: ModelSource,
    dataset: str | os.PathLike[str],
    *,
    split: str = "test",
    record: bool = False,
) -> dict[str, Any]:
    """Mean scores over a split, also by source and by case. `record` adds them to the card.

    The quality verdict plays no part: every case is scored.
    """
    opened = open_model(model)
    scores = score(opened, open_dataset(Path(dataset)).grouped(opened.card.grouping), split)
    if record:
        record_scores(opened, scores)
        opened.save_card()
    return scores


def score(model: Model, data: Dataset, split: str) -> dict[str, Any]:
    cases = data.split(split)
    if not cases:
        present = ", ".join(sorted({case.split for case in data.cases}))
        raise InputError(f"{data.root} has no {split} split. Choose with --split from: {present}.")
    order, truths = _channel_order(model, data), _true_values(model, data)
    rows = [
        {
            "case": case.name,
            "source": case.facts.get("source", data.name),
            "scores": _score_case(model, data, case, order, truths),
        }
        for case in cases
    ]
    sources = dict.fromkeys(row["source"] for row in rows)
    return {
        "split": split,
        **_summary(rows),
        "by_source": {s: _summary([row for row in rows if row["source"] == s]) for s in sources},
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
        if value is not None
    ]


def _channel_order(model: Model, data: Dataset) -> list[int]:
    wanted, present = ([name.lower() for name in x.channels] for x in (model.card, data))
    if data.holds_pictures == (model.card.spacing_mm is None):
        if wanted == present or len(wanted) == len(present) == 1:
            return list(range(len(wanted)))
        if {*wanted} <= {*present}:
            return [present.index(name) for name in wanted]
    raise ModelError(f"The model takes {model.card.channels}, and {data.root} has {data.channels}.")


def _true_values(model: Model, data: Dataset) -> dict[str, list[int]]:
    """The data's label values for each of the model's labels, matched by name or role."""
    known = data.roles | {name: [value] for name, value in data.labels.items()}
    truths = {label.name: known[label.name] for label in model.card.labels if label.name in known}
    if not truths:
        names = [label.name for label in model.card.labels]
        raise ModelError(f"{data.root} has none of the model's labels: {', '.join(names)}.")
    return truths


def _score_case(
    model: Model, data: Dataset, case: Case, order: list[int], truths: dict[str, list[int]]
) -> dict[str, float | None]:
    channels, truth = data.read(case)
    prediction = run_model(model, [channels[index] for index in order])
    labels = model.card.labels
    predicted = prediction.label_map(labels, truth.grid).data
    overlaps, errors = {}, []
    for label in (label for label in labels if label.name in truths):
        true = np.isin(truth.data, truths[label.name])
        overlaps[f"dice_{label.name}"] = dice(
            np.isin(predicted, model.card.values_of(label.value)), true
        )
        found_ml = volume_ml(prediction.maps[label.value]) if prediction.maps else 0
        errors.append(volume_error_pct(found_ml, volume_ml(truth.with_data(true))))
    scores = {"dice": _mean(list(overlaps.values())), **overlaps}
    if not data.holds_pictures:
        return scores | {"volume_error_pct": _mean(errors)}
    found = describe_picture({x.name: prediction.maps[x.value] for x in labels}, truth.grid)["type"]
    names = {value: name for name, value in data.labels.items()}
    return scores | {"accuracy": float(found == names.get(int(truth.data.max()), NO_FINDING))}


def _summary(rows: list[dict[str, Any]]) -> dict[str, Any]:
    columns = {name: [row["scores"][name] for row in rows] for name in rows[0]["scores"]}
    return {
        "cases": len(rows),
        "scores": {name: _mean(values) for name, values in columns.items()},
        "sample_sizes": {
            name: len(values) - values.count(None) for name, values in columns.items()
        },
    }


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 4) if known else None
