"""Scoring a recipe on a few patients without giving any of them up for good."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from brainlens.evaluation.scoring import draw_worst, score_cases
from brainlens.evaluation.summary import Row
from brainlens.io.atomic import write_files
from brainlens.io.datasets import FEW_PATIENTS, Dataset
from brainlens.models.model import Model, open_model
from brainlens.models.settings import TrainingRun

FOLDS = 3
FOLDS_SHARE = 0.3
NOTE = (
    "The scores on val are from {} folds, each trained briefly without some patients and without "
    "unlabelled scans. The model then learnt from all, so it should do better than they say."
)


@dataclass
class Scored:
    rows: list[Row] = field(default_factory=list)
    worst: list[tuple[float, str, str]] = field(default_factory=list)

    @classmethod
    def of(cls, model: Model, data: Dataset) -> "Scored":
        """Without the scans that a starting model or another data set has taught it."""
        rows = [x for x in score_cases(model, data, "val") if "answer" in x or "repeats" not in x]
        return cls(rows, draw_worst(model, data, rows))


def folds_of(data: Dataset) -> list[Dataset]:
    """None where there is a val split, or where the patients are one or many."""
    patients = list(dict.fromkeys(case.patient for case in data.split("train")))
    if data.split("val") or not 1 < len(patients) < FEW_PATIENTS:
        return []
    bare = replace(data, unlabelled=[])
    folds = (bare.validating_on(patients[n::FOLDS]) for n in range(min(FOLDS, len(patients))))
    return [fold for fold in folds if not all(case.unmarked for case in fold.split("train"))]


def cross_validate(
    folds: list[Dataset],
    others: list[Dataset],
    run: TrainingRun,
    fit: Callable[[list[Dataset], TrainingRun], Model],
) -> tuple[Scored, Model]:
    """The held-out scores, and the last fold's model to go on from. Finished folds are kept."""
    scored = Scored()
    for number, fold in enumerate(folds):
        folder = run.checkpoints / f"fold{number}"
        record = folder / "scored.json"
        if not record.exists():
            budget = run.budget.part(FOLDS_SHARE / len(folds))
            lent = [replace(data, unlabelled=[]) for data in others]
            model = fit([fold, *lent], replace(run, folder=folder, budget=budget, parent=run))
            model.save_card()
            write_files({record: json.dumps(vars(Scored.of(model, fold)))})
        found = json.loads(record.read_bytes())
        scored.rows += found["rows"]
        scored.worst += map(tuple, found["worst"])
    return scored, open_model(folder)
