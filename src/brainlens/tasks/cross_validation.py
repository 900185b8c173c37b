"""Scoring a recipe on a few patients without giving any of them up for good."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from brainlens.evaluation.scoring import draw_worst, record_scores, score_cases
from brainlens.evaluation.summary import Row, summarize_all
from brainlens.io.atomic import write_files
from brainlens.io.datasets import FEW_PATIENTS, Dataset
from brainlens.models.model import Model, open_model
from brainlens.models.settings import TrainingRun
from brainlens.tasks.quality import model_concerns

Fit = Callable[[list[Dataset], TrainingRun], Model]
_FOLDS = 3
_FOLDS_SHARE, _LONGER_SHARE = 0.3, 0.4
_NOTE = (
    "The scores on val are from {} folds, each trained briefly without some patients and without "
    "unlabelled scans. The model then learnt from all, so it should do better than they say."
)
_LONGER_NOTE = (
    "The brief folds scored poorly, so one went on for longer, and the scores on val are from its "
    "patients alone. The model then learnt from all."
)


@dataclass
class Scored:
    rows: list[Row] = field(default_factory=list)
    worst: list[tuple[float, str, str]] = field(default_factory=list)
    note: str = ""  # For the card, on where the scores come from.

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
    folds = (bare.validating_on(patients[n::_FOLDS]) for n in range(min(_FOLDS, len(patients))))
    return [fold for fold in folds if not all(case.unmarked for case in fold.split("train"))]


def cross_validate(
    folds: list[Dataset], others: list[Dataset], run: TrainingRun, fit: Fit
) -> tuple[Scored, TrainingRun]:
    """The held-out scores, and the rest of the run, which goes on from a fold's model."""
    lent = [replace(data, unlabelled=[]) for data in others]

    def part(share: float, start: Model | None) -> TrainingRun:
        return replace(run, budget=run.budget.part(share), start=start, parent=run)

    brief = part(_FOLDS_SHARE / len(folds), run.start)
    trials = [_trial(f"fold{n}", [fold, *lent], brief, fit) for n, fold in enumerate(folds)]
    scored = Scored(note=_NOTE.format(len(folds)))
    for _, found in trials:
        scored.rows += found.rows
        scored.worst += found.worst
    model = trials[-1][0]
    if not (model.card.steps and _seems_weak(model, scored)):
        return scored, part(1 - _FOLDS_SHARE, model)

    # Brief training alone can cause that, and the final model would be called weak for it.
    marked = [sum(not case.unmarked for case in fold.split("val")) for fold in folds]
    best = marked.index(max(marked))
    longer = part(_LONGER_SHARE, trials[best][0])
    model, scored = _trial("longer", [folds[best], *lent], longer, fit)
    return replace(scored, note=_LONGER_NOTE), part(1 - _FOLDS_SHARE - _LONGER_SHARE, model)


def _trial(name: str, datasets: list[Dataset], run: TrainingRun, fit: Fit) -> tuple[Model, Scored]:
    """A finished one is kept, for a run that resumes."""
    folder = run.checkpoints / name
    record = folder / "scored.json"
    if not record.exists():
        model = fit(datasets, replace(run, folder=folder))
        model.save_card()
        write_files({record: json.dumps(vars(Scored.of(model, datasets[0])))})
    found = json.loads(record.read_bytes())
    return open_model(folder), Scored(found["rows"], list(map(tuple, found["worst"])))


def _seems_weak(model: Model, scored: Scored) -> bool:
    if scored.rows:
        record_scores(model, {"split": "val", **summarize_all(scored.rows)})
    return any(model_concerns(model.card))
