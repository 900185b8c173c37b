"""`evaluate`: a model's scores on one split of a data set, or its recipe's over folds."""

import json
import os
import shlex
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from brainlens.errors import BrainlensError
from brainlens.evaluation.baselines import baseline_rows
from brainlens.evaluation.report import render_evaluation
from brainlens.evaluation.scoring import draw_worst, record_scores, score_cases
from brainlens.evaluation.summary import Row, summarize, summarize_all
from brainlens.io.atomic import write_files
from brainlens.io.datasets import Dataset
from brainlens.io.layouts import open_dataset
from brainlens.methods.registry import trainer
from brainlens.models.model import Model, ModelSource, open_model
from brainlens.models.settings import Budget, TrainingRun
from brainlens.tasks.fitting import fit_model


def evaluate(
    model: ModelSource,
    dataset: str | os.PathLike[str],
    *,
    split: str = "test",
    label: str | None = None,
    folds: int | None = None,
    minutes: float | None = None,
    baselines: bool = False,
    record: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Scores over a split with their intervals, also by source and by case.

    With `folds`, the model's recipe is trained anew for each fold of the patients outside `test`,
    for `minutes` or as long as the model was. `record` adds the scores to the card, and `out` is a
    folder for a report. The quality verdict plays no part: every case is scored.
    """
    opened = open_model(model)
    card = opened.card
    if (folds and record) or (minutes is not None and not (folds and minutes > 0)):
        raise BrainlensError(
            "--minutes needs --folds and must be above 0. --record cannot have --folds."
        )
    data = open_dataset(Path(dataset), label or card.label_column, card.channels)
    data = data.grouped(card.grouping)
    rows: list[Row] = []
    plain: dict[str, list[Row]] = {}
    worst, by_fold = [], []
    trials = [(opened, data)] if folds is None else _retrained(opened, data, folds, minutes)
    for fitted, part in trials:
        scored = "test" if folds else split
        found = score_cases(fitted, part, scored)
        rows += found
        by_fold.append(summarize(found)["scores"] if folds else None)
        worst += draw_worst(fitted, part, found) if out is not None else []
        for name, others in baseline_rows(part, scored).items() if baselines else ():
            plain.setdefault(name, []).extend(others)

    scores = {
        "split": f"{folds} folds" if folds else split,
        **summarize_all(rows),
        "notes": data.notes,
    }
    if learnt := sum(bool(row.get("repeats")) for row in rows if "answer" not in row):
        note = f"The model was trained on {learnt} of these {len(rows)} scans, which flatter it."
        scores["notes"] = [*data.notes, note]
    if folds:
        note = "Each fold was trained anew on this data set alone, without a starting model."
        scores |= {"folds": by_fold, "notes": [*data.notes, note]}
    scores |= {"baselines": {name: summarize(x) for name, x in plain.items()}} if baselines else {}
    if record:
        record_scores(opened, scores)
        opened.save_card()
    if out is not None:
        page = render_evaluation(card.name, data.name, scores, worst)
        text = json.dumps(scores, indent=2) + "\n"
        write_files({Path(out, "evaluation.html"): page, Path(out, "evaluation.json"): text})
    return scores


def _retrained(
    model: Model, data: Dataset, folds: int, minutes: float | None
) -> Iterator[tuple[Model, Dataset]]:
    """From scratch, since a starting model may have seen the patients that a fold holds out."""
    card, words = model.card, shlex.split(model.card.command)
    options = dict(pairwise(words))
    steps = int(options["--steps"]) if "--steps" in options and not minutes else None
    budget = Budget(minutes or float(options.get("--minutes", 10)), steps)
    without = frozenset(trainer(card.method).STAGES) - {*card.stages}
    for part in data.folds(folds):
        with tempfile.TemporaryDirectory(prefix="brainlens-") as scratch:
            run = TrainingRun(
                Path(scratch),
                budget,
                int(options.get("--seed", 0)),
                card.method,
                without,
                paper=options.get("--preset") == "paper",
                backbone=options.get("--backbone"),
            )
            count = int(options.get("--labelled", 0))
            used = (
                part.with_labelled(min(count, len(part.split("train"))), run.seed).with_held_out()
                if count
                else part
            )
            yield fit_model([used], run, card.command), part
